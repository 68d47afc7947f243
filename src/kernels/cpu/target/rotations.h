// Rotations from coordinates: sines and cosines for pairs, matrix exponentials for larger blocks.
#pragma once

#include "kernels/cpu/target/exponential.h"
#include "kernels/cpu/target/rotary.h"

// (cos, sin) of 2 pi turns, for turns in [-1/2, 1/2]: Taylor series within an eighth of a turn of each axis.
INLINE Complex unit_phasor(vec turns) {
    vec shifted = 4 * turns + 0x1.8p23f, x = (4 * turns - (shifted - 0x1.8p23f)) * (float)M_PI_2, y = x * x;
    vec sine = x + x * y * (-1.0f / 6 + y * (1.0f / 120 + y * (-1.0f / 5040 + y * (1.0f / 362880))));
    vec cosine = 1.0f + y * (-0.5f + y * (1.0f / 24 + y * (-1.0f / 720 + y * (1.0f / 40320))));
    ivec odd = ((ivec)shifted & 1) != 0;
    vec sign = select_lanes(((ivec)shifted & 2) != 0, splat(-1), splat(1));
    return (Complex){sign * select_lanes(odd, -sine, cosine), sign * select_lanes(odd, cosine, sine)};
}

// Row r's phasors for `count` pairs, from column `col` of the frequencies.
INLINE Complex phasors(const Rotations *p, int64_t r, int64_t col, int64_t count) {
    typedef double wide __attribute__((vector_size(8 * LANES)));
    const int64_t axes = p->generators.rows;
    wide turns = {0};
    for (int64_t axis = 0; axis < axes; axis++)
        turns += __builtin_convertvector(load(row_of(p->generators, axis), col, count), wide) *
                 (p->coordinates[r * axes + axis] * (0.5 * M_1_PI));
    turns -= turns + 0x1.8p52 - 0x1.8p52; // drops the whole turns
    Complex z = unit_phasor(__builtin_convertvector(turns, vec));
    return (Complex){z.re * p->amplitude, z.im * p->amplitude};
}

static void rotations(Team *team, const Rotations *p) {
    if (p->blocks.size > 2) {
        exponentials(team, NULL, p);
        return;
    }
    const int64_t pairs = p->blocks.width / 2;
    TEAM_ROWS (r, team, p->out.rows)
        for (int64_t head = 0; head < p->generators.cols; head += pairs)
            FOR_LANES (m, count, pairs)
                store_pairs(row_of(p->out, r), 2 * head + m, pairs, count, phasors(p, r, head + m, count));
}

// The gradient of z's angle is the imaginary part of dz conj(z).
static void rotations_backward(Team *team, const Rotations *d, const Rotations *p) {
    if (!d->generators.data) return;
    if (p->blocks.size > 2) {
        exponentials(team, d, p);
        return;
    }
    const int64_t pairs = p->blocks.width / 2, axes = p->generators.rows, cols = p->generators.cols;
    float *partial = new_partial(team, axes * cols);
    TEAM_ROWS (r, team, d->out.rows)
        for (int64_t head = 0; head < cols; head += pairs)
            FOR_LANES (m, count, pairs) {
                Complex dz = load_pairs(row_of(d->out, r), 2 * head + m, pairs, count);
                vec dangle = times_conjugate(dz, phasors(p, r, head + m, count)).im;
                for (int64_t axis = 0; axis < axes; axis++)
                    store(adding(floats(partial)), axis * cols + head + m, count,
                          dangle * (float)p->coordinates[r * axes + axis]);
            }
    sum_partials(team, d->generators, partial);
}
