// RMSNorm and LayerNorm. A short row costs less than the sums across its lanes and the root that follow it,
// so those are done for a band of rows at once, with a lane for each.
#pragma once

#include "kernels/cpu/target/rows.h"

enum { BAND_VALUES = 2048 }; // so that a band stays in the first cache between its passes

static int64_t band_rows(Matrix m) { return clamp64(BAND_VALUES / max64(m.cols, 1), 1, LANES); }

INLINE Matrix band_of(Matrix m, int64_t first, int64_t rows) {
    return matrix_rows(m, first, min64(rows, m.rows - first));
}

// x_hat = (x - mean) scale, with a mean of 0 for RMSNorm.
typedef struct {
    vec mean, scale;
} Moments;

INLINE Row float_row(Matrix m, int64_t row) { return floats((const float *)m.data + row * m.stride); }

INLINE vec band_means(vec sums[LANES], Matrix band) {
    for (int64_t r = band.rows; r < LANES; r++) sums[r] = splat(0);
    return lane_sums(sums) * (1 / (float)band.cols);
}

INLINE Moments moments(Matrix band, bool centre, float epsilon) {
    vec sums[LANES];
    for (int64_t r = 0; centre && r < band.rows; r++) {
        vec sum = {0};
        FOR_LANES (c, count, band.cols) sum += load(float_row(band, r), c, count);
        sums[r] = sum;
    }
    const vec mean = centre ? band_means(sums, band) : splat(0);
    for (int64_t r = 0; r < band.rows; r++) {
        vec squares = {0};
        FOR_LANES (c, count, band.cols) {
            vec value = centred(float_row(band, r), c, count, mean[r]);
            squares += value * value;
        }
        sums[r] = squares;
    }
    return (Moments){mean, 1 / real_sqrt(band_means(sums, band) + epsilon)};
}

static void norm(Team *team, const Norm *n, float epsilon) {
    const int64_t height = band_rows(n->in);
    const Row gain = floats(n->gain.data), bias = floats(n->bias.data);
    TEAM_ROWS (band, team, ceil_div(n->in.rows, height)) {
        const Matrix in = band_of(n->in, band * height, height), out = band_of(n->out, band * height, height);
        const Moments m = moments(in, bias.data, epsilon);
        for (int64_t r = 0; r < in.rows; r++)
            FOR_LANES (c, count, in.cols) {
                vec y = (load(float_row(in, r), c, count) - m.mean[r]) * m.scale[r] * load(gain, c, count);
                store(row_of(out, r), c, count, bias.data ? y + load(bias, c, count) : y);
            }
    }
}

// With g = dout gain: dx = scale (g - mean(g) - x_hat mean(g x_hat)), and no mean(g) for RMSNorm.
static void norm_backward(Team *team, const Norm *d, const Norm *n, float epsilon) {
    const int64_t cols = n->in.cols, height = band_rows(n->in);
    const bool centre = n->bias.data;
    const Row gain = floats(n->gain.data);
    float *dgain = new_partial(team, 2 * cols), *dbias = dgain + cols;
    TEAM_ROWS (band, team, ceil_div(n->in.rows, height)) {
        const Matrix in = band_of(n->in, band * height, height),
                     dout = band_of(d->out, band * height, height),
                     din = band_of(d->in, band * height, height);
        const Moments m = moments(in, centre, epsilon);
        vec sums[LANES], alongs[LANES];
        for (int64_t r = 0; r < in.rows; r++) {
            vec sum = {0}, along = {0};
            FOR_LANES (c, count, cols) {
                vec dy = load(row_of(dout, r), c, count), g = dy * load(gain, c, count),
                    x_hat = (load(float_row(in, r), c, count) - m.mean[r]) * m.scale[r];
                sum += g;
                along += g * x_hat;
                store(adding(floats(dgain)), c, count, dy * x_hat);
                if (centre) store(adding(floats(dbias)), c, count, dy);
            }
            sums[r] = sum;
            alongs[r] = along;
        }
        const vec mean_g = centre ? band_means(sums, in) : splat(0), mean_along = band_means(alongs, in);
        for (int64_t r = 0; r < din.rows; r++)
            FOR_LANES (c, count, cols) {
                vec x_hat = (load(float_row(in, r), c, count) - m.mean[r]) * m.scale[r],
                    g = load(row_of(dout, r), c, count) * load(gain, c, count);
                store(row_of(din, r), c, count, (g - mean_g[r] - x_hat * mean_along[r]) * m.scale[r]);
            }
    }
    sum_partials(team, d->gain, dgain);
    sum_partials(team, d->bias, dbias);
}
