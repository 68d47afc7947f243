// Folders that transformers saved, what is refused in them, and folders that we save for others.
#include "base/safetensors.h"
#include "llm/llm.h"
#include "support.h"

#include <math.h>
#include <unistd.h>

#define MODELS "tests/fixtures/models/"
#define TOKENIZERS "tests/fixtures/tokenizer/"
#define TINY "--dim 16 --layers 1 --heads 2 --seq-len 16 --batch-size 2 --steps 2 --threads 1 --data LICENSE"

static json_t *read_json(Arena *arena, const char *folder, const char *name) {
    Error error;
    json_t *json = json_read_object(arena, path_join(arena, folder, name), &error);
    assert_ok(json);
    return json;
}

static void copy_file(Arena *arena, const char *path, const char *folder, const char *name) {
    Error error;
    Bytes file;
    assert_ok(file_map(&file, arena, path, &error));
    scratch_file(arena, folder, name, file.data, file.size);
}

static const char *copy_of(Arena *arena, const char *model) {
    Error error;
    Strings paths = {0};
    const char *folder = scratch_folder(arena);
    assert_ok(folder_list(&paths, arena, path_join(arena, MODELS, model), &error));
    for (int64_t i = 0; i < paths.count; i++)
        copy_file(arena, paths.items[i], folder, strrchr(paths.items[i], '/') + 1);
    return folder;
}

// `members` is JSON in single quotes.
static void change(Arena *arena, const char *folder, const char *name, const char *members) {
    Error error;
    char *text = arena_format(arena, "{%s}", members);
    for (char *c = text; (c = strchr(c, '\''));) *c = '"';
    const char *path = path_join(arena, folder, name);
    json_t *json = path_exists(path) ? read_json(arena, folder, name) : json_keep(arena, json_object());
    assert_int_equal(json_object_update_new(json, json_loads(text, 0, NULL)), 0);
    assert_ok(json_write(path, json, &error));
}

// Stores the tensor `like`, times a factor, under another name; and drops the original unless `keep`.
static void add_tensor(Arena *arena, const char *folder, const char *name, const char *like, float factor,
                       bool keep) {
    Error error;
    Safetensors file = {0};
    const char *path = path_join(arena, folder, "model.safetensors");
    assert_ok(safetensors_read(&file, arena, path, &error));
    LIST(StoredTensor) tensors = {0};
    for (int64_t i = 0; i <= file.tensors.count; i++) {
        bool added = i == file.tensors.count;
        StoredTensor tensor = added ? *safetensors_find(&file, like) : file.tensors.items[i];
        float *values = NEW(arena, float, shape_count(tensor.shape));
        assert_ok(safetensors_floats(values, &tensor, tensor.shape, &error));
        tensor.data = values;
        if (added) tensor.name = name, values[0] *= factor;
        if (added || keep || strcmp(tensor.name, like) != 0) PUSH(arena, tensors, tensor);
    }
    assert_ok(safetensors_write(path, tensors.items, tensors.count, NULL, &error));
}

static Outcome run_model(Arena *arena, const char *folder, const char *fixture) {
    const char *common = "--precision fp32 --threads 1 --json";
    if (!strcmp(fixture, "vit"))
        return phasor(arena, "classify %s " MODELS "vit/image.png --top 3 %s", folder, common);
    return phasor(arena, "score %s --data " MODELS "%s/expected.json %s", folder, fixture, common);
}

static void assert_like_transformers(Arena *arena, const char *folder, const char *fixture,
                                     double tolerance) {
    Outcome outcome = run_model(arena, folder, fixture);
    require(outcome.status == 0, "%s", outcome.err);
    const json_t *ours = outcome_json(arena, outcome),
                 *expected = read_json(arena, path_join(arena, MODELS, fixture), "expected.json"),
                 *top = json_member(json_array_get(json_member(ours, "images"), 0), "top"),
                 *logprobs = json_member(ours, "logprobs");
    assert_int_equal(json_array_size(top ? top : logprobs), top ? 3 : 11);
    for (size_t i = 0; i < json_array_size(top); i++) {
        const json_t *class = json_array_get(top, i);
        assert_float_equal(log(number_at(class, "probability")),
                           number_at(expected, json_string_value(json_member(class, "label"))), tolerance);
    }
    for (size_t i = 0; i < json_array_size(logprobs); i++)
        assert_float_equal(json_number_value(json_array_get(logprobs, i)),
                           json_number_value(json_array_get(json_member(expected, "logprobs"), i)),
                           tolerance);
}

