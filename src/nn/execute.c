// Runs a planned graph on a batch: the common nodes, each lane's slices, and the sum of their gradients.
#include "base/machine.h"
#include "nn/graph.h"

typedef struct {
    Graph *graph;
    const Batch *batch;
    Batch resident;
    int lanes;          // that have work
    const Stage *stage; // NULL for the whole
    int64_t first, end; // the nodes of the last slice's backward pass
} Execution;

// One thread's place in a run.
typedef struct {
    const Execution *run;
    const Worker *worker;
    Slice slice;
    bool later_slice; // so gradients that outlive a slice are added to
} Pass;

Span tensor_span(const Tensor *t, const Batch *batch, const Slice *s) {
    switch (t->extent) {
    case PER_PLACE: return (Span){0, batch->places};
    case PER_ROW: return (Span){s->row, s->rows};
    case PER_TARGET: return (Span){s->target, s->targets};
    case PER_SEQUENCE: return (Span){s->sequence * t->each, s->sequences * t->each};
    case PER_ITEM: {
        const int32_t *start = (const int32_t *)slot_in(batch, t->items->start) + s->sequence;
        return (Span){start[0] * t->each, (start[s->sequences] - start[0]) * t->each};
    }
    default: return (Span){0, t->rows};
    }
}

int64_t tensor_rows(const Tensor *t, const Batch *batch) {
    const Slice all = {.sequences = batch->sequences, .rows = batch->rows, .targets = batch->targets};
    return tensor_span(t, batch, &all).count;
}

// Of a tensor that has its own memory.
static char *address(const Pass *pass, const Tensor *t, bool gradient) {
    const Graph *graph = pass->run->graph;
    int64_t lane = pass->worker->lane, offset = (gradient ? t->gradient : t->value).offset;
    if (t->weight && !gradient) return t->weight->resident.data;
    if (t->fill)
        return (char *)slot_in(&pass->run->resident, t->slot) +
               4 * t->cols * tensor_span(t, pass->run->batch, &pass->slice).first;
    if (!extent_is_common(t->extent)) return graph->lane_memory + lane * graph->lane_bytes + offset;
    return (gradient ? (char *)(graph->gradients + lane * graph->gradient_floats) : graph->common) + offset;
}

static Matrix view(const Pass *pass, const Tensor *tensor, bool gradient) {
    if (!tensor || (gradient && !tensor->gradient_written)) return (Matrix){0};
    const Tensor *home = tensor;
    int64_t col = 0, stride = 0;
    for (const Tensor *next; (next = gradient ? home->gradient_home : home->value_home); home = next) {
        col += home->first_col;
        if (home->reshaped && !stride) stride = home->cols;
    }
    return (Matrix){address(pass, home, gradient) + col * type_size(home->type),
                    tensor_span(tensor, pass->run->batch, &pass->slice).count,
                    tensor->cols,
                    stride ? stride : home->cols,
                    tensor->type,
                    false};
}

Team *call_aside(const Call *c) {
    if (c->aside != c->team) c->graph->weights->backend->wait(c->aside, c->team);
    return c->aside;
}

static void await_aside(const Pass *pass) {
    const Graph *graph = pass->run->graph;
    if (graph->overlaps) graph->weights->backend->wait(pass->worker->team, pass->worker->aside);
}

// From the output to the first input, unless the plan has made them one.
static void hand_gradient_on(const Call *call) {
    Matrix din = call->din[0], dout = call->dout[0];
    if (!din.data || din.data == dout.data) return;
    if (call->node->out[0]->reshaped)
        dout = (Matrix){dout.data, din.rows, din.cols, din.cols, dout.type, false};
    call_copy(call, din, dout);
}

