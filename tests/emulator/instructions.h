// The emulator's twin of kernels/cuda/instructions.cuh.
#pragma once

#include "intrinsics.h"

alignas(1024) extern char dynamic_shared[];
inline char *shared_memory() { return dynamic_shared; }

inline float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }

inline uint32_t to_bf16_pair(float low, float high) {
    const auto rounded = [](float x) {
        const uint32_t bits = __float_as_uint(x);
        return isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return rounded(low) | rounded(high) << 16;
}

void mma_16x8x16(float c[4], const uint32_t a[4], uint32_t b0, uint32_t b1, Site = {});
void load_matrices(uint32_t out[4], const void *row, Site = {});
void load_matrices_transposed(uint32_t out[4], const void *row, Site = {});

// The bytes at `to` are poison from the start of a copy until the wait for it.
void copy_async(void *to, const void *from, bool present);
void commit_copies();
void emulator_await_copies(int pending);
template <int PENDING> void await_copies() { emulator_await_copies(PENDING); }
