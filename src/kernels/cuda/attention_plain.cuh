// Attention's products in fp32, for heads of any width, type and alignment. See TensorTiles for what each
// does.
//
// Each product reads its operands 64 columns at a time. Wider results are shared among blocks by their
// columns.
#pragma once

#include "kernels/cuda/attention.cuh"

struct PlainTiles {
    static constexpr int VALUES = 2, OUT = TILE, BANDS = 1, THREADS = BAND, PITCH = TILE + 4;
    static constexpr bool BIASED = true, EXACT = true;
    typedef float Operand[TILE][PITCH];
    static constexpr int BYTES = 2 * sizeof(Operand);

    struct Weights {
        Scores at;
    };

    DEVICE Operand &operand(int which) { return ((Operand *)shared_memory())[which]; }

    DEVICE void copy(Operand &to, const Pass &p, const Rows &rows, int set, int first_col) {
        const Matrix m = set_of(p, rows, set);
        const int c = threadIdx.x % TILE, col = first_col + c, width = p.width[set];
#pragma unroll 4
        for (int r = threadIdx.x / TILE; r < TILE; r += THREADS / TILE)
            to[r][c] = rows.first + r < rows.end && col < width
                           ? load_one(m, rows.first + r, rows.head * width + col)
                           : 0;
    }

    DEVICE void keep(const Pass &, const Rows &) {}
    template <bool FIRST> DEVICE void fetch(const Pass &, const Rows &) {}
    template <int N> DEVICE void finish(float (&)[N][4]) {}

    DEVICE void arrive(void) {
        commit_copies();
        await_copies<0>();
        __syncthreads();
    }

    DEVICE float half_along(const Matrix &dout, const Matrix &out, int row, int head, int width) {
        float sum = 0;
        for (int col = head * width + threadIdx.x % 2; col < (head + 1) * width; col += 2)
            sum += load_one(dout, row, col) * load_one(out, row, col);
        return sum;
    }

    DEVICE Weights weights(const Scores &s) {
        Weights w;
        EACH_SCORE (j, i) w.at[j][i] = s[j][i];
        return w;
    }

    template <int BEGIN, int END>
    DEVICE void dots(Scores &s, const Pass &p, const Rows &kept, const Rows &rows) {
        EACH_SCORE (j, i) s[j][i] = 0;
#pragma unroll 1
        for (int set = BEGIN; set < END; set++)
            for (int col = 0; col < p.width[set]; col += TILE) {
                __syncthreads();
                copy(operand(0), p, kept, set, col);
                copy(operand(1), p, rows, set, col);
                __syncthreads();
                const int depth = has_rows(kept) ? min(TILE, p.width[set] - col) : 0;
                const float *left = operand(0)[kept_row(0)], *right = operand(1)[fragment_col(0, 0)];
#pragma unroll 1
                for (int c = 0; c < depth; c += 4)
                    EACH_SCORE (j, i) {
                        const float4 a = *(const float4 *)(left + i / 2 * 8 * PITCH + c),
                                     b = *(const float4 *)(right + (8 * j + i % 2) * PITCH + c);
                        s[j][i] = s[j][i] + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
                    }
            }
    }

    DEVICE void mix(float (&sums)[OUT / 8][4], Weights &w, const Pass &p, const Rows &kept, const Rows &rows,
                    int set) {
        if ((int)blockIdx.y * OUT >= p.width[set]) return;
        __syncthreads();
        EACH_SCORE (j, i) operand(0)[kept_row(i)][fragment_col(j, i)] = w.at[j][i];
        copy(operand(1), p, rows, set, blockIdx.y * OUT);
        __syncthreads();
        const int depth = has_rows(kept) ? min(TILE, rows.end - rows.first) : 0;
        const float *left = operand(0)[kept_row(0)], *right = operand(1)[0] + fragment_col(0, 0);
#pragma unroll 1
        for (int k = 0; k < depth; k++) {
            const float upper = left[k], lower = left[8 * PITCH + k];
            UNROLLED (j, OUT / 8) {
                const float2 b = *(const float2 *)(right + k * PITCH + 8 * j);
                sums[j][0] += upper * b.x, sums[j][1] += upper * b.y;
                sums[j][2] += lower * b.x, sums[j][3] += lower * b.y;
            }
        }
    }
};
