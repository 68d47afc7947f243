// Writes an input as files, hands them to a parser, and checks the form of a refusal.
#include "parsers.h"

#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

const Parser *const PARSERS[] = {&SAFETENSORS_PARSER, &CONFIG_PARSER, &BPE_PARSER,   &SENTENCEPIECE_PARSER,
                                 &SHARDS_PARSER,      &IDX_PARSER,    &CIFAR_PARSER, &NPY_PARSER,
                                 &PICTURE_PARSER,     &STUDY_PARSER};

static const char SEPARATOR[] = "\n@next@\n";

// The parsers see a machine with 64 MiB, so one that takes much more has allocated before checking.
long __sysconf(int name); // NOLINT(bugprone-reserved-identifier,readability-redundant-declaration): glibc's
long sysconf(int name) { return name == _SC_PHYS_PAGES ? (64 << 20) / getpagesize() : __sysconf(name); }

static char folder[PATH_MAX];

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                        UNUSED struct FTW *walk) {
    return remove(path);
}

// After a crash it stays, with the files that caused it.
static void remove_folder(void) { nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS); }

static void put_file(const char *path, Bytes bytes) {
    unlink(path);
    if (!bytes.size) return;
    gzFile file = gzopen(path, path_has_ending(path, ".gz") ? "wb1" : "wbT");
    HOLDS(file && gzwrite(file, bytes.data, bytes.size) == bytes.size && gzclose(file) == Z_OK);
}

bool parser_run(const Parser *parser, Contents contents, Error *error) {
    SCOPED_ARENA(arena);
    if (!*folder) {
        snprintf(folder, sizeof folder, "%s/phasor-fuzz-XXXXXX",
                 getenv("TMPDIR") ? getenv("TMPDIR") : P_tmpdir);
        HOLDS(mkdtemp(folder) && atexit(remove_folder) == 0);
    }
    const char *own = path_join(&arena, folder, parser->name);
    SUCCEEDS(folder_create(own, error));
    for (int i = 0; i < MOST_FILES && parser->files[i]; i++)
        put_file(path_join(&arena, own, parser->files[i]), contents.files[i]);
    *error = (Error){0};
    if (parser->use(&arena, own, error)) return true;
    SUCCEEDS(strstr(error->message, own) && !strchr(error->message, '\n'));
    return false;
}

Contents contents_of(Bytes input) {
    Contents contents = {0};
    for (int i = 0; i < MOST_FILES; i++) {
        const uint8_t *end = memmem(input.data, input.size, SEPARATOR, strlen(SEPARATOR));
        contents.files[i] = (Bytes){input.data, end ? end - input.data : input.size};
        if (!end) break;
        input =
            (Bytes){end + strlen(SEPARATOR), input.size - (end - input.data) - (int64_t)strlen(SEPARATOR)};
    }
    return contents;
}

Bytes contents_joined(Arena *arena, Contents contents) {
    Bytes input = contents.files[0];
    for (int i = 1; i < MOST_FILES; i++)
        input = joined(arena, joined(arena, input, bytes_of(SEPARATOR)), contents.files[i]);
    return input;
}

Bytes joined(Arena *arena, Bytes first, Bytes second) {
    uint8_t *both = NEW(arena, uint8_t, first.size + second.size);
    if (first.size) memcpy(both, first.data, first.size);
    if (second.size) memcpy(both + first.size, second.data, second.size);
    return (Bytes){both, first.size + second.size};
}

#define FORMATTED(text, arena, format)                                                                       \
    char *(text);                                                                                            \
    va_list values;                                                                                          \
    va_start(values, format);                                                                                \
    HOLDS(vasprintf(&(text), format, values) >= 0);                                                          \
    va_end(values);                                                                                          \
    arena_defer(arena, free, text)

Bytes fixture(Arena *arena, const char *format, ...) {
    FORMATTED(name, arena, format);
    Error *error = NEW(arena, Error, 1);
    Bytes file;
    SUCCEEDS(file_map(&file, arena, path_join(arena, "tests/fixtures", name), error));
    return file;
}

Bytes quoted(Arena *arena, const char *format, ...) {
    FORMATTED(text, arena, format);
    for (char *c = text; (c = strchr(c, '\''));) *c = '"';
    return bytes_of(text);
}
