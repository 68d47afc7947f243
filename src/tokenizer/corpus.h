// A corpus: one read-only stream of tokens, encoded from text or mapped from llm.c shards.
#pragma once

#include "tokenizer/tokenizer.h"

typedef struct {
    Strings paths;              // text, or shards (*.bin), as files or folders
    const Tokenizer *tokenizer; // may be NULL for shards
    int64_t vocab_size;         // every token must be below it; 0 for the tokenizer's, or for no bound
    bool raw_tokens;            // the files are uint16 tokens with no header
    int threads;                // 0 for every usable core
    const char *spill_folder;   // where the tokens of a large text wait, unlinked; NULL for TMPDIR
} CorpusSource;

typedef struct {
    const uint8_t *tokens;
    int64_t start, count; // its place in the stream
    int width;            // bytes a token: 2 or 4
    const char *path;
} CorpusPiece;

typedef struct {
    int64_t count;
    int64_t vocab_size; // the source's, else the tokenizer's or manifest's, else the largest token plus one
    int32_t separator;  // the token before each document; -1 if unknown
    uint64_t hash;
    LIST(CorpusPiece) pieces;
} Corpus;

Corpus *corpus_open(Arena *arena, const CorpusSource *source, Error *error);

// Tokens start..start+count-1, which must lie within the corpus. Thread-safe.
void corpus_read(const Corpus *corpus, int32_t *out, int64_t start, int64_t count);

// Of every token, however they are stored.
static inline uint64_t corpus_hash(const Corpus *corpus) { return corpus->hash; }

// Encodes the source's text in bounded memory, and hands over each token in turn. DOCUMENT_START stands for
// the separator, even where the tokenizer has none.
enum { DOCUMENT_START = -1 };
bool corpus_each_token(const CorpusSource *source, void (*take)(void *context, int32_t token), void *context,
                       Error *error);

typedef struct {
    bool shards;                  // else text
    const char *tokenizer_folder; // the tokenizer stored beside the shards, for tokenizer_load; or NULL
} CorpusKind;

// Looks only at `paths` and `raw_tokens`. Fails on a missing path and on a mix of shards and text.
bool corpus_kind(CorpusKind *kind, Arena *arena, const CorpusSource *source, Error *error);

typedef struct {
    int64_t documents, text_bytes, tokens, shards;
} CorpusTotals;

typedef struct {
    Strings paths; // text
    const Tokenizer *tokenizer;
    const char *folder;
    int64_t shard_tokens;                                        // 0 for 100 million
    int threads;                                                 // 0 for every usable core
    void (*progress)(void *context, const CorpusTotals *so_far); // may be NULL
    void *context;
} CorpusPreparation;

// Writes numbered shards, the tokenizer and, last, shards.json. Never overwrites.
bool corpus_prepare(CorpusTotals *totals, const CorpusPreparation *preparation, Error *error);

// corpus_prepare's check that the folder holds no shards, for callers with slow work to do first.
bool corpus_folder_is_free(const char *folder, Error *error);
