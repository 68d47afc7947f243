// The symmetry groups of the plane, and the functions of which a turning filter is a learned sum.
#pragma once

#include "base/arena.h"

// Element m rotations + r mirrors y if m is 1, and then turns by 2 pi r / rotations.
typedef struct {
    int64_t rotations, size;
} Group;

int64_t group_between(Group group, int64_t a, int64_t b); // a^-1 b

// Functions on a square of offsets, as each element of the group turns them.
typedef struct {
    int64_t count, side;
    double *values; // [group.size, count, side, side]
} Filters;

// One function for each offset, sampled bilinearly. Quarter turns and mirrors only permute them.
Filters pixel_filters(Arena *arena, Group group, int64_t side);

// Gaussian rings times harmonics of the angle, which are as sharp at any angle (Weiler and Cesa 2019).
Filters ring_filters(Arena *arena, Group group, int64_t side);

// Each function averaged over a square of `mean` shifts a side, and so wider by mean - 1.
Filters averaged_filters(Arena *arena, Group group, Filters filters, int64_t mean);

// 0 outside the square.
double filter_at(Filters filters, int64_t element, int64_t function, int64_t row, int64_t col);
