// Fields as examples for a vision transformer: each frame of a trajectory, with the next as its target.
#pragma once

#include "nn/source.h"
#include "vision/predict.h"

typedef struct {
    const Trajectories *data;
    TrajectoryList list;
    int64_t count, *ends; // ends[i] counts the transitions of trajectories 0..i
} Transitions;

Transitions transitions_of(Arena *arena, const Trajectories *data, TrajectoryList list);
void transition_read(float *now, float *next, const Transitions *transitions, int64_t index);

// Covers their number and all of their values.
uint64_t transitions_hash(uint64_t hash, const Transitions *transitions);

// Sets mean, deviation and change from a sample. The channels of a quantity share their scales, and only a
// true scalar has a mean, so that normalising commutes with turning. Fails on a quantity to predict that
// never changes, since its errors would have no scale.
bool transitions_statistics(VitConfig *config, const Transitions *transitions, Error *error);

typedef struct {
    const Vit *vit;
    Transitions transitions;
    bool shuffled, turned; // the second, by a random rotation of the grid
    double noise;          // added to what is predicted, as a share of its change in a frame
    uint64_t seed;
} Forecasts;

Source *forecasts_source(Arena *arena, const Forecasts *forecasts);
