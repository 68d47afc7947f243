// Opening and reading data sets in each layout.
#include "image_files.h"
#include "vision/data/dataset.h"

#include <unistd.h>
#include <zlib.h>

static Dataset *open_folder(Arena *arena, const char *folder, Error *error) {
    return dataset_open(arena, &(DatasetSource){.path = folder}, error);
}

static const float *read_as(Arena *arena, const Dataset *dataset, const Split *split, int64_t index,
                            ImageShape shape) {
    Error error;
    Image image = {.shape = shape, .values = NEW(arena, float, image_value_count(shape))};
    assert_ok(dataset_read(dataset, split, index, &image, &error));
    return image.values;
}

static const char *write_pets(Arena *arena) {
    const char *folder = scratch_folder(arena);
    scratch_png(arena, folder, "pets/train/dog/a.PNG", 6, 4, 10);
    scratch_png(arena, folder, "pets/train/dog/more/b.jpg", 6, 4, 20); // the ending is wrong
    scratch_png(arena, folder, "pets/train/cat/a.png", 9, 9, 30);
    scratch_png(arena, folder, "pets/Val/dog/a.png", 6, 4, 40);
    const char *strays[] = {"__MACOSX/pets/a.png",           "pets/train/dog/.DS_Store",
                            "pets/train/dog/._a.png",        "pets/train/cat/Thumbs.db",
                            "pets/train/cat/__MACOSX/a.png", "pets/train/notes/a.txt",
                            "pets/test/unlabelled.png"};
    for (int64_t i = 0; i < COUNT(strays); i++) scratch_text(arena, folder, strays[i], "stray");
    return folder;
}

static void reads_class_folders(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = write_pets(&arena);
    Dataset *data, *other;
    assert_ok(data = open_folder(&arena, folder, &error));
    assert_true(image_shape_equal(data->shape, (ImageShape){6, 4, 1, 1}));
    assert_true(data->classes == 2 && data->train.count == 3 && data->test.count == 1);
    assert_string_equal(data->class_names.items[0], "cat");
    assert_memory_equal(data->train.labels, ((int32_t[]){0, 1, 1}), 12);
    assert_int_equal(data->test.labels[0], 1);
    assert_near(255 * read_as(&arena, data, &data->test, 0, data->shape)[7], 47, 1e-4);

    assert_ok(other = open_folder(&arena, write_pets(&arena), &error));
    assert_true(dataset_hash(other) == dataset_hash(data));
    scratch_png(&arena, folder, "pets/train/cat/a.png", 9, 9, 31);
    assert_ok(other = open_folder(&arena, folder, &error));
    assert_true(dataset_hash(other) != dataset_hash(data));

    scratch_png(&arena, folder, "pets/Val/eel/a.png", 6, 4, 0);
    assert_fails(open_folder(&arena, folder, &error), "eel is a class with no training images");
    assert_fails(open_folder(&arena, path_join(&arena, folder, "pets/train/dog"), &error),
                 "holds no image data set");
    assert_fails(open_folder(&arena, path_join(&arena, folder, "absent"), &error), "does not exist");
}

static void tells_splits_from_classes(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = scratch_folder(&arena);
    const char *names[] = {
        "a/training_set/x/0.png", "a/training_set/y/0.png", "a/test_set/y/0.png", "b/train/0.png",
        "b/truck/0.png",          "c/train/0.png",          "c/test/0.png"};
    for (int64_t i = 0; i < COUNT(names); i++) scratch_png(&arena, folder, names[i], 2, 2, 0);
    for (int i = 0; i < 2; i++) {
        Dataset *data;
        assert_ok(data = open_folder(&arena, path_join(&arena, folder, i ? "a" : "b"), &error));
        assert_true(data->classes == 2 && data->train.count == 2 && data->test.count == i);
    }
    assert_fails(open_folder(&arena, path_join(&arena, folder, "c"), &error), "no train/CLASS folders");
}

static void caching_keeps_the_values(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    Dataset *data;
    Image like = {.shape = {5, 7, 1, 3}};
    assert_ok(data =
                  dataset_open(&arena, &(DatasetSource){.path = write_pets(&arena), .memory = 100}, &error));
    assert_ok(dataset_cache(&arena, data, &like, &error));
    assert_null(data->train.items);
    const float *streamed = read_as(&arena, data, &data->train, 1, like.shape);
    data->source.memory = 1000;
    assert_ok(dataset_cache(&arena, data, &like, &error));
    assert_near(255 * read_as(&arena, data, &data->train, 1, data->shape)[1], 11, 1e-4); // not from the cache
    unlink(data->train.paths[1]);
    assert_memory_equal(read_as(&arena, data, &data->train, 1, like.shape), streamed,
                        sizeof(float[5 * 7 * 3]));
}

