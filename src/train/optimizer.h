// AdamW, and Muon for the hidden matrices with AdamW for the rest.
#pragma once

#include "nn/weights.h"

#define OPTIMIZER_NAMES "muon|adamw"
typedef enum { OPTIMIZER_MUON, OPTIMIZER_ADAMW } OptimizerKind;

typedef struct {
    OptimizerKind kind;
    double weight_decay, beta1, beta2, momentum;
} OptimizerConfig;

typedef struct {
    OptimizerConfig config;
    Weights *weights;
    Mirror means, squares; // laid out as gradients are; Muon has no squares, so their pages stay untouched
    Update *updates;       // AdamW's, of the current step
    int lanes;             // Muon's matrices are dealt out to these
    int *lane_of;          // by weight
    int64_t largest, side; // of Muon's weights: values in one; the short side of a part
    char *scratch;         // for each lane
} Optimizer;

// Has no memory until optimizer_allocate.
Optimizer optimizer_plan(Arena *arena, Weights *weights, const OptimizerConfig *config);
double optimizer_bytes(const Optimizer *optimizer);
void optimizer_allocate(Optimizer *optimizer, Arena *arena);

typedef struct {
    const float *gradients;
    double gradient_scale, rate;
    int64_t number; // from 1
} OptimizerStep;

void optimizer_step(Optimizer *optimizer, const OptimizerStep *step);

bool optimizer_save(const Optimizer *optimizer, const char *path, const json_t *metadata, Error *error);
bool optimizer_load(Optimizer *optimizer, const Safetensors *file, Error *error);
