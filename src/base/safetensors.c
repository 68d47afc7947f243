// The safetensors layout: a 64-bit length, that many bytes of JSON, then tensors packed without gaps.
#include "base/safetensors.h"

#include "base/files.h"
#include "base/half.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors files are little-endian");

static const char *const TYPE_NAMES[STORED_OTHER] = {"F32", "F16", "BF16", "I32"};

static int type_bytes(StoredType type) { return type == STORED_F16 || type == STORED_BF16 ? 2 : 4; }

int64_t shape_count(Shape shape) {
    int64_t count = 1;
    for (int i = 0; i < shape.rank; i++) count *= shape.size[i];
    return count;
}

// "[3, 4]"
static const char *shape_text(Arena *arena, Shape shape) {
    const char *text = "";
    for (int i = 0; i < shape.rank; i++)
        text = arena_format(arena, "%s%s%" PRId64, text, i ? ", " : "", shape.size[i]);
    return arena_format(arena, "[%s]", text);
}

typedef struct {
    StoredTensor tensor;
    json_int_t begin, end; // bytes after the header
} Entry;

static bool read_entry(Entry *entry, json_t *fields, Error *error) {
    const char *type;
    json_t *sizes;
    if (json_unpack(fields, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &sizes, "data_offsets",
                    &entry->begin, &entry->end) ||
        !json_is_array(sizes) || entry->begin < 0 || entry->end < entry->begin)
        return FAIL(error, "its dtype, shape or data_offsets is missing or damaged");
    if (json_array_size(sizes) > SAFETENSORS_MAX_RANK)
        return FAIL(error, "it has more than %d dimensions", SAFETENSORS_MAX_RANK);
    StoredTensor *tensor = &entry->tensor;
    while (tensor->type < STORED_OTHER && strcmp(type, TYPE_NAMES[tensor->type]) != 0) tensor->type++;
    // Every other type spells its width first: F64, U8, F8_E4M3.
    int64_t bits = strcmp(type, "BOOL") == 0 ? 8 : strtol(type + strcspn(type, "123456789"), NULL, 10);
    if (bits == 0) return FAIL(error, "its type %s is unknown", type);
    tensor->shape.rank = (int)json_array_size(sizes);
    for (int i = 0; i < tensor->shape.rank; i++) {
        const json_t *size = json_array_get(sizes, i);
        tensor->shape.size[i] = json_is_integer(size) ? json_integer_value(size) : -1;
        if (tensor->shape.size[i] < 0 || __builtin_mul_overflow(bits, tensor->shape.size[i], &bits))
            return FAIL(error, "its shape is damaged");
    }
    if (bits % 8 || bits / 8 != entry->end - entry->begin)
        return FAIL(error, "its shape and type need %" PRId64 " bytes, but it has %lld", bits / 8,
                    entry->end - entry->begin);
    return true;
}

