// A language model's config.json, in transformers' keys.
#include "base/fields.h"
#include "llm/llm.h"
#include "llm/sources.h"
#include "nn/folder.h"

// Settings with which transformers computes something else.
static const char ANY_MODEL[] = "{'quantization_config': null, 'sliding_window': null, 'is_causal': true}";
static const char PLAIN_GPT2[] = "{'scale_attn_weights': true, 'scale_attn_by_inverse_layer_idx': false, "
                                 "'add_cross_attention': false, 'pruned_heads': {}}";
static const char PLAIN_ROPE[] = "{'partial_rotary_factor': 1, 'rope_interleaved': false}";

#define MODEL_TYPES "llama|mistral|gpt2|phasor"
typedef enum { TYPE_LLAMA, TYPE_MISTRAL, TYPE_GPT2, TYPE_OURS } ModelType;

bool llm_read_stop_tokens(LlmConfig *c, Arena *arena, const json_t *json, Error *error) {
    enum { MAX_STOP_TOKENS = 1024 };
    const json_t *eos = json_member(json, "eos_token_id");
    for (size_t i = 0; i < (json_is_array(eos) ? json_array_size(eos) : eos != NULL); i++) {
        const json_t *item = json_is_array(eos) ? json_array_get(eos, i) : eos;
        if (!json_is_integer(item) || i == MAX_STOP_TOKENS)
            return FAIL(error, "eos_token_id must be a number or a list of up to %d", MAX_STOP_TOKENS);
        int64_t id = json_integer_value(item), known = 0;
        while (known < c->eos.count && c->eos.items[known] != id) known++;
        if (known == c->eos.count && id >= 0 && id < c->vocab_size) PUSH(arena, c->eos, (int32_t)id);
    }
    return true;
}

static bool read_gpt2(LlmConfig *c, const json_t *json, Error *error) {
    StackConfig *s = &c->stack;
    const Field fields[] = {
        {"n_embd", FIELD_INTEGER, &s->dim, 2, MAX_WIDTH, .required = true},
        {"n_inner", FIELD_INTEGER, &s->ffn, 2, .high = 4 * MAX_WIDTH},
        {"n_layer", FIELD_INTEGER, &s->layers, 1, MAX_LAYERS, .required = true},
        {"n_head", FIELD_INTEGER, &s->heads, 1, MAX_HEADS, .required = true},
        {"n_positions", FIELD_INTEGER, &c->length, 1, MAX_LENGTH, .required = true},
        {"activation_function", FIELD_CHOICE, &s->activation, .choices = ACTIVATION_NAMES},
        {"layer_norm_epsilon", FIELD_REAL, &s->epsilon, 1e-30, .high = 1},
    };
    if (!config_require(json, PLAIN_GPT2, error) || !fields_read(json, fields, COUNT(fields), error))
        return false;
    c->position.places = c->length;
    return true;
}

// Llama's keys, which also describe the models that only we compute.
static bool read_llama(LlmConfig *c, const json_t *json, ModelType type, Error *error) {
    StackConfig *s = &c->stack;
    int adape = -1;
    const Field fields[] = {
        {"rpe_type", FIELD_CHOICE, &adape, .choices = "adape"},
        {"position_size", FIELD_INTEGER, &c->position.tape_inner, 1, .high = 4 * MAX_HEADS},
        {"rms_norm_eps", FIELD_REAL, &s->epsilon, 1e-30, .high = 1},
        {"attention_bias", FIELD_FLAG, .value = &s->qkv_bias},
        {"mlp_bias", FIELD_FLAG, .value = &s->ffn_bias},
        {"max_position_embeddings", FIELD_INTEGER, &c->length, 1, .high = MAX_LENGTH},
    };
    s->epsilon = 1e-6;
    c->length = 2048;
    if (type == TYPE_MISTRAL) {
        s->kv_heads = 8;
        c->length = 131072;
    }
    if (type == TYPE_MISTRAL && !json_object_get(json, "sliding_window"))
        return FAIL(error, "sliding_window is 4096 by default, but Phasor computes only models without it");
    if (!fields_read(json, fields, COUNT(fields), error) || !stack_config_read(s, json, error)) return false;
    s->out_bias = s->qkv_bias;
    if (adape == 0) c->position.name = "tape";
    return type == TYPE_OURS || (config_require(json, PLAIN_ROPE, error) &&
                                 config_require(json_member(json, "rope_parameters"), PLAIN_ROPE, error) &&
                                 config_require(json_member(json, "rope_scaling"), PLAIN_ROPE, error));
}

