// Runs a language model on tokens at several positions, and compares the logits.
#include "eval/symmetry.h"

#include <math.h>
#include <string.h>

double logit_defect(const float *logits, const float *moved, int64_t count) {
    double change = 0, size = 1e-30;
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(logits[i] - moved[i])) return INFINITY;
        change = fmax(change, fabsf(logits[i] - moved[i]));
        size = fmax(size, fabsf(logits[i]));
    }
    return change / size;
}

// Half the trained length at most, so that a shift stays within what every encoding reaches.
int64_t text_symmetry_length(const Llm *llm) { return clamp64(llm->config.length / 2, 1, 128); }

bool text_symmetry(Defects *defects, Llm *llm, const int32_t *tokens, int64_t sequences, Error *error) {
    SCOPED_ARENA(scratch);
    int64_t length = text_symmetry_length(llm), vocab = llm->config.vocab_size,
            far = llm->config.length - length;
    Session session;
    if (!model_start(&session, &llm->model, &scratch, (Capacity){1, length, .logits = vocab}, error))
        return false;
    float *unmoved = NEW(&scratch, float, (length * vocab));
    Batch *batch = session.batch;
    batch->length = llm->config.length;
    *defects = NO_DEFECTS;
    const int64_t shifts[] = {0, min64(1, far), far};
    for (int64_t sequence = 0; sequence < sequences; sequence++)
        for (int64_t i = 0; i < COUNT(shifts); i++) {
            batch_clear(batch);
            batch_add_sequence(batch, (Sequence){length, .shift = shifts[i], .causal = true});
            memcpy(batch->token, tokens + sequence * length, length * sizeof *tokens);
            for (int64_t row = 0; row < length; row++) batch_add_target(batch, row, 0);
            graph_run(session.graph, batch);
            if (i == 0) memcpy(unmoved, batch->logits, length * vocab * sizeof(float));
            defects->shift = fmax(defects->shift, logit_defect(unmoved, batch->logits, length * vocab));
        }
    defects->shift_along[0] = defects->shift;
    return true;
}
