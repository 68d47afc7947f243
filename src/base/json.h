// JSON files on Jansson, with values owned by an arena.
#pragma once

#include "base/arena.h"
#include "base/error.h"

#include <jansson.h>

// Drops the reference when the arena is freed.
json_t *json_keep(Arena *arena, json_t *value);

json_t *json_read_object(Arena *arena, const char *path, Error *error);
bool json_write(const char *path, const json_t *value, Error *error);

// The member, or NULL if it is absent or null.
json_t *json_member(const json_t *object, const char *key);