static void names_or_counts_bad_images(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = write_pets(&arena);
    for (int i = 10; i < 30; i++)
        scratch_text(&arena, folder, arena_format(&arena, "pets/train/cat/%d.webp", i), "RIFF");
    DatasetSource source = {.path = folder, .threads = 2};
    assert_fails(dataset_open(&arena, &source, &error), "cat/10.webp: not a PNG");
    assert_contains(error.message, "--skip-bad-images");
    source.skip_bad = true;
    Dataset *data;
    assert_ok(data = dataset_open(&arena, &source, &error));
    assert_true(data->skipped == 20 && data->train.count == 3);
    assert_memory_equal(data->train.labels, ((int32_t[]){0, 1, 1}), 12);
}

static const char *scratch_gzip(Arena *arena, const char *folder, const char *name, const void *data,
                                int size) {
    const char *path = path_join(arena, folder, name);
    gzFile file = gzopen(path, "wb");
    assert_int_equal(gzwrite(file, data, size), size);
    gzclose(file);
    return path;
}

static void reads_idx(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const uint8_t images[] = {0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 0, 51, 204, 255};
    const uint8_t labels[] = {0, 0, 8, 1, 0, 0, 0, 2, 4, 1};
    const char *folder = scratch_folder(&arena);
    setenv("TMPDIR", folder, 1);
    scratch_file(&arena, folder, "t10k-images-idx3-ubyte", images, sizeof images);
    assert_fails(open_folder(&arena, folder, &error), "no labels");
    scratch_file(&arena, folder, "t10k-labels-idx1-ubyte", labels, sizeof labels);
    scratch_gzip(&arena, folder, "t10k-labels-idx1-ubyte.gz", labels, sizeof labels);
    Dataset *data;
    assert_ok(data = open_folder(&arena, folder, &error));
    assert_true(data->train.count == 2 && data->test.count == 0 && data->classes == 5);
    assert_string_equal(data->class_names.items[4], "4");
    float mean, deviation;
    assert_ok(dataset_statistics(&mean, &deviation, data, &(Image){.shape = data->shape}, &error));
    assert_near(mean, 0.5, 1e-6);
    assert_near(deviation, sqrt(0.17), 1e-6);

    scratch_gzip(&arena, folder, "train-labels-idx1-ubyte.gz", labels, sizeof labels);
    for (int64_t memory = 0; memory < 2; memory++) { // one byte of memory forces the temporary file
        DatasetSource source = {.path = folder, .memory = memory};
        const char *path = scratch_gzip(&arena, folder, "train-images-idx3-ubyte.gz", images, sizeof images);
        assert_ok(data = dataset_open(&arena, &source, &error));
        assert_true(data->test.count == 2 && image_shape_equal(data->shape, (ImageShape){2, 1, 1, 1}));
        assert_near(read_as(&arena, data, &data->train, 1, data->shape)[0], 0.8, 1e-6);
        Bytes file;
        assert_ok(file_map(&file, &arena, path, &error));
        assert_int_equal(truncate(path, file.size - 3), 0);
        assert_fails(dataset_open(&arena, &source, &error), "truncated");
        scratch_gzip(&arena, folder, "train-images-idx3-ubyte.gz", images, sizeof images - 1);
        assert_fails(dataset_open(&arena, &source, &error), "shorter than its header");
    }
}

static void reads_cifar(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    uint8_t record[3074] = {19, 7, [2 + 1024 + 32 + 2] = 255}; // green, in row 1 and column 2
    const char *folder = scratch_folder(&arena);
    Dataset *data;
    assert_ok(data = open_folder(&arena, scratch_file(&arena, scratch_folder(&arena), "a.bin", record, 3074),
                                 &error));
    assert_true(data->classes == 100 && data->train.labels[0] == 7);
    const char *names[] = {"data_batch_1.bin", "data_batch_2.bin", "test_batch.bin"};
    for (int i = 0; i < 3; i++) scratch_file(&arena, folder, names[i], record + 1, 3073);
    scratch_text(&arena, folder, "batches.meta.txt", "a\r\nb \r\nc\nd\ne\nf\ng\nh\ni\nj\n\n");
    assert_ok(data = open_folder(&arena, folder, &error));
    assert_true(data->classes == 10 && data->train.count == 2 && data->test.count == 1);
    assert_string_equal(data->class_names.items[1], "b");
    const float *values = read_as(&arena, data, &data->train, 1, data->shape);
    for (int i = 0; i < 3072; i++) assert_near(values[i], i == (32 + 2) * 3 + 1, 0);
    scratch_file(&arena, folder, names[1], record, 3073);
    assert_fails(open_folder(&arena, folder, &error), "label 19");
    scratch_file(&arena, folder, names[1], record, 3000);
    assert_fails(open_folder(&arena, folder, &error), "whole number");
}

