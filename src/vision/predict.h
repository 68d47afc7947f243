// Runs a vision transformer on values in memory, in the data's own units.
#pragma once

#include "vision/data/trajectories.h"
#include "vision/data/turn.h"
#include "vision/vit.h"

typedef struct {
    const Vit *vit;
    Session session;
    int64_t inputs, outputs; // values for one example
} Predictor;

// For the size that the model has now. `most` only bounds the batch: predict takes any number.
bool predictor_open(Predictor *predictor, Arena *arena, Vit *vit, int64_t most, Error *error);

// For each of `count` images its logits; or for each frame the next, with the input-only channels as they
// were. `out` may be `in` for frames.
void predict(const Predictor *predictor, float *out, const float *in, int64_t count);

// Sizes the model for these fields, or says why it cannot predict them.
bool vit_fit_fields(Vit *vit, const Trajectories *data, Error *error);

ImageShape trajectories_shape(const Trajectories *data);
Canvas vit_canvas(const Vit *vit);

// What a field model should output, given two frames: their difference over config.change, in patches.
void vit_cut_change(const Vit *vit, float *output, const float *now, const float *next);
