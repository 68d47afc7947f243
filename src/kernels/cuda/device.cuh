// What all CUDA kernels share: loads and stores of either type, sums over a warp, and the formulas.
#pragma once

#include "kernels/cuda/launch.cuh"

#define METHOD __device__ __forceinline__
#define DEVICE static METHOD
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

enum { WARP = 32, PACK = 8 }; // threads; the most values that a thread moves at once

#define ALL_LANES 0xffffffffu

#ifdef __CUDACC__
#include "kernels/cuda/instructions.cuh"
#endif

#include "kernels/cuda/words.cuh"

typedef float real;
typedef uint32_t integer;
#define FORMULA DEVICE
DEVICE float real_exp2(float x) { return fast_exp2(x); }
DEVICE float real_reciprocal(float x) { return __fdividef(1, x); }
DEVICE float real_sqrt(float x) { return sqrtf(x); }
DEVICE float real_copysign(float x, float sign) { return copysignf(x, sign); }
#include "kernels/formulas.h"

DEVICE float low_half(uint32_t pair) { return __uint_as_float(pair << 16); }
DEVICE float high_half(uint32_t pair) { return __uint_as_float(pair & 0xffff0000u); }

// N neighbouring values of a row. To be loaded or stored, N is 1; or 4 or 8, of a matrix in global memory
// that passes `moves_in_packs`.
template <int N> struct alignas(N % 4 ? 4 : 16) Pack { float at[N]; };

template <int N> DEVICE Pack<N> operator+(Pack<N> a, const Pack<N> &b) {
    UNROLLED (i, N) a.at[i] += b.at[i];
    return a;
}

template <int N> DEVICE Pack<N> operator*(Pack<N> a, const Pack<N> &b) {
    UNROLLED (i, N) a.at[i] *= b.at[i];
    return a;
}

template <int N> DEVICE Pack<N> operator*(float factor, Pack<N> a) {
    UNROLLED (i, N) a.at[i] *= factor;
    return a;
}

template <int N> DEVICE Pack<N> operator-(Pack<N> a, float shift) {
    UNROLLED (i, N) a.at[i] -= shift;
    return a;
}

template <int N> DEVICE float total(const Pack<N> &a) {
    float sum = a.at[0];
    UNROLLED (i, N - 1) sum += a.at[i + 1];
    return sum;
}

// Whether every row starts on a multiple of n values and holds a whole number of them. True if it is absent.
static inline bool moves_in_packs(Matrix m, int n) {
    return !m.data || ((uintptr_t)m.data % min64(16, n * type_size(m.type)) == 0 && m.stride % n == 0 &&
                       m.cols % n == 0);
}

// For a matrix whose type is known, so that the compiler knows it too.
DEVICE Matrix as_type(Type type, Matrix m) {
    m.type = type;
    return m;
}

DEVICE Matrix as_floats(Matrix m) { return as_type(F32, m); }

// A load that may be in flight: a thread waits only when it asks for the values. So a kernel fetches all that
// it can before it uses any.
template <int N> struct Fetched {
    uint32_t words[N];
    Type type;

    METHOD Pack<N> values() const {
        Pack<N> pack;
        UNROLLED (i, N) {
            const float half = i % 2 ? high_half(words[i / 2]) : low_half(words[i / 2]);
            pack.at[i] = type == F32 ? __uint_as_float(words[i]) : half;
        }
        return pack;
    }
};

// Zeros, unless `present`.
template <int N> DEVICE Fetched<N> fetch(const Matrix &m, int64_t row, int64_t col, bool present = true) {
    Fetched<N> fetched = {{}, m.type};
    const void *from = matrix_at(m, row, col);
    if constexpr (N == 1) {
        if (present) fetched.words[0] = m.type == F32 ? *(const uint32_t *)from : *(const uint16_t *)from;
    } else {
        load_words(fetched.words, from, N == PACK || m.type == F32, present);
        if constexpr (N == PACK)
            load_words(fetched.words + 4, (const char *)from + 16, true, present && m.type == F32);
    }
    return fetched;
}

// What a store is to be added to.
template <int N> DEVICE Fetched<N> fetch_earlier(const Matrix &m, int64_t row, int64_t col) {
    return fetch<N>(m, row, col, m.accumulate);
}

template <int N> DEVICE Pack<N> load(const Matrix &m, int64_t row, int64_t col, bool present = true) {
    return fetch<N>(m, row, col, present).values();
}

template <int N> DEVICE void overwrite(const Matrix &m, int64_t row, int64_t col, const Pack<N> &pack) {
    const int64_t at = row * m.stride + col;
    [[maybe_unused]] uint32_t words[N];
    if constexpr (N == 1) {
        if (m.type == F32)
            ((uint32_t *)m.data)[at] = __float_as_uint(pack.at[0]); // as the type that fetch reads
        else
            ((uint16_t *)m.data)[at] = (uint16_t)to_bf16_pair(pack.at[0], 0);
    } else if (m.type == F32) {
        UNROLLED (i, N) words[i] = __float_as_uint(pack.at[i]);
        UNROLLED (i, N / 4) store_words((float *)m.data + at + 4 * i, words + 4 * i, true);
    } else {
        UNROLLED (i, N / 2) words[i] = to_bf16_pair(pack.at[2 * i], pack.at[2 * i + 1]);
        store_words((uint16_t *)m.data + at, words, N == PACK);
    }
}

template <int N> DEVICE void store(const Matrix &m, int64_t row, int64_t col, Pack<N> pack) {
    if (m.accumulate) pack = pack + load<N>(m, row, col);
    overwrite(m, row, col, pack);
}

DEVICE float load_one(const Matrix &m, int64_t row, int64_t col) { return load<1>(m, row, col).at[0]; }
DEVICE void store_one(const Matrix &m, int64_t row, int64_t col, float value) {
    store<1>(m, row, col, {{value}});
}

struct Plus {
    template <typename T> METHOD T operator()(const T &a, const T &b) const { return a + b; }
};

struct Larger {
    METHOD float operator()(float a, float b) const { return fmaxf(a, b); }
};

template <typename T> DEVICE T exchange(T value, int step) { return __shfl_xor_sync(ALL_LANES, value, step); }

template <int N> DEVICE Pack<N> exchange(Pack<N> pack, int step) {
    UNROLLED (i, N) pack.at[i] = exchange(pack.at[i], step);
    return pack;
}

// Over each run of `lanes` threads of a warp, a power of two. All of them get the result.
template <typename T, typename Join = Plus> DEVICE T across_lanes(T value, int lanes, Join join = {}) {
    for (int step = lanes / 2; step; step /= 2) value = join(value, exchange(value, step));
    return value;
}

template <typename T> DEVICE T warp_sum(T value, int lanes = WARP) { return across_lanes(value, lanes); }
DEVICE float warp_max(float value, int lanes = WARP) { return across_lanes(value, lanes, Larger{}); }
