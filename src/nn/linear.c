// The linear layer, and the packed copies of its weight that the products read.
#include "nn/ops.h"

// A weight that the graph computes is packed once a run, into a tensor that holds its copies end to end.
static int64_t copy_floats(const Kernels *kernels, Matrix weight, bool transposed) {
    return round_up(kernels->packed_bytes(weight, transposed), GRAPH_ALIGNMENT) / 4;
}

static Packed copies_in(const Call *c, Matrix copies, Matrix weight) {
    int64_t first = copy_floats(c->kernels, weight, true);
    return (Packed){copies.data, copies.cols > first ? matrix_at(copies, 0, first) : NULL, false};
}

static void pack_forward(const Call *c) {
    c->kernels->pack(c->team, copies_in(c, c->out[0], c->in[0]), c->in[0]);
}

// NULL unless the weight is computed, and meets the rows of every slice.
static Tensor *pack_computed(Graph *graph, Linear l) {
    static const Op op = {"pack", .forward = pack_forward};
    if (l.weight->weight || l.weight->extent != FIXED || extent_is_common(l.in->extent)) return NULL;
    const Kernels *kernels = graph->weights->backend->kernels;
    const Matrix shape = matrix_of(NULL, l.weight->rows, l.weight->cols);
    int64_t floats = copy_floats(kernels, shape, true);
    if (l.in->needs_gradient) floats += copy_floats(kernels, shape, false);
    Tensor *copies = graph_tensor(graph, FIXED, 1, floats, F32);
    return graph_add(graph, (Node){&op, {l.weight}, .out = {copies}}, NULL, 0);
}

static Packed packed(const Call *c) {
    if (c->in[LINEAR_PACKED].data) return copies_in(c, c->in[LINEAR_PACKED], c->in[LINEAR_WEIGHT]);
    const Weight *weight = c->node->in[LINEAR_WEIGHT]->weight;
    return weight ? weight->packed : (Packed){0};
}

void linear_prepare(const Graph *graph, Linear l) {
    Weight *w = l.weight->weight;
    if (!w) return;
    w->wants_transposed = true;
    w->wants_plain |= l.in->needs_gradient;
    // A thin matrix would not repay the rounding. A head's gradient is a spike over a tail that would round
    // to 0.
    if (!w->packed.transposed)
        w->packed.int8 = graph->weights->backend->int8 && min64(w->value.rows, w->value.cols) >= 64 &&
                         (w->spec.role == ROLE_HIDDEN || !w->wants_plain);
}

// out = base + in W^T + bias
void linear_forward(const Call *c, Matrix out, Matrix in, Matrix base) {
    c->kernels->matmul(c->team,
                       &(Matmul){out, in, c->in[LINEAR_WEIGHT], .b_transposed = true, .b_packed = packed(c),
                                 .base = base, .bias = c->in[LINEAR_BIAS].data});
}

// din = dout W; dW = dout^T in; dbias = the sum of dout's rows.
void linear_backward(const Call *c, Team *weights, Matrix din, Matrix dout, Matrix in, bool again) {
    Matrix dweight = c->din[LINEAR_WEIGHT], dbias = c->din[LINEAR_BIAS];
    dweight.accumulate |= again;
    dbias.accumulate |= again;
    if (din.data)
        c->kernels->matmul(c->team, &(Matmul){din, dout, c->in[LINEAR_WEIGHT], .b_packed = packed(c)});
    if (dbias.data) c->kernels->sum_rows(weights, dbias, dout);
    if (dweight.data)
        c->kernels->matmul(
            weights, &(Matmul){dweight, dout, in, .a_transposed = true, .b_packed.int8 = packed(c).int8});
}

double linear_operations(const Node *node, const Batch *batch) {
    const Tensor *in = node->in[LINEAR_IN], *weight = node->in[LINEAR_WEIGHT];
    int products = 1 + in->needs_gradient + weight->needs_gradient;
    return 2 * (double)(tensor_rows(in, batch) * weight->rows * weight->cols) * products;
}

static void layer_forward(const Call *c) {
    linear_forward(c, c->out[0], c->in[LINEAR_IN], c->in[LINEAR_BASE]);
}

// The second output, if there is one, takes a copy of the gradient.
static void layer_backward(const Call *c) {
    Matrix dout = c->dout[0];
    if (c->out[1].data) {
        call_copy(c, c->out[1], dout);
        dout = c->out[1];
    }
    linear_backward(c, call_aside(c), c->din[LINEAR_IN], dout, c->in[LINEAR_IN], false);
}

Tensor *nn_linear(Graph *graph, Linear l) {
    static const Op op = {"linear",
                          layer_forward,
                          layer_backward,
                          KEEPS_IN(LINEAR_IN),
                          .backward_only = KEEPS_OUT(1),
                          .adds_to_first = true,
                          .works_aside = true,
                          .operations = linear_operations};
    if (l.up) {
        Tensor *thin = nn_linear(graph, (Linear){l.in, .weight = l.down});
        l.base = nn_linear(graph, (Linear){thin, l.up, .base = l.base, .exact = l.exact});
    }
    linear_prepare(graph, l);
    Type type = l.exact ? F32 : graph->operand;
    Tensor *out = tensor_like(graph, l.in, l.weight->rows, l.base ? l.base->type : type);
    // A GPU's library needs the gradient as an operand, and the residual stream's goes on changing.
    bool copies = graph->weights->backend->discrete && graph->capacity.training &&
                  !extent_is_common(out->extent) &&
                  (out->type != graph->operand || (l.base && graph->overlaps));
    Tensor *dout = copies ? tensor_like(graph, out, out->cols, graph->operand) : NULL;
    Tensor *packing = pack_computed(graph, l);
    return graph_add(graph, (Node){&op, {l.base, l.in, l.weight, l.bias, packing}, .out = {out, dout}}, NULL,
                     0);
}
