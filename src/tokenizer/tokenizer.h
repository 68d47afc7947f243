// Text to token ids and back: bytes, the arithmetic alphabet, SentencePiece, and byte-level BPE.
// A tokenizer lives as long as its arena and never changes, so threads may share it.
#pragma once

#include "base/files.h"

enum { MAX_VOCAB_SIZE = 1 << 24 };

typedef LIST(int32_t) Ids;

typedef struct Tokenizer {
    int64_t vocab_size;
    int32_t bos, eos; // -1 if none
    int32_t first;    // what transformers puts before a text, or -1
    struct Vocabulary *vocabulary;
} Tokenizer;

// Ids 0..255 are the bytes; 256, end of text, is both bos and eos.
Tokenizer *tokenizer_bytes(Arena *arena);

// Padding 0, unknown 1, an unused 2, eos 3, the digits 4..13, then + - x = and space.
Tokenizer *tokenizer_arithmetic(Arena *arena);

// A SentencePiece model, a tokenizer.json, or a folder that holds either.
Tokenizer *tokenizer_load(Arena *arena, const char *path, Error *error);
bool tokenizer_in_folder(const char *folder);

// Replaces the folder's tokenizer with this one, in files that transformers opens too.
bool tokenizer_save(const Tokenizer *tokenizer, const char *folder, Error *error);

// The same, but with another `first`, which is a special token or -1.
bool tokenizer_save_with_first(const Tokenizer *tokenizer, int32_t first, const char *folder, Error *error);

typedef struct {
    Strings paths;        // as text_open takes them
    int64_t vocab_size;   // 0 to suit the text; the result is smaller if the text cannot fill it
    double held_out;      // the share of the text, at its end, that training must not see
    int64_t sample_bytes; // the most text to learn from; 0 for 8 MiB
} TokenizerTraining;

// SentencePiece BPE that loses nothing of any text. Unknown is 0, bos 1 and eos 2.
Tokenizer *tokenizer_train(Arena *arena, const TokenizerTraining *training, Error *error);

// Appends the ids of UTF-8 text. No special token is added, and no text becomes one.
bool tokenizer_encode(const Tokenizer *tokenizer, Ids *ids, Arena *arena, const char *text, int64_t size,
                      Error *error);

// The same, except that the names of special tokens, such as <|im_start|>, become those tokens.
bool tokenizer_encode_prompt(const Tokenizer *tokenizer, Ids *ids, Arena *arena, const char *text,
                             int64_t size, Error *error);

// Valid UTF-8, with a NUL after it. Special and unknown ids give nothing, stray bytes give U+FFFD, and an
// unfinished last character is held back: so more ids only ever add to the end.
Bytes tokenizer_decode(const Tokenizer *tokenizer, Arena *arena, const int32_t *ids, int64_t count);

// How many bytes of text the token stands for; 0 for special and unknown ids.
int64_t tokenizer_token_bytes(const Tokenizer *tokenizer, int32_t id);

// The same after saving and loading, and on every machine.
uint64_t tokenizer_hash(const Tokenizer *tokenizer);

// The token that goes before each document: bos, else eos, else -1.
int32_t tokenizer_separator(const Tokenizer *tokenizer);
