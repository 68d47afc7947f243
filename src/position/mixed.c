// Mixed RoPE (Heo et al. 2024): each pair turns along a learned direction.
#include "position/encoding.h"

Rotation mixed_rotation(Stack *s) {
    const Positions *p = s->positions;
    int64_t axes = p->grid.axes, pairs = p->width / 2, cols = rotation_heads(s) * pairs;
    Terms terms = {0};
    for (int64_t i = 0; i < axes * cols; i++) add_term(s, &terms, i, i, learned_scale(p, i % pairs, pairs));
    Tensor *frequencies =
        map_values(s, layer_weight(s, "frequencies", axes, cols, learned_frequencies(p)), axes, cols, terms);
    Blocks blocks = {p->width, 2};
    return rotation_of(nn_rotations(s->graph, frequencies, blocks, NULL), blocks);
}

const Encoding ENCODING_MIXED = {.name = "mixed",
                                 .summary = "rotary pairs along learned directions",
                                 .parameters = "L H M d/2",
                                 .guarantee = "shift-invariant",
                                 .axes = ANY_AXES,
                                 .hooks.rotation = mixed_rotation,
                                 .relative = always_relative};
