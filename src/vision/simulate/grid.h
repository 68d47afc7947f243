// Real periodic fields of mean 0 on [0, 2 pi)^axes, as Fourier modes and as values on a grid.
//
//     f(x) = sum over the modes k of 2 Re(f[k] exp(i k.x))
#pragma once

#include "base/arena.h"
#include "vision/simulate/fft.h"

#include <complex.h>

typedef double complex Complex;

// glibc hides CMPLX from Clang.
static inline Complex complex_of(double real, double imaginary) { return __builtin_complex(real, imaginary); }
static inline Complex times_i(Complex z) { return complex_of(-cimag(z), creal(z)); }

typedef struct {
    double k[3], squared; // k[2] is 0 in 2-D
} Mode;

// One of each pair k and -k with every |k_i| <= limit: that whose last non-zero component is positive.
typedef struct {
    int64_t axes, limit, count;
    Mode *items;
} Modes;

Modes modes_new(Arena *arena, int64_t axes, int64_t limit);
int64_t mode_index(const Modes *modes, int64_t x, int64_t y, int64_t z);

// The centres of side^axes cells, x fastest. It ignores the modes that it cannot hold: |k_i| >= side / 2.
typedef struct {
    int64_t axes, side, cells;
    LIST(struct GridMode) modes;
    bool *holds_modes; // [cells / side]: for each line along one axis, whether any mode lies on it
    Fft *forward, *inverse;
    Complex *spare; // [cells]
} Grid;

Grid grid_new(Arena *arena, const Modes *modes, int64_t side);

// Two real fields share one transform: values = a + i b. b may be NULL.
void grid_evaluate(const Grid *grid, Complex *values, const Complex *a, const Complex *b);
void grid_analyse(const Grid *grid, Complex *a, Complex *b, Complex *values); // overwrites the values
