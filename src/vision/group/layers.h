// Layers that commute with a group's action. A row holds fields, each with a channel for every element of the
// group, and g acts by (g f)[field, h, x] = f[field, g^-1 h, g^-1 x].
#pragma once

#include "vision/group/basis.h"
#include "vision/group/planes.h"

typedef struct {
    Graph *graph;
    Group group;
    Filters (*filters)(Arena *, Group, int64_t side);
} GroupLayers;

// Both convolutions pad with (kernel + mean - stride) / 2 zeros, where a lifting's `mean` is 1. See Squares
// for the strides that keep the symmetry.

// From the batch's pixels to fields:
// out[o, h, x] = sum over c, e of W[o, c](h^-1 e) in[c, x + e].
typedef struct {
    Part weight;                   // its rows are fields
    int64_t kernel, stride;        // the stride divides the patch
    int64_t side, channels, patch; // of the images
} Lifting;
Plane group_lift(const GroupLayers *layers, Lifting lifting);

// out[o, h, x] = base + scale (sum over c, h', e of W[o, c, h^-1 h'](h^-1 e) in[c, h', x + e]).
// Sizes left at 0 are 1.
typedef struct {
    Part weight[MAX_PARTS]; // its rows are fields
    int64_t kernel;
    int64_t stride, mean; // the result is the mean of squares of `mean` positions a side, `stride` apart
    Tensor *base, *scale; // optional; the scale is one number
    bool exact;           // as for nn_linear
} Convolution;
Plane group_convolve(const GroupLayers *layers, Plane in, Convolution convolution);

// LayerNorm over the whole row, with a gain and a bias for each field: NAME.weight and NAME.bias.
Tensor *group_norm(const GroupLayers *layers, Tensor *in, const char *name, double epsilon);

Tensor *group_mean(const GroupLayers *layers, Tensor *in); // of each field's channels
