// FIRE's parameters and its arithmetic for one query, which every back end shares. See BIAS_FIRE.
#pragma once

#include "kernels/kernels.h"

#include <math.h>

// The parameters of all heads come first.
enum { FIRE_COMMON = 2 + 2 * FIRE_UNITS };

typedef struct {
    float *c, *threshold, *w1, *b1, *w2;
} Fire;

PORTABLE Fire fire_of(float *data, int64_t head) {
    return (Fire){data, data + 1, data + 2, data + 2 + FIRE_UNITS, data + FIRE_COMMON + head * FIRE_UNITS};
}

PORTABLE float sign_of(float x) { return (float)((x > 0) - (x < 0)); }

// The derivative of ln(1 + |a x|) by a, for x >= 0.
PORTABLE float psi_slope(float a, float x) { return sign_of(a) * x / (1 + fabsf(a) * x); }

// 1 over u's divisor, and the divisor's derivatives.
typedef struct {
    float inverse, by_c, by_threshold;
} FireDivisor;

PORTABLE FireDivisor fire_divisor(Fire f, float coordinate) {
    const float most = fmaxf(coordinate, fabsf(*f.threshold));
    return (FireDivisor){1 / (log1pf(fabsf(*f.c) * most) + 1e-6f), psi_slope(*f.c, most),
                         most > coordinate ? psi_slope(*f.threshold, fabsf(*f.c)) : 0};
}
