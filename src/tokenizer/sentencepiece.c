// SentencePiece models as tokenizers. The library gets one word at a time: that is faster, and can be cached.
#include "base/random.h"
#include "tokenizer/spm.h"
#include "tokenizer/text.h"
#include "tokenizer/vocabulary.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char SPACE_MARK[] = "\xe2\x96\x81"; // U+2581, a space within a piece

typedef struct {
    Spm *whole, *bare; // the model as it is, and with no space added before the text
    bool lossless;     // it neither normalises text nor drops any
    bool has_space;    // a piece for one space
    int byte_pieces;
    int32_t byte_ids[256];
} Model;

static void take_id(void *context, int32_t id) {
    Encoder *encoder = context;
    PUSH(encoder->arena, *encoder->ids, id);
}

static bool encode_with(Encoder *encoder, const Spm *spm, const char *text, int64_t size) {
    return size == 0 || spm_encode(spm, text, size, take_id, encoder) ||
           FAIL(encoder->error, "SentencePiece cannot encode the text; check the model file");
}

// The library would take a literal space mark for a space, and spell a space that has no piece as the mark.
// Both go as their own bytes instead.
static bool encode_lossless_word(Encoder *encoder, const char *word, int64_t size) {
    const Model *model = encoder->vocabulary->model;
    int64_t start = 0;
    for (int64_t at = 0; at < size; at++) {
        bool mark = size - at >= 3 && memcmp(word + at, SPACE_MARK, 3) == 0;
        if (!mark && (word[at] != ' ' || model->has_space)) continue;
        if (!encode_with(encoder, model->bare, word + start, at - start)) return false;
        start = at + (mark ? 3 : 1);
        for (int64_t i = at; i < start; i++) take_id(encoder, model->byte_ids[(uint8_t)word[i]]);
    }
    return encode_with(encoder, model->bare, word + start, size - start);
}

static bool encode_normalised_word(Encoder *encoder, const char *word, int64_t size) {
    return encode_with(encoder, ((const Model *)encoder->vocabulary->model)->whole, word, size);
}

// No piece can span two bytes that no piece holds. A normalising model is cut only at a lone space, which
// it then adds back.
static bool can_cut(const Vocabulary *vocabulary, const char *text, int64_t at, int64_t size) {
    const uint8_t *next = (const uint8_t *)text + at;
    if (vocabulary->joined[next[-1]][next[0]]) return false;
    return ((const Model *)vocabulary->model)->lossless ||
           (vocabulary->adds_space && next[0] == ' ' && at + 1 < size && isalnum(next[-1]) &&
            isalnum(next[1]));
}

static bool encode_word(Encoder *encoder, const char *word, int64_t size, bool starts_document) {
    const Vocabulary *vocabulary = encoder->vocabulary;
    if (!((const Model *)vocabulary->model)->lossless) {
        bool cut_space = !starts_document && vocabulary->adds_space && word[0] == ' ';
        return encode_cached(encoder, encode_normalised_word, word + cut_space, size - cut_space);
    }
    if (!starts_document || !vocabulary->adds_space)
        return encode_cached(encoder, encode_lossless_word, word, size);
    SCOPED_ARENA(scratch);
    char *spaced = NEW(&scratch, char, size + 1);
    spaced[0] = ' ';
    memcpy(spaced + 1, word, size);
    return encode_cached(encoder, encode_lossless_word, spaced, size + 1);
}

static bool encode(Encoder *encoder, const char *text, int64_t size, bool starts_document) {
    for (int64_t start = 0, at = 1; at <= size; at++) {
        if (at < size && (utf8_continues(text[at]) || !can_cut(encoder->vocabulary, text, at, size)))
            continue;
        if (!encode_word(encoder, text + start, at - start, starts_document && start == 0)) return false;
        start = at;
    }
    return true;
}

static bool read_pieces(Tokenizer *tokenizer, Model *model, Arena *arena, Error *error) {
    Vocabulary *vocabulary = tokenizer->vocabulary;
    for (int32_t id = 0, count = spm_ids(model->whole).count; id < count; id++) {
        Piece piece = spm_piece(model->whole, id);
        if (utf8_valid_prefix(piece.name, piece.size) < piece.size)
            return FAIL(error, "piece %d is not UTF-8; get the file again", id);
        if (piece.kind == PIECE_SPECIAL) {
            NamedToken named = {{(const uint8_t *)piece.name, piece.size}, id, true};
            if (!vocabulary_name(vocabulary, arena, named, error)) return false;
            continue;
        }
        uint8_t *text = NEW(arena, uint8_t, piece.size);
        int64_t size = 0;
        if (piece.kind == PIECE_BYTE) { // named <0xNN>
            text[size++] = strtol(piece.name + 1, NULL, 16);
            model->byte_ids[text[0]] = id;
            model->byte_pieces++;
        } else {
            for (int64_t i = 0; i < piece.size; i++) {
                bool mark = strncmp(piece.name + i, SPACE_MARK, 3) == 0;
                text[size++] = mark ? ' ' : piece.name[i];
                if (mark) i += 2;
            }
            model->has_space |= size == 1 && text[0] == ' ';
        }
        vocabulary->spellings[id] = (Bytes){text, size};
        vocabulary_join(vocabulary, vocabulary->spellings[id]);
    }
    return true;
}

