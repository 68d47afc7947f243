// Sums over rows, without atomic additions: of all rows, or of those that share a target.
//
// What is summed is given by a struct of terms. For the pack of N columns at `col`, it has
//   fetch<N>(row, col)             to start a term's loads;
//   term<N>(row, col, fetched)     the term, a Pack. It is taken once, so it may also write by-products;
//   earlier<N>(target, col)        what the sum is added to;
//   put<N>(target, col, sum)       which writes the result;
// and DEPTH, the number of rows that a thread fetches at once.
#pragma once

#include "kernels/cuda/together.cuh"

// The last two, for sums that go to the rows of a matrix.
struct SumsTo {
    Matrix out;

    template <int N> METHOD Pack<N> earlier(int64_t target, int64_t col) const {
        return fetch_earlier<N>(out, target, col).values();
    }
    template <int N> METHOD void put(int64_t target, int64_t col, const Pack<N> &sum) const {
        overwrite(out, target, col, sum);
    }
};

struct ScaledRows : SumsTo {
    static constexpr int DEPTH = 8;
    Matrix in;
    float scale;

    template <int N> METHOD Fetched<N> fetch(int64_t row, int64_t col) const {
        return ::fetch<N>(in, row, col);
    }
    template <int N> METHOD Pack<N> term(int64_t, int64_t, const Fetched<N> &x) const {
        return scale * x.values();
    }
};

template <int N, typename Terms> using SumOf = decltype(Terms{}.template earlier<N>(0, 0));

// Of the rows row_of(i), for i from `first` in steps of `step` while below `end`.
template <int N, typename Terms, typename Count, typename RowOf>
DEVICE SumOf<N, Terms> sum_terms(const Terms &terms, int64_t col, int first, int step, Count end,
                                 RowOf row_of) {
    SumOf<N, Terms> sum = {};
    for (Count i = first; i < end; i += step * Terms::DEPTH) {
        decltype(terms.template fetch<N>(0, 0)) fetched[Terms::DEPTH];
        UNROLLED (k, Terms::DEPTH) // past the end it repeats a row, since a branch would wait for the loads
            fetched[k] = terms.template fetch<N>(row_of(i + k * step < end ? i + k * step : i), col);
        UNROLLED (k, Terms::DEPTH)
            if (i + k * step < end) sum = sum + terms.template term<N>(row_of(i + k * step), col, fetched[k]);
    }
    return sum;
}

enum { SUM_THREADS = 512, COLUMN_LANES = 16, COLUMN_SLOTS = SUM_THREADS / COLUMN_LANES };

template <typename Terms> struct ColumnSums {
    Terms terms;
    int64_t rows, cols;
    Matrix partial; // [bands, cols]
    unsigned *counters;
};

// A block takes a tile of columns in every gridDim.y-th band of rows. A tile's last block adds up the bands.
template <int N, typename Terms>
static __global__ void __launch_bounds__(SUM_THREADS) sum_each_column(const ColumnSums<Terms> s) {
    const int slot = (int)threadIdx.x / COLUMN_LANES, bands = (int)gridDim.y;
    const int64_t col = ((int64_t)blockIdx.x * COLUMN_LANES + threadIdx.x % COLUMN_LANES) * N;
    const bool inside = col < s.cols, writes = inside && slot == 0;
    const auto itself = [](int64_t row) { return row; };
    Pack<N> sum = sum_terms<N>(s.terms, col, (int)blockIdx.y * COLUMN_SLOTS + slot, bands * COLUMN_SLOTS,
                               inside ? s.rows : 0, itself);
    const Pack<N> earlier = writes ? s.terms.template earlier<N>(0, col) : Pack<N>{};
    sum = sum_over_slots(sum, COLUMN_LANES, COLUMN_SLOTS);
    if (bands > 1) {
        const ScaledRows partial = {{}, as_floats(s.partial), 1};
        if (writes) overwrite(partial.in, blockIdx.y, col, sum);
        if (!arrives_last(s.counters + blockIdx.x, bands)) return;
        sum = sum_terms<N>(partial, col, slot, COLUMN_SLOTS, inside ? bands : 0, itself);
        sum = sum_over_slots(sum, COLUMN_LANES, COLUMN_SLOTS);
    }
    if (writes) s.terms.template put<N>(0, col, earlier + sum);
}

// Sums all rows into target 0, in packs of n values, 1 or 4. It takes the team's scratch memory if
// `may_split`.
template <int MOST, typename Terms>
static void sum_columns(Team *team, Terms terms, int64_t rows, int64_t cols, int n, bool may_split = true) {
    n = (int)min64(n, MOST);
    const int64_t tiles = ceil_div(cols, COLUMN_LANES * n),
                  rounds = ceil_div(rows, COLUMN_SLOTS * Terms::DEPTH);
    const int64_t room = 2 * team_gpu(team)->multiprocessors / max64(tiles, 1);
    const int64_t bands = may_split && rounds > 2 ? clamp64(room, 1, rounds) : 1;
    float *partial = bands > 1 ? (float *)team_scratch_memory(team, 4 * bands * cols) : NULL;
    launch(team, FORM(sum_each_column, n, MOST, Terms), {tiles, bands, SUM_THREADS, SUM_THREADS * n * 4},
           ColumnSums<Terms>{terms, rows, cols, matrix_of(partial, bands, cols), team_counters(team)});
}

