// Turns heads by their rows' states: pairs by complex numbers, larger blocks by matrices.
#pragma once

#include "kernels/cpu/target/rows.h"

INLINE Complex load_pairs(Row row, int64_t col, int64_t half, int64_t count) {
    return (Complex){load(row, col, count), load(row, col + half, count)};
}

INLINE void store_pairs(Row row, int64_t col, int64_t half, int64_t count, Complex z) {
    store(row, col, count, z.re);
    store(row, col + half, count, z.im);
}

// One head of a row, and its state. Backward, `in` and `out` are the gradients of the output and of the
// input.
typedef struct {
    Row out, in, state;
    Row dstate, forward_in;
} Turn;

INLINE void turn_pairs(Turn t, int64_t half, bool backward) {
    FOR_LANES (m, count, half) {
        Complex x = load_pairs(t.in, m, half, count), z = load_pairs(t.state, m, half, count);
        if (backward && t.dstate.data)
            store_pairs(t.dstate, m, half, count,
                        times_conjugate(x, load_pairs(t.forward_in, m, half, count)));
        if (t.out.data) store_pairs(t.out, m, half, count, backward ? times_conjugate(x, z) : times(x, z));
    }
}

// Triplets stay in registers: one or two vectors of each of their three runs, from column `m`. A run's last
// vector overlaps the next run, and a load there would wait for a store, so the loads come first.
INLINE void turn_some_triplets(Turn t, int64_t n, int64_t m, const int vectors, bool backward) {
#define EACH_RUN(runs) UNROLL for (int run = 0; run < (runs); run++) UNROLL for (int v = 0; v < vectors; v++)
#define SPAN_OF_RUN run *n + m + v *LANES, v == vectors - 1 ? n - m - v *LANES : LANES
    vec x[3][2], y[3][2] = {0}, in[3][2], sums[9][2];
    EACH_RUN(3) x[run][v] = load(t.in, SPAN_OF_RUN);
    if (backward && t.dstate.data) {
        EACH_RUN(3) in[run][v] = load(t.forward_in, SPAN_OF_RUN);
        EACH_RUN(9) sums[run][v] = load(t.dstate, SPAN_OF_RUN) + x[run % 3][v] * in[(run + run / 3) % 3][v];
        EACH_RUN(9) store((Row){t.dstate.data, F32, false}, SPAN_OF_RUN, sums[run][v]);
    }
    if (!t.out.data) return;
    EACH_RUN(9) {
        const int row = run % 3, col = (run + run / 3) % 3;
        y[backward ? col : row][v] += load(t.state, SPAN_OF_RUN) * x[backward ? row : col][v];
    }
    EACH_RUN(3) store(t.out, SPAN_OF_RUN, y[run][v]);
#undef EACH_RUN
#undef SPAN_OF_RUN
}

INLINE void turn_triplets(Turn t, int64_t n, bool backward) {
    int64_t m = 0;
    for (; m + LANES < n; m += 2 * LANES) turn_some_triplets(t, n, m, 2, backward);
    if (m < n) turn_some_triplets(t, n, m, 1, backward);
}

// Larger blocks read a head written twice in a row, so that every cyclic shift of it is one run.
INLINE void write_twice(float *twice, Row head, int64_t width) {
    FOR_LANES (c, count, width) {
        vec x = load(head, c, count);
        store(floats(twice), c, count, x);
        vec_at(twice + width + c) = x;
    }
}

// out[c] = sum over j of diagonal_j[c] in[c + j n], for one vector of channels.
INLINE void turn_blocks(Turn t, const float *in, int64_t size, int64_t n, int64_t c, int64_t count) {
    vec sum = {0};
    UNROLL_SOME for (int64_t j = 0; j < size; j++) sum +=
        load(t.state, j * size * n + c, count) * vec_at(in + c + j * n);
    store(t.out, c, count, sum);
}

// ddiagonal_j[c] += dout[c] in[c + j n], and din[c] = sum over j of diagonal_j[c - j n] dout[c - j n].
INLINE void turn_blocks_backward(Turn t, const float *dout, const float *in, int64_t size, int64_t n,
                                 int64_t c, int64_t count) {
    const int64_t width = size * n;
    const vec g = vec_at(dout + c);
    if (t.dstate.data)
        UNROLL_SOME for (int64_t j = 0; j < size; j++)
            store(t.dstate, j * width + c, count, g * vec_at(in + c + j * n));
    if (!t.out.data) return;
    vec sum = load(t.state, c, count) * g;
    UNROLL_SOME for (int64_t j = 1; j < size; j++) {
        int64_t wrapped = j * n - c, at = j * width - wrapped; // the first lanes wrap to the diagonal's end
        vec entry = load(t.state, wrapped >= LANES ? at + width : at, count);
        if (wrapped > 0 && wrapped < LANES)
            entry =
                select_lanes(lane_numbers() < (int32_t)wrapped, load(t.state, at + width, wrapped), entry);
        sum += entry * vec_at(dout + width - wrapped);
    }
    store(t.out, c, count, sum);
}

