// Labelled images: class folders, IDX, CIFAR binary or .npy. docs/image-data.md gives the layouts.
//
//     Dataset *data = dataset_open(arena, &(DatasetSource){.path = path}, error);
//     Image image = {.shape = data->shape, .values = buffer};
//     dataset_cache(arena, data, &image, error);
//     dataset_read(data, &data->train, index, &image, error);
#pragma once

#include "base/arena.h"
#include "vision/data/image.h"

enum { DATASET_MAX_CLASSES = 100000 };

typedef struct {
    const char *path;
    bool skip_bad;      // count the image files that do not decode, and go on
    int threads;        // 0 for every usable core
    const char *layout; // the axes of .npy images, such as "nchw"; NULL to infer them
    int64_t memory;     // bytes that a cache or an inflated file may take; 0 for a quarter of the machine's
} DatasetSource;

typedef struct {
    int64_t count;
    int32_t *labels;
    const char **paths;    // of image files; NULL for arrays
    const uint8_t **items; // each image in memory; NULL for files that are not cached
    Pixels format;         // of every item
} Split;

typedef struct {
    ImageShape shape; // as stored; for folders the commonest size, in colour if any image is
    int64_t classes;
    Strings class_names; // one a class: its number, if the data names none
    Split train, test;   // test.count is 0 if the data has no standard split
    int64_t skipped;
    DatasetSource source; // with its defaults filled in
    Fit cached_fit;
    uint64_t hash;
} Dataset;

// Whether a file found beneath the folder is meant as a picture, by its name.
bool is_picture_in(const char *folder, const char *path);

Dataset *dataset_open(Arena *arena, const DatasetSource *source, Error *error);

// Decodes image files once, to bytes at the shape and fit of `like`, if source.memory allows. That changes
// the speed of dataset_read and not its values. Does nothing for arrays.
bool dataset_cache(Arena *arena, Dataset *dataset, const Image *like, Error *error);

// Fits an image to out's shape. Thread-safe; allocates only to decode a file.
bool dataset_read(const Dataset *dataset, const Split *split, int64_t index, Image *out, Error *error);

// Of each channel, over a fixed sample of training images read as `like`. A constant channel has deviation 1.
bool dataset_statistics(float *mean, float *deviation, const Dataset *dataset, const Image *like,
                        Error *error);

// Covers the shape, the classes, every label and every image, but not where the data lies.
static inline uint64_t dataset_hash(const Dataset *dataset) { return dataset->hash; }
