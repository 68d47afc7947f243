// Measures perplexity over sliding or disjoint windows.
#include "eval/perplexity.h"

static void add_to_bands(void *context, const Batch *batch) {
    Perplexity *result = context;
    for (int64_t t = 0; t < batch->targets; t++) {
        int32_t place = batch->place[batch->target_row[t]], band = place ? 32 - __builtin_clz(place) : 0;
        result->band_loss[band] += batch->loss[t];
        result->band_targets[band]++;
    }
}

bool eval_perplexity(Perplexity *result, Llm *llm, const Windows *windows, Error *error) {
    SCOPED_ARENA(scratch);
    const Source *source = windows_source(&scratch, windows);
    Session session;
    *result = (Perplexity){0};
    return positions_check_length(&llm->positions, windows->length, error) &&
           measure_start(&session, &llm->model, &scratch, source, error) &&
           measure(&result->tally, session,
                   &(Measurement){source, .observe = add_to_bands, .context = result}, error);
}
