// The vector layer: the only code that differs between instruction sets.
//
// A `vec` holds LANES floats. Products work on 32-bit words, each holding DEPTH operands that are neighbours
// along the summed axis: two bf16, or one float. `count` is how many elements remain; lanes past it are
// read as zero and never written.
#pragma once

#include "kernels/kernels.h"

#include <math.h>
#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
enum { LANES = 16, TILE_VECTORS = 4 };
#elif defined(__AVX2__)
#include <immintrin.h>
enum { LANES = 8, TILE_VECTORS = 2 };
#elif defined(__aarch64__)
enum { LANES = 4, TILE_VECTORS = 4 };
#else
enum { LANES = 4, TILE_VECTORS = 2 };
#endif
enum { DEPTH = OPERAND == BF16 ? 2 : 1 }; // NOLINT(misc-redundant-expression): each build sets OPERAND
enum { DOUBLES = LANES / 2, CACHE_LINE = 64 };

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define UNROLL_SOME _Pragma("GCC unroll 4")

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef uint16_t hvec __attribute__((vector_size(2 * LANES)));
typedef double dvec __attribute__((vector_size(4 * LANES)));
typedef float fvec __attribute__((vector_size(2 * LANES))); // as many floats as a dvec has doubles
typedef uint32_t __attribute__((may_alias)) word;

// The whole vector at an address of any type and alignment, to read or to assign.
#define UNALIGNED(type, address)                                                                             \
    (((struct __attribute__((packed, may_alias)) { type value; } *)(address))->value)
#define vec_at(address) UNALIGNED(vec, address)
#define uvec_at(address) UNALIGNED(uvec, address)
#define hvec_at(address) UNALIGNED(hvec, address)
#define dvec_at(address) UNALIGNED(dvec, address)

INLINE dvec load_doubles(const float *from) { return __builtin_convertvector(UNALIGNED(fvec, from), dvec); }
INLINE void store_doubles(float *to, dvec x) { UNALIGNED(fvec, to) = __builtin_convertvector(x, fvec); }

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec select_lanes(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }
INLINE uvec round_to_high_half(vec x) { return (uvec)x + 0x7fff + ((uvec)x >> 16 & 1); }

INLINE ivec lane_numbers(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (ivec)uvec_at(numbers);
}

#if defined(__AVX512F__)
INLINE __mmask16 first_lanes(int64_t count) { return (__mmask16)((1u << count) - 1); }
INLINE vec load_some(const void *from, int64_t count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}
INLINE void store_some(void *to, vec x, int64_t count) { _mm512_mask_storeu_ps(to, first_lanes(count), x); }
INLINE hvec load_some_halves(const void *from, int64_t count) {
    return (hvec)_mm256_maskz_loadu_epi16(first_lanes(count), from);
}
INLINE void store_some_halves(void *to, hvec x, int64_t count) {
    _mm256_mask_storeu_epi16(to, first_lanes(count), (__m256i)x);
}
#else
static vec load_some(const void *from, int64_t count) {
    vec x = {0};
    memcpy(&x, from, 4 * count);
    return x;
}
static void store_some(void *to, vec x, int64_t count) { memcpy(to, &x, 4 * count); }
static hvec load_some_halves(const void *from, int64_t count) {
    hvec x = {0};
    memcpy(&x, from, 2 * count);
    return x;
}
static void store_some_halves(void *to, hvec x, int64_t count) { memcpy(to, &x, 2 * count); }
#endif

