// IDX files of bytes, the format of MNIST.
#pragma once

#include "vision/data/npy.h"

// Maps a plain file. A gzipped one is inflated: into memory up to `memory` bytes, beyond that to a temporary
// file.
bool idx_open(Array *array, Arena *arena, const char *path, int64_t memory, Error *error);
