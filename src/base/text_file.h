// Turns a file into text: checked UTF-8, without a byte order mark and with LF for CRLF. It may be gzipped,
// in a zip (zip.h) or a pipe.
#pragma once

#include "base/files.h"

enum { TEXT_PART_BYTES = 1 << 16 };

// The length of the longest prefix that is whole, valid UTF-8.
int64_t utf8_valid_prefix(const char *text, int64_t size);
static inline bool utf8_continues(char byte) { return (byte & 0xc0) == 0x80; }

typedef struct TextFile TextFile;

TextFile *text_file_open(Arena *arena, const char *path, Error *error);

// Points at up to TEXT_PART_BYTES of whole characters, valid until the next call. Returns their size, or 0 at
// the end, or -1 on failure.
int64_t text_file_next(TextFile *file, const char **text, Error *error);

// All of it, followed by a NUL. Fails as soon as it passes `most_bytes`.
bool text_file_read(Bytes *text, Arena *arena, const char *path, int64_t most_bytes, Error *error);
