// The optimisers' passes over memory. Weights are repacked a band at a time, while the band is in cache.
#pragma once

#include "kernels/cpu/target/matmul.h"

enum { SPAN = 4096 }; // floats summed in fp32 before the sum moves to a double

static void reduce(Team *team, double *result, Matrix copies) {
    double total = 0;
    TEAM_ROWS (span, team, ceil_div(copies.cols, SPAN)) {
        float *first = matrix_at(copies, 0, span * SPAN);
        vec squares = {0};
        FOR_LANES (c, count, min64(SPAN, copies.cols - span * SPAN)) {
            vec sum = load(floats(first), c, count);
            for (int64_t r = 1; r < copies.rows; r++)
                sum += load(floats(first), r * copies.stride + c, count);
            if (copies.rows > 1) store(floats(first), c, count, sum);
            squares += sum * sum;
        }
        total += lane_sum(squares);
    }
    total = team_sum(team, total);
    if (result && team->rank == 0) *result = total;
    team_barrier(team);
}

static void momentum(Team *team, Matrix out, float *mean, const float *gradient, float scale, float beta) {
    const Row means = floats(mean), gradients = floats(gradient);
    double total = 0;
    TEAM_ROWS (r, team, out.rows) {
        vec squares = {0};
        FOR_LANES (c, count, out.cols) {
            vec g = scale * load(gradients, r * out.cols + c, count),
                m = beta * load(means, r * out.cols + c, count) + g,
                direction = nesterov_direction(m, g, beta);
            store(means, r * out.cols + c, count, m);
            squares += direction * direction;
        }
        total += lane_sum(squares);
    }
    const float unit = (float)(1 / (sqrt(team_sum(team, total)) + 1e-7));
    TEAM_ROWS (r, team, out.rows)
        FOR_LANES (c, count, out.cols) {
            vec g = scale * load(gradients, r * out.cols + c, count);
            store(row_of(out, r), c, count,
                  unit * nesterov_direction(load(means, r * out.cols + c, count), g, beta));
        }
}

static void update_one(Team *team, const Update u) {
    const Row weight = floats(u.weight.data), gradient = floats(u.gradient), mean = floats(u.mean),
              square = floats(u.square);
    const int64_t rows = packed_rows(u.packed);
    TEAM_ROWS (band, team, ceil_div(u.weight.rows, rows)) {
        int64_t first = band * rows * u.weight.cols;
        FOR_LANES (c, count, min64(rows, u.weight.rows - band * rows) * u.weight.cols) {
            int64_t at = first + c;
            vec direction;
            if (u.direction.data) {
                direction = load(row_of(u.direction, 0), at, count);
            } else {
                vec m = load(mean, at, count), s = load(square, at, count);
                direction = adam_direction(&m, &s, u.gradient_scale * load(gradient, at, count), u.adam);
                store(mean, at, count, m);
                store(square, at, count, s);
            }
            store(weight, at, count, u.keep * load(weight, at, count) - u.rate * direction);
        }
        pack_band(u.packed, u.weight, band * rows);
    }
}

static void update(Team *team, const Update *list, int64_t count) {
    for (int64_t i = 0; i < count; i++) update_one(team, list[i]);
}
