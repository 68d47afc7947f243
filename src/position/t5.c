// T5's bias (Raffel et al. 2019): a learned number for each head and each bucket of distances, in every
// layer.
#include "position/encoding.h"

enum { BUCKETS = 32, EXACT = 16, FARTHEST = 128 };

static int64_t bucket(int64_t distance) {
    if (distance < EXACT) return distance;
    return min64(BUCKETS - 1, EXACT + (int64_t)(log2((double)distance / EXACT) /
                                                log2((double)FARTHEST / EXACT) * (BUCKETS - EXACT)));
}

static Tensor *bias(Stack *s, BiasKind *kind) {
    int64_t heads = s->config->heads;
    Terms terms = {0};
    for (int64_t i = 0; i < heads * FARTHEST; i++)
        add_term(s, &terms, i, bucket(i % FARTHEST) * heads + i / FARTHEST, 1);
    *kind = BIAS_TABLE;
    return map_values(s, layer_weight(s, "relative_bias", BUCKETS, heads, (WeightSpec){.deviation = 0.02f}),
                      heads, FARTHEST, terms);
}

const Encoding ENCODING_T5 = {.name = "t5",
                              .summary = "a learned bias for buckets of distance",
                              .parameters = "32 L H",
                              .guarantee = "shift-invariant",
                              .axes = TEXT,
                              .other_axes = CAUSAL_ONLY,
                              .hooks.bias = bias,
                              .relative = always_relative};
