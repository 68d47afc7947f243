// Cuts the backward pass into stages, and sends each stage's gradients on their way while the next one runs.
#include "train/exchange.h"

#include <math.h>

enum { MOST_STAGES = 8, LEAST_FLOATS = 1 << 16 }; // that are worth a stage of their own

struct Exchange {
    Graph *graph;
    const Optimizer *optimizer;
    Stage stages[MOST_STAGES + 1];
    int stage_count;
    Shares values, own_gradients;
    Mirror squares; // a double for each of those gradients
};

// Neighbours with one owner travel as one, with the zeros between them.
static void add_share(Shares *shares, Arena *arena, const Piece *piece, float *weight) {
    const int64_t cols = piece->weight->value.cols;
    Share share = {weight + piece->row * cols, piece->rows * cols, piece->owner},
          *last = shares->count ? shares->items + shares->count - 1 : NULL;
    if (last && last->owner == share.owner && last->data + round_up(last->count, 16) == share.data)
        last->count = share.data + share.count - last->data;
    else
        PUSH(arena, *shares, share);
}

// By weight: the last node of the backward pass that writes its gradient. Common nodes run at the very end,
// like node 0.
static int64_t *find_last_writers(const Graph *graph, Arena *arena) {
    int64_t *last = NEW(arena, int64_t, graph->weights->list.count);
    for (int common = 0; common < 2; common++)
        for (int64_t n = graph->nodes.count - 1; n >= 0; n--) {
            const Node *node = graph->nodes.items[n];
            for (int i = 0; i < MAX_INPUTS && node->has_backward && node->common == common; i++)
                for (const Tensor *t = node->in[i]; t; t = t->gradient_home)
                    if (t->weight) last[t->weight->number] = common ? 0 : n;
        }
    return last;
}

// The stages follow from the order of the nodes alone, so all ranks find the same, whatever their memory.
static void cut_stages(Exchange *e, const int64_t *last_writer, Arena *scratch) {
    const Weights *weights = e->graph->weights;
    int64_t end = e->graph->nodes.count, *finished = NEW(scratch, int64_t, end), floats = 0;
    for (int64_t i = 0; i < weights->list.count; i++) {
        const Weight *weight = weights->list.items[i];
        if (!weight->spec.frozen) finished[last_writer[i]] += weight->value.rows * weight->value.cols;
    }
    for (int64_t n = end - 1; n >= 0; n--) {
        floats += finished[n];
        if (n && floats < max64(LEAST_FLOATS, ceil_div(weights->capacity, MOST_STAGES))) continue;
        e->stages[e->stage_count++] = (Stage){.first = n, .end = end};
        end = n;
        floats = 0;
    }
}

Exchange *exchange_open(Graph *graph, const Optimizer *o) {
    SCOPED_ARENA(scratch);
    Arena *arena = graph->arena;
    Exchange *e = NEW(arena, Exchange, 1);
    *e = (Exchange){.graph = graph, .optimizer = o};
    const int64_t *last_writer = find_last_writers(graph, &scratch);
    cut_stages(e, last_writer, &scratch);
    EACH (p, o->pieces) {
        Stage *stage = e->stages;
        while (stage->first > last_writer[p->weight->number]) stage++;
        add_share(&stage->gradients, arena, p, graph->gradients + p->weight->offset);
        add_share(&e->values, arena, p, p->weight->resident.data);
        if (p->owner == ranks.rank)
            add_share(&e->own_gradients, arena, p, graph->gradients + p->weight->offset);
    }
    e->squares = mirror_new(graph->weights->backend, arena, 8 * e->own_gradients.count, true);
    return e;
}

static void sum_squares(const Worker *w, void *context) {
    const Exchange *e = context;
    for (int64_t i = 0; i < e->own_gradients.count; i++) {
        const Share share = e->own_gradients.items[i];
        w->kernels->reduce(w->team, (double *)e->squares.device + i, matrix_of(share.data, 1, share.count));
    }
}

void exchange_start(Exchange *e, Batch *batch) {
    Backend *backend = e->graph->weights->backend;
    for (const Stage *stage = e->stages; stage < e->stages + e->stage_count; stage++) {
        graph_start_stage(e->graph, batch, stage);
        backend->exchange(backend, stage->gradients.items, stage->gradients.count, TO_OWNER);
    }
    backend->settle(backend);
    backend_run(backend, 1, sum_squares, e);
    mirror_download(backend, e->squares);
}

void exchange_finish(Exchange *e, Batch *batch) {
    graph_finish(e->graph, batch);
    double squares = 0;
    for (int64_t i = 0; i < e->own_gradients.count; i++) squares += ((const double *)e->squares.host)[i];
    e->graph->gradient_norm = sqrt(ranks_sum(squares));
    if (e->graph->watches) e->graph->watched = ranks_max(e->graph->watched);
}

// The optimiser has packed what it updated whole.
static void repack(const Worker *w, void *context) {
    const Pieces pieces = ((const Exchange *)context)->optimizer->pieces;
    EACH (p, pieces) {
        const Packed packed = p->weight->packed;
        if (!p->row && !(p->owner == ranks.rank && piece_is_whole(p)) && (packed.plain || packed.transposed))
            w->kernels->pack(w->team, packed, p->weight->resident);
    }
}

void exchange_weights(Exchange *e) {
    Backend *backend = e->graph->weights->backend;
    backend->exchange(backend, e->values.items, e->values.count, FROM_OWNER);
    backend->settle(backend);
    backend_run(backend, 1, repack, e);
}
