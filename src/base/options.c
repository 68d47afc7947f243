// Parses and validates a command line against a table of options.
#include "base/fields.h"
#include "base/options_rows.h"

#include <assert.h>
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

Strings split_words(Arena *arena, const char *text, const char *separator) {
    Strings words = {0};
    char *rest = arena_format(arena, "%s", text);
    do PUSH(arena, words, strsep(&rest, separator));
    while (rest);
    return words;
}

static int fold(char c) { return c == '_' ? '-' : tolower((unsigned char)c); }

// Insertions, deletions, changes and swaps of neighbours.
static int64_t edit_distance(const char *a, int64_t rows, const char *b, int64_t columns) {
    SCOPED_ARENA(arena);
    int64_t width = columns + 1, *table = NEW(&arena, int64_t, (rows + 1) * width);
    for (int64_t i = 0; i <= rows; i++)
        for (int64_t j = 0; j <= columns; j++) {
            int64_t *d = &table[i * width + j];
            *d = i + j;
            if (i && j)
                *d = min64(min64(d[-1], d[-width]) + 1, d[-width - 1] + (fold(a[i - 1]) != fold(b[j - 1])));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                *d = min64(*d, d[-2 * width - 2] + 1);
        }
    return table[rows * width + columns];
}

const char *suggest_nearest(Arena *arena, const char *word, const char *prefix, Strings names) {
    int64_t length = (int64_t)strlen(word), limit = clamp64(length / 3, 1, 3), least = limit + 1;
    const char *nearest = NULL;
    for (int64_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        int64_t size = (int64_t)strlen(name);
        int64_t distance = length > size + limit ? limit + 1 : edit_distance(word, length, name, size);
        if (distance > limit && length >= 3 && strncmp(word, name, length) == 0)
            distance = limit; // shortened
        if (distance < least) {
            least = distance;
            nearest = name;
        }
    }
    return nearest ? arena_format(arena, "; did you mean %s%s?", prefix, nearest) : "";
}

const Option *option_find(const Options *options, const char *name) {
    for (const Option *option = options->table; option < options->table + options->count; option++)
        if (option_applies(options, option) && strcmp(option->name, name) == 0) return option;
    return NULL;
}

const char *option_label(Arena *arena, const Option *option) {
    return arena_format(arena, "%s%s", option_is_positional(option) ? "" : "--", option->name);
}

static bool read_number(long double *number, Arena *arena, const Option *option, const char *text,
                        Error *error) {
    bool real = option->kind == OPTION_REAL;
    char *end;
    long double x = *number = real ? strtod(text, &end) : strtold(text, &end); // which holds any int64_t
    bool valid = end > text && !*end && (real ? isfinite(x) : fabsl(x) < 0x1p63 && x == floorl(x));
    if (valid && x >= option->low && x <= option->high) return true;
    const char *range = "", *kind = real ? "a finite number" : "a whole number";
    if (option->kind == OPTION_INTEGERS) kind = "comma-separated whole numbers";
    if (option->high < 0x1p63)
        range = arena_format(arena, " from %.15g to %.15g", option->low, option->high);
    else if (option->low > -0x1p63)
        range = arena_format(arena, " of at least %.15g", option->low);
    return FAIL_USAGE(error, "%s takes %s%s, not \"%s\"", option_label(arena, option), kind, range, text);
}

static bool read_choice(int *place, Arena *arena, const Option *option, const char *text, Error *error) {
    const char *choices = option->kind == OPTION_FLAG ? "false|true" : option->value;

    if ((*place = choice_index(choices, text)) >= 0) return true;
    return FAIL_USAGE(error, "%s takes one of %s, not \"%s\"%s", option_label(arena, option), choices, text,
                      suggest_nearest(arena, text, "", split_words(arena, choices, "|")));
}

bool option_set(void *field, Arena *arena, const Option *option, const char *text, Error *error) {
    long double number;
    int place;
    switch (option->kind) {
    case OPTION_FLAG:
        if (!read_choice(&place, arena, option, text, error)) return false;
        *(bool *)field = place;
        break;
    case OPTION_INTEGER:
    case OPTION_REAL:
        if (!read_number(&number, arena, option, text, error)) return false;
        if (option->kind == OPTION_REAL)
            *(double *)field = (double)number;
        else
            *(int64_t *)field = (int64_t)number;
        break;
    case OPTION_INTEGERS: {
        Strings words = split_words(arena, text, ",");
        *(Integers *)field = (Integers){0};
        for (int64_t i = 0; i < words.count; i++) {
            if (!read_number(&number, arena, option, words.items[i], error)) return false;
            PUSH(arena, *(Integers *)field, (int64_t)number);
        }
        break;
    }
    case OPTION_CHOICE: return read_choice(field, arena, option, text, error);
    case OPTION_TEXT: *(const char **)field = text; break;
    case OPTION_TEXTS: PUSH(arena, *(Strings *)field, text); break;
    case OPTION_HEADING: break;
    }
    return true;
}

