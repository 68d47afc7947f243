// JSON files on Jansson, with values owned by an arena.
#pragma once

#include "base/files.h"

#include <jansson.h>

enum { JSON_MAX_BYTES = 1 << 28, JSON_MAX_VALUES = 1 << 24, JSON_MAX_DEPTH = 64 };

// Drops the reference when the arena is freed.
json_t *json_keep(Arena *arena, json_t *value);

// Of values and nesting. Jansson takes tens of times a text's size, so this comes first.
bool json_check_extent(Bytes text, Error *error);

// `flags` are Jansson's, and `where` names the text in errors.
json_t *json_parse_object(Arena *arena, Bytes text, size_t flags, const char *where, Error *error);

json_t *json_read_object(Arena *arena, const char *path, Error *error);
bool json_write(const char *path, const json_t *value, Error *error);

// The member, or NULL if it is absent or null.
json_t *json_member(const json_t *object, const char *key);
