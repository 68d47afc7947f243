// Attention's products on the tensor cores: bf16 tiles that are copied a step ahead of their use.
#pragma once

#include "kernels/cuda/attention.cuh"

#include <algorithm>

template <typename T, int N> DEVICE void pin_all(T (&fragments)[N][4]) {
    UNROLLED (j, N)
        UNROLLED (i, 4) pin(fragments[j][i]);
}

// Heads are padded to WIDTH, with VALUES sets of values. A block has BANDS tiles of kept rows, with KEPT sets
// each, and sums OUT columns of each result.
template <int WIDTH, int VALUES_, int OUT_, int BANDS_, int KEPT, bool BIASED_> struct TensorTiles {
    static constexpr int VALUES = VALUES_, OUT = OUT_, BANDS = BANDS_, THREADS = BANDS * BAND;
    static constexpr bool BIASED = BIASED_, EXACT = false;
    static constexpr int PANEL = std::min(WIDTH, 64), ROW_BYTES = 2 * PANEL, TILE_BYTES = 2 * TILE * WIDTH;
    static constexpr int BYTES = (BANDS * KEPT + 2 * (1 + VALUES)) * TILE_BYTES;

    struct Weights {
        uint32_t at[TILE / 16][4];
    };

    // A tile is cut into panels of columns. Within a row, packs trade places so that the same pack of eight
    // neighbouring rows falls in different banks: the PTX ISA's 128-byte or 64-byte swizzle.
    DEVICE int offset(int row, int col) {
        const int turn = PANEL == 64 ? row % 8 : row / 2 % 4;
        return (col / PANEL * TILE + row) * ROW_BYTES + (col % PANEL / PACK ^ turn) * 16;
    }

    DEVICE char *kept(int band, int set) { return shared_memory() + (band * KEPT + set) * TILE_BYTES; }
    DEVICE char *streamed(const Rows &rows, int set) { return kept(BANDS, rows.stage * (1 + VALUES) + set); }

    // Rows and columns past the end are zeros. A block's FIRST tiles may have their second values in fp32.
    template <bool FIRST> DEVICE void copy(char *tile, const Pass &p, const Rows &rows, int set) {
        constexpr int ACROSS = WIDTH / PACK, DOWN = THREADS / ACROSS;
        const Matrix m = set_of(p, rows, set);
        const int row = threadIdx.x / ACROSS, col = threadIdx.x % ACROSS * PACK;
        const int left = col < p.width[set] ? rows.end - rows.first - row : 0;
        const auto source = [&](int i, unsigned size) { // in a form that takes one instruction
            const char *top = (const char *)m.data + (rows.head * p.width[set] + col) * size;
            return top + (uint64_t)(unsigned)(rows.first + row + i * DOWN) * ((unsigned)m.stride * size);
        };
        tile += offset(row, col);
        if (FIRST && set == 2 && m.type == F32) {
            UNROLLED (i, TILE / DOWN) {
                const float4 *from = (const float4 *)source(i, 4), zero = {};
                const float4 x = i * DOWN < left ? __ldg(from) : zero,
                             y = i * DOWN < left ? __ldg(from + 1) : zero;
                *(uint4 *)(tile + i * DOWN * ROW_BYTES) =
                    make_uint4(to_bf16_pair(x.x, x.y), to_bf16_pair(x.z, x.w), to_bf16_pair(y.x, y.y),
                               to_bf16_pair(y.z, y.w));
            }
            return;
        }
        UNROLLED (i, TILE / DOWN) copy_async(tile + i * DOWN * ROW_BYTES, source(i, 2), i * DOWN < left);
    }

    DEVICE void keep(const Pass &p, const Rows &rows) {
        UNROLLED (band, BANDS)
            UNROLLED (set, KEPT) copy<true>(kept(band, set), p, band ? next_tile(rows) : rows, set);
    }

    template <bool FIRST> DEVICE void fetch(const Pass &p, const Rows &rows) {
        UNROLLED (set, 1 + VALUES) copy<FIRST>(streamed(rows, set), p, rows, set);
    }

    // All that was fetched is there, and the tile before it is free.
    DEVICE void arrive(void) {
        commit_copies();
        await_copies<0>();
        if (GROUP_PRODUCTS) publish_to_products();
        __syncthreads();
    }

    // Half of dout . out for one row's set: this thread has every other pack.
    DEVICE float half_along(const Matrix &dout, const Matrix &out, int row, int head, int width) {
        const uint4 *x = (const uint4 *)((const uint16_t *)dout.data + row * dout.stride + head * width);
        const uint4 *y = (const uint4 *)((const uint16_t *)out.data + row * out.stride + head * width);
        float sum = 0;
        UNROLLED (i, WIDTH / PACK / 2) {
            const int pack = 2 * i + threadIdx.x % 2;
            const uint4 zero = {}, a = pack * PACK < width ? __ldg(x + pack) : zero,
                        b = pack * PACK < width ? __ldg(y + pack) : zero;
            const uint32_t left[] = {a.x, a.y, a.z, a.w}, right[] = {b.x, b.y, b.z, b.w};
            UNROLLED (k, 4)
                sum += low_half(left[k]) * low_half(right[k]) + high_half(left[k]) * high_half(right[k]);
        }
        return sum;
    }

    // The fragments of a product's result are those of the next one's left operand.
    DEVICE Weights weights(const Scores &s) {
        Weights w;
        UNROLLED (k, TILE / 16)
            UNROLLED (i, 4)
                w.at[k][i] = to_bf16_pair(s[2 * k + i / 2][i % 2 * 2], s[2 * k + i / 2][i % 2 * 2 + 1]);
        if (GROUP_PRODUCTS) pin_all(w.at);
        return w;
    }

    // A panel's descriptor: its address, an unused stride, the stride of eight rows, and the swizzle. The
    // first three count 16 bytes.
    DEVICE uint64_t describe(const char *panel) {
        const uint64_t eight_rows = 8 * ROW_BYTES / 16, swizzle = ROW_BYTES == 128 ? 1 : 2;
        return (shared_address(panel) & 0x3ffff) / 16 | 1 << 16 | eight_rows << 32 | swizzle << 62;
    }

    // s = kept streamed^T, summed over sets BEGIN to END - 1.
    template <int BEGIN, int END> DEVICE void dots(Scores &s, const Pass &, const Rows &, const Rows &rows) {
        const int band =
            BANDS > 1 ? __shfl_sync(ALL_LANES, threadIdx.x / BAND, 0) : 0; // in a uniform register
        const char *left = kept(band, BEGIN), *right = streamed(rows, BEGIN);
        constexpr int STEPS = (END - BEGIN) * WIDTH / 16;
        if (GROUP_PRODUCTS) {
            const uint64_t a = describe(left), b = describe(right);
            open_products();
            group_dots<false>(s, a, b);
            UNROLLED (k, STEPS - 1)
                group_dots<true>(s, a + offset(0, 16 * k + 16) / 16, b + offset(0, 16 * k + 16) / 16);
            commit_products();
        } else {
            left += warp() % BAND_WARPS * WARP_ROWS * ROW_BYTES;
            EACH_SCORE (j, i) s[j][i] = 0;
#pragma unroll 4
            for (int k = 0; k < STEPS; k++) {
                uint32_t a[4], b[4];
                load_matrices(a, left + offset(lane() % 16, 16 * k + lane() / 16 * 8));
                UNROLLED (j, TILE / 16) {
                    load_matrices(b, right + 16 * j * ROW_BYTES +
                                         offset(lane() / 16 * 8 + lane() % 8, 16 * k + (lane() & 8)));
                    mma_16x8x16(s[2 * j], a, b[0], b[1]);
                    mma_16x8x16(s[2 * j + 1], a, b[2], b[3]);
                }
            }
        }
    }

    // sums += weights streamed, for one set.
    DEVICE void mix(float (&sums)[OUT / 8][4], Weights &w, const Pass &, const Rows &, const Rows &rows,
                    int set) {
        const char *right = streamed(rows, set) + (OUT < WIDTH ? offset(0, blockIdx.y * OUT) : 0);
        if (GROUP_PRODUCTS) {
            const uint64_t b = describe(right);
            pin_all(sums);
            open_products();
            UNROLLED (k, TILE / 16)
                UNROLLED (panel, OUT / PANEL)
                    group_mma<PANEL>(sums + panel * PANEL / 8, w.at[k],
                                     b + offset(16 * k, panel * PANEL) / 16);
            commit_products();
        } else {
            UNROLLED (k, TILE / 16)
                UNROLLED (j, OUT / 16) {
                    uint32_t b[4];
                    load_matrices_transposed(b, right + 16 * k * ROW_BYTES +
                                                    offset(lane() % 16, 16 * j + lane() / 16 * 8));
                    mma_16x8x16(sums[2 * j], w.at[k], b[0], b[1]);
                    mma_16x8x16(sums[2 * j + 1], w.at[k], b[2], b[3]);
                }
        }
    }

    // Before the result of either is used.
    template <int N> DEVICE void finish(float (&result)[N][4]) {
        if (GROUP_PRODUCTS) await_products(), pin_all(result);
    }
};
