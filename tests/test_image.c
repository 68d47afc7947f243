// Resampling, and decoding single files.
#include "image_files.h"
#include "vision/data/decode.h"

#include <zlib.h>

// Made with Pillow. All but grey16.png and ramp.jpg show these four flat quarters, 64 x 32 when upright.
#define FIXTURES "tests/fixtures/images/"
static const float QUARTERS[4][3] = {{200, 40, 40}, {40, 200, 40}, {40, 40, 200}, {220, 220, 220}};

static void assert_resized(ImageShape from, const float *values, ImageShape to, Fit fit,
                           const float *expected) {
    Error error;
    float result[16];
    Pixels pixels = pixels_packed(from, SAMPLE_FLOAT32, values);
    assert_ok(image_fit(&(Image){to, result, fit}, &pixels, &error));
    for (int64_t i = 0; i < image_value_count(to); i++) assert_near(result[i], expected[i], 1e-5);
}

static void resizes_with_a_triangle_along_each_axis(UNUSED void **state) {
    const ImageShape two[] = {{2, 1, 1, 1}, {1, 2, 1, 1}, {1, 1, 2, 1}},
                     four[] = {{4, 1, 1, 1}, {1, 4, 1, 1}, {1, 1, 4, 1}};
    for (int axis = 0; axis < 3; axis++) {
        assert_resized(two[axis], (float[]){0, 4}, four[axis], FIT_STRETCH, (float[]){0, 1, 3, 4});
        // Halving weighs 1 3 3 1, less what falls outside.
        assert_resized(four[axis], (float[]){7, 0, 14, 0}, two[axis], FIT_STRETCH, (float[]){5, 6});
    }
    assert_resized(four[0], (float[]){1, 2, 3, 4}, two[0], FIT_CENTRE_CROP, (float[]){2, 3});
}

static void converts_between_grey_and_colour_only(UNUSED void **state) {
    ImageShape grey = {2, 1, 1, 1}, colour = {2, 1, 1, 3};
    float values[8] = {1, 0, 0, 0, 1, 1};
    assert_resized(grey, values, colour, FIT_STRETCH, (float[]){1, 1, 1, 0, 0, 0});
    assert_resized(colour, values, grey, FIT_STRETCH, (float[]){0.299f, 0.701f});
    Error error;
    Pixels pixels = pixels_packed(colour, SAMPLE_FLOAT32, values);
    assert_fails(image_fit(&(Image){.shape = {2, 1, 1, 4}, .values = values}, &pixels, &error), "3 channels");
    assert_fails(image_fit(&(Image){.shape = {1, 1, 2, 3}, .values = values}, &pixels, &error),
                 "give a volume");
}

static void every_kind_of_file_gives_the_upright_picture(UNUSED void **state) {
    const char *names[] = {"progressive.jpg", "cmyk.jpg",  "grey.jpg",  "palette.png", "alpha.png",
                           "exif2.jpg",       "exif3.jpg", "exif4.jpg", "exif5.jpg",   "exif6.jpg",
                           "exif7.jpg",       "exif8.jpg", "exif6.png"};
    for (int64_t i = 0; i < COUNT(names); i++) {
        SCOPED_ARENA(arena);
        Error error;
        const char *path = path_join(&arena, FIXTURES, names[i]);
        float values[4][4][3];
        Image image = {.shape = {4, 4, 1, 3}, .values = &values[0][0][0]};
        assert_ok(image_load(&image, path, &error));
        for (int q = 0; q < 4; q++)
            for (int c = 0; c < 3; c++)
                assert_near(255 * values[q < 2 ? 0 : 3][q % 2 * 3][c],
                            strstr(path, "grey") ? luma(QUARTERS[q]) : QUARTERS[q][c], 2);
        Pixels pixels;
        ImageShape stored;
        assert_ok(image_decode(&pixels, &stored, &arena, path, image.shape, &error));
        assert_true(stored.width == 64 && stored.height == 32);
        assert_int_equal(pixels.shape.height, path_has_ending(path, ".jpg") ? 8 : 32);
    }
}

