// ComRoPE (Yu et al. 2025), linearly dependent form: a block's generators are multiples of one skew matrix.
#include "position/encoding.h"

static Rotation rotation(Stack *s) {
    const Positions *p = s->positions;
    Blocks blocks = generator_blocks(p);
    int64_t axes = p->grid.axes, heads = rotation_heads(s), n = blocks.width / blocks.size,
            upper = blocks.size * (blocks.size - 1) / 2;
    Terms matrices = {0}, multiples = {0};
    for (int64_t i = 0; i < axes * heads * n; i++) {
        int64_t to = i / n * generator_width(blocks);
        add_skew_terms(s, &matrices, to, i % n, i % (heads * n) * upper, learned_scale(p, i % n, n), true);
        add_skew_terms(s, &multiples, to, i % n, i / (heads * n) * n + i % n, 1, false);
    }
    int64_t cols = heads * generator_width(blocks);
    Tensor *skew = layer_weight(s, "generators", heads * n, upper,
                                (WeightSpec){.deviation = on_text(p) ? 0.5f : (float)M_SQRT2});
    Tensor *directions = layer_weight(s, "directions", axes, n, (WeightSpec){.deviation = 1});
    Tensor *skews = map_values(s, skew, axes, cols, matrices);
    Tensor *generators = nn_multiply(s->graph, skews, map_values(s, directions, axes, cols, multiples));
    return rotation_of(nn_rotations(s->graph, generators, blocks, NULL), blocks);
}

const Encoding ENCODING_COMROPE = {.name = "comrope",
                                   .summary = "liere, with generators that commute",
                                   .parameters = "L (H d (b-1)/2 + M d/b)",
                                   .guarantee = "shift-invariant",
                                   .axes = ANY_AXES,
                                   .hooks.rotation = rotation,
                                   .relative = always_relative,
                                   .least_width = block_size,
                                   .coordinates = COORDINATES_UNIT};