static void published_models_agree_with_transformers_and_survive_export(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const struct {
        const char *name, *precision, *dtype, *type;
        StoredType stored;
    } cases[] = {{"sharded", "bf16", "bfloat16", "llama", STORED_BF16},
                 {"mistral", "fp16", "float16", "llama", STORED_F16},
                 {"gpt2", "fp32", "float32", "gpt2", STORED_F32},
                 {"vit", "fp32", "float32", "phasor-vit", STORED_F32}};
    const char *out = scratch_folder(&arena);
    for (int i = 0; i < COUNT(cases); i++) {
        const char *model = path_join(&arena, MODELS, cases[i].name);
        assert_like_transformers(&arena, model, cases[i].name, 2e-5);
        phasor_ok(&arena, "export %s --out %s --precision %s --overwrite", model, out, cases[i].precision);
        assert_like_transformers(&arena, out, cases[i].name, 2e-5);
        const json_t *config = read_json(&arena, out, "config.json");
        assert_string_equal(json_string_value(json_member(config, "dtype")), cases[i].dtype);
        assert_string_equal(json_string_value(json_member(config, "model_type")), cases[i].type);
        Error error;
        Safetensors file = {0};
        assert_ok(safetensors_read(&file, &arena, path_join(&arena, out, "model.safetensors"), &error));
        for (int64_t t = 0; t < file.tensors.count; t++)
            assert_int_equal(file.tensors.items[t].type, cases[i].stored);
    }
}

static void export_loses_nothing(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *model = copy_of(&arena, "gpt2"), *other = copy_of(&arena, "mistral");
    assert_refused(phasor(&arena, "export %s", model), 2, "--out");
    assert_refused(phasor(&arena, "export %s --out %s/. --overwrite", model, model), 1, "the model itself");
    assert_refused(phasor(&arena, "export %s --out %s", model, other), 1, "--overwrite");
    add_tensor(&arena, model, "ln_f.bias", "ln_f.bias", 1e9f, false);
    assert_refused(phasor(&arena, "export %s --out %s --overwrite --precision fp16", model, other), 1,
                   "too large for fp16");
    scratch_text(&arena, other, "train.json", "{}");
    assert_refused(phasor(&arena, "export %s --out %s --overwrite", model, other), 1, "holds a run");
    assert_like_transformers(&arena, other, "mistral", 2e-5);
}

