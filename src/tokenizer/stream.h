// Private to this folder: encodes any amount of text on many threads, in bounded memory.
#pragma once

#include "tokenizer/corpus.h"

typedef struct {
    Strings paths;
    const Tokenizer *tokenizer;
    int threads;
    // Gets the tokens in order, each token_width bytes wide.
    bool (*take)(void *context, const uint8_t *tokens, int64_t count, Error *error);
    void *context;
} TokenStream;

static inline int token_width(const Tokenizer *tokenizer) { return tokenizer->vocab_size <= 1 << 16 ? 2 : 4; }

// Keeps the totals of documents, text and tokens up to date as it goes.
bool stream_tokens(CorpusTotals *totals, const TokenStream *stream, Error *error);
