// NumPy's .npy arrays, read in place, and their axes as those of an image.
#pragma once

#include "base/files.h"
#include "vision/image.h"

enum { ARRAY_MAX_RANK = 8 };
#define NPY_MAGIC "\x93NUMPY"

typedef struct {
    char kind; // as NumPy's: 'u' unsigned, 'i' signed, 'f' floating point
    int64_t item_size, rank, count;
    int64_t sizes[ARRAY_MAX_RANK], steps[ARRAY_MAX_RANK]; // steps count items
    const uint8_t *data;
} Array;

// Sets `count` and `steps` from the sizes. Fails on an empty array or one of over 2^48 items.
bool array_arrange(Array *array, bool fortran_order, Error *error);

// Errors do not name the file; the caller adds that.
bool npy_parse(Array *array, Bytes file, Error *error);

double array_at(const Array *array, int64_t offset);

// Fails on the first item that is not finite as a float.
bool array_check_finite(const Array *array, Error *error);

// Views the trailing axes as an image. `layout` names every axis, as in "nchw" or "dhw"; with NULL it is
// inferred where the sizes leave no doubt. With `batch`, the first axis counts images and this is image 0.
bool array_pixels(Pixels *pixels, const Array *array, bool batch, const char *layout, Error *error);
