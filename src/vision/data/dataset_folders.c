// Data sets that are a folder of image files for each class, and their cache.
#include "vision/data/dataset_formats.h"
#include "vision/data/decode.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

// Formats that do not decode are listed too, so that they are reported and not passed over.
static const char *const IMAGE_ENDINGS[] = {".png", ".jpg",  ".jpeg", ".jpe",  ".jfif", ".bmp", ".gif",
                                            ".tif", ".tiff", ".webp", ".heic", ".avif", ".ppm", ".pgm"};
static const char *const LITTER[] = {"/__MACOSX/", "/__pycache__/", "/@eaDir/"};

typedef bool Task(void *context, int64_t index, Error *error);

// Runs the task for each index, and returns the error of the lowest one that fails.
static bool run_tasks(Task *task, void *context, int64_t count, int threads, Error *error) {
    _Atomic int64_t first_failure = count;
#pragma omp parallel for schedule(dynamic, 4) num_threads(threads)
    for (int64_t i = 0; i < count; i++) {
        Error failure;
        if (i > first_failure || task(context, i, &failure)) continue;
#pragma omp critical
        if (i < first_failure) {
            first_failure = i;
            *error = failure;
        }
    }
    return first_failure == count;
}

static bool has_litter(const char *path) {
    for (int64_t i = 0; i < COUNT(LITTER); i++)
        if (strstr(path, LITTER[i])) return true;
    return false;
}

bool is_picture_in(const char *folder, const char *path) {
    for (int64_t i = 0; i < COUNT(IMAGE_ENDINGS); i++)
        if (path_has_ending(path, IMAGE_ENDINGS[i])) return !has_litter(path + strlen(folder));
    return false;
}

void keep_folders(Strings *folders, Arena *arena, Strings entries) {
    for (int64_t i = 0; i < entries.count; i++)
        if (path_is_folder(entries.items[i]) &&
            !has_litter(arena_format(arena, "/%s/", basename(entries.items[i]))))
            PUSH(arena, *folders, entries.items[i]);
}

static int by_name(const void *name, const void *entry) { return strcmp(name, *(const char *const *)entry); }

// The training split names the classes, in byte order. A folder without images is not a class.
static bool list_split(Dataset *dataset, Split *split, Arena *arena, Strings folders, Error *error) {
    Strings paths = {0}, *names = &dataset->class_names;
    LIST(int32_t) labels = {0};
    for (int64_t i = 0; i < folders.count; i++) {
        const char *folder = folders.items[i], *name = basename(folder);
        Strings files = {0};
        if (!folder_walk(&files, arena, folder, error)) return false;
        for (int64_t j = 0; j < files.count; j++)
            if (is_picture_in(folder, files.items[j])) PUSH(arena, paths, files.items[j]);
        if (paths.count == labels.count) continue;
        if (split == &dataset->train) PUSH(arena, *names, name);
        if (names->count > DATASET_MAX_CLASSES)
            return FAIL(error, "%s is over the limit of %d classes; merge some", folder, DATASET_MAX_CLASSES);
        const char **found = bsearch(name, names->items, names->count, sizeof name, by_name);
        if (!found)
            return FAIL(error, "%s is a class with no training images; add some or remove it", folder);
        while (labels.count < paths.count) PUSH(arena, labels, (int32_t)(found - names->items));
    }
    *split = (Split){.count = paths.count, .labels = labels.items, .paths = paths.items};
    return true;
}

typedef struct {
    const Split *split;
    ImageShape *shapes; // left empty for a file that is skipped
    bool skip_bad;
} Check;

static bool check_file(void *context, int64_t index, Error *error) {
    const Check *check = context;
    SCOPED_ARENA(arena);
    Pixels pixels;
    return image_decode(&pixels, &check->shapes[index], &arena, check->split->paths[index],
                        (ImageShape){1, 1, 1, 3}, error) ||
           check->skip_bad;
}

// Decodes every file, and writes the shapes of those that stay.
static bool check_split(Dataset *dataset, Split *split, ImageShape *shapes, Error *error) {
    Check check = {split, shapes, dataset->source.skip_bad};
    if (!run_tasks(check_file, &check, split->count, dataset->source.threads, error)) {
        Error cause = *error;
        return FAIL(error, "%s, or pass --skip-bad-images", cause.message);
    }
    int64_t kept = 0;
    for (int64_t i = 0; i < split->count; i++) {
        if (!shapes[i].width) continue;
        shapes[kept] = shapes[i];
        split->paths[kept] = split->paths[i];
        split->labels[kept++] = split->labels[i];
    }
    dataset->skipped += split->count - kept;
    split->count = kept;
    return true;
}

static int by_size(const void *first, const void *second) {
    const ImageShape *a = first, *b = second;
    return (int)(a->width != b->width ? a->width - b->width : a->height - b->height);
}

