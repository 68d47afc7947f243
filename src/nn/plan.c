// Plans a graph: which gradients overwrite and which add, when each tensor is alive, and so where it lives.
#include "nn/graph.h"

#include <stdlib.h>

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

static void keep_alive(Buffer *buffer, const Tensor *tensor, int64_t time) {
    if (tensor->weight || tensor->fill) return; // these have memory of their own
    if (buffer->last_use < 0) {
        buffer->bytes = round_up(tensor->rows * tensor->cols * type_size(tensor->type), GRAPH_ALIGNMENT);
        buffer->first_use = time;
    }
    buffer->first_use = min64(buffer->first_use, time);
    buffer->last_use = max64(buffer->last_use, time);
}

static void use_value(Tensor *tensor, int64_t time) {
    while (tensor->value_home) tensor = tensor->value_home;
    keep_alive(&tensor->value, tensor, time);
}

static void use_gradient(Tensor *tensor, int64_t time) {
    if (!tensor->gradient_written) return;
    while (tensor->gradient_home) tensor = tensor->gradient_home;
    keep_alive(&tensor->gradient, tensor, time);
}

// When a node runs. By `done`, its backward pass is sure to be over.
typedef struct {
    int64_t forward, backward, done;
} Times;

// `turns` holds the time at which each segment turns from forward to backward.
static void note_uses(const Node *node, Times at, const int64_t *turns) {
    for (int i = 0; i < MAX_INPUTS + MAX_OUTPUTS; i++) {
        Tensor *tensor = i < MAX_INPUTS ? node->in[i] : node->out[i - MAX_INPUTS];
        if (!tensor) continue;
        bool backward_only = node->op->backward_only >> i & 1, kept = node->op->keeps >> i & 1;
        if (!backward_only) use_value(tensor, at.forward);
        if (tensor->segment != node->segment) { // it outlives the first forward pass
            use_value(tensor, 0);
            use_value(tensor, turns[tensor->segment]);
        }
        if (!node->has_backward) continue;
        use_gradient(tensor, at.backward);
        if (i >= MAX_INPUTS) use_gradient(tensor, at.done);
        if (kept || backward_only) {
            use_value(tensor, at.backward);
            use_value(tensor, at.done);
        }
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
            Times at = {.forward = turn - (end - i), .backward = turn + (end - i) - 1};
            at.done = graph->overlaps && nodes[i]->op->works_aside ? 2 * count : at.backward;
            note_uses(nodes[i], at, turns);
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
    for (int common = 0; common < 2; common++) // as they run: the lanes' nodes, then the common ones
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
        bytes += round_up(graph->constants.items[i]->bytes, GRAPH_ALIGNMENT);
    char *block = DEVICE_NEW(backend, graph->arena, char, bytes);
    for (int64_t i = 0; i < graph->constants.count; i++) {
        Constant *constant = graph->constants.items[i];
        mirror_upload(backend, (Mirror){(char *)constant->host, block, constant->bytes}, false);
        constant->resident = block;
        block += round_up(constant->bytes, GRAPH_ALIGNMENT);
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
