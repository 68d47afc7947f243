// Opens text or shards as one stream of tokens, checks every token, and reads from it.
#include "tokenizer/corpus.h"

#include "base/machine.h"
#include "base/random.h"
#include "tokenizer/shards.h"
#include "tokenizer/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_IN_MEMORY = 32 << 20, BLOCK_TOKENS = 4096 };

// The tokens of a text: the first in memory, and the rest in an unlinked file.
typedef struct {
    Arena *arena;
    const char *folder;
    int width;
    uint8_t *memory;
    int64_t memory_size;
    FILE *file;
    int64_t file_size;
    void *mapped;
} Store;

static void close_store(void *resource) {
    Store *store = resource;
    if (store->mapped) munmap(store->mapped, store->file_size);
    if (store->file) fclose(store->file);
}

static bool spill_failed(const Store *store, Error *error) {
    return FAIL(error, "cannot keep the tokens in %s: %s; make room there, or run `prepare` first",
                store->folder, strerror(errno));
}

static bool store_tokens(void *context, const uint8_t *tokens, int64_t count, Error *error) {
    Store *store = context;
    int64_t size = count * store->width, kept = min64(size, MOST_IN_MEMORY - store->memory_size);
    if (kept) memcpy(store->memory + store->memory_size, tokens, kept);
    store->memory_size += kept;
    if (kept == size) return true;
    if (!store->file) {
        char *path = path_join(store->arena, store->folder, "phasor-tokens-XXXXXX");
        int descriptor = mkstemp(path);
        if (descriptor < 0 || unlink(path) || !(store->file = fdopen(descriptor, "w+b")))
            return spill_failed(store, error);
    }
    store->file_size += size - kept;
    return (fwrite(tokens + kept, size - kept, 1, store->file) && !fflush(store->file)) ||
           spill_failed(store, error);
}

static bool encode_text(Corpus *corpus, Arena *arena, const CorpusSource *source, Error *error) {
    if (!source->tokenizer) return FAIL_USAGE(error, "text needs a tokenizer; give one with --tokenizer");
    const char *temporary = getenv("TMPDIR");
    if (!temporary || !*temporary) temporary = P_tmpdir;
    int width = token_width(source->tokenizer);
    Store *store = NEW(arena, Store, 1);
    *store = (Store){arena, source->spill_folder ? source->spill_folder : temporary, width,
                     .memory = NEW(arena, uint8_t, MOST_IN_MEMORY)};
    arena_defer(arena, close_store, store);
    TokenStream stream = {source->paths, source->tokenizer, source->threads, store_tokens, store};
    CorpusTotals totals = {0};
    if (!stream_tokens(&totals, &stream, error)) return false;
    corpus->count = totals.tokens;
    int64_t first = store->memory_size / width;
    PUSH(arena, corpus->pieces,
         (CorpusPiece){
             .tokens = store->memory, .start = 0, .count = first, .width = width, .path = "the text"});
    if (!store->file) return true;
    void *mapped = mmap(NULL, store->file_size, PROT_READ, MAP_PRIVATE, fileno(store->file), 0);
    if (mapped == MAP_FAILED) return spill_failed(store, error);
    store->mapped = mapped;
    PUSH(arena, corpus->pieces,
         (CorpusPiece){.tokens = mapped,
                       .start = first,
                       .count = corpus->count - first,
                       .width = width,
                       .path = "the rest of the text"});
    return true;
}

typedef struct {
    Tokenizer marked; // with one more token, to begin documents
    void (*take)(void *context, int32_t token);
    void *context;
} Relay;

static bool relay_tokens(void *context, const uint8_t *tokens, int64_t count, UNUSED Error *error) {
    const Relay *r = context;
    for (int64_t i = 0; i < count; i++) {
        int32_t token =
            token_width(&r->marked) == 2 ? ((const uint16_t *)tokens)[i] : ((const int32_t *)tokens)[i];
        r->take(r->context, token == r->marked.bos ? DOCUMENT_START : token);
    }
    return true;
}

