// Integer types and the few macros that every file uses.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if __FINITE_MATH_ONLY__
#error "-Ofast and -ffast-math would remove the checks for NaN; build without them"
#endif

#define COUNT(array) ((int64_t)(sizeof(array) / sizeof((array)[0])))
#define UNUSED __attribute__((unused))
#define SPECIALISED static inline __attribute__((always_inline)) // for each constant that it is called with
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

// Small functions that CUDA kernels call too.
#ifdef __CUDACC__
#define PORTABLE static inline __host__ __device__
#else
#define PORTABLE static inline
#endif

PORTABLE int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
PORTABLE int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
PORTABLE int64_t clamp64(int64_t x, int64_t low, int64_t high) { return min64(max64(x, low), high); }
PORTABLE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
PORTABLE int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
