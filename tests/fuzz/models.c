// Model folders: the weights and their index, and config.json of each family.
#include "parsers.h"

#include "base/weight_files.h"
#include "llm/generate.h"
#include "llm/score.h"
#include "nn/folder.h"
#include "vision/predict.h"

#include <math.h>

static Backend *open_backend(Arena *arena, Error *error) {
    Backend *backend = backend_open(arena, &(BackendConfig){DEVICE_CPU, PRECISION_FP32, .threads = 1}, error);
    SUCCEEDS(backend);
    return backend;
}

static bool is_image_model(Arena *arena, const char *folder, Error *error) {
    return json_member(folder_config(arena, folder, error), "image_size");
}

static void seed_weights(Seeds *seeds, Arena *arena) {
    static const char *const MODELS[] = {"gpt2", "mistral", "linear", "tape", "vit"};
    for (int i = 0; i < COUNT(MODELS); i++)
        PUSH(arena, *seeds,
             (Contents){{fixture(arena, "models/%s/model.safetensors", MODELS[i]),
                         [4] = fixture(arena, "models/%s/config.json", MODELS[i]),
                         fixture(arena, "models/vit/preprocessor_config.json")}});
    PUSH(arena, *seeds,
         (Contents){{[1] = fixture(arena, "models/sharded/" WEIGHTS_INDEX),
                     fixture(arena, "models/sharded/model-00001-of-00002.safetensors"),
                     fixture(arena, "models/sharded/model-00002-of-00002.safetensors"),
                     fixture(arena, "models/sharded/config.json")}});
    Bytes tape = fixture(arena, "models/tape/config.json"); // again, as its authors' files name it
    PUSH(arena, *seeds,
         (Contents){
             {fixture(arena, "models/tape/model.safetensors"), [4] = joined(
                                                                   arena,
                                                                   quoted(arena, "{'rpe_type': 'adape',"),
                                                                   (Bytes){tape.data + 1, tape.size - 1})}});
}

static bool use_weights(Arena *arena, const char *folder, Error *error) {
    Safetensors files = {0};
    if (!folder_tensors(&files, arena, folder, error)) return false;
    for (const StoredTensor *t = files.tensors.items; t < files.tensors.items + files.tensors.count; t++)
        if (t->type <= STORED_BF16)
            SUCCEEDS(safetensors_floats(NEW(arena, float, shape_count(t->shape)), t, t->shape, error));
    Backend *backend = open_backend(arena, error);
    return is_image_model(arena, folder, error) ? vit_load(arena, backend, folder, NULL, error) != NULL
                                                : llm_load(arena, backend, folder, NULL, error) != NULL;
}

const Parser SAFETENSORS_PARSER = {
    "safetensors",
    {WEIGHTS_FILE, WEIGHTS_INDEX, "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
     "config.json", "preprocessor_config.json"},
    seed_weights,
    use_weights,
    "F32|F16|BF16|I32|BOOL|U8|F4|F8_E4M3|I64|dtype|shape|data_offsets|__metadata__|weight_map|lm_head.weight|"
    "wte.weight|embed_tokens.weight|model.embed_tokens.weight|transformer.wte.weight|vit.embeddings.cls_"
    "token|"
    "vit.embeddings.position_embeddings|model.layers.0.post_attention_linear.weight|x.attn.bias|../|"
    "model-00001-of-00002.safetensors|tie_word_embeddings|version https://git-lfs"};

#define SIZES "'hidden_size': 16, 'intermediate_size': 16, 'num_hidden_layers': 2, 'num_attention_heads': 2"
#define CLASSES "'id2label': {'0': 'a', '1': 'b'}"
#define PLACES "'block': 2, 'places': 16, 'tape': 'full', 'tape_inner': 4"

static void add_image_seed(Seeds *seeds, Arena *arena, const char *type, const char *members) {
    PUSH(arena, *seeds,
         (Contents){
             {quoted(arena, "{'model_type': 'phasor-%s', 'patch_size': 2, " SIZES ", %s}", type, members),
              quoted(arena, "{'image_mean': 0.5, 'image_std': [1, 2, 3, 4], 'change_std': 1}")}});
}

static void seed_configs(Seeds *seeds, Arena *arena) {
    static const char *const MODELS[] = {"gpt2",   "mistral",  "sharded", "dynamic", "linear",
                                         "llama3", "longrope", "yarn",    "tape"};
    for (int i = 0; i < COUNT(MODELS); i++)
        PUSH(arena, *seeds,
             (Contents){
                 {fixture(arena, "models/%s/config.json", MODELS[i]), [2] = quoted(
                                                                          arena,
                                                                          "{'eos_token_id': [1, 2]}")}});
    PUSH(arena, *seeds,
         (Contents){{fixture(arena, "models/vit/config.json"),
                     fixture(arena, "models/vit/preprocessor_config.json")}});
    static const char *const GROUPS[] = {"mirrors", "oblique", "rings", "windows"};
    for (int i = 0; i < COUNT(GROUPS); i++)
        PUSH(arena, *seeds,
             (Contents){{fixture(arena, "group_vit/%s/config.json", GROUPS[i]), bytes_of("{}")}});
    for (const Encoding *const *e = ENCODINGS; e < ENCODINGS + ENCODING_COUNT; e++) {
        if ((*e)->axes & TEXT)
            PUSH(arena, *seeds,
                 (Contents){{quoted(arena,
                                    "{'model_type': 'phasor', 'vocab_size': 19, " SIZES ", 'phasor': {'pos': "
                                    "'%s', 'length': 16, 'task': 'addition', 'max_digits': 3, " PLACES "}}",
                                    (*e)->name)}});
        if ((*e)->axes & PLANE)
            add_image_seed(seeds, arena, "vit",
                           arena_format(arena,
                                        "'image_size': [4, 6], " CLASSES
                                        ", 'phasor': {'pos': '%s', 'pooling': "
                                        "'cls', 'coordinates': 'auto', 'first_image_size': 4, " PLACES "}",
                                        (*e)->name));
    }
    add_image_seed(seeds, arena, "vit",
                   "'image_size': [4, 4, 4], 'phasor': {'pos': 'axial', 'channels': 'vector', "
                   "'rope_scaling': {'rope_type': 'yarn', 'factor': 2, 'beta_fast': 8, 'beta_slow': 1}}");
    add_image_seed(seeds, arena, "frame-vit",
                   "'image_size': 8, " CLASSES ", 'phasor': {'stages': [2, 1], 'window': 2, 'shift_windows': "
                   "true, 'frames': 'gradient', 'mirrors': true, 'token_pool': 'attention'}");
    add_image_seed(seeds, arena, "frame-vit",
                   "'image_size': 8, 'phasor': {'stages': [1, 1, 1], 'channels': 'p:scalar:input,v:vector', "
                   "'periodic': true, 'grid_order': 'xy', 'frame_attention': true, 'frames': 'flow'}");
    add_image_seed(
        seeds, arena, "frame-vit",
        "'image_size': [4, 4, 4], 'num_channels': 4, 'phasor': {'channels': 'pseudo-vector,scalar'}");
}

