// libFuzzer's entry points, for the parser that the environment variable PARSER names. The first argument is
// the corpus, which gets the seeds; or a stored input, to run once.
#include "parsers.h"

#include <stdlib.h>

static const Parser *parser;

// NOLINTBEGIN(bugprone-reserved-identifier): the names are the linker's and ASan's
bool __real_file_map(Bytes *bytes, Arena *arena, const char *path, Error *error);

// ASan does not know where a mapped file ends, so the parsers get a copy on the heap.
bool __wrap_file_map(Bytes *bytes, Arena *arena, const char *path, Error *error) {
    if (!__real_file_map(bytes, arena, path, error)) return false;
    *bytes = joined(arena, *bytes, (Bytes){0});
    return true;
}

const char *__asan_default_options(void) { return "quarantine_size_mb=32:malloc_context_size=8"; }
// NOLINTEND(bugprone-reserved-identifier)

int LLVMFuzzerInitialize(const int *count, char ***words) {
    SCOPED_ARENA(arena);
    const char *name = getenv("PARSER"), *corpus = *count > 1 ? (*words)[1] : "";
    for (const Parser *const *p = PARSERS; name && p < PARSERS + PARSER_COUNT; p++)
        if (strcmp((*p)->name, name) == 0) parser = *p;
    if (!parser) error_fatal("set PARSER to one of the names in make/fuzz.mk");
    Seeds seeds = {0};
    Error *error = NEW(&arena, Error, 1);
    if (path_is_folder(corpus)) parser->seed(&seeds, &arena);
    for (int i = 0; i < seeds.count; i++) {
        Bytes input = contents_joined(&arena, seeds.items[i]);
        SUCCEEDS(file_write(arena_format(&arena, "%s/seed-%d", corpus, i), input.data, input.size, error));
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    parser_run(parser, contents_of((Bytes){data, (int64_t)size}), &(Error){0});
    return 0;
}

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

// libFuzzer's own mutations follow comparisons, but mostly break JSON, so they get a third of the turns.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    SCOPED_ARENA(arena);
    Random random = random_named(seed, "mutation");
    if (random_below(&random, 3) == 0) return LLVMFuzzerMutate(data, size, most);
    Bytes input =
        contents_joined(&arena, mutated(&arena, parser, contents_of((Bytes){data, (int64_t)size}), &random));
    size = min64(input.size, (int64_t)most);
    memcpy(data, input.data, size);
    return size;
}
