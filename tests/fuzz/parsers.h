// Each reader of files as a fuzzer sees it. `make fuzz` and tests/test_parsers.c both run these.
//
// An input is a folder: the contents of the parser's files, in order, with a separator between them. A file
// with no contents is absent. Reading it must give one line that names the file, or else something usable.
#pragma once

#include "base/files.h"
#include "base/json.h"
#include "base/random.h"

#include <string.h>

enum { MOST_FILES = 6 };

typedef struct {
    Bytes files[MOST_FILES];
} Contents;
typedef LIST(Contents) Seeds;

typedef struct {
    const char *name;
    const char *files[MOST_FILES]; // those ending in .gz are compressed as they are written
    void (*seed)(Seeds *seeds, Arena *arena);
    bool (*use)(Arena *arena, const char *folder, Error *error); // false if the files are refused
    const char *words; // keys and values for mutations, separated by |
} Parser;

extern const Parser SAFETENSORS_PARSER, CONFIG_PARSER, BPE_PARSER, SENTENCEPIECE_PARSER, SHARDS_PARSER,
    IDX_PARSER, CIFAR_PARSER, NPY_PARSER, PICTURE_PARSER, STUDY_PARSER;
enum { PARSER_COUNT = 10 };
extern const Parser *const PARSERS[PARSER_COUNT];

#define HOLDS(property)                                                                                      \
    ((property) ? (void)0 : error_fatal("%s:%d: not so: %s", __FILE__, __LINE__, #property))
#define SUCCEEDS(call)                                                                                       \
    ((call) ? (void)0 : error_fatal("%s:%d: %s: %s", __FILE__, __LINE__, #call, error->message))

// parsers.c

bool parser_run(const Parser *parser, Contents contents, Error *error);

Contents contents_of(Bytes input);
Bytes contents_joined(Arena *arena, Contents contents);

// For seeds.
Bytes fixture(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3); // by its path in tests/fixtures
Bytes quoted(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);  // with " for each '
Bytes joined(Arena *arena, Bytes first, Bytes second);
static inline Bytes bytes_of(const char *text) {
    return (Bytes){(const uint8_t *)text, (int64_t)strlen(text)};
}

// mutate.c

// Changes one file: as JSON if it is that or begins as safetensors do, and otherwise as bytes.
Contents mutated(Arena *arena, const Parser *parser, Contents contents, Random *random);
