// Tokenizers and token shards.
#include "parsers.h"

#include "tokenizer/corpus.h"
#include "tokenizer/text.h"

static const char TEXT[] = "It's 12345 <s>naïve  A\t▁猫…</s><|end|> [note]ﬁ\r\n\n  the thing <|endoftext|>x";

// A tokenizer that loads must encode to its own ids or say why not, decode to UTF-8, and save as itself.
static bool use_tokenizer(Arena *arena, const char *folder, Error *error) {
    const Tokenizer *tokenizer = tokenizer_load(arena, folder, error);
    if (!tokenizer) return false;
    Bytes text = bytes_of(TEXT);
    file_map(&text, arena, path_join(arena, folder, "text"), error);
    Ids ids = {0};
    tokenizer_encode(tokenizer, &ids, arena, (const char *)text.data, text.size, error);
    tokenizer_encode_prompt(tokenizer, &ids, arena, (const char *)text.data, text.size, error);
    for (int64_t i = 0; i < ids.count; i++) HOLDS(ids.items[i] >= 0 && ids.items[i] < tokenizer->vocab_size);
    HOLDS(max64(tokenizer->first, max64(tokenizer->bos, tokenizer->eos)) < tokenizer->vocab_size);
    for (int32_t id = 0; id < 400; id += 3) PUSH(arena, ids, id);
    text = tokenizer_decode(tokenizer, arena, ids.items, ids.count);
    HOLDS(utf8_valid_prefix((const char *)text.data, text.size) == text.size);

    const char *copy = path_join(arena, folder, ".copy");
    SUCCEEDS(tokenizer_save_with_first(tokenizer, tokenizer->bos, copy, error));
    const Tokenizer *again = tokenizer_load(arena, copy, error);
    SUCCEEDS(again);
    HOLDS(tokenizer_hash(again) == tokenizer_hash(tokenizer));
    return true;
}

static void seed_bpe(Seeds *seeds, Arena *arena) {
    Bytes config = quoted(arena, "{'bos_token': {'content': '<|end|>'}, 'eos_token': '<|endoftext|>'}");
    PUSH(arena, *seeds, (Contents){{fixture(arena, "tokenizer/split.json"), config, bytes_of(TEXT)}});
    PUSH(arena, *seeds, (Contents){{fixture(arena, "tokenizer/digits.json")}});
    static const char *const STEPS[] = {
        "{'type': 'Digits', 'individual_digits': true}",
        "{'type': 'Split', 'behavior': 'Isolated', 'pattern': {'Regex': 't+|\\\\s'}}"};
    for (int i = 0; i < COUNT(STEPS); i++)
        PUSH(arena, *seeds,
             (Contents){
                 {quoted(arena,
                         "{'added_tokens': [{'id': 6, 'content': '<|end|>', 'special': true}, {'id': 7, "
                         "'content': 'in', 'special': false}], 'pre_tokenizer': {'type': 'Sequence', "
                         "'pretokenizers': [%s, {'type': 'ByteLevel', 'use_regex': true}]}, "
                         "'post_processor': {'processors': [{'single': [{'SpecialToken': {'id': "
                         "'<|end|>'}}]}]}, 'model': {'ignore_merges': false, 'vocab': {'t': 0, 'h': 1, "
                         "'e': 2, 'Ġ': 3, 'th': 4, 'the': 5}, 'merges': ['t h', ['th', 'e']]}}",
                         STEPS[i]),
                  config, bytes_of(TEXT)}});
}

#define ROLES "bos_token|eos_token|content|special|id|<s>|</s>|<|é|▁|t|th| |"

const Parser BPE_PARSER = {"bpe",
                           {"tokenizer.json", "tokenizer_config.json", "text"},
                           seed_bpe,
                           use_tokenizer,
                           ROLES
                           "Ġ|Sequence|ByteLevel|Digits|Split|unk_token|normalizer|dropout|lstrip|invert|"
                           "add_prefix_space|(.*)*|(?=.)|(?<=t)|(?R)|\\K|\\X|\\b|.{0,9}|$|*|?|(*ACCEPT)"};

