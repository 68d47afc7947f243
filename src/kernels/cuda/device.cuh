// What all CUDA kernels share: loads and stores of either type, sums over a warp or a block, and the
// formulas.
#pragma once

#include "kernels/cuda/launch.cuh"

#define DEVICE static __device__ __forceinline__

enum { WARP = 32, PACK = 8 }; // threads; values that a thread moves at once

#define ALL_LANES 0xffffffffu

#ifdef __CUDACC__
#include "kernels/cuda/instructions.cuh"
#endif

typedef float real;
typedef uint32_t integer;
#define FORMULA DEVICE
DEVICE float real_exp2(float x) { return fast_exp2(x); }
DEVICE float real_sqrt(float x) { return sqrtf(x); }
DEVICE float real_copysign(float x, float sign) { return copysignf(x, sign); }
#include "kernels/formulas.h"

DEVICE float low_half(uint32_t pair) { return __uint_as_float(pair << 16); }
DEVICE float high_half(uint32_t pair) { return __uint_as_float(pair & 0xffff0000u); }

DEVICE float load_one(const Matrix &m, int64_t row, int64_t col) {
    const int64_t at = row * m.stride + col;
    return m.type == F32 ? ((const float *)m.data)[at] : low_half(((const uint16_t *)m.data)[at]);
}

DEVICE void store_one(const Matrix &m, int64_t row, int64_t col, float value) {
    const int64_t at = row * m.stride + col;
    if (m.accumulate) value += load_one(m, row, col);
    if (m.type == F32)
        ((float *)m.data)[at] = value;
    else
        ((uint16_t *)m.data)[at] = (uint16_t)to_bf16_pair(value, 0);
}

// N neighbouring values of a row. N is 1, or else the matrix must pass `moves_in_packs`.
template <int N> struct Pack { float at[N]; };

// Whether every row starts on a multiple of n values and holds a whole number of them. True if it is absent.
static inline bool moves_in_packs(Matrix m, int n) {
    return !m.data || ((uintptr_t)m.data % min64(16, n * type_size(m.type)) == 0 && m.stride % n == 0 &&
                       m.cols % n == 0);
}

template <int WORDS> struct alignas(WORDS < 4 ? 4 * WORDS : 16) Words { uint32_t at[WORDS]; };

template <int N> DEVICE Pack<N> load(const Matrix &m, int64_t row, int64_t col) {
    Pack<N> pack;
    const int64_t at = row * m.stride + col;
    if constexpr (N == 1) {
        pack.at[0] = load_one(m, row, col);
    } else if (m.type == F32) {
        const Words<N> words = *(const Words<N> *)((const float *)m.data + at);
#pragma unroll
        for (int i = 0; i < N; i++) pack.at[i] = __uint_as_float(words.at[i]);
    } else {
        const Words<N / 2> words = *(const Words<N / 2> *)((const uint16_t *)m.data + at);
#pragma unroll
        for (int i = 0; i < N; i++)
            pack.at[i] = i % 2 ? high_half(words.at[i / 2]) : low_half(words.at[i / 2]);
    }
    return pack;
}

template <int N> DEVICE void store(const Matrix &m, int64_t row, int64_t col, Pack<N> pack) {
    const int64_t at = row * m.stride + col;
    if constexpr (N == 1) {
        store_one(m, row, col, pack.at[0]);
    } else {
        if (m.accumulate) {
            const Pack<N> old = load<N>(m, row, col);
#pragma unroll
            for (int i = 0; i < N; i++) pack.at[i] += old.at[i];
        }
        if (m.type == F32) {
            Words<N> words;
#pragma unroll
            for (int i = 0; i < N; i++) words.at[i] = __float_as_uint(pack.at[i]);
            *(Words<N> *)((float *)m.data + at) = words;
        } else {
            Words<N / 2> words;
#pragma unroll
            for (int i = 0; i < N / 2; i++) words.at[i] = to_bf16_pair(pack.at[2 * i], pack.at[2 * i + 1]);
            *(Words<N / 2> *)((uint16_t *)m.data + at) = words;
        }
    }
}

// Over each run of `lanes` threads of a warp, a power of two. All of them get the result.
template <typename T> DEVICE T warp_sum(T value, int lanes = WARP) {
    for (int step = lanes / 2; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

DEVICE float warp_max(float value, int lanes = WARP) {
    for (int step = lanes / 2; step; step /= 2) value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}