static void call_node(const Pass *pass, Node *node, bool backward) {
    const Worker *worker = pass->worker;
    const Execution *run = pass->run;
    bool aside = run->graph->overlaps && !run->graph->profile && !node->common;
    Call call = {.kernels = worker->kernels,
                 .team = worker->team,
                 .aside = aside ? worker->aside : worker->team,
                 .lane = worker->lane,
                 .graph = run->graph,
                 .node = node,
                 .batch = run->batch,
                 .resident = &run->resident,
                 .slice = pass->slice};
    for (int i = 0; i < MAX_INPUTS; i++) {
        call.in[i] = view(pass, node->in[i], false);
        if (!backward || !node->in[i]) continue;
        bool common = extent_is_common(node->in[i]->extent);
        call.din[i] = view(pass, node->in[i], true);
        call.din[i].accumulate = node->accumulates[i] || (pass->later_slice && common);
        if (node->accumulates[i] && node->in[i]->written_aside && !node->op->works_aside) await_aside(pass);
    }
    for (int i = 0; i < MAX_OUTPUTS; i++) {
        call.out[i] = view(pass, node->out[i], false);
        if (backward) call.dout[i] = view(pass, node->out[i], true);
    }
    (backward ? node->op->backward : node->op->forward)(&call);
    if (backward && node->op->adds_to_first) hand_gradient_on(&call);
}

static void run_node(const Pass *pass, Node *node, bool backward) {
    const Worker *worker = pass->worker;
    const Backend *backend = pass->run->graph->weights->backend;
    bool marked = backend->discrete && pass->run->graph->profile,
         timed = !backend->discrete && worker->leader && worker->lane == 0;
    double start = timed ? seconds_now() : 0;
    call_node(pass, node, backward);
    if (timed) node->seconds[backward] += seconds_now() - start;
    if (timed && pass->run->stage) ranks.mpi->nudge(); // on the main thread
    if (marked) backend->mark(worker->team, node->seconds + backward);
}

static void run_forward(const Pass *pass, bool common, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i++) {
        Node *node = pass->run->graph->nodes.items[i];
        if (node->common == common && !(node->op->ends_graph && node->has_backward))
            run_node(pass, node, false);
    }
}

static void run_backward(const Pass *pass, bool common, int64_t first, int64_t end) {
    Node *const *nodes = pass->run->graph->nodes.items;
    for (int64_t i = end - 1; i >= first; i--) {
        bool ends_segment =
            i + 1 < pass->run->graph->nodes.count && nodes[i]->segment != nodes[i + 1]->segment;
        if (ends_segment && !common) { // recompute it
            int64_t start = i;
            while (start > 0 && nodes[start - 1]->segment == nodes[i]->segment) start--;
            run_forward(pass, false, start, i + 1);
        }
        if (nodes[i]->common == common && nodes[i]->has_backward) run_node(pass, nodes[i], true);
    }
}

// Whether this is the whole run, or its first stage.
static bool begins(const Execution *run) { return run->end == run->graph->nodes.count; }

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
static int64_t first_group(const Execution *run, int lane) {
    const Batch *b = run->batch;
    int64_t group = count_below(b->group_start, b->groups, b->rows * lane / run->lanes);
    return lane ? clamp64(group, first_group(run, lane - 1) + 1, b->groups - (run->lanes - lane)) : 0;
}

static Slice slice_of(const Batch *b, int64_t group, int64_t end) {
    int64_t row = b->group_start[group], end_row = b->group_start[end],
            target = count_below(b->target_row, b->targets, row);
    Slice s = {.group = group,
               .groups = end - group,
               .sequence = b->sequence[row],
               .sequences = b->sequence[end_row - 1] + 1 - b->sequence[row],
               .row = row,
               .rows = end_row - row,
               .target = target,
               .targets = count_below(b->target_row, b->targets, end_row) - target};
    for (; group < end; group++)
        s.most_rows = max64(s.most_rows, b->group_start[group + 1] - b->group_start[group]);
    for (; row < end_row; row += b->after[row] + 1)
        s.most_keys = max64(s.most_keys, b->before[row] + b->after[row] + 1);
    return s;
}

// Where the slice that starts at `group` ends. The slices up to `end` get about equal rows, and at most
// `most`.
static int64_t slice_end(const Batch *b, int64_t group, int64_t end, int64_t most) {
    int64_t row = b->group_start[group], left = b->group_start[end] - row;
    int64_t even = ceil_div(left, ceil_div(left, most)), next = group + 1;
    while (next < end && b->group_start[next] - row < even && b->group_start[next + 1] - row <= most) next++;
    return next;
}

