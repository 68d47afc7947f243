// Copies matrices into the word layouts that the register tile reads, rounding to the operand type.
#pragma once

#include "kernels/cpu/target/vector.h"

INLINE int64_t words_for(int64_t operands) { return (operands + DEPTH - 1) / DEPTH; }

// The next LANES words along a row.
INLINE uvec load_words(Row row, int64_t col, int64_t count) {
    if (OPERAND == F32) return (uvec)load(row, col, count);
    if (row.type == BF16 && count >= 2 * LANES) return uvec_at(row.data + 2 * col);
    return pair_along(load(row, col, count),
                      count > LANES ? load(row, col + LANES, count - LANES) : splat(0));
}

// Words that pair a row with the next one.
INLINE uvec words_across(const vec rows[DEPTH]) {
    return OPERAND == F32 ? (uvec)rows[0] : pair_rows(rows[0], rows[DEPTH - 1]);
}

// out[row][word along the row]. Writes whole vectors, so up to LANES - 1 words past each row.
static void pack_rows(word *out, int64_t stride, Matrix in) {
    for (int64_t r = 0; r < in.rows; r++) {
        Row row = row_of(in, r);
        for (int64_t c = 0; c < in.cols; c += DEPTH * LANES) {
            prefetch_below(row, c, &in);
            uvec_at(out + r * stride + c / DEPTH) = load_words(row, c, in.cols - c);
        }
    }
}

// out[panel][word down the column][column in the panel], for panels of `width` columns. Writes whole vectors.
static void pack_columns(word *out, int64_t width, int64_t panel_words, Matrix in) {
    for (int64_t r = 0; r < in.rows; r += DEPTH) {
        Row top = row_of(in, r), bottom = row_of(in, min64(r + DEPTH, in.rows) - 1);
        bool paired = r + DEPTH <= in.rows;
        word *panel = out + r / DEPTH * width;
        int64_t at = 0;
        FOR_LANES (c, count, in.cols) {
            prefetch_below(top, c, &in);
            if (DEPTH == 2) prefetch_below(bottom, c, &in);
            vec rows[2] = {load(top, c, count), DEPTH == 2 && paired ? load(bottom, c, count) : splat(0)};
            uvec_at(panel + at) = words_across(rows);
            at += LANES;
            if (at >= width) {
                at = 0;
                panel += panel_words;
            }
        }
    }
}

// out[word along the row][row], with rows of zeros up to a whole vector.
static void pack_transposed(word *out, int64_t stride, Matrix in) {
    for (int64_t r = 0; r < in.rows; r += LANES)
        for (int64_t c = 0; c < in.cols; c += DEPTH * LANES) {
            vec block[LANES];
            UNROLL for (int i = 0; i < LANES; i++) block[i] =
                r + i < in.rows ? (vec)load_words(row_of(in, r + i), c, in.cols - c) : splat(0);
            transpose(block);
            UNROLL for (int i = 0; i < LANES; i++) if (c + i * DEPTH < in.cols)
                vec_at(out + (c / DEPTH + i) * stride + r) = block[i];
        }
}

// out[r][c] = scale[r] in[c][r]. Reads whole vectors of `in` and `scale`.
static void unpack_transposed(Matrix out, const float *in, int64_t stride, const float *scale) {
    for (int64_t r = 0; r < out.rows; r += LANES)
        FOR_LANES (c, count, out.cols) {
            vec block[LANES];
            UNROLL for (int i = 0; i < LANES; i++) block[i] =
                i < count ? vec_at(in + (c + i) * stride + r) * vec_at(scale + r) : splat(0);
            transpose(block);
            for (int i = 0; i < LANES && r + i < out.rows; i++) store(row_of(out, r + i), c, count, block[i]);
        }
}

// Carves aligned pieces off a block of scratch. With no block it only measures.
typedef struct {
    char *block;
    int64_t used;
} Carver;

static void *carve(Carver *carver, int64_t words) {
    void *piece = carver->block ? carver->block + carver->used : NULL;
    carver->used += 4 * round_up(words + LANES, 16); // a spare vector, for the packers' overrun
    return piece;
}
