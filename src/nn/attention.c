// Attention over the batch's own rows, or over a cache that they are first added to.
#include "nn/ops.h"

static void remember_forward(const Call *c) {
    c->kernels->scatter(c->team, c->out[0], c->in[0], (Index){c->resident->cache_row + c->slice.row, 0}, 1);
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

typedef struct {
    AttentionInputs inputs;                       // first, so that a node's settings can be read as these
    const Constant *before, *after, *group_start; // of windows
    int64_t each, groups, most_rows;              // rows and groups of a sequence; rows of a group
} AttentionSettings;

// Small windows of one sequence share a group: a GPU's tile of queries, or the CPU's widest vector of them.
static void lay_out_windows(AttentionSettings *s, Graph *graph) {
    const AttentionInputs *a = &s->inputs;
    s->each = rows_per_sequence(graph, a->q);
    const int64_t rows = a->q->rows / s->each * s->each,
                  together = graph->weights->backend->discrete ? GROUP_ROWS : 16;
    int32_t *before = NEW(graph->arena, int32_t, 2 * rows), *after = before + rows;
    LIST(int32_t) start = {0};
    for (int64_t row = 0, window = 0, group = 0, size; row < rows; row += size, window++) {
        if (row % s->each == 0) window = 0;
        size = a->window_rows ? a->window_rows[window] : min64(a->window, s->each);
        if (window == 0 || row + size - group > together) {
            group = row;
            PUSH(graph->arena, start, (int32_t)group);
        }
        s->most_rows = max64(s->most_rows, row + size - group);
        for (int32_t i = 0; i < size; i++) {
            before[row + i] = i;
            after[row + i] = (int32_t)size - 1 - i;
        }
    }
    s->groups = start.count / (rows / s->each);
    PUSH(graph->arena, start, (int32_t)rows);
    s->before = graph_constant(graph, before, 4 * rows);
    s->after = graph_constant(graph, after, 4 * rows);
    s->group_start = graph_constant(graph, start.items, 4 * start.count);
}

static Mask mask_of(const Call *c) {
    const AttentionSettings *settings = c->node->settings;
    const Batch *b = c->resident;
    const Slice s = c->slice;
    if (settings->inputs.window)
        return (Mask){.before = settings->before->resident,
                      .after = settings->after->resident,
                      .group_start = {settings->group_start->resident, 0},
                      .groups = c->in[0].rows / settings->each * settings->groups,
                      .most_rows = settings->most_rows,
                      .most_keys = settings->inputs.window};
    return (Mask){.before = b->before + s.row,
                  .after = b->after + s.row,
                  .self = {settings->inputs.k->extent == PER_CACHE_ROW ? b->cache_row + s.row : NULL, 0},
                  .group_start = {b->group_start + s.group, s.row},
                  .groups = s.groups,
                  .most_rows = s.most_rows,
                  .most_keys = s.most_keys};
}

static Attention describe(const Call *c) {
    const AttentionInputs *inputs = c->node->settings;
    const Batch *b = c->resident;
    return (Attention){.data = data_of(c->in, c->out),
                       .log_sum = c->out[2],
                       .heads = inputs->heads,
                       .kv_heads = inputs->kv_heads,
                       .mask = mask_of(c),
                       .bias_kind = inputs->bias_kind,
                       .coordinates = b->coordinates,
                       .position = {b->place + c->slice.row, b->first_place}};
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

// Two products forward and four backward, for each key that a row sees.
static double attention_operations(const Node *node, const Batch *b) {
    const AttentionInputs *inputs = node->settings;
    int64_t pairs = inputs->window * tensor_rows(inputs->q, b);
    if (!inputs->window)
        for (int64_t row = 0; row < b->rows; row++) pairs += b->before[row] + b->after[row] + 1;
    int64_t width = inputs->q->cols + node->out[0]->cols + (node->out[1] ? node->out[1]->cols : 0);
    return 6 * (double)pairs * (double)width;
}

void nn_attention(Graph *graph, Tensor *out[2], AttentionInputs a) {
    static const Op op = {"attention", attention_forward, attention_backward, .keeps = ~0u,
                          .operations = attention_operations};
    for (int i = 0; i < 2; i++) {
        out[i] = a.values[i]
                     ? tensor_like(graph, a.q, a.values[i]->cols / a.kv_heads * a.heads, graph->operand)
                     : NULL;
        a.values[i] = remember(graph, a.values[i]);
    }
    a.k = remember(graph, a.k);
    AttentionSettings settings = {.inputs = a};
    if (a.window) lay_out_windows(&settings, graph);
    Tensor *log_sum = tensor_like(graph, a.q, a.heads, F32);
    graph_add(graph,
              (Node){&op, {a.q, a.k, a.values[0], a.values[1], a.bias}, .out = {out[0], out[1], log_sum}},
              &settings, sizeof settings);
}
