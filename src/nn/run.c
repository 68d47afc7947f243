// Runs a planned graph on a batch.
#include "base/machine.h"
#include "nn/graph.h"

#include <math.h>
#include <string.h>

typedef struct {
    Graph *graph;
    const Batch *batch;
    int lanes; // that have work
} Run;

// One thread's place in a run.
typedef struct {
    const Run *run;
    const Worker *worker;
    Slice slice;
    bool later_slice; // so gradients that outlive a slice are added to
} Pass;

static Matrix view(const Pass *pass, const Tensor *tensor, bool gradient) {
    if (!tensor || (gradient && !tensor->gradient_written)) return (Matrix){0};
    if (tensor->weight && !gradient) return tensor->weight->value;
    const Graph *graph = pass->run->graph;
    const Tensor *home = tensor;
    int64_t col = 0, lane = pass->worker->lane;
    for (const Tensor *next; (next = gradient ? home->gradient_home : home->value_home); home = next)
        col += home->first_col;
    char *memory = !extent_is_common(home->extent) ? graph->lane_memory + lane * graph->lane_bytes
                   : gradient ? (char *)(graph->gradients + lane * graph->gradient_floats)
                              : graph->common;
    memory += (gradient ? home->gradient : home->value).offset + col * type_size(home->type);
    int64_t rows = tensor->rows;
    if (tensor->extent == PER_PLACE) rows = pass->run->batch->places;
    if (tensor->extent == PER_ROW) rows = pass->slice.rows;
    if (tensor->extent == PER_TARGET) rows = pass->slice.targets;
    return (Matrix){memory, rows, tensor->cols, home->cols, tensor->type, false};
}

static void run_node(const Pass *pass, Node *node, bool backward) {
    const Worker *worker = pass->worker;
    bool timed = worker->leader && worker->lane == 0;
    double start = timed ? seconds_now() : 0;
    Call call = {worker->kernels,  worker->team,        worker->leader, worker->lane, node,
                 pass->run->batch, .slice = pass->slice};
    for (int i = 0; i < MAX_INPUTS; i++) {
        call.in[i] = view(pass, node->in[i], false);
        if (!backward || !node->in[i]) continue;
        call.din[i] = view(pass, node->in[i], true);
        call.din[i].accumulate =
            node->accumulates[i] || (pass->later_slice && extent_is_common(node->in[i]->extent));
    }
    for (int i = 0; i < MAX_OUTPUTS; i++) {
        call.out[i] = view(pass, node->out[i], false);
        if (backward) call.dout[i] = view(pass, node->out[i], true);
    }
    (backward ? node->op->backward : node->op->forward)(&call);
    if (backward && node->op->adds_to_first && call.din[0].data && call.din[0].data != call.dout[0].data)
        call.kernels->add(call.team, call.din[0], (Matrix){0}, call.dout[0], (Dropout){0});
    if (timed) node->seconds[backward] += seconds_now() - start;
}

static void run_forward(const Pass *pass, bool common, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i++) {
        Node *node = pass->run->graph->nodes.items[i];
        if (node->common == common && !(node->op->ends_graph && node->has_backward))
            run_node(pass, node, false);
    }
}

static void run_backward(const Pass *pass, bool common) {
    Node *const *nodes = pass->run->graph->nodes.items;
    for (int64_t count = pass->run->graph->nodes.count, end = count, first = count; end > 0; end = first) {
        while (first > 0 && nodes[first - 1]->segment == nodes[end - 1]->segment) first--;
        if (!common && end < count) run_forward(pass, false, first, end);
        for (int64_t i = end - 1; i >= first; i--)
            if (nodes[i]->common == common && nodes[i]->has_backward) run_node(pass, nodes[i], true);
    }
}

// How many of the sorted values are below the limit.
static int64_t count_below(const int32_t *values, int64_t count, int64_t limit) {
    int64_t low = 0;
    while (low < count) {
        int64_t middle = (low + count) / 2;
        if (values[middle] < limit)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

// Lanes get about equal rows, and at least a group each.
static int64_t first_group(const Run *run, int lane) {
    const Batch *b = run->batch;
    int64_t group = count_below(b->group_start, b->groups, b->rows * lane / run->lanes);
    return lane ? clamp64(group, first_group(run, lane - 1) + 1, b->groups - (run->lanes - lane)) : 0;
}

static void run_lane(const Worker *worker, void *context) {
    const Run *run = context;
    const Batch *b = run->batch;
    if (worker->lane >= run->lanes) return;
    Pass pass = {run, worker, .later_slice = false};
    int64_t end = first_group(run, worker->lane + 1), most = run->graph->slice_rows;
    for (int64_t group = first_group(run, worker->lane), next; group < end; group = next) {
        int64_t row = b->group_start[group], left = b->group_start[end] - row,
                even = ceil_div(left, ceil_div(left, most));
        next = group + 1;
        while (next < end && b->group_start[next] - row < even && b->group_start[next + 1] - row <= most)
            next++;
        int64_t target = count_below(b->target_row, b->targets, row);
        pass.slice =
            (Slice){.group = group,
                    .groups = next - group,
                    .row = row,
                    .rows = b->group_start[next] - row,
                    .target = target,
                    .targets = count_below(b->target_row, b->targets, b->group_start[next]) - target};
        run_forward(&pass, false, 0, run->graph->nodes.count);
        run_backward(&pass, false);
        pass.later_slice = true;
    }
}

static void run_common(const Worker *worker, void *run) {
    run_forward(&(Pass){run, worker, .later_slice = false}, true, 0, ((Run *)run)->graph->nodes.count);
}

static double sum_lanes(const Pass *pass, int64_t first, int64_t count) {
    const Graph *graph = pass->run->graph;
    Matrix copies = {graph->gradients + first, pass->run->lanes, count, graph->gradient_floats, F32, false};
    return pass->worker->kernels->reduce(pass->worker->team, copies);
}

static void finish_gradients(const Worker *worker, void *context) {
    const Pass pass = {context, worker, .later_slice = false};
    Graph *graph = pass.run->graph;
    for (int64_t i = 0; i < graph->tensors.count && pass.run->lanes > 1; i++) {
        const Tensor *t = graph->tensors.items[i];
        if (t->summed_over_lanes && !t->weight)
            sum_lanes(&pass, t->gradient.offset / 4, view(&pass, t, true).rows * t->cols);
    }
    run_backward(&pass, true);
    double squares = sum_lanes(&pass, 0, graph->weights->capacity);
    if (worker->leader) graph->gradient_norm = sqrt(squares);
}

void graph_run(Graph *graph, Batch *batch) {
    Backend *backend = graph->weights->backend;
    Run run = {graph, batch, (int)min64(graph->lanes, batch->groups)};
    if (!run.lanes) return;
    for (int64_t i = 0; i < graph->preparations.count; i++)
        graph->preparations.items[i].prepare(batch, graph->preparations.items[i].context);
    memset(graph->watched, 0, graph->lanes * sizeof(float));
    for (int64_t i = 0; i < graph->tensors.count; i++) {
        const Tensor *t = graph->tensors.items[i];
        if (t->fill && t->value.bytes) t->fill((float *)(graph->common + t->value.offset), batch, t->context);
    }
    backend_run(backend, 1, run_common, &run);
    backend_run(backend, graph->lanes, run_lane, &run);
    if (graph->capacity.training) backend_run(backend, 1, finish_gradients, &run);
}
