// Element-wise arithmetic that every back end shares.
//
// The includer defines the types `real` and `integer` (a float and a uint32_t, or vectors of them), the
// qualifier FORMULA, and real_exp2, real_reciprocal, real_sqrt and real_copysign.
#pragma once

#include "kernels/kernels.h"

#include <math.h>

#define LOG2_E 1.44269504f

typedef struct {
    real value, slope;
} Sloped;

FORMULA real sigmoid(real x) { return real_reciprocal(1.0f + real_exp2(x * -LOG2_E)); }

// Each activation is x times a smooth step s(x), so its slope is s + x s'.
FORMULA Sloped activation(Activation kind, real x) {
    real step, step_slope;
    if (kind == SILU) {
        step = sigmoid(x);
        step_slope = step * (1.0f - step);
    } else if (kind == GELU_TANH) { // (1 + tanh u) / 2 = sigmoid(2u), which cannot overflow
        const float linear = 1.59576912f, cubic = 0.044715f * linear;
        step = sigmoid(x * (linear + cubic * x * x));
        step_slope = step * (1.0f - step) * (linear + 3 * cubic * x * x);
    } else { // the normal distribution, to 8e-8: Abramowitz and Stegun 26.2.17
        real t = real_reciprocal(1.0f + 0.2316419f * x * real_copysign(x * 0.0f + 1.0f, x));
        real series =
            0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f)));
        step_slope = 0.39894228f * real_exp2(x * x * (-0.5f * LOG2_E));
        step = 0.5f + real_copysign(0.5f - step_slope * t * series, x);
    }
    return (Sloped){x * step, step + x * step_slope};
}

typedef struct {
    real re, im;
} Complex;

FORMULA Complex times(Complex a, Complex b) {
    return (Complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// If y = a b, the gradient of a is times_conjugate(dy, b).
FORMULA Complex times_conjugate(Complex a, Complex b) { return times(a, (Complex){b.re, -b.im}); }

enum { SERIES_DEGREE = 12 }; // of Taylor's series for a matrix's exponential

// How often to halve a skew matrix, and so to square its series, for an error below 1e-8. `squares` is the
// sum of its entries' squares, and so of its eigenvalues', which come in pairs.
FORMULA int squarings_for(double squares) {
    const double radius = sqrt(squares / 2), cube = radius * radius * radius;
    int count = 0;
    for (double error = radius * (cube * cube) * (cube * cube) / 6227020800; error > 1e-8 && count < 64;
         error /= 4096)
        count++;
    return count;
}

FORMULA real adam_direction(real *mean, real *square, real gradient, Adam adam) {
    *mean = adam.beta1 * *mean + (1 - adam.beta1) * gradient;
    *square = adam.beta2 * *square + (1 - adam.beta2) * gradient * gradient;
    return *mean * adam.correction1 / (real_sqrt(*square * adam.correction2) + adam.epsilon);
}

// With the mean already updated.
FORMULA real nesterov_direction(real mean, real gradient, float beta) { return gradient + beta * mean; }

FORMULA integer scramble(integer x) {
    x = (x ^ x >> 16) * 0x7feb352d;
    x = (x ^ x >> 15) * 0x846ca68b;
    return x ^ x >> 16;
}

// A value is dropped if its draw is below rate 2^32. `zero` gives the type.
FORMULA integer dropout_row_key(Dropout dropout, int64_t row, integer zero) {
    return scramble(scramble((uint32_t)((dropout.first_row + row) / max64(dropout.sample_rows, 1)) + zero) ^
                    dropout.key);
}

FORMULA integer dropout_draw(Dropout dropout, integer row_key, integer col) {
    return dropout.sample_rows ? row_key : scramble(row_key + col * 0x9e3779b9);
}
