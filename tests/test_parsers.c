// The fuzzers' properties on seeded damage to their seeds, then each limit and each fault that they found.
#include "fuzz/parsers.h"
#include "support.h"
#include "tokenizer/spm.h"
#include "tokenizer/tokenizer.h"

#include <unistd.h>

static void fail_test(const char *message) { fail_msg("%s", message); }

static Contents seed_of(Arena *arena, const Parser *parser, int number) {
    Seeds seeds = {0};
    parser->seed(&seeds, arena);
    return seeds.items[number];
}

static void damage_is_refused_or_harmless(void **state) {
    enum { TRIALS = 400 };
    const Parser *parser = *state;
    SCOPED_ARENA(arena);
    Error error;
    Seeds seeds = {0};
    parser->seed(&seeds, &arena);
    for (int i = 0; i < seeds.count; i++) assert_ok(parser_run(parser, seeds.items[i], &error));
    int accepted = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        SCOPED_ARENA(scratch);
        Random random = random_at(random_named(0, parser->name), trial);
        Contents contents = mutated(&scratch, parser, seeds.items[trial % seeds.count], &random);
        if (trial % 8 == 0) contents.files[0].size = random_below(&random, contents.files[0].size + 1);
        accepted += parser_run(parser, contents, &error);
    }
    assert_in_range(accepted, TRIALS / 50, TRIALS - TRIALS / 50); // both paths were taken
}

// Joins `count` of the format, each given its number twice.
static const char *repeated(Arena *arena, const char *format, int count) {
    char *text = NEW(arena, char, count *(strlen(format) + 12) + 1), *end = text;
    for (int i = 0; i < count; i++) end += sprintf(end, format, i, i);
    return text;
}

// Merges the members into one of a seed's JSON files.
static void assert_edit_refused(const Parser *parser, Contents contents, int file, const char *members,
                                const char *words) {
    SCOPED_ARENA(arena);
    Error error;
    json_t *json = json_parse_object(&arena, contents.files[file], 0, "the seed", &error),
           *edit = json_parse_object(&arena, quoted(&arena, "{%s}", members), 0, "the edit", &error);
    assert_ok(json && edit);
    json_object_update_recursive(json, edit);
    char *text = json_dumps(json, 0);
    arena_defer(&arena, free, text);
    contents.files[file] = bytes_of(text);
    assert_fails(parser_run(parser, contents, &error), words);
}

static void json_has_limits(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *open = repeated(&arena, "[", JSON_MAX_DEPTH - 1),
               *close = repeated(&arena, "]", JSON_MAX_DEPTH - 1);
    assert_ok(json_parse_object(&arena, quoted(&arena, "{'a': %s'\\'[['%s}", open, close), 0, "x", &error));
    assert_fails(json_parse_object(&arena, quoted(&arena, "{'\\\\': [%s]%s}", open, close), 0, "x", &error),
                 "x: over the limit of 64 levels");
    Bytes commas = {memset(NEW(&arena, uint8_t, JSON_MAX_VALUES + 1), ',', JSON_MAX_VALUES + 1),
                    JSON_MAX_VALUES + 1};
    assert_fails(json_parse_object(&arena, commas, 0, "x", &error), "limit of 16777216 JSON values");
    const char *path = scratch_text(&arena, scratch_folder(&arena), "a.json", repeated(&arena, " ", 1 << 16));
    assert_int_equal(truncate(path, JSON_MAX_BYTES + 1), 0);
    assert_fails(json_read_object(&arena, path, &error), "a.json is over the limit of 268435456 bytes");
}