// A normalizer_spec whose table of rules, a double-array trie, turns A into the.
static Bytes normaliser(Arena *arena) {
    static const uint8_t FIELDS[] = {0x1a, 0x8b, 0x08, 0x12, 0x88, 0x08};
    static const uint32_t TABLE[] = {1024, [1] = 1 << 10, [1 + ('A' ^ 1)] = 2 << 10 | 1 << 8 | 'A',
                                     [1 + ('A' ^ 3)] = 1u << 31, [257] = 't' | 'h' << 8 | 'e' << 16};
    return joined(arena, (Bytes){FIELDS, sizeof FIELDS}, (Bytes){(const uint8_t *)TABLE, sizeof TABLE});
}

static void seed_sentencepiece(Seeds *seeds, Arena *arena) {
    Bytes unigram = fixture(arena, "tokenizer/unigram.model"),
          llama = fixture(arena, "tokenizer/llama.model");
    Bytes config = quoted(arena, "{'bos_token': '<s>', 'add_bos_token': true, 'add_prefix_space': true, "
                                 "'added_tokens_decoder': {'1': {'content': '<s>', 'special': true}, '500': "
                                 "{'content': '[note]', 'special': false}, '501': {'content': '<|end|>'}}}");
    PUSH(arena, *seeds, (Contents){{llama, config, bytes_of(TEXT)}});
    PUSH(arena, *seeds, (Contents){{llama}});
    PUSH(arena, *seeds, (Contents){{unigram, config, bytes_of(TEXT)}});
    PUSH(arena, *seeds, (Contents){{joined(arena, unigram, normaliser(arena))}});
    for (int type = 1; type <= 4; type++) // trainer_spec { model_type }: unigram, BPE, words, characters
        PUSH(arena, *seeds,
             (Contents){{joined(arena, unigram, bytes_of(arena_format(arena, "\x12\x02\x18%c", type)))}});
}

const Parser SENTENCEPIECE_PARSER = {"sentencepiece",
                                     {"tokenizer.model", "tokenizer_config.json", "text"},
                                     seed_sentencepiece,
                                     use_tokenizer,
                                     ROLES "<0x41>|<unk>|\x18\x03|\x18\x04|\x18\x05|\x18\x06|-1|502|16777215|"
                                           "99999999999999999999|special_tokens_pattern"};

static Bytes shard(Arena *arena, int32_t magic, int32_t version, int32_t count) {
    int32_t *words = NEW(arena, int32_t, 260);
    memcpy(words, (int32_t[]){magic, version, count}, 12);
    for (int i = 256; i < 260; i++) words[i] = i;
    return (Bytes){(const uint8_t *)words, 260 * sizeof *words};
}

static void seed_shards(Seeds *seeds, Arena *arena) {
    Bytes narrow = shard(arena, 20240520, 1, 8), wide = shard(arena, 20240801, 7, 4);
    Bytes manifest =
        quoted(arena, "{'format_version': 1, 'vocab_size': 300, 'tokenizer_hash': '0', 'shards': "
                      "[{'file': 'a.bin', 'tokens': 8}, {'file': 'b.bin', 'tokens': 4}]}");
    PUSH(arena, *seeds, (Contents){{manifest, narrow, wide}});
    PUSH(arena, *seeds, (Contents){{[1] = narrow}});
    PUSH(arena, *seeds, (Contents){{[1] = wide, narrow}});
    PUSH(arena, *seeds, (Contents){{[1] = bytes_of("bare tokens."), wide}});
}

static bool use_shards(Arena *arena, const char *folder, Error *error) {
    CorpusSource source = {{&folder, 1, 1}, .threads = 1};
    const Corpus *corpus = corpus_open(arena, &source, error);
    source.raw_tokens = true;
    if (!corpus && !(corpus = corpus_open(arena, &source, error))) return false;
    int32_t *tokens = NEW(arena, int32_t, corpus->count);
    corpus_read(corpus, tokens, 0, corpus->count / 2);
    corpus_read(corpus, tokens + corpus->count / 2, corpus->count / 2, corpus->count - corpus->count / 2);
    for (int64_t i = 0; i < corpus->count; i++) HOLDS(tokens[i] >= 0 && tokens[i] < corpus->vocab_size);
    return true;
}

const Parser SHARDS_PARSER = {"shards",
                              {"shards.json", "a.bin", "b.bin"},
                              seed_shards,
                              use_shards,
                              "a.bin|b.bin|shards.json|..|/|file|tokens|shards|vocab_size"};
