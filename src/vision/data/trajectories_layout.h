// Which axis of an array of fields is which.
#pragma once

#include "vision/data/trajectories.h"

typedef struct {
    const char *layout; // for messages; it does not outlive read_axes
    Channels channels;
    int64_t side, count, step; // `count` trajectories, `step` items apart
    Trajectory first;
} Reading;

// By options.layout, or else by the one usual layout that suits the array's sizes and the channels.
bool read_axes(Reading *reading, const Array *array, TrajectoryOptions options, Error *error);
