// A file that grows at its end, and that a checkpoint can cut back.
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef struct {
    Arena *arena;
    const char *path;
    int file;
    int64_t size; // with what is unwritten
    LIST(char) unwritten;
} LogFile;

// Keeps the first so many bytes, of those that are there. It closes with the arena.
LogFile *log_open(Arena *arena, const char *path, int64_t keep_bytes, Error *error);

// What the disk refuses waits for the next call, so a disk that is full for a while costs a run nothing.
void log_append(LogFile *log, const void *bytes, int64_t size);
bool log_sync(LogFile *log, Error *error);
