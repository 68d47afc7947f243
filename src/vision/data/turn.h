// Rotations and mirrors of pictures, volumes and typed fields, about their centre.
#pragma once

#include "base/random.h"
#include "vision/data/channels.h"
#include "vision/data/image.h"

// An orthogonal matrix on (x, y, z), which run along columns, rows and depth.
typedef struct {
    double m[3][3];
} Turn;

// The grid's group is the signed permutations. They move whole cells, so nothing is resampled.
static inline int64_t grid_rotations(int axes) { return axes == 3 ? 24 : 4; }
Turn grid_turn(int axes, int64_t index); // the identity, the other rotations, then as many mirrors

Turn turn_by_degrees(double degrees); // about z, from x toward y

#define TURNING_NAMES "none|quarter|any"
typedef enum { TURNING_NONE, TURNING_QUARTER, TURNING_ANY } Turning;
Turn turn_at_random(Turning turning, int axes, Random *random); // a rotation, uniformly

bool turn_is_mirror(Turn turn);
bool turn_keeps_shape(Turn turn, ImageShape shape); // for one of the grid's group

typedef struct {
    ImageShape shape;
    const Channels *channels; // NULL for a picture
    bool periodic;            // else it is 0 outside
} Canvas;

// out(p) = in(turn^T p), with vectors turned and pseudo quantities times the determinant. Between cells,
// pictures are sampled linearly and fields with a cubic. Values are [z][y][x][channel], and must not overlap.
void turn_values(float *out, const float *in, Canvas canvas, Turn turn);

// Whether a cell lies in the disc or ball that every turn keeps on the grid.
bool in_central_ball(ImageShape shape, int64_t cell);
