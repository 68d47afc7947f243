// The basic operations, each with its forward and backward pass side by side.
#include "nn/ops.h"

Tensor *nn_weight(Graph *graph, WeightSpec spec) {
    Weight *weight = weights_declare(graph->weights, &spec);
    for (int64_t i = 0; i < graph->tensors.count; i++)
        if (graph->tensors.items[i]->weight == weight) return graph->tensors.items[i];
    Tensor *tensor = graph_tensor(graph, FIXED, weight->value.rows, weight->value.cols, F32);
    tensor->weight = weight;
    tensor->needs_gradient = graph->capacity.training && !spec.frozen;
    return tensor;
}

Tensor *nn_columns(Graph *graph, Tensor *in, int64_t first, int64_t count) {
    Tensor *view = tensor_like(graph, in, count, in->type);
    view->value_home = view->gradient_home = in;
    view->first_col = first;
    view->needs_gradient = in->needs_gradient;
    return view;
}

static void do_nothing(UNUSED const Call *c) {}

Tensor *nn_reshape(Graph *graph, Tensor *in, int64_t cols) {
    static const Op op = {"reshape", do_nothing, do_nothing, .adds_to_first = true};
    Tensor *out = in->items ? graph_item_tensor(graph, in->items, in->each * in->cols / cols, cols, in->type)
                            : graph_tensor(graph, in->extent == FIXED ? FIXED : PER_SEQUENCE,
                                           rows_per_sequence(graph, in) * in->cols / cols, cols, in->type);
    out->value_home = in;
    out->reshaped = true;
    return graph_add(graph, (Node){&op, {in}, .out = {out}}, NULL, 0);
}

static void features_forward(const Call *c) {
    Matrix all = matrix_of(c->resident->features, c->batch->rows, c->out[0].cols);
    c->kernels->add(c->team, c->out[0], (Matrix){0}, matrix_rows(all, c->slice.row, c->slice.rows),
                    (Dropout){0});
}

Tensor *nn_features(Graph *graph, int64_t cols) {
    static const Op op = {"input", .forward = features_forward};
    return graph_add(graph, (Node){&op, .out = {graph_tensor(graph, PER_ROW, 0, cols, graph->operand)}}, NULL,
                     0);
}

Tensor *nn_input_into(Graph *graph, Tensor *t, Fill *fill, void *context) {
    int64_t rows = extent_is_common(t->extent) ? t->rows
                                               : graph->capacity.sequences * rows_per_sequence(graph, t) *
                                                     (t->items ? t->items->most : 1);
    t->slot = graph_slot(graph, 4 * rows * t->cols);
    t->fill = fill;
    t->context = context;
    return t;
}

Tensor *nn_input(Graph *graph, int64_t rows, int64_t cols, Fill *fill, void *context) {
    return nn_input_into(graph, graph_tensor(graph, rows ? FIXED : PER_PLACE, rows, cols, F32), fill,
                         context);
}

// A weight that the graph computes is packed once a run, into a tensor that holds its copies end to end.
static int64_t copy_floats(const Kernels *kernels, Matrix weight, bool transposed) {
    return round_up(kernels->packed_bytes(weight, transposed), 256) / 4;
}

static Packed copies_in(const Call *c, Matrix copies, Matrix weight) {
    int64_t first = copy_floats(c->kernels, weight, true);
    return (Packed){copies.data, copies.cols > first ? matrix_at(copies, 0, first) : NULL, false};
}

static void pack_forward(const Call *c) {
    c->kernels->pack(c->team, copies_in(c, c->out[0], c->in[0]), c->in[0]);
}

static Tensor *pack_computed(Graph *graph, Linear l) {
    static const Op op = {"pack", .forward = pack_forward};
    if (l.weight->weight || l.weight->extent != FIXED || extent_is_common(l.in->extent)) return NULL;
    const Kernels *kernels = graph->weights->backend->kernels;
    const Matrix shape = matrix_of(NULL, l.weight->rows, l.weight->cols);
    int64_t floats =
        copy_floats(kernels, shape, true) + (l.in->needs_gradient ? copy_floats(kernels, shape, false) : 0);
    return graph_add(graph, (Node){&op, {l.weight}, .out = {graph_tensor(graph, FIXED, 1, floats, F32)}},
                     NULL, 0);
}

