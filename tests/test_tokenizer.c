// Tokenizers against the ids of the reference libraries, and the round trip of those that Phasor makes.
#include "base/json.h"
#include "support.h"
#include "tokenizer/text.h"
#include "tokenizer/tokenizer.h"

#include <utf8proc.h>

#define FIXTURES "tests/fixtures/tokenizer/"

static const char AWKWARD[] = " a  b\n… \u2581x\u2581 \t\r\n<s></s><unk><|endoftext|><0x41> 語🦙\x01  ";

static Ids encoded(Arena *arena, const Tokenizer *tokenizer, const char *text) {
    Error error;
    Ids ids = {0};
    assert_ok(tokenizer_encode(tokenizer, &ids, arena, text, (int64_t)strlen(text), &error));
    return ids;
}

static const char *decoded(Arena *arena, const Tokenizer *tokenizer, const int32_t *ids, int64_t count) {
    return (const char *)tokenizer_decode(tokenizer, arena, ids, count).data;
}

static Tokenizer *loaded(Arena *arena, const char *path) {
    Error error;
    Tokenizer *tokenizer = tokenizer_load(arena, path, &error);
    assert_ok(tokenizer);
    return tokenizer;
}

static Tokenizer *trained(Arena *arena, const char *text, TokenizerTraining training) {
    Error error;
    PUSH(arena, training.paths, scratch_text(arena, scratch_folder(arena), "a.txt", text));
    Tokenizer *tokenizer = tokenizer_train(arena, &training, &error);
    assert_ok(tokenizer);
    return tokenizer;
}

static const char *repeated(Arena *arena, const char *text, int times) {
    char *all = NEW(arena, char, strlen(text) * times + 1), *end = all;
    for (int i = 0; i < times; i++) end = stpcpy(end, text);
    return all;
}

static void assert_lossless(Arena *arena, const Tokenizer *tokenizer, const char *text) {
    Ids ids = encoded(arena, tokenizer, text);
    assert_string_equal(decoded(arena, tokenizer, ids.items, ids.count), text);
    int64_t bytes = 0;
    for (int64_t i = 0; i < ids.count; i++) {
        bytes += tokenizer_token_bytes(tokenizer, ids.items[i]);
        Bytes start = tokenizer_decode(tokenizer, arena, ids.items, i);
        assert_memory_equal(start.data, text, start.size);
        assert_int_equal(utf8_valid_prefix(text, start.size), start.size);
    }
    assert_int_equal(bytes, strlen(text));
}

static void ids_match_the_reference_libraries(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    json_t *expected = json_read_object(&arena, FIXTURES "expected.json", &error), *lists;
    assert_ok(expected);
    assert_int_equal(json_object_size(json_member(expected, "ids")), 4);
    const char *name;
    json_object_foreach (json_member(expected, "ids"), name, lists) {
        const Tokenizer *tokenizer = loaded(&arena, path_join(&arena, FIXTURES, name));
        for (size_t i = 0; i < json_array_size(lists); i++) {
            const char *text = json_string_value(json_array_get(json_member(expected, "texts"), i));
            Ids ids = encoded(&arena, tokenizer, text);
            const json_t *list = json_array_get(lists, i);
            require(ids.count == (int64_t)json_array_size(list), "%s: wrong count for %s", name, text);
            for (int64_t j = 0; j < ids.count; j++)
                assert_int_equal(ids.items[j], json_integer_value(json_array_get(list, j)));
            if (strcmp(name, "unigram.model") != 0)
                assert_string_equal(decoded(&arena, tokenizer, ids.items, ids.count), text);
        }
    }
}

static void bytes_and_arithmetic_have_fixed_ids(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const Tokenizer *bytes = tokenizer_bytes(&arena), *arithmetic = tokenizer_arithmetic(&arena);
    assert_true(bytes->vocab_size == 257 && bytes->bos == 256 && bytes->eos == 256);
    Ids ids = encoded(&arena, bytes, AWKWARD);
    assert_int_equal(ids.count, strlen(AWKWARD));
    for (int64_t i = 0; i < ids.count; i++) assert_int_equal(ids.items[i], (uint8_t)AWKWARD[i]);
    assert_string_equal(decoded(&arena, bytes, (int32_t[]){0x80, 256, 999, -1, 0xe2, 'a', 0xe2}, 7),
                        "\uFFFD\uFFFDa");
    assert_fails(tokenizer_encode(bytes, &ids, &arena, "a\xff", 2, &error), "byte 2 of the text");

    assert_true(arithmetic->vocab_size == 19 && arithmetic->bos == -1 && arithmetic->eos == 3);
    const int32_t expected[] = {4, 13, 14, 15, 16, 17, 18};
    assert_memory_equal(encoded(&arena, arithmetic, "09+-x= ").items, expected, sizeof expected);
    assert_fails(tokenizer_encode(arithmetic, &ids, &arena, "6÷2", 4, &error), "'÷' (U+00F7)");
}

static void every_kind_survives_saving(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = scratch_folder(&arena);
    assert_false(tokenizer_in_folder(folder));
    const Tokenizer *kinds[] = {tokenizer_bytes(&arena), loaded(&arena, FIXTURES "llama.model"),
                                tokenizer_arithmetic(&arena), loaded(&arena, FIXTURES "split.json")};
    for (int i = 0; i < COUNT(kinds); i++) {
        assert_ok(tokenizer_save(kinds[i], folder, &error));
        assert_int_equal(tokenizer_hash(loaded(&arena, folder)), tokenizer_hash(kinds[i]));
        if (i) assert_int_not_equal(tokenizer_hash(kinds[i - 1]), tokenizer_hash(kinds[i]));
    }
}

