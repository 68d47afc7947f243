// Reads byte-level BPE from a tokenizer.json. The byte and arithmetic tokenizers are two such files.
#include "tokenizer/bpe.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { BYTE_CHARACTERS = 256 + 68 };

static const char GPT2_PATTERN[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
static const char END_OF_TEXT[] = "<|endoftext|>";

// The file spells each byte as a visible character: itself, or else the next unused one from U+0100.
static int32_t character_of_byte(int byte) {
    if (byte <= ' ') return 256 + byte;
    if (byte >= 127 && byte <= 160) return 256 + 33 + byte - 127;
    return byte == 173 ? 256 + 67 : byte;
}

typedef struct {
    Arena *arena;
    Tokenizer *tokenizer;
    const json_t *vocab;
    int byte_of[BYTE_CHARACTERS]; // -1 for a character that spells no byte
    bool byte_level;
    Error *error;
} Loader;

static const char *text_of(const json_t *value) {
    return json_is_string(value) ? json_string_value(value) : "";
}
static bool member_is(const json_t *object, const char *key, const char *text) {
    return strcmp(text_of(json_object_get(object, key)), text) == 0;
}

static bool refuse(const char *setting, const json_t *value, Error *error) {
    const json_t *type = json_object_get(value, "type");
    char *shown = json_dumps(type ? type : value, JSON_ENCODE_ANY);
    error_set(error, false,
              "%s %.80s is not supported; Phasor reads byte-level BPE and SentencePiece .model files",
              setting, shown ? shown : "null");
    free(shown);
    return false;
}

// Each of the NULL-terminated settings must be absent, null, false, zero or empty.
static bool check_unset(const json_t *object, const char *const *keys, Error *error) {
    for (; *keys; keys++) {
        const json_t *value = json_member(object, *keys);
        if (json_is_true(value) || json_is_object(value) || json_number_value(value) != 0 || *text_of(value))
            return refuse(*keys, value, error);
    }
    return true;
}
#define UNSET(object, error, ...) check_unset(object, (const char *const[]){__VA_ARGS__, NULL}, error)

static bool read_pre_tokenizer(Loader *loader, const json_t *step) {
    Error *error = loader->error;
    const char *pattern;
    if (member_is(step, "type", "Sequence")) {
        const json_t *steps = json_object_get(step, "pretokenizers");
        for (size_t i = 0; i < json_array_size(steps); i++)
            if (!read_pre_tokenizer(loader, json_array_get(steps, i))) return false;
        return true;
    }
    if (loader->byte_level) return refuse("after ByteLevel, pre_tokenizer", step, error);
    if (member_is(step, "type", "ByteLevel")) {
        loader->byte_level = true;
        if (!UNSET(step, error, "add_prefix_space")) return false;
        if (json_is_false(json_object_get(step, "use_regex"))) return true;
        pattern = GPT2_PATTERN;
    } else if (member_is(step, "type", "Digits")) {
        pattern = json_is_true(json_object_get(step, "individual_digits")) ? "\\p{N}" : "\\p{N}+";
    } else if (member_is(step, "type", "Split")) {
        if (!UNSET(step, error, "invert")) return false;
        if (!member_is(step, "behavior", "Isolated"))
            return refuse("behavior", json_member(step, "behavior"), error);
        pattern = text_of(json_object_get(json_member(step, "pattern"), "Regex"));
        if (!*pattern) return refuse("pattern", json_member(step, "pattern"), error);
    } else {
        return refuse("pre_tokenizer", step, error);
    }
    return bpe_add_pattern(loader->tokenizer->vocabulary, loader->arena, pattern, error);
}

static int32_t id_of(const json_t *value) {
    json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
    return id >= 0 && id < MAX_VOCAB_SIZE ? (int32_t)id : -1;
}

// A name with other characters can only be an added token's, so it is kept as it is.
static Bytes spelling_of(const Loader *loader, const char *name) {
    uint8_t *bytes = (uint8_t *)arena_format(loader->arena, "%s", name);
    int64_t size = 0;
    for (const uint8_t *at = (const uint8_t *)name; *at;) {
        int32_t character;
        at += utf8proc_iterate(at, -1, &character);
        if (character >= BYTE_CHARACTERS || loader->byte_of[character] < 0)
            return (Bytes){memcpy(bytes, name, strlen(name) + 1), (int64_t)strlen(name)};
        bytes[size++] = loader->byte_of[character];
    }
    return (Bytes){bytes, size};
}

// A merge is "left right" or ["left", "right"].
static bool read_merge(Loader *loader, const json_t *merge) {
    SCOPED_ARENA(scratch);
    const char *left = text_of(json_array_get(merge, 0)), *right = text_of(json_array_get(merge, 1));
    const char *space = strchr(text_of(merge), ' ');
    if (space) {
        left = arena_format(&scratch, "%.*s", (int)(space - text_of(merge)), text_of(merge));
        right = space + 1;
    }
    const char *names[] = {left, right, arena_format(&scratch, "%s%s", left, right)};
    int32_t ids[3];
    for (int i = 0; i < 3; i++)
        if ((ids[i] = id_of(json_object_get(loader->vocab, names[i]))) < 0)
            return FAIL(loader->error, "a merge needs \"%.80s\", which is not in vocab; get the file again",
                        names[i]);
    bpe_add_merge(loader->tokenizer->vocabulary, ids[0], ids[1], ids[2]);
    return true;
}

static bool read_added_token(Loader *loader, const json_t *token) {
    const char *name = arena_format(loader->arena, "%s", text_of(json_object_get(token, "content")));
    if (!*name) return FAIL(loader->error, "an added token has no content; get the file again");
    NamedToken named = {{(const uint8_t *)name, (int64_t)strlen(name)},
                        id_of(json_object_get(token, "id")),
                        json_is_true(json_object_get(token, "special"))};
    return vocabulary_name(loader->tokenizer->vocabulary, loader->arena, named, loader->error) &&
           UNSET(token, loader->error, "single_word", "lstrip", "rstrip");
}

// The token that tokenizer_config.json names for a role. GPT-2's names none, and means end of text.
static int32_t read_role(Vocabulary *vocabulary, const char *role) {
    SCOPED_ARENA(scratch);
    json_t *named = json_object_get(vocabulary->config, role),
           *token = named ? named : json_keep(&scratch, json_string(END_OF_TEXT));
    int32_t id = vocabulary_role(vocabulary, token);
    if (id >= 0 && !named) json_object_set(vocabulary->config, role, token);
    return id;
}

// The largest id plus one, or 0 if an id is out of range.
static int64_t count_ids(json_t *vocab, const json_t *added) {
    int32_t lowest = 0, highest = -1;
    void *entry = json_object_iter(vocab);
    for (size_t i = 0; entry || i < json_array_size(added);) {
        int32_t id =
            id_of(entry ? json_object_iter_value(entry) : json_object_get(json_array_get(added, i++), "id"));
        entry = json_object_iter_next(vocab, entry);
        lowest = min64(lowest, id);
        highest = max64(highest, id);
    }
    return lowest < 0 ? 0 : highest + 1;
}

static bool read_file(Loader *loader, const json_t *file) {
    Error *error = loader->error;
    const json_t *model = json_member(file, "model"), *added = json_member(file, "added_tokens");
    const json_t *merges = json_member(model, "merges");
    json_t *vocab = json_member(model, "vocab"), *id;
    if (!json_is_array(merges) || !json_is_object(vocab)) return refuse("model", model, error);
    if (!UNSET(file, error, "normalizer") ||
        !UNSET(model, error, "byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix"))
        return false;
    loader->vocab = vocab;
    loader->tokenizer = tokenizer_new(loader->arena, count_ids(vocab, added),
                                      (int64_t)(json_object_size(vocab) + json_array_size(added)), error);
    if (!loader->tokenizer) return false;
    Vocabulary *vocabulary = loader->tokenizer->vocabulary;
    Bpe *bpe = bpe_new(loader->arena, vocabulary, max64(json_object_size(vocab), json_array_size(merges)));
    bpe->drops_unknown = !json_member(model, "unk_token");
    vocabulary->hash = bpe->whole_words = json_is_true(json_member(model, "ignore_merges"));
    if (!read_pre_tokenizer(loader, json_member(file, "pre_tokenizer"))) return false;
    if (!loader->byte_level)
        return refuse("without ByteLevel, pre_tokenizer", json_member(file, "pre_tokenizer"), error);
    const char *name;
    json_object_foreach (vocab, name, id)
        if (*name) bpe_add_token(vocabulary, id_of(id), spelling_of(loader, name));
    for (size_t i = 0; i < json_array_size(merges); i++)
        if (!read_merge(loader, json_array_get(merges, i))) return false;
    for (size_t i = 0; i < json_array_size(added); i++)
        if (!read_added_token(loader, json_array_get(added, i))) return false;
    return true;
}

Tokenizer *json_tokenizer(Arena *arena, const json_t *file, json_t *config, Error *error) {
    Loader loader = {.arena = arena, .error = error};
    memset(loader.byte_of, -1, sizeof loader.byte_of);
    for (int byte = 0; byte < 256; byte++) loader.byte_of[character_of_byte(byte)] = byte;
    if (!read_file(&loader, file)) return NULL;
    Vocabulary *vocabulary = loader.tokenizer->vocabulary;
    vocabulary->config = config;
    // This class takes the file as it is; others rebuild parts of it.
    json_object_set_new(config, "tokenizer_class", json_string("PreTrainedTokenizerFast"));
    loader.tokenizer->bos = read_role(vocabulary, "bos_token");
    loader.tokenizer->eos = read_role(vocabulary, "eos_token");
    return loader.tokenizer;
}

// One token a byte, and no merges.
typedef struct {
    const char *bytes;
    int byte_count, first_byte_id;
    const char *specials[4], *unknown, *bos, *eos;
    int first_special_id;
} Alphabet;

static Tokenizer *alphabet_tokenizer(Arena *arena, const Alphabet *alphabet) {
    json_t *vocab = json_object(), *added = json_array();
    for (int i = 0; i < alphabet->byte_count; i++) {
        uint8_t name[5] = {0};
        utf8proc_encode_char(character_of_byte(alphabet->bytes ? alphabet->bytes[i] : i), name);
        json_object_set_new(vocab, (char *)name, json_integer(alphabet->first_byte_id + i));
    }
    for (int i = 0; i < COUNT(alphabet->specials) && alphabet->specials[i]; i++) {
        int id = alphabet->first_special_id + i;
        json_object_set_new(vocab, alphabet->specials[i], json_integer(id));
        json_array_append_new(added, json_pack("{si ss sb sb sb sb sb}", "id", id, "content",
                                               alphabet->specials[i], "special", true, "single_word", false,
                                               "lstrip", false, "rstrip", false, "normalized", false));
    }
    json_t *byte_level = json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false,
                                   "trim_offsets", false, "use_regex", false);
    json_t *model =
        json_pack("{ss ss? so s[]}", "type", "BPE", "unk_token", alphabet->unknown, "vocab", vocab, "merges");
    json_t *file =
        json_keep(arena, json_pack("{ss so sO so so}", "version", "1.0", "added_tokens", added,
                                   "pre_tokenizer", byte_level, "decoder", byte_level, "model", model));
    json_t *config = json_pack("{ss? ss sb sb}", "bos_token", alphabet->bos, "eos_token", alphabet->eos,
                               "split_special_tokens", true, "clean_up_tokenization_spaces", false);
    Error error;
    Tokenizer *tokenizer = json_tokenizer(arena, file, json_keep(arena, config), &error);
    char *text = json_dumps(file, JSON_INDENT(1));
    assert(tokenizer);
    arena_defer(arena, free, text);
    tokenizer->vocabulary->files[FILE_JSON] = (Bytes){(uint8_t *)text, (int64_t)strlen(text)};
    return tokenizer;
}

Tokenizer *tokenizer_bytes(Arena *arena) {
    return alphabet_tokenizer(arena, &(Alphabet){.byte_count = 256,
                                                 .specials = {END_OF_TEXT},
                                                 .first_special_id = 256,
                                                 .bos = END_OF_TEXT,
                                                 .eos = END_OF_TEXT});
}

Tokenizer *tokenizer_arithmetic(Arena *arena) {
    return alphabet_tokenizer(arena, &(Alphabet){.bytes = "0123456789+-x= ",
                                                 .byte_count = 15,
                                                 .first_byte_id = 4,
                                                 .specials = {"<pad>", "<unk>", "<s>", "</s>"},
                                                 .unknown = "<unk>",
                                                 .eos = "</s>"});
}