// The library's headers hide a model's settings, so they are found by what they do.
static bool find_settings(Tokenizer *tokenizer, Model *model, Error *error) {
    static const char SAMPLE[] = "  A\t\r\n\x01 \uFB01\u2026\uFF21e\u0301  ";
    SCOPED_ARENA(arena);
    Vocabulary *vocabulary = tokenizer->vocabulary;
    Ids ids = {0};
    Encoder encoder = {vocabulary, &arena, &ids, .error = error};
    if (!encode_with(&encoder, model->bare, "a", 1)) return false;
    int64_t bare = ids.count;
    if (!encode_with(&encoder, model->whole, "a", 1)) return false;
    Bytes twice = tokenizer_decode(tokenizer, &arena, ids.items, ids.count);
    if (path_has_ending((const char *)twice.data, " "))
        return FAIL(error, "treat_whitespace_as_suffix is not supported; use another tokenizer");
    vocabulary->adds_space = ids.count != 2 * bare || (bare && ids.items[0] != ids.items[bare]);
    model->lossless = model->byte_pieces == 256;
    ids.count = 0;
    if (!tokenizer_encode(tokenizer, &ids, &arena, SAMPLE, sizeof SAMPLE - 1, error)) return false;
    model->lossless &=
        !strcmp(SAMPLE, (const char *)tokenizer_decode(tokenizer, &arena, ids.items, ids.count).data);
    return true;
}

static json_t *transformers_config(const Tokenizer *tokenizer, const Model *model) {
    SpmIds ids = spm_ids(model->whole);
    const char *bos = ids.bos < 0 ? NULL : spm_piece(model->whole, ids.bos).name;
    const char *eos = ids.eos < 0 ? NULL : spm_piece(model->whole, ids.eos).name;
    return json_pack("{ss* ss ss? ss? ss sb sb sb sb sb}", "special_tokens_pattern",
                     model->lossless ? NULL
                     : bos           ? "bos"
                                     : "none",
                     "tokenizer_class", model->lossless ? "LlamaTokenizer" : "SentencePieceBackend",
                     "bos_token", bos, "eos_token", eos, "unk_token",
                     spm_piece(model->whole, ids.unknown).name, "add_bos_token", bos != NULL,
                     "add_prefix_space", tokenizer->vocabulary->adds_space, "legacy", !model->lossless,
                     "split_special_tokens", true, "clean_up_tokenization_spaces", false);
}

// A fine-tuned model may add tokens after the pieces, such as those of its chat format.
static int32_t added_id(const char *key) {
    return (int32_t)clamp64(strtoll(key, NULL, 10), 0, MAX_VOCAB_SIZE);
}

static bool read_config(Tokenizer *tokenizer, Arena *arena, int32_t pieces, Error *error) {
    Vocabulary *vocabulary = tokenizer->vocabulary;
    const json_t *config = vocabulary->config;
    const char *key;
    json_t *token;
    json_object_foreach (json_member(config, "added_tokens_decoder"), key, token) {
        const char *name = json_string_value(json_member(token, "content"));
        if (added_id(key) < pieces || !name || !*name) continue;
        NamedToken named = {{(const uint8_t *)name, (int64_t)strlen(name)},
                            added_id(key),
                            json_is_true(json_member(token, "special"))};
        if (!vocabulary_name(vocabulary, arena, named, error)) return false;
    }
    const json_t *bos = json_member(config, "bos_token"), *space = json_member(config, "add_prefix_space");
    if (!json_is_false(json_member(config, "add_bos_token")))
        tokenizer->first = bos ? vocabulary_role(vocabulary, bos) : tokenizer->bos;
    return !space || json_is_true(space) == vocabulary->adds_space ||
           FAIL(error,
                "add_prefix_space in tokenizer_config.json contradicts this model; remove that setting");
}

Tokenizer *sentencepiece_tokenizer(Arena *arena, Bytes file, json_t *config, Error *error) {
    // A later field of a protocol buffer overrides an earlier: normalizer_spec { add_dummy_prefix: false }.
    static const uint8_t NO_PREFIX[] = {0x1a, 0x02, 0x18, 0x00};
    uint8_t *copy = NEW(arena, uint8_t, file.size + sizeof NO_PREFIX);
    memcpy(mempcpy(copy, file.data, file.size), NO_PREFIX, sizeof NO_PREFIX);
    Model *model = NEW(arena, Model, 1);
    arena_defer(arena, spm_free, model->whole = spm_load(copy, file.size));
    arena_defer(arena, spm_free, model->bare = spm_load(copy, file.size + COUNT(NO_PREFIX)));
    if (!model->whole || !model->bare) {
        error_set(error, false,
                  "not a whole SentencePiece model, or a piece is over the limit of %d bytes; give a .model "
                  "file or a tokenizer.json",
                  SPM_MAX_PIECE_BYTES);
        return NULL;
    }
    SpmIds ids = spm_ids(model->whole);
    int64_t count = ids.count;
    const char *key;
    json_t *added = json_member(config, "added_tokens_decoder"), *token;
    json_object_foreach (added, key, token) count = max64(count, added_id(key) + 1);
    Tokenizer *tokenizer = tokenizer_new(arena, count, ids.count + (int64_t)json_object_size(added), error);
    if (!tokenizer) return NULL;
    tokenizer->bos = ids.bos;
    tokenizer->eos = ids.eos;
    Vocabulary *vocabulary = tokenizer->vocabulary;
    vocabulary->model = model;
    vocabulary->encode = encode;
    vocabulary->can_cut = can_cut;
    vocabulary->files[FILE_MODEL] = (Bytes){copy, file.size};
    vocabulary->hash = hash_bytes(0, copy, file.size);
    if (!read_pieces(tokenizer, model, arena, error) || !find_settings(tokenizer, model, error)) return NULL;
    vocabulary->config = config ? config : json_keep(arena, transformers_config(tokenizer, model));
    return read_config(tokenizer, arena, ids.count, error) ? tokenizer : NULL;
}
