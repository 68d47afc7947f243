// Single rows of a table of options, for the code that parses, saves, prints and completes them.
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

const char *option_synopsis(Arena *arena, const Option *option);    // "--dim N"
const char *option_description(Arena *arena, const Option *option); // its help and its default

// Breaks lines at spaces and after bars. Returns the column that it reached.
int print_wrapped(FILE *stream, const char *text, int column, int indent);
