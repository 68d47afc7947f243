// Exponentials of skew matrices and their derivatives, by scaling and squaring, in double.
//
// Each lane holds one position's matrix, so products need no shuffles at any size. The derivative rides along
// as a second matrix, by the product rule.
#pragma once

#include "kernels/cpu/target/pack.h"
#include "kernels/cpu/target/rows.h"

// A size x size matrix, padded with zeros to whole tiles, and its derivative if one is wanted.
typedef struct {
    dvec *value, *slope;
} Dual;

typedef struct {
    int64_t size, padded, pitch;
    Dual powers[3], sum, spare;
} Exponential;

enum { SQUARE_TILE = 4 };

// Sums the products of `terms` pairs of factors into `out`; or, if `add`, onto it.
INLINE void square_products(const Exponential *e, dvec *out, const dvec *const factors[4], int terms,
                            bool add) {
    const int64_t size = e->size, padded = e->padded, pitch = e->pitch;
#define EACH_ENTRY UNROLL for (int r = 0; r < TILE_VECTORS; r++) UNROLL for (int c = 0; c < SQUARE_TILE; c++)
    for (int64_t row = 0; row < size; row += TILE_VECTORS)
        for (int64_t col = 0; col < padded; col += SQUARE_TILE) {
            dvec sums[TILE_VECTORS][SQUARE_TILE] = {0}, *corner = out + row * pitch + col;
            if (add) EACH_ENTRY sums[r][c] = corner[r * pitch + c];
            UNROLL for (int term = 0; term < terms; term++) {
                const dvec *a = factors[2 * term] + row * pitch, *b = factors[2 * term + 1] + col;
                for (int64_t k = 0; k < size; k++, a++, b += pitch)
                    EACH_ENTRY sums[r][c] += a[r * pitch] * b[c];
            }
            EACH_ENTRY corner[r * pitch + c] = sums[r][c];
        }
#undef EACH_ENTRY
}

static void dual_product(const Exponential *e, Dual out, Dual a, Dual b, bool add) {
    square_products(e, out.value, (const dvec *[4]){a.value, b.value}, 1, add);
    if (out.slope)
        square_products(e, out.slope, (const dvec *[4]){a.value, b.slope, a.slope, b.value}, 2, add);
}

// out = c[0] + c[1] X + c[2] X^2 + cubic X^3
static void cubic_terms(const Exponential *e, Dual out, const double *c, double cubic) {
    const Dual x = e->powers[0], x2 = e->powers[1], x3 = e->powers[2];
    const double linear = c[1], square = c[2];
    const int64_t count = e->size * e->pitch;
    for (int64_t i = 0; i < count; i++)
        out.value[i] = linear * x.value[i] + square * x2.value[i] + cubic * x3.value[i];
    for (int64_t i = 0; i < count; i += e->pitch + 1) out.value[i] += c[0];
    if (out.slope)
        for (int64_t i = 0; i < count; i++)
            out.slope[i] = linear * x.slope[i] + square * x2.slope[i] + cubic * x3.slope[i];
}

// The exponential of powers[0]. Taylor's series takes five products, as a polynomial in X^3.
static Dual exponentiate(const Exponential *e, int squarings) {
    double shrink = ldexp(1, -squarings), series[SERIES_DEGREE + 1] = {1};
    for (int k = 1; k <= SERIES_DEGREE; k++) series[k] = series[k - 1] * (shrink / k);
    dual_product(e, e->powers[1], e->powers[0], e->powers[0], false);
    dual_product(e, e->powers[2], e->powers[1], e->powers[0], false);
    Dual sum = e->sum, next = e->spare;
    cubic_terms(e, sum, series + 9, series[12]);
    for (int step = -3; step < squarings; step++) {
        if (step < 0) cubic_terms(e, next, series - 3 * (step + 1), 0);
        dual_product(e, next, sum, step < 0 ? e->powers[2] : sum, step < 0);
        Dual done = next;
        next = sum;
        sum = done;
    }
    return sum;
}

