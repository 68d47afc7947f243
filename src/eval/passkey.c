// Scores probes with one pass over each written-out problem, as eval/addition.c explains.
#include "eval/passkey.h"

#include <math.h>

// A cell's problems depend only on the seed, its length and its depth.
static Source *test_source(Arena *arena, const Llm *llm, const PasskeyTest *t, double depth, Error *error) {
    Random key = random_at(random_at(random_named(t->seed, "test"), t->length), llround(depth * 1e9));
    Probe probe = {.kind = t->kind,
                   .tokenizer = llm->tokenizer,
                   .bos = llm->config.bos,
                   .length = t->length,
                   .items = t->items,
                   .depth = depth,
                   .key = key};
    return probe_source(arena, &probe, error);
}

bool passkey_check(const Llm *llm, const PasskeyTest *test, Error *error) {
    SCOPED_ARENA(scratch);
    return positions_check_length(&llm->positions, test->length, error) &&
           test_source(&scratch, llm, test, 0, error);
}

bool eval_passkey(Tally *tallies, Llm *llm, const PasskeyTest *test, Error *error) {
    SCOPED_ARENA(scratch);
    Session session;
    if (!passkey_check(llm, test, error)) return false;
    for (int64_t i = 0; i < test->depth_count; i++) {
        Source *source = test_source(&scratch, llm, test, test->depths[i], error);
        if (!source) return false;
        source->examples = test->trials;
        if ((i == 0 && !measure_start(&session, &llm->model, &scratch, source, error)) ||
            !measure(tallies + i, session,
                     &(Measurement){source, .observe = test->observe, .context = test->context}, error))
            return false;
        if (!isfinite(tallies[i].loss))
            return FAIL(error, "the loss is not finite; the model's weights are damaged");
    }
    return true;
}
