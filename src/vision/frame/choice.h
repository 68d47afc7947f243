// A patch's local frames. One that a rotation leaves unchanged can have no single frame that turns with it,
// so each has a list of them, with weights that sum to 1. Turning the field by R turns each frame B into R B.
#pragma once

#include "vision/frame/config.h"

// A patch's means, each over its own root mean square in the whole sample. In 2-D, z is normal to the plane.
typedef struct {
    double velocity[3], vorticity[3], strain[3][3];
    double nearby[3]; // the mean velocity of the 3^axes patches around
} Flow;

typedef struct {
    float m[3][3]; // its axes are the columns
    float weight;
    float sign; // the determinant
} Frame;

int64_t most_frames(const FrameConfig *config, int axes);
int64_t choose_frames(Frame *frames, const Flow *flow, const FrameConfig *config, int axes); // how many
