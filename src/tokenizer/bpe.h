// Byte-level BPE: text is split into words by patterns, and each word's bytes are merged pair by pair.
#pragma once

#include "tokenizer/vocabulary.h"

typedef struct {
    int32_t left, right, merged;
    int32_t rank; // from 1; lower merges first
} Merge;

typedef struct {
    int32_t byte_ids[256]; // -1 if the byte has no token
    bool drops_unknown;    // such a byte is left out, not refused
    bool whole_words;      // a word that is a token skips the merges
    LIST(void *) patterns; // each splits the results of the one before
    int64_t merge_count;
    int64_t mask;    // of both hash tables
    Merge *merges;   // by pair
    int32_t *tokens; // id + 1, by spelling
} Bpe;

// Becomes the vocabulary's model. `most` bounds the number of tokens and that of merges.
Bpe *bpe_new(Arena *arena, Vocabulary *vocabulary, int64_t most);
void bpe_add_token(Vocabulary *vocabulary, int32_t id, Bytes spelling);

void bpe_add_merge(Vocabulary *vocabulary, int32_t left, int32_t right, int32_t merged);
bool bpe_add_pattern(Vocabulary *vocabulary, Arena *arena, const char *pattern, Error *error);
