// Tensors that take no arithmetic: weights, views, and what the host supplies.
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
    call_copy(c, c->out[0], matrix_rows(all, c->slice.row, c->slice.rows));
}

Tensor *nn_features(Graph *graph, int64_t cols) {
    static const Op op = {"input", .forward = features_forward};
    Tensor *out = graph_tensor(graph, PER_ROW, 0, cols, graph->operand);
    return graph_add(graph, (Node){&op, .out = {out}}, NULL, 0);
}

Tensor *nn_input_into(Graph *graph, Tensor *t, Fill *fill, void *context) {
    int64_t rows = t->rows;
    if (!extent_is_common(t->extent))
        rows = graph->capacity.sequences * rows_per_sequence(graph, t) * (t->items ? t->items->most : 1);
    t->slot = graph_slot(graph, 4 * rows * t->cols);
    t->fill = fill;
    t->context = context;
    return t;
}

Tensor *nn_input(Graph *graph, int64_t rows, int64_t cols, Fill *fill, void *context) {
    Tensor *tensor = graph_tensor(graph, rows ? FIXED : PER_PLACE, rows, cols, F32);
    return nn_input_into(graph, tensor, fill, context);
}