static bool is_small(const Model *model) {
    return model->weights.count < 50000 && model->weights.list.count < 99;
}

// A model that opens must save a folder that opens as the same, and run to finite numbers or say why not.
static bool use_llm(Arena *arena, const char *path, Error *error) {
    Backend *backend = open_backend(arena, error);
    LlmFolder folder;
    if (!llm_folder_open(&folder, arena, path, error)) return false;
    bool abacus = strstr(folder.config.position.name, "abacus");
    Llm *llm = llm_new(arena, backend, &folder.config, abacus ? tokenizer_arithmetic(arena) : NULL, error);
    if (!llm) return FAIL_AT(error, "%s", path);
    if (!is_small(&llm->model)) return true;
    LlmConfig saved;
    SUCCEEDS(llm_config_read(&saved, arena, llm_config_json(arena, llm), error));
    const Llm *again = llm_new(arena, backend, &saved, llm->tokenizer, error);
    SUCCEEDS(again);
    HOLDS(again->model.weights.count == llm->model.weights.count);

    weights_initialise(&llm->model.weights, 0);
    Scored row = {.first_target = 1};
    for (int i = 0; i < 4; i++) PUSH(arena, row.ids, (int32_t)(5 * i % llm->config.vocab_size));
    if (!llm_score(&row, 1, arena, llm, error)) return true;
    for (int i = 0; i < 3; i++) HOLDS(isfinite(row.logprobs[i]));
    llm_generate(&row.ids, 1, arena, llm, &(Sampling){.max_tokens = 2, .top_p = 1}, error);
    return true;
}

static bool use_vit(Arena *arena, const char *path, Error *error) {
    Backend *backend = open_backend(arena, error);
    VitConfig config, saved;
    if (!vit_config_read(&config, arena, path, error)) return false;
    Vit *vit = vit_new(arena, backend, &config, error);
    if (!vit) return FAIL_AT(error, "%s", path);
    if (!is_small(&vit->model) || image_value_count(vit->image) > 1024) return true;
    const char *copy = path_join(arena, path, ".copy");
    SUCCEEDS(folder_create(copy, error) && vit_describe(vit, copy, error) &&
             vit_config_read(&saved, arena, copy, error));
    const Vit *again = vit_new(arena, backend, &saved, error);
    SUCCEEDS(again);
    HOLDS(again->model.weights.count == vit->model.weights.count);

    weights_initialise(&vit->model.weights, 0);
    Predictor p;
    if (!predictor_open(&p, arena, vit, 1, error)) return true;
    float *in = NEW(arena, float, p.inputs), *out = NEW(arena, float, p.outputs);
    for (int64_t i = 0, channels = config.image.channels; i < p.inputs; i++)
        in[i] = config.mean[i % channels] + fminf(1, config.deviation[i % channels]) * (float)(i * i % 7) / 7;
    predict(&p, out, in, 1);
    for (int64_t i = 0; i < p.outputs; i++) HOLDS(isfinite(out[i]));
    return true;
}

static bool use_config(Arena *arena, const char *folder, Error *error) {
    return (is_image_model(arena, folder, error) ? use_vit : use_llm)(arena, folder, error);
}

const Parser CONFIG_PARSER = {
    "config",
    {"config.json", "preprocessor_config.json", "generation_config.json"},
    seed_configs,
    use_config,
    "head_dim|num_key_value_heads|num_channels|image_size|partial_rotary_factor|rope_theta|rope_scaling|"
    "rope_parameters|max_position_embeddings|original_max_position_embeddings|factor|attention_factor|mscale|"
    "mscale_all_dim|beta_fast|beta_slow|truncate|rpe_type|adape|position_size|attention_bias|mlp_bias|n_"
    "inner|"
    "family|first_length|block|window|block_kind|swiglu|mean|do_normalize|llama|gpt2|mistral|phasor|"
    "phasor-group-vit|phasor-frame-vit|linear|ntk|dynamic|yarn|llama3|longrope|tape|learned|rope|alibi|t5|"
    "fire|"
    "liere|comrope|mixed|input|" ACTIVATION_NAMES "|" COORDINATE_NAMES "|" TAPE_NAMES "|" GROUP_NAMES
    "|" KERNEL_BASIS_NAMES "|" FRAME_NAMES "|" CHANNEL_TYPE_NAMES};
