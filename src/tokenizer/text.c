// Finds the files of a text, and reads their documents and JSON rows.
#include "tokenizer/text.h"

#include "base/zip.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

struct JsonLines {
    Arena *arena;
    TextFile *file;
    const char *block;
    int64_t at, size; // within the block
    LIST(char) line;
    JsonRow row;
    bool any_rows;
};

static void drop_row(void *lines) { json_decref(((JsonLines *)lines)->row.value); }

JsonLines *json_lines_open(Arena *arena, const char *path, Error *error) {
    JsonLines *lines = NEW(arena, JsonLines, 1);
    *lines = (JsonLines){.arena = arena, .file = text_file_open(arena, path, error), .row.path = path};
    arena_defer(arena, drop_row, lines);
    return lines->file ? lines : NULL;
}

// Leaves the line empty at the end of the file.
static bool read_line(JsonLines *lines, Error *error) {
    lines->line.count = 0;
    lines->row.line++;
    for (const char *newline = NULL; !newline;) {
        if (lines->at == lines->size) {
            lines->at = 0;
            lines->size = text_file_next(lines->file, &lines->block, error);
            if (lines->size <= 0) return lines->size == 0;
        }
        const char *start = lines->block + lines->at;
        newline = memchr(start, '\n', lines->size - lines->at);
        int64_t size = newline ? newline + 1 - start : lines->size - lines->at;
        if (lines->line.count + size > MAX_JSON_LINE_BYTES)
            return FAIL(error, "%s, line %" PRId64 ": longer than %d MiB; put each record on its own line",
                        lines->row.path, lines->row.line, MAX_JSON_LINE_BYTES >> 20);
        RESERVE(lines->arena, lines->line, size + 1);
        memcpy(lines->line.items + lines->line.count, start, size);
        lines->line.items[lines->line.count += size] = 0;
        lines->at += size;
    }
    return true;
}

int json_lines_next(JsonLines *lines, JsonRow *row, Error *error) {
    drop_row(lines);
    lines->row.value = NULL;
    do {
        if (!read_line(lines, error)) return -1;
        if (lines->line.count == 0) {
            if (lines->any_rows) return 0;
            error_set(error, false, "%s is empty; it needs one JSON object on each line", lines->row.path);
            return -1;
        }
    } while (!lines->line.items[strspn(lines->line.items, " \t\r\n")]);
    if (!json_check_extent((Bytes){(const uint8_t *)lines->line.items, lines->line.count}, error))
        return error_locate(error, "%s, line %" PRId64, lines->row.path, lines->row.line), -1;
    json_error_t fault;
    lines->row.value = json_loadb(lines->line.items, lines->line.count, JSON_ALLOW_NUL, &fault);
    // An unsigned 64-bit hash, as web corpora have, is past Jansson's integers. No field that we read holds
    // one.
    if (!lines->row.value && json_error_code(&fault) == json_error_numeric_overflow)
        lines->row.value = json_loadb(lines->line.items, lines->line.count,
                                      JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &fault);
    lines->any_rows = true;
    *row = lines->row;
    if (json_is_object(row->value)) return 1;
    bool list = lines->line.items[strspn(lines->line.items, " \t")] == '[';
    error_set(error, false, "%s, line %" PRId64 ": %s; each line must be one whole JSON object%s", row->path,
              row->line, list ? "found a list" : fault.text, list ? " (`jq -c '.[]'` converts it)" : "");
    return -1;
}

struct TextReader {
    Strings files;
    int64_t next_file;
    Arena file_arena;
    const char *path; // NULL between files
    TextFile *plain;  // or
    JsonLines *lines;
    const char *rest; // of the current row's text
    int64_t rest_size;
    const json_t *output; // of the current row, still to come
    bool any_text;        // in this file
};

static bool is_empty_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0;
}

// Folders often hold an empty file or two, so those are passed over.
static bool list_files(Strings *files, Arena *arena, Strings paths, Error *error) {
    if (paths.count == 0) return FAIL_USAGE(error, "no text was given; name a file or folder with --data");
    for (int64_t i = 0; i < paths.count; i++) {
        Strings found = {0};
        if (path_is_zipped(paths.items[i]))
            PUSH(arena, found, paths.items[i]);
        else if (!folder_walk(&found, arena, paths.items[i], error))
            return false;
        int64_t before = files->count;
        for (int64_t j = 0; j < found.count; j++)
            if (!is_empty_file(found.items[j])) PUSH(arena, *files, found.items[j]);
        if (files->count == before)
            return FAIL(error, "%s is empty; give a file or folder with text in it", paths.items[i]);
    }
    return true;
}

