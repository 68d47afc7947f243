// Picks the decoder for a file and turns its picture upright.
#include "vision/data/decode_formats.h"
#include "vision/data/npy.h"

#include <libexif/exif-data.h>
#include <string.h>

// EXIF's 1..8, or 0 without a readable tag.
static int exif_orientation(Arena *arena, Bytes exif) {
    if (exif.size == 0) return 0;
    uint8_t *block = NEW(arena, uint8_t, sizeof EXIF_PREFIX + exif.size);
    memcpy(block, EXIF_PREFIX, sizeof EXIF_PREFIX);
    memcpy(block + sizeof EXIF_PREFIX, exif.data, exif.size);
    ExifData *data = exif_data_new_from_data(block, sizeof EXIF_PREFIX + exif.size);
    if (!data) return 0;
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    int orientation = 0;
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
        orientation = exif_get_short(entry->data, exif_data_get_byte_order(data));
    exif_data_unref(data);
    return orientation <= 8 ? orientation : 0;
}

static void swap(int64_t *a, int64_t *b) {
    int64_t was = *a;
    *a = *b;
    *b = was;
}

static void reverse_axis(Pixels *pixels, int64_t *step, int64_t size) {
    pixels->data = (const char *)pixels->data + (size - 1) * *step * sample_size(pixels->type);
    *step = -*step;
}

static void turn_upright(Picture *picture, int orientation) {
    Pixels *pixels = &picture->pixels;
    Box *extent = &pixels->extent;
    if (orientation >= 5) {
        swap(&pixels->x_step, &pixels->y_step);
        swap(&pixels->shape.width, &pixels->shape.height);
        swap(&picture->stored.width, &picture->stored.height);
        *extent = (Box){.width = extent->height, .height = extent->width, .depth = extent->depth};
        orientation -= 4;
    }
    if (orientation == 2 || orientation == 3) {
        reverse_axis(pixels, &pixels->x_step, pixels->shape.width);
        extent->x = (double)pixels->shape.width - extent->width;
    }
    if (orientation == 3 || orientation == 4) {
        reverse_axis(pixels, &pixels->y_step, pixels->shape.height);
        extent->y = (double)pixels->shape.height - extent->height;
    }
}

static bool decode_array(Picture *picture, Bytes file, ImageShape target, Error *error) {
    Array array;
    if (!npy_parse(&array, file, error)) return false;
    // The target tells a volume from a picture, and often which axis holds the channels.
    bool volume = target.depth > 1, has_channels = array.rank == 3 + volume;
    const char *layout = NULL;
    if (volume && array.rank == 3)
        layout = "dhw";
    else if (has_channels && array.sizes[array.rank - 1] == target.channels)
        layout = volume ? "dhwc" : "hwc";
    else if (has_channels && array.sizes[0] == target.channels)
        layout = volume ? "cdhw" : "chw";
    if (!array_pixels(&picture->pixels, &array, false, layout, error)) return false;
    picture->stored = picture->pixels.shape;
    return array_check_finite(&array, error);
}

static bool starts_with(Bytes file, const char *magic) {
    return file.size >= (int64_t)strlen(magic) && memcmp(file.data, magic, strlen(magic)) == 0;
}

static bool decode_any(Picture *picture, Arena *arena, Bytes file, ImageShape target, Error *error) {
    if (starts_with(file, "\x89PNG")) return decode_png(picture, arena, file, error);
    if (starts_with(file, "\xff\xd8"))
        return decode_jpeg(picture, arena, file, 2 * max64(target.width, target.height), error);
    if (starts_with(file, NPY_MAGIC)) return decode_array(picture, file, target, error);
    if (file.size == 0) return FAIL(error, "the file is empty; " REPLACE_FILE);
    return FAIL(error, "not a PNG, JPEG or .npy file; convert it to one of them");
}

bool image_decode(Pixels *pixels, ImageShape *stored, Arena *arena, const char *path, ImageShape target,
                  Error *error) {
    Bytes file;
    Picture picture = {0};
    if (!file_map(&file, arena, path, error)) return false;
    if (!decode_any(&picture, arena, file, target, error)) return FAIL_AT(error, "%s", path);
    turn_upright(&picture, exif_orientation(arena, picture.exif));
    *pixels = picture.pixels;
    if (stored) *stored = picture.stored;
    return true;
}

bool image_load(Image *out, const char *path, Error *error) {
    SCOPED_ARENA(arena);
    Pixels pixels;
    if (!image_decode(&pixels, NULL, &arena, path, out->shape, error)) return false;
    return image_fit(out, &pixels, error) || FAIL_AT(error, "%s", path);
}