static void a_small_config_cannot_ask_for_much(UNUSED void **state) {
    static const char *const CASES[][3] = {
        {"models/tape",
         "'num_hidden_layers': 1024, 'num_attention_heads': 128, 'num_key_value_heads': 128, 'head_dim': "
         "1024, "
         "'phasor': {'pos': 'liere', 'block': 1024}",
         "over the limit of 268435456"},
        {"models/tape", "'head_dim': 1024, 'phasor': {'pos': 'string'}", "building this model needs"},
        {"models/tape", "'num_hidden_layers': 16, 'num_attention_heads': 64, 'num_key_value_heads': 64",
         "building this model needs"},
        {"models/tape", "'num_hidden_layers': 999, 'num_attention_heads': 1024, 'phasor': {'pos': 't5'}",
         "building this model needs"},
        {"models/tape", "'phasor': {'max_digits': 1001}", "from 1 to 1000"},
        {"models/longrope", "'rope_scaling': {'short_factor': [1e-320, 1, 1, 1]}", "short_factor must hold"},
        {"models/vit", "'image_size': [100, 100, 100], 'patch_size': 1, 'phasor': {}",
         "building this model needs"},
        {"group_vit/rings", "'image_size': 8192, 'patch_size': 64, 'num_channels': 16",
         "over the limit of 268435456"},
        {"group_vit/rings", "'model_type': 'phasor-frame-vit', 'image_size': 8192, 'patch_size': 16",
         "building this model needs"},
    };
    SCOPED_ARENA(arena);
    for (int i = 0; i < COUNT(CASES); i++)
        assert_edit_refused(&CONFIG_PARSER,
                            (Contents){{fixture(&arena, "%s/config.json", CASES[i][0]), bytes_of("{}")}}, 0,
                            CASES[i][1], CASES[i][2]);
    assert_edit_refused(&CONFIG_PARSER,
                        (Contents){{fixture(&arena, "group_vit/rings/config.json"), bytes_of("{}")}}, 1,
                        "'image_std': 1e-42", "image_std needs a usable number");
}

static void weights_are_finite_and_in_few_files(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    Contents model = seed_of(&arena, &SAFETENSORS_PARSER, 2);
    model.files[0].size -= 4;
    model.files[0] = joined(&arena, model.files[0], bytes_of("\xff\xff\xff\xff"));
    assert_fails(parser_run(&SAFETENSORS_PARSER, model, &error), "holds NaN or infinity");
    Contents sharded = seed_of(&arena, &SAFETENSORS_PARSER, 5);
    assert_edit_refused(
        &SAFETENSORS_PARSER, sharded, 1,
        arena_format(&arena, "'weight_map': {%s 'a': 1}", repeated(&arena, "'%d': '%d.safetensors',", 10000)),
        "over the limit of 10000 files");
    assert_edit_refused(&SAFETENSORS_PARSER, sharded, 1,
                        arena_format(&arena, "'weight_map': {'%05000d': 1}", 0), "in the same folder");
}

static void tokenizers_have_limits(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Contents bpe = seed_of(&arena, &BPE_PARSER, 2), pieces = seed_of(&arena, &SENTENCEPIECE_PARSER, 2);
    assert_edit_refused(&BPE_PARSER, bpe, 0, "'model': {'vocab': {'x': 16777215}}", "at most 65536 unused");
    assert_edit_refused(&BPE_PARSER, bpe, 0,
                        arena_format(&arena, "'added_tokens': [{'id': 6, 'content': '%01025d'}]", 0),
                        "1024 bytes each");
    assert_edit_refused(
        &BPE_PARSER, bpe, 0,
        arena_format(
            &arena,
            "'pre_tokenizer': {'type': 'Split', 'behavior': 'Isolated', 'pattern': {'Regex': '%04097d'}}", 0),
        "4096 bytes each");
    assert_edit_refused(&SENTENCEPIECE_PARSER, pieces, 1,
                        "'added_tokens_decoder': {'99999999999': {'content': 'x'}}", "at most 65536 unused");
    assert_edit_refused(&SENTENCEPIECE_PARSER, pieces, 1,
                        arena_format(&arena, "'added_tokens_decoder': {%s '0': {}}",
                                     repeated(&arena, "'%d': {'content': '%d'},", 66000)),
                        "over the limit of 65536");
}

static void the_longest_added_token_wins(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    Bytes file =
        quoted(&arena,
               "{'added_tokens': [{'id': 2, 'content': 'abab'}, {'id': 3, 'content': 'ab', 'special': true}, "
               "{'id': 4, 'content': 'ab'}, {'id': 5, 'content': 'abb', 'special': true}], 'pre_tokenizer': "
               "{'type': 'ByteLevel'}, 'model': {'vocab': {'a': 0, 'b': 1}, 'merges': []}}");
    const Tokenizer *tokenizer = tokenizer_load(
        &arena, scratch_file(&arena, scratch_folder(&arena), "t.json", file.data, file.size), &error);
    Ids ids = {0};
    assert_ok(tokenizer && tokenizer_encode(tokenizer, &ids, &arena, "abababbaba", 10, &error) &&
              tokenizer_encode_prompt(tokenizer, &ids, &arena, "abababbaba", 10, &error));
    static const int32_t EXPECTED[] = {2, 4, 1, 4, 0, 2, 5, 3, 0};
    assert_int_equal(ids.count, COUNT(EXPECTED));
    assert_memory_equal(ids.items, EXPECTED, sizeof EXPECTED);
}

