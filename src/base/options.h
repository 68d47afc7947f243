// Tables of options. One table drives parsing, validation, help and the saved configuration.
#pragma once

#include "base/json.h"

#include <stdio.h>

typedef LIST(int64_t) Integers;

// With the type of the field that each one fills.
typedef enum {
    OPTION_FLAG,     // bool; --no-NAME clears it
    OPTION_INTEGER,  // int64_t
    OPTION_REAL,     // double
    OPTION_TEXT,     // const char *
    OPTION_CHOICE,   // an enum: the word's place in `value`, such as "auto|fp32|bf16"
    OPTION_TEXTS,    // Strings: every word up to the next option; may be repeated
    OPTION_INTEGERS, // Integers, separated by commas
    OPTION_HEADING,  // no field: `help` is the title of the options that follow
} OptionKind;

typedef struct {
    const char *name;     // without its dashes; in capitals for a positional argument
    size_t offset;        // of its field in the settings
    uint64_t commands;    // a bit for each command that takes it; rows with no bit in common may share a name
    const char *value;    // what the help calls its value
    const char *help;     // one phrase
    const char *fallback; // its default, as a user would type it; NULL leaves the field alone
    double low, high;     // the range of numbers, inclusive
    OptionKind kind;
    bool saved; // belongs to a stored configuration
    bool path;  // is stored as an absolute path, if a file has that name
} Option;

// One command's view of a table.
typedef struct {
    const Option *table;
    int64_t count;
    uint64_t command; // its bit
    void *settings;
    bool *given; // [count]
    Arena *arena;
} Options;

// Sets the command's defaults.
Options options_open(Arena *arena, const Option *table, int64_t count, uint64_t command, void *settings);

// Takes `--name value`, `--name=value` and `--`, with _ and - alike in names. Failures are usage errors.
bool options_parse(Options *options, int count, char *const *words, Error *error);

// On the command line, or by options_load.
bool options_given(const Options *options, const char *name);

// Sets those of "--dim 128 --tie" that were not given, and leaves them not given. The text is the program's.
void options_preset(Options *options, const char *text);

// The saved options by name, leaving out empty lists and texts, and numbers still at a 0 outside their range.
// Reals are stored so that they load to the same bits.
json_t *options_save(const Options *options);

// Sets and validates saved options. Fails if one was already given with another value, or is unknown.
bool options_load(Options *options, const json_t *saved, Error *error);

const char *options_usage(const Options *options); // " MODEL [options]"
void options_print_help(const Options *options, FILE *stream);

// "; did you mean PREFIXname?" for the nearest of the names, or "" if none is near.
const char *suggest_nearest(Arena *arena, const char *word, const char *prefix, Strings names);