static void close_file(void *resource) {
    TextReader *reader = resource;
    arena_free(&reader->file_arena);
    *reader = (TextReader){.files = reader->files, .next_file = reader->next_file};
}

TextReader *text_open(Arena *arena, Strings paths, Error *error) {
    TextReader *reader = NEW(arena, TextReader, 1);
    arena_defer(arena, close_file, reader);
    return list_files(&reader->files, arena, paths, error) ? reader : NULL;
}

bool path_is_json_lines(const char *path) {
    static const char *const ENDINGS[] = {".jsonl",    ".ndjson",    ".json",
                                          ".jsonl.gz", ".ndjson.gz", ".json.gz"};
    for (int i = 0; i < COUNT(ENDINGS); i++)
        if (path_has_ending(path, ENDINGS[i])) return true;
    return false;
}

static bool open_next_file(TextReader *reader, Error *error) {
    reader->path = reader->files.items[reader->next_file++];
    if (path_is_json_lines(reader->path))
        return (reader->lines = json_lines_open(&reader->file_arena, reader->path, error));
    return (reader->plain = text_file_open(&reader->file_arena, reader->path, error));
}

static int next_row_text(const json_t **text, TextReader *reader, Error *error) {
    JsonRow row;
    int status = json_lines_next(reader->lines, &row, error);
    if (status <= 0 || json_is_string(*text = json_object_get(row.value, "text"))) return status;
    *text = json_object_get(row.value, "input");
    reader->output = json_object_get(row.value, "output");
    if (json_is_string(*text) && json_is_string(reader->output)) return 1;
    error_set(error, false, "%s, line %" PRId64 ": %s", row.path, row.line,
              *text || reader->output ? "\"input\" and \"output\" must both be strings; give every row both"
                                      : "no \"text\" string; put each document in that field");
    return -1;
}

static int next_in_rows(TextReader *reader, TextPart *part, Error *error) {
    part->starts_document = reader->rest_size == 0;
    while (reader->rest_size == 0) {
        const json_t *text = reader->output;
        reader->output = NULL;
        int status = text ? 1 : next_row_text(&text, reader, error);
        if (status <= 0) return status;
        reader->rest = json_string_value(text);
        reader->rest_size = (int64_t)json_string_length(text);
    }
    part->text = reader->rest;
    part->size = min64(reader->rest_size, TEXT_PART_BYTES);
    while (utf8_continues(part->text[part->size])) part->size--;
    reader->rest += part->size;
    reader->rest_size -= part->size;
    return 1;
}

static int next_in_plain(TextReader *reader, TextPart *part, Error *error) {
    part->starts_document = !reader->any_text;
    part->size = text_file_next(reader->plain, &part->text, error);
    if (part->size <= 0) return (int)part->size;
    // Rows that come through a pipe must not pass for prose.
    bool nameless = !strchr(basename(reader->path), '.');
    if (reader->any_text || !nameless || part->size < 2 || memcmp(part->text, "{\"", 2) != 0) return 1;
    error_set(error, false,
              "%s, line 1: this may be JSON Lines, but its name has no ending to say so; read it through a "
              "link named .jsonl or .txt, as from `ln -s /dev/stdin rows.jsonl`",
              reader->path);
    return -1;
}

int text_next(TextReader *reader, TextPart *part, Error *error) {
    while (reader->path || reader->next_file < reader->files.count) {
        if (!reader->path && !open_next_file(reader, error)) return -1;
        part->path = reader->path;
        int status = reader->lines ? next_in_rows(reader, part, error) : next_in_plain(reader, part, error);
        reader->any_text |= status > 0;
        if (status) return status;
        if (!reader->any_text) {
            error_set(error, false, "%s is empty of text; leave it out", reader->path);
            return -1;
        }
        close_file(reader);
    }
    return 0;
}
