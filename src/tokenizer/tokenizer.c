// What all tokenizers share: named tokens, the word cache, and decoding.
#include "tokenizer/tokenizer.h"

#include "base/random.h"
#include "tokenizer/text.h"
#include "tokenizer/vocabulary.h"

#include <inttypes.h>
#include <string.h>
#include <utf8proc.h>

enum {
    MAX_TEXT_BYTES = 1 << 30,
    MAX_UNUSED_IDS = 1 << 16,
    MAX_NAMED_TOKENS = 1 << 16,
    MAX_NAME_BYTES = 1024
};

Tokenizer *tokenizer_new(Arena *arena, int64_t vocab_size, int64_t tokens, Error *error) {
    if (vocab_size < 1 || vocab_size > min64(MAX_VOCAB_SIZE, tokens + MAX_UNUSED_IDS)) {
        error_set(
            error, false,
            "token ids must be whole numbers below %d that leave at most %d unused; get the files again",
            MAX_VOCAB_SIZE, MAX_UNUSED_IDS);
        return NULL;
    }
    Tokenizer *tokenizer = NEW(arena, Tokenizer, 1);
    *tokenizer = (Tokenizer){vocab_size, -1, -1, -1, NEW(arena, Vocabulary, 1)};
    tokenizer->vocabulary->spellings = NEW(arena, Bytes, vocab_size);
    PUSH(arena, tokenizer->vocabulary->names, (NameNode){0});
    return tokenizer;
}

void vocabulary_join(Vocabulary *vocabulary, Bytes spelling) {
    for (int64_t i = 1; i < spelling.size; i++)
        vocabulary->joined[spelling.data[i - 1]][spelling.data[i]] = true;
}

static int32_t next_node(const Vocabulary *vocabulary, int32_t node, uint8_t byte) {
    const NameNode *nodes = vocabulary->names.items;
    for (node = nodes[node].child; node && nodes[node].byte != byte;) node = nodes[node].sibling;
    return node;
}

static NameNode *add_nodes(Vocabulary *vocabulary, Arena *arena, Bytes name) {
    NameNode *nodes = RESERVE(arena, vocabulary->names, name.size);
    int32_t node = 0;
    for (int32_t i = 0, next; i < name.size; i++, node = next) {
        if ((next = next_node(vocabulary, node, name.data[i]))) continue;
        next = (int32_t)vocabulary->names.count++;
        nodes[next] = (NameNode){.sibling = nodes[node].child, .byte = name.data[i]};
        nodes[node].child = next;
    }
    return nodes + node;
}

bool vocabulary_name(Vocabulary *vocabulary, Arena *arena, NamedToken token, Error *error) {
    if (vocabulary->named.count == MAX_NAMED_TOKENS || token.name.size > MAX_NAME_BYTES)
        return FAIL(
            error,
            "added and special tokens are over the limit of %d, or of %d bytes each; use another tokenizer",
            MAX_NAMED_TOKENS, MAX_NAME_BYTES);
    PUSH(arena, vocabulary->named, token);
    NameNode *end = add_nodes(vocabulary, arena, token.name);
    for (int all = token.special; all < 2; all++)
        if (!end->token[all]) end->token[all] = (int32_t)vocabulary->named.count;
    vocabulary->starts_name[token.special][token.name.data[0]] = true;
    vocabulary->spellings[token.id] = token.special ? (Bytes){0} : token.name;
    vocabulary_join(vocabulary, vocabulary->spellings[token.id]);
    return true;
}

int32_t vocabulary_role(const Vocabulary *vocabulary, const json_t *token) {
    const char *name = json_string_value(json_is_object(token) ? json_member(token, "content") : token);
    for (int64_t i = 0; name && i < vocabulary->named.count; i++)
        if (strcmp((const char *)vocabulary->named.items[i].name.data, name) == 0)
            return vocabulary->named.items[i].id;
    return -1;
}

// One cache line. A word replaces whichever had its slot.
typedef struct CachedWord {
    uint8_t size, count;
    char text[22];
    int32_t ids[10];
} CachedWord;

void encoder_add_cache(Encoder *encoder, Arena *arena, int64_t text_size) {
    encoder->cache_size = 1;
    while (encoder->cache_size < min64(text_size / 8, 1 << 17)) encoder->cache_size *= 2;
    encoder->cache = NEW(arena, CachedWord, encoder->cache_size);
}

bool encode_cached(Encoder *encoder, EncodeWord *encode, const char *word, int64_t size) {
    if (size > COUNT(encoder->cache->text)) return encode(encoder, word, size);
    CachedWord *slot = &encoder->cache[hash_bytes(0, word, size) & (encoder->cache_size - 1)];
    Ids *ids = encoder->ids;
    if (slot->size == size && memcmp(slot->text, word, size) == 0) {
        RESERVE(encoder->arena, *ids, COUNT(slot->ids));
        memcpy(ids->items + ids->count, slot->ids, sizeof slot->ids);
        ids->count += slot->count;
        return true;
    }
    int64_t start = ids->count;
    if (!encode(encoder, word, size)) return false;
    if (ids->count - start > COUNT(slot->ids)) return true;
    *slot = (CachedWord){.size = size, .count = ids->count - start};
    memcpy(slot->text, word, size);
    for (int i = 0; i < slot->count; i++) slot->ids[i] = ids->items[start + i];
    return true;
}