INLINE void turn_head(Turn t, const float *twice, int64_t pitch, int64_t size, int64_t n, bool backward) {
    int64_t c = 0;
    for (; c + LANES <= size * n; c += LANES)
        if (backward)
            turn_blocks_backward(t, twice, twice + pitch, size, n, c, LANES);
        else
            turn_blocks(t, twice, size, n, c, LANES);
    if (c == size * n) return;
    if (backward)
        turn_blocks_backward(t, twice, twice + pitch, size, n, c, size * n % LANES);
    else
        turn_blocks(t, twice, size, n, c, size * n % LANES);
}

// Blocks copy this many rows before they read any: a load that straddles two recent stores would stall.
enum { ROWS_AHEAD = 4 };

// Forward if there is no `d`. Rows that add to one state's gradient go to one member, who takes them in
// order.
INLINE void turn_rows(Team *team, const Rotate *d, const Rotate *t, const int64_t block, const bool copied) {
    const Matrix in = d ? d->out : t->in, out = d ? d->in : t->out, dstate = d ? d->state : (Matrix){0};
    const int64_t width = t->blocks.width, n = width / block, dim = t->head_dim,
                  size = state_width(t->blocks);
    const int64_t states = t->state.cols / size, group = in.cols / states,
                  pitch = round_up(2 * width + LANES, LANES);
    const bool shared = dstate.data && t->state_row.at;
    float *copies = copied ? team_scratch(team, 4 * ROWS_AHEAD * in.cols / dim * 2 * pitch) : NULL;
    int64_t next = shared ? 0 : in.rows * team->rank / team->size;
    for (int64_t end = shared ? in.rows : in.rows * (team->rank + 1) / team->size; next < end;) {
        int64_t rows[ROWS_AHEAD], count = 0;
        for (float *twice = copies; next < end && count < ROWS_AHEAD; next++) {
            if (shared && index_at(t->state_row, next) % team->size != team->rank) continue;
            rows[count++] = next;
            if (dstate.data)
                prefetch_row(t->in, min64(next + 2 * ROWS_AHEAD, in.rows - 1)); // long since cold
            for (int64_t head = 0; copied && head < in.cols; head += dim, twice += 2 * pitch) {
                write_twice(twice, row_at(in, next, head), width);
                if (dstate.data) write_twice(twice + pitch, row_at(t->in, next, head), width);
            }
        }
        const float *twice = copies;
        for (int64_t i = 0; i < count; i++)
            for (int64_t s = 0, r = rows[i], at = index_at(t->state_row, r); s < states; s++)
                for (int64_t head = s * group; head < (s + 1) * group; head += dim) {
                    Turn turn = {.in = row_at(in, r, head),
                                 .state = floats((float *)t->state.data + at * t->state.stride + s * size)};
                    if (out.data) turn.out = row_at(out, r, head);
                    if (dstate.data)
                        turn.dstate = adding(floats((float *)dstate.data + at * dstate.stride + s * size));
                    if (dstate.data) turn.forward_in = row_at(t->in, r, head);
                    if (copied)
                        turn_head(turn, twice, pitch, block, n, d);
                    else if (block == 2)
                        turn_pairs(turn, n, d);
                    else
                        turn_triplets(turn, n, d);
                    if (copied) twice += 2 * pitch;
                    if (out.data && out.data != in.data) // channels past the width pass through
                        FOR_LANES (c, left, dim - width)
                            store(turn.out, width + c, left, load(turn.in, width + c, left));
                }
    }
    team_barrier(team);
}

static void rotate(Team *team, const Rotate *t) {
    if (t->out.rows == 0) return;
    if (t->blocks.size == 2)
        turn_rows(team, NULL, t, 2, false);
    else if (t->blocks.size == 3)
        turn_rows(team, NULL, t, 3, false);
    else
        turn_rows(team, NULL, t, t->blocks.size, true);
}

static void rotate_backward(Team *team, const Rotate *d, const Rotate *t) {
    if (d->out.rows == 0) return;
    if (t->blocks.size == 2)
        turn_rows(team, d, t, 2, false);
    else if (t->blocks.size == 3)
        turn_rows(team, d, t, 3, false);
    else
        turn_rows(team, d, t, t->blocks.size, true);
}
