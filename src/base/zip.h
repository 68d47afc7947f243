// Reads one file out of a zip archive, named as if the archive were a folder: "qasper.zip/train.jsonl".
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef struct Zipped Zipped;

bool path_is_zipped(const char *path); // it leads through a file whose name ends in .zip

// The first file of that name, in whichever folder of the archive.
Zipped *zipped_open(Arena *arena, const char *path, Error *error);

// Returns `size`, or less at the end of the data, or -1 on failure.
int64_t zipped_read(Zipped *zipped, void *buffer, int64_t size, Error *error);
