// A model: its weights, and the function that builds its graph for any capacity.
#pragma once

#include "nn/graph.h"

typedef struct Model Model;
struct Model {
    Weights weights;
    void (*build)(const Model *, Graph *);
    enum { UNCHECKED, FORWARD_CHECKED, BACKWARD_CHECKED } checked;
    double held_bytes; // of a GPU's memory, by a trainer, beside which later graphs must fit
};

// Declares the weights, which have no memory until they are initialised or loaded.
bool model_open(Model *model, Arena *arena, Backend *backend, void (*build)(const Model *, Graph *),
                Error *error);

// Plans a graph, which recomputes if memory is short. Fails if it would not fit beside the weights and
// `more_bytes`.
Graph *model_plan(Model *model, Arena *arena, Capacity capacity, double more_bytes, Error *error);
double model_bytes(const Model *model, const Graph *graph);

// check.c. Fails unless a GPU agrees with the CPU on a small batch for a graph like this one. Works once for
// a model.
bool model_check(Model *model, const Graph *like, Error *error);

// A graph that is ready to run, with a batch for it.
typedef struct {
    Graph *graph;
    Batch *batch;
} Session;

bool model_start(Session *session, Model *model, Arena *arena, Capacity capacity, Error *error);
