// The register tile under every product: up to 6 rows by TILE_VECTORS vectors of sums, held in registers
// while words of `a` are broadcast against vectors of `b`.
#pragma once

#include "kernels/cpu/target/quantise.h"

enum { TILE_ROWS = 6, TILE_COLS = TILE_VECTORS * LANES };
enum { STREAM_AHEAD = 4096 }; // bytes

// out = base + scale (bias + a b), summed over `steps` words.
typedef struct {
    Matrix out, base;
    const float *bias;
    float scale;
    const word *a, *b; // a[row a_row + step a_step], b[step b_step + col]; b is read in whole vectors
    int64_t a_row, a_step, b_step, steps;
    const char *ahead; // memory to prefetch meanwhile, this many bytes a step
    int64_t ahead_step;
} Product;

#define EACH_SUM UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)

// With STREAMED, b comes from memory, and the next panel follows it. With INT8, it is laid out as in
// quantise.h.
enum { STREAMED = 1, INT8 = 2 };

INLINE void prefetch_step(const word *b, const char *ahead, const int mode) {
    if (mode & STREAMED)
        UNROLL for (int at = 0; at < 4 * TILE_COLS; at += CACHE_LINE)
            __builtin_prefetch((const char *)b + STREAM_AHEAD + at, 0, 2);
    else
        __builtin_prefetch(ahead, 0, 2);
}

INLINE void tile(Product *p, int64_t row, int64_t col, const int rows, const int vectors, const int mode) {
    const int64_t a_row = p->a_row, a_step = p->a_step, b_step = p->b_step, ahead_step = p->ahead_step;
    const word *a = p->a + row * a_row, *b = p->b + col;
    const char *ahead = p->ahead;
    char *out = matrix_at(p->out, row, col), *base = p->base.data ? matrix_at(p->base, row, col) : NULL;
    const int64_t out_row = p->out.stride * type_size(p->out.type),
                  base_row = p->base.stride * type_size(p->base.type);
    const int64_t last = p->out.cols - col - (vectors - 1) * LANES;
#define LANES_OF(v) ((v) == vectors - 1 ? last : LANES)
    vec sums[TILE_ROWS][TILE_VECTORS];
    EACH_SUM sums[r][v] = splat(0);
    if (p->bias) EACH_SUM sums[r][v] = load(floats(p->bias + col), v * LANES, LANES_OF(v));
    if (ahead) {
        // Large products write to cold memory: fetch it while the sums run.
        EACH_SUM __builtin_prefetch(out + r * out_row + v * LANES * type_size(p->out.type), 1);
        if (base && base != out)
            EACH_SUM __builtin_prefetch(base + r * base_row + v * LANES * type_size(p->base.type));
        p->ahead += p->steps * ahead_step;
    } else {
        ahead = (const char *)b;
    }
    int64_t steps = p->steps;
    if (mode & INT8) {
        volatile vec totals[TILE_ROWS][TILE_VECTORS]; // in memory: the whole numbers need the registers
        EACH_SUM totals[r][v] = sums[r][v];
        for (; steps > 0; steps -= COARSE_STEPS) {
            const word *a_scale = a + SCALE_WORD * a_step, *b_scale = b + SCALE_WORD * b_step;
            ivec whole[TILE_ROWS][TILE_VECTORS];
            EACH_SUM whole[r][v] = (ivec)uvec_at(b_scale + b_step + v * LANES);
            int64_t left = min64(steps, COARSE_STEPS);
            do {
                prefetch_step(b, ahead, mode);
                EACH_SUM whole[r][v] =
                    dot_bytes(whole[r][v], a[r * a_row] + (uvec){0}, uvec_at(b + v * LANES));
                a += a_step, b += b_step, ahead += ahead_step;
            } while (--left);
            EACH_SUM totals[r][v] += __builtin_convertvector(whole[r][v], vec) * vec_at(b_scale + v * LANES) *
                                     (vec)(a_scale[r * a_row] + (uvec){0});
            a = a_scale + 2 * a_step, b = b_scale + 2 * b_step;
        }
        EACH_SUM sums[r][v] = totals[r][v];
    } else {
        do {
            prefetch_step(b, ahead, mode);
            EACH_SUM sums[r][v] = dot(sums[r][v], a[r * a_row] + (uvec){0}, uvec_at(b + v * LANES));
            a += a_step, b += b_step, ahead += ahead_step;
        } while (--steps);
    }
    const float scale = p->scale;
    if (scale != 1) EACH_SUM sums[r][v] *= scale;
    if (base && p->base.type == F32)
        EACH_SUM sums[r][v] += load((Row){base + r * base_row, F32, false}, v * LANES, LANES_OF(v));
    else if (base)
        EACH_SUM sums[r][v] += load((Row){base + r * base_row, OPERAND, false}, v * LANES, LANES_OF(v));
    if (p->out.type == F32)
        EACH_SUM store((Row){out + r * out_row, F32, false}, v * LANES, LANES_OF(v), sums[r][v]);
    else
        EACH_SUM store((Row){out + r * out_row, OPERAND, false}, v * LANES, LANES_OF(v), sums[r][v]);
#undef LANES_OF
}

// One column of tiles. Eight rows go as four and four, since a tile of two cannot fill the pipeline.
INLINE void tiles_down(Product *p, int64_t col, const int vectors, const int mode) {
    int64_t row = 0, rows = p->out.rows;
    for (; rows - row >= TILE_ROWS && rows - row != 8; row += TILE_ROWS)
        tile(p, row, col, TILE_ROWS, vectors, mode);
    for (; rows - row >= 4; row += 4) tile(p, row, col, 4, vectors, mode);
    for (; rows - row >= 2; row += 2) tile(p, row, col, 2, vectors, mode);
    if (row < rows) tile(p, row, col, 1, vectors, mode);
}

INLINE void tiles(Product *p, const int mode) {
    for (int64_t col = 0; col < p->out.cols; col += TILE_COLS) {
        int64_t vectors = ceil_div(p->out.cols - col, LANES);
        if (vectors >= TILE_VECTORS)
            tiles_down(p, col, TILE_VECTORS, mode);
        else if (vectors == 1)
            tiles_down(p, col, 1, mode);
        else if (vectors == 2)
            tiles_down(p, col, 2, mode);
        else
            tiles_down(p, col, TILE_VECTORS - 1, mode);
    }
}

static __attribute__((noinline)) void product(Product *p) { tiles(p, 0); }
static __attribute__((noinline)) void int8_product(Product *p) { tiles(p, INT8); }

// For one panel.
static void stream_product(Product *p, bool int8) {
    if (p->out.cols < TILE_COLS)
        (HAS_INT8 && int8 ? int8_product : product)(p);
    else if (HAS_INT8 && int8)
        tiles_down(p, 0, TILE_VECTORS, STREAMED | INT8);
    else
        tiles_down(p, 0, TILE_VECTORS, STREAMED);
}
