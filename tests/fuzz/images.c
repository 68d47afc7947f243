// Data sets of images and fields, and single pictures.
#include "parsers.h"

#include "vision/data/dataset.h"
#include "vision/data/decode.h"
#include "vision/data/trajectories.h"

#include <math.h>

static Image image_of(Arena *arena, ImageShape shape, Fit fit) {
    return (Image){shape, NEW(arena, float, image_value_count(shape)), fit};
}

// A data set that opens must give its first and last images, as they are and resized.
static bool use_dataset(Arena *arena, const char *folder, Error *error) {
    // With so little memory, the larger of the gzipped files are inflated to a temporary file.
    const Dataset *data = dataset_open(arena, &(DatasetSource){folder, .threads = 1, .memory = 40}, error);
    if (!data) return false;
    HOLDS(data->train.count > 0 && data->class_names.count == data->classes);
    Image stored = image_of(arena, data->shape, FIT_STRETCH),
          resized = image_of(arena, (ImageShape){3, 2, min64(2, data->shape.depth), data->shape.channels},
                             FIT_CENTRE_CROP);
    const Split *splits[] = {&data->train, &data->test};
    for (int s = 0; s < COUNT(splits); s++)
        for (int64_t i = 0; i < splits[s]->count; i += max64(1, splits[s]->count - 1)) {
            HOLDS(splits[s]->labels[i] >= 0 && splits[s]->labels[i] < data->classes);
            SUCCEEDS(dataset_read(data, splits[s], i, &stored, error) &&
                     dataset_read(data, splits[s], i, &resized, error));
            for (int64_t at = 0; at < image_value_count(data->shape); at++)
                HOLDS(isfinite(stored.values[at]));
        }
    return true;
}

static Bytes small_bytes(Arena *arena, int64_t count) {
    uint8_t *bytes = NEW(arena, uint8_t, count);
    for (int64_t i = 0; i < count; i++) bytes[i] = i * i % 7;
    return (Bytes){bytes, count};
}

// `sizes` has a digit for each axis.
static Bytes idx(Arena *arena, const char *sizes) {
    int64_t rank = (int64_t)strlen(sizes), count = 1;
    uint8_t header[4 + 4 * ARRAY_MAX_RANK] = {0, 0, 8, rank};
    for (int i = 0; i < rank; i++) count *= header[7 + 4 * i] = sizes[i] - '0';
    return joined(arena, (Bytes){header, 4 + 4 * rank}, small_bytes(arena, count));
}

static void seed_idx(Seeds *seeds, Arena *arena) {
    static const char *const SIZES[] = {"234", "255", "2243", "2142", "2222", "22421"};
    for (int i = 0; i < COUNT(SIZES); i++) {
        Bytes images = idx(arena, SIZES[i]), labels = idx(arena, "2");
        PUSH(arena, *seeds, (Contents){{images, labels, images, labels}});
        PUSH(arena, *seeds, (Contents){{[2] = images, labels}});
    }
}

const Parser IDX_PARSER = {"idx",
                           {"train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte.gz",
                            "t10k-labels-idx1-ubyte.gz"},
                           seed_idx,
                           use_dataset,
                           "\x1f\x8b\x08|\x08|\x01|\x02|\x03|\x04"};

static void seed_cifar(Seeds *seeds, Arena *arena) {
    Bytes ten = small_bytes(arena, 3073), hundred = small_bytes(arena, 3074), names = {0};
    for (int i = 0; i < 100; i++) names = joined(arena, names, bytes_of(" a\r\n"));
    PUSH(arena, *seeds, (Contents){{joined(arena, ten, ten), ten, {names.data, 40}}});
    PUSH(arena, *seeds, (Contents){{[1] = hundred, [3] = names}});
    PUSH(arena, *seeds, (Contents){{hundred, hundred}});
}

const Parser CIFAR_PARSER = {"cifar",
                             {"data_batch_1.bin", "test.bin", "batches.meta.txt", "fine_label_names.txt"},
                             seed_cifar,
                             use_dataset,
                             "\xef\xbb\xbf|\xff\xfe|\n|\r|\t| |é"};

