// Reads the prompt a chunk at a time, then samples a token at a time.
#include "llm/generate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK = 1024 };

typedef struct {
    float odds;
    int32_t token;
} Candidate;

static int likelier_first(const void *a, const void *b) {
    const Candidate *x = a, *y = b;
    return x->odds != y->odds ? (x->odds < y->odds ? 1 : -1) : x->token - y->token;
}

// Temperature, then top-k, then top-p of what remains, as transformers applies them.
int32_t sample_token(const float *logits, int64_t count, const Sampling *s, Random random) {
    int32_t best = 0;
    for (int32_t i = 0; i < count; i++) {
        if (!isfinite(logits[i])) return -1;
        if (logits[i] > logits[best]) best = i;
    }
    if (s->temperature == 0) return best;
    SCOPED_ARENA(scratch);
    Candidate *candidates = NEW(&scratch, Candidate, count);
    int64_t kept = 0;
    for (int32_t i = 0; i < count; i++) { // what is dropped here has less than 1e-6 of the chance in all
        float odds = expf((float)((logits[i] - logits[best]) / s->temperature));
        if (odds * (float)count > 1e-6f) candidates[kept++] = (Candidate){odds, i};
    }
    if (s->top_k || s->top_p < 1) qsort(candidates, kept, sizeof *candidates, likelier_first);
    if (s->top_k) kept = min64(kept, s->top_k);
    double total = 0, nucleus = candidates[0].odds;
    for (int64_t i = 0; i < kept; i++) total += candidates[i].odds;
    int64_t size = 1;
    while (size < kept && nucleus < s->top_p * total) nucleus += candidates[size++].odds;
    double draw = random_uniform(&random) * nucleus;
    for (int64_t i = 0; i < size - 1; i++)
        if ((draw -= candidates[i].odds) < 0) return candidates[i].token;
    return candidates[size - 1].token;
}

static bool is_end(const LlmConfig *config, int32_t token) {
    for (int64_t i = 0; i < config->eos.count; i++)
        if (config->eos.items[i] == token) return true;
    return false;
}

static bool generate_one(Ids *ids, Arena *arena, Llm *llm, const Sampling *sampling, Error *error) {
    if (!ids->count) return FAIL_USAGE(error, "this model has no token to start from; give a --prompt");
    if (!sampling->max_tokens) return true;
    SCOPED_ARENA(scratch);
    int64_t end = ids->count + sampling->max_tokens, length = end - 1, vocab = llm->config.vocab_size;
    Capacity capacity = {1, min64(CHUNK, ids->count), .targets = 1, .cache_rows = length, .logits = vocab};
    Session session;
    if (!positions_check_length(&llm->positions, length, error) ||
        !model_start(&session, &llm->model, &scratch, capacity, error))
        return false;
    Batch *batch = session.batch;
    batch->length = length;
    for (int64_t cached = 0; ids->count < end;) {
        int64_t rows = min64(capacity.length, ids->count - cached);
        batch_clear(batch);
        batch_add_sequence(batch, (Sequence){rows, cached, .causal = true});
        memcpy(batch->token, ids->items + cached, rows * sizeof(int32_t));
        if ((cached += rows) == ids->count) batch_add_target(batch, rows - 1, 0);
        graph_run(session.graph, batch);
        if (!batch->targets) continue;
        int32_t token = sample_token(batch->logits, vocab, sampling,
                                     random_at(random_named(sampling->seed, "sampling"), ids->count));
        if (token < 0) return FAIL(error, "the model's logits are not finite; its weights are damaged");
        if (is_end(&llm->config, token)) break;
        PUSH(arena, *ids, token);
        if (sampling->emit) sampling->emit(sampling->context, ids);
    }
    return true;
}

bool llm_generate(Ids *prompts, int64_t count, Arena *arena, Llm *llm, const Sampling *sampling,
                  Error *error) {
    for (int64_t i = 0; i < count; i++)
        if (!generate_one(prompts + i, arena, llm, sampling, error)) return false;
    return true;
}
