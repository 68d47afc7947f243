// FIRE (Li et al. 2023): the bias is a small MLP of the log distance, relative to the query's own log place.
#include "position/encoding.h"

// Lays the weights end to end, as BIAS_FIRE reads them. The last layer's bias would cancel in the softmax.
static Tensor *bias(Stack *s, BiasKind *kind) {
    const Positions *p = s->positions;
    int64_t heads = s->config->heads, at = 0;
    double threshold = (double)places_or(p, clamp64(p->config.first_length / 2, 1, 512));
    const struct {
        const char *name;
        int64_t count;
        WeightSpec start;
        double scale;
    } parts[] = {
        {"fire.c", 1, {.offset = 0.1f}, 1},
        {"fire.threshold", 1, {.offset = 1}, threshold},
        {"fire.w1", FIRE_UNITS, {.deviation = 0.02f}, 1},
        {"fire.b1", FIRE_UNITS, {.offset = 0}, 1},
        {"fire.w2", heads * FIRE_UNITS, {.deviation = 0.02f}, 1},
    };
    Tensor *all = NULL;
    for (int64_t i = 0; i < COUNT(parts); i++) {
        Terms terms = {0};
        for (int64_t j = 0; j < parts[i].count; j++) add_term(s, &terms, at++, j, parts[i].scale);
        Tensor *part = map_values(s, layer_weight(s, parts[i].name, parts[i].count, 1, parts[i].start), 1,
                                  2 + (2 + heads) * FIRE_UNITS, terms);
        all = nn_add(s->graph, all, part, 0, false);
    }
    *kind = BIAS_FIRE;
    return all;
}

static bool check(const Positions *p, UNUSED const StackConfig *stack, Error *error) {
    if (!p->draws_places && p->config.scaling.kind != SCALING_LINEAR) return true;
    return FAIL_USAGE(error, "fire counts tokens, so it cannot follow the moved places of random-rope or of "
                             "linear scaling; leave one out");
}

const Encoding ENCODING_FIRE = {.name = "fire",
                                .summary = "a learned bias of the relative log distance",
                                .parameters = "L (66 + 32 H)",
                                .guarantee = "none",
                                .axes = TEXT,
                                .other_axes = CAUSAL_ONLY,
                                .hooks.bias = bias,
                                .check = check};