bool corpus_each_token(const CorpusSource *source, void (*take)(void *context, int32_t token), void *context,
                       Error *error) {
    Relay relay = {*source->tokenizer, take, context};
    relay.marked.bos = (int32_t)relay.marked.vocab_size++;
    return stream_tokens(&(CorpusTotals){0},
                         &(TokenStream){source->paths, &relay.marked, source->threads, relay_tokens, &relay},
                         error);
}

static const CorpusPiece *piece_at(const Corpus *corpus, int64_t index) {
    int64_t low = 0, high = corpus->pieces.count;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        if (corpus->pieces.items[middle].start <= index)
            low = middle;
        else
            high = middle;
    }
    return &corpus->pieces.items[low];
}

void corpus_read(const Corpus *corpus, int32_t *out, int64_t start, int64_t count) {
    for (const CorpusPiece *piece = piece_at(corpus, start); count > 0; piece++) {
        int64_t offset = start - piece->start, part = min64(count, piece->count - offset);
        const void *tokens = piece->tokens + offset * piece->width;
        if (piece->width == 4)
            memcpy(out, tokens, part * 4);
        else
#pragma omp simd
            for (int64_t i = 0; i < part; i++) out[i] = ((const uint16_t *)tokens)[i];
        out += part;
        start += part;
        count -= part;
    }
}

// One pass finds the hash, the largest token and the first that is out of range.
static bool check_tokens(Corpus *corpus, int threads, Error *error) {
    if (corpus->count == 0) return FAIL(error, "%s has no tokens; make it again", piece_at(corpus, 0)->path);
    uint32_t limit = corpus->vocab_size ? corpus->vocab_size : MAX_VOCAB_SIZE, largest = 0;
    uint64_t hash = 0;
    int64_t first_bad = INT64_MAX;
#pragma omp parallel for num_threads(threads) reduction(+ : hash) reduction(max : largest) reduction(min : first_bad)
    for (int64_t start = 0; start < corpus->count; start += BLOCK_TOKENS) {
        uint32_t block[BLOCK_TOKENS] = {0};
        int64_t count = min64(BLOCK_TOKENS, corpus->count - start);
        corpus_read(corpus, (int32_t *)block, start, count);
        hash += hash_bytes(start, block, count * 4);
        for (int64_t i = 0; i < count; i++) {
            if (block[i] > largest) largest = block[i];
            if (block[i] >= limit) first_bad = min64(first_bad, start + i);
        }
    }
    corpus->hash = hash;
    if (!corpus->vocab_size) corpus->vocab_size = (int64_t)largest + 1;
    if (first_bad == INT64_MAX) return true;
    int32_t token = 0;
    corpus_read(corpus, &token, first_bad, 1);
    const CorpusPiece *piece = piece_at(corpus, first_bad);
    return FAIL(error,
                "%s: token %u at index %" PRId64 " is outside the vocabulary of %u; use the tokenizer or "
                "--vocab-size that it was made with",
                piece->path, (uint32_t)token, first_bad - piece->start, limit);
}

Corpus *corpus_open(Arena *arena, const CorpusSource *source, Error *error) {
    SCOPED_ARENA(scratch);
    const Tokenizer *tokenizer = source->tokenizer;
    Corpus *corpus = NEW(arena, Corpus, 1);
    corpus->separator = tokenizer ? tokenizer_separator(tokenizer) : -1;
    corpus->vocab_size = source->vocab_size || !tokenizer ? source->vocab_size : tokenizer->vocab_size;
    CorpusKind kind;
    bool opened = corpus_kind(&kind, &scratch, source, error) &&
                  (kind.shards ? shards_open : encode_text)(corpus, arena, source, error) &&
                  check_tokens(corpus, source->threads > 0 ? source->threads : usable_cores(), error);
    return opened ? corpus : NULL;
}
