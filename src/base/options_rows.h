// What the files that parse, save and print options share.
#pragma once

#include "base/options.h"

static inline bool option_applies(const Options *options, const Option *option) {
    return option->kind != OPTION_HEADING && (option->commands & options->command);
}

static inline bool option_is_positional(const Option *option) {
    return *option->name >= 'A' && *option->name <= 'Z';
}

static inline void *option_field(const Options *options, const Option *option) {
    return (char *)options->settings + option->offset;
}

const Option *option_find(const Options *options, const char *name); // among the command's, or NULL
const char *option_label(Arena *arena, const Option *option);        // "--dim" or "MODEL"
Strings split_words(Arena *arena, const char *text, const char *separator);

// Validates the text and stores it. OPTION_TEXTS appends, and keeps the pointer as OPTION_TEXT does.
bool option_set(void *field, Arena *arena, const Option *option, const char *text, Error *error);
