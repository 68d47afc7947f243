// What turning the input does to a model of images or fields.
#pragma once

#include "eval/symmetry.h"
#include "vision/predict.h"

// At the model's size. Without labels or next frames there is no task to score.
typedef struct {
    int64_t count;
    const float *values, *next;
    const int32_t *labels;
} Samples;

// For logits, the defect is their largest change over the largest logit. For fields it is the rms of f(g u) -
// g f(u) over that of g f(u), with each quantity normalised as the model's inputs are. NAN stands for what
// does not apply.
typedef struct {
    double defect;
    double r2; // of f(g u) as a prediction of g f(u); NAN too if that is constant
    double accuracy, mse;
} TurnScore;

// With `central`, fields are compared only inside the disc or ball that every turn keeps on the grid.
typedef struct {
    const Turn *turns;
    int64_t count;
    bool central;
} Turns;

bool score_turns(TurnScore *scores, Vit *vit, const Samples *samples, Turns turns, Error *error);

// Shifts, and the grid's whole group. `values` holds `count` images or frames.
bool image_symmetry(Defects *defects, Vit *vit, const float *values, int64_t count, Error *error);

// A few long waves in each channel, which survive resampling. A picture's fade out toward the disc's edge.
void smooth_noise(float *values, const Vit *vit, Random random);
