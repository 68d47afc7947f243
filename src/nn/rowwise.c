// Operations within each row: norms, activations, sums and products.
#include "nn/ops.h"

static void norm_forward(const Call *c) {
    c->kernels->norm(c->team, &(Norm){c->out[0], c->in[0], c->in[1], c->in[2]}, *(float *)c->node->settings);
}

static void norm_backward(const Call *c) {
    c->kernels->norm_backward(c->team, &(Norm){c->dout[0], c->din[0], c->din[1], c->din[2]},
                              &(Norm){c->out[0], c->in[0], c->in[1], c->in[2]}, *(float *)c->node->settings);
}

Tensor *nn_norm(Graph *graph, Tensor *in, Tensor *gain, Tensor *bias, float epsilon) {
    static const Op op = {"norm", norm_forward, norm_backward, .keeps = KEEPS_IN(0)};
    Tensor *out = tensor_like(graph, in, in->cols, graph->operand);
    return graph_add(graph, (Node){&op, {in, gain, bias}, .out = {out}}, &epsilon, sizeof epsilon);
}

static void activate_forward(const Call *c) {
    c->kernels->activate(c->team, c->out[0], c->in[0], *(Activation *)c->node->settings);
}

static void activate_backward(const Call *c) {
    c->kernels->activate_backward(c->team, c->din[0], c->dout[0], c->in[0], *(Activation *)c->node->settings);
}

Tensor *nn_activate(Graph *graph, Tensor *in, Activation f, bool gated) {
    static const Op op = {"activate", activate_forward, activate_backward, .keeps = KEEPS_IN(0)};
    Tensor *out = tensor_like(graph, in, gated ? in->cols / 2 : in->cols, in->type);
    return graph_add(graph, (Node){&op, {in}, .out = {out}}, &f, sizeof f);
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
    Tensor *out = tensor_like(graph, in, in->cols / run, in->type);
    return graph_add(graph, (Node){&op, {in}, .out = {out}}, NULL, 0);
}

static int64_t rows_of_earlier_ranks(const Tensor *t, Amount earlier) {
    if (t->extent == PER_ROW) return earlier.rows;
    return t->extent == PER_TARGET ? earlier.targets : earlier.sequences * t->each;
}

// The settings hold the site's number in `key`.
static Dropout dropout_of(const Call *c) {
    Dropout dropout = *(Dropout *)c->node->settings;
    if (!dropout.rate) return dropout;
    Random stream = random_at(c->batch->key, dropout.key);
    dropout.key = (uint32_t)random_bits(&stream);
    const Tensor *t = c->node->out[0];
    dropout.first_row =
        rows_of_earlier_ranks(t, c->batch->earlier) + tensor_span(t, c->batch, &c->slice).first;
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
    Tensor *out = tensor_like(graph, in, in->cols, base ? F32 : in->type);
    return graph_add(graph, (Node){&op, {base, in}, .out = {out}}, &dropout, sizeof dropout);
}

static void watch_forward(const Call *c) {
    c->kernels->largest(c->team, ((Totals *)c->graph->totals.device)->watched + c->lane, c->in[0]);
}

void nn_watch(Graph *graph, Tensor *in) {
    static const Op op = {"watch", .forward = watch_forward};
    graph->watches = graph->capacity.training;
    if (graph->watches) graph_add(graph, (Node){&op, .in = {in}}, NULL, 0);
}
