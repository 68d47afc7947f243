// Checks JSON members against a list of fields.
#include "base/fields.h"

#include "base/options_rows.h"

#include <math.h>
#include <string.h>

int choice_index(const char *choices, const char *word) {
    for (int index = 0;; index++) {
        size_t length = strcspn(choices, "|");
        if (strlen(word) == length && strncmp(choices, word, length) == 0) return index;
        if (!choices[length]) return -1;
        choices += length + 1;
    }
}

const char *choice_name(Arena *arena, const char *choices, int64_t index) {
    while (index--) choices += strcspn(choices, "|") + 1;
    return arena_format(arena, "%.*s", (int)strcspn(choices, "|"), choices);
}

static bool read_field(const json_t *member, const Field *f, Error *error) {
    const char *text = json_string_value(member);
    double number = json_number_value(member);
    switch (f->kind) {
    case FIELD_FLAG:
        *(bool *)f->value = json_is_true(member);
        return json_is_boolean(member) || FAIL(error, "%s must be true or false", f->key);
    case FIELD_TEXT:
        *(const char **)f->value = text;
        return text || FAIL(error, "%s must be a string", f->key);
    case FIELD_CHOICE:
        if (text && (*(int *)f->value = choice_index(f->choices, text)) >= 0) return true;
        return FAIL(error, "%s is '%.60s', but Phasor computes only %s", f->key, text ? text : "not a string",
                    f->choices);
    default:
        if (!json_is_number(member) || number < f->low || number > f->high ||
            (f->kind == FIELD_INTEGER && number != floor(number)))
            return FAIL(error, "%s must be a %snumber from %.10g to %.10g", f->key,
                        f->kind == FIELD_INTEGER ? "whole " : "", f->low, f->high);
        if (f->kind == FIELD_INTEGER)
            *(int64_t *)f->value = (int64_t)number;
        else
            *(double *)f->value = number;
        return true;
    }
}

bool fields_read(const json_t *object, const Field *fields, int64_t count, Error *error) {
    for (const Field *f = fields; f < fields + count; f++) {
        const json_t *member = json_member(object, f->key);
        if (!member && f->required) return FAIL(error, "%s is missing", f->key);
        if (member && !read_field(member, f, error)) return false;
    }
    return true;
}

bool fields_known(const json_t *object, const char *known, Error *error) {
    SCOPED_ARENA(scratch);
    const char *key;
    json_t *value;
    if (!json_is_object(object)) return FAIL(error, "it must be a JSON object");
    json_object_foreach ((json_t *)object, key, value)
        if (choice_index(known, key) < 0)
            return FAIL(error, "\"%.60s\" is not one of %s%s", key, known,
                        suggest_nearest(&scratch, key, "", split_words(&scratch, known, "|")));
    return true;
}

static json_t *field_json(const Field *f) {
    SCOPED_ARENA(scratch);
    switch (f->kind) {
    case FIELD_FLAG: return json_boolean(*(bool *)f->value);
    case FIELD_INTEGER: return json_integer(*(int64_t *)f->value);
    case FIELD_REAL: return json_real(*(double *)f->value);
    case FIELD_TEXT: return json_string(*(const char **)f->value);
    default: return json_string(choice_name(&scratch, f->choices, *(int *)f->value));
    }
}

void fields_write(json_t *object, const Field *fields, int64_t count) {
    for (const Field *f = fields; f < fields + count; f++) json_object_set_new(object, f->key, field_json(f));
}
