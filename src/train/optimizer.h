// AdamW, and Muon for the hidden matrices with AdamW for the rest.
#pragma once

#include "nn/weights.h"

#define OPTIMIZER_NAMES "muon|adamw"
typedef enum { OPTIMIZER_MUON, OPTIMIZER_ADAMW } OptimizerKind;

typedef struct {
    OptimizerKind kind;
    double weight_decay, beta1, beta2, momentum;
    double outer_rate; // of embeddings and heads, as a multiple of the others'; 0 stands for 1
} OptimizerConfig;

// Rows of a weight that one rank updates, and keeps the state of. A lone process has each weight whole.
typedef struct {
    const Weight *weight;
    int64_t row, rows;
    int owner, lane;      // the owner's lane, for Muon
    int64_t mean, square; // places in the owner's state; Muon has no squares
} Piece;
typedef LIST(Piece) Pieces;

static inline bool piece_is_whole(const Piece *piece) { return piece->rows == piece->weight->value.rows; }

typedef struct {
    OptimizerConfig config;
    Weights *weights;
    Pieces pieces; // of all ranks, in the order of the weights
    int64_t state_floats;
    Mirror state;
    Update *updates;       // AdamW's, of the current step
    int lanes;             // Muon's matrices are dealt out to these
    int64_t largest, side; // of Muon's weights: values in one; the short side of a part
    char *scratch;         // for each lane
} Optimizer;

static inline bool optimizer_uses_muon(const Optimizer *o, const Weight *weight) {
    return o->config.kind == OPTIMIZER_MUON && weight->spec.role == ROLE_HIDDEN && !weight->spec.frozen;
}

// Has no memory until optimizer_allocate.
Optimizer optimizer_plan(Arena *arena, Weights *weights, const OptimizerConfig *config);
double optimizer_bytes(const Optimizer *optimizer);
void optimizer_allocate(Optimizer *optimizer, Arena *arena);

typedef struct {
    const float *gradients;
    double gradient_scale, rate;
    int64_t number; // from 1
} OptimizerStep;

void optimizer_step(Optimizer *optimizer, const OptimizerStep *step); // of this rank's pieces

// All ranks must call it, and rank 0 writes.
bool optimizer_save(const Optimizer *optimizer, const char *path, const json_t *metadata, Error *error);
bool optimizer_load(Optimizer *optimizer, const Safetensors *file, Error *error);