static ImageShape commonest_shape(ImageShape *shapes, int64_t count) {
    qsort(shapes, count, sizeof *shapes, by_size);
    ImageShape best = {.depth = 1, .channels = 1};
    for (int64_t i = 0, run = 0, longest = 0; i < count; i++) {
        run = i && by_size(&shapes[i - 1], &shapes[i]) == 0 ? run + 1 : 1;
        if (run > longest) {
            longest = run;
            best.width = shapes[i].width;
            best.height = shapes[i].height;
        }
        if (shapes[i].channels > 1) best.channels = 3;
    }
    return best;
}

// Finds the class folders of each part. Without a division, all of `folders` are the training classes.
static bool divide(Strings parts[PARTS], Arena *arena, Strings folders, const char *path, Error *error) {
    bool few = folders.count <= PARTS, named[PARTS] = {0};
    for (int64_t i = 0; i < folders.count; i++) {
        const char *name = basename(folders.items[i]);
        Part part = few || !strpbrk(name, "_-. ") ? part_named(name) : PART_UNNAMED; // test_tube is a class
        Strings entries = {0};
        if (part == PART_UNNAMED || parts[part].count) continue;
        if (!folder_list(&entries, arena, folders.items[i], error)) return false;
        keep_folders(&parts[part], arena, entries);
        named[part] = true;
    }
    if (parts[PART_TRAIN].count) return true;
    parts[PART_TRAIN] = folders; // among them "train" may be a class of vehicle
    if (parts[PART_TEST].count || parts[PART_VALIDATION].count ||
        (named[PART_TRAIN] && (named[PART_TEST] || named[PART_VALIDATION])))
        return FAIL(error,
                    "%s has a test or validation folder but no train/CLASS folders; put the training images "
                    "in such folders",
                    path);
    return true;
}

bool open_class_folders(Dataset *dataset, Arena *arena, Strings folders, Error *error) {
    Strings parts[PARTS] = {0};
    Split *train = &dataset->train, *test = &dataset->test;
    if (!divide(parts, arena, folders, dataset->source.path, error) ||
        !list_split(dataset, train, arena, parts[PART_TRAIN], error))
        return false;
    if (dataset->class_names.count < 2) {
        train->count = 0;
        return true;
    }
    for (Part part = PART_TEST; part < PARTS && !test->count; part++)
        if (!list_split(dataset, test, arena, parts[part], error)) return false;

    SCOPED_ARENA(scratch);
    ImageShape *shapes = NEW(&scratch, ImageShape, train->count);
    if (!check_split(dataset, train, shapes, error) ||
        !check_split(dataset, test, NEW(&scratch, ImageShape, test->count), error))
        return false;
    dataset->classes = dataset->class_names.count;
    dataset->shape = commonest_shape(shapes, train->count);
    return train->count ||
           FAIL(error, "no training image in %s decodes; convert them to PNG or JPEG", dataset->source.path);
}

static uint8_t to_byte(float value) {
    return value <= 0 ? 0 : value >= 1 ? UINT8_MAX : (int)(value * UINT8_MAX + 0.5f);
}

bool load_rounded(Image *out, const char *path, Error *error) {
    if (!image_load(out, path, error)) return false;
    int64_t count = image_value_count(out->shape);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) out->values[i] = (float)to_byte(out->values[i]) * (1.0f / UINT8_MAX);
    return true;
}

typedef struct {
    const Split *split;
    const Image *like;
    uint8_t *bytes; // (images, values)
} Fill;

static bool fill_item(void *context, int64_t index, Error *error) {
    const Fill *fill = context;
    SCOPED_ARENA(arena);
    int64_t count = image_value_count(fill->like->shape);
    Image image = {fill->like->shape, NEW(&arena, float, count), fill->like->fit};
    if (!image_load(&image, fill->split->paths[index], error)) return false;
    for (int64_t i = 0; i < count; i++) fill->bytes[index * count + i] = to_byte(image.values[i]);
    return true;
}

bool dataset_cache(Arena *arena, Dataset *dataset, const Image *like, Error *error) {
    if (!dataset->train.paths) return true;
    if (!image_shape_check(like->shape, error)) return false;
    int64_t size = image_value_count(like->shape), room = dataset->source.memory;
    dataset->cached_fit = like->fit;
    dataset->train.items = dataset->test.items = NULL;
    Split *splits[] = {&dataset->train, &dataset->test};
    for (int64_t s = 0; s < COUNT(splits); s++) {
        Split *split = splits[s];
        if (split->count > room / size) continue;
        room -= split->count * size;
        Fill fill = {split, like, arena_alloc(arena, split->count, size)};
        if (!run_tasks(fill_item, &fill, split->count, dataset->source.threads, error)) return false;
        split->format = pixels_packed(like->shape, SAMPLE_UINT8, NULL);
        split->items = NEW(arena, const uint8_t *, split->count);
        for (int64_t i = 0; i < split->count; i++) split->items[i] = fill.bytes + i * size;
    }
    return true;
}
