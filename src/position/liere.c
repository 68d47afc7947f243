// LieRE (Ostmeier et al. 2024): blocks turn by exp(sum over axes of p A), with learned skew matrices A.
#include "position/encoding.h"

int64_t block_size(const Positions *p) {
    return p->config.block ? max64(2, p->config.block) : min64(8, p->width);
}
Blocks generator_blocks(const Positions *p) {
    return (Blocks){p->width - p->width % block_size(p), block_size(p)};
}
int64_t generator_width(Blocks blocks) { return blocks.size == 2 ? blocks.width / 2 : state_width(blocks); }

// A = U - U^T, and a pair's frequency is A[1][0]. Without `signs`, every entry is a copy of value `from`.
void add_skew_terms(Stack *s, Terms *terms, int64_t to, int64_t i, int64_t from, double weight, bool signs) {
    Blocks blocks = generator_blocks(s->positions);
    int64_t b = blocks.size, n = blocks.width / b;
    for (int64_t row = 0; row < b; row++)
        for (int64_t col = row + 1; col < b; col++, from += signs) {
            if (b > 2) add_term(s, terms, to + i + n * state_run(b, row, col), from, weight);
            add_term(s, terms, to + i + (b > 2 ? n * state_run(b, col, row) : 0), from,
                     signs ? -weight : weight);
        }
}

static Rotation rotation(Stack *s) {
    const Positions *p = s->positions;
    Blocks blocks = generator_blocks(p);
    int64_t axes = p->grid.axes, heads = rotation_heads(s), n = blocks.width / blocks.size,
            upper = blocks.size * (blocks.size - 1) / 2;
    Terms terms = {0};
    for (int64_t i = 0; i < axes * heads * n; i++)
        add_skew_terms(s, &terms, i / n * generator_width(blocks), i % n, i * upper,
                       learned_scale(p, i % n, n), true);
    Tensor *weight = layer_weight(s, "generators", axes * heads * n, upper,
                                  (WeightSpec){.span = on_text(p) ? 1 : 2 * (float)M_PI});
    Tensor *generators = map_values(s, weight, axes, heads * generator_width(blocks), terms);
    return rotation_of(nn_rotations(s->graph, generators, blocks, NULL), blocks);
}

static bool commutes(const Positions *p, UNUSED int axis) { return on_text(p) || block_size(p) == 2; }

const Encoding ENCODING_LIERE = {.name = "liere",
                                 .summary = "blocks turned by learned generators",
                                 .parameters = "L H M d (b-1)/2",
                                 .guarantee = "shift-invariant only on text or with b = 2",
                                 .axes = ANY_AXES,
                                 .hooks.rotation = rotation,
                                 .relative = commutes,
                                 .least_width = block_size,
                                 .coordinates = COORDINATES_LIERE};
