// Reads and writes whole JSON files.
#include "base/json.h"

#include "base/text_file.h"

#include <stdlib.h>

static void release(void *value) { json_decref(value); }

json_t *json_keep(Arena *arena, json_t *value) {
    arena_defer(arena, release, value);
    return value;
}

bool json_check_extent(Bytes text, Error *error) {
    int64_t values = 0, depth = 0;
    bool quoted = false;
    for (int64_t i = 0; i < text.size; i++) {
        uint8_t c = text.data[i];
        quoted ^= c == '"';
        i += quoted && c == '\\';
        if (quoted) continue;
        bool opens = c == '[' || c == '{';
        depth += opens - (c == ']' || c == '}');
        values += opens || c == ',';
        if (depth > JSON_MAX_DEPTH || values > JSON_MAX_VALUES)
            return FAIL(error, "over the limit of %d %s; check that it is the right file",
                        depth > JSON_MAX_DEPTH ? JSON_MAX_DEPTH : JSON_MAX_VALUES,
                        depth > JSON_MAX_DEPTH ? "levels of nesting" : "JSON values");
    }
    return true;
}

json_t *json_parse_object(Arena *arena, Bytes text, size_t flags, const char *where, Error *error) {
    if (!json_check_extent(text, error)) return error_locate(error, "%s", where), NULL;
    json_error_t fault;
    json_t *value = json_keep(arena, json_loadb((const char *)text.data, text.size, flags, &fault));
    if (json_is_object(value)) return value;
    if (value)
        error_set(error, false, "%s must hold a JSON object; check that it is the right file", where);
    else
        error_set(error, false, "%s, line %d: not valid JSON (%s); correct it, or get the file again", where,
                  fault.line, fault.text);
    return NULL;
}

json_t *json_read_object(Arena *arena, const char *path, Error *error) {
    SCOPED_ARENA(scratch);
    Bytes text;
    if (!text_file_read(&text, &scratch, path, JSON_MAX_BYTES, error)) return NULL;
    return json_parse_object(arena, text, JSON_ALLOW_NUL, path, error);
}

// 15 digits keep 0.1 short; some reals need more to load to the same bits.
static int exact_digits(const json_t *value) {
    SCOPED_ARENA(arena);
    for (int digits = 15; digits < 17; digits++) {
        char *text = json_dumps(value, JSON_REAL_PRECISION(digits));
        arena_defer(&arena, free, text);
        if (json_equal(value, json_keep(&arena, json_loads(text, JSON_ALLOW_NUL, NULL)))) return digits;
    }
    return 17;
}

bool json_write(const char *path, const json_t *value, Error *error) {
    SCOPED_ARENA(arena);
    Output *output = output_open(&arena, path, error);
    if (!output) return false;
    if (json_dumpf(value, output->stream, JSON_INDENT(2) | JSON_REAL_PRECISION(exact_digits(value))) &&
        !ferror(output->stream))
        return FAIL(error, "cannot write %s: a value has no JSON form", path);
    fputc('\n', output->stream);
    return output_commit(output, error);
}

json_t *json_member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}
