// Files and folders: mapping, listing, and writes that appear whole or not at all.
#pragma once

#include "base/arena.h"
#include "base/error.h"

#include <stdio.h>

typedef struct {
    const uint8_t *data;
    int64_t size;
} Bytes;

// Inputs take this name as the stream itself, since it cannot always be opened again: not if it is a socket,
// another user's pipe, or in a root with no /proc.
#define STANDARD_INPUT "/dev/stdin"

char *path_join(Arena *arena, const char *folder, const char *name);
bool path_exists(const char *path);
bool path_is_standard_input(const char *path);
bool path_is_folder(const char *path);
bool path_has_ending(const char *path, const char *ending); // in either case

// However they are spelled or linked.
bool path_is_same(const char *path, const char *other);
bool path_is_within(const char *path, const char *folder); // or is the folder; the path need not exist yet

// Absolute, with links resolved. NULL if it does not exist, with the cause in errno.
const char *path_resolve(Arena *arena, const char *path);

// Read-only, until the arena is freed.
bool file_map(Bytes *bytes, Arena *arena, const char *path, Error *error);
bool file_map_open(Bytes *bytes, Arena *arena, int file, const char *name, Error *error); // leaves it open

bool folder_create(const char *path, Error *error); // with its parents

// Whether it could be created and written in, for callers with slow work to do first. Creates nothing.
bool folder_is_writable(const char *path, Error *error);

// Appends the paths in a folder, in byte order whatever the locale. Hidden names are left out.
bool folder_list(Strings *paths, Arena *arena, const char *folder, Error *error);

// Appends the path if it is a file, else every file beneath it, in the same order.
bool folder_walk(Strings *files, Arena *arena, const char *path, Error *error);

// A file written aside, as PATH.partial. Write to `stream` unchecked: output_commit reports any failure, and
// only then syncs and renames. Freeing the arena first removes what was written.
typedef struct {
    FILE *stream;
    const char *path, *partial;
} Output;

Output *output_open(Arena *arena, const char *path, Error *error);
bool output_commit(Output *output, Error *error);

bool file_write(const char *path, const void *data, int64_t size, Error *error);
bool file_remove(const char *path, Error *error); // if it is there

bool file_write_failed(const char *path, Error *error); // false, with errno's cause in the message
