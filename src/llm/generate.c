// Reads prompts a chunk at a time, then samples a token at a time, for prompts of similar length together.
#include "llm/generate.h"

#include "base/machine.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_PROMPTS = 64, MOST_SPREAD = 4096 }; // in a batch; between their lengths

static bool is_end(const LlmConfig *config, int32_t token) {
    EACH (end, config->eos)
        if (*end == token) return true;
    return false;
}

typedef struct {
    Ids *ids;
    int64_t length; // of the prompt
    int64_t cached;
    bool done;
} Request;

// Requests that share a session, the longest first. Each has batch->length rows of the cache.
typedef struct {
    Llm *llm;
    const Sampling *sampling;
    Arena *arena; // of the ids
    Request *requests;
    int64_t count;
    Session session;
} Cohort;

static int longer_first(const void *a, const void *b) {
    const Request *x = a, *y = b;
    int64_t order = x->length != y->length ? y->length - x->length : x->ids - y->ids;
    return (order > 0) - (order < 0);
}

// Takes as many of the waiting requests as can share a batch and fit in a quarter of the memory.
static bool open_cohort(Cohort *g, Arena *arena, int64_t waiting, Error *error) {
    Llm *llm = g->llm;
    const int64_t longest = g->requests->length, least = g->sampling->scaled_for;
    const int64_t length = max64(least, longest + g->sampling->max_tokens - 1);
    const bool equal_only = length > least && positions_depend_on_length(&llm->positions);
    const int64_t spread = equal_only ? 0 : min64(MOST_SPREAD, longest);
    if (!positions_check_length(&llm->positions, length, error)) return false;
    g->count = 1;
    while (g->count < min64(waiting, MOST_PROMPTS) && longest - g->requests[g->count].length <= spread)
        g->count++;
    Capacity c = {.length = min64(PREFILL_CHUNK, longest),
                  .positions = spread + 1,
                  .targets = 1,
                  .logits = llm->config.vocab_size};
    for (;; g->count = ceil_div(g->count, 2)) {
        SCOPED_ARENA(scratch);
        c.sequences = g->count;
        c.cache_rows = g->count * length;
        if (g->count == 1) break;
        const Graph *graph = model_plan(&llm->model, &scratch, c, 0, error);
        if (graph && graph_bytes(graph) <= (double)llm->model.weights.backend->memory / 4) break;
    }
    if (!model_start(&g->session, &llm->model, arena, c, error)) return false;
    g->session.batch->length = length; // so a scaling stays the same from the first token to the last
    return true;
}

// Runs the next chunk of each prompt, or else the last token of each text, and extends those that it has
// read.
static bool advance(Cohort *g, bool prefill, Error *error) {
    const Sampling *s = g->sampling;
    const int64_t vocab = g->llm->config.vocab_size;
    Batch *batch = g->session.batch;
    Request *read[MOST_PROMPTS];
    int64_t count = 0;
    batch_clear(batch);
    for (Request *r = g->requests; r < g->requests + g->count; r++) {
        int64_t rows = min64(PREFILL_CHUNK, (prefill ? r->length : r->ids->count) - r->cached);
        if (r->done || !rows) continue;
        int64_t row = batch_add_sequence(
            batch, (Sequence){rows, r->cached, (r - g->requests) * batch->length, .causal = true});
        memcpy(batch->token + row, r->ids->items + r->cached, rows * sizeof(int32_t));
        r->cached += rows;
        if (r->cached < r->ids->count) continue;
        read[count++] = r;
        batch_add_target(batch, row + rows - 1, 0);
    }
    graph_run(g->session.graph, batch);
    for (int64_t i = 0; i < count; i++) {
        Request *r = read[i];
        int32_t token = sample_token(batch->logits + i * vocab, vocab, s,
                                     random_at(random_named(s->seed, "sampling"), r->ids->count));
        if (token < 0) return FAIL(error, "the logits are not finite; the model's weights are damaged");
        r->done = is_end(&g->llm->config, token);
        if (r->done) continue;
        PUSH(g->arena, *r->ids, token);
        r->done = r->ids->count - r->length == s->max_tokens;
        if (s->emit) s->emit(s->context, r->ids);
    }
    return true;
}

static bool run_phase(Cohort *g, bool prefill, Pace *pace, Error *error) {
    const double start = seconds_now();
    do {
        if (!advance(g, prefill, error)) return false;
        pace->tokens += g->session.batch->rows;
    } while (g->session.batch->rows);
    pace->seconds += seconds_now() - start;
    return true;
}

bool llm_generate(Ids *prompts, int64_t count, Arena *arena, Llm *llm, const Sampling *sampling,
                  Error *error) {
    SCOPED_ARENA(scratch);
    Request *requests = NEW(&scratch, Request, count);
    for (int64_t i = 0; i < count; i++) {
        if (!prompts[i].count)
            return FAIL_USAGE(error, "this model has no token to start from; give a --prompt");
        requests[i] = (Request){prompts + i, .length = prompts[i].count};
    }
    qsort(requests, count, sizeof *requests, longer_first);
    Paces unwanted = {0}, *paces = sampling->paces ? sampling->paces : &unwanted;
    for (int64_t first = 0; first < count && sampling->max_tokens;) {
        SCOPED_ARENA(memory);
        Cohort cohort = {llm, sampling, arena, .requests = requests + first};
        if (!open_cohort(&cohort, &memory, count - first, error) ||
            !run_phase(&cohort, true, &paces->prefill, error) ||
            !run_phase(&cohort, false, &paces->decoding, error))
            return false;
        first += cohort.count;
    }
    return true;
}
