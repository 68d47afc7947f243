// The host's side of a run: completes a batch and sends it to the back end, and takes in the results.
#include "nn/graph.h"

#include <math.h>

enum { WORTH_SKIPPING = 1 << 18 }; // unused bytes, which take longer to send than another copy takes to start

Batch *graph_batch(Graph *graph) {
    Batch *batch = NEW(graph->arena, Batch, 1);
    batch->memory = mirror_new(graph->weights->backend, graph->arena,
                               batch_lay_out(batch, graph->capacity, graph->slot_bytes, NULL), true);
    batch_lay_out(batch, graph->capacity, graph->slot_bytes, batch->memory.host);
    batch->slot_bytes = NEW(graph->arena, int64_t, graph->slots.count);
    for (int64_t i = 0; i < graph->slots.count; i++) batch->slot_bytes[i] = graph->slots.items[i].bytes;
    return batch;
}

static void send(const Graph *graph, const Batch *batch, const char *first, const char *end) {
    mirror_upload(graph->weights->backend, mirror_part(batch->memory, first, end - first), true);
}

void graph_prepare(Graph *graph, Batch *batch) {
    if (!batch->groups) return;
    for (int64_t i = 0; i < graph->preparations.count; i++)
        graph->preparations.items[i].prepare(batch, graph->preparations.items[i].context);
    for (int64_t i = 0; i < graph->tensors.count; i++) {
        const Tensor *t = graph->tensors.items[i];
        if (!t->fill) continue;
        t->fill(slot_in(batch, t->slot), batch, t->context);
        batch->slot_bytes[t->slot.number] = 4 * t->cols * tensor_rows(t, batch);
    }
    // All the inputs go in one copy, unless a slot leaves a large part unused.
    const char *first = batch->memory.host, *end = batch->slots;
    for (int64_t i = 0; i < graph->slots.count; i++) {
        const char *slot = slot_in(batch, graph->slots.items[i]);
        if (slot - end > WORTH_SKIPPING) {
            send(graph, batch, first, end);
            first = slot;
        }
        end = slot + batch->slot_bytes[i];
    }
    send(graph, batch, first, end);
}

void graph_fetch_results(const Graph *graph, const Batch *b) {
    Backend *backend = graph->weights->backend;
    const float *end = b->logits
                           ? b->logits + b->targets * max64(graph->capacity.logits, graph->capacity.values)
                           : (const float *)b->predicted + b->targets;
    mirror_download(backend, mirror_part(b->memory, b->loss, 4 * (end - b->loss)));
    if (graph->capacity.training) mirror_download(backend, graph->totals);
}

void graph_finish(Graph *graph, Batch *b) {
    backend_finish(graph->weights->backend);
    const Totals *totals = (const Totals *)graph->totals.host;
    graph->gradient_norm = sqrt(totals->squares);
    graph->watched = 0;
    for (int lane = 0; lane < graph->lanes; lane++)
        graph->watched = fmax(graph->watched, totals->watched[lane]);
    const int64_t values = graph->capacity.values;
    for (int64_t t = 0; values && t < b->targets; t++) {
        double squares = 0;
#pragma omp simd reduction(+ : squares)
        for (int64_t i = t * values; i < (t + 1) * values; i++) {
            double miss = b->logits[i] - b->truth[i];
            squares += miss * miss;
        }
        b->loss[t] = (float)(squares / (double)values);
    }
}
