// Finds the files of input/output rows, and reads their fields.
#include "base/input.h"
#include "base/zip.h"
#include "llm/pairs.h"

#include <inttypes.h>
#include <string.h>

const char *split_file(Arena *arena, const char *path, const char *split, Error *error) {
    const char *file = path_join(arena, path, arena_format(arena, "%s.jsonl", split)),
               *packed = arena_format(arena, "%s.gz", file);
    if (path_is_zipped(file)) return zipped_open(arena, file, error) ? file : NULL;
    if (!path_is_folder(path)) return path;
    if (path_exists(file) || path_exists(packed)) return path_exists(file) ? file : packed;
    error_set(error, false, "%s has no %s.jsonl; name the file to use", path, split);
    return NULL;
}

static bool begins_with_pair(const char *file) {
    SCOPED_ARENA(scratch);
    Error ignored;                        // whoever reads the file reports it
    if (input_is_pipe(file)) return true; // a look would use it up, and open_pairs says so
    JsonLines *lines = json_lines_open(&scratch, file, &ignored);
    JsonRow row;
    return lines && json_lines_next(lines, &row, &ignored) > 0 && !json_member(row.value, "text") &&
           (json_member(row.value, "input") || json_member(row.value, "output"));
}

// A folder of such rows must not pass for a folder of text, even if it has no train split.
bool holds_pairs(const char *path) {
    SCOPED_ARENA(scratch);
    if (path_has_ending(path, ".zip") && !path_is_folder(path)) return true;
    Strings files = {0};
    const char *train = split_file(&scratch, path, "train", &(Error){0});
    if (train)
        PUSH(&scratch, files, train);
    else
        folder_list(&files, &scratch, path, &(Error){0});
    EACH (file, files)
        if (path_is_json_lines(*file) && begins_with_pair(*file)) return true;
    return false;
}

static bool read_fields(PairRow *row, Arena *arena, const json_t *object, Error *error) {
    const json_t *id = json_member(object, "id"), *input = json_member(object, "input"),
                 *output = json_member(object, "output");
    if (!json_is_string(input)) return FAIL(error, "no \"input\" string; give every row one");
    if (output && !json_is_string(output)) return FAIL(error, "\"output\" is not a string; put it in quotes");
    row->input = string_bytes(input);
    row->output = string_bytes(output);
    row->id =
        json_is_integer(id) ? arena_format(arena, "%lld", json_integer_value(id)) : json_string_value(id);
    return !id || (row->id && strlen(row->id) >= json_string_length(id)) ||
           FAIL(error, "\"id\" must be plain text or a whole number");
}

int pair_next(JsonLines *lines, PairRow *row, Arena *arena, Error *error) {
    JsonRow json;
    int status = json_lines_next(lines, &json, error);
    if (status <= 0) return status;
    *row = (PairRow){.path = json.path, .line = json.line};
    if (read_fields(row, arena, json.value, error)) return 1;
    error_locate(error, "%s, line %" PRId64, row->path, row->line);
    return -1;
}
