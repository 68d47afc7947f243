// Turns a model into graphs, checking first that they fit in memory.
#include "nn/model.h"

#include "base/machine.h"

bool model_open(Model *model, Arena *arena, Backend *backend, void (*build)(const Model *, Graph *),
                Error *error) {
    SCOPED_ARENA(scratch);
    *model = (Model){weights_open(arena, backend), build};
    build(model, graph_new(&scratch, &model->weights, (Capacity){1, .length = 1}));
    return memory_check(weights_bytes(&model->weights), "this model",
                        "choose a smaller --dim, --layers or vocabulary", error);
}

double model_bytes(const Model *model, const Graph *graph) {
    return weights_bytes(&model->weights) + graph_bytes(graph) + batch_bytes(graph->capacity);
}

static Graph *plan(Model *model, Arena *arena, Capacity capacity) {
    Graph *graph = graph_new(arena, &model->weights, capacity);
    model->build(model, graph);
    graph_plan(graph);
    return graph;
}

Graph *model_plan(Model *model, Arena *arena, Capacity c, double more_bytes, Error *error) {
    if (max64(c.length, c.positions) > MAX_LENGTH || c.sequences > MAX_BATCH_ROWS / c.length ||
        c.cache_rows > MAX_BATCH_ROWS) {
        error_set(error, false, "a sequence may have %d tokens and a batch %d; ask for fewer", MAX_LENGTH,
                  MAX_BATCH_ROWS);
        return NULL;
    }
    Graph *graph = plan(model, arena, c);
    if (c.training && !c.recompute &&
        model_bytes(model, graph) + more_bytes > 0.7 * (double)usable_memory()) {
        c.recompute = true;
        Graph *lean = plan(model, arena, c);
        if (model_bytes(model, lean) < 0.95 * model_bytes(model, graph)) graph = lean;
    }
    const char *remedy = c.training ? "choose a smaller --dim, --layers, --seq-len or --batch-size"
                                    : "choose a shorter length";
    const char *what = c.training ? "training this model" : "running this model";
    return memory_check(model_bytes(model, graph) + more_bytes, what, remedy, error) ? graph : NULL;
}

bool model_start(Session *session, Model *model, Arena *arena, Capacity capacity, Error *error) {
    if (!(session->graph = model_plan(model, arena, capacity, 0, error))) return false;
    graph_allocate(session->graph);
    session->batch = batch_new(arena, capacity);
    return true;
}
