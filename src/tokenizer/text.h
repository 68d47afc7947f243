// The one reader of users' text: plain files, JSON Lines and folders of them, gzipped or not.
//
//     TextPart part;
//     int status;
//     while ((status = text_next(reader, &part, error)) > 0) use(part);
//     return status == 0;
#pragma once

#include "base/json.h"
#include "base/text_file.h"

enum { MAX_JSON_LINE_BYTES = 1 << 28 };

// Valid until the next call to its reader.
typedef struct {
    json_t *value; // an object
    const char *path;
    int64_t line;
} JsonRow;

typedef struct JsonLines JsonLines;

static inline Bytes string_bytes(const json_t *string) { // {0} for anything else
    return (Bytes){(const uint8_t *)json_string_value(string), (int64_t)json_string_length(string)};
}

bool path_is_json_lines(const char *path); // by its name

// One file, whatever its name, perhaps in a zip (base/zip.h). Blank lines are skipped; a file with no rows is
// an error.
JsonLines *json_lines_open(Arena *arena, const char *path, Error *error);
int json_lines_next(JsonLines *lines, JsonRow *row, Error *error); // 1, or 0 at the end, or -1 on failure

// Whole characters of one document, 1 to TEXT_PART_BYTES bytes. Valid until the next call to its reader.
typedef struct {
    const char *text;
    int64_t size;
    bool starts_document;
    const char *path;
} TextPart;

typedef struct TextReader TextReader;

// A plain file is one document. So is the `text` of each row in a .jsonl, .ndjson or .json file;
// a row without one gives two, its `input` and its `output`.
TextReader *text_open(Arena *arena, Strings paths, Error *error);
int text_next(TextReader *reader, TextPart *part, Error *error); // 1, or 0 at the end, or -1 on failure
