// Square grids of rows, and the fixed maps between them: neighbourhoods, pools and windows.
#pragma once

#include "nn/ops.h"

// A row for each position of each image.
typedef struct {
    Tensor *values;
    int64_t side;
    const int32_t *row; // [side, side]: which of the image's rows holds a position
} Plane;

static inline Plane plane_with(Plane like, Tensor *values) { return (Plane){values, like.side, like.row}; }

// The rows come in squares of `tile` positions a side; with 1, they come line by line.
Plane plane_of(Graph *graph, Tensor *values, int64_t side, int64_t tile);

// The batch's patches, cut into cells whose values are in the order (y, x, channel).
typedef struct {
    int64_t side, channels, patch, cell; // in pixels
} Cutting;
Plane plane_of_cells(Graph *graph, Cutting cutting);

// Squares of `span` positions a side, `stride` apart, the first of which starts `pad` before the edge. They
// turn with the image only if (side + 2 pad - span) % stride is 0.
typedef struct {
    int64_t span, stride, pad;
} Squares;

// The rows of each square side by side, with zeros beyond the edge.
Plane plane_neighbourhoods(Graph *graph, Plane in, Squares squares);
Plane plane_pool(Graph *graph, Plane in, int64_t span, Type type); // means of squares that tile it

// Makes the rows of each window adjacent, and tells `attention` of the windows. Shifted ones start half a
// window in, and are cut short at the edges.
Plane plane_windows(Graph *graph, AttentionInputs *attention, Plane in, int64_t window, bool shifted);
