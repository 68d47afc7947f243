// Mutations that keep enough of a file's form to get past its first checks.
#include "parsers.h"

#include "base/fields.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    Arena *arena;
    const char *words;
    Random *random;
} Mutator;

static int64_t below(Mutator m, int64_t limit) { return random_below(m.random, limit); }

static const char *some_word(Mutator m) {
    int64_t count = 1;
    for (const char *c = m.words; *c; c++) count += *c == '|';
    return choice_name(m.arena, m.words, below(m, count));
}

// Small, or next to a power of two.
static int64_t some_integer(Mutator m) {
    if (below(m, 2)) return below(m, 18) - 1;
    int64_t edge = (int64_t)(((uint64_t)1 << below(m, below(m, 4) ? 25 : 64)) - below(m, 2));
    return below(m, 8) ? edge : ~edge;
}

static json_t *some_value(Mutator m) {
    switch (below(m, 12)) {
    case 0: return json_null();
    case 1: return json_boolean(below(m, 2));
    case 2: return below(m, 2) ? json_array() : json_object();
    case 3: return json_real(ldexp(below(m, 4) ? 1 : -1, (int)below(m, 2098) - 1074));
    case 4: return json_real((double)below(m, 40) / 8);
    case 5:
    case 6:
    case 7: return json_string(some_word(m));
    default: return json_integer(some_integer(m));
    }
}

static json_t *changed_text(Mutator m, const char *text) {
    const char *word = some_word(m);
    switch (below(m, 6)) {
    case 0: return json_sprintf("%s%c%s", text, "+,: "[below(m, 4)], word);
    case 1: return json_sprintf("%s%s", word, text);
    case 2: return json_sprintf("%s%s", text, word);
    case 3: return json_stringn(text, below(m, (int64_t)strlen(text) + 2)); // perhaps with its NUL
    case 4: return json_sprintf("%s%*s", text, (int)below(m, 2000), word);
    default: return json_string(word);
    }
}

// NULL if it has no JSON form.
static json_t *changed(Mutator m, json_t *value) {
    if (below(m, 4) == 0) return some_value(m);
    if (json_is_string(value)) return changed_text(m, json_string_value(value));
    if (json_is_boolean(value)) return json_boolean(json_is_false(value));
    if (json_is_integer(value) && below(m, 2)) return json_integer(some_integer(m));
    if (json_is_integer(value))
        return json_integer(json_integer_value(value) % (1 << 30) * (1 + below(m, 4)) / 2);
    return json_is_real(value) ? json_real(json_real_value(value) * (double)below(m, 9) / 4) : some_value(m);
}

static void mutate_json(Mutator m, json_t *parent) {
    bool object = json_is_object(parent);
    int64_t size = (int64_t)(object ? json_object_size(parent) : json_array_size(parent));
    int64_t place = size ? below(m, size) : 0;
    void *member = json_object_iter(parent);
    for (int64_t i = 0; object && i < place; i++) member = json_object_iter_next(parent, member);
    json_t *child = object ? json_object_iter_value(member) : json_array_get(parent, place);
    if ((json_is_object(child) || json_is_array(child)) && below(m, 6)) {
        mutate_json(m, child);
        return;
    }
    const char *key = member ? arena_format(m.arena, "%s", json_object_iter_key(member)) : "";
    json_keep(m.arena, json_incref(child));
    int64_t kind = child ? below(m, 8) : 0; // add, copy, rename, remove, or else change
    if (kind <= 2) {
        json_t *value = kind ? json_deep_copy(child) : some_value(m);
        if (object)
            json_object_set_new(parent, some_word(m), value);
        else
            json_array_insert_new(parent, below(m, size + 1), value);
    }
    if (kind == 2 || kind == 3) object ? json_object_del(parent, key) : json_array_remove(parent, place);
    if (kind > 3)
        object ? json_object_set_new(parent, key, changed(m, child))
               : json_array_set_new(parent, place, changed(m, child));
}

static Bytes from(Bytes file, int64_t at) {
    at = min64(at, file.size);
    return (Bytes){file.data + at, file.size - at};
}

// Headers come first, so half of the changes are near the start.
static Bytes mutated_bytes(Mutator m, Bytes file) {
    int64_t at = below(m, (below(m, 2) ? min64(file.size, 96) : file.size) + 1), number = some_integer(m);
    Bytes head = {file.data, at}, patch = {(const uint8_t *)&number, 1 << below(m, 3)};
    switch (below(m, 8)) {
    case 0: return head;
    case 1: return joined(m.arena, head, from(file, below(m, file.size + 1)));
    case 2: patch = bytes_of(some_word(m)); break;
    case 3: patch = bytes_of(arena_format(m.arena, "%lld", (long long)number)); break;
    case 4:
    case 5: number = at < file.size ? file.data[at] ^ 1 << below(m, 8) : 0; patch.size = 1;
    }
    return joined(m.arena, joined(m.arena, head, patch), from(file, at + patch.size));
}

static Bytes mutated_file(Mutator m, Bytes file) {
    int64_t length = 0;
    if (file.size > 8) memcpy(&length, file.data, 8);
    bool tensors = length > 0 && length <= file.size - 8;
    Bytes text = tensors ? (Bytes){file.data + 8, length} : file;
    json_t *json = json_keep(m.arena, json_loadb((const char *)text.data, text.size, JSON_ALLOW_NUL, NULL));
    if (!json || below(m, 8) == 0) return mutated_bytes(m, file);
    do mutate_json(m, json);
    while (below(m, 3) == 0);
    char *dumped = json_dumps(json, JSON_COMPACT);
    HOLDS(dumped);
    arena_defer(m.arena, free, dumped);
    text = bytes_of(dumped);
    if (!tensors) return text;
    return joined(m.arena, joined(m.arena, (Bytes){(const uint8_t *)&text.size, 8}, text),
                  from(file, 8 + length));
}

Contents mutated(Arena *arena, const Parser *parser, Contents contents, Random *random) {
    Mutator m = {arena, parser->words, random};
    Bytes *present[MOST_FILES];
    int count = 0;
    for (Bytes *file = contents.files; file < contents.files + MOST_FILES; file++)
        if (file->size) present[count++] = file;
    if (!count) return contents;
    Bytes *file = present[below(m, 2) ? 0 : below(m, count)]; // the first is the main one
    *file = mutated_file(m, *file);
    return contents;
}
