// JPEG on libjpeg-turbo. Damage that the library would paint grey is an error.
#include "base/out_of_memory.h"
#include "vision/data/decode_formats.h"

#include <setjmp.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

enum { MAX_SCANS = 500 }; // each scan of a progressive file is a pass over the whole picture

typedef struct {
    struct jpeg_decompress_struct jpeg; // first, so that callbacks can cast to Reader
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf failed;
    Error *error;
} Reader;

static void release(void *jpeg) { jpeg_destroy_decompress(jpeg); }

static void on_error(j_common_ptr jpeg) {
    Reader *reader = (Reader *)jpeg;
    if (jpeg->err->msg_code == JERR_OUT_OF_MEMORY) out_of_memory();
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    error_set(reader->error, false, "damaged or unsupported JPEG (%s); " REPLACE_FILE, message);
    longjmp(reader->failed, 1);
}

// Level -1 is a warning. Those about the header leave the pixels intact.
static void on_message(j_common_ptr jpeg, int level) {
    bool in_header = ((Reader *)jpeg)->jpeg.input_scan_number == 0;
    int code = jpeg->err->msg_code;
    if (level < 0 && code != JWRN_NOT_SEQUENTIAL && (!in_header || code == JWRN_JPEG_EOF) &&
        code != JWRN_ADOBE_XFORM)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    Reader *reader = (Reader *)jpeg;
    if (reader->jpeg.input_scan_number <= MAX_SCANS) return;
    error_set(reader->error, false, "the JPEG is over the limit of %d scans; save it again", MAX_SCANS);
    longjmp(reader->failed, 1);
}

static Bytes find_exif(Arena *arena, jpeg_saved_marker_ptr marker) {
    for (; marker; marker = marker->next) {
        int64_t size = (int64_t)marker->data_length - (int64_t)sizeof EXIF_PREFIX;
        if (size > 0 &&
            memcmp(marker->data, EXIF_PREFIX, sizeof EXIF_PREFIX) == 0) // freed when decoding ends
            return (Bytes){memcpy(NEW(arena, uint8_t, size), marker->data + sizeof EXIF_PREFIX, size), size};
    }
    return (Bytes){0};
}

// In place. Inks are stored inverted, as Adobe's programs write them.
static void cmyk_to_rgb(uint8_t *samples, int64_t pixels) {
    for (int64_t i = 0; i < pixels; i++) {
        int light = samples[4 * i + 3];
        for (int c = 0; c < 3; c++) samples[3 * i + c] = (samples[4 * i + c] * light + 127) / 255;
    }
}

static bool read_picture(Picture *picture, Arena *arena, j_decompress_ptr jpeg, int64_t least_side,
                         Error *error) {
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    ImageShape shape = {jpeg->image_width, jpeg->image_height, 1, jpeg->num_components == 1 ? 1 : 3};
    if (!image_shape_check(shape, error)) return false;
    picture->stored = shape;
    picture->exif = find_exif(arena, jpeg->marker_list);
    jpeg->out_color_space = jpeg->num_components == 4 ? JCS_CMYK
                            : shape.channels == 3     ? JCS_RGB
                                                      : JCS_GRAYSCALE;
    jpeg->scale_num = 1;
    jpeg->scale_denom = 8;
    while (jpeg->scale_denom > 1 && min64(shape.width, shape.height) / jpeg->scale_denom < least_side)
        jpeg->scale_denom /= 2;
    jpeg_start_decompress(jpeg);

    shape.width = jpeg->output_width;
    shape.height = jpeg->output_height;
    int64_t row_size = shape.width * jpeg->output_components;
    uint8_t *rows = arena_alloc(arena, shape.height, row_size);
    for (int64_t y = 0; y < shape.height; y++) jpeg_read_scanlines(jpeg, &(JSAMPROW){rows + y * row_size}, 1);
    if (jpeg->out_color_space == JCS_CMYK) cmyk_to_rgb(rows, image_pixel_count(shape));
    jpeg_finish_decompress(jpeg);
    picture->pixels = pixels_packed(shape, SAMPLE_UINT8, rows);
    double reduction = jpeg->scale_denom;
    picture->pixels.extent =
        (Box){.width = jpeg->image_width / reduction, .height = jpeg->image_height / reduction, .depth = 1};
    return true;
}

bool decode_jpeg(Picture *picture, Arena *arena, Bytes file, int64_t least_side, Error *error) {
    Reader *reader = NEW(arena, Reader, 1);
    reader->error = error;
    reader->jpeg.err = jpeg_std_error(&reader->errors);
    reader->errors.error_exit = on_error;
    reader->errors.emit_message = on_message;
    reader->progress.progress_monitor = on_progress;
    arena_defer(arena, release, &reader->jpeg);
    if (setjmp(reader->failed)) return false;
    jpeg_create_decompress(&reader->jpeg);
    reader->jpeg.progress = &reader->progress;
    jpeg_mem_src(&reader->jpeg, file.data, file.size);
    return read_picture(picture, arena, &reader->jpeg, least_side, error);
}