// zip(a, b, 0) = a0 b0 a1 b1 ...; zip(a, b, 1) goes on from the middle. scale_by(x, n) = x 2^n for whole n.
#if defined(__AVX512F__)
INLINE vec widen(hvec x) { return (vec)((uvec)_mm512_cvtepu16_epi32((__m256i)x) << 16); }
INLINE vec vec_max(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec real_sqrt(vec x) { return _mm512_sqrt_ps(x); }
INLINE float lane_sum(vec x) { return _mm512_reduce_add_ps(x); }
INLINE vec zip(vec a, vec b, int half) {
    return _mm512_permutex2var_ps(a, (__m512i)((lane_numbers() >> 1) + (lane_numbers() & 1) * 16 + 8 * half),
                                  b);
}
#elif defined(__AVX2__)
INLINE vec widen(hvec x) { return (vec)((uvec)_mm256_cvtepu16_epi32((__m128i)x) << 16); }
INLINE vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec real_sqrt(vec x) { return _mm256_sqrt_ps(x); }
INLINE float lane_sum(vec x) {
    __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1),
           two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}
INLINE vec zip(vec a, vec b, int half) {
    vec low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    return half ? _mm256_permute2f128_ps(low, high, 0x31) : _mm256_permute2f128_ps(low, high, 0x20);
}
#else
INLINE vec widen(hvec x) { return (vec)(__builtin_convertvector(x, uvec) << 16); }
INLINE vec vec_max(vec a, vec b) { return select_lanes(a > b, a, b); }
INLINE vec real_sqrt(vec x) { return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
INLINE float lane_sum(vec x) { return (x[0] + x[2]) + (x[1] + x[3]); }
INLINE vec zip(vec a, vec b, int half) {
    return (vec){a[2 * half], b[2 * half], a[2 * half + 1], b[2 * half + 1]};
}
#endif

// Whole part and remainder in [-1/2, 1/2]; x 2^whole. Anything below -127 gives exactly 0.
#if defined(__AVX512F__)
INLINE vec split_whole(vec *x) {
    vec whole = _mm512_roundscale_ps(*x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    *x -= whole;
    return whole;
}
INLINE vec scale_by(vec x, vec whole) { return _mm512_scalef_ps(x, whole); }
#else
// Adding 1.5 x 2^23 rounds, and leaves the integer in the low bits.
INLINE vec split_whole(vec *x) {
    *x = -vec_max(splat(-128), -vec_max(splat(-127), *x));
    vec shifted = *x + 0x1.8p23f;
    *x -= shifted - 0x1.8p23f;
    return shifted;
}
INLINE vec scale_by(vec x, vec shifted) { return x * (vec)(((uvec)shifted + 127) << 23); }
#endif

// narrow: to bf16. pair_rows: words of (a[i], b[i]). pair_along: words of neighbours in (a | b).
#if defined(__AVX512BF16__)
INLINE hvec narrow(vec x) { return (hvec)_mm512_cvtneps_pbh(x); }
INLINE uvec pair_along(vec a, vec b) { return (uvec)_mm512_cvtne2ps_pbh(b, a); }
INLINE uvec pair_rows(vec a, vec b) {
    return (uvec)_mm512_permutexvar_epi16((__m512i)(lane_numbers() * 0x10001 + 0x100000),
                                          (__m512i)pair_along(a, b));
}
INLINE vec dot(vec sum, uvec a, uvec b) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }
#else
INLINE hvec narrow(vec x) { return __builtin_convertvector(round_to_high_half(x) >> 16, hvec); }
INLINE uvec pair_along(vec a, vec b) {
    hvec halves[2] = {narrow(a), narrow(b)};
    return uvec_at(halves);
}
INLINE uvec pair_rows(vec a, vec b) {
    return round_to_high_half(a) >> 16 | (round_to_high_half(b) & 0xffff0000);
}
INLINE vec dot(vec sum, uvec a, uvec b) {
    if (OPERAND == F32) return sum + (vec)a * (vec)b;
    return sum + (vec)(a << 16) * (vec)(b << 16) + (vec)(a & 0xffff0000) * (vec)(b & 0xffff0000);
}
#endif

// Minimax polynomials: 2e-9 relative error, or 3e-6 where results are rounded to bf16 anyway.
INLINE vec real_exp2(vec x) {
    vec whole = split_whole(&x);
    if (DEPTH == 2)
        return scale_by(
            1.0f + x * (0.693124193f + x * (0.240240986f + x * (0.0559064262f + x * 0.00958285322f))), whole);
    vec high = 0.00961843736f + x * (0.00133988746f + x * 0.000153533621f);
    return scale_by(1.0f + x * (0.693147203f + x * (0.240226479f + x * (0.0555033247f + x * high))), whole);
}

INLINE vec real_reciprocal(vec x) { return 1.0f / x; }

INLINE vec real_copysign(vec size, vec sign) {
    return (vec)(((uvec)size & 0x7fffffff) | ((uvec)sign & 0x80000000));
}

INLINE float lane_max(vec x) {
    UNROLL for (int width = LANES; width > 1; width /= 2) x = vec_max(zip(x, x, 0), zip(x, x, 1));
    return x[0];
}

INLINE void transpose(vec rows[LANES]) {
    UNROLL for (int width = LANES; width > 1; width /= 2) {
        vec next[LANES];
        UNROLL for (int i = 0; i < LANES; i++) next[i] = zip(rows[i / 2], rows[i / 2 + LANES / 2], i % 2);
        UNROLL for (int i = 0; i < LANES; i++) rows[i] = next[i];
    }
}

// Lane i of the result is the sum of the lanes of rows[i], which are used up.
INLINE vec lane_sums(vec rows[LANES]) {
    UNROLL for (int half = LANES / 2; half > 0; half /= 2) UNROLL for (int i = 0; i < half; i++) rows[i] =
        zip(rows[i], rows[i + half], 0) + zip(rows[i], rows[i + half], 1);
    return rows[0];
}

typedef vec real;
typedef uvec integer;
#define FORMULA INLINE
#include "kernels/formulas.h"

// One row of a Matrix.
typedef struct {
    char *data;
    Type type;
    bool accumulate;
} Row;

INLINE Row row_at(Matrix m, int64_t row, int64_t col) {
    return (Row){matrix_at(m, row, col), m.type, m.accumulate};
}
INLINE Row row_of(Matrix m, int64_t row) { return row_at(m, row, 0); }
INLINE Row floats(const float *data) { return (Row){(char *)data, F32, false}; }
INLINE Row adding(Row row) { return (Row){row.data, row.type, true}; }

INLINE vec load(Row row, int64_t col, int64_t count) {
    if (row.type == F32)
        return count >= LANES ? vec_at(row.data + 4 * col) : load_some(row.data + 4 * col, count);
    return widen(count >= LANES ? hvec_at(row.data + 2 * col) : load_some_halves(row.data + 2 * col, count));
}

INLINE void store(Row row, int64_t col, int64_t count, vec x) {
    if (row.accumulate) x += load(row, col, count);
    if (row.type == F32 && count >= LANES)
        vec_at(row.data + 4 * col) = x;
    else if (row.type == F32)
        store_some(row.data + 4 * col, x, count);
    else if (count >= LANES)
        hvec_at(row.data + 2 * col) = narrow(x);
    else
        store_some_halves(row.data + 2 * col, narrow(x), count);
}

// Starts to fetch a row from memory. The processor cannot foresee short runs that lie far apart.
INLINE void prefetch_row(Matrix m, int64_t row) {
    const char *data = matrix_at(m, row, 0);
    for (int64_t at = 0; at < m.cols * type_size(m.type); at += CACHE_LINE)
        __builtin_prefetch(data + at, 0, 2);
}

// The same, spread over a loop: one line of a row that comes a little later.
INLINE void prefetch_below(Row row, int64_t col, const Matrix *in) {
    enum { ROWS_AHEAD = 8 };
    __builtin_prefetch(row.data + (ROWS_AHEAD * in->stride + col) * type_size(in->type));
}

INLINE float value_at(Row row, int64_t col) { return load(row, col, 1)[0]; }

// Steps `col` through 0..cols-1 a vector at a time, with `count` elements remaining.
#define FOR_LANES(col, count, cols)                                                                          \
    for (int64_t col = 0, (count) = (cols); (count) > 0; (col) += LANES, (count) -= LANES)