// Stages after the first only take the last slice's backward pass further.
static void run_lane(const Worker *worker, void *context) {
    const Execution *run = context;
    const Batch *b = run->batch;
    if (worker->lane >= run->lanes) return;
    Pass pass = {run, worker, .later_slice = false};
    int64_t end = first_group(run, worker->lane + 1);
    for (int64_t group = first_group(run, worker->lane), next; group < end; group = next) {
        next = slice_end(b, group, end, run->graph->slice_rows);
        if (next == end || begins(run)) {
            pass.slice = slice_of(b, group, next);
            if (begins(run)) run_forward(&pass, false, 0, run->end);
            run_backward(&pass, false, next == end ? run->first : 0, run->end);
            await_aside(&pass);
        }
        pass.later_slice = true;
    }
}

static void run_common(const Worker *worker, void *context) {
    const Pass pass = {context, worker, .later_slice = false};
    const Graph *graph = pass.run->graph;
    if (!begins(pass.run)) return;
    if (graph->watches)
        worker->kernels->add(worker->team,
                             matrix_of(((Totals *)graph->totals.device)->watched, 1, graph->lanes),
                             (Matrix){0}, (Matrix){0}, (Dropout){0});
    if (graph->profile && graph->weights->backend->discrete)
        graph->weights->backend->mark(worker->team, NULL);
    run_forward(&pass, true, 0, graph->nodes.count);
}

static void sum_lanes(const Pass *pass, double *squares, int64_t first, int64_t count) {
    const Graph *graph = pass->run->graph;
    Matrix copies = {graph->gradients + first, pass->run->lanes, count, graph->gradient_floats, F32, false};
    pass->worker->kernels->reduce(pass->worker->team, squares, copies);
}

static void finish_common(const Pass *pass) {
    const Graph *graph = pass->run->graph;
    for (int64_t i = 0; i < graph->tensors.count && pass->run->lanes > 1; i++) {
        const Tensor *t = graph->tensors.items[i];
        if (t->summed_over_lanes && !t->weight)
            sum_lanes(pass, NULL, t->gradient.offset / 4, view(pass, t, true).rows * t->cols);
    }
    run_backward(pass, true, 0, graph->nodes.count);
}

static void finish_gradients(const Worker *worker, void *context) {
    const Pass pass = {context, worker, .later_slice = false};
    const Graph *graph = pass.run->graph;
    const Stage *stage = pass.run->stage;
    if (!graph->capacity.training) return;
    if (!pass.run->first) finish_common(&pass);
    if (!stage) sum_lanes(&pass, &((Totals *)graph->totals.device)->squares, 0, graph->weights->capacity);
    for (int64_t i = 0; stage && pass.run->lanes > 1 && i < stage->gradients.count; i++)
        sum_lanes(&pass, NULL, stage->gradients.items[i].data - graph->gradients,
                  stage->gradients.items[i].count);
}

static void run_whole(const Worker *worker, void *run) {
    run_common(worker, run);
    run_lane(worker, run);
    finish_gradients(worker, run);
}

void graph_start_stage(Graph *graph, Batch *batch, const Stage *stage) {
    Backend *backend = graph->weights->backend;
    Execution run = {graph,
                     batch,
                     *batch,
                     (int)min64(graph->lanes, batch->groups),
                     stage,
                     .first = stage ? stage->first : 0,
                     .end = stage ? stage->end : graph->nodes.count};
    if (!run.lanes) return;
    batch_lay_out(&run.resident, graph->capacity, graph->slot_bytes, batch->memory.device);
    if (graph->lanes == 1) {
        backend_run(backend, 1, run_whole, &run);
    } else {
        backend_run(backend, 1, run_common, &run);
        backend_run(backend, graph->lanes, run_lane, &run);
        backend_run(backend, 1, finish_gradients, &run);
    }
    if (!run.first) graph_fetch_results(graph, batch);
}

void graph_start(Graph *graph, Batch *batch) { graph_start_stage(graph, batch, NULL); }

void graph_run(Graph *graph, Batch *batch) {
    graph_prepare(graph, batch);
    graph_start(graph, batch);
    graph_finish(graph, batch);
}
