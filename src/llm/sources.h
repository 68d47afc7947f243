// Examples for language models.
#pragma once

#include "nn/source.h"
#include "tokenizer/corpus.h"

// continuation.c

// Appends the ids of text that follows other text, so that no space is added before it.
bool encode_continuation(const Tokenizer *tokenizer, Ids *ids, Arena *arena, const char *text, int64_t size,
                         Error *error);
void ids_append(Ids *ids, Arena *arena, const int32_t *tokens, int64_t count);

// windows.c

// Windows of `length` inputs over tokens start..end-1 of a corpus.
typedef struct {
    const Corpus *corpus;
    int64_t start, end, length;
    bool shuffled; // for training: each pass has its own order, and its own cuts
    uint64_t seed;
    int64_t stride;      // if not shuffled: between windows, each scoring only what is new; 0 for `length`
    bool mask_documents; // no token attends to an earlier document
    const Tokenizer *tokenizer;                     // to count bytes with; may be NULL
    void (*progress)(int64_t length, double share); // of a pass, before each batch; may be NULL
} Windows;

Source *windows_source(Arena *arena, const Windows *windows);

// addition.c

enum { MAX_DIGITS = 1000 };

// "891+27=072" and EOS, least significant digit first, with the loss on what follows "=".
typedef struct {
    int64_t least[2], most[2]; // digits of each operand
    Random key;
} Additions;

static inline int64_t addition_length(int64_t digits) { return 3 * digits + 3; }

Source *addition_source(Arena *arena, const Additions *additions);
