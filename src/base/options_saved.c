// Options as a stored configuration.
#include "base/fields.h"
#include "base/files.h"
#include "base/options_rows.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>

// A file keeps its own name even if it is a link, since the ending tells its format.
static const char *absolute(Arena *arena, const char *path) {
    if (!path_exists(path)) return path;
    bool folder = path_is_folder(path);
    const char *real = path_resolve(arena, folder ? path : dirname(arena_format(arena, "%s", path)));
    if (!real) return path;
    return folder ? real : path_join(arena, real, basename(arena_format(arena, "%s", path)));
}

// JSON strings are UTF-8. Other text becomes {"bytes": [...]}.
static json_t *text_to_json(Arena *arena, const Option *option, const char *text) {
    if (option->path) text = absolute(arena, text);
    json_t *string = json_string(text);
    if (string) return string;
    json_t *bytes = json_array();
    for (; *text; text++) json_array_append_new(bytes, json_integer((unsigned char)*text));
    return json_pack("{s:o}", "bytes", bytes);
}

// The option's value, or NULL if it has none.
static json_t *to_json(const Options *options, const Option *option) {
    Arena *arena = options->arena;
    const void *field = option_field(options, option);
    bool zero_is_unset = option->low > 0 || option->high < 0;
    json_t *list = json_keep(arena, json_array());
    switch (option->kind) {
    case OPTION_FLAG: return json_boolean(*(const bool *)field);
    case OPTION_INTEGER:
        return zero_is_unset && !*(const int64_t *)field ? NULL : json_integer(*(const int64_t *)field);
    case OPTION_REAL:
        return zero_is_unset && *(const double *)field == 0 ? NULL : json_real(*(const double *)field);
    case OPTION_CHOICE: return json_string(choice_name(arena, option->value, *(const int *)field));
    case OPTION_TEXT: {
        const char *text = *(const char *const *)field;
        return text && *text ? text_to_json(arena, option, text) : NULL;
    }
    case OPTION_TEXTS:
        for (int64_t i = 0; i < ((const Strings *)field)->count; i++)
            json_array_append_new(list, text_to_json(arena, option, ((const Strings *)field)->items[i]));
        break;
    case OPTION_INTEGERS:
        for (int64_t i = 0; i < ((const Integers *)field)->count; i++)
            json_array_append_new(list, json_integer(((const Integers *)field)->items[i]));
        break;
    case OPTION_HEADING: break;
    }
    return json_array_size(list) ? json_incref(list) : NULL;
}

json_t *options_save(const Options *options) {
    json_t *saved = json_keep(options->arena, json_object());
    for (const Option *option = options->table; option < options->table + options->count; option++) {
        json_t *value = option_applies(options, option) && option->saved ? to_json(options, option) : NULL;
        if (value) json_object_set_new(saved, option->name, value);
    }
    return saved;
}

static const char *printed(Arena *arena, const json_t *value, int digits) {
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
    arena_defer(arena, free, text);
    return text ? text : "nothing";
}

// The value as a user would type it.
static const char *typed(Arena *arena, const json_t *value) {
    if (json_is_string(value)) return arena_format(arena, "%s", json_string_value(value));
    const json_t *bytes = json_object_get(value, "bytes");
    if (!bytes) return printed(arena, value, 17);
    char *text = NEW(arena, char, json_array_size(bytes) + 1);
    for (size_t i = 0; i < json_array_size(bytes); i++)
        text[i] = (char)json_integer_value(json_array_get(bytes, i));
    return text;
}

static bool from_json(Options *options, const Option *option, const json_t *value, Error *error) {
    Arena *arena = options->arena;
    void *field = option_field(options, option);
    bool list = option->kind == OPTION_TEXTS || option->kind == OPTION_INTEGERS;
    if (list != json_is_array(value))
        return FAIL(error, "%s must %sbe a list", option->name, list ? "" : "not ");
    Integers integers = {0};
    if (option->kind == OPTION_TEXTS) *(Strings *)field = (Strings){0};
    for (size_t i = 0; i < (list ? json_array_size(value) : 1); i++) {
        const json_t *item = list ? json_array_get(value, i) : value;
        bool text = json_is_string(item) || json_is_array(json_object_get(item, "bytes"));
        if (!text && (option->kind == OPTION_TEXT || option->kind == OPTION_TEXTS))
            return FAIL(error, "%s must be text", option->name);
        if (!option_set(field, arena, option, typed(arena, item), error)) return error->usage = false;
        if (option->kind == OPTION_INTEGERS) PUSH(arena, integers, ((Integers *)field)->items[0]);
    }
    if (option->kind == OPTION_INTEGERS) *(Integers *)field = integers;
    return true;
}

bool options_load(Options *options, const json_t *saved, Error *error) {
    if (!json_is_object(saved)) return FAIL(error, "the saved options are missing or not a JSON object");
    Arena *arena = options->arena;
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)saved, name, value) {
        const Option *option = option_find(options, name);
        if (!option || !option->saved) return FAIL(error, "the saved option \"%s\" is unknown", name);
        json_t *before = json_keep(arena, to_json(options, option));
        if (!from_json(options, option, value, error)) return false;
        json_t *after = json_keep(arena, to_json(options, option));
        bool *given = &options->given[option - options->table];
        if (*given && before != after && !json_equal(before, after))
            return FAIL_USAGE(error, "%s is %s here, but was saved as %s; leave it out",
                              option_label(arena, option), printed(arena, before, 15),
                              printed(arena, after, 15));
        *given = true;
    }
    return true;
}
