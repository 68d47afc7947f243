// RMSNorm and LayerNorm. A short row costs less than the sums across its lanes and the root that follow it,
// so those are done for a band of rows at once, with a lane for each.
#pragma once

#include "kernels/cpu/target/rows.h"

enum { BAND_VALUES = 2048 }; // so that a band stays in the first cache between its passes

INLINE int64_t band_rows(int64_t cols) { return clamp64(BAND_VALUES / max64(cols, 1), 1, LANES); }

INLINE Matrix band_of(Matrix m, int64_t band, int64_t cols) {
    const int64_t first = band * band_rows(cols);
    m = matrix_rows(m, first, min64(band_rows(cols), m.rows - first));
    m.cols = cols;
    return m;
}

// Rows of one or two vectors get loops of their own, which unroll.
#define FOR_WIDTH(cols, function, ...)                                                                       \
    ((cols) == LANES       ? function(LANES, __VA_ARGS__)                                                    \
     : (cols) == 2 * LANES ? function(2 * LANES, __VA_ARGS__)                                                \
                           : function(cols, __VA_ARGS__))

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

// One row of x_hat.
typedef struct {
    Row x;
    float mean, scale;
} Standard;

INLINE Standard standard_row(Matrix band, Moments m, int64_t row) {
    return (Standard){float_row(band, row), m.mean[row], m.scale[row]};
}

INLINE vec load_standard(Standard row, int64_t col, int64_t count) {
    return (load(row.x, col, count) - row.mean) * row.scale;
}

INLINE void norm_rows(const int64_t cols, Team *team, const Norm *n, float epsilon) {
    const Row gain = floats(n->gain.data), bias = floats(n->bias.data);
    TEAM_ROWS (band, team, ceil_div(n->in.rows, band_rows(cols))) {
        const Matrix in = band_of(n->in, band, cols), out = band_of(n->out, band, cols);
        const Moments m = moments(in, bias.data, epsilon);
        for (int64_t r = 0; r < in.rows; r++) {
            const Standard x = standard_row(in, m, r);
            const Row to = row_of(out, r);
            FOR_LANES (c, count, cols) {
                vec y = load_standard(x, c, count) * load(gain, c, count);
                store(to, c, count, bias.data ? y + load(bias, c, count) : y);
            }
        }
    }
}

// With g = dout gain: dx = scale (g - mean(g) - x_hat mean(g x_hat)), and no mean(g) for RMSNorm.
INLINE void norm_rows_backward(const int64_t cols, Team *team, const Norm *d, const Norm *n, float epsilon) {
    const bool centre = n->bias.data;
    const Row gain = floats(n->gain.data);
    float *dgain = new_partial(team, 2 * cols), *dbias = dgain + cols;
    TEAM_ROWS (band, team, ceil_div(n->in.rows, band_rows(cols))) {
        const Matrix in = band_of(n->in, band, cols), dout = band_of(d->out, band, cols),
                     din = band_of(d->in, band, cols);
        const Moments m = moments(in, centre, epsilon);
        vec sums[LANES], alongs[LANES];
        for (int64_t r = 0; r < in.rows; r++) {
            const Standard x = standard_row(in, m, r);
            const Row from = row_of(dout, r);
            vec sum = {0}, along = {0};
            FOR_LANES (c, count, cols) {
                vec dy = load(from, c, count), g = dy * load(gain, c, count),
                    x_hat = load_standard(x, c, count);
                sum += g;
                along += g * x_hat;
                store(adding(floats(dgain)), c, count, dy * x_hat);
                if (centre) store(adding(floats(dbias)), c, count, dy);
            }
            sums[r] = sum;
            alongs[r] = along;
        }
        const vec means_g = centre ? band_means(sums, in) : splat(0), means_along = band_means(alongs, in);
        for (int64_t r = 0; r < din.rows; r++) {
            const Standard x = standard_row(in, m, r);
            const Row from = row_of(dout, r), to = row_of(din, r);
            const float mean_g = means_g[r], mean_along = means_along[r];
            FOR_LANES (c, count, cols) {
                vec g = load(from, c, count) * load(gain, c, count);
                store(to, c, count, (g - mean_g - load_standard(x, c, count) * mean_along) * x.scale);
            }
        }
    }
    sum_partials(team, d->gain, dgain);
    sum_partials(team, d->bias, dbias);
}

static void norm(Team *team, const Norm *n, float epsilon) {
    FOR_WIDTH(n->in.cols, norm_rows, team, n, epsilon);
}

static void norm_backward(Team *team, const Norm *d, const Norm *n, float epsilon) {
    FOR_WIDTH(n->in.cols, norm_rows_backward, team, d, n, epsilon);
}
