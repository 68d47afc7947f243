// ALiBi (Press et al. 2021): each head's scores fall with distance, at a fixed slope.
#include "position/encoding.h"

typedef struct {
    int64_t heads, offsets;
} Slopes;

static void fill(float *out, const Batch *batch, void *context) {
    const Slopes *table = context;
    int64_t needed = min64(table->offsets, batch->first_place + batch->places);
    // Heads past the largest power of two take the slopes that lie between the others'.
    int64_t power = 1;
    while (2 * power <= table->heads) power *= 2;
    for (int64_t h = 0; h < table->heads; h++) {
        float slope = exp2f(-(float)(h < power ? 8 * (h + 1) : 8 * (h - power) + 4) / (float)power);
        for (int64_t offset = 0; offset < needed; offset++)
            out[h * table->offsets + offset] = -slope * (float)offset;
    }
}

static Tensor *bias(Stack *s, BiasKind *kind) {
    *kind = BIAS_TABLE;
    if (s->layer > 0) return s->bias;
    Slopes *table = NEW(s->graph->arena, Slopes, 1);
    *table = (Slopes){s->config->heads, distance_count(s)};
    return nn_input(s->graph, table->heads, table->offsets, fill, table);
}

const Encoding ENCODING_ALIBI = {.name = "alibi",
                                 .summary = "a linear penalty on distance",
                                 .parameters = "0",
                                 .guarantee = "shift-invariant",
                                 .axes = TEXT,
                                 .other_axes = CAUSAL_ONLY,
                                 .hooks.bias = bias,
                                 .relative = always_relative};