static void take_model(void *context, const char *model, int64_t size) {
    *(bool *)context = size > 200000 && spm_is_sound(model, size);
}

static void damaged_sentencepiece_models_are_refused(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    bool sound = false; // with the library's own table of NFKC
    assert_true(spm_train("vocab_size 6 model_type char minloglevel 2 num_threads 1", "ab a", 5, take_model,
                          &sound) &&
                sound);
    Contents model = seed_of(&arena, &SENTENCEPIECE_PARSER, 3);
    uint8_t *bytes = (uint8_t *)model.files[0].data, *root = bytes + model.files[0].size - 1028;
    root[3] = 0x7f;
    assert_fails(parser_run(&SENTENCEPIECE_PARSER, model, &error), "not a whole SentencePiece model");
    root[3] = 0;
    uint8_t *name = memmem(bytes, model.files[0].size, "<unk>", 5);
    name[1] = 0xff;
    assert_fails(parser_run(&SENTENCEPIECE_PARSER, model, &error), "is not UTF-8");
    name[1] = 'u';
    static const uint8_t NUL_PIECE[] = {0x0a, 3, 0x0a, 1, 0};
    Bytes pieces[] = {{NUL_PIECE, sizeof NUL_PIECE}, quoted(&arena, "\x0a\x84\x08\x0a\x81\x08%01025d", 0)};
    for (int i = 0; i < COUNT(pieces); i++)
        assert_fails(parser_run(&SENTENCEPIECE_PARSER,
                                (Contents){{joined(&arena, model.files[0], pieces[i])}}, &error),
                     "not a whole SentencePiece model");
}

static void headers_cannot_promise_more_than_their_files(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    static const uint8_t IDX[] = {0, 0, 8, 3, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0};
    assert_fails(parser_run(&IDX_PARSER, (Contents){{[2] = {IDX, sizeof IDX}, {IDX, sizeof IDX}}}, &error),
                 "shorter than its header says");
    Bytes png = joined(&arena, (Bytes){fixture(&arena, "images/alpha.png").data, 33},
                       bytes_of("\x7f\xff\xff\xfftEXt"));
    assert_fails(parser_run(&PICTURE_PARSER, (Contents){{png}}, &error), "damaged PNG (truncated)");
}

static void a_mistyped_declaration_of_fields_is_named(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Contents fields = seed_of(&arena, &NPY_PARSER, 12);
    assert_edit_refused(&NPY_PARSER, fields, 4, "'periodc': true", "did you mean periodic?");
    assert_edit_refused(&NPY_PARSER, fields, 4, "'channels': 'scalr'",
                        "fields.json: 'scalr' does not declare");
    assert_edit_refused(&NPY_PARSER, fields, 4, "'layout': 'tyz'", "fields.json: ");
}

static void studies_have_limits(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Contents study = seed_of(&arena, &STUDY_PARSER, 0);
    const char *many = repeated(&arena, "t5+", 100000);
    assert_edit_refused(&STUDY_PARSER, study, 0, arena_format(&arena, "'arms': ['%s']", many),
                        "1 to 48 bytes");
    assert_edit_refused(&STUDY_PARSER, study, 0,
                        arena_format(&arena, "'arms': [{'name': 'a', 'pos': '%st5'}]", many),
                        "over the limit of 7 encodings");
    assert_edit_refused(&STUDY_PARSER, study, 0,
                        arena_format(&arena, "'train': {%s 'a': 1}", repeated(&arena, "'a%d': 1,", 256)),
                        "over the limit of 256 options");
}

int main(void) {
    on_fatal = fail_test;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_has_limits),
        cmocka_unit_test(a_small_config_cannot_ask_for_much),
        cmocka_unit_test(weights_are_finite_and_in_few_files),
        cmocka_unit_test(tokenizers_have_limits),
        cmocka_unit_test(the_longest_added_token_wins),
        cmocka_unit_test(damaged_sentencepiece_models_are_refused),
        cmocka_unit_test(headers_cannot_promise_more_than_their_files),
        cmocka_unit_test(a_mistyped_declaration_of_fields_is_named),
        cmocka_unit_test(studies_have_limits),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    struct CMUnitTest properties[PARSER_COUNT];
    for (int i = 0; i < PARSER_COUNT; i++)
        properties[i] = (struct CMUnitTest){PARSERS[i]->name, damage_is_refused_or_harmless,
                                            .initial_state = (void *)PARSERS[i]};
    return failed + cmocka_run_group_tests(properties, NULL, NULL);
}
