// Between options as JSON and the words of a command line.
#include "study/options.h"

#include "base/files.h"
#include "base/random.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

json_t *options_merge(Arena *arena, const json_t *first, const json_t *second) {
    json_t *merged = json_keep(arena, json_object());
    json_object_update(merged, (json_t *)first);
    if (json_member(second, "steps")) json_object_del(merged, "max-time");
    if (json_member(second, "max-time")) json_object_del(merged, "steps");
    json_object_update(merged, (json_t *)second);
    return merged;
}

double option_number(const json_t *object, const char *key) {
    const char *text = json_string_value(json_member(object, key));
    return text ? strtod(text, NULL) : json_number_value(json_member(object, key));
}

// With as few digits as read back to the same bits.
static const char *number_text(Arena *arena, double number) {
    for (int digits = 15;; digits++) {
        const char *text = arena_format(arena, "%.*g", digits, number);
        if (strtod(text, NULL) == number) return text;
    }
}

const char *option_text(Arena *arena, const json_t *value) {
    if (json_is_string(value)) return json_string_value(value);
    if (json_is_number(value)) return number_text(arena, json_number_value(value));
    const char *text = "";
    for (size_t i = 0; i < json_array_size(value); i++)
        text =
            arena_format(arena, "%s%s%s", text, i ? "," : "", option_text(arena, json_array_get(value, i)));
    return text;
}

Strings option_items(Arena *arena, const json_t *value) {
    Strings items = {0};
    if (value && !json_is_array(value)) PUSH(arena, items, option_text(arena, value));
    for (size_t i = 0; i < json_array_size(value); i++)
        PUSH(arena, items, option_text(arena, json_array_get(value, i)));
    return items;
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void words_add_options(Strings *words, Arena *arena, const json_t *options) {
    Strings names = {0};
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)options, name, value) PUSH(arena, names, arena_format(arena, "%s", name));
    if (names.count) qsort((void *)names.items, names.count, sizeof *names.items, by_text);
    for (int64_t i = 0; i < names.count; i++) {
        value = json_object_get(options, names.items[i]);
        PUSH(arena, *words, arena_format(arena, "--%s%s", json_is_false(value) ? "no-" : "", names.items[i]));
        if (path_has_ending(names.items[i], "data") && json_is_array(value)) { // a word for each path
            Strings paths = option_items(arena, value);
            EACH (path, paths) PUSH(arena, *words, arena_format(arena, "%s", *path));
        } else if (!json_is_boolean(value)) {
            PUSH(arena, *words, arena_format(arena, "%s", option_text(arena, value)));
        }
    }
}

const char *words_for_shell(Arena *arena, Strings words) {
    static const char PLAIN[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
    LIST(char) line = {0};
    for (int64_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        bool quoted = !*word || word[strspn(word, PLAIN)];
        RESERVE(arena, line, 4 * (int64_t)strlen(word) + 4);
        char *end = stpcpy(line.items + line.count, quoted ? " '" : " ");
        for (; *word; word++) end = stpcpy(end, *word == '\'' ? "'\\''" : (char[]){*word, 0});
        line.count = stpcpy(end, quoted ? "'" : "") - line.items;
    }
    return arena_format(arena, "phasor%s", line.items ? line.items : "");
}

const char *options_digest(Arena *arena, const json_t *options) {
    Strings words = {0};
    words_add_options(&words, arena, options);
    Random random = random_named(0, words_for_shell(arena, words));
    return arena_format(arena, "%010" PRIx64, random_bits(&random) >> 24);
}
