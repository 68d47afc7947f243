// Builds a graph and plans it: the lanes, which gradients overwrite and which add, and where each tensor
// lives.
#include "nn/graph.h"

#include "base/machine.h"

#include <stdlib.h>
#include <string.h>

enum {
    SLICE_ROWS = 512, // enough to pay for streaming the weights, few enough to stay in cache
    GPU_SLICE_ROWS = 32768,
    ALIGNMENT = 256,
    GPU_SMALL_SLICE = 8192, // rows, up to which one product leaves much of a GPU idle
};

// Lanes need no barriers between operations, but each holds its own activations and gradients.
static int choose_lanes(const Weights *weights, Capacity c) {
    int threads = weights->backend->threads, lanes = c.cache_rows || weights->backend->discrete ? 1 : threads;
    double spare = (double)usable_memory() / 16, copy = c.training ? 4 * (double)weights->capacity : 0;
    for (; lanes > 1; lanes--) {
        bool balanced = 8 * c.sequences >= 7 * round_up(c.sequences, lanes);
        bool pays = c.sequences * c.length / lanes >= (c.training ? 256 : 64);
        if (threads % lanes == 0 && balanced && pays && c.length <= 4 * SLICE_ROWS &&
            (lanes - 1) * copy <= spare)
            break;
    }
    return lanes;
}

Graph *graph_new(Arena *arena, Weights *weights, Capacity c) {
    Graph *graph = NEW(arena, Graph, 1);
    c.positions = max64(c.positions, c.length);
    *graph =
        (Graph){arena, weights, c, weights->backend->kernels->operand, .lanes = choose_lanes(weights, c)};
    int64_t rows = SLICE_ROWS * (graph->lanes == 1 ? min64(weights->backend->threads, 8) : 1);
    if (weights->backend->discrete) rows = GPU_SLICE_ROWS;
    if (c.slice_rows) rows = c.slice_rows;
    graph->slice_rows = min64(c.sequences, max64(1, rows / c.length)) * c.length;
    graph->slice_rows = max64(graph->slice_rows, min64(64, c.sequences * c.length));
    graph->slice_targets = c.targets ? min64(graph->slice_rows, c.sequences * c.targets) : graph->slice_rows;
    graph->overlaps = weights->backend->discrete && c.training && !c.recompute && !c.slice_rows &&
                      graph->slice_rows <= GPU_SMALL_SLICE;
    return graph;
}

Tensor *graph_tensor(Graph *graph, Extent extent, int64_t rows, int64_t cols, Type type) {
    const int64_t most[] = {[FIXED] = rows,
                            [PER_PLACE] = graph->capacity.positions,
                            [PER_CACHE_ROW] = graph->capacity.cache_rows,
                            [PER_ROW] = graph->slice_rows,
                            [PER_TARGET] = graph->slice_targets,
                            [PER_SEQUENCE] = rows * ceil_div(graph->slice_rows, graph->capacity.length),
                            [PER_ITEM] = rows,
                            [PER_LANE] = rows};
    Tensor *tensor = NEW(graph->arena, Tensor, 1);
    *tensor = (Tensor){extent,
                       most[extent],
                       cols,
                       .each = rows,
                       .type = type,
                       .value.last_use = -1,
                       .gradient.last_use = -1,
                       .segment = graph->segment};
    PUSH(graph->arena, graph->tensors, tensor);
    return tensor;
}

Tensor *graph_item_tensor(Graph *graph, const Ragged *items, int64_t each, int64_t cols, Type type) {
    Tensor *tensor = graph_tensor(graph, PER_SEQUENCE, items->most * each, cols, type);
    tensor->extent = PER_ITEM;
    tensor->each = each;
    tensor->items = items;
    return tensor;
}

Tensor *tensor_like(Graph *graph, const Tensor *like, int64_t cols, Type type) {
    return like->items ? graph_item_tensor(graph, like->items, like->each, cols, type)
                       : graph_tensor(graph, like->extent, like->each, cols, type);
}

Slot graph_slot(Graph *graph, int64_t bytes) {
    Slot slot = {graph->slots.count, graph->slot_bytes, bytes};
    graph->slot_bytes += round_up(bytes, ALIGNMENT);
    return PUSH(graph->arena, graph->slots, slot);
}

Slot graph_statistic(Graph *graph, const char *name) {
    const Statistic statistic = {name, graph_slot(graph, sizeof(double))};
    return PUSH(graph->arena, graph->statistics, statistic).slot;
}