bool llm_config_read(LlmConfig *c, Arena *arena, const json_t *json, Error *error) {
    *c = (LlmConfig){.bos = -1};
    ModelType type = TYPE_LLAMA;
    int gpt2 = 0;
    const Field fields[] = {
        {"vocab_size", FIELD_INTEGER, &c->vocab_size, 1, MAX_VOCAB_SIZE, .required = true},
        {"tie_word_embeddings", FIELD_FLAG, .value = &c->tied},
        {"bos_token_id", FIELD_INTEGER, &c->bos, -1, .high = MAX_VOCAB_SIZE},
    };
    const Field ours[] = {
        {"length", FIELD_INTEGER, &c->length, 1, .high = MAX_LENGTH},
        {"task", FIELD_TEXT, .value = (void *)&c->task},
        {"max_digits", FIELD_INTEGER, &c->max_digits, 1, .high = MAX_DIGITS},
    };
    const json_t *own = json_member(json, "phasor");
    if (!fields_read(json,
                     &(Field){"model_type", FIELD_CHOICE, &type, .choices = MODEL_TYPES, .required = true}, 1,
                     error) ||
        !fields_read(own, &(Field){"family", FIELD_CHOICE, &gpt2, .choices = "llama|gpt2"}, 1, error) ||
        !config_require(json, ANY_MODEL, error))
        return false;
    llm_choose_family(c, gpt2 || type == TYPE_GPT2);
    if (!(type == TYPE_GPT2 ? read_gpt2(c, json, error) : read_llama(c, json, type, error)) ||
        !fields_read(json, fields, COUNT(fields), error) || !fields_read(own, ours, COUNT(ours), error) ||
        !position_config_read(&c->position, arena, json, error))
        return false;
    if (c->bos >= c->vocab_size) c->bos = -1; // a default that was never set
    if (c->position.rotary_share == 1) c->position.rotary_share = 0;
    return llm_read_stop_tokens(c, arena, json, error);
}

json_t *llm_tokens_json(Arena *arena, const Llm *llm) {
    const LlmConfig *c = &llm->config;
    int64_t bos = c->bos < 0 && llm->tokenizer ? llm->tokenizer->bos : c->bos;
    json_t *eos = json_keep(arena, json_array());
    for (int64_t i = 0; i < c->eos.count; i++) json_array_append_new(eos, json_integer(c->eos.items[i]));
    return json_keep(arena, json_pack("{so sO?}", "bos_token_id", bos < 0 ? json_null() : json_integer(bos),
                                      "eos_token_id", c->eos.count > 1 ? eos : json_array_get(eos, 0)));
}

// Whether transformers' GPT-2 computes the same.
static bool is_gpt2(const Llm *llm) {
    const StackConfig *s = &llm->config.stack;
    return s->names == &GPT2_BLOCK && positions_have(&llm->positions, "learned") &&
           !llm->positions.parts[1] && s->kv_heads == s->heads && s->heads * s->head_dim == s->dim;
}

static json_t *gpt2_json(const Llm *llm) {
    SCOPED_ARENA(scratch);
    const StackConfig *s = &llm->config.stack;
    json_int_t places = positions_reach(&llm->positions);
    return json_pack(
        "{s[s] ss sI sI sI sI sI sI ss sf s{}}", "architectures", "GPT2LMHeadModel", "model_type", "gpt2",
        "n_embd", (json_int_t)s->dim, "n_inner", (json_int_t)s->ffn, "n_layer", (json_int_t)s->layers,
        "n_head", (json_int_t)s->heads, "n_positions", places, "n_ctx", places, "activation_function",
        choice_name(&scratch, ACTIVATION_NAMES, s->activation), "layer_norm_epsilon", s->epsilon, "phasor");
}

static json_t *llama_json(const Llm *llm) {
    const LlmConfig *c = &llm->config;
    const StackConfig *s = &c->stack;
    const Scaling *scaling = &llm->positions.config.scaling;
    bool gpt2 = s->names == &GPT2_BLOCK, llama = !gpt2 && positions_are_rope(&llm->positions),
         stretched = scaling->factor && scaling->kind != SCALING_DYNAMIC;
    int64_t original = scaling->original_length ? scaling->original_length : c->length,
            reach = stretched ? max64(c->length, (int64_t)(scaling->factor * (double)original)) : c->length;
    json_t *json = json_pack(
        "{s[s] ss sf sb sb sI}", "architectures", llama ? "LlamaForCausalLM" : "PhasorForCausalLM",
        "model_type", llama ? "llama" : "phasor", "rms_norm_eps", s->epsilon, "attention_bias", s->qkv_bias,
        "mlp_bias", s->ffn_bias, "max_position_embeddings", (json_int_t)min64(reach, MAX_LENGTH));
    stack_config_write(json, s);
    position_config_write(json, &llm->positions);
    if (gpt2) json_object_set_new(json_member(json, "phasor"), "family", json_string("gpt2"));
    return json;
}

json_t *llm_config_json(Arena *arena, const Llm *llm) {
    const LlmConfig *c = &llm->config;
    json_t *json = json_keep(arena, is_gpt2(llm) ? gpt2_json(llm) : llama_json(llm)),
           *ours = json_member(json, "phasor");
    json_object_update_new(json, json_pack("{sI sb ss ss}", "vocab_size", (json_int_t)c->vocab_size,
                                           "tie_word_embeddings", c->tied, "torch_dtype", "float32", "dtype",
                                           "float32"));
    json_object_update(json, llm_tokens_json(arena, llm));
    json_object_set_new(ours, "length", json_integer(c->length));
    if (c->task) json_object_set_new(ours, "task", json_string(c->task));
    if (c->max_digits) json_object_set_new(ours, "max_digits", json_integer(c->max_digits));
    return json;
}
