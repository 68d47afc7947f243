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

// A warp group's products are made only when they are waited for.
bool emulator_has_group_products();
#define GROUP_PRODUCTS emulator_has_group_products()

inline uint32_t shared_address(const void *pointer) {
    return 1024 + (uint32_t)((const char *)pointer - dynamic_shared);
}
inline void publish_to_products() {}
inline void open_products() {}
template <typename T> void pin(T &) {}

struct GroupProduct {
    float (*c)[4];
    int columns;
    bool add;
    const uint32_t *a_registers; // then b is transposed, and there is no descriptor of a
    uint64_t a, b;
};

void emulator_start_product(GroupProduct, Site);
void commit_products(Site = {});
void await_products(Site = {});

template <bool ADD> void group_dots(float c[8][4], uint64_t a, uint64_t b, Site site = {}) {
    emulator_start_product({c, 64, ADD, nullptr, a, b}, site);
}

template <int N> void group_mma(float c[][4], const uint32_t a[4], uint64_t b, Site site = {}) {
    emulator_start_product({c, N, true, a, 0, b}, site);
}
