// Reads a file or a pipe from start to end, through gzip if it is compressed.
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef struct Input Input;

bool input_is_pipe(const char *path); // or a terminal: it can be read only once

Input *input_open(Arena *arena, const char *path, Error *error);

// Returns `size`, or less at the end of the data, or -1 on failure.
int64_t input_read(Input *input, void *buffer, int64_t size, Error *error);