// Block i of one head, at DOUBLES positions. `states` is [entry of the head's state][LANES], and receives
// exp(A). Backward it holds exp(A)'s gradient G, and receives A's: the derivative of exp at A^T in the
// direction G.
static void exponentiate_block(const Exponential *e, float *states, Matrix generators,
                               const dvec *coordinates, int64_t i) {
    const int64_t size = e->size, pitch = e->pitch, n = generators.cols / (size * size);
    const Dual x = e->powers[0];
#define EACH_ENTRY                                                                                           \
    for (int64_t j = 0, at = i; j < size; j++)                                                               \
        for (int64_t row = 0, col = j; row < size; row++, at += n, col = col + 1 < size ? col + 1 : 0)
    dvec squares = {0};
    EACH_ENTRY {
        dvec a = {0};
        for (int64_t axis = 0; axis < generators.rows; axis++)
            a += coordinates[axis] * (double)((float *)generators.data)[axis * generators.stride + at];
        x.value[x.slope ? col * pitch + row : row * pitch + col] = a;
        if (x.slope) x.slope[row * pitch + col] = load_doubles(states + at * LANES);
        squares += a * a;
    }
    double most = 0;
    for (int lane = 0; lane < DOUBLES; lane++) most = squares[lane] > most ? squares[lane] : most;
    const Dual y = exponentiate(e, squarings_for(most));
    EACH_ENTRY store_doubles(states + at * LANES, (y.slope ? y.slope : y.value)[row * pitch + col]);
#undef EACH_ENTRY
}

// Forward if there is no `d`. A task is one head at LANES positions.
static void exponentials(Team *team, const Rotations *d, const Rotations *p) {
    const int64_t size = p->blocks.size, width = state_width(p->blocks), padded = round_up(size, SQUARE_TILE);
    const int64_t axes = p->generators.rows, cols = p->generators.cols, heads = cols / width;
    const Matrix all = d ? d->out : p->out;
    // An odd pitch spreads a large matrix's columns over the cache.
    Exponential e = {.size = size, .padded = padded, .pitch = padded + (padded > 8)};
    const int64_t area = padded * e.pitch, vectors = 10 * area + axes + round_up(width, LANES);
    dvec *next = (dvec *)new_partial(team, vectors * LANES + axes * cols);
    float *partial = (float *)(next + vectors);
    Dual *duals[] = {e.powers, e.powers + 1, e.powers + 2, &e.sum, &e.spare};
    for (int i = 0; i < COUNT(duals); i++, next += d ? 2 * area : area)
        *duals[i] = (Dual){next, d ? next + area : NULL};
    dvec *coordinates = next;
    float *states = (float *)(next + axes), amplitude[LANES];
    vec_at(amplitude) = splat(p->amplitude);
    TEAM_ROWS (task, team, ceil_div(all.rows, LANES) * heads) {
        const int64_t row = task / heads * LANES, count = min64(LANES, all.rows - row),
                      head = task % heads * width;
        const Matrix block = matrix_block(all, row, count, head, width);
        const double *at = p->coordinates + row * axes;
        FOR_LANES (c, left, d ? width : 0) {
            vec square[LANES];
            UNROLL for (int r = 0; r < LANES; r++) square[r] =
                r < count ? load(row_of(block, r), c, left) : splat(0);
            transpose(square);
            UNROLL for (int r = 0; r < LANES; r++) vec_at(states + (c + r) * LANES) = square[r];
        }
        for (int64_t first = 0; first < count; first += DOUBLES) {
            for (int64_t axis = 0; axis < axes; axis++)
                for (int lane = 0; lane < DOUBLES; lane++)
                    coordinates[axis][lane] = at[min64(first + lane, count - 1) * axes + axis];
            for (int64_t i = 0; i < p->blocks.width / size; i++)
                exponentiate_block(&e, states + first, matrix_cols(p->generators, head, width), coordinates,
                                   i);
        }
        if (!d) unpack_transposed(block, states, LANES, amplitude);
        for (int64_t axis = 0; d && axis < axes; axis++) {
            vec weight = {0};
            for (int r = 0; r < count; r++) weight[r] = (float)at[r * axes + axis] * p->amplitude;
            for (int64_t c = 0; c < width; c++)
                partial[axis * cols + head + c] += lane_sum(weight * vec_at(states + c * LANES));
        }
    }
    if (d) sum_partials(team, d->generators, partial);
}
