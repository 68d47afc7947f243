// Operations that make, apply and update rotations.
#include "nn/ops.h"

typedef struct {
    Blocks blocks;
    const float *amplitude;
    int64_t size; // of a head or its state; or the number of heads
} RotarySettings;

static const RotarySettings *settings_of(const Call *c) { return c->node->settings; }

static Tensor *add(Graph *graph, Node node, RotarySettings settings) {
    return graph_add(graph, node, &settings, sizeof settings);
}

static Rotations rotations_of(const Call *c, const Matrix *in, const Matrix *out) {
    const RotarySettings *s = settings_of(c);
    return (Rotations){.out = out[0],
                       .generators = in[0],
                       .coordinates = c->resident->coordinates,
                       .blocks = s->blocks,
                       .amplitude = s->amplitude ? *s->amplitude : 1};
}

// Sequences of unequal length, when they are decoded together, use few of the places between them.
static void rotations_forward(const Call *c) {
    const Batch *b = c->batch;
    const Rotations all = rotations_of(c, c->in, c->out);
    if (16 * b->rows >= b->places || c->graph->weights->backend->discrete) {
        c->kernels->rotations(c->team, &all);
        return;
    }
    for (int64_t row = 0; row < b->rows; row++) {
        int64_t place = b->place[row] - b->first_place;
        Rotations one = all;
        one.out = matrix_rows(all.out, place, 1);
        one.coordinates += place * all.generators.rows;
        c->kernels->rotations(c->team, &one);
    }
}

static void rotations_backward(const Call *c) {
    Rotations rotations = rotations_of(c, c->in, c->out), gradients = rotations_of(c, c->din, c->dout);
    c->kernels->rotations_backward(c->team, &gradients, &rotations);
}

Tensor *nn_rotations(Graph *graph, Tensor *generators, Blocks blocks, const float *amplitude) {
    static const Op op = {"rotations", rotations_forward, .backward = rotations_backward};
    Tensor *out = graph_tensor(graph, PER_PLACE, 0, generators->cols * (blocks.size == 2 ? 2 : 1), F32);
    return add(graph, (Node){&op, {generators}, .out = {out}},
               (RotarySettings){blocks, .amplitude = amplitude});
}

static Rotate rotate_of(const Call *c, const Matrix *in, const Matrix *out) {
    Index row = {c->node->in[1]->extent == PER_PLACE ? c->resident->place + c->slice.row : NULL,
                 c->batch->first_place};
    return (Rotate){.out = out[0],
                    .in = in[0],
                    .state = in[1],
                    .state_row = row,
                    .head_dim = settings_of(c)->size,
                    .blocks = settings_of(c)->blocks};
}

static void rotate_forward(const Call *c) {
    Rotate rotate = rotate_of(c, c->in, c->out);
    c->kernels->rotate(c->team, &rotate);
}

static void rotate_backward(const Call *c) {
    Rotate rotate = rotate_of(c, c->in, c->out), gradients = rotate_of(c, c->din, c->dout);
    clear_unless_adding(c, &gradients.state);
    c->kernels->rotate_backward(c->team, &gradients, &rotate);
}

// Only the state's gradient needs the input, so without one the rotation is done in place.
Tensor *nn_rotate(Graph *graph, Tensor *in, Tensor *state, int64_t head_dim, Blocks blocks) {
    static const Op op = {"rotate", rotate_forward, rotate_backward, KEEPS_IN(0) | KEEPS_IN(1),
                          .backward_in_place = true};
    Tensor *out = tensor_like(graph, in, in->cols, in->type);
    if (!state->needs_gradient) out->value_home = in;
    return add(graph, (Node){&op, {in, state}, .out = {out}}, (RotarySettings){blocks, .size = head_dim});
}

static void blend_forward(const Call *c) {
    c->kernels->blend(c->team, &(Blend){c->out[0], c->in[0], c->in[1], c->in[2], settings_of(c)->size});
}

static void blend_backward(const Call *c) {
    c->kernels->blend_backward(c->team, &(Blend){c->dout[0], .in = c->din[1], .gain = c->din[2]},
                               &(Blend){c->out[0], c->in[0], c->in[1], c->in[2], settings_of(c)->size});
}

