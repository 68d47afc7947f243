// The .npy format: a magic string, a version, a Python dict as text, then the items.
#include "vision/data/npy.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "items are read in place");

enum { MAX_HEADER = 4096 };

bool array_arrange(Array *array, bool fortran_order, Error *error) {
    array->count = 1;
    for (int64_t i = 0; i < array->rank; i++) {
        int64_t axis = fortran_order ? i : array->rank - 1 - i;
        if (array->sizes[axis] < 1) return FAIL(error, "the array is empty; save it again with its data");
        if (array->sizes[axis] > ((int64_t)1 << 48) / array->count)
            return FAIL(error, "the array is over the limit of 2^48 items; split it");
        array->steps[axis] = array->count;
        array->count *= array->sizes[axis];
    }
    return true;
}

// The text after `'key':`, or "".
static const char *value_of(const char *header, const char *key) {
    const char *at = strstr(header, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static bool parse_type(Array *array, const char *type, Error *error) {
    static const char *const KNOWN[] = {"|u1", "<u1", "<u2", "<u4", "<u8", "|i1", "<i1",
                                        "<i2", "<i4", "<i8", "<f4", "<f8", "|b1"};
    for (int64_t i = 0; i < COUNT(KNOWN); i++) {
        if (strncmp(type, KNOWN[i], 3) != 0 || strcspn(type, "'\"") != 3) continue;
        array->kind = type[1] == 'b' ? 'i' : type[1];
        array->item_size = type[2] - '0';
        return true;
    }
    return FAIL(error, "the type '%.*s' is not supported; convert it with astype to uint8, int64 or float32",
                (int)strcspn(type, "'\""), type);
}

static bool parse_sizes(Array *array, const char *at) {
    if (*at++ != '(') return false;
    while (*(at += strspn(at, ", L")) != ')') { // Python 2 wrote 28L
        char *end;
        int64_t size = strtoll(at, &end, 10);
        if (end == at || array->rank == ARRAY_MAX_RANK) return false;
        array->sizes[array->rank++] = size;
        at = end;
    }
    return true;
}

bool npy_parse(Array *array, Bytes file, Error *error) {
    *array = (Array){0};
    if (file.size < 12 || memcmp(file.data, NPY_MAGIC, 6) != 0 || file.data[6] < 1 || file.data[6] > 3)
        return FAIL(error, "not a .npy file; write it with numpy.save");
    int64_t start = file.data[6] == 1 ? 10 : 12, length = 0;
    memcpy(&length, file.data + 8, start - 8);
    char header[MAX_HEADER + 1] = {0};
    if (length > MAX_HEADER || start + length > file.size)
        return FAIL(error, "the .npy header is truncated or over %d bytes; save a plain array", MAX_HEADER);
    memcpy(header, file.data + start, length);
    start += length;
    if (!parse_type(array, value_of(header, "descr"), error)) return false;
    if (!parse_sizes(array, value_of(header, "shape")) || start % array->item_size)
        return FAIL(error, "the .npy header is damaged or has over %d axes; save the array again",
                    ARRAY_MAX_RANK);
    if (!array_arrange(array, *value_of(header, "fortran_order") == 'T', error)) return false;
    if (file.size - start != array->count * array->item_size)
        return FAIL(error,
                    "the header promises %" PRId64 " bytes of data but there are %" PRId64
                    "; save the array again",
                    array->count * array->item_size, file.size - start);
    array->data = file.data + start;
    return true;
}

const char *npy_tuple(Arena *arena, const int64_t *numbers, int64_t count) {
    const char *text = "";
    for (int64_t i = 0; i < count; i++)
        text = arena_format(arena, "%s%s%" PRId64, text, i ? ", " : "", numbers[i]);
    return arena_format(arena, "(%s%s)", text, count == 1 ? "," : "");
}

int64_t npy_write_header(FILE *stream, const int64_t *sizes, int64_t rank) {
    SCOPED_ARENA(arena);
    const char *header = arena_format(&arena, "{'descr': '<f4', 'fortran_order': False, 'shape': %s, }",
                                      npy_tuple(&arena, sizes, rank));
    int64_t size = round_up(10 + (int64_t)strlen(header) + 1, 64);
    int length = (int)size - 10;
    fprintf(stream, NPY_MAGIC "%c%c%c%c%-*s\n", 1, 0, length & 255, length >> 8, length - 1, header);
    return size;
}

double array_at(const Array *array, int64_t offset) {
    const void *item = array->data + offset * array->item_size;
    if (array->kind == 'f') return array->item_size == 4 ? *(const float *)item : *(const double *)item;
    uint64_t bits = 0;
    memcpy(&bits, item, array->item_size);
    int64_t unused = 64 - 8 * array->item_size;
    return array->kind == 'u' ? (double)bits : (double)((int64_t)(bits << unused) >> unused);
}

int64_t array_first_not_finite(const Array *array) {
    for (int64_t i = 0; array->kind == 'f' && i < array->count; i++)
        if (!(fabs(array_at(array, i)) <= FLT_MAX)) return i;
    return -1;
}

bool array_check_finite(const Array *array, Error *error) {
    int64_t at = array_first_not_finite(array);
    return at < 0 ||
           FAIL(error, "row %" PRId64 " holds NaN or infinity; replace it, as numpy.nan_to_num does",
                at / array->steps[0] % array->sizes[0]);
}

// Of one image's axes, or NULL if they could mean two things.
static const char *infer_layout(const int64_t *sizes, int64_t rank) {
    if (rank == 2) return "hw";
    bool first = sizes[0] == 1 || sizes[0] == 3, last = sizes[rank - 1] == 1 || sizes[rank - 1] == 3;
    if (first && last) return NULL;
    if (first) return rank == 3 ? "chw" : "cdhw";
    if (last) return rank == 3 ? "hwc" : "dhwc";
    bool cube = sizes[0] == sizes[1] && sizes[1] == sizes[2];
    return rank == 3 && (cube || min64(sizes[0], min64(sizes[1], sizes[2])) >= 16) ? "dhw" : NULL;
}

// Whether it has h, w, perhaps d and c, and nothing else or twice.
static bool names_axes(const char *layout, int64_t rank) {
    int64_t named = 2 + !!strchr(layout, 'd') + !!strchr(layout, 'c');
    return strchr(layout, 'h') && strchr(layout, 'w') && named == rank && (int64_t)strlen(layout) == rank;
}

bool array_pixels(Pixels *pixels, const Array *array, bool batch, const char *layout, Error *error) {
    int64_t rank = array->rank - batch;
    const int64_t *sizes = array->sizes + batch, *steps = array->steps + batch;
    if (rank < 2 || rank > 4)
        return FAIL(error,
                    "an image has 2 to 4 axes, not %" PRId64
                    "; reshape the array to (%sheight, width, channels)",
                    max64(rank, 0), batch ? "images, " : "");
    if (array->kind == 'i' || (array->kind == 'u' && array->item_size > 2))
        return FAIL(error, "images must be uint8, uint16, float32 or float64; convert them with astype");
    if (layout && ((batch && layout[0] != 'n') || !names_axes(layout + batch, rank)))
        return FAIL_USAGE(error,
                          "the layout '%s' does not name the array's %" PRId64
                          " axes; give n, then h, w and any of d and c, in their order",
                          layout, array->rank);
    layout = layout ? layout + batch : infer_layout(sizes, rank);
    if (!layout)
        return FAIL(error, "the sizes do not show which axis holds the channels; %s",
                    !batch      ? "put them last"
                    : rank == 3 ? "pass --npy-layout nhwc, nchw or ndhw"
                                : "pass --npy-layout ndhwc or ncdhw");
    *pixels = (Pixels){.shape = {1, 1, 1, 1}, .type = __builtin_ctzll(array->item_size), .data = array->data};
    static const char AXES[] = "whdc";
    int64_t *size_of[] = {&pixels->shape.width, &pixels->shape.height, &pixels->shape.depth,
                          &pixels->shape.channels};
    int64_t *step_of[] = {&pixels->x_step, &pixels->y_step, &pixels->z_step, &pixels->channel_step};
    for (int64_t i = 0; i < rank; i++)
        for (int axis = 0; axis < COUNT(size_of); axis++) {
            if (layout[i] != AXES[axis]) continue;
            *size_of[axis] = sizes[i];
            *step_of[axis] = steps[i];
        }
    return image_shape_check(pixels->shape, error);
}