Options options_open(Arena *arena, const Option *table, int64_t count, uint64_t command, void *settings) {
    Options options = {table, count, command, settings, NEW(arena, bool, count), arena};
    for (const Option *option = table; option < table + count; option++) {
        if (!option_applies(&options, option) || !option->fallback) continue;
        Error error;
        bool default_is_valid =
            option_set(option_field(&options, option), arena, option, option->fallback, &error);
        assert(default_is_valid);
        (void)default_is_valid;
    }
    return options;
}

static bool give(Options *options, const Option *option, const char *text, Error *error) {
    void *field = option_field(options, option);
    bool *given = &options->given[option - options->table];
    if (option->kind == OPTION_TEXTS && !*given) *(Strings *)field = (Strings){0}; // drops the default
    *given = true;
    return option_set(field, options->arena, option, text, error);
}

// "-" and negative numbers are values.
static bool is_option(const char *word) {
    return word[0] == '-' && (word[1] == '-' || isalpha((unsigned char)word[1]));
}

// Such as a prompt, which may well start with a dash.
static bool is_free_text(const Option *option) { return option->value && strcmp(option->value, "TEXT") == 0; }

// The option that the word names. `value` is what follows its =, what a flag implies, or NULL.
static const Option *look_up(const char **value, const Options *options, const char *word, Error *error) {
    int length = (int)strcspn(word, "="), dashes = word[1] == '-' ? 2 : 1;
    char *name = arena_format(options->arena, "%.*s", length - dashes, word + dashes);
    for (char *c = name; (c = strchr(c, '_'));) *c = '-';
    *value = word[length] ? word + length + 1 : NULL;
    Strings names = {0};
    bool elsewhere = false;
    for (const Option *option = options->table; option < options->table + options->count; option++) {
        if (option->kind == OPTION_HEADING || option_is_positional(option)) continue;
        bool flag = option->kind == OPTION_FLAG;
        bool cleared = flag && !*value && strncmp(name, "no-", 3) == 0 && strcmp(name + 3, option->name) == 0;
        bool named = dashes == 2 && (cleared || strcmp(name, option->name) == 0);
        elsewhere |= named;
        if (!option_applies(options, option)) continue;
        if (named && flag && !*value) *value = cleared ? "false" : "true";
        if (named) return option;
        PUSH(options->arena, names, option->name);
    }
    const char *hint = suggest_nearest(options->arena, name, "--", names);
    error_set(error, true, "%.*s %s%s", length, word,
              elsewhere ? "belongs to another command" : "is not an option", *hint ? hint : "; see --help");
    return NULL;
}

static bool give_positional(Options *options, const char *word, Error *error) {
    for (int64_t i = 0; i < options->count; i++) {
        const Option *option = &options->table[i];
        if (option_applies(options, option) && option_is_positional(option) &&
            (!options->given[i] || option->kind == OPTION_TEXTS))
            return give(options, option, word, error);
    }
    return FAIL_USAGE(error, "unexpected argument \"%s\"; see --help", word);
}

bool options_parse(Options *options, int count, char *const *words, Error *error) {
    bool ended = false;
    for (int i = 0; i < count;) {
        const char *word = words[i++], *value;
        if (ended || !is_option(word)) {
            if (!give_positional(options, word, error)) return false;
            continue;
        }
        ended = strcmp(word, "--") == 0;
        if (ended) continue;
        const Option *option = look_up(&value, options, word, error);
        if (!option) return false;
        if (!value && i < count && (is_free_text(option) || !is_option(words[i]))) value = words[i++];
        if (!value) {
            bool textual = option->kind == OPTION_TEXT || option->kind == OPTION_TEXTS;
            const char *hint = textual && i < count && words[i][1] != '-'
                                   ? "; put ./ before a path that starts with a dash"
                                   : "";
            return FAIL_USAGE(error, "--%s needs a value: %s%s", option->name, option->value, hint);
        }
        if (!give(options, option, value, error)) return false;
        while (option->kind == OPTION_TEXTS && i < count && !is_option(words[i]))
            give(options, option, words[i++], error);
    }
    return true;
}

bool options_given(const Options *options, const char *name) {
    const Option *option = option_find(options, name);
    return option && options->given[option - options->table];
}

void options_preset(Options *options, const char *text) {
    static const size_t FIELD_BYTES[] = {sizeof(bool), sizeof(int64_t), sizeof(double),   sizeof(char *),
                                         sizeof(int),  sizeof(Strings), sizeof(Integers), 0}; // by OptionKind
    Arena *arena = options->arena;
    int64_t extent = 0;
    for (int64_t i = 0; i < options->count; i++)
        extent = max64(extent, options->table[i].offset + sizeof(Strings));
    Options preset =
        options_open(arena, options->table, options->count, options->command, NEW(arena, char, extent));
    Strings words = split_words(arena, text, " ");
    Error error;
    bool preset_is_valid =
        !*text || options_parse(&preset, (int)words.count, (char *const *)words.items, &error);
    assert(preset_is_valid);
    (void)preset_is_valid;
    for (int64_t i = 0; i < options->count; i++) {
        const Option *option = &options->table[i];
        if (preset.given[i] && !options->given[i])
            memcpy(option_field(options, option), option_field(&preset, option), FIELD_BYTES[option->kind]);
    }
}