static const NamedToken *longest_name(const Vocabulary *vocabulary, const char *text, int64_t size,
                                      bool special_too) {
    uint8_t first = text[0];
    if (!vocabulary->starts_name[false][first] && !vocabulary->starts_name[special_too][first]) return NULL;
    const NamedToken *best = NULL;
    for (int32_t i = 0, node = 0; i < size && (node = next_node(vocabulary, node, text[i])); i++) {
        int32_t token = vocabulary->names.items[node].token[special_too];
        if (token) best = &vocabulary->named.items[token - 1];
    }
    return best;
}

static bool encode_around_names(Encoder *encoder, const char *text, int64_t size, bool starts_document,
                                const Tokenizer *prompted) {
    const Vocabulary *vocabulary = encoder->vocabulary;
    int64_t start = 0;
    for (int64_t at = 0; at < size; at++) {
        const NamedToken *token = longest_name(vocabulary, text + at, size - at, prompted);
        if (!token) continue;
        if (at > start && !vocabulary->encode(encoder, text + start, at - start, starts_document))
            return false;
        PUSH(encoder->arena, *encoder->ids, token->id);
        starts_document = prompted && token->id == prompted->bos;
        start = at + token->name.size;
        at = start - 1;
    }
    return start == size || vocabulary->encode(encoder, text + start, size - start, starts_document);
}

bool encode_span(Encoder *encoder, const char *text, int64_t size, bool starts_document) {
    return encode_around_names(encoder, text, size, starts_document, NULL);
}

static bool encode_checked(Encoder encoder, const char *text, int64_t size, const Tokenizer *prompted) {
    if (size > MAX_TEXT_BYTES) return FAIL(encoder.error, "the text is over 1 GiB; use `prepare` for it");
    int64_t valid = utf8_valid_prefix(text, size);
    if (valid < size)
        return FAIL(encoder.error, "byte %" PRId64 " of the text is not UTF-8; convert it with iconv",
                    valid + 1);
    SCOPED_ARENA(scratch);
    encoder_add_cache(&encoder, &scratch, size);
    return encode_around_names(&encoder, text, size, true, prompted);
}

bool tokenizer_encode(const Tokenizer *tokenizer, Ids *ids, Arena *arena, const char *text, int64_t size,
                      Error *error) {
    return encode_checked((Encoder){tokenizer->vocabulary, arena, ids, .error = error}, text, size, NULL);
}

bool tokenizer_encode_prompt(const Tokenizer *tokenizer, Ids *ids, Arena *arena, const char *text,
                             int64_t size, Error *error) {
    return encode_checked((Encoder){tokenizer->vocabulary, arena, ids, .error = error}, text, size,
                          tokenizer);
}

int64_t tokenizer_token_bytes(const Tokenizer *tokenizer, int32_t id) {
    return id >= 0 && id < tokenizer->vocab_size ? tokenizer->vocabulary->spellings[id].size : 0;
}

static bool is_unfinished_character(const char *text, int64_t size) {
    for (int64_t i = 1; i < size; i++)
        if (!utf8_continues(text[i])) return false;
    return size < utf8proc_utf8class[(uint8_t)text[0]];
}

static Bytes as_valid_utf8(Arena *arena, const char *text, int64_t size) {
    char *valid = NEW(arena, char, 3 * size + 1), *end = valid;
    for (int64_t at = 0;; at++) {
        int64_t length = utf8_valid_prefix(text + at, size - at);
        end = mempcpy(end, text + at, length);
        at += length;
        if (at == size || is_unfinished_character(text + at, size - at)) break;
        end = stpcpy(end, "\xef\xbf\xbd");
    }
    return (Bytes){(uint8_t *)valid, end - valid};
}

Bytes tokenizer_decode(const Tokenizer *tokenizer, Arena *arena, const int32_t *ids, int64_t count) {
    SCOPED_ARENA(scratch);
    int64_t size = 0;
    for (int64_t i = 0; i < count; i++) size += tokenizer_token_bytes(tokenizer, ids[i]);
    char *text = NEW(&scratch, char, size), *end = text;
    for (int64_t i = 0; i < count; i++) {
        if (!tokenizer_token_bytes(tokenizer, ids[i])) continue;
        Bytes spelling = tokenizer->vocabulary->spellings[ids[i]];
        bool added = tokenizer->vocabulary->adds_space && spelling.data[0] == ' ' &&
                     (i == 0 || ids[i - 1] == tokenizer->bos);
        end = mempcpy(end, spelling.data + added, spelling.size - added);
    }
    return as_valid_utf8(arena, text, end - text);
}

uint64_t tokenizer_hash(const Tokenizer *tokenizer) {
    const Vocabulary *vocabulary = tokenizer->vocabulary;
    uint64_t hash = hash_bytes(vocabulary->hash, (int32_t[]){tokenizer->bos, tokenizer->eos}, 8);
    for (int64_t id = 0; id < tokenizer->vocab_size; id++)
        hash = hash_bytes(hash, vocabulary->spellings[id].data, vocabulary->spellings[id].size);
    return hash;
}

int32_t tokenizer_separator(const Tokenizer *tokenizer) {
    return tokenizer->bos >= 0 ? tokenizer->bos : tokenizer->eos;
}