static Packed packed(const Call *c) {
    if (c->in[4].data) return copies_in(c, c->in[4], c->in[2]);
    return c->node->in[2]->weight ? c->node->in[2]->weight->packed : (Packed){0};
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

void linear_forward(const Call *c, Matrix out, Matrix in, Matrix base) {
    c->kernels->matmul(c->team, &(Matmul){out, in, c->in[2], .b_transposed = true, .b_packed = packed(c),
                                          .base = base, .bias = c->in[3].data});
}

// din = dout W; dW = dout^T in; dbias = the sum of dout's rows.
void linear_backward(const Call *c, Team *weights, Matrix din, Matrix dout, Matrix in, bool again) {
    Matrix dweight = c->din[2], dbias = c->din[3];
    dweight.accumulate |= again;
    dbias.accumulate |= again;
    if (din.data) c->kernels->matmul(c->team, &(Matmul){din, dout, c->in[2], .b_packed = packed(c)});
    if (dbias.data) c->kernels->sum_rows(weights, dbias, dout);
    if (dweight.data)
        c->kernels->matmul(
            weights, &(Matmul){dweight, dout, in, .a_transposed = true, .b_packed.int8 = packed(c).int8});
}

static void layer_forward(const Call *c) { linear_forward(c, c->out[0], c->in[1], c->in[0]); }

static void layer_backward(const Call *c) {
    Matrix dout = c->out[1].data ? c->out[1] : c->dout[0];
    if (c->out[1].data) c->kernels->add(c->team, dout, (Matrix){0}, c->dout[0], (Dropout){0});
    linear_backward(c, call_aside(c), c->din[1], dout, c->in[1], false);
}

Tensor *nn_linear(Graph *graph, Linear l) {
    static const Op op = {"linear",
                          layer_forward,
                          layer_backward,
                          KEEPS_IN(1),
                          .backward_only = KEEPS_OUT(1),
                          .adds_to_first = true,
                          .works_aside = true};
    if (l.up)
        l.base = nn_linear(graph, (Linear){nn_linear(graph, (Linear){l.in, .weight = l.down}), l.up,
                                           .base = l.base, .exact = l.exact});
    linear_prepare(graph, l);
    Type type = l.exact ? F32 : graph->operand;
    Tensor *out = tensor_like(graph, l.in, l.weight->rows, l.base ? l.base->type : type);
    // A GPU's library needs the gradient as an operand, and the residual stream's goes on changing.
    bool copies = graph->weights->backend->discrete && graph->capacity.training &&
                  !extent_is_common(out->extent) &&
                  (out->type != graph->operand || (l.base && graph->overlaps));
    Tensor *dout = copies ? tensor_like(graph, out, out->cols, graph->operand) : NULL;
    return graph_add(
        graph, (Node){&op, {l.base, l.in, l.weight, l.bias, pack_computed(graph, l)}, .out = {out, dout}},
        NULL, 0);
}

static void norm_forward(const Call *c) {
    c->kernels->norm(c->team, &(Norm){c->out[0], c->in[0], c->in[1], c->in[2]}, *(float *)c->node->settings);
}

static void norm_backward(const Call *c) {
    c->kernels->norm_backward(c->team, &(Norm){c->dout[0], c->din[0], c->din[1], c->din[2]},
                              &(Norm){c->out[0], c->in[0], c->in[1], c->in[2]}, *(float *)c->node->settings);
}

Tensor *nn_norm(Graph *graph, Tensor *in, Tensor *gain, Tensor *bias, float epsilon) {
    static const Op op = {"norm", norm_forward, norm_backward, .keeps = KEEPS_IN(0)};
    return graph_add(graph,
                     (Node){&op, {in, gain, bias}, .out = {tensor_like(graph, in, in->cols, graph->operand)}},
                     &epsilon, sizeof epsilon);
}

static void activate_forward(const Call *c) {
    c->kernels->activate(c->team, c->out[0], c->in[0], *(Activation *)c->node->settings);
}

static void activate_backward(const Call *c) {
    c->kernels->activate_backward(c->team, c->din[0], c->dout[0], c->in[0], *(Activation *)c->node->settings);
}

Tensor *nn_activate(Graph *graph, Tensor *in, Activation f, bool gated) {
    static const Op op = {"activate", activate_forward, activate_backward, .keeps = KEEPS_IN(0)};
    return graph_add(graph,
                     (Node){&op, {in}, .out = {tensor_like(graph, in, in->cols / (gated ? 2 : 1), in->type)}},
                     &f, sizeof f);
}

static void multiply_forward(const Call *c) { c->kernels->multiply(c->team, c->out[0], c->in[0], c->in[1]); }

static void multiply_backward(const Call *c) {
    for (int i = 0; i < 2; i++)
        if (c->din[i].data) c->kernels->multiply(c->team, c->din[i], c->dout[0], c->in[1 - i]);
}

Tensor *nn_multiply(Graph *graph, Tensor *a, Tensor *b) {
    static const Op op = {"multiply", multiply_forward, multiply_backward,
                          .keeps = KEEPS_IN(0) | KEEPS_IN(1)};
    return graph_add(graph, (Node){&op, {a, b}, .out = {tensor_like(graph, a, a->cols, a->type)}}, NULL, 0);
}

static void maximum_forward(const Call *c) { c->kernels->maximum(c->team, c->out[0], c->in[0]); }

static void maximum_backward(const Call *c) {
    c->kernels->maximum_backward(c->team, c->din[0], c->dout[0], c->in[0]);
}

Tensor *nn_maximum(Graph *graph, Tensor *in, int64_t run) {
    static const Op op = {"maximum", maximum_forward, maximum_backward, .keeps = KEEPS_IN(0)};
    return graph_add(graph, (Node){&op, {in}, .out = {tensor_like(graph, in, in->cols / run, in->type)}},
                     NULL, 0);
}

// The settings hold the site's number in `key`.
static Dropout dropout_of(const Call *c) {
    Dropout dropout = *(Dropout *)c->node->settings;
    if (!dropout.rate) return dropout;
    Random stream = random_at(c->batch->key, dropout.key);
    dropout.key = (uint32_t)random_bits(&stream);
    const Tensor *t = c->node->out[0];
    const Amount earlier = c->batch->earlier;
    dropout.first_row =
        tensor_span(t, c->batch, &c->slice).first + (t->extent == PER_ROW      ? earlier.rows
                                                     : t->extent == PER_TARGET ? earlier.targets
                                                                               : earlier.sequences * t->each);
    return dropout;
}

static void add_forward(const Call *c) {
    c->kernels->add(c->team, c->out[0], c->in[0], c->in[1], dropout_of(c));
}

static void add_backward(const Call *c) {
    if (c->din[1].data) c->kernels->add(c->team, c->din[1], (Matrix){0}, c->dout[0], dropout_of(c));
}

Tensor *nn_add(Graph *graph, Tensor *base, Tensor *in, double drop, bool whole_sequences) {
    static const Op op = {"add", add_forward, add_backward, .adds_to_first = true};
    Dropout dropout = {.rate = graph->capacity.training ? (float)drop : 0};
    if (!base && !dropout.rate) return in;
    if (dropout.rate) dropout.key = ++graph->dropouts;
    if (whole_sequences) dropout.sample_rows = rows_per_sequence(graph, in);
    return graph_add(
        graph, (Node){&op, {base, in}, .out = {tensor_like(graph, in, in->cols, base ? F32 : in->type)}},
        &dropout, sizeof dropout);
}

// Where each row of the narrow side lies on the wide side: the table, the rows, or the pooled targets.
enum { BY_TARGET = BY_TABLE_ROW + 1, BY_SEQUENCE };

typedef struct {
    int by;
    float scale;
} Selection;

static Index index_of(const Call *c) {
    const Batch *b = c->resident;
    switch (((Selection *)c->node->settings)->by) {
    case BY_TOKEN: return (Index){b->token + c->slice.row, 0};
    case BY_PLACE:
        return (Index){b->place + c->slice.row, c->node->in[0]->extent == PER_PLACE ? b->first_place : 0};
    case BY_TABLE_ROW: return (Index){b->table_row + c->slice.row, 0};
    case BY_TARGET: return (Index){b->target_row + c->slice.target, c->slice.row};
    default: return (Index){b->sequence + c->slice.row, c->slice.target};
    }
}

static void gather(const Call *c, Matrix out, Matrix in) {
    c->kernels->gather(c->team, out, in, index_of(c), ((Selection *)c->node->settings)->scale);
}

static void scatter(const Call *c, Matrix out, Matrix in) {
    clear_unless_adding(c, &out);
    c->kernels->scatter(c->team, out, in, index_of(c), ((Selection *)c->node->settings)->scale);
}

static void lookup_forward(const Call *c) { gather(c, c->out[0], c->in[0]); }
static void lookup_backward(const Call *c) { scatter(c, c->din[0], c->dout[0]); }
static void pool_forward(const Call *c) { scatter(c, c->out[0], c->in[0]); }
static void pool_backward(const Call *c) { gather(c, c->din[0], c->dout[0]); }

static Tensor *select_rows(Graph *graph, Tensor *in, Extent extent, Type type, Selection selection) {
    static const Op lookup = {"lookup", lookup_forward, .backward = lookup_backward},
                    pool = {"pool", pool_forward, .backward = pool_backward};
    Tensor *out = graph_tensor(graph, extent, 0, in->cols, type);
    return graph_add(graph, (Node){selection.by == BY_SEQUENCE ? &pool : &lookup, {in}, .out = {out}},
                     &selection, sizeof selection);
}

Tensor *nn_lookup(Graph *graph, Tensor *table, Lookup by) {
    return select_rows(graph, table, PER_ROW, F32, (Selection){by, 1});
}

Tensor *nn_pick_targets(Graph *graph, Tensor *in) {
    return graph->capacity.targets ? select_rows(graph, in, PER_TARGET, in->type, (Selection){BY_TARGET, 1})
                                   : in;
}

Tensor *nn_pool(Graph *graph, Tensor *in) {
    return select_rows(graph, in, PER_TARGET, F32,
                       (Selection){BY_SEQUENCE, 1 / (float)graph->capacity.length});
}

static void watch_forward(const Call *c) {
    c->kernels->largest(c->team, ((Totals *)c->graph->totals.device)->watched + c->lane, c->in[0]);
}

void nn_watch(Graph *graph, Tensor *in) {
    static const Op op = {"watch", .forward = watch_forward};
    graph->watches = graph->capacity.training;
    if (graph->watches) graph_add(graph, (Node){&op, .in = {in}}, NULL, 0);
}