const Constant *graph_constant(Graph *graph, const void *data, int64_t bytes) {
    Constant *constant = NEW(graph->arena, Constant, 1);
    *constant = (Constant){data, data, bytes};
    return PUSH(graph->arena, graph->constants, constant);
}

Tensor *graph_add(Graph *graph, Node node, const void *settings, int64_t size) {
    bool needs_gradient = false;
    node.segment = graph->segment;
    node.common = node.out[0] && extent_is_common(node.out[0]->extent);
    for (int i = 0; i < MAX_INPUTS; i++) {
        needs_gradient |= node.in[i] && node.in[i]->needs_gradient;
        node.common &= !node.in[i] || extent_is_common(node.in[i]->extent);
    }
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (node.out[i]) node.out[i]->needs_gradient = needs_gradient && node.op->backward;
    if (size) node.settings = memcpy(arena_alloc(graph->arena, 1, size), settings, size);
    PUSH(graph->arena, graph->nodes, memcpy(NEW(graph->arena, Node, 1), &node, sizeof node));
    return node.out[0];
}

// In the order of the backward pass, the first to write a gradient overwrites it and the others add.
static void plan_gradients(Node *node) {
    const Op *op = node->op;
    Tensor *first = node->in[0], *out = node->out[0];
    node->has_backward = op->backward && out->needs_gradient && (op->ends_graph || out->gradient_written);
    if (!node->has_backward) return;
    // A residual stream keeps one gradient from end to end.
    if ((op->adds_to_first || op->backward_in_place) && first && first->needs_gradient &&
        !first->gradient_written && !node->common && (first->extent == out->extent || out->reshaped) &&
        first->type == out->type)
        out->gradient_home = first;
    for (int i = 0; i < MAX_INPUTS; i++) {
        Tensor *in = node->in[i];
        if (!in || !in->needs_gradient) continue;
        node->accumulates[i] = in->gradient_written;
        in->summed_over_lanes |= !node->common && extent_is_common(in->extent);
        in->written_aside |= op->works_aside && extent_is_common(in->extent);
        in->gradient_written = true;
        if (in->gradient_home) in->gradient_home->gradient_written = true;
    }
}

static void use(Tensor *tensor, bool gradient, int64_t time) {
    if (!tensor || (gradient && !tensor->gradient_written)) return;
    while (gradient ? tensor->gradient_home : tensor->value_home)
        tensor = gradient ? tensor->gradient_home : tensor->value_home;
    if (tensor->weight || tensor->fill) return;
    Buffer *buffer = gradient ? &tensor->gradient : &tensor->value;
    if (buffer->last_use < 0)
        *buffer =
            (Buffer){.bytes = round_up(tensor->rows * tensor->cols * type_size(tensor->type), ALIGNMENT),
                     .offset = 0,
                     .first_use = time,
                     .last_use = time};
    buffer->first_use = min64(buffer->first_use, time);
    buffer->last_use = max64(buffer->last_use, time);
}

// `done` is when the node's backward pass is sure to be over.
static void note_uses(const Node *node, int64_t forward, int64_t backward, int64_t done,
                      const int64_t *turns) {
    for (int i = 0; i < MAX_INPUTS + MAX_OUTPUTS; i++) {
        Tensor *tensor = i < MAX_INPUTS ? node->in[i] : node->out[i - MAX_INPUTS];
        if (!(node->op->backward_only >> i & 1)) use(tensor, false, forward);
        if (tensor && tensor->segment != node->segment) { // it outlives the first forward pass
            use(tensor, false, 0);
            use(tensor, false, turns[tensor->segment]);
        }
        if (!node->has_backward) continue;
        use(tensor, true, backward);
        if (i >= MAX_INPUTS) use(tensor, true, done);
        if (!((node->op->keeps | node->op->backward_only) >> i & 1)) continue;
        use(tensor, false, backward);
        use(tensor, false, done);
    }
}

// Time runs through the segments from last to first, forward and then backward in each. The very first
// forward pass uses the same addresses: whatever else is alive then is alive at these times too.
static void note_lifetimes(const Graph *graph) {
    SCOPED_ARENA(scratch);
    Node *const *nodes = graph->nodes.items;
    int64_t count = graph->nodes.count, *turns = NEW(&scratch, int64_t, graph->segment + 1);
    for (int64_t first = 0, end = 0; first < count; first = end) {
        while (end < count && nodes[end]->segment == nodes[first]->segment) end++;
        int64_t turn = turns[nodes[first]->segment] = 2 * (count - end) + end - first;
        for (int64_t i = first; i < end; i++) {
            int64_t backward = turn + (end - i) - 1;
            note_uses(nodes[i], turn - (end - i), backward,
                      graph->overlaps && nodes[i]->op->works_aside ? 2 * count : backward, turns);
        }
    }
}

