// What dataset.c asks of each layout on disk.
#pragma once

#include "base/files.h"
#include "vision/data/dataset.h"

// In order of preference: the first one present is trained on, the second tested on.
typedef enum { PART_TRAIN, PART_UNNAMED, PART_TEST, PART_VALIDATION, PARTS } Part;

// Whether a name such as X_train.npy has one of the words, in either case. The list ends with NULL.
bool has_word(const char *name, const char *const *words);

// The part that a name such as "t10k-images" or "Val" speaks of.
Part part_named(const char *name);

// `entries` are the paths in the data's folder. With none of its kind there, a reader succeeds and leaves
// train.count at 0. `only`, unless NULL, is the one file of images that was asked for.
bool open_arrays(Dataset *dataset, Arena *arena, Strings entries, const char *only, Error *error);
bool open_cifar(Dataset *dataset, Arena *arena, Strings entries, const char *only, Error *error);

// Appends the entries that are folders and not an archiver's litter.
void keep_folders(Strings *folders, Arena *arena, Strings entries);
bool open_class_folders(Dataset *dataset, Arena *arena, Strings folders, Error *error);

// image_load, rounded to the 256 levels that the cache can hold.
bool load_rounded(Image *out, const char *path, Error *error);
