// Feeds a field model its own predictions, and scores each step against the data.
#pragma once

#include "vision/predict.h"

typedef struct {
    const Trajectories *data;
    TrajectoryList list;
    int64_t steps;
    int64_t most; // rollouts; 0 for all. A trajectory starts one every `steps` frames.
    bool turned;  // each by a random rotation of the grid

    // May be NULL. Sees the first rollout's frames, from step 1 on.
    void (*observe)(void *context, int64_t step, const float *truth, const float *predicted);
    void *context;
} Rollout;

// Over the rollouts, the cells and the predicted channels.
typedef struct {
    double mse;
    double r2; // 1 - mse / the truth's variance about each channel's mean; NAN if that is 0
    double quantity_mse[MAX_QUANTITIES];
} FieldScore;

typedef struct {
    FieldScore model, persistence; // persistence keeps the first frame
} StepScore;

int64_t rollout_count(const Rollout *rollout);

// Fills scores[steps]. The model must fit the data (vit_fit_fields), and there must be a rollout.
bool rollout_run(StepScore *scores, Vit *vit, const Rollout *rollout, Error *error);