static int by_lifetime(const void *a, const void *b) {
    const Buffer *x = *(Buffer *const *)a, *y = *(Buffer *const *)b;
    int64_t order = (x->last_use - x->first_use) - (y->last_use - y->first_use);
    if (!order) order = y->bytes - x->bytes;
    return (order > 0) - (order < 0);
}

// First fit, the shortest-lived first: they land on the same few addresses, which stay in cache.
static int64_t place_buffers(Buffer **buffers, int64_t count) {
    qsort((void *)buffers, count, sizeof(Buffer *), by_lifetime);
    int64_t total = 0;
    for (int64_t placed = 0; placed < count; placed++) { // those before it are in the order of their offsets
        Buffer *buffer = buffers[placed];
        for (int64_t i = 0; i < placed && buffers[i]->offset < buffer->offset + buffer->bytes; i++)
            if (buffers[i]->first_use <= buffer->last_use && buffer->first_use <= buffers[i]->last_use)
                buffer->offset = max64(buffer->offset, buffers[i]->offset + buffers[i]->bytes);
        total = max64(total, buffer->offset + buffer->bytes);
        int64_t at = placed;
        for (; at > 0 && buffers[at - 1]->offset > buffer->offset; at--) buffers[at] = buffers[at - 1];
        buffers[at] = buffer;
    }
    return total;
}

void graph_plan(Graph *graph) {
    int64_t count = graph->nodes.count;
    for (int common = 0; common < 2; common++)
        for (int64_t i = count - 1; i >= 0; i--)
            if (graph->nodes.items[i]->common == common) plan_gradients(graph->nodes.items[i]);
    note_lifetimes(graph);

    SCOPED_ARENA(scratch);
    LIST(Buffer *) in_lane = {0};
    RESERVE(&scratch, in_lane, 2 * graph->tensors.count);
    graph->gradient_floats = graph->capacity.training ? graph->weights->capacity : 0;
    for (int64_t i = 0; i < graph->tensors.count; i++) {
        Tensor *tensor = graph->tensors.items[i];
        if (tensor->weight) {
            tensor->gradient.offset = 4 * tensor->weight->offset;
        } else if (extent_is_common(tensor->extent)) {
            tensor->value.offset = graph->common_bytes;
            tensor->gradient.offset = 4 * graph->gradient_floats;
            graph->common_bytes += tensor->value.bytes;
            graph->gradient_floats += tensor->gradient.bytes / 4;
        } else {
            if (tensor->value.bytes) PUSH(&scratch, in_lane, &tensor->value);
            if (tensor->gradient.bytes) PUSH(&scratch, in_lane, &tensor->gradient);
        }
    }
    graph->lane_bytes = place_buffers(in_lane.items, in_lane.count);
}

double graph_bytes(const Graph *graph) {
    double bytes = (double)graph->common_bytes +
                   (double)batch_lay_out(&(Batch){0}, graph->capacity, graph->slot_bytes, NULL);
    for (int64_t i = 0; i < graph->constants.count; i++) bytes += (double)graph->constants.items[i]->bytes;
    return bytes + graph->lanes * ((double)graph->lane_bytes + 4 * (double)graph->gradient_floats);
}

static void send_constants(const Graph *graph, Backend *backend) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < graph->constants.count; i++)
        bytes += round_up(graph->constants.items[i]->bytes, ALIGNMENT);
    char *block = DEVICE_NEW(backend, graph->arena, char, bytes);
    for (int64_t i = 0; i < graph->constants.count; i++) {
        Constant *constant = graph->constants.items[i];
        mirror_upload(backend, (Mirror){(char *)constant->host, block, constant->bytes}, false);
        constant->resident = block;
        block += round_up(constant->bytes, ALIGNMENT);
    }
}

void graph_allocate(Graph *graph) {
    Backend *backend = graph->weights->backend;
    graph->common = DEVICE_NEW(backend, graph->arena, char, graph->common_bytes);
    graph->lane_memory = DEVICE_NEW(backend, graph->arena, char, graph->lanes * graph->lane_bytes);
    graph->gradients = DEVICE_NEW(backend, graph->arena, float, graph->lanes * graph->gradient_floats);
    graph->totals =
        mirror_new(backend, graph->arena, (int64_t)(sizeof(Totals) + graph->lanes * sizeof(float)), true);
    if (backend->discrete) send_constants(graph, backend);
    weights_pack(graph->weights, false);
}