// `sizes` has a digit for each axis. Integers are 1, and floats are small.
static Bytes npy(Arena *arena, const char *type, const char *sizes, bool fortran_order) {
    int64_t shape[ARRAY_MAX_RANK], rank = 0, item = type[2] - '0', bytes = item;
    for (; sizes[rank]; rank++) bytes *= shape[rank] = sizes[rank] - '0';
    char *file = arena_format(arena, NPY_MAGIC "\x01.v.%-117s\n",
                              arena_format(arena, "{'descr': '%s', 'fortran_order': %s, 'shape': %s, }", type,
                                           fortran_order ? "True" : "False", npy_tuple(arena, shape, rank)));
    file[7] = file[9] = 0;
    uint8_t *items = NEW(arena, uint8_t, bytes);
    for (int64_t at = 0; at < bytes; at += item) items[at] = 1;
    return joined(arena, (Bytes){(const uint8_t *)file, 128}, (Bytes){items, bytes});
}

static void seed_npy(Seeds *seeds, Arena *arena) {
    static const char *const TYPES[] = {"|u1", "<u2", "<f4", "<f8"},
                             *const LABELS[] = {"<i8", "|b1", "<u4", "<i2"},
                             *const SIZES[] = {"234", "2243", "2142", "2222", "22421", "23222"};
    for (int i = 0; i < 2 * COUNT(SIZES); i++) {
        Bytes images = npy(arena, TYPES[i % 4], SIZES[i / 2], i % 2),
              labels = npy(arena, LABELS[i % 4], "2", 0);
        PUSH(arena, *seeds,
             i % 3 ? (Contents){{images, labels}} : (Contents){{images, labels, images, labels}});
    }
    static const char *const FIELDS[][3] = {{"244", "'scalar'"},
                                            {"23442", "'v:vector'"},
                                            {"2344", "'scalar:input,pseudo-vector'"},
                                            {"22223", "'vector', 'layout': 'tzyxc'"},
                                            {"3223", "'scalar', 'layout': 'xtny'"}};
    for (int i = 0; i < COUNT(FIELDS); i++) {
        Bytes fields = npy(arena, TYPES[3 - i % 3], FIELDS[i][0], i % 2);
        PUSH(arena, *seeds,
             (Contents){{fields, [2] = fields,
                         [4] = quoted(arena, "{'periodic': true, 'channels': %s}", FIELDS[i][1])}});
    }
}

static bool use_npy(Arena *arena, const char *folder, Error *error) {
    if (!trajectories_declared(folder)) return use_dataset(arena, folder, error);
    Trajectories data;
    if (!trajectories_open(&data, arena, (Strings){&folder, 1, 1}, (TrajectoryOptions){0}, error))
        return false;
    trajectories_hold_out(&data, 0.3);
    TrajectoryList list = trajectories_for_testing(&data);
    const Trajectory *last = list.items + list.count - 1;
    float *values = NEW(arena, float, (data.cells * data.channels.width));
    trajectory_frame(values, &data, last, last->frames - 1);
    for (int64_t i = 0; i < data.cells * data.channels.width; i++) HOLDS(isfinite(values[i]));
    return true;
}

const Parser NPY_PARSER = {
    "npy",
    {"x_train.npy", "y_train.npy", "x_test.npy", "y_test.npy", FIELDS_FILE},
    seed_npy,
    use_npy,
    "<f4|<f8|<i4|<u8|>f4|True|, 1|1, |L|)|layout|ntyxc|tcyx|tzyx|input|" CHANNEL_TYPE_NAMES};

static void seed_pictures(Seeds *seeds, Arena *arena) {
    Strings paths = {0};
    Error *error = NEW(arena, Error, 1);
    SUCCEEDS(folder_list(&paths, arena, "tests/fixtures/images", error));
    for (int i = 0; i < paths.count; i++)
        PUSH(arena, *seeds, (Contents){{fixture(arena, "images/%s", basename(paths.items[i]))}});
    PUSH(arena, *seeds, (Contents){{npy(arena, "<f4", "423", false)}});
    PUSH(arena, *seeds, (Contents){{npy(arena, "|u1", "342", true)}});
}

static bool use_picture(Arena *arena, const char *folder, Error *error) {
    Image image = image_of(arena, (ImageShape){3, 2, 1, 3}, FIT_CENTRE_CROP);
    return image_load(&image, path_join(arena, folder, "picture"), error);
}

const Parser PICTURE_PARSER = {"picture",
                               {"picture"},
                               seed_pictures,
                               use_picture,
                               "\xff\xda|\xff\xc2|\xff\xe1|\xff\xd9|Exif|II*|MM|eXIf|tRNS"};
