// Builds a graph: chooses its lanes and slices, and adds its tensors and nodes.
#include "nn/graph.h"

#include "base/machine.h"

#include <string.h>

enum {
    SLICE_ROWS = 512, // enough to pay for streaming the weights, few enough to stay in cache
    GPU_SLICE_ROWS = 32768,
    GPU_SMALL_SLICE = 8192, // rows, up to which one product leaves much of a GPU idle
};

// Lanes need no barriers between operations, but each holds its own activations and gradients.
static int choose_lanes(const Weights *weights, Capacity c) {
    if (c.one_lane || c.cache_rows || weights->backend->discrete || c.length > 4 * SLICE_ROWS) return 1;
    int threads = weights->backend->threads;
    double spare = (double)usable_memory() / 16, copy = c.training ? 4 * (double)weights->capacity : 0;
    for (int lanes = threads; lanes > 1; lanes--) {
        bool balanced = 8 * c.sequences >= 7 * round_up(c.sequences, lanes);
        bool pays = c.sequences * c.length / lanes >= (c.training ? 256 : 64);
        bool fits = (lanes - 1) * copy <= spare;
        if (threads % lanes == 0 && balanced && pays && fits) return lanes;
    }
    return 1;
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
    graph->slot_bytes += round_up(bytes, GRAPH_ALIGNMENT);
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

double graph_operations(const Graph *graph, const Batch *batch) {
    double sum = 0;
    EACH (node, graph->nodes)
        if ((*node)->op->operations) sum += (*node)->op->operations(*node, batch);
    return sum;
}
