// Reads text a block at a time, so that memory does not grow with a file or a line.
#include "base/text_file.h"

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

struct TextFile {
    Input *input; // or
    Zipped *zipped;
    const char *path;
    int64_t line;
    bool started;
    char held[4]; // the start of a character, or a CR, that the next block completes
    int64_t held_size;
    char text[TEXT_PART_BYTES];
};

TextFile *text_file_open(Arena *arena, const char *path, Error *error) {
    TextFile *file = NEW(arena, TextFile, 1);
    file->path = path;
    file->line = 1;
    if (path_is_zipped(path)) return (file->zipped = zipped_open(arena, path, error)) ? file : NULL;
    return (file->input = input_open(arena, path, error)) ? file : NULL;
}

int64_t text_file_next(TextFile *file, const char **block, Error *error) {
    char *text = memcpy(file->text, file->held, file->held_size);
    int64_t room = TEXT_PART_BYTES - file->held_size,
            size = file->zipped ? zipped_read(file->zipped, text + file->held_size, room, error)
                                : input_read(file->input, text + file->held_size, room, error);
    if (size < 0) return -1;
    size += file->held_size;
    bool more = size == TEXT_PART_BYTES;
    int64_t end = utf8_valid_prefix(text, (int64_t)strnlen(text, size)), kept = 0;
    if (more && end == size && text[end - 1] == '\r') end--;
    int64_t mark = !file->started && end >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    file->started = true;
    for (int64_t i = mark; i < end; i++) {
        file->line += text[i] == '\n';
        if (text[i] != '\r' || i + 1 == end || text[i + 1] != '\n') text[kept++] = text[i];
    }
    file->held_size = size - end;
    if (file->held_size > (more ? 3 : 0)) {
        error_set(error, false,
                  "%s, line %" PRId64 ": byte 0x%02x is not UTF-8 text; convert the file with iconv, "
                  "unpack it if it is an archive, or leave it out",
                  file->path, file->line, (uint8_t)text[end]);
        return -1;
    }
    memcpy(file->held, text + end, file->held_size);
    *block = text;
    return kept;
}

bool text_file_read(Bytes *text, Arena *arena, const char *path, int64_t most_bytes, Error *error) {
    SCOPED_ARENA(scratch);
    TextFile *file = text_file_open(&scratch, path, error);
    if (!file) return false;
    LIST(char) all = {0};
    const char *block;
    struct stat status;
    int64_t stored = stat(path, &status) ? 0 : status.st_size;
    for (int64_t size = 1; size; all.count += size) {
        if ((size = text_file_next(file, &block, error)) < 0) return false;
        if (max64(stored, all.count + size) > most_bytes)
            return FAIL(error, "%s is over the limit of %" PRId64 " bytes; check that it is the right file",
                        path, most_bytes);
        memcpy(RESERVE(arena, all, size + 1) + all.count, block, size);
    }
    *text = (Bytes){(const uint8_t *)all.items, all.count};
    return true;
}
