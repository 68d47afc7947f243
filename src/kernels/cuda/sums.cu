// Kernels that reduce a matrix to a row or to a number.
#include "kernels/cuda/sums.cuh"
#include "kernels/cuda/table.cuh"

namespace {

constexpr int DEPTH = 4; // packs that a thread fetches at once

struct Largest {
    float *most;
    Matrix in;
    Divisor packs;
};

// Floats without a sign are ordered as their bits are, and a maximum is the same in any order.
template <int N> __global__ void __launch_bounds__(BLOCK) largest(const Largest l) {
    const int64_t threads = (int64_t)gridDim.x * BLOCK;
    float most = 0;
    for (int64_t i = thread_in_grid(); i < l.in.rows * l.packs.by; i += DEPTH * threads) {
        Fetched<N> x[DEPTH];
        UNROLLED (k, DEPTH) {
            const Quotient at = divide(i + k * threads, l.packs);
            x[k] = fetch<N>(l.in, at.whole, at.rest * N, at.whole < l.in.rows);
        }
        UNROLLED (k, DEPTH)
            UNROLLED (c, N) most = fmaxf(most, fabsf(x[k].values().at[c]));
    }
    most = across(most, BLOCK, Larger{});
    if (threadIdx.x == 0) atomicMax((int *)l.most, __float_as_int(most));
}

struct Reduction {
    Matrix copies;
    int64_t packed; // columns that move in packs
    GridSum squares;
};

// Returns the thread's share of the squares of columns `first` to `end`.
template <int N> DEVICE double reduce_columns(const Matrix &copies, int64_t first, int64_t end) {
    const int64_t tile = DEPTH * BLOCK * N;
    double squares = 0;
    for (int64_t col = first + blockIdx.x * tile + threadIdx.x * N; col < end; col += gridDim.x * tile) {
        Pack<N> sums[DEPTH] = {}, square = {};
        for (int64_t row = 0; row < copies.rows; row++) {
            Fetched<N> x[DEPTH];
            UNROLLED (k, DEPTH) x[k] = fetch<N>(copies, row, col + k * BLOCK * N, col + k * BLOCK * N < end);
            UNROLLED (k, DEPTH) sums[k] = sums[k] + x[k].values();
        }
        UNROLLED (k, DEPTH) {
            if (copies.rows > 1 && col + k * BLOCK * N < end)
                overwrite(copies, 0, col + k * BLOCK * N, sums[k]);
            square = square + sums[k] * sums[k];
        }
        squares += total(square);
    }
    return squares;
}

__global__ void __launch_bounds__(BLOCK, 4) reduce(const Reduction r) {
    const Matrix copies = as_floats(r.copies);
    grid_sum(r.squares,
             reduce_columns<4>(copies, 0, r.packed) + reduce_columns<1>(copies, r.packed, copies.cols));
}

} // namespace

void cuda_sum_rows(Team *team, Matrix out, Matrix in) {
    if (out.data) sum_columns<4>(team, ScaledRows{{out}, in, 1}, in.rows, in.cols, pack_width({out, in}));
}

void cuda_largest(Team *team, float *most, Matrix in) {
    const int n = moves_in_packs(in, 4) ? 4 : 1;
    launch(team, n == 1 ? largest<1> : largest<4>, striding_grid(team, in.rows * in.cols / n / DEPTH),
           Largest{most, in, divisor(in.cols / n)});
}

void cuda_reduce(Team *team, double *squares, Matrix copies) {
    if (!squares && copies.rows == 1) return;
    if (copies.rows == 1) copies.stride = 0;
    const Matrix whole = matrix_cols(copies, 0, copies.cols / 4 * 4);
    const Grid grid = striding_grid(team, copies.cols / 4 / DEPTH);
    launch(team, reduce, grid,
           Reduction{copies, moves_in_packs(whole, 4) ? whole.cols : 0, new_grid_sum(team, squares, grid.x)});
}
