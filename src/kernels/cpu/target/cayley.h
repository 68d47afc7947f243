// The Cayley transform of a stack of skew matrices, in double. With K = (I + S)^-1 it is 2K - I.
#pragma once

#include "kernels/cpu/target/vector.h"
#include "kernels/cpu/team.h"

INLINE void add_multiple(double *out, const double *in, double factor, int64_t pitch) {
    for (int64_t c = 0; c < pitch; c += DOUBLES) dvec_at(out + c) += factor * dvec_at(in + c);
}

// out = in + I diagonal, padded with zeros to the pitch.
static void read_square(double *out, int64_t pitch, Matrix in, double diagonal) {
    for (int64_t r = 0; r < in.rows; r++) {
        float lanes[LANES];
        FOR_LANES (c, count, in.cols) {
            vec_at(lanes) = load(row_of(in, r), c, count);
            for (int i = 0; i < LANES; i += DOUBLES)
                dvec_at(out + r * pitch + c + i) = load_doubles(lanes + i);
        }
        out[r * pitch + r] += diagonal;
    }
}

static void write_square(Matrix out, const double *in, int64_t pitch, double scale) {
    for (int64_t r = 0; r < out.rows; r++)
        FOR_LANES (c, count, out.cols) {
            float lanes[LANES];
            for (int i = 0; i < LANES; i += DOUBLES)
                store_doubles(lanes + i, scale * dvec_at(in + r * pitch + c + i));
            store(row_of(out, r), c, count, vec_at(lanes));
        }
}

// Gauss-Jordan elimination in place. The symmetric part of I + S is I, so no pivot is below 1.
static void cayley(Team *team, Matrix out, Matrix skew) {
    const int64_t n = skew.cols, pitch = round_up(n, LANES);
    double *k = team_scratch(team, 8 * n * pitch);
    TEAM_ROWS (which, team, skew.rows / n) {
        read_square(k, pitch, matrix_rows(skew, which * n, n), 1);
        for (int64_t i = 0; i < n; i++) {
            double *pivot = k + i * pitch, inverse = 1 / pivot[i];
            for (int64_t c = 0; c < pitch; c += DOUBLES) dvec_at(pivot + c) *= inverse;
            pivot[i] = 1 + inverse; // clears column i, and puts the inverse's column in its place
            for (int64_t r = 0; r < n; r++)
                if (r != i) add_multiple(k + r * pitch, pivot, -k[r * pitch + i], pitch);
            pivot[i] = inverse;
        }
        for (int64_t i = 0; i < n; i++) k[i * pitch + i] -= 0.5;
        write_square(matrix_rows(out, which * n, n), k, pitch, 2);
    }
}

// out = b^T a
static void transposed_product(double *out, const double *a, const double *b, int64_t n, int64_t pitch) {
    memset(out, 0, 8 * n * pitch);
    for (int64_t k = 0; k < n; k++)
        for (int64_t r = 0; r < n; r++) add_multiple(out + r * pitch, a + k * pitch, b[k * pitch + r], pitch);
}

// dS = -2 K^T dout K^T, with 2K = out + I.
static void cayley_backward(Team *team, Matrix dskew, Matrix dout, Matrix out) {
    if (!dskew.data) return;
    const int64_t n = out.cols, pitch = round_up(n, LANES);
    double *k = team_scratch(team, 8 * n * pitch * 3), *g = k + n * pitch, *half = g + n * pitch;
    TEAM_ROWS (which, team, out.rows / n) {
        read_square(k, pitch, matrix_rows(out, which * n, n), 1);
        read_square(g, pitch, matrix_rows(dout, which * n, n), 0);
        transposed_product(half, k, g, n, pitch); // dout^T K
        for (int64_t r = 0; r < n; r++)
            for (int64_t c = 0; c < r; c++) {
                double lower = k[r * pitch + c];
                k[r * pitch + c] = k[c * pitch + r];
                k[c * pitch + r] = lower;
            }
        transposed_product(g, k, half, n, pitch);
        write_square(matrix_rows(dskew, which * n, n), g, pitch, -0.5);
    }
}
