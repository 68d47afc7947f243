// The rebased relative bias: what token i adds to its score for token j depends on their offset in i's frame.
#pragma once

#include "vision/frame/choice.h"
#include "vision/frame/grid.h"

enum { MAX_MOMENTS = 46 + 3 };

// A level's windows, shifted or not. Its rows list the tokens window by window.
typedef struct {
    Cube tokens, window;
    bool masked;                  // the last window along each axis wraps round a field that does not
    int32_t *cell, *row;          // of each row, and of each cell
    Tensor *moments;              // of each row's frames
    Tensor *to_global, *to_local; // for frame attention: states that turn a head by the mean frame, and back
    Blocks blocks;
    Tensor *distances, *directions, *mask; // constants of the bias
} Tiling;

Tiling tiling_new(Graph *graph, const VitConfig *config, Cube tokens, bool shifted);

// The frames of one token, and their weighted mean, which shrinks to 0 where a patch is symmetric.
typedef struct {
    const Frame *frames;
    int64_t count;
    Frame mean;
} Token;

void tiling_prepare(const Tiling *tiling, const Batch *batch, int64_t sequence, const Token *by_cell);

Tensor *tiling_bias(Tiling *tiling, Stack *stack); // a BIAS_ARRAY, for the stack's layer
