// What each augmentation does to images whose values tell where they came from.
#include "image_files.h"
#include "vision/data/augment.h"

static const ImageShape SHAPES[] = {{8, 6, 1, 1}, {8, 6, 1, 3}, {6, 5, 4, 2}};

typedef struct {
    Augmenter augmenter;
    Image image;
    int64_t count; // of values
} Setup;

// Value j of image i is 1 + j + 1000 i, and its label is i.
static Setup set_up(Arena *arena, ImageShape shape, Augmentation augmentation) {
    int64_t count = image_value_count(shape);
    float *values = NEW(arena, float, 3 * count);
    for (int64_t i = 0; i < 3; i++)
        for (int64_t j = 0; j < count; j++) values[i * count + j] = (float)(1 + j + 1000 * i);
    const char *folder = scratch_folder(arena);
    const char *sizes = arena_format(arena, "3, %d, %d, %d, %d", (int)shape.depth, (int)shape.height,
                                     (int)shape.width, (int)shape.channels);
    scratch_npy(arena, folder, "x.npy", (NpyFile){"<f4", sizes, values, 12 * count, false});
    scratch_npy(arena, folder, "y.npy", (NpyFile){"|u1", "3,", "\0\1\2", 3, false});
    Error error;
    Dataset *data;
    assert_ok(data = dataset_open(arena, &(DatasetSource){.path = folder, .layout = "ndhwc"}, &error));
    return (Setup){{data, &data->train, augmentation, NEW(arena, float, (AUGMENT_SCRATCH_IMAGES * count))},
                   {.shape = shape, .values = NEW(arena, float, count)},
                   count};
}

static MixedLabel draw(Setup *setup, int key) {
    Error error;
    MixedLabel label;
    assert_ok(
        augment_example(&setup->image, &label, &setup->augmenter, 0, random_at((Random){1}, key), &error));
    return label;
}

static bool is_moved_by(const Image *image, int dx, int dy, int dz, bool flip) {
    ImageShape shape = image->shape;
    const float *value = image->values;
    for (int64_t z = -dz; z < shape.depth - dz; z++)
        for (int64_t y = -dy; y < shape.height - dy; y++)
            for (int64_t x = -dx; x < shape.width - dx; x++) {
                bool inside =
                    min64(x, min64(y, z)) >= 0 && x < shape.width && y < shape.height && z < shape.depth;
                int64_t pixel = (z * shape.height + y) * shape.width + (flip ? shape.width - 1 - x : x);
                for (int64_t c = 0; c < shape.channels; c++)
                    if (*value++ != (float)(inside ? 1 + pixel * shape.channels + c : 0)) return false;
            }
    return true;
}

static void makes_every_shift_and_flip_and_nothing_else(UNUSED void **state) {
    for (int64_t s = 0; s < COUNT(SHAPES); s++) {
        SCOPED_ARENA(arena);
        Setup setup = set_up(&arena, SHAPES[s], (Augmentation){0});
        assert_near(draw(&setup, 0).other_share, 0, 0);
        assert_true(is_moved_by(&setup.image, 0, 0, 0, false));
        setup.augmenter.augmentation = (Augmentation){.crop = 1, .flip = 0.5};
        uint64_t seen = 0;
        for (int key = 0; key < 1000; key++) {
            draw(&setup, key);
            int move = 0;
            while (move < 54 &&
                   !is_moved_by(&setup.image, move % 3 - 1, move / 3 % 3 - 1, move / 9 % 3 - 1, move / 27))
                move++;
            assert_true(move < 54);
            seen |= (uint64_t)1 << move;
        }
        assert_int_equal(__builtin_popcountll(seen), SHAPES[s].depth > 1 ? 54 : 18);
    }
}

static void resized_crops_cover_the_areas_asked_for(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Setup setup = set_up(&arena, (ImageShape){8, 8, 8, 1}, (Augmentation){.crop_area = 0.3});
    double least = 1, most = 0;
    for (int key = 0; key < 500; key++) {
        draw(&setup, key);
        const float *at = setup.image.values + (3 * 64 + 3 * 8 + 3); // a ramp's slopes give the box's sides
        double area = (at[1] - at[0]) * (at[8] - at[0]) / 8 * (at[64] - at[0]) / 64;
        least = fmin(least, area), most = fmax(most, area);
    }
    assert_near(least, 0.31, 0.011);
    assert_near(most, 0.99, 0.011);
}