Tensor *nn_blend(Graph *graph, Tensor *base, Tensor *in, Tensor *gain, int64_t width) {
    static const Op op = {"blend", blend_forward, blend_backward, KEEPS_IN(1), .adds_to_first = true};
    return add(graph, (Node){&op, {base, in, gain}, .out = {tensor_like(graph, base, base->cols, F32)}},
               (RotarySettings){.size = width});
}

static void mix_forward(const Call *c) {
    c->kernels->mix_heads(c->team, &(MixHeads){c->out[0], c->in[0], c->in[1], settings_of(c)->size});
}

static void mix_backward(const Call *c) {
    int64_t heads = settings_of(c)->size;
    c->kernels->mix_heads_backward(c->team, &(MixHeads){c->dout[0], c->din[0], c->din[1], heads},
                                   &(MixHeads){c->out[0], c->in[0], c->in[1], heads});
}

Tensor *nn_mix_heads(Graph *graph, Tensor *in, Tensor *mix, int64_t heads) {
    static const Op op = {"mix heads", mix_forward, mix_backward, .keeps = KEEPS_IN(0) | KEEPS_IN(1)};
    return add(graph, (Node){&op, {in, mix}, .out = {tensor_like(graph, in, in->cols, F32)}},
               (RotarySettings){.size = heads});
}

static void cayley_forward(const Call *c) { c->kernels->cayley(c->team, c->out[0], c->in[0]); }
static void cayley_backward(const Call *c) {
    c->kernels->cayley_backward(c->team, c->din[0], c->dout[0], c->out[0]);
}

Tensor *nn_cayley(Graph *graph, Tensor *skew) {
    static const Op op = {"cayley", cayley_forward, .backward = cayley_backward};
    return graph_add(graph, (Node){&op, {skew}, .out = {tensor_like(graph, skew, skew->cols, F32)}}, NULL, 0);
}

// The d rows of one head. A bias is stored as a row, and read here as a column.
static Matrix head_rows(Matrix m, int64_t head, int64_t heads, int64_t d) {
    if (m.rows == 1) m = (Matrix){m.data, m.cols, 1, 1, m.type, m.accumulate};
    return matrix_rows(m, head * d, heads * d);
}

// out = P W for each head of q and k; dW = P^T dout; dP = dout W^T, summed over the heads that share P.
static void turn_heads(const Call *c, bool backward) {
    int64_t d = c->in[1].cols, heads = settings_of(c)->size, kv_heads = c->in[1].rows / d;
    Matrix out = backward ? c->din[0] : c->out[0], in = backward ? c->dout[0] : c->in[0], dturns = c->din[1];
    clear_unless_adding(c, &dturns);
    for (int64_t h = 0; h < heads + kv_heads; h++) {
        int64_t g = h < heads ? h * kv_heads / heads : h - heads;
        Matrix rows = head_rows(in, h, 1, d);
        if (out.data)
            c->kernels->matmul(c->team, &(Matmul){head_rows(out, h, 1, d), head_rows(c->in[1], g, 1, d), rows,
                                                  .a_transposed = backward});
        if (dturns.data)
            c->kernels->matmul(c->team, &(Matmul){head_rows(dturns, g, 1, d), rows,
                                                  head_rows(c->in[0], h, 1, d), .b_transposed = true});
    }
    if (out.data)
        call_copy(c, head_rows(out, heads + kv_heads, kv_heads, d),
                  head_rows(in, heads + kv_heads, kv_heads, d));
}

static void turn_forward(const Call *c) { turn_heads(c, false); }
static void turn_backward(const Call *c) { turn_heads(c, true); }

Tensor *nn_turn_heads(Graph *graph, Tensor *weight, Tensor *turns, int64_t heads) {
    static const Op op = {"turn heads", turn_forward, .backward = turn_backward};
    return add(graph, (Node){&op, {weight, turns}, .out = {tensor_like(graph, weight, weight->cols, F32)}},
               (RotarySettings){.size = heads});
}
