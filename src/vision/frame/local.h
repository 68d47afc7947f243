// Offsets and typed channels as a frame B sees them, which no turn of the whole field changes.
#pragma once

#include "vision/frame/choice.h"
#include "vision/frame/grid.h"

// The cells of a cube, from its centre, in halves of its side.
typedef struct {
    float (*at)[3];
    int64_t count;
    int axes;
} Offsets;

Offsets offsets_new(Arena *arena, Cube cube);

// For each offset x, with y = B^T x, a row starts with y, sin pi y, cos pi y, sin 2 pi y, cos 2 pi y and ends
// with a 1.
enum { OFFSET_FEATURES = 5 }; // for each axis
void localise_offsets(Matrix rows, const Frame *frame, Offsets offsets);

typedef struct {
    const VitConfig *config;
    const float *values, *gradients; // [channels, pixels]; [gradients, axes, pixels], as a Survey has them
} Patch;

// The same for a patch's pixels, with their channels and then the gradients before the 1. A vector u becomes
// B^T u, and pseudo quantities take the factor det B.
void localise_patch(Matrix rows, const Frame *frame, Patch patch, Offsets offsets);

// These write a matrix less the identity, as nn_mix_heads takes it.
void output_turn(float *mix, const Frame *frame, const Channels *channels);   // back to the grid
void relative_turn(float *mix, const Frame *to, const Frame *from, int axes); // to^T from
