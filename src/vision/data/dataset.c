// Opens a data set in whichever layout it has, and reads its images.
#include "base/machine.h"
#include "base/random.h"
#include "vision/data/dataset_formats.h"
#include "vision/data/decode.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

enum { STATISTICS_IMAGES = 2048, STATISTICS_VALUES = 1 << 24 };

bool has_word(const char *name, const char *const *words) {
    for (size_t length; *name; name += length + (name[length] != 0)) {
        length = strcspn(name, "_-. ");
        for (const char *const *word = words; *word; word++)
            if (strlen(*word) == length && strncasecmp(name, *word, length) == 0) return true;
    }
    return false;
}

Part part_named(const char *name) {
    static const char *const WORDS[PARTS][4] = {[PART_TRAIN] = {"train", "training"},
                                                [PART_TEST] = {"test", "testing", "t10k"},
                                                [PART_VALIDATION] = {"val", "valid", "validation"}};
    for (Part part = 0; part < PARTS; part++)
        if (has_word(name, WORDS[part])) return part;
    return PART_UNNAMED;
}

static bool open_path(Dataset *dataset, Arena *arena, const char *path, Error *error) {
    const char *only = path_is_folder(path) ? NULL : basename(path);
    if (!path_exists(path)) return FAIL(error, "%s does not exist; check the path", path);
    Strings entries = {0}, folders = {0};
    const char *folder = path;
    if (only) folder = only == path ? "." : arena_format(arena, "%.*s", (int)(only - path), path);
    if (!folder_list(&entries, arena, folder, error)) return false;
    if (!open_arrays(dataset, arena, entries, only, error)) return false;
    if (!dataset->train.count && !open_cifar(dataset, arena, entries, only, error)) return false;
    if (dataset->train.count) return true;
    if (!only) keep_folders(&folders, arena, entries);
    if (folders.count == 1) return open_path(dataset, arena, folders.items[0], error); // as archives unpack
    if (folders.count && !open_class_folders(dataset, arena, folders, error)) return false;
    return dataset->train.count ||
           FAIL(error,
                "%s holds no image data set; give a folder with a folder of images for each of two or more "
                "classes, or with IDX, CIFAR .bin or .npy files of images and labels",
                dataset->source.path);
}

static void name_classes(Dataset *dataset, Arena *arena) {
    const Split *splits[] = {&dataset->train, &dataset->test};
    for (int64_t s = 0; s < COUNT(splits); s++)
        for (int64_t i = 0; i < splits[s]->count; i++)
            dataset->classes = max64(dataset->classes, splits[s]->labels[i] + 1);
    for (int64_t i = dataset->class_names.count; i < dataset->classes; i++)
        PUSH(arena, dataset->class_names, arena_format(arena, "%" PRId64, i));
}

static int64_t sampled_index(const Split *split, int64_t draw) {
    return random_permuted(random_named(0, "dataset sample"), draw, split->count);
}

static bool hash_split(uint64_t *hash, const Split *split, int threads, Error *error) {
    uint64_t sum = 0;
    bool ok = true;
#pragma omp parallel for num_threads(threads) reduction(+ : sum)
    for (int64_t i = 0; i < split->count; i++) {
        SCOPED_ARENA(arena);
        Bytes bytes = {0};
        Error failure;
        if (!split->paths) {
            bytes = (Bytes){split->items[i],
                            image_value_count(split->format.shape) * sample_size(split->format.type)};
        } else if (!file_map(&bytes, &arena, split->paths[i], &failure)) {
#pragma omp critical
            ok = FAIL(error, "%s", failure.message);
        }
        sum += hash_bytes(i, bytes.data, bytes.size);
    }
    *hash = hash_bytes(*hash + sum, split->labels, split->count * (int64_t)sizeof *split->labels);
    return ok;
}

Dataset *dataset_open(Arena *arena, const DatasetSource *source, Error *error) {
    Dataset *dataset = NEW(arena, Dataset, 1);
    dataset->source = *source;
    if (!source->threads) dataset->source.threads = usable_cores();
    if (!source->memory) dataset->source.memory = usable_memory() / 4;
    if (!open_path(dataset, arena, source->path, error)) return NULL;
    name_classes(dataset, arena);
    uint64_t *hash = &dataset->hash;
    *hash = hash_bytes(0, &dataset->shape, sizeof dataset->shape);
    for (int64_t i = 0; i < dataset->classes; i++)
        *hash = random_named(*hash, dataset->class_names.items[i]).state;
    if (!hash_split(hash, &dataset->train, dataset->source.threads, error) ||
        !hash_split(hash, &dataset->test, dataset->source.threads, error))
        return NULL;
    return dataset;
}

bool dataset_read(const Dataset *dataset, const Split *split, int64_t index, Image *out, Error *error) {
    if (split->paths && path_has_ending(split->paths[index], ".npy")) // its values may have any range
        return image_load(out, split->paths[index], error);
    if (split->paths && !(split->items && image_shape_equal(split->format.shape, out->shape) &&
                          dataset->cached_fit == out->fit))
        return load_rounded(out, split->paths[index], error);
    Pixels pixels = split->format;
    pixels.data = split->items[index];
    return image_fit(out, &pixels, error) || FAIL_AT(error, "%s", dataset->source.path);
}

bool dataset_statistics(float *mean, float *deviation, const Dataset *dataset, const Image *like,
                        Error *error) {
    if (!image_shape_check(like->shape, error)) return false;
    SCOPED_ARENA(arena);
    int64_t channels = like->shape.channels, values = image_value_count(like->shape);
    int64_t images = min64(dataset->train.count, clamp64(STATISTICS_VALUES / values, 8, STATISTICS_IMAGES));
    Image image = {like->shape, NEW(&arena, float, values), like->fit};
    // Sums are about the first value seen, so that a large offset does not cancel the variance away.
    double *sums = NEW(&arena, double, channels), *squares = NEW(&arena, double, channels);
    for (int64_t i = 0; i < images; i++) {
        if (!dataset_read(dataset, &dataset->train, sampled_index(&dataset->train, i), &image, error))
            return false;
        if (i == 0) memcpy(mean, image.values, channels * sizeof *mean);
        for (int64_t at = 0; at < values; at += channels)
            for (int64_t c = 0; c < channels; c++) {
                double offset = (double)image.values[at + c] - mean[c];
                sums[c] += offset;
                squares[c] += offset * offset;
            }
    }
    double count = (double)(images * image_pixel_count(like->shape));
    for (int64_t c = 0; c < channels; c++) {
        double offset = sums[c] / count, spread = sqrt(fmax(squares[c] / count - offset * offset, 0));
        mean[c] += (float)offset;
        deviation[c] = spread > 1e-6 * fabsf(mean[c]) ? (float)spread : 1; // resampling leaves rounding noise
    }
    return true;
}
