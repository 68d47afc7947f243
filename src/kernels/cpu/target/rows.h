// Kernels that work a row at a time: sums, dropout, activations and the loss.
#pragma once

#include "kernels/cpu/target/vector.h"
#include "kernels/cpu/team.h"

// A row less `mean`, with zeros past its end.
INLINE vec centred(Row x, int64_t col, int64_t count, float mean) {
    vec value = load(x, col, count) - mean;
    return count >= LANES ? value : select_lanes(lane_numbers() < (int32_t)count, value, splat(0));
}

// Each member sums its own rows into a dense block from new_partial; sum_partials then adds them in rank
// order.
static float *new_partial(Team *team, int64_t count) {
    return memset(team_scratch(team, 4 * count), 0, 4 * count);
}

static void sum_partials(Team *team, Matrix out, float *partial) {
    if (!out.data) return;
    team_offer(team, partial);
    TEAM_ROWS (v, team, ceil_div(out.cols, LANES))
        for (int64_t r = 0, c = v * LANES; r < out.rows; r++) {
            vec sum = {0};
            for (int rank = 0; rank < team->size; rank++)
                sum += load(floats(team_offered(team, rank)), r * out.cols + c, out.cols - c);
            store(row_of(out, r), c, out.cols - c, sum);
        }
}

INLINE void copy_row(Row out, Row in, int64_t cols, float scale) {
    FOR_LANES (c, count, cols) store(out, c, count, scale * load(in, c, count));
}

static void add(Team *team, Matrix out, Matrix base, Matrix in, Dropout dropout) {
    if (!out.data) return;
    uint32_t threshold = (uint32_t)(dropout.rate * 0x1p32);
    float boost = 1 / (1 - dropout.rate);
    TEAM_ROWS (r, team, out.rows) {
        Row to = row_of(out, r), first = base.data ? row_of(base, r) : (Row){0},
            second = in.data ? row_of(in, r) : (Row){0};
        uvec row_key = dropout_row_key(dropout, r, (uvec){0});
        FOR_LANES (c, count, out.cols) {
            vec x = second.data ? load(second, c, count) : splat(0);
            if (threshold) {
                uvec draw = dropout_draw(dropout, row_key, (uvec)lane_numbers() + (uint32_t)c);
                x = select_lanes(draw >= threshold, x * boost, splat(0));
            }
            store(to, c, count, first.data ? load(first, c, count) + x : x);
        }
    }
}

static void multiply(Team *team, Matrix out, Matrix a, Matrix b) {
    if (!out.data) return;
    TEAM_ROWS (r, team, out.rows)
        FOR_LANES (c, count, out.cols)
            store(row_of(out, r), c, count, load(row_of(a, r), c, count) * load(row_of(b, r), c, count));
}

static void gather(Team *team, Matrix out, Matrix in, Index from, float scale) {
    if (!out.data) return;
    TEAM_ROWS (r, team, out.rows) copy_row(row_of(out, r), row_of(in, index_at(from, r)), out.cols, scale);
}

// Each row of the output has one writer, who takes its sources in order.
static void scatter(Team *team, Matrix out, Matrix in, Index to, float scale) {
    if (!out.data) return;
    for (int64_t r = 0; r < in.rows; r++)
        if (index_at(to, r) % team->size == team->rank)
            copy_row(row_of(out, index_at(to, r)), row_of(in, r), in.cols, scale);
    team_barrier(team);
}

static void sum_rows(Team *team, Matrix out, Matrix in) {
    float *partial = new_partial(team, in.cols);
    TEAM_ROWS (r, team, in.rows) copy_row(adding(floats(partial)), row_of(in, r), in.cols, 1);
    sum_partials(team, out, partial);
}

static void largest(Team *team, float *result, Matrix in) {
    vec most = {0};
    TEAM_ROWS (r, team, in.rows)
        FOR_LANES (c, count, in.cols)
            most = vec_max(most, real_copysign(load(row_of(in, r), c, count), splat(1)));
    float top = (float)team_max(team, lane_max(most));
    if (team->rank == 0) *result = fmaxf(*result, top);
    team_barrier(team);
}

static void activate(Team *team, Matrix out, Matrix in, Activation f) {
    const bool gated = in.cols > out.cols;
    TEAM_ROWS (r, team, out.rows) {
        Row x = row_of(in, r), y = row_of(out, r);
        FOR_LANES (c, count, out.cols) {
            vec value = activation(f, load(x, c, count)).value;
            store(y, c, count, gated ? value * load(x, out.cols + c, count) : value);
        }
    }
}

static void activate_backward(Team *team, Matrix din, Matrix dout, Matrix in, Activation f) {
    if (!din.data) return;
    const bool gated = in.cols > dout.cols;
    TEAM_ROWS (r, team, dout.rows) {
        Row x = row_of(in, r), dx = row_of(din, r), dy = row_of(dout, r);
        FOR_LANES (c, count, dout.cols) {
            prefetch_below(x, c, &in);
            if (gated) prefetch_below(x, dout.cols + c, &in);
            Sloped y = activation(f, load(x, c, count));
            vec g = load(dy, c, count);
            if (gated) {
                store(dx, dout.cols + c, count, g * y.value);
                g *= load(x, dout.cols + c, count);
            }
            store(dx, c, count, g * y.slope);
        }
    }
}

INLINE vec load_logits(Row logits, int64_t col, int64_t count) {
    vec x = load(logits, col, count);
    return count >= LANES ? x : select_lanes(lane_numbers() < (int32_t)count, x, splat(-1e30f));
}

// The gradient is scale (softmax - label).
static void cross_entropy(Team *team, const CrossEntropy *e) {
    const int64_t classes = e->logits.cols;
    float *odds = team_scratch(team, 4 * (classes + LANES));
    TEAM_ROWS (r, team, e->logits.rows) {
        Row logits = row_of(e->logits, r);
        vec most = splat(-1e30f), where = {0}, sum = {0};
        FOR_LANES (c, count, classes) {
            vec x = load_logits(logits, c, count);
            where = select_lanes(x > most, splat((float)c), where);
            most = vec_max(x, most);
        }
        float top = lane_max(most);
        where += __builtin_convertvector(lane_numbers(), vec);
        e->predicted[r] = (int32_t)-lane_max(select_lanes(most == top, -where, splat(1 - (float)classes)));
        FOR_LANES (c, count, classes) {
            vec x = real_exp2((load_logits(logits, c, count) - top) * LOG2_E);
            vec_at(odds + c) = x;
            sum += x;
        }
        const float total = lane_sum(sum), spread = e->smoothing / (float)classes,
                    share = e->other ? e->other_share[r] : 0;
        float loss = logf(total);
        for (int i = 0; i < (e->other ? 2 : 1); i++) {
            int32_t label = i ? e->other[r] : e->target[r];
            float weight = (1 - e->smoothing) * (i ? share : 1 - share);
            loss += weight * (top - value_at(logits, label));
            odds[label] -= weight * total;
        }
        if (spread > 0) {
            vec gaps = {0};
            FOR_LANES (c, count, classes) gaps -= centred(logits, c, count, top);
            loss += spread * lane_sum(gaps);
        }
        e->loss[r] = loss;
        if (!e->gradient.data) continue;
        const Row gradient = row_of(e->gradient, r);
        const float factor = e->scale / total, shift = e->scale * spread;
        FOR_LANES (c, count, classes) store(gradient, c, count, vec_at(odds + c) * factor - shift);
    }
}
