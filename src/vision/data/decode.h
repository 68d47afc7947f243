// Image files: PNG, JPEG and single .npy items, told apart by content. Thread-safe.
#pragma once

#include "base/files.h"
#include "vision/data/image.h"

// Fills out->values, at the shape and fit that the caller set.
bool image_load(Image *out, const char *path, Error *error);

// The upright picture or volume, with 1 or 3 channels unless it is an array. `target` is the shape it is
// wanted for: a JPEG may come back reduced, to no less than twice that. `stored`, unless NULL, gets the full
// shape.
bool image_decode(Pixels *pixels, ImageShape *stored, Arena *arena, const char *path, ImageShape target,
                  Error *error);
