// Kernels that move rows or runs of values by an index.
#include "kernels/cuda/sums.cuh"
#include "kernels/cuda/table.cuh"

namespace {

struct Gather {
    Matrix out, in;
    Index from;
    float scale;

    template <int N> METHOD void run(int64_t row, int64_t col) const {
        const Fetched<N> earlier = fetch_earlier<N>(typed<N>(out), row, col);
        const Pack<N> x = load<N>(typed<N>(in), index_at(from, row), col);
        overwrite(typed<N>(out), row, col, scale * x + earlier.values());
    }
};

struct Remapping {
    Matrix out, in; // with a row for each run
    const int32_t *start;
    const Tap *taps;
    int64_t origin, in_runs; // of a piece
    Divisor packs, out_runs; // of a run; of a piece
    int lane_bits;           // 2^lane_bits threads share the taps of one pack
};

template <int N> __global__ void __launch_bounds__(BLOCK) remap(const Remapping m) {
    enum { DEPTH = 4 };
    const int lanes = 1 << m.lane_bits, lane = (int)threadIdx.x & (lanes - 1);
    const Quotient at = divide(thread_in_grid() >> m.lane_bits, m.packs), run = divide(at.whole, m.out_runs);
    const bool inside = at.whole < m.out.rows;
    const int64_t piece = run.whole * m.in_runs - m.origin, col = at.rest * N,
                  end = inside ? m.start[run.rest + 1] : 0;
    Pack<N> sum = {};
    for (int64_t first = m.start[run.rest] + lane; first < end; first += DEPTH * lanes) {
        Tap taps[DEPTH];
        Fetched<N> x[DEPTH];
        UNROLLED (k, DEPTH) taps[k] = first + k * lanes < end ? m.taps[first + k * lanes] : Tap{};
        UNROLLED (k, DEPTH) x[k] = fetch<N>(m.in, piece + taps[k].from, col, first + k * lanes < end);
        UNROLLED (k, DEPTH) sum = sum + taps[k].weight * x[k].values();
    }
    sum = across_lanes(sum, lanes);
    if (inside && lane == 0) store(m.out, at.whole, col, sum);
}

Matrix in_runs(Matrix m, int64_t run) {
    return {m.data, m.rows * m.cols / run, run, run, m.type, m.accumulate};
}

} // namespace

void cuda_gather(Team *team, Matrix out, Matrix in, Index from, float scale) {
    if (out.data) spread<PACK>(team, Gather{out, in, from, scale}, out.rows, out.cols, pack_width({out, in}));
}

void cuda_scatter(Team *team, Matrix out, Matrix in, Index to, float scale) {
    if (!out.data) return;
    sum_by_target(team, ScaledRows{{out}, in, scale}, in.rows, in.cols, pack_width({out, in}),
                  {to, out.rows, !out.accumulate || out.type != F32});
}

// The host cannot see the taps. It expects many where the output is the smaller side, and then has spare
// threads share them.
void cuda_remap(Team *team, Matrix out, Matrix in, const Remap *map) {
    if (!out.data || !map->pieces) return;
    out = in_runs(out, map->run), in = in_runs(in, map->run);
    const int n = (int)min64(pack_width({out, in}), 4);
    const int64_t packs = out.rows * (map->run / n), spare = (int64_t)team_gpu(team)->multiprocessors * 1024;
    const int lanes = packs ? power_of_two(min64(2 * in.rows / out.rows, spare / packs), 1, WARP) : 1;
    launch(team, n == 1 ? remap<1> : remap<4>, grid_of(packs * lanes),
           Remapping{out, in, map->start, map->taps, map->origin, in.rows / map->pieces,
                     divisor(map->run / n), divisor(out.rows / map->pieces), __builtin_ctz(lanes)});
}
