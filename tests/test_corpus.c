// Corpora from text and from shards, and the folders that `prepare` writes.
#include "base/random.h"
#include "support.h"
#include "tokenizer/corpus.h"

#include <unistd.h>

static Strings one(Arena *arena, const char *path) {
    Strings paths = {0};
    PUSH(arena, paths, path);
    return paths;
}

static Corpus *opened(Arena *arena, CorpusSource source) {
    Error error;
    Corpus *corpus = corpus_open(arena, &source, &error);
    assert_ok(corpus);
    return corpus;
}

static void assert_tokens(const Corpus *corpus, int64_t start, const int32_t *expected, int64_t count) {
    SCOPED_ARENA(arena);
    assert_int_equal(corpus->count, start + count);
    int32_t *tokens = NEW(&arena, int32_t, count);
    corpus_read(corpus, tokens, start, count);
    assert_memory_equal(tokens, expected, count * 4);
}

static const char *shard(Arena *arena, const char *folder, const char *name, const int32_t header[3],
                         const void *tokens, int64_t size) {
    uint8_t *file = NEW(arena, uint8_t, 1024 + size);
    memcpy(file, header, 12);
    memcpy(file + 1024, tokens, size);
    return scratch_file(arena, folder, name, file, 1024 + size);
}

static void a_long_document_has_the_ids_of_one_call_on_any_threads(UNUSED void **state) {
    static const char *const WORDS[] = {" the", " lamp", "turn", "  ", "\n",
                                        "'s",   "。",    "灯台", "12", "[note]"};
    static const char *const FILES[] = {"digits.json", "split.json", "llama.model", "unigram.model"};
    SCOPED_ARENA(arena);
    Error error;
    char *text = NEW(&arena, char, 1300000), *end = text;
    Random random = random_named(1, "words");
    while (end < text + 1200000) end = stpcpy(end, WORDS[random_below(&random, COUNT(WORDS))]);
    Strings paths = one(&arena, scratch_text(&arena, scratch_folder(&arena), "a.txt", text));
    for (int i = 0; i < COUNT(FILES); i++) {
        const Tokenizer *tokenizer =
            tokenizer_load(&arena, path_join(&arena, "tests/fixtures/tokenizer", FILES[i]), &error);
        assert_ok(tokenizer);
        Ids ids = {0};
        PUSH(&arena, ids, tokenizer->bos);
        assert_ok(tokenizer_encode(tokenizer, &ids, &arena, text, end - text, &error));
        for (int threads = 1; threads <= 3; threads += 2)
            assert_tokens(opened(&arena, (CorpusSource){paths, tokenizer, .threads = threads}), 0, ids.items,
                          ids.count);
    }
}

static void a_large_text_spills_to_an_unlinked_file(UNUSED void **state) {
    enum { SIZE = 17 << 20 };
    SCOPED_ARENA(arena);
    Error error;
    char *text = NEW(&arena, char, SIZE);
    int32_t *expected = NEW(&arena, int32_t, SIZE);
    for (int i = 0; i < SIZE; i++) expected[i] = (uint8_t)(text[i] = 'a' + i % 23);
    CorpusSource source = {one(&arena, scratch_file(&arena, scratch_folder(&arena), "a.txt", text, SIZE)),
                           tokenizer_bytes(&arena), .spill_folder = scratch_folder(&arena)};
    assert_tokens(opened(&arena, source), 1, expected, SIZE);
    assert_int_equal(rmdir(source.spill_folder), 0);
    assert_fails(corpus_open(&arena, &source, &error), "cannot keep the tokens");
}

