// CUDA's device-side language for a host compiler: qualifiers, vector types and built-in functions.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the names are CUDA's
#define __host__
#define __device__
#define __global__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) EMULATOR_CHECK(condition, "a false assumption")
#ifdef __clang__ // which only analyses this code
#define __shared__ static
#else
#define __shared__ static __attribute__((abi_tag("shared"))) // blocks run one at a time
#endif

#define VECTOR_TYPES(name, T)                                                                                \
    struct alignas(2 * sizeof(T)) name##2 {                                                                  \
        T x, y;                                                                                              \
    };                                                                                                       \
    struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 {                                             \
        T x, y, z, w;                                                                                        \
    };                                                                                                       \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                               \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTOR_TYPES(float, float)
VECTOR_TYPES(double, double)
VECTOR_TYPES(int, int)
VECTOR_TYPES(uint, unsigned)

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;
enum { warpSize = 32 };

[[noreturn]] __attribute__((format(printf, 1, 2))) void emulator_fail(const char *format, ...);
#define EMULATOR_CHECK(condition, ...) ((condition) ? (void)0 : emulator_fail(__VA_ARGS__))

// Where the caller stands, as a default argument.
struct Site {
    const char *file;
    int line;
    Site(const char *file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
};

// The lanes of `mask` meet, each with a record; then `combine` sees all the records, NULL for other lanes.
typedef void Combine(void *const records[warpSize]);
void emulator_meet(unsigned mask, Combine *combine, void *record, Site);
int emulator_barrier(int predicate, Site); // returns how many threads' predicates hold
uint64_t emulator_shuffle(unsigned mask, uint64_t value, int lane, Site);
unsigned emulator_match(unsigned mask, uint64_t value, uint64_t sought, Site); // the lanes with that value
int emulator_lane();
void __nanosleep(unsigned);

template <typename To, typename From> inline To same_bits(From from) {
    To to = 0;
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

inline void __syncthreads(Site site = {}) { emulator_barrier(0, site); }
inline int __syncthreads_count(int predicate, Site site = {}) { return emulator_barrier(predicate, site); }
inline int __syncthreads_or(int predicate, Site site = {}) { return emulator_barrier(predicate, site) != 0; }
inline int __syncthreads_and(int predicate, Site site = {}) { return !emulator_barrier(!predicate, site); }
inline void __syncwarp(unsigned mask = ~0u, Site site = {}) { emulator_meet(mask, nullptr, &mask, site); }
inline void __threadfence() {}
inline void __threadfence_block() {}
[[noreturn]] inline void __trap() { emulator_fail("trap"); }

template <typename T> T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize, Site site = {}) {
    static_assert(sizeof value <= 8, "a shuffle moves one number");
    const int from = (emulator_lane() & -width) | (lane & (width - 1));
    return same_bits<T>(emulator_shuffle(mask, same_bits<uint64_t>(value), from, site));
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize, Site site = {}) {
    const int lane = emulator_lane(), from = lane ^ bits;
    return __shfl_sync(mask, value, from > (lane | (width - 1)) ? lane : from, warpSize, site);
}

template <typename T> T __shfl_up_sync(unsigned mask, T value, int by, int width = warpSize, Site site = {}) {
    const int lane = emulator_lane();
    return __shfl_sync(mask, value, lane % width < by ? lane : lane - by, width, site);
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, int by, int width = warpSize, Site site = {}) {
    const int lane = emulator_lane();
    return __shfl_sync(mask, value, lane % width + by >= width ? lane : lane + by, width, site);
}

inline unsigned __ballot_sync(unsigned mask, int predicate, Site site = {}) {
    return emulator_match(mask, predicate != 0, 1, site);
}
inline int __any_sync(unsigned mask, int holds, Site site = {}) {
    return __ballot_sync(mask, holds, site) != 0;
}
inline int __all_sync(unsigned mask, int holds, Site site = {}) { return !__ballot_sync(mask, !holds, site); }

template <typename T> unsigned __match_any_sync(unsigned mask, T value, Site site = {}) {
    return emulator_match(mask, same_bits<uint64_t>(value), same_bits<uint64_t>(value), site);
}

#define MIN_AND_MAX(T, A, B)                                                                                 \
    inline T min(A a, B b) { return (T)a < (T)b ? a : b; }                                                   \
    inline T max(A a, B b) { return (T)a > (T)b ? a : b; }
MIN_AND_MAX(int, int, int)
MIN_AND_MAX(unsigned, unsigned, unsigned)
MIN_AND_MAX(unsigned, unsigned, int)
MIN_AND_MAX(unsigned, int, unsigned)
MIN_AND_MAX(long, long, long)
MIN_AND_MAX(unsigned long, unsigned long, unsigned long)
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }

#define WARP_REDUCTION(name, expression)                                                                     \
    template <typename T> T name(unsigned mask, T value, Site site = {}) {                                   \
        Combine *combine = [](void *const records[]) {                                                       \
            T a = 0;                                                                                         \
            for (int lane = 0, seen = 0; lane < warpSize; lane++)                                            \
                if (const T *b = (T *)records[lane]) a = seen++ ? expression : *b;                           \
            for (int lane = 0; lane < warpSize; lane++)                                                      \
                if (records[lane]) *(T *)records[lane] = a;                                                  \
        };                                                                                                   \
        emulator_meet(mask, combine, &value, site);                                                          \
        return value;                                                                                        \
    }
WARP_REDUCTION(__reduce_add_sync, a + *b)
WARP_REDUCTION(__reduce_or_sync, a | *b)
WARP_REDUCTION(__reduce_min_sync, min(a, *b))
WARP_REDUCTION(__reduce_max_sync, max(a, *b))

#define ATOMIC(name, expression)                                                                             \
    template <typename T> T name(T *at, decltype(T()) value) {                                               \
        const T old = *at;                                                                                   \
        *at = expression;                                                                                    \
        return old;                                                                                          \
    }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicExch, value)
ATOMIC(atomicMin, old < value ? old : value)
ATOMIC(atomicMax, old > value ? old : value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicAnd, old &value)
ATOMIC(atomicInc, old >= value ? 0 : old + 1)
template <typename T> T atomicCAS(T *at, T sought, T value) {
    return atomicExch(at, *at == sought ? value : *at);
}

template <typename T> T __ldg(const T *at) { return *at; }
template <typename T> T __ldcg(const T *at) { return *at; }
template <typename T> T __ldcs(const T *at) { return *at; }
template <typename T> void __stcg(T *at, T value) { *at = value; }
template <typename T> void __stcs(T *at, T value) { *at = value; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(uint64_t x) { return __builtin_popcountll(x); }
inline int __ffs(unsigned x) { return __builtin_ffs((int)x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (uint64_t)a * b >> 32; }
inline float __uint_as_float(unsigned x) { return same_bits<float>(x); }
inline float __int_as_float(int x) { return same_bits<float>(x); }
inline unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
inline int __float_as_int(float x) { return same_bits<int>(x); }
inline int __float2int_rn(float x) { return (int)lrintf(x); }

// glibc declares some of these names for itself.
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __sincosf sincosf
#define fmaf(a, b, c) ((float)((double)(float)(a) * (float)(b) + (float)(c))) // the product is exact; no call
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline void sincospi(double x, double *s, double *c) { sincos(M_PI * remainder(x, 2), s, c); }
inline void sincospif(float x, float *s, float *c) { sincosf((float)(M_PI * remainder(x, 2)), s, c); }
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