static void jitter_scales_brightness_and_contrast(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Setup setup = set_up(&arena, SHAPES[0], (Augmentation){.color_jitter = 0.3});
    double most[2] = {0};
    for (int key = 0; key < 200; key++) {
        draw(&setup, key);
        float first = setup.image.values[0], last = setup.image.values[47], brightness = (first + last) / 49;
        most[0] = fmax(most[0], fabsf(brightness - 1));
        most[1] = fmax(most[1], fabsf((last - first) / 47 / brightness - 1));
    }
    for (int i = 0; i < 2; i++) assert_near(most[i], 0.29, 0.011);
}

static void jitter_keeps_bytes_in_range(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = scratch_folder(&arena);
    scratch_png(&arena, folder, "a/a.png", 16, 16, 0);
    scratch_png(&arena, folder, "b/a.png", 16, 16, 0);
    Setup setup = set_up(&arena, (ImageShape){16, 16, 1, 3}, (Augmentation){.color_jitter = 0.9});
    assert_ok(setup.augmenter.dataset = dataset_open(&arena, &(DatasetSource){.path = folder}, &error));
    setup.augmenter.split = &setup.augmenter.dataset->train;
    for (int key = 0; key < 20; key++) {
        draw(&setup, key);
        for (int64_t j = 0; j < setup.count; j++) {
            assert_near(setup.image.values[j], 0.5, 0.5);
            assert_near(setup.image.values[j], setup.image.values[j - j % 3], 1e-6); // grey stays grey
        }
    }
}

static void the_label_share_is_the_partners_share_of_the_image(UNUSED void **state) {
    for (int64_t s = 0; s < COUNT(SHAPES); s++) {
        SCOPED_ARENA(arena);
        Setup setup = set_up(&arena, SHAPES[s], (Augmentation){.mixup = 0.8, .cutmix = 1});
        int mixed = 0, cuts = 0;
        for (int key = 0; key < 600; key++) {
            MixedLabel label = draw(&setup, key);
            assert_int_equal(label.label, 0);
            if (label.other_label == 0) continue; // its partner is itself
            mixed++;
            double total = 0, share = 0;
            for (int64_t j = 0; j < setup.count; j++) {
                share = (setup.image.values[j] - 1.0 - j) / (1000 * label.other_label);
                total += share;
            }
            assert_near(label.other_share, total / setup.count, 1e-5);
            cuts += share == 0 || share == 1;
        }
        assert_in_range(mixed, 360, 440);
        assert_near((double)cuts / mixed, 0.5, 0.1);
    }
}

static void mixup_shares_follow_the_beta_distribution(UNUSED void **state) {
    const double alphas[] = {0.001, 0.2, 1, 8};
    for (int64_t i = 0; i < COUNT(alphas); i++) {
        SCOPED_ARENA(arena);
        Setup setup = set_up(&arena, SHAPES[0], (Augmentation){.mixup = alphas[i]});
        double mean = 0, variance = 0, draws = 20000;
        for (int key = 0; key < draws; key++) {
            double share = draw(&setup, key).other_share;
            mean += share / draws;
            variance += (share - 0.5) * (share - 0.5) / draws;
        }
        assert_near(mean, 0.5, 0.015);
        assert_near(variance * (8 * alphas[i] + 4), 1, 0.04);
    }
}

static void a_key_decides_the_example(UNUSED void **state) {
    for (int64_t s = 0; s < COUNT(SHAPES); s++) {
        SCOPED_ARENA(arena);
        Augmentation all = {100, 0.01, 0.5, 0.3, 0.8, 1, TURNING_ANY};
        Setup used = set_up(&arena, SHAPES[s], all), fresh = set_up(&arena, SHAPES[s], all);
        for (int key = 0; key <= 200; key++) draw(&used, key);
        draw(&fresh, 200);
        assert_memory_equal(used.image.values, fresh.image.values, used.count * sizeof(float));
        draw(&fresh, 201);
        assert_memory_not_equal(used.image.values, fresh.image.values, used.count * sizeof(float));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(makes_every_shift_and_flip_and_nothing_else),
        cmocka_unit_test(resized_crops_cover_the_areas_asked_for),
        cmocka_unit_test(jitter_scales_brightness_and_contrast),
        cmocka_unit_test(jitter_keeps_bytes_in_range),
        cmocka_unit_test(the_label_share_is_the_partners_share_of_the_image),
        cmocka_unit_test(mixup_shares_follow_the_beta_distribution),
        cmocka_unit_test(a_key_decides_the_example),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
