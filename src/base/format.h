// The version that each stored format carries in its JSON file. docs/formats.md gives the layouts.
#pragma once

#include "base/json.h"

#define FORMAT_VERSION_KEY "format_version"

// Fails if the object, which was read from `path`, names a later version than this one.
bool format_is_readable(const json_t *object, int version, const char *path, Error *error);
