// Transforms between modes and grids, an axis at a time, skipping the lines that hold no mode.
#include "vision/simulate/grid.h"

#include <math.h>
#include <string.h>

struct GridMode {
    int64_t index, at, opposite; // among the modes; of k and of -k in the transform's array
    Complex phase;               // moves the first sample from x = 0 to the first cell's centre
};

// Read as digits from -limit to limit, (z, y, x) counts 1, 2, 3 through the modes.
int64_t mode_index(const Modes *modes, int64_t x, int64_t y, int64_t z) {
    int64_t base = 2 * modes->limit + 1;
    return (z * base + y) * base + x - 1;
}

Modes modes_new(Arena *arena, int64_t axes, int64_t limit) {
    Modes modes = {.axes = axes, .limit = limit};
    int64_t depth = axes == 3 ? limit : 0;
    modes.count = mode_index(&modes, limit, limit, depth) + 1;
    modes.items = NEW(arena, Mode, modes.count);
    for (int64_t z = 0; z <= depth; z++)
        for (int64_t y = -limit; y <= limit; y++)
            for (int64_t x = -limit; x <= limit; x++) {
                int64_t i = mode_index(&modes, x, y, z);
                if (i >= 0) modes.items[i] = (Mode){{x, y, z}, x * x + y * y + z * z};
            }
    return modes;
}

Grid grid_new(Arena *arena, const Modes *modes, int64_t side) {
    int64_t lines = modes->axes == 3 ? side * side : side;
    Grid grid = {.axes = modes->axes,
                 .side = side,
                 .cells = lines * side,
                 .holds_modes = NEW(arena, bool, lines),
                 .forward = fft_new(side, false),
                 .inverse = fft_new(side, true),
                 .spare = NEW(arena, Complex, lines * side)};
    arena_defer(arena, fft_free, grid.forward);
    arena_defer(arena, fft_free, grid.inverse);
    RESERVE(arena, grid.modes, modes->count);
    for (int64_t i = 0; i < modes->count; i++) {
        const double *k = modes->items[i].k;
        if (2 * fmax(fabs(k[0]), fmax(fabs(k[1]), fabs(k[2]))) >= (double)side) continue;
        struct GridMode mode = {.index = i, .phase = cexp(I * M_PI * (k[0] + k[1] + k[2]) / (double)side)};
        for (int64_t axis = modes->axes - 1; axis >= 0; axis--) {
            mode.at = mode.at * side + (side + (int64_t)k[axis]) % side;
            mode.opposite = mode.opposite * side + (side - (int64_t)k[axis]) % side;
        }
        grid.holds_modes[mode.at / side] = grid.holds_modes[mode.opposite / side] = true;
        PUSH(arena, grid.modes, mode);
    }
    return grid;
}

// Each pass transforms the slowest axis and makes it the fastest, so the last restores their order. The
// passes go to and fro between the two arrays, and this returns the one that holds the result.
static Complex *transform(const Grid *grid, Complex *from, Complex *to, bool inverse) {
    int64_t side = grid->side, lines = grid->cells / side;
    for (int64_t pass = 0, done = 1; pass < grid->axes; pass++, done *= side) {
        for (int64_t line = 0; line < lines; line++) {
            // The line's place along the axes that are in Fourier space: to come if inverse, else done.
            if (grid->holds_modes[inverse ? line / done : line % done])
                fft_run(inverse ? grid->inverse : grid->forward, to + line * side, from + line, lines);
            else if (inverse)
                memset(to + line * side, 0, side * sizeof *to);
        }
        Complex *written = to;
        to = from;
        from = written;
    }
    return from;
}

void grid_evaluate(const Grid *grid, Complex *values, const Complex *a, const Complex *b) {
    bool odd = grid->axes % 2;
    Complex *spectrum = odd ? grid->spare : values;
    memset(spectrum, 0, grid->cells * sizeof *spectrum);
    for (const struct GridMode *m = grid->modes.items; m < grid->modes.items + grid->modes.count; m++) {
        Complex real = a[m->index] * m->phase, imaginary = b ? times_i(b[m->index] * m->phase) : 0;
        spectrum[m->at] = real + imaginary;
        spectrum[m->opposite] = conj(real - imaginary);
    }
    transform(grid, spectrum, odd ? values : grid->spare, true);
}

void grid_analyse(const Grid *grid, Complex *a, Complex *b, Complex *values) {
    const Complex *spectrum = transform(grid, values, grid->spare, false);
    double half = 0.5 / (double)grid->cells;
    for (const struct GridMode *m = grid->modes.items; m < grid->modes.items + grid->modes.count; m++) {
        Complex here = spectrum[m->at], there = conj(spectrum[m->opposite]), scale = half * conj(m->phase);
        a[m->index] = (here + there) * scale;
        if (b) b[m->index] = times_i(there - here) * scale;
    }
}
