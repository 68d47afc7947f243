// Writes the .npy and PNG files that the image tests read.
#pragma once

#include "support.h"

#include <png.h>

typedef struct {
    const char *type, *shape; // as NumPy writes them: "<f4" and "2, 3"
    const void *data;
    int64_t size;
    bool fortran_order;
} NpyFile;

static inline const char *scratch_npy(Arena *arena, const char *folder, const char *name, NpyFile file) {
    const char *header = arena_format(arena, "{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }",
                                      file.type, file.fortran_order ? "True" : "False", file.shape);
    char *bytes = NEW(arena, char, 129 + file.size);
    snprintf(bytes, 129, "\x93NUMPY\x01%c%c%c%-117s\n", 0, 118, 0, header);
    memcpy(bytes + 128, file.data, file.size);
    return scratch_file(arena, folder, name, bytes, 128 + file.size);
}

// A grey picture whose pixels count up from `first`.
static inline const char *scratch_png(Arena *arena, const char *folder, const char *name, int width,
                                      int height, int first) {
    uint8_t *pixels = NEW(arena, uint8_t, width * height);
    for (int i = 0; i < width * height; i++) pixels[i] = first + i;
    png_image image = {
        .version = PNG_IMAGE_VERSION, .width = width, .height = height, .format = PNG_FORMAT_GRAY};
    const char *path = scratch_text(arena, folder, name, "");
    assert_true(png_image_write_to_file(&image, path, 0, pixels, 0, NULL));
    return path;
}