// The file is a 67 x 35 ramp, 2 x + 3 y when upright, so its reduced pixels do not end at its edges.
static void a_reduced_jpeg_stays_in_place(UNUSED void **state) {
    Error error;
    float values[4][4];
    assert_ok(image_load(&(Image){.shape = {4, 4, 1, 1}, .values = values[0]}, FIXTURES "ramp.jpg", &error));
    assert_near(255 * values[2][1], 2 * (1.5 * 67 / 4 - 0.5) + 3 * (2.5 * 35 / 4 - 0.5), 0.7);
}

static void keeps_sixteen_bits(UNUSED void **state) {
    Error error;
    float values[4], expected[] = {1, 258, 40000, 65535};
    assert_ok(image_load(&(Image){.shape = {2, 2, 1, 1}, .values = values}, FIXTURES "grey16.png", &error));
    for (int i = 0; i < 4; i++) assert_near(65535 * values[i], expected[i], 0.01);
}

static bool loads(Arena *arena, const char *folder, const void *data, int64_t size, Error *error) {
    float value;
    return image_load(&(Image){.shape = {1, 1, 1, 1}, .values = &value},
                      scratch_file(arena, folder, "picture", data, size), error);
}

static void refuses_truncated_files(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = scratch_folder(&arena),
               *paths[] = {FIXTURES "progressive.jpg", FIXTURES "exif6.jpg", FIXTURES "alpha.png"};
    for (int64_t i = 0; i < COUNT(paths); i++) {
        Bytes file;
        assert_ok(file_map(&file, &arena, paths[i], &error));
        assert_ok(loads(&arena, folder, file.data, file.size, &error));
        for (int64_t size = file.size - 1; size > 4; size -= 29)
            assert_fails(loads(&arena, folder, file.data, size, &error), "picture: damaged");
    }
    assert_fails(loads(&arena, folder, "", 0, &error), "empty");
    assert_fails(loads(&arena, folder, "GIF89a", 6, &error), "not a PNG");
}

static void refuses_huge_pictures_from_the_header(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    Bytes file;
    const char *folder = scratch_folder(&arena);
    uint8_t bytes[1024];
    assert_ok(file_map(&file, &arena, FIXTURES "alpha.png", &error));
    memcpy(bytes, file.data, file.size);
    png_save_uint_32(bytes + 16, 20000);
    png_save_uint_32(bytes + 20, 20000);
    assert_fails(loads(&arena, folder, bytes, file.size, &error), "CRC");
    png_save_uint_32(bytes + 29, crc32(0, bytes + 12, 17));
    assert_fails(loads(&arena, folder, bytes, file.size, &error), "over the limit");

    assert_ok(file_map(&file, &arena, FIXTURES "grey.jpg", &error));
    uint8_t *frame = memmem(memcpy(bytes, file.data, file.size), file.size, "\xff\xc0", 2);
    require(frame, "no frame header");
    frame[5] = frame[7] = 0x70; // the high bytes of the height and the width
    assert_fails(loads(&arena, folder, bytes, file.size, &error), "over the limit");
}

static void loads_single_arrays(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = scratch_folder(&arena);
    double stored[] = {0, 1, 2, 3, 4, 5};
    float values[6];
    Image image = {.shape = {3, 2, 1, 1}, .values = values};
    NpyFile file = {"<f8", "2, 3", stored, sizeof stored, true};
    assert_ok(image_load(&image, scratch_npy(&arena, folder, "a.npy", file), &error));
    assert_memory_equal(values, ((float[]){0, 2, 4, 1, 3, 5}), sizeof values);
    file = (NpyFile){"<f8", "3, 2, 1", stored, sizeof stored, false};
    image.shape = (ImageShape){1, 2, 3, 1};
    assert_ok(image_load(&image, scratch_npy(&arena, folder, "a.npy", file), &error));
    assert_memory_equal(values, ((float[]){0, 1, 2, 3, 4, 5}), sizeof values);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resizes_with_a_triangle_along_each_axis),
        cmocka_unit_test(converts_between_grey_and_colour_only),
        cmocka_unit_test(every_kind_of_file_gives_the_upright_picture),
        cmocka_unit_test(a_reduced_jpeg_stays_in_place),
        cmocka_unit_test(keeps_sixteen_bits),
        cmocka_unit_test(refuses_truncated_files),
        cmocka_unit_test(refuses_huge_pictures_from_the_header),
        cmocka_unit_test(loads_single_arrays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
