// The commands, and the manual page and shell completion that are drawn from them and their options.
#pragma once

#include "cli/settings.h"

typedef struct {
    const char *name; // one word, or a group's and then its own
    uint64_t bit;
    bool (*run)(Command *, Error *);
    const char *summary;
} Entry;

extern const Entry COMMANDS[];
extern const int64_t COMMAND_COUNT;

const Entry *entry_named(int count, char *const *words);         // by the first one or two; or NULL
int entry_words(const Entry *entry);                             // in its name
const char *entry_within(const Entry *entry, const char *group); // "passkey" within "eval"; or NULL

// The sections COMMANDS, OPTIONS and ENCODINGS of phasor(1), in roff.
void print_manual(Arena *arena);

// What the last of the words could become, one a line. Nothing if it is a path or free text.
void print_completions(Arena *arena, int count, char *const *words);
