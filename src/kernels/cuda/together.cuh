// Sums that threads and blocks make together, in an order that depends only on the grid.
#pragma once

#include "kernels/cuda/spread.cuh"

enum { ACROSS_BYTES = WARP * 16 }; // at the start of shared memory, for `across` and `grid_sum`

// Joins the values of each run of `threads` threads, a power of two. The whole block calls, and all get
// theirs.
template <typename T, typename Join = Plus> DEVICE T across(T value, int threads, Join join = {}) {
    static_assert(sizeof value * WARP <= ACROSS_BYTES, "no room for each warp's value");
    value = across_lanes(value, min(threads, (int)WARP), join);
    if (threads <= WARP) return value;
    T *of_warp = (T *)shared_memory();
    const int warp = (int)threadIdx.x / WARP, warps = threads / WARP;
    if (threadIdx.x % WARP == 0) of_warp[warp] = value;
    __syncthreads();
    value = of_warp[(warp & -warps) | (threadIdx.x & (warps - 1))];
    __syncthreads();
    return across_lanes(value, warps, join);
}

// Thread t is lane t % lanes of slot t / lanes. Slot 0 gets each lane's sum over the slots. The whole block
// calls, with a pack of shared memory for each thread.
template <int N> DEVICE Pack<N> sum_over_slots(Pack<N> pack, int lanes, int slots) {
    if (slots == 1) return pack;
    Pack<N> *packs = (Pack<N> *)shared_memory();
    float *values = (float *)packs;
    packs[threadIdx.x] = pack;
    __syncthreads();
    for (int at = (int)threadIdx.x; at < lanes * N; at += (int)blockDim.x) {
        float sum = 0;
#pragma unroll 8
        for (int slot = 0; slot < slots; slot++) sum += values[slot * lanes * N + at];
        values[at] = sum;
    }
    __syncthreads();
    return packs[threadIdx.x];
}

// Whether this is the last of `blocks` to get here. If so, it sees what the others wrote before they did.
DEVICE bool arrives_last(unsigned *counter, unsigned blocks) {
    bool last = false;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicInc(counter, blocks - 1) == blocks - 1; // which leaves a zero
        __threadfence();
    }
    return __syncthreads_or(last);
}

struct GridSum {
    double *result, *of_block;
    unsigned *counter;
};

// The result goes to scratch memory if it has no other place.
static inline GridSum new_grid_sum(Team *team, double *result, int64_t blocks) {
    double *scratch = (double *)team_scratch_memory(team, 8 * (blocks + 1));
    return {result ? result : scratch, scratch + 1, team_counters(team)};
}

// Every thread of the grid calls.
DEVICE void grid_sum(const GridSum &sum, double value) {
    value = across(value, BLOCK);
    if (threadIdx.x == 0) sum.of_block[blockIdx.x] = value;
    if (!arrives_last(sum.counter, gridDim.x)) return;
    value = 0;
    for (unsigned block = threadIdx.x; block < gridDim.x; block += BLOCK) value += sum.of_block[block];
    value = across(value, BLOCK);
    if (threadIdx.x == 0) *sum.result = value;
}

// For a kernel whose threads stride over `items`: no more blocks than can run at once.
static inline Grid striding_grid(const Team *team, int64_t items) {
    return {clamp64(ceil_div(items, BLOCK), 1, 4 * team_gpu(team)->multiprocessors), 1, BLOCK, ACROSS_BYTES};
}