static void shards_of_every_form_make_one_stream(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = scratch_folder(&arena);
    shard(&arena, folder, "a.bin", (int32_t[]){20240520, 1, 3}, (uint16_t[]){1, 2, 65535}, 6);
    shard(&arena, folder, "b.bin", (int32_t[]){20240520, 1, 0}, "", 0);
    shard(&arena, folder, "c.bin", (int32_t[]){20240801, 7, 2}, (uint32_t[]){4, 70000}, 8);
    scratch_file(&arena, folder, "d.bin", (uint16_t[]){6}, 2);
    CorpusSource source = {.paths = one(&arena, folder)};
    assert_fails(corpus_open(&arena, &source, &error), "d.bin has no llm.c shard header; add --raw-tokens");
    source.raw_tokens = true;
    const Corpus *corpus = opened(&arena, source);
    const int32_t expected[] = {1, 2, 65535, 4, 70000, 6};
    for (int start = 0; start < 6; start++) assert_tokens(corpus, start, expected + start, 6 - start);
    assert_true(corpus->vocab_size == 70001 && corpus->separator == -1);
    scratch_file(&arena, folder, "d.bin", (uint16_t[]){7}, 2);
    assert_int_not_equal(corpus_hash(opened(&arena, source)), corpus_hash(corpus));

    source.vocab_size = 70000;
    assert_fails(corpus_open(&arena, &source, &error), "c.bin: token 70000 at index 1");
    shard(&arena, folder, "c.bin", (int32_t[]){20240801, 7, 1}, (int32_t[]){-1}, 4);
    assert_fails(corpus_open(&arena, &source, &error), "token 4294967295 at index 0");
    shard(&arena, folder, "c.bin", (int32_t[]){20240520, 1, 2}, "ab", 2);
    assert_fails(corpus_open(&arena, &source, &error), "1026 bytes, but its header promises 1028");
    shard(&arena, folder, "c.bin", (int32_t[]){20240520, 2, 1}, "ab", 2);
    assert_fails(corpus_open(&arena, &source, &error), "version 2");
    scratch_text(&arena, folder, "notes.txt", "text");
    assert_fails(corpus_open(&arena, &source, &error), "mixes token shards");
}

static void refuse_while_unfinished(void *folder, const CorpusTotals *so_far) {
    SCOPED_ARENA(arena);
    Error error;
    assert_true(so_far->tokens > 0);
    assert_fails(corpus_open(&arena, &(CorpusSource){.paths = one(&arena, folder)}, &error), "unfinished");
}

static void prepared_shards_equal_the_text(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = scratch_folder(&arena);
    char *out = path_join(&arena, folder, "out");
    Strings text =
        one(&arena, scratch_text(&arena, folder, "a.jsonl", "{\"text\":\"abc\"}\n{\"text\":\"de\"}\n"));
    const Tokenizer *bytes = tokenizer_bytes(&arena);
    CorpusPreparation preparation = {text,          bytes, out, 3, .progress = refuse_while_unfinished,
                                     .context = out};
    CorpusTotals totals;
    assert_ok(corpus_prepare(&totals, &preparation, &error));
    assert_true(totals.documents == 2 && totals.text_bytes == 5 && totals.tokens == 7 && totals.shards == 3);
    assert_fails(corpus_prepare(&totals, &preparation, &error), "already holds shards");

    CorpusSource source = {.paths = one(&arena, out)};
    CorpusKind kind;
    assert_ok(corpus_kind(&kind, &arena, &source, &error));
    assert_true(kind.shards);
    source.tokenizer = tokenizer_load(&arena, kind.tokenizer_folder, &error);
    const Corpus *corpus = opened(&arena, source);
    assert_tokens(corpus, 0, (int32_t[]){256, 'a', 'b', 'c', 256, 'd', 'e'}, 7);
    assert_int_equal(corpus->separator, 256);
    assert_int_equal(corpus_hash(corpus),
                     corpus_hash(opened(&arena, (CorpusSource){.paths = text, .tokenizer = bytes})));

    assert_int_equal(unlink(path_join(&arena, out, "shard_000001.bin")), 0);
    assert_fails(corpus_open(&arena, &source, &error), "shard_000001.bin");
    source.tokenizer = tokenizer_arithmetic(&arena);
    assert_fails(corpus_open(&arena, &source, &error), "another tokenizer");
    scratch_text(&arena, out, "shards.json", "{\"format_version\":2}");
    assert_fails(corpus_open(&arena, &source, &error), "format version 2");
}

static void a_failed_preparation_leaves_no_shards(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = scratch_folder(&arena), *out = scratch_folder(&arena);
    scratch_text(&arena, folder, "a.txt", arena_format(&arena, "%2000000d", 1));
    scratch_text(&arena, folder, "b.txt", "1+q");
    CorpusPreparation preparation = {one(&arena, folder), tokenizer_arithmetic(&arena), out, 500000,
                                     .threads = 1};
    CorpusTotals totals;
    assert_fails(corpus_prepare(&totals, &preparation, &error), "b.txt: the tokenizer has no token for 'q'");
    assert_true(totals.shards > 1);
    assert_int_equal(rmdir(out), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_document_has_the_ids_of_one_call_on_any_threads),
        cmocka_unit_test(a_large_text_spills_to_an_unlinked_file),
        cmocka_unit_test(shards_of_every_form_make_one_stream),
        cmocka_unit_test(prepared_shards_equal_the_text),
        cmocka_unit_test(a_failed_preparation_leaves_no_shards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
