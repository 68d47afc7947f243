// Turns a model into graphs, checking first that they fit in memory.
#include "nn/model.h"

#include "base/machine.h"

#include <inttypes.h>

bool model_open(Model *model, Arena *arena, Backend *backend, void (*build)(const Model *, Graph *),
                Error *error) {
    SCOPED_ARENA(scratch);
    *model = (Model){weights_open(arena, backend), build, .checked = UNCHECKED};
    build(model, graph_new(&scratch, &model->weights, (Capacity){1, .length = 1}));
    return memory_check(weights_bytes(&model->weights), "this model",
                        "choose a smaller --dim, --layers or vocabulary", error);
}

double model_bytes(const Model *model, const Graph *graph) {
    return weights_bytes(&model->weights) + graph_bytes(graph);
}

static Graph *plan(Model *model, Arena *arena, Capacity capacity) {
    Graph *graph = graph_new(arena, &model->weights, capacity);
    model->build(model, graph);
    graph_plan(graph);
    return graph;
}

// The plan for `c`, if the graph is too large and that saves enough to be worth its time.
static Graph *leaner(Model *model, Graph *graph, Capacity c, double bytes) {
    if (model_bytes(model, graph) <= bytes) return graph;
    Graph *lean = plan(model, graph->arena, c);
    return model_bytes(model, lean) < 0.95 * model_bytes(model, graph) ? lean : graph;
}

// Takes smaller slices while they still keep a GPU busy, and then recomputes. Last, a CPU's threads take one
// sequence at a time together.
static Graph *plan_within(Model *model, Arena *arena, Capacity c, double bytes) {
    Graph *graph = plan(model, arena, c);
    while (model_bytes(model, graph) > bytes && model->weights.backend->discrete &&
           graph->slice_rows >= 2 * max64(c.length, 512)) {
        c.slice_rows = graph->slice_rows / 2;
        graph = plan(model, arena, c);
    }
    if (c.training && !c.recompute) {
        c.recompute = true;
        graph = leaner(model, graph, c, bytes);
    }
    if (model->weights.backend->discrete || (graph->lanes == 1 && graph->slice_rows <= c.length))
        return graph;
    c = graph->capacity;
    c.one_lane = true;
    c.slice_rows = c.length;
    return leaner(model, graph, c, bytes);
}

static const char *what_would_fit(Model *model, Arena *arena, Capacity c, double more_bytes) {
    const double memory = 0.95 * (double)model->weights.backend->memory;
    double bytes = model_bytes(model, plan_within(model, arena, c, 0)) + more_bytes;
    const char *options = c.features ? " (--batch-size)" : " (--batch-size, --seq-len)";
    double least = bytes; // since half as many rows take at least half as much
    while (c.sequences > 1 || (c.length > 1 && !c.features)) { // an image has the length it has
        SCOPED_ARENA(scratch);
        if (c.sequences > 1)
            c.sequences /= 2;
        else
            c.length /= 2;
        c.cache_rows /= 2;
        c.targets = min64(c.targets, c.length);
        least /= 2;
        if (least > memory) continue;
        least = model_bytes(model, plan_within(model, &scratch, c, 0)) + more_bytes;
        if (least <= memory)
            return arena_format(arena, "a batch of %" PRId64 " x %" PRId64 " tokens would fit%s", c.sequences,
                                c.length, c.training ? options : "");
    }
    if (c.features && weights_bytes(&model->weights) + more_bytes < memory / 2)
        return "even one image or frame is too large; choose a smaller --image-size or grid";
    return arena_format(arena, "about %.3g million parameters would fit; choose a smaller --dim or --layers",
                        1e-6 * (double)model->weights.count * memory / bytes);
}

Graph *model_plan(Model *model, Arena *arena, Capacity c, double more_bytes, Error *error) {
    if (max64(c.length, c.positions) > MAX_LENGTH || c.sequences > MAX_BATCH_ROWS / c.length ||
        c.cache_rows > MAX_BATCH_ROWS) {
        error_set(error, false, "a sequence may have %d tokens and a batch %d; ask for fewer", MAX_LENGTH,
                  MAX_BATCH_ROWS);
        return NULL;
    }
    const Backend *backend = model->weights.backend;
    more_bytes += model->held_bytes;
    Graph *graph =
        plan_within(model, arena, c, (backend->discrete ? 0.9 : 0.7) * (double)backend->memory - more_bytes);
    const char *what = c.training ? "training this model" : "running this model";
    double bytes = model_bytes(model, graph) + more_bytes;
    if (backend_check_memory(backend, bytes, what, "", error)) return graph;
    // Again, with a remedy, which takes more plans to find.
    backend_check_memory(backend, bytes, what, what_would_fit(model, arena, c, more_bytes), error);
    return NULL;
}

bool model_start(Session *session, Model *model, Arena *arena, Capacity capacity, Error *error) {
    session->graph = model_plan(model, arena, capacity, 0, error);
    if (!session->graph || !model_check(model, session->graph, error)) return false;
    graph_allocate(session->graph);
    session->batch = graph_batch(session->graph);
    return true;
}
