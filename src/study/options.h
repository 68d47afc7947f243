// A command's options as a JSON object, which is how a study holds them.
#pragma once

#include "base/json.h"

// Takes a copy of the first object's members, then of the second's.
json_t *options_merge(Arena *arena, const json_t *first, const json_t *second);

double option_number(const json_t *options, const char *key); // which may be written as text

// Appends "--name value" for each member, in the order of their names.
void words_add_options(Strings *words, Arena *arena, const json_t *options);
Strings option_items(Arena *arena, const json_t *value);    // of a list; or the one value; or none
const char *option_text(Arena *arena, const json_t *value); // a list is joined by commas

const char *words_for_shell(Arena *arena, Strings words); // "phasor ...", quoted where need be
const char *options_digest(Arena *arena, const json_t *options);