enum { CHUNK = 4096, FEWEST_THREADS = CHUNK / 32 }; // rows whose index a block searches, with a bit for each

template <typename Terms> struct TargetSums {
    Terms terms;
    Index index;
    int64_t first_row, cols;
    int rows, lanes;
    bool block_is_row, in_turn;
};

// Lists the rows that have the target, in order, and returns how many there are.
DEVICE int find_rows(uint16_t *list, const int32_t *targets, int rows, int32_t target) {
    const int lane = (int)threadIdx.x % WARP, warp = (int)threadIdx.x / WARP, warps = (int)blockDim.x / WARP;
    const int rounds = CHUNK / (int)blockDim.x, first = warp * rounds * WARP + lane;
    unsigned found = 0;
    const int own = min(rounds, (rows - first + WARP - 1) / WARP);
    targets += first;
#pragma unroll 8
    for (int k = 0; k < own; k++) found |= (unsigned)(targets[k * WARP] == target) << k;
    int *counts = (int *)shared_memory();
    const int count = __reduce_add_sync(ALL_LANES, __popc(found));
    if (lane == 0) counts[warp] = count;
    __syncthreads();
    const int other = lane < warps ? counts[lane] : 0;
    int at = __reduce_add_sync(ALL_LANES, lane < warp ? other : 0);
    for (unsigned left = __reduce_or_sync(ALL_LANES, found); left; left &= left - 1) {
        const int k = __ffs(left) - 1;
        const unsigned lanes = __ballot_sync(ALL_LANES, found >> k & 1);
        if (found >> k & 1) list[at + __popc(lanes & ((1u << lane) - 1))] = (uint16_t)(first + k * WARP);
        at += __popc(lanes);
    }
    __syncthreads();
    return __reduce_add_sync(ALL_LANES, other);
}

// A block for each target; or, if they outnumber the rows, for each row that is the first with its target.
template <int N, typename Terms>
static __global__ void __launch_bounds__(SUM_THREADS, 1) sum_each_target(const TargetSums<Terms> s) {
    const int64_t target = s.block_is_row ? index_at(s.index, s.first_row + blockIdx.x) : blockIdx.x;
    uint16_t *list = (uint16_t *)(shared_memory() + blockDim.x * sizeof(SumOf<N, Terms>));
    const int count = find_rows(list, s.index.at + s.first_row, s.rows, (int32_t)(target + s.index.origin));
    if (!count || (s.block_is_row && list[0] != blockIdx.x)) return;
    const auto row_of = [&](int i) { return s.first_row + list[i]; };
    const int slot = (int)threadIdx.x / s.lanes,
              slots = s.in_turn ? 1 : min(count, (int)blockDim.x / s.lanes);
    for (int64_t tile = 0; tile < s.cols; tile += s.lanes * N) {
        const int64_t col = tile + ((int)threadIdx.x - slot * s.lanes) * N;
        const bool inside = col < s.cols && slot < slots, writes = inside && slot == 0;
        for (int first = 0, turn = s.in_turn ? 1 : count; first < count; first += turn) {

            auto sum = sum_terms<N>(s.terms, col, first + slot, slots, inside ? first + turn : 0, row_of);
            const auto earlier = writes ? s.terms.template earlier<N>(target, col) : SumOf<N, Terms>{};
            sum = sum_over_slots(sum, s.lanes, slots);
            if (writes) s.terms.template put<N>(target, col, earlier + sum);
        }
    }
}

template <typename Terms> struct OwnTarget {
    Terms terms;

    template <int N> METHOD void run(int64_t row, int64_t col) const {
        const auto fetched = terms.template fetch<N>(row, col);
        const auto earlier = terms.template earlier<N>(row, col);
        terms.template put<N>(row, col, earlier + terms.template term<N>(row, col, fetched));
    }
};

struct Targets {
    Index of_row;
    int64_t count;
    bool in_turn; // puts each term before it takes the next, for results that round or overwrite
};

// Sums the rows of each target that has any, in packs of n values, 1 or 4.
template <typename Terms>
static void sum_by_target(Team *team, Terms terms, int64_t rows, int64_t cols, int n, Targets to) {
    if (!to.of_row.at) return spread<4>(team, OwnTarget<Terms>{terms}, rows, cols, n);
    n = (int)min64(n, 4);
    for (int64_t first = 0; first < rows && cols; first += CHUNK) {
        const int count = (int)min64(CHUNK, rows - first), blocks = (int)min64(count, to.count);
        const int threads = 16 * blocks <= count ? SUM_THREADS : (int)FEWEST_THREADS;
        launch(team, FORM(sum_each_target, n, 4, Terms),
               {blocks, 1, threads, threads * (int)sizeof(SumOf<4, Terms>) + 2 * count},
               TargetSums<Terms>{terms, to.of_row, first, cols, count, (int)min64(cols / n, threads),
                                 to.count > count, to.in_turn});
    }
}
