// Turns heads by their rows' states.
#pragma once

#include "kernels/cpu/target/rows.h"

INLINE Complex load_pairs(Row row, int64_t col, int64_t half, int64_t count) {
    return (Complex){load(row, col, count), load(row, col + half, count)};
}

INLINE void store_pairs(Row row, int64_t col, int64_t half, int64_t count, Complex z) {
    store(row, col, count, z.re);
    store(row, col + half, count, z.im);
}

// Channels past the rotary width pass through.
INLINE void copy_unturned(Row out, Row in, const Rotate *t, int64_t head) {
    if (out.data == in.data) return;
    FOR_LANES (c, count, t->head_dim - t->blocks.width)
        store(out, head + t->blocks.width + c, count, load(in, head + t->blocks.width + c, count));
}

static void rotate(Team *team, const Rotate *t) {
    const int64_t half = t->blocks.width / 2, states = t->state.cols / t->blocks.width,
                  group = t->in.cols / states;
    TEAM_ROWS (r, team, t->out.rows) {
        Row in = row_of(t->in, r), out = row_of(t->out, r),
            state = floats(matrix_at(t->state, index_at(t->state_row, r), 0));
        for (int64_t s = 0; s < states; s++)
            for (int64_t head = s * group; head < (s + 1) * group; head += t->head_dim) {
                FOR_LANES (m, count, half)
                    store_pairs(out, head + m, half, count,
                                times(load_pairs(in, head + m, half, count),
                                      load_pairs(state, s * t->blocks.width + m, half, count)));
                copy_unturned(out, in, t, head);
            }
    }
}

static void rotate_backward(Team *team, const Rotate *d, const Rotate *t) {
    const int64_t half = t->blocks.width / 2, states = t->state.cols / t->blocks.width,
                  group = d->out.cols / states;
    // Rows that share a state go to one member, who adds to its gradient in order.
    const int64_t owned = d->state.data ? t->state.rows : d->out.rows,
                  first = owned * team->rank / team->size, end = owned * (team->rank + 1) / team->size;
    for (int64_t r = 0; r < d->out.rows; r++) {
        int64_t at = index_at(t->state_row, r), owner = d->state.data ? at : r;
        if (owner < first || owner >= end) continue;
        Row dout = row_of(d->out, r), state = floats(matrix_at(t->state, at, 0));
        for (int64_t s = 0; s < states; s++)
            for (int64_t head = s * group; head < (s + 1) * group; head += t->head_dim) {
                FOR_LANES (m, count, half) {
                    Complex g = load_pairs(dout, head + m, half, count);
                    if (d->state.data)
                        store_pairs(adding(floats(matrix_at(d->state, at, 0))), s * t->blocks.width + m, half,
                                    count,
                                    times_conjugate(g, load_pairs(row_of(t->in, r), head + m, half, count)));
                    if (d->in.data)
                        store_pairs(
                            row_of(d->in, r), head + m, half, count,
                            times_conjugate(g, load_pairs(state, s * t->blocks.width + m, half, count)));
                }
                if (d->in.data) copy_unturned(row_of(d->in, r), dout, t, head);
            }
    }
    team_barrier(team);
}
