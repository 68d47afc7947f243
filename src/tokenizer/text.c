// Reads documents and JSON rows through one window of checked UTF-8.
#include "tokenizer/text.h"

#include "base/files.h"
#include "base/input.h"
#include "base/zip.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <utf8proc.h>

int64_t utf8_valid_prefix(const char *text, int64_t size) {
    const uint8_t *bytes = (const uint8_t *)text;
    int64_t at = 0;
    while (at < size) {
        int32_t character;
        int64_t length = bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, size - at, &character);
        if (length < 0) break;
        at += length;
    }
    return at;
}

// A file as blocks of whole characters, without its byte order mark and with LF for CRLF.
typedef struct {
    Input *input; // or
    Zipped *zipped;
    const char *path;
    int64_t line;
    bool started;
    char held[4]; // the start of a character, or a CR, that the next block completes
    int64_t held_size;
    char text[TEXT_PART_BYTES];
} Window;

static Window *window_open(Arena *arena, const char *path, Error *error) {
    Window *window = NEW(arena, Window, 1);
    window->path = path;
    window->line = 1;
    if (path_is_zipped(path)) return (window->zipped = zipped_open(arena, path, error)) ? window : NULL;
    window->input = input_open(arena, path, error);
    return window->input ? window : NULL;
}

// Returns the size of the next block, or 0 at the end, or -1.
static int64_t window_next(Window *window, Error *error) {
    char *text = window->text;
    memcpy(text, window->held, window->held_size);
    int64_t room = TEXT_PART_BYTES - window->held_size,
            size = window->zipped ? zipped_read(window->zipped, text + window->held_size, room, error)
                                  : input_read(window->input, text + window->held_size, room, error);
    if (size < 0) return -1;
    size += window->held_size;
    bool more = size == TEXT_PART_BYTES;
    int64_t end = utf8_valid_prefix(text, (int64_t)strnlen(text, size)), kept = 0;
    if (more && end == size && text[end - 1] == '\r') end--;
    int64_t mark = !window->started && end >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    window->started = true;
    for (int64_t i = mark; i < end; i++) {
        window->line += text[i] == '\n';
        if (text[i] != '\r' || i + 1 == end || text[i + 1] != '\n') text[kept++] = text[i];
    }
    window->held_size = size - end;
    if (window->held_size > (more ? 3 : 0)) {
        error_set(error, false,
                  "%s, line %" PRId64 ": byte 0x%02x is not UTF-8 text; save the file as UTF-8 (iconv "
                  "converts it) or leave it out",
                  window->path, window->line, (uint8_t)text[end]);
        return -1;
    }
    memcpy(window->held, text + end, window->held_size);
    return kept;
}

struct JsonLines {
    Arena *arena;
    Window *window;
    int64_t at, size; // within the window
    LIST(char) line;
    JsonRow row;
    bool any_rows;
};

static void drop_row(void *lines) { json_decref(((JsonLines *)lines)->row.value); }

JsonLines *json_lines_open(Arena *arena, const char *path, Error *error) {
    JsonLines *lines = NEW(arena, JsonLines, 1);
    *lines = (JsonLines){.arena = arena, .window = window_open(arena, path, error), .row.path = path};
    arena_defer(arena, drop_row, lines);
    return lines->window ? lines : NULL;
}

// Leaves the line empty at the end of the file.
static bool read_line(JsonLines *lines, Error *error) {
    lines->line.count = 0;
    lines->row.line++;
    for (const char *newline = NULL; !newline;) {
        if (lines->at == lines->size) {
            lines->at = 0;
            lines->size = window_next(lines->window, error);
            if (lines->size <= 0) return lines->size == 0;
        }
        const char *start = lines->window->text + lines->at;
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
    json_error_t fault;
    lines->row.value = json_loadb(lines->line.items, lines->line.count, JSON_ALLOW_NUL, &fault);
    lines->any_rows = true;
    *row = lines->row;
    if (json_is_object(row->value)) return 1;
    error_set(error, false, "%s, line %" PRId64 ": %s; each line must be one whole JSON object", row->path,
              row->line, row->value ? "found a list" : fault.text);
    return -1;
}

struct TextReader {
    Strings files;
    int64_t next_file;
    Arena file_arena;
    const char *path; // NULL between files
    Window *window;   // of a plain file, or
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

int64_t text_size_on_disk(Strings paths, Error *error) {
    SCOPED_ARENA(arena);
    Strings files = {0};
    if (!list_files(&files, &arena, paths, error)) return -1;
    int64_t size = 0;
    struct stat status;
    for (int64_t i = 0; i < files.count; i++) {
        const Zipped *zipped =
            path_is_zipped(files.items[i]) ? zipped_open(&arena, files.items[i], error) : NULL;
        size += zipped ? zipped_size(zipped) : stat(files.items[i], &status) ? 0 : status.st_size;
    }
    return size;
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
    return (reader->window = window_open(&reader->file_arena, reader->path, error));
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
    part->text = reader->window->text;
    part->size = window_next(reader->window, error);
    return (int)min64(part->size, 1);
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
