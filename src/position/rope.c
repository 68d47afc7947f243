// RoPE (Su et al. 2021) and its axial form: each axis turns its own share of the pairs, at fixed frequencies.
#include "position/encoding.h"

typedef struct {
    const Positions *positions;
    bool uniform;
    float amplitude;
} Fixed;

// out [axes, axes x count] is block-diagonal.
static void fill_frequencies(float *out, const Batch *batch, void *context) {
    Fixed *fixed = context;
    const Positions *p = fixed->positions;
    int axes = p->grid.axes;
    fixed->amplitude = 0;
    for (int axis = 0; axis < axes; axis++) {
        Ladder l = axis_ladder(p, axis, batch->length);
        double one_turn = 2 * M_PI / ((double)l.trained * l.spacing);
        for (int64_t i = 0; i < l.count; i++)
            out[(axis * axes + axis) * l.count + i] =
                (float)(fixed->uniform ? one_turn : scaled_frequency(&p->config.scaling, l, i));
        fixed->amplitude += (float)(scaled_amplitude(&p->config.scaling, l) / axes);
    }
}

static Rotation fixed_rotation(Stack *s, bool uniform) {
    if (s->layer > 0) return s->rotation;
    Fixed *fixed = NEW(s->graph->arena, Fixed, 1);
    *fixed = (Fixed){s->positions, uniform, 1};
    Blocks blocks = pairs_by_axis(s->positions);
    Tensor *frequencies =
        nn_input(s->graph, s->positions->grid.axes, blocks.width / 2, fill_frequencies, fixed);
    return rotation_of(nn_rotations(s->graph, frequencies, blocks, &fixed->amplitude), blocks);
}

Rotation rope_rotation(Stack *s) { return fixed_rotation(s, false); }
static Rotation uniform_rotation(Stack *s) { return fixed_rotation(s, true); }

static Rotation learned_rotation(Stack *s) {
    const Positions *p = s->positions;
    Blocks blocks = pairs_by_axis(p);
    int64_t heads = rotation_heads(s), axes = p->grid.axes, pairs = blocks.width / 2, count = pairs / axes;
    Terms terms = {0};
    for (int64_t i = 0; i < heads * pairs; i++)
        add_term(s, &terms, i % pairs / count * heads * pairs + i, i, learned_scale(p, i % count, count));
    Tensor *frequencies = map_values(s, layer_weight(s, "frequencies", heads, pairs, learned_frequencies(p)),
                                     axes, heads * pairs, terms);
    return rotation_of(nn_rotations(s->graph, frequencies, blocks, NULL), blocks);
}

#define AXIAL(hook)                                                                                          \
    .guarantee = "shift-invariant", .axes = ANY_AXES, .hooks.rotation = (hook), .relative = always_relative, \
    .least_width = pair_for_each_axis

const Encoding ENCODING_ROPE = {.name = "rope",
                                .summary = "rotary pairs; on a grid, axial",
                                .parameters = "0",
                                AXIAL(rope_rotation),
                                .scalable = true};
const Encoding ENCODING_YARN = {.name = "yarn",
                                .summary = "rope, scaled to the length in use",
                                .parameters = "0",
                                AXIAL(rope_rotation),
                                .scalable = true};
const Encoding ENCODING_AXIAL = {.name = "axial",
                                 .summary = "rotary pairs, each along one axis",
                                 .parameters = "0",
                                 AXIAL(rope_rotation),
                                 .scalable = true};
const Encoding ENCODING_AXIAL_LEARNED = {.name = "axial-learned",
                                         .summary = "axial, with learned frequencies",
                                         .parameters = "L H d/2",
                                         AXIAL(learned_rotation)};
const Encoding ENCODING_UNIFORM = {.name = "uniform",
                                   .summary = "axial, with one turn across the input",
                                   .parameters = "0",
                                   AXIAL(uniform_rotation)};
