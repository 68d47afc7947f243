// A language model's config.json, in transformers' keys.
#include "base/fields.h"
#include "llm/llm.h"
#include "nn/folder.h"

static bool read_special_tokens(LlmConfig *c, Arena *arena, const json_t *json, Error *error) {
    const json_t *eos = json_member(json, "eos_token_id");
    for (size_t i = 0; i < (json_is_array(eos) ? json_array_size(eos) : eos != NULL); i++) {
        const json_t *id = json_is_array(eos) ? json_array_get(eos, i) : eos;
        if (!json_is_integer(id)) return FAIL(error, "eos_token_id must be a number or a list of them");
        PUSH(arena, c->eos, (int32_t)clamp64(json_integer_value(id), -1, MAX_VOCAB_SIZE));
    }
    if (!fields_read(json, &(Field){"bos_token_id", FIELD_INTEGER, &c->bos, -1, .high = MAX_VOCAB_SIZE}, 1,
                     error))
        return false;
    if (c->bos >= c->vocab_size) c->bos = -1; // a default that was never set
    return true;
}

bool llm_config_read(LlmConfig *c, Arena *arena, const json_t *json, Error *error) {
    *c = (LlmConfig){{.names = &LLAMA_BLOCK, .epsilon = 1e-6}, {.name = "rope"}, .length = 2048, .bos = -1};
    StackConfig *s = &c->stack;
    int type, adape = -1;
    const Field fields[] = {
        {"model_type", FIELD_CHOICE, &type, .choices = "llama|phasor", .required = true},
        {"rpe_type", FIELD_CHOICE, &adape, .choices = "adape"},
        {"position_size", FIELD_INTEGER, &c->position.tape_inner, 1, .high = 4 * MAX_HEADS},
        {"vocab_size", FIELD_INTEGER, &c->vocab_size, 1, MAX_VOCAB_SIZE, .required = true},
        {"rms_norm_eps", FIELD_REAL, &s->epsilon, 1e-30, .high = 1},
        {"attention_bias", FIELD_FLAG, .value = &s->qkv_bias},
        {"mlp_bias", FIELD_FLAG, .value = &s->ffn_bias},
        {"max_position_embeddings", FIELD_INTEGER, &c->length, 1, .high = MAX_LENGTH},
        {"tie_word_embeddings", FIELD_FLAG, .value = &c->tied},
    };
    const Field ours[] = {
        {"length", FIELD_INTEGER, &c->length, 1, .high = MAX_LENGTH},
        {"task", FIELD_TEXT, .value = (void *)&c->task},
        {"max_digits", FIELD_INTEGER, &c->max_digits, 1, .high = MAX_LENGTH},
    };
    if (!fields_read(json, fields, COUNT(fields), error) || !stack_config_read(s, json, error) ||
        !fields_read(json_member(json, "phasor"), ours, COUNT(ours), error))
        return false;
    s->out_bias = s->qkv_bias;
    if (adape == 0) c->position.name = "tape";
    return read_special_tokens(c, arena, json, error) &&
           position_config_read(&c->position, arena, json, error);
}

json_t *llm_config_json(Arena *arena, const Llm *llm) {
    const LlmConfig *c = &llm->config;
    const StackConfig *s = &c->stack;
    const Scaling *scaling = &llm->positions.config.scaling;
    bool llama = positions_are_rope(&llm->positions),
         stretched = scaling->factor && scaling->kind != SCALING_DYNAMIC;
    int64_t reach = stretched
                        ? (int64_t)(scaling->factor *
                                    (double)(scaling->original_length ? scaling->original_length : c->length))
                        : c->length;
    json_t *eos = json_array();
    for (int64_t i = 0; i < c->eos.count; i++) json_array_append_new(eos, json_integer(c->eos.items[i]));
    json_t *json = json_pack(
        "{s[s] ss sI sf sb sb sI sb so sO? ss ss}", "architectures",
        llama ? "LlamaForCausalLM" : "PhasorForCausalLM", "model_type", llama ? "llama" : "phasor",
        "vocab_size", (json_int_t)c->vocab_size, "rms_norm_eps", s->epsilon, "attention_bias", s->qkv_bias,
        "mlp_bias", s->ffn_bias, "max_position_embeddings", (json_int_t)min64(reach, MAX_LENGTH),
        "tie_word_embeddings", c->tied, "bos_token_id", c->bos < 0 ? json_null() : json_integer(c->bos),
        "eos_token_id", c->eos.count > 1 ? eos : json_array_get(eos, 0), "torch_dtype", "float32", "dtype",
        "float32");
    json_decref(eos);
    stack_config_write(json, s);
    position_config_write(json, &llm->positions);
    json_t *ours = json_member(json, "phasor");
    json_object_set_new(ours, "length", json_integer(c->length));
    if (c->task) json_object_set_new(ours, "task", json_string(c->task));
    if (c->max_digits) json_object_set_new(ours, "max_digits", json_integer(c->max_digits));
    return json_keep(arena, json);
}
