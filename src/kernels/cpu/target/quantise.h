// Packs matrices as block-scaled int8, for processors with VNNI.
//
// Each row of a and each column of b is cut into blocks of 128 along the summed axis. A block is 32 words of
// four bytes, then its scale, then an offset. The instruction takes a unsigned, so a's bytes have 128 added,
// and b's offset is -128 times the sum of its bytes.
#pragma once

#include "kernels/cpu/target/vector.h"

enum {
    COARSE_STEPS = 32,
    COARSE_DEPTH = 4 * COARSE_STEPS,
    SCALE_WORD = COARSE_STEPS,
    OFFSET_WORD,
    COARSE_WORDS
};

#if defined(__AVX512VNNI__)
#define HAS_INT8 true

INLINE ivec dot_bytes(ivec sum, uvec a, uvec b) {
    return (ivec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

// On the bits, so that a NaN is the largest and reaches the result through the scale.
INLINE uvec larger_size(uvec most, vec x) {
    return (uvec)_mm512_max_epu32((__m512i)most, (__m512i)((uvec)x & 0x7fffffff));
}
INLINE vec to_byte_range(uvec most) { return 127 / vec_max((vec)most, splat(1e-30f)); }

// Each 16 bytes hold four values of each vector.
INLINE __m512i round_to_bytes(const vec x[4], vec factor) {
    __m512i whole[4];
    UNROLL for (int i = 0; i < 4; i++) whole[i] = _mm512_cvtps_epi32(x[i] * factor);
    return _mm512_packs_epi16(_mm512_packs_epi32(whole[0], whole[1]), _mm512_packs_epi32(whole[2], whole[3]));
}

// The block of a row from `col` on. Returns its scale.
INLINE float quantise_block(uvec words[2], Row row, int64_t col, int64_t count) {
    vec x[COARSE_DEPTH / LANES];
    uvec most = {0};
    UNROLL for (int i = 0; i < COARSE_DEPTH / LANES; i++) {
        x[i] = count > i * LANES ? load(row, col + i * LANES, count - i * LANES) : splat(0);
        most = larger_size(most, x[i]);
    }
    most = _mm512_reduce_max_epu32((__m512i)most) + (uvec){0};
    const ivec order = (lane_numbers() & 3) * 4 + (lane_numbers() >> 2);
    UNROLL for (int i = 0; i < 2; i++) words[i] =
        (uvec)_mm512_permutexvar_epi32((__m512i)order, round_to_bytes(x + 4 * i, to_byte_range(most)));
    return ((vec)most)[0] * (1.0f / 127);
}

static void quantise_rows(word *out, int64_t stride, Matrix in) {
    for (int64_t r = 0; r < in.rows; r++) {
        word *block = out + r * stride;
        if (r + 4 < in.rows) prefetch_row(in, r + 4);
        for (int64_t c = 0; c < in.cols; c += COARSE_DEPTH, block += COARSE_WORDS) {
            uvec words[2];
            UNALIGNED(float, block + SCALE_WORD) = quantise_block(words, row_of(in, r), c, in.cols - c);
            UNROLL for (int i = 0; i < 2; i++) uvec_at(block + i * LANES) = words[i] ^ 0x80808080;
        }
    }
}

static void quantise_transposed(word *out, int64_t stride, Matrix in) {
    for (int64_t c = 0; c < in.cols; c += COARSE_DEPTH, out += COARSE_WORDS * stride) {
        vec halves[2][LANES], scales = {0};
        ivec sums = {0};
        for (int r = 0; r < LANES; r++) {
            uvec words[2] = {{0}};
            if (r < in.rows) scales[r] = quantise_block(words, row_of(in, r), c, in.cols - c);
            UNROLL for (int i = 0; i < 2; i++) halves[i][r] = (vec)words[i];
        }
        for (int i = 0; i < 2; i++) {
            transpose(halves[i]);
            UNROLL for (int step = 0; step < LANES; step++) {
                vec_at(out + (i * LANES + step) * stride) = halves[i][step];
                sums = dot_bytes(sums, 0x80808080 + (uvec){0}, (uvec)halves[i][step]);
            }
        }
        vec_at(out + SCALE_WORD * stride) = scales;
        uvec_at(out + OFFSET_WORD * stride) = (uvec)-sums;
    }
}

// One block of up to LANES columns.
INLINE void quantise_down(word *out, int64_t stride, Matrix in, const Type type, uint32_t flip) {
    const __m512i order =
        _mm512_broadcast_i32x4(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    vec x[COARSE_DEPTH + 3];
    uvec most = {0};
    in.type = type;
    UNROLL_SOME for (int64_t r = 0; r < in.rows; r++) {
        __builtin_prefetch((char *)matrix_at(in, r, 0) + 2 * CACHE_LINE, 0, 2);
        most = larger_size(most, x[r] = load(row_of(in, r), 0, in.cols));
    }
    UNROLL for (int i = 0; i < 3; i++) x[in.rows + i] = splat(0);
    const vec factor = to_byte_range(most);
    ivec sums = {0};
    for (int64_t r = 0; r < in.rows; r += 4) {
        const uvec words = (uvec)_mm512_shuffle_epi8(round_to_bytes(x + r, factor), order);
        sums = dot_bytes(sums, 0x80808080 + (uvec){0}, words);
        uvec_at(out + r / 4 * stride) = words ^ flip;
    }
    vec_at(out + SCALE_WORD * stride) = (vec)most * (1.0f / 127);
    uvec_at(out + OFFSET_WORD * stride) = (uvec)-sums;
}

static void quantise_columns(word *out, int64_t width, int64_t panel_words, Matrix in, bool is_a) {
    for (int64_t r = 0; r < in.rows; r += COARSE_DEPTH, out += COARSE_WORDS * width)
        FOR_LANES (c, count, in.cols) {
            const Matrix block = matrix_block(in, r, min64(COARSE_DEPTH, in.rows - r), c, count);
            word *to = out + c / width * panel_words + c % width;
            if (in.type == F32)
                quantise_down(to, width, block, F32, is_a ? 0x80808080 : 0);
            else
                quantise_down(to, width, block, BF16, is_a ? 0x80808080 : 0);
        }
}
#else
#define HAS_INT8 false
#define dot_bytes(sum, a, b) (sum)
#define quantise_rows(...) (void)0
#define quantise_transposed(...) (void)0
#define quantise_columns(...) (void)0
#endif
