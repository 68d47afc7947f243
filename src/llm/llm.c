// The decoder: embedding, blocks, norm and head.
#include "llm/llm.h"

#include <ctype.h>
#include <inttypes.h>

const BlockNames GPT2_BLOCK = {.layers = "transformer.h",
                               .places = "transformer.wpe.weight",
                               .attention_norm = "ln_1",
                               .q = "attn.q",
                               .k = "attn.k",
                               .v = "attn.v",
                               .o = "attn.c_proj",
                               .ffn_norm = "ln_2",
                               .up = "mlp.c_fc",
                               .down = "mlp.c_proj",
                               .qkv = "attn.c_attn",
                               .transposed = true};

const char *llm_embedding_name(const LlmConfig *c) {
    return c->stack.names == &GPT2_BLOCK ? "transformer.wte.weight" : "model.embed_tokens.weight";
}

static void build(const Model *model, Graph *graph) {
    const Llm *llm = (const Llm *)model;
    const LlmConfig *c = &llm->config;
    Stack stack = positions_stack(&llm->positions, graph, &c->stack);
    WeightSpec table = {
        {{llm_embedding_name(c), c->vocab_size}}, c->stack.dim, .role = ROLE_OUTER, .deviation = 0.02f};
    Tensor *embedding = nn_weight(graph, table);
    Tensor *x = stack_build(&stack, nn_lookup(graph, embedding, BY_TOKEN));
    x = stack_norm(&stack, x, c->stack.names == &GPT2_BLOCK ? "transformer.ln_f" : "model.norm");
    table.parts[0].name = "lm_head.weight";
    table.frozen = c->stack.tuning.kind != TUNE_ALL;
    nn_loss(graph, (Linear){x, .weight = c->tied ? embedding : nn_weight(graph, table)}, 0);
}

static bool find_digits(Llm *llm, Arena *arena, Error *error) {
    const char *name = llm->config.position.name;
    if (!llm->tokenizer)
        return FAIL(error,
                    "%s needs a tokenizer, to tell which tokens are digits; put one in the model's folder",
                    name);
    bool *digits = NEW(arena, bool, llm->config.vocab_size);
    for (int32_t id = 0; id < llm->tokenizer->vocab_size; id++) {
        SCOPED_ARENA(scratch);
        Bytes text = tokenizer_decode(llm->tokenizer, &scratch, &id, 1);
        digits[id] = text.size && isdigit(text.data[text.size - 1]);
        if (digits[id] && text.size > 1 && isdigit(text.data[text.size - 2]))
            return FAIL(error,
                        "%s needs a token for each digit, but this tokenizer has '%s'; use bytes or "
                        "sentencepiece",
                        name, text.data);
    }
    llm->positions.digits = digits;
    return true;
}

void llm_choose_family(LlmConfig *c, bool gpt2) {
    StackConfig *s = &c->stack;
    c->position.name = gpt2 ? "learned" : "rope";
    c->tied |= gpt2;
    s->names = gpt2 ? &GPT2_BLOCK : &LLAMA_BLOCK;
    s->activation = gpt2 ? GELU_TANH : SILU;
    s->layer_norm = s->qkv_bias = s->out_bias = s->ffn_bias = gpt2;
    s->epsilon = 1e-5;
}

static bool open_llm(Llm *llm, Arena *arena, Error *error) {
    LlmConfig *c = &llm->config;
    if (llm->tokenizer && llm->tokenizer->vocab_size > c->vocab_size)
        return FAIL(error,
                    "the tokenizer has %" PRId64 " tokens, but the model's vocabulary only %" PRId64
                    "; they do not belong together",
                    llm->tokenizer->vocab_size, c->vocab_size);
    return stack_check(&c->stack, error) &&
           positions_open(&llm->positions, &c->position, (Grid){1, .trained = {c->length}}, &c->stack,
                          error) &&
           (!llm->positions.reads_digits || find_digits(llm, arena, error));
}

Llm *llm_new(Arena *arena, Backend *backend, const LlmConfig *config, const Tokenizer *tokenizer,
             Error *error) {
    Llm *llm = NEW(arena, Llm, 1);
    *llm = (Llm){.config = *config, .tokenizer = tokenizer};
    return open_llm(llm, arena, error) && model_open(&llm->model, arena, backend, build, error) ? llm : NULL;
}

bool llm_encode(const Llm *llm, Ids *ids, Arena *arena, const char *text, int64_t size, bool special_tokens,
                Error *error) {
    if (!llm->tokenizer)
        return FAIL(error, "this model has no tokenizer, so it cannot read text; put one in its folder");
    int64_t first =
        llm->config.bos < 0 && special_tokens && size == 0 ? llm->tokenizer->bos : llm->config.bos;
    if (first >= 0) PUSH(arena, *ids, (int32_t)first);
    return (special_tokens ? tokenizer_encode_prompt : tokenizer_encode)(llm->tokenizer, ids, arena, text,
                                                                         size, error);
}
