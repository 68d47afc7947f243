// Attention over the batch's own rows, or over a cache that they are first added to.
#include "nn/ops.h"

static void remember_forward(const Call *c) {
    c->kernels->scatter(c->team, c->out[0], c->in[0], (Index){c->batch->cache_row + c->slice.row, 0}, 1);
}

static Tensor *remember(Graph *graph, Tensor *in) {
    static const Op op = {"cache", .forward = remember_forward};
    if (!in || !graph->capacity.cache_rows) return in;
    Tensor *cache = graph_tensor(graph, PER_CACHE_ROW, 0, in->cols, graph->weights->backend->cache);
    return graph_add(graph, (Node){&op, {in}, .out = {cache}}, NULL, 0);
}

static AttentionData data_of(const Matrix *in, const Matrix *out) {
    return (AttentionData){
        .q = in[0], .k = in[1], .values = {in[2], in[3]}, .out = {out[0], out[1]}, .bias = in[4]};
}

static Attention describe(const Call *c) {
    const AttentionInputs *inputs = c->node->settings;
    const Batch *b = c->batch;
    const Slice s = c->slice;
    Index self = {inputs->k->extent == PER_CACHE_ROW ? b->cache_row + s.row : NULL, 0};
    Mask mask = {.before = b->before + s.row,
                 .after = b->after + s.row,
                 .self = self,
                 .group_start = {b->group_start + s.group, s.row},
                 .groups = s.groups};
    return (Attention){.data = data_of(c->in, c->out),
                       .log_sum = c->out[2],
                       .heads = inputs->heads,
                       .kv_heads = inputs->kv_heads,
                       .mask = mask,
                       .bias_kind = inputs->bias_kind,
                       .coordinates = b->coordinates,
                       .position = {b->place + s.row, b->first_place}};
}

static void attention_forward(const Call *c) {
    Attention attention = describe(c);
    c->kernels->attention(c->team, &attention);
}

static void attention_backward(const Call *c) {
    Attention attention = describe(c);
    AttentionData gradients = data_of(c->din, c->dout);
    c->kernels->attention_backward(c->team, &gradients, &attention);
}

void nn_attention(Graph *graph, Tensor *out[2], AttentionInputs a) {
    static const Op op = {"attention", attention_forward, attention_backward, .keeps = ~0u};
    for (int i = 0; i < 2; i++) {
        out[i] = a.values[i]
                     ? tensor_like(graph, a.q, a.values[i]->cols / a.kv_heads * a.heads, graph->operand)
                     : NULL;
        a.values[i] = remember(graph, a.values[i]);
    }
    a.k = remember(graph, a.k);
    Tensor *log_sum = tensor_like(graph, a.q, a.heads, F32);
    graph_add(graph,
              (Node){&op, {a.q, a.k, a.values[0], a.values[1], a.bias}, .out = {out[0], out[1], log_sum}}, &a,
              sizeof a);
}
