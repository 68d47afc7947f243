// What the host works out for frame-vit from each batch's features: the frames, and all that is seen in them.
#pragma once

#include "nn/prepared.h"
#include "vision/frame/bias.h"

// How a level's tokens are made from others. Each of their frames has a row for each token that it reads.
typedef struct {
    Links source, average; // from the tokens that are read; to the token that is made
    Tensor *turn;          // for nn_mix_heads: from the source's mean frame to this frame
    Tensor *offsets;       // the child's place in the parent, seen in this frame; then a 1
} Crossing;

typedef struct {
    Ragged frames;
    Tiling
        tilings[2]; // the second is shifted, if any block is. Between blocks, rows are in the first's order
    Crossing merge, expand; // from the finer level, and from the coarser one
} Level;

typedef struct {
    int64_t count;
    Level levels[MAX_STAGES];

    // For each pixel in each frame of the finest level: its place, its channels and the gradients; then a 1.
    Tensor *pixels;
    Links pixel_average;

    // To predict fields.
    Links pixel_source;
    Tensor *output_turn;  // for nn_mix_heads: the predicted channels, from each frame to the grid
    Links output_average; // to the patches in the features' order
} Pyramid;

// Adds the inputs and their Preparation to the graph.
Pyramid *pyramid_new(Graph *graph, const VitConfig *config, ImageShape image);
