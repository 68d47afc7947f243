// PNG on libpng: stored samples of 8 or 16 bits, without alpha or gamma correction.
#include "base/out_of_memory.h"
#include "vision/data/decode_formats.h"

#include <png.h>
#include <string.h>

typedef struct {
    png_structp png;
    png_infop info;
    Bytes unread;
} Reader;

static void release(void *resource) {
    Reader *reader = resource;
    png_destroy_read_struct(&reader->png, &reader->info, NULL);
}

static void on_error(png_structp png, const char *message) {
    error_set(png_get_error_ptr(png), false, "damaged PNG (%s); " REPLACE_FILE, message);
    png_longjmp(png, 1);
}

static void on_warning(UNUSED png_structp png, UNUSED const char *message) {}

// A picture must not pass for damaged, and be skipped, because memory ran out.
static png_voidp allocate(UNUSED png_structp png, png_alloc_size_t size) { return malloc_or_end(size); }

static void read_bytes(png_structp png, png_bytep out, size_t size) {
    Bytes *unread = png_get_io_ptr(png);
    if ((int64_t)size > unread->size) png_error(png, "truncated");
    memcpy(out, unread->data, size);
    *unread = (Bytes){unread->data + size, unread->size - (int64_t)size};
    // libpng would allocate what a chunk claims before reading it.
    if (png_get_io_state(png) & PNG_IO_CHUNK_HDR && png_get_uint_32(out) > unread->size)
        png_error(png, "truncated");
}

static bool read_picture(Picture *picture, Arena *arena, png_structp png, png_infop info, Error *error) {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); // ours are lower, and say what to do
    // Comments and profiles are skipped, since a thousand of them may inflate to 8 MB each.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, (png_const_bytep) "zTXt\0iTXt\0iCCP", 3);
    png_read_info(png, info);
    ImageShape shape = {png_get_image_width(png, info), png_get_image_height(png, info), 1,
                        png_get_color_type(png, info) & PNG_COLOR_MASK_COLOR ? 3 : 1};
    if (!image_shape_check(shape, error)) return false;
    SampleType type = png_get_bit_depth(png, info) == 16 ? SAMPLE_UINT16 : SAMPLE_UINT8;
    png_set_expand(png);
    png_set_strip_alpha(png);
    png_set_swap(png); // to little-endian
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);

    int64_t row_size = (int64_t)png_get_rowbytes(png, info);
    uint8_t *rows = arena_alloc(arena, shape.height, row_size);
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < shape.height; y++) png_read_row(png, rows + y * row_size, NULL);
    png_read_end(png, info);

    png_bytep exif = NULL;
    png_uint_32 exif_size = 0;
    png_get_eXIf_1(png, info, &exif_size, &exif);
    *picture = (Picture){pixels_packed(shape, type, rows), shape, {exif, exif_size}};
    return true;
}

bool decode_png(Picture *picture, Arena *arena, Bytes file, Error *error) {
    Reader *reader = NEW(arena, Reader, 1);
    reader->unread = file;
    reader->png =
        png_create_read_struct_2(PNG_LIBPNG_VER_STRING, error, on_error, on_warning, NULL, allocate, NULL);
    reader->info = png_create_info_struct(reader->png);
    arena_defer(arena, release, reader);
    if (!reader->info) return FAIL(error, "libpng did not start; free some memory");
    if (setjmp(png_jmpbuf(reader->png))) return false;
    png_set_read_fn(reader->png, &reader->unread, read_bytes);
    return read_picture(picture, arena, reader->png, reader->info, error);
}
