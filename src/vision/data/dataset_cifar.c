// CIFAR's binary files. A record is the label (for CIFAR-100 a coarse, then a fine one), then three planes.
#include "base/text_file.h"
#include "vision/data/dataset_formats.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

enum { SIDE = 32, PLANE = SIDE * SIDE, IMAGE_BYTES = 3 * PLANE, MAX_NAMES_BYTES = 1 << 16 };

static bool begins(const char *name, const char *start) { return strncmp(name, start, strlen(start)) == 0; }

// 10 or 100, by which record size divides the file, or by the official name if both do. Otherwise 0.
static int64_t classes_of(const char *path, int64_t size) {
    bool ten = size % (IMAGE_BYTES + 1) == 0, hundred = size % (IMAGE_BYTES + 2) == 0;
    if (size == 0 || (!ten && !hundred)) return 0;
    return !hundred || (ten && strstr(basename(path), "_batch")) ? 10 : 100;
}

static bool read_split(Dataset *dataset, Split *split, Arena *arena, Strings paths, Error *error) {
    LIST(const uint8_t *) items = {0};
    LIST(int32_t) labels = {0};
    for (int64_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        Bytes file;
        if (!file_map(&file, arena, path, error)) return false;
        int64_t classes = classes_of(path, file.size), label_bytes = classes == 10 ? 1 : 2;
        if (!classes || (dataset->classes && classes != dataset->classes))
            return FAIL(error, "%s is not a whole number of this set's CIFAR records; download it again",
                        path);
        dataset->classes = classes;
        for (int64_t at = label_bytes; at < file.size; at += IMAGE_BYTES + label_bytes) {
            if (file.data[at - 1] >= classes)
                return FAIL(error, "%s has the label %d, which CIFAR-%" PRId64 " lacks; download it again",
                            path, file.data[at - 1], classes);
            PUSH(arena, labels, file.data[at - 1]);
            PUSH(arena, items, file.data + at);
        }
    }
    *split = (Split){.count = items.count,
                     .labels = labels.items,
                     .items = items.items,
                     .format = {dataset->shape, SAMPLE_UINT8, NULL, 1, SIDE, 0, .channel_step = PLANE}};
    return true;
}

// A name a line.
static bool read_names(Dataset *dataset, Arena *arena, const char *path, Error *error) {
    Bytes file;
    if (!text_file_read(&file, arena, path, MAX_NAMES_BYTES, error)) return false;
    char *rest = (char *)file.data;
    for (char *line; (line = strsep(&rest, "\r\n"));) {
        line += strspn(line, " \t");
        for (char *end = line + strlen(line); end > line && isblank((unsigned char)end[-1]);) *--end = 0;
        if (*line) PUSH(arena, dataset->class_names, line);
    }
    return dataset->class_names.count == dataset->classes ||
           FAIL(error, "%s must hold %" PRId64 " names, one a line; correct or remove it", path,
                dataset->classes);
}

bool open_cifar(Dataset *dataset, Arena *arena, Strings entries, const char *only, Error *error) {
    Strings train = {0}, test = {0};
    for (int64_t i = 0; i < entries.count; i++) {
        const char *name = basename(entries.items[i]);
        if (!path_has_ending(name, ".bin") || (only && strcmp(name, only) != 0)) continue;
        if (only || begins(name, "data_batch") || begins(name, "train"))
            PUSH(arena, train, entries.items[i]);
        else if (begins(name, "test"))
            PUSH(arena, test, entries.items[i]);
    }
    if (!train.count) {
        train = test;
        test.count = 0;
    }
    if (!train.count) return true;
    dataset->shape = (ImageShape){SIDE, SIDE, 1, 3};
    if (!read_split(dataset, &dataset->train, arena, train, error) ||
        !read_split(dataset, &dataset->test, arena, test, error))
        return false;
    const char *names = dataset->classes == 10 ? "batches.meta.txt" : "fine_label_names.txt";
    for (int64_t i = 0; i < entries.count; i++)
        if (strcmp(basename(entries.items[i]), names) == 0)
            return read_names(dataset, arena, entries.items[i], error);
    return true;
}