static void training_loses_nothing_whatever_the_text(UNUSED void **state) {
    SCOPED_ARENA(arena);
    char *many_characters = NEW(&arena, char, 3 * 2000 + 1);
    for (int i = 0; i < 2000; i++) utf8proc_encode_char(0x4e00 + i % 900, (uint8_t *)many_characters + 3 * i);
    const char *texts[] = {"x", "\t", "no_spaces_at_all", AWKWARD, many_characters};
    for (int i = 0; i < COUNT(texts); i++) {
        const Tokenizer *tokenizer = trained(&arena, texts[i], (TokenizerTraining){.vocab_size = 512});
        assert_true(tokenizer->vocab_size <= 512 && tokenizer->bos == 1 && tokenizer->eos == 2);
        assert_lossless(&arena, tokenizer, AWKWARD);
    }
}

static void training_samples_all_but_the_held_out_end(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *line = arena_format(&arena, "%s%s%s", repeated(&arena, " first", 20000),
                                    repeated(&arena, " later", 20000), repeated(&arena, " unknown", 15000));
    TokenizerTraining training = {.vocab_size = 1000, .held_out = 0.34, .sample_bytes = 16384};
    const Tokenizer *tokenizer = trained(&arena, line, training);
    assert_int_equal(encoded(&arena, tokenizer, " first later").count, 2);
    assert_int_equal(encoded(&arena, tokenizer, " unknown").count, 8);
    assert_int_equal(tokenizer_hash(trained(&arena, line, training)), tokenizer_hash(tokenizer));
    training.held_out = 0;
    assert_int_equal(encoded(&arena, trained(&arena, line, training), " unknown").count, 1);
}

static void only_prompts_recognise_special_tokens(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *cases[][2] = {{FIXTURES "digits.json", "a<|endoftext|>b"},
                              {FIXTURES "llama.model", "a</s>b"}};
    for (int i = 0; i < COUNT(cases); i++) {
        const Tokenizer *tokenizer = loaded(&arena, cases[i][0]);
        const char *text = cases[i][1];
        Ids ids = encoded(&arena, tokenizer, text);
        assert_string_equal(decoded(&arena, tokenizer, ids.items, ids.count), text);
        ids.count = 0;
        assert_ok(tokenizer_encode_prompt(tokenizer, &ids, &arena, text, (int64_t)strlen(text), &error));
        assert_int_equal(ids.items[ids.count - 2], tokenizer->eos);
        assert_string_equal(decoded(&arena, tokenizer, ids.items, ids.count), "ab");
    }
}

static void settings_that_are_not_computed_are_refused_by_name(UNUSED void **state) {
    static const char *const CASES[][2] = {
        {"{\"normalizer\":{\"type\":\"NFKC\"}}", "normalizer \"NFKC\""},
        {"{\"pre_tokenizer\":{\"type\":\"Metaspace\"}}", "\"Metaspace\""},
        {"{\"pre_tokenizer\":{\"type\":\"ByteLevel\",\"add_prefix_space\":true}}", "add_prefix_space"},
        {"{\"pre_tokenizer\":{\"type\":\"Split\",\"behavior\":\"Removed\"}}", "\"Removed\""},
        {"{\"model\":{\"type\":\"WordPiece\",\"merges\":null}}", "\"WordPiece\""},
        {"{\"model\":{\"dropout\":0.5}}", "dropout"},
        {"{\"model\":{\"merges\":[\"a zz\"]}}", "\"zz\""},
        {"{\"model\":{\"vocab\":{\"a\":99999999999}}}", "token ids"},
        {"{\"added_tokens\":[{\"id\":1,\"content\":\"m\",\"lstrip\":true}]}", "lstrip"},
    };
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = scratch_folder(&arena), *path = path_join(&arena, folder, "tokenizer.json");
    assert_fails(tokenizer_load(&arena, folder, &error), "has no tokenizer.model");
    for (int i = 0; i < COUNT(CASES); i++) {
        json_t *file = json_read_object(&arena, FIXTURES "split.json", &error);
        json_object_update_recursive(file, json_keep(&arena, json_loads(CASES[i][0], 0, NULL)));
        assert_ok(json_write(path, file, &error));
        assert_fails(tokenizer_load(&arena, folder, &error), CASES[i][1]);
    }
    Bytes model;
    assert_ok(file_map(&model, &arena, FIXTURES "llama.model", &error));
    for (int64_t size = 0; size < model.size; size += model.size - 3)
        assert_fails(
            tokenizer_load(&arena, scratch_file(&arena, folder, "cut.model", model.data, size), &error),
            "cut.model: not a whole");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_match_the_reference_libraries),
        cmocka_unit_test(bytes_and_arithmetic_have_fixed_ids),
        cmocka_unit_test(every_kind_survives_saving),
        cmocka_unit_test(training_loses_nothing_whatever_the_text),
        cmocka_unit_test(training_samples_all_but_the_held_out_end),
        cmocka_unit_test(only_prompts_recognise_special_tokens),
        cmocka_unit_test(settings_that_are_not_computed_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
