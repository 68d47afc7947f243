// Reads and writes whole JSON files.
#include "base/json.h"

#include "base/files.h"

#include <stdlib.h>
#include <string.h>

static void release(void *value) { json_decref(value); }

json_t *json_keep(Arena *arena, json_t *value) {
    arena_defer(arena, release, value);
    return value;
}

json_t *json_read_object(Arena *arena, const char *path, Error *error) {
    SCOPED_ARENA(scratch);
    Bytes text;
    if (!file_map(&text, &scratch, path, error)) return NULL;
    int64_t mark = text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t fault;
    json_t *value = json_keep(
        arena, json_loadb((const char *)text.data + mark, text.size - mark, JSON_ALLOW_NUL, &fault));
    if (json_is_object(value)) return value;
    if (value)
        error_set(error, false, "%s must hold a JSON object", path);
    else
        error_set(error, false, "%s, line %d: not valid JSON (%s)", path, fault.line, fault.text);
    return NULL;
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
