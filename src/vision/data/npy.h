// NumPy's .npy arrays, read in place, and their axes as those of an image.
#pragma once

#include "base/files.h"
#include "vision/data/image.h"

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

// Starts a file of float32 items in C's order, and returns where they begin.
int64_t npy_write_header(FILE *stream, const int64_t *sizes, int64_t rank);

const char *npy_tuple(Arena *arena, const int64_t *numbers, int64_t count); // "(2, 3)"

double array_at(const Array *array, int64_t offset);

int64_t array_first_not_finite(const Array *array);        // as a float; -1 if there is none
bool array_check_finite(const Array *array, Error *error); // fails with that item's row

// Views the trailing axes as an image. `layout` names every axis, as in "nchw" or "dhw"; with NULL it is
// inferred where the sizes leave no doubt. With `batch`, the first axis counts images and this is image 0.
bool array_pixels(Pixels *pixels, const Array *array, bool batch, const char *layout, Error *error);
