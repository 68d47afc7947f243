// Data sets that are an array of images and an array of labels, in IDX or .npy files.
#include "base/machine.h"
#include "vision/data/dataset_formats.h"
#include "vision/data/dataset_idx.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef enum { IMAGES, LABELS, ROLES } Role;

// What a name such as x_train.npy or t10k-labels-idx1-ubyte.gz says that it holds. ROLES for any other file.
static Role role_of(const char *name) {
    static const char *const IMAGE_WORDS[] = {"x", "images", "image", "imgs", "data", "volumes", NULL};
    static const char *const LABEL_WORDS[] = {"y", "labels", "label", "targets", NULL};
    if (!path_has_ending(name, ".npy") && !path_has_ending(name, "ubyte") &&
        !path_has_ending(name, "ubyte.gz"))
        return ROLES;
    return has_word(name, LABEL_WORDS) ? LABELS : has_word(name, IMAGE_WORDS) ? IMAGES : ROLES;
}

static bool open_array(Array *array, Arena *arena, const char *path, const DatasetSource *source,
                       Error *error) {
    if (!path_has_ending(path, ".npy")) return idx_open(array, arena, path, source->memory, error);
    Bytes file;
    return file_map(&file, arena, path, error) &&
           (npy_parse(array, file, error) || FAIL_AT(error, "%s", path));
}

static bool read_labels(Split *split, Arena *arena, const Array *labels, Error *error) {
    if (labels->rank == 0 || labels->count != labels->sizes[0])
        return FAIL(error,
                    "there must be one label an image; turn one-hot rows into class numbers with argmax");
    if (labels->count != split->count)
        return FAIL(error, "%" PRId64 " labels for %" PRId64 " images; give the files that belong together",
                    labels->count, split->count);
    split->labels = NEW(arena, int32_t, split->count);
    for (int64_t i = 0; i < split->count; i++) {
        double label = array_at(labels, i);
        if (!(label >= 0 && label < DATASET_MAX_CLASSES && label == floor(label)))
            return FAIL(error, "label %" PRId64 " is %g; number the classes from 0 to at most %d", i, label,
                        DATASET_MAX_CLASSES - 1);
        split->labels[i] = (int32_t)label;
    }
    return true;
}

static bool open_pair(Split *split, Arena *arena, const char *const paths[ROLES], const DatasetSource *source,
                      Error *error) {
    if (!paths[LABELS])
        return FAIL(error,
                    "%s has no labels beside it; name them as it is named, with y for x or labels for images",
                    paths[IMAGES]);
    Array images, labels;
    if (!open_array(&images, arena, paths[IMAGES], source, error) ||
        !open_array(&labels, arena, paths[LABELS], source, error))
        return false;
    split->count = images.sizes[0];
    if (!array_pixels(&split->format, &images, true, source->layout, error) ||
        !array_check_finite(&images, error) ||
        !memory_check(12.0 * (double)split->count, "the list of images", "use fewer", error))
        return FAIL_AT(error, "%s", paths[IMAGES]);
    if (!read_labels(split, arena, &labels, error)) return FAIL_AT(error, "%s", paths[LABELS]);
    split->items = NEW(arena, const uint8_t *, split->count);
    for (int64_t i = 0; i < split->count; i++)
        split->items[i] = images.data + i * images.steps[0] * images.item_size;
    return true;
}

bool open_arrays(Dataset *dataset, Arena *arena, Strings entries, const char *only, Error *error) {
    const char *paths[PARTS][ROLES] = {0};
    if (only && role_of(only) != IMAGES) return true;
    for (int64_t i = 0; i < entries.count; i++) {
        const char *path = entries.items[i], *name = basename(path);
        Part part = part_named(name);
        Role role = role_of(name);
        if (role == ROLES || path_is_folder(path)) continue;
        if (only && (role == IMAGES ? strcmp(name, only) != 0 : part != part_named(only))) continue;
        const char *earlier = paths[part][role];
        if (!earlier)
            paths[part][role] = path;
        else if (strcmp(path, arena_format(arena, "%s.gz", earlier)) != 0) // the same data, before unpacking
            return FAIL(error, "both %s and %s could be the %s; keep one data set in a folder", earlier, path,
                        role == IMAGES ? "images" : "labels");
    }
    Split *train = &dataset->train, *test = &dataset->test;
    for (Part part = 0; part < PARTS && !test->count; part++) {
        // Images that a name does not mark as held out, or that have no labels, are not a test split.
        if (!paths[part][IMAGES] || (train->count && (part == PART_UNNAMED || !paths[part][LABELS])))
            continue;
        if (!open_pair(train->count ? test : train, arena, paths[part], &dataset->source, error))
            return false;
        if (test->count && (!image_shape_equal(test->format.shape, train->format.shape) ||
                            (test->format.type != train->format.type)))
            return FAIL(error, "%s differs from the training images in shape or type; save both alike",
                        paths[part][IMAGES]);
    }
    dataset->shape = train->format.shape;
    return true;
}
