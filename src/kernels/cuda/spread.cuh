// Spreads a job over threads, one for each pack of a matrix.
#pragma once

#include "kernels/cuda/device.cuh"

#include <initializer_list>

enum { BLOCK = 256 }; // threads, unless a kernel has a reason

DEVICE int64_t thread_in_grid(void) { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }

static inline Grid grid_of(int64_t threads) { return {ceil_div(threads, BLOCK), 1, BLOCK, 0}; }

// The least that is at least `wanted`, within bounds that are powers of two themselves.
static inline int power_of_two(int64_t wanted, int least, int most) {
    while (least < wanted && least < most) least *= 2;
    return least;
}

// Divides by a multiplication, exactly while the product of the two numbers is below 2^64.
struct Divisor {
    int64_t by;
    uint64_t inverse;
};

struct Quotient {
    int64_t whole, rest;
};

static inline Divisor divisor(int64_t by) { return {by, UINT64_MAX / max64(by, 1)}; }

DEVICE Quotient divide(int64_t number, Divisor d) {
    const int64_t whole = (int64_t)((unsigned __int128)(uint64_t)(number + 1) * d.inverse >> 64);
    return {whole, number - whole * d.by};
}

// Values for a thread: 8 if all the matrices are bf16, or else 4, or else 1, as their layouts allow. The
// number divides `run` too.
static inline int pack_width(std::initializer_list<Matrix> matrices, int64_t run = 0) {
    for (int n = PACK; n >= 4; n /= 2) {
        bool fits = run % n == 0;
        for (const Matrix &m : matrices)
            fits = fits && moves_in_packs(m, n) && (n == 4 || !m.data || m.type == BF16);
        if (fits) return n;
    }
    return 1;
}

// Tells the compiler what packs of N values imply.
template <int N> DEVICE Matrix typed(const Matrix &m) { return N == PACK ? as_type(BF16, m) : m; }

// One of a kernel's forms for packs of 1, 4 and `most` values.
#define FORM(kernel, n, most, ...)                                                                           \
    ((n) == 1 ? kernel<1, __VA_ARGS__> : (n) == 4 ? kernel < (most) < 4 ? 1 : 4,                             \
     __VA_ARGS__ > : kernel<most, __VA_ARGS__>)

template <typename Job> struct Spread {
    Job job;
    int64_t rows;
    Divisor packs;
};

template <int N, typename Job>
static __global__ void __launch_bounds__(BLOCK, 4) each_pack(const Spread<Job> s) {
    const Quotient at = divide(thread_in_grid(), s.packs);
    if (at.whole < s.rows) s.job.template run<N>(at.whole, at.rest * N);
}

// Calls job.run<N>(row, col) for each pack of [rows, cols], where N is n or MOST, whichever is less.
template <int MOST, typename Job> static void spread(Team *team, Job job, int64_t rows, int64_t cols, int n) {
    n = (int)min64(n, MOST);
    launch(team, FORM(each_pack, n, MOST, Job), grid_of(rows * (cols / n)),
           Spread<Job>{job, rows, divisor(cols / n)});
}
