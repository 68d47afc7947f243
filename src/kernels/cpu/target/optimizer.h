// The optimisers' passes over memory. Weights are repacked a band at a time, while the band is in cache.
#pragma once

#include "kernels/cpu/target/matmul.h"

enum { SPAN = 4096 }; // floats summed in fp32 before the sum moves to a double

static double reduce(Team *team, Matrix copies) {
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
    return team_sum(team, total);
}

static double momentum(Team *team, Matrix out, float *mean, const float *gradient, float scale, float beta) {
    double total = 0;
    TEAM_ROWS (r, team, out.rows) {
        Row means = floats(mean + r * out.cols), gradients = floats(gradient + r * out.cols);
        vec squares = {0};
        FOR_LANES (c, count, out.cols) {
            vec m = load(means, c, count),
                direction = nesterov_direction(&m, scale * load(gradients, c, count), beta);
            store(means, c, count, m);
            store(row_of(out, r), c, count, direction);
            squares += direction * direction;
        }
        total += lane_sum(squares);
    }
    return team_sum(team, total);
}

static void update(Team *team, const Update *update) {
    const Update u = *update;
    const Row weight = floats(u.weight.data), gradient = floats(u.gradient), mean = floats(u.mean),
              square = floats(u.square);
    TEAM_ROWS (band, team, ceil_div(u.weight.rows, LANES)) {
        int64_t first = band * LANES * u.weight.cols;
        FOR_LANES (c, count, min64(LANES, u.weight.rows - band * LANES) * u.weight.cols) {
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
        pack_band(u.packed, u.weight, band * LANES);
    }
}
