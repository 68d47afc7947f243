// Private to this folder: what each kind of tokenizer fills in, and the state of one encoding thread.
#pragma once

#include "base/json.h"
#include "tokenizer/tokenizer.h"

typedef struct Vocabulary Vocabulary;

typedef struct {
    const Vocabulary *vocabulary;
    Arena *arena; // of `ids`
    Ids *ids;
    Error *error;
    struct CachedWord *cache;
    int64_t cache_size;
} Encoder;

// A token found by its name before the rest of the text is split. Special ones, only in prompts.
typedef struct {
    Bytes name;
    int32_t id;
    bool special;
} NamedToken;

// Nodes, and tokens by their place in `named` plus one. 0 is none.
typedef struct {
    int32_t child, sibling;
    int32_t token[2]; // the first whose name ends here: of the ordinary ones, and of all
    uint8_t byte;
} NameNode;

// A folder with both of the first two is read from the first: the second was converted from it.
enum { FILE_MODEL, FILE_JSON, FILE_SPECIAL_TOKENS, FILE_ADDED_TOKENS, FILE_CHAT_TEMPLATE, TOKENIZER_FILES };

struct Vocabulary {
    Bytes *spellings; // [vocab_size]: the text of each token; empty for special ones
    LIST(NamedToken) named;
    LIST(NameNode) names;     // a trie of them, whose root is node 0
    bool starts_name[2][256]; // [special][first byte]
    bool joined[256][256];    // [a][b]: some token has byte b after byte a
    bool adds_space;          // a document is encoded with a space before it
    uint64_t hash;

    Bytes files[TOKENIZER_FILES]; // what tokenizer_save writes; without data if absent
    json_t *config;

    void *model;
    bool (*encode)(Encoder *encoder, const char *text, int64_t size, bool starts_document);
    // Whether the two sides of a boundary between characters encode apart as they do together.
    bool (*can_cut)(const Vocabulary *vocabulary, const char *text, int64_t at, int64_t size);
};

// Both fail past the limits. `tokens` is how many the file lists.
Tokenizer *tokenizer_new(Arena *arena, int64_t vocab_size, int64_t tokens, Error *error);
bool vocabulary_name(Vocabulary *vocabulary, Arena *arena, NamedToken token, Error *error);

void vocabulary_join(Vocabulary *vocabulary, Bytes spelling);

// The named token that tokenizer_config.json gives for a role, as a string or an object; or -1.
int32_t vocabulary_role(const Vocabulary *vocabulary, const json_t *token);

// `config` is tokenizer_config.json. SentencePiece's may be NULL.
Tokenizer *sentencepiece_tokenizer(Arena *arena, Bytes file, json_t *config, Error *error);
Tokenizer *json_tokenizer(Arena *arena, const json_t *file, json_t *config, Error *error);

// Gives the encoder a cache that suits this much text.
void encoder_add_cache(Encoder *encoder, Arena *arena, int64_t text_size);

// Takes valid UTF-8: a document, or a part of one between cuts.
bool encode_span(Encoder *encoder, const char *text, int64_t size, bool starts_document);

// Calls `encode` unless the cache has the word's ids.
typedef bool EncodeWord(Encoder *encoder, const char *word, int64_t size);
bool encode_cached(Encoder *encoder, EncodeWord *encode, const char *word, int64_t size);
