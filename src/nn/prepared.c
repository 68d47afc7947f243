// Operations on what the host computes.
#include "nn/prepared.h"

#include <string.h>

static void constant_forward(const Call *c) {
    const Constant *constant = *(const Constant **)c->node->settings;
    call_copy(c, c->out[0], matrix_of((float *)constant->resident, c->out[0].rows, c->out[0].cols));
}

Tensor *nn_constant(Graph *graph, const float *values, int64_t rows, int64_t cols) {
    static const Op op = {"constant", .forward = constant_forward};
    const Constant *constant = graph_constant(graph, values, 4 * rows * cols);
    return graph_add(graph, (Node){&op, .out = {graph_tensor(graph, FIXED, rows, cols, F32)}},
                     (void *)&constant, sizeof(const Constant *));
}

// NOLINTNEXTLINE(readability-non-const-parameter): it is a Fill
static void filled_already(UNUSED float *out, UNUSED const Batch *batch, UNUSED void *context) {}

Tensor *nn_prepared(Graph *graph, Tensor *tensor) {
    return nn_input_into(graph, tensor, filled_already, NULL);
}

float *prepared_rows(const Batch *batch, const Tensor *t, int64_t sequence) {
    return (float *)slot_in(batch, t->slot) +
           t->cols * tensor_span(t, batch, &(Slice){.sequence = sequence}).first;
}

enum { BY_ITEM, BY_ROW };

Links links_new(Graph *graph, const Ragged *items, int64_t each, int64_t rows) {
    const int64_t sequences = graph->capacity.sequences, taps = sequences * items->most * each;
    Links links = {items, each, .rows = rows};
    for (int by = BY_ITEM; by <= BY_ROW; by++) {
        links.start[by] = graph_slot(graph, 4 * ((by == BY_ITEM ? taps : sequences * rows) + 1));
        links.taps[by] = graph_slot(graph, taps * (int64_t)sizeof(Tap));
    }
    return links;
}

static int64_t first_tap(const Batch *batch, const Links *links, int64_t sequence) {
    return ((const int32_t *)slot_in(batch, links->items->start))[sequence] * links->each;
}

Tap *links_open(const Batch *batch, const Links *links, int64_t sequence) {
    return (Tap *)slot_in(batch, links->taps[BY_ITEM]) + first_tap(batch, links, sequence);
}

// Counts the rows from the start of the batch, and sorts a copy of the taps by them.
void links_close(Batch *batch, const Links *links, int64_t sequence) {
    const int32_t first = (int32_t)first_tap(batch, links, sequence),
                  end = (int32_t)first_tap(batch, links, sequence + 1);
    Tap *taps = slot_in(batch, links->taps[BY_ITEM]), *sorted = slot_in(batch, links->taps[BY_ROW]);
    int32_t *each_own = slot_in(batch, links->start[BY_ITEM]),
            *start = (int32_t *)slot_in(batch, links->start[BY_ROW]) + sequence * links->rows;
    memset(start, 0, 4 * links->rows);
    for (int32_t i = first; i < end; i++) start[taps[i].from]++;
    int32_t total = first;
    for (int32_t row = 0; row < links->rows; row++) { // each row's end, which the sort lowers to its start
        total += start[row];
        start[row] = total;
    }
    for (int32_t i = end - 1; i >= first; i--) {
        sorted[--start[taps[i].from]] = (Tap){i, taps[i].weight};
        taps[i].from += (int32_t)(sequence * links->rows);
        each_own[i] = i;
    }
    if (sequence + 1 < batch->sequences) return;
    each_own[end] = start[links->rows] = end;
    batch->slot_bytes[links->start[BY_ITEM].number] = 4 * ((int64_t)end + 1);
    for (int by = BY_ITEM; by <= BY_ROW; by++)
        batch->slot_bytes[links->taps[by].number] = end * (int64_t)sizeof(Tap);
}

static void follow_links(const Call *c, bool backward) {
    const Links *links = *(const Links **)c->node->settings;
    const Tensor *to = backward ? c->node->in[0] : c->node->out[0],
                 *from = backward ? c->node->out[0] : c->node->in[0];
    const int by = to->items ? BY_ITEM : BY_ROW;
    const int32_t *start = slot_in(c->resident, links->start[by]);
    c->kernels->remap(c->team, backward ? c->din[0] : c->out[0], backward ? c->dout[0] : c->in[0],
                      &(Remap){.start = start + tensor_span(to, c->batch, &c->slice).first,
                               .taps = slot_in(c->resident, links->taps[by]),
                               .run = to->cols,
                               .pieces = 1,
                               .origin = tensor_span(from, c->batch, &c->slice).first});
}

static void links_forward(const Call *c) { follow_links(c, false); }
static void links_backward(const Call *c) { follow_links(c, true); }

static Tensor *add_links(Graph *graph, Tensor *out, Tensor *in, const Links *links) {
    static const Op op = {"links", links_forward, .backward = links_backward};
    return graph_add(graph, (Node){&op, {in}, .out = {out}}, (void *)&links, sizeof(const Links *));
}

Tensor *nn_spread(Graph *graph, Tensor *in, const Links *links, Type type) {
    return add_links(graph, graph_item_tensor(graph, links->items, links->each, in->cols, type), in, links);
}

Tensor *nn_collect(Graph *graph, Tensor *in, const Links *links, Type type) {
    return add_links(graph, graph_tensor(graph, PER_SEQUENCE, links->rows, in->cols, type), in, links);
}

static Matrix rows_at_place(Matrix m, int64_t place, int64_t places) {
    return (Matrix){matrix_at(m, place, 0), m.rows / places, m.cols, m.stride * places, m.type, m.accumulate};
}

static void by_place_forward(const Call *c) {
    const int64_t depth = c->in[0].cols, places = c->in[1].rows / depth;
    for (int64_t p = 0; p < places; p++)
        c->kernels->matmul(c->team,
                           &(Matmul){rows_at_place(c->out[0], p, places), rows_at_place(c->in[0], p, places),
                                     .b = matrix_rows(c->in[1], p * depth, depth)});
}

static void by_place_backward(const Call *c) {
    const int64_t depth = c->in[0].cols, places = c->in[1].rows / depth;
    for (int64_t p = 0; p < places; p++)
        c->kernels->matmul(c->team, &(Matmul){matrix_rows(c->din[1], p * depth, depth),
                                              rows_at_place(c->in[0], p, places),
                                              rows_at_place(c->dout[0], p, places), .a_transposed = true});
}

Tensor *nn_product_by_place(Graph *graph, Tensor *in, Tensor *stack) {
    static const Op op = {"product by place", by_place_forward, by_place_backward, .keeps = KEEPS_IN(0)};
    // A GPU is faster at one product with many zeros than at many small products.
    if (graph->weights->backend->discrete) {
        const int64_t places = stack->rows / in->cols, rows = rows_per_sequence(graph, in);
        Terms terms = {0};
        for (int32_t p = 0; p < places; p++) PUSH(graph->arena, terms, (Term){p * (int32_t)places + p, p, 1});
        in = nn_remap_sequences(graph, in, rows, stack->rows, graph->operand,
                                (Mapping){terms, in->cols, rows / places});
    }
    return graph_add(graph, (Node){&op, {in, stack}, .out = {tensor_like(graph, in, stack->cols, F32)}}, NULL,
                     0);
}