static int by_place(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static bool read_header(json_t **header, Bytes *data, Arena *arena, Bytes file, Error *error) {
    static const char POINTER[] = "version https://git-lfs";
    if (file.size >= COUNT(POINTER) && memcmp(file.data, POINTER, COUNT(POINTER) - 1) == 0)
        return FAIL(error, "this is a Git LFS pointer, not the weights; run git lfs pull");
    uint64_t length;
    if (file.size <= 8) return FAIL(error, "the file is empty or cut short; copy or download it again");
    memcpy(&length, file.data, 8);
    if (length > SAFETENSORS_MAX_HEADER)
        return FAIL(
            error,
            "not a safetensors file, or its header is over the limit of 100 MB; copy or download it again");
    int64_t start = 8 + (int64_t)length;
    if (start > file.size) return FAIL(error, "the header is cut short; copy or download it again");
    *data = (Bytes){file.data + start, file.size - start};
    *header = json_parse_object(arena, (Bytes){file.data + 8, start - 8}, JSON_REJECT_DUPLICATES,
                                "the header", error);
    return *header;
}

static bool check_layout(Entry *entries, int64_t count, int64_t size, Error *error) {
    qsort(entries, count, sizeof *entries, by_place);
    int64_t end = 0;
    for (int64_t i = 0; i < count; end = entries[i++].end) {
        const char *name = entries[i].tensor.name;
        if (entries[i].begin < end)
            return FAIL(error, "tensor %s overlaps %s", name, entries[i - 1].tensor.name);
        if (entries[i].begin > end) return FAIL(error, "there is a gap before tensor %s", name);
        if (entries[i].end > size) return FAIL(error, "tensor %s is cut short", name);
    }
    return end == size || FAIL(error, "%" PRId64 " stray bytes follow the last tensor", size - end);
}

static bool damaged(const char *path, Error *error) {
    Error cause = *error;
    return FAIL(error, "%s: %s; copy or download the file again", path, cause.message);
}

bool safetensors_read(Safetensors *files, Arena *arena, const char *path, Error *error) {
    Bytes file, data;
    json_t *header, *fields;
    if (!file_map(&file, arena, path, error)) return false;
    if (!read_header(&header, &data, arena, file, error)) return FAIL_AT(error, "%s", path);
    json_t *metadata = json_member(header, "__metadata__");
    const char *name;
    bool strings = !metadata || json_is_object(metadata);
    json_object_foreach (metadata, name, fields) strings &= json_is_string(fields);
    if (!strings) return FAIL(error, "%s: __metadata__ must map names to strings", path);

    SCOPED_ARENA(scratch);
    LIST(Entry) entries = {0};
    RESERVE(&scratch, entries, 1);
    path = arena_format(arena, "%s", path);
    json_object_foreach (header, name, fields) {
        if (strcmp(name, "__metadata__") == 0) continue;
        Entry entry = {.tensor = {.name = name, .path = path}};
        if (!read_entry(&entry, fields, error))
            return damaged(arena_format(&scratch, "%s: tensor %s", path, name), error);
        const StoredTensor *twin = safetensors_find(files, name);
        if (twin) return FAIL(error, "%s: tensor %s is also in %s", path, name, twin->path);
        PUSH(&scratch, entries, entry);
    }
    if (!check_layout(entries.items, entries.count, data.size, error)) return damaged(path, error);

    if (!files->places) files->places = json_keep(arena, json_object());
    files->metadata = metadata;
    EACH (entry, entries) {
        entry->tensor.data = data.data + entry->begin;
        json_object_set_new(files->places, entry->tensor.name, json_integer(files->tensors.count));
        PUSH(arena, files->tensors, entry->tensor);
    }
    return true;
}

const StoredTensor *safetensors_find(const Safetensors *files, const char *name) {
    const json_t *place = json_object_get(files->places, name);
    return place ? &files->tensors.items[json_integer_value(place)] : NULL;
}

bool safetensors_floats(float *out, const StoredTensor *tensor, Shape shape, Error *error) {
    SCOPED_ARENA(arena);
    const char *found = shape_text(&arena, tensor->shape), *wanted = shape_text(&arena, shape);
    if (strcmp(found, wanted) != 0)
        return FAIL(error, "%s: tensor %s has the shape %s, but the model needs %s", tensor->path,
                    tensor->name, found, wanted);
    int64_t count = shape_count(shape);
    switch (tensor->type) {
    case STORED_F32: memcpy(out, tensor->data, count * sizeof *out); return true;
    case STORED_F16: floats_from_f16(out, tensor->data, count); return true;
    case STORED_BF16: floats_from_bf16(out, tensor->data, count); return true;
    default: return FAIL(error, "%s: tensor %s must be F32, F16 or BF16", tensor->path, tensor->name);
    }
}

static void write_values(FILE *stream, const StoredTensor *tensor) {
    enum { CHUNK = 1 << 15 };
    union {
        uint16_t halves[CHUNK];
        int32_t integers[CHUNK];
    } chunk;
    for (int64_t done = 0, total = shape_count(tensor->shape); done < total; done += CHUNK) {
        const float *values = (const float *)tensor->data + done;
        int64_t count = min64(CHUNK, total - done);
        if (tensor->type == STORED_F16) f16_from_floats(chunk.halves, values, count);
        if (tensor->type == STORED_BF16) bf16_from_floats(chunk.halves, values, count);
        if (tensor->type == STORED_I32)
            for (int64_t i = 0; i < count; i++) chunk.integers[i] = (int32_t)lrintf(values[i]);
        fwrite(tensor->type == STORED_F32 ? (const void *)values : &chunk, type_bytes(tensor->type), count,
               stream);
    }
}

bool safetensors_write(const char *path, const StoredTensor *tensors, int64_t count, const json_t *metadata,
                       Error *error) {
    SCOPED_ARENA(arena);
    json_t *notes = metadata ? json_deep_copy(metadata) : json_object();
    json_object_set_new(notes, "format", json_string("pt"));
    json_t *header = json_keep(&arena, json_pack("{s:o}", "__metadata__", notes));
    // Wider types go first, so that every tensor is aligned.
    LIST(const StoredTensor *) order = {0};
    for (int bytes = 4; bytes >= 2; bytes -= 2)
        for (int64_t i = 0; i < count; i++)
            if (type_bytes(tensors[i].type) == bytes) PUSH(&arena, order, &tensors[i]);
    json_int_t end = 0;
    for (int64_t i = 0; i < order.count; i++) {
        const StoredTensor *tensor = order.items[i];
        if (tensor->type == STORED_OTHER || json_object_get(header, tensor->name))
            return FAIL(error, "cannot write %s: tensor %s is repeated or has no type", path, tensor->name);
        json_t *sizes = json_array();
        for (int d = 0; d < tensor->shape.rank; d++)
            json_array_append_new(sizes, json_integer(tensor->shape.size[d]));
        json_int_t begin = end;
        end += shape_count(tensor->shape) * type_bytes(tensor->type);
        json_object_set_new(header, tensor->name,
                            json_pack("{s:s, s:o, s:[II]}", "dtype", TYPE_NAMES[tensor->type], "shape", sizes,
                                      "data_offsets", begin, end));
    }
    Output *output = output_open(&arena, path, error);
    if (!output) return false;
    int64_t length = (int64_t)json_dumpb(header, NULL, 0, JSON_COMPACT), padded = round_up(length, 8);
    fwrite(&padded, 8, 1, output->stream);
    json_dumpf(header, output->stream, JSON_COMPACT);
    fprintf(output->stream, "%*s", (int)(padded - length), "");
    for (int64_t i = 0; i < order.count; i++) write_values(output->stream, order.items[i]);
    return output_commit(output, error);
}