static void what_is_not_computed_is_refused_by_name(UNUSED void **state) {
    const char *config = "config.json", *pixels = "preprocessor_config.json",
               *index = "model.safetensors.index.json";
    const struct {
        const char *model, *file, *members, *words;
    } cases[] = {
        {"sharded", config, "'model_type': 'gemma'", "gemma"},
        {"sharded", config, "'hidden_act': 'relu'", "relu"},
        {"sharded", config, "'quantization_config': {'bits': 4}", "quantization_config"},
        {"sharded", config, "'partial_rotary_factor': 0.5", "partial_rotary_factor"},
        {"sharded", config, "'rope_parameters': {'partial_rotary_factor': 0.5}", "partial_rotary_factor"},
        {"sharded", config, "'rope_scaling': {'type': 'mrope'}", "mrope"},
        {"sharded", config, "'attention_bias': false", "_proj.bias, which has no place"},
        {"sharded", config, "'num_hidden_layers': 1", "tensor model.layers.1."},
        {"sharded", config, "'num_hidden_layers': 3", "lacks the tensor model.layers.2."},
        {"sharded", config, "'tie_word_embeddings': true", "lm_head.weight differs"},
        {"sharded", index, "'weight_map': {'a': '../model.safetensors'}", "in the same folder"},
        {"sharded", index, "'weight_map': {'a': 'absent.safetensors'}", "absent.safetensors"},
        {"sharded", index, "'weight_map': []", "no weight_map"},
        {"sharded", "generation_config.json", "'eos_token_id': 'end'",
         "generation_config.json: eos_token_id"},
        {"mistral", config, "'sliding_window': 4", "sliding_window"},
        {"mistral", config, "'tie_word_embeddings': false", "lacks the tensor lm_head.weight"},
        {"gpt2", config, "'scale_attn_by_inverse_layer_idx': true", "scale_attn_by_inverse_layer_idx"},
        {"gpt2", config, "'scale_attn_weights': false", "scale_attn_weights"},
        {"gpt2", config, "'n_inner': 20", "c_fc.weight has the shape"},
        {"vit", config, "'model_type': 'deit'", "deit"},
        {"vit", config, "'qkv_bias': false", "bias, which has no place"},
        {"vit", config, "'patch_size': 2", "position_embeddings has the shape"},
        {"vit", pixels, "'resample': 3", "resample"},
        {"vit", pixels, "'rescale_factor': 1", "rescale_factor"},
        {"vit", pixels, "'size': {'shortest_edge': 8}", "size must"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        SCOPED_ARENA(arena);
        const char *folder = copy_of(&arena, cases[i].model);
        change(&arena, folder, cases[i].file, cases[i].members);
        assert_refused(run_model(&arena, folder, cases[i].model), 1, cases[i].words);
    }
}

static void only_harmless_tensors_may_be_added(UNUSED void **state) {
    SCOPED_ARENA(arena);
    for (int keep = 0; keep < 2; keep++) {
        const char *folder = copy_of(&arena, "mistral");
        add_tensor(&arena, folder, "lm_head.weight", "model.embed_tokens.weight", 1, keep);
        add_tensor(&arena, folder, "model.rotary_emb.inv_freq", "model.norm.weight", 1, true);
        assert_like_transformers(&arena, folder, "mistral", 2e-5);
        add_tensor(&arena, folder, "model.layers.0.self_attn.q_norm.weight", "model.norm.weight", 1, true);
        assert_refused(run_model(&arena, folder, "mistral"), 1, "q_norm");
    }
    const char *folder = copy_of(&arena, "gpt2");
    add_tensor(&arena, folder, "h.0.attn.bias", "ln_f.bias", 1, true);
    assert_like_transformers(&arena, folder, "gpt2", 2e-5);
}

static void a_tied_model_needs_no_head_and_no_metadata(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = copy_of(&arena, "mistral"), *out = scratch_folder(&arena);
    Bytes bytes;
    assert_ok(file_map(&bytes, &arena, MODELS "mistral/model.safetensors", &error));
    char *copy = memcpy(NEW(&arena, char, bytes.size + 1), bytes.data, bytes.size),
         *metadata = strstr(copy + 8, "\"__metadata__\"");
    require(metadata, "the fixture has no metadata to remove");
    memset(metadata, ' ', strstr(metadata, "},") + 2 - metadata);
    scratch_file(&arena, folder, "model.safetensors", copy, bytes.size);
    assert_like_transformers(&arena, folder, "mistral", 2e-5);
    phasor_ok(&arena, "export %s --out %s", folder, out);
    for (int exported = 0; exported < 2; exported++) {
        Safetensors file = {0};
        assert_ok(safetensors_read(&file, &arena,
                                   path_join(&arena, exported ? out : folder, "model.safetensors"), &error));
        assert_null(safetensors_find(&file, "lm_head.weight"));
        const char *format = json_string_value(json_member(file.metadata, "format"));
        assert_string_equal(format ? format : "none", exported ? "pt" : "none");
    }
}

static LlmFolder opened(Arena *arena, const char *path) {
    Error error;
    LlmFolder folder;
    assert_ok(llm_folder_open(&folder, arena, path, &error));
    return folder;
}

static void stop_tokens_come_from_both_files(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *folder = copy_of(&arena, "mistral");
    change(&arena, folder, "generation_config.json", "'eos_token_id': [7, 2]");
    Ids eos = opened(&arena, folder).config.eos;
    assert_int_equal(eos.count, 2);
    assert_memory_equal(eos.items, ((int32_t[]){2, 7}), 8);
}

static void the_tokenizer_decides_what_goes_first(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *run = scratch_folder(&arena);
    phasor_ok(&arena, "train " TINY " --tokenizer bytes --out %s", run);
    assert_int_equal(opened(&arena, run).config.bos, 256);
    assert_ok(tokenizer_save(tokenizer_bytes(&arena), run, &error));
    assert_int_equal(opened(&arena, run).config.bos, -1);
    Outcome empty = phasor_ok(&arena, "generate %s --prompt '' --max-tokens 1 --json", run);
    assert_int_equal(number_at(outcome_json(&arena, empty), "prompt_tokens"), 1);

    copy_file(&arena, TOKENIZERS "llama.model", run, "tokenizer.model");
    unlink(path_join(&arena, run, "tokenizer.json"));
    scratch_text(&arena, run, "tokenizer_config.json", "{}");
    assert_int_equal(opened(&arena, run).config.bos, 1);
    change(&arena, run, "tokenizer_config.json", "'add_bos_token': false");
    assert_int_equal(opened(&arena, run).config.bos, -1);
}

static void a_tokenizer_keeps_its_chat_format(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *source = scratch_folder(&arena), *saved = scratch_folder(&arena),
               *template = scratch_text(&arena, source, "chat_template.jinja", "{{ messages }}");
    copy_file(&arena, TOKENIZERS "llama.model", source, "tokenizer.model");
    change(&arena, source, "tokenizer_config.json",
           "'added_tokens_decoder': {'9000': {'content': '<|user|>', 'special': true}}");
    Ids ids = {0};
    const Tokenizer *tokenizer = tokenizer_load(&arena, source, &error);
    assert_ok(tokenizer && tokenizer_save(tokenizer, saved, &error) &&
              tokenizer_encode_prompt(tokenizer, &ids, &arena, "<|user|>", 8, &error));
    assert_true(ids.count == 1 && ids.items[0] == 9000);
    assert_true(files_equal(template, path_join(&arena, saved, "chat_template.jinja")));
    assert_true(json_equal(read_json(&arena, source, "tokenizer_config.json"),
                           read_json(&arena, saved, "tokenizer_config.json")));
    assert_ok(tokenizer_save(tokenizer_bytes(&arena), saved, &error));
    assert_false(path_exists(path_join(&arena, saved, "chat_template.jinja")));
}

static void a_run_claims_a_model_type_only_if_transformers_computes_it(UNUSED void **state) {
    const char *const cases[][2] = {{"--model gpt2", "gpt2"},
                                    {"--model gpt2 --kv-heads 1", "phasor"},
                                    {"--model gpt2 --pos rope", "phasor"},
                                    {"--model gpt2 --pos tape --layers 2", "phasor"},
                                    {"--pos learned", "phasor"},
                                    {"--pos yarn --rope-factor 2", "llama"}};
    for (int i = 0; i < COUNT(cases); i++) {
        SCOPED_ARENA(arena);
        const char *run = scratch_folder(&arena);
        phasor_ok(&arena, "train " TINY " --tokenizer bytes %s --out %s", cases[i][0], run);
        assert_string_equal(
            json_string_value(json_member(read_json(&arena, run, "config.json"), "model_type")), cases[i][1]);
        assert_int_equal(run_model(&arena, run, "gpt2").status, 0);
        phasor_ok(&arena,
                  "train --init %s --pos alibi --rope-scaling none --data LICENSE --steps 1 --batch-size 1 "
                  "--threads 1 --out %s/tuned",
                  run, run);
    }
}

static void a_yarn_factor_that_misses_the_length_is_noted(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *folder = copy_of(&arena, "mistral"), *outputs[2];
    change(&arena, folder, "config.json",
           "'rope_scaling': {'type': 'yarn', 'factor': 4, 'original_max_position_embeddings': 1024}");
    for (int agree = 0; agree < 2; agree++) {
        change(&arena, folder, "config.json",
               arena_format(&arena, "'max_position_embeddings': %d", 2048 << agree));
        Outcome outcome = run_model(&arena, folder, "mistral");
        assert_int_equal(outcome.status, 0);
        assert_int_equal(!strstr(outcome.err, "max_position_embeddings is 2048; the factor is used"), agree);
        outputs[agree] = outcome.out;
    }
    assert_string_equal(outputs[0], outputs[1]);
}

static void a_scaling_that_follows_the_length_exports_with_a_factor(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *at = scratch_folder(&arena);
    phasor_ok(&arena, "train " TINY " --tokenizer bytes --out %s/short", at);
    phasor_ok(&arena,
              "train --init %s/short --rope-scaling yarn --seq-len 64 --data LICENSE --steps 1 --batch-size "
              "1 --threads 1 --out %s/long",
              at, at);
    assert_contains(phasor_ok(&arena, "export %s/long --out %s/ours", at, at).err,
                    "export with --rope-factor");
    assert_string_equal(phasor_ok(&arena, "export %s/long --rope-factor 4 --out %s", at, at).err, "");
    const json_t *scaling = json_member(read_json(&arena, at, "config.json"), "rope_scaling");
    assert_true(number_at(scaling, "original_max_position_embeddings") == 16);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(published_models_agree_with_transformers_and_survive_export),
        cmocka_unit_test(export_loses_nothing),
        cmocka_unit_test(what_is_not_computed_is_refused_by_name),
        cmocka_unit_test(only_harmless_tensors_may_be_added),
        cmocka_unit_test(a_tied_model_needs_no_head_and_no_metadata),
        cmocka_unit_test(stop_tokens_come_from_both_files),
        cmocka_unit_test(the_tokenizer_decides_what_goes_first),
        cmocka_unit_test(a_tokenizer_keeps_its_chat_format),
        cmocka_unit_test(a_run_claims_a_model_type_only_if_transformers_computes_it),
        cmocka_unit_test(a_yarn_factor_that_misses_the_length_is_noted),
        cmocka_unit_test(a_scaling_that_follows_the_length_exports_with_a_factor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
