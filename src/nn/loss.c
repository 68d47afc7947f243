// The losses. A head and its cross-entropy work on a slab of rows at a time, so that the logits of a whole
// batch never exist.
#include "nn/ops.h"

enum { SLAB_LOGITS = 16 << 20, GPU_SLAB_LOGITS = 256 << 20 };

// The outputs are working memory: a slab's logits, and their gradient unless it replaces them.
static void run_slabs(const Call *c, bool training) {
    const Batch *b = c->resident;
    const int64_t classes = c->in[LINEAR_WEIGHT].rows;
    int64_t rows = c->in[LINEAR_IN].rows, slab = ceil_div(rows, max64(1, ceil_div(rows, c->out[0].rows)));
    int64_t row = 0;
    do { // once even with no rows, since the gradients must be written
        int64_t count = min64(slab, rows - row), at = c->slice.target + row;
        Matrix in = matrix_rows(c->in[LINEAR_IN], row, count),
               logits = matrix_block(c->out[0], 0, count, 0, classes);
        Matrix dlogits = training && !c->out[1].data ? logits : matrix_block(c->out[1], 0, count, 0, classes);
        if (b->logits) logits = matrix_of(b->logits + at * classes, count, classes);
        linear_forward(c, logits, in, (Matrix){0});
        c->kernels->cross_entropy(c->team, &(CrossEntropy){.logits = logits,
                                                           .gradient = dlogits,
                                                           .target = b->target + at,
                                                           .other = b->other_target + at,
                                                           .other_share = b->other_share + at,
                                                           .smoothing = *(float *)c->node->settings,
                                                           .scale = 1 / (float)batch_all_targets(b),
                                                           .loss = b->loss + at,
                                                           .predicted = b->predicted + at});
        if (training) {
            Team *weights = slab == rows && !c->node->accumulates[LINEAR_WEIGHT] ? call_aside(c) : c->team;
            linear_backward(c, weights, matrix_rows(c->din[LINEAR_IN], row, count), dlogits, in, row > 0);
        }
        row += slab;
    } while (row < rows);
}

static void loss_forward(const Call *c) { run_slabs(c, false); }
static void loss_backward(const Call *c) { run_slabs(c, true); }

void nn_loss(Graph *graph, Linear head, double smoothing) {
    static const Op op = {"head and loss",
                          loss_forward,
                          loss_backward,
                          KEEPS_IN(LINEAR_IN) | KEEPS_OUT(0) | KEEPS_OUT(1),
                          .ends_graph = true,
                          .works_aside = true,
                          .operations = linear_operations};
    bool training = graph->capacity.training, gpu = graph->weights->backend->discrete;
    graph->classes = head.weight->rows;
    int64_t cols = round_up(graph->classes, 8),
            rows = clamp64((gpu ? GPU_SLAB_LOGITS : SLAB_LOGITS) / cols, 1, head.in->rows);
    // Memory traffic is what a GPU pays for, so there the logits are operands and their gradient replaces
    // them.
    Tensor *logits = graph_tensor(graph, PER_LANE, rows, cols, training && gpu ? graph->operand : F32);
    Tensor *dlogits = training && !gpu ? graph_tensor(graph, PER_LANE, rows, cols, graph->operand) : NULL;
    linear_prepare(graph, head);
    graph_add(graph, (Node){&op, {NULL, head.in, head.weight, head.bias}, .out = {logits, dlogits}},
              &(float){training ? (float)smoothing : 0}, sizeof(float));
}

// The slice's part of an array [targets, values], in the shape of the prediction.
static Matrix values_of(const Call *c, float *all) {
    return matrix_of(all + c->slice.target * c->graph->capacity.values, c->in[0].rows, c->in[0].cols);
}

// graph_finish sums the errors.
static void error_forward(const Call *c) { call_copy(c, values_of(c, c->resident->logits), c->in[0]); }

// din = 2 (prediction - truth), over the count of all values
static void error_backward(const Call *c) {
    float scale = (float)(2 / ((double)batch_all_targets(c->batch) * (double)c->graph->capacity.values));
    Matrix din = c->din[0];
    error_forward(c);
    c->kernels->gather(c->team, din, c->in[0], (Index){0}, scale);
    din.accumulate = true;
    c->kernels->gather(c->team, din, values_of(c, c->resident->truth), (Index){0}, -scale);
}

void nn_squared_error(Graph *graph, Tensor *prediction) {
    static const Op op = {"squared error", error_forward, error_backward, KEEPS_IN(0), .ends_graph = true};
    graph_add(graph, (Node){&op, {prediction}, .out = {graph_tensor(graph, PER_LANE, 1, 1, F32)}}, NULL, 0);
}
