// The head and its loss, a slab of rows at a time, so that the logits of a whole batch never exist.
#include "nn/ops.h"

enum { SLAB_LOGITS = 16 << 20 };

static void run_slabs(const Call *c, bool training) {
    const Batch *b = c->batch;
    int64_t rows = c->in[1].rows, slab = ceil_div(rows, max64(1, ceil_div(rows, c->out[0].rows)));
    int64_t row = 0;
    do { // once even with no rows, since the gradients must be written
        int64_t count = min64(slab, rows - row), at = c->slice.target + row;
        Matrix in = matrix_rows(c->in[1], row, count), logits = matrix_rows(c->out[0], 0, count);
        Matrix dlogits = matrix_rows(c->out[1], 0, count);
        if (b->logits) logits.data = b->logits + at * logits.cols;
        linear_forward(c, logits, in, (Matrix){0});
        c->kernels->cross_entropy(c->team, &(CrossEntropy){.logits = logits,
                                                           .gradient = dlogits,
                                                           .target = b->target + at,
                                                           .other = b->other_target + at,
                                                           .other_share = b->other_share + at,
                                                           .smoothing = *(float *)c->node->settings,
                                                           .scale = 1 / (float)b->targets,
                                                           .loss = b->loss + at,
                                                           .predicted = b->predicted + at});
        if (training) linear_backward(c, matrix_rows(c->din[1], row, count), dlogits, in, row > 0);
    } while ((row += slab) < rows);
}

static void loss_forward(const Call *c) { run_slabs(c, false); }
static void loss_backward(const Call *c) { run_slabs(c, true); }

void nn_loss(Graph *graph, Linear head, double smoothing) {
    static const Op op = {"head and loss", loss_forward, loss_backward,
                          KEEPS_IN(1) | KEEPS_OUT(0) | KEEPS_OUT(1), .ends_graph = true};
    bool training = graph->capacity.training;
    int64_t classes = head.weight->rows, rows = clamp64(SLAB_LOGITS / classes, 1, head.in->rows);
    Tensor *logits = graph_tensor(graph, PER_LANE, rows, classes, F32);
    Tensor *dlogits = training ? graph_tensor(graph, PER_LANE, rows, classes, graph->operand) : NULL;
    linear_prepare(head);
    graph_add(graph, (Node){&op, {NULL, head.in, head.weight, head.bias}, .out = {logits, dlogits}},
              &(float){training ? (float)smoothing : 0}, sizeof(float));
}