static void finds_the_axes_of_arrays(UNUSED void **state) {
    static const struct {
        const char *sizes, *layout;
        ImageShape shape;
        float second; // the second value read, as an offset in the stored image
    } CASES[] = {
        {"2, 4, 5", NULL, {5, 4, 1, 1}, 1},       {"2, 4, 5, 3", NULL, {5, 4, 1, 3}, 1},
        {"2, 3, 4, 5", NULL, {5, 4, 1, 3}, 20},   {"2, 4, 4, 4", NULL, {4, 4, 4, 1}, 1},
        {"2, 3, 4, 5", "ndhw", {5, 4, 3, 1}, 1},  {"2, 2, 4, 5", "nchw", {5, 4, 1, 2}, 20},
        {"2, 2, 4, 5, 3", NULL, {5, 4, 2, 3}, 1}, {"2, 3, 2, 4, 5", NULL, {5, 4, 2, 3}, 40},
    };
    SCOPED_ARENA(arena);
    Error error;
    float stored[240];
    for (int i = 0; i < 240; i++) stored[i] = (float)i;
    const char *folder = scratch_folder(&arena);
    scratch_npy(&arena, folder, "y_train.npy", (NpyFile){"<i8", "2, 1", (int64_t[]){2, 0}, 16, false});
    for (int64_t i = 0; i < COUNT(CASES); i++) {
        int64_t count = image_value_count(CASES[i].shape);
        scratch_npy(&arena, folder, "X_train.npy",
                    (NpyFile){"<f4", CASES[i].sizes, stored, 8 * count, false});
        Dataset *data;
        assert_ok(
            data = dataset_open(&arena, &(DatasetSource){.path = folder, .layout = CASES[i].layout}, &error));
        assert_true(image_shape_equal(data->shape, CASES[i].shape) && data->classes == 3);
        const float *values = read_as(&arena, data, &data->train, 1, data->shape);
        assert_near(values[1], count + CASES[i].second, 0);
        assert_near(values[count - 1], 2 * count - 1, 0);
    }
    assert_fails(dataset_open(&arena, &(DatasetSource){.path = folder, .layout = "nhhwc"}, &error),
                 "does not name");
}

static void refuses_bad_arrays(UNUSED void **state) {
    static const float ZEROS[80], WITH_NAN[8] = {[5] = NAN};
    const struct {
        const char *name;
        NpyFile file;
        const char *words;
    } cases[] = {
        {"images.npy", {"<f4", "2, 2, 2", WITH_NAN, 32, false}, "row 1 holds NaN"},
        {"images.npy", {"|u1", "2, 3, 5, 3", ZEROS, 90, false}, "--npy-layout"},
        {"images.npy", {"|u1", "2, 5, 5, 4", ZEROS, 200, false}, "--npy-layout"},
        {"images.npy", {"|u1", "2, 784", ZEROS, 8, false}, "promises"},
        {"images.npy", {"|u1", "2, 4", ZEROS, 8, false}, "reshape"},
        {"images.npy", {"<i8", "2, 2, 2", ZEROS, 64, false}, "astype"},
        {"images.npy", {">f4", "2, 2, 2", ZEROS, 32, false}, "'>f4'"},
        {"images.npy", {"|u1", "0, 2, 2", ZEROS, 0, false}, "empty"},
        {"images.npy", {"|u1", "4294967296, 4294967296, 2", ZEROS, 0, false}, "over the limit"},
        {"labels.npy", {"|u1", "3,", ZEROS, 3, false}, "3 labels for 2 images"},
        {"labels.npy", {"|u1", "2, 5", ZEROS, 10, false}, "argmax"},
        {"labels.npy", {"<i2", "2,", (int16_t[]){0, -1}, 4, false}, "label 1 is -1"},
        {"labels.npy", {"<f4", "2,", (float[]){0.5f, 1}, 8, false}, "label 0 is 0.5"},
        {"x.npy", {"|u1", "2, 2, 2", ZEROS, 8, false}, "could be the images"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        SCOPED_ARENA(arena);
        Error error;
        const char *folder = scratch_folder(&arena);
        scratch_npy(&arena, folder, "images.npy", (NpyFile){"<u2", "2, 2, 2", ZEROS, 16, false});
        scratch_npy(&arena, folder, "labels.npy", (NpyFile){"|u1", "2,", ZEROS, 2, false});
        assert_ok(open_folder(&arena, folder, &error));
        scratch_npy(&arena, folder, cases[i].name, cases[i].file);
        assert_fails(open_folder(&arena, folder, &error), cases[i].words);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_class_folders),
        cmocka_unit_test(tells_splits_from_classes),
        cmocka_unit_test(caching_keeps_the_values),
        cmocka_unit_test(names_or_counts_bad_images),
        cmocka_unit_test(reads_idx),
        cmocka_unit_test(reads_cifar),
        cmocka_unit_test(finds_the_axes_of_arrays),
        cmocka_unit_test(refuses_bad_arrays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
