// Attention's backward pass. With P the weights and dP = dout v^T:
// dS = P (dP - dout . out); dv = P^T dout; dk = dS^T q; dq = dS k.
//
// Some blocks keep keys and sum dk and dv; the others keep queries and sum dq. Both kinds form P and dS,
// which costs two products more than sharing them would, but every sum then has one owner and a fixed order.
#include "kernels/cuda/attention_plan.cuh"

namespace {

// Two threads to a row of the tile. Rows past the end see nothing.
template <typename Tiles> DEVICE Query describe(const Pass &p, const Rows &rows) {
    const int row = rows.first + threadIdx.x / 2;
    Query query = {};
    if (row < rows.end) {
        query = query_of(p.mask, row);
        query.log_sum = ((const float *)p.log_sum.data)[row * p.log_sum.stride + rows.head];
        UNROLLED (i, Tiles::VALUES)
            query.along +=
                Tiles::half_along(p.queries[1 + i], p.results[1 + i], row, rows.head, p.width[1 + i]);
    }
    query.along = warp_sum(query.along, 2);
    return query;
}

template <typename Tiles>
__global__ void __launch_bounds__(BAND, 4) describe_queries(const __grid_constant__ Pass p) {
    const int heads = p.heads;
    const Rows rows = {Rows::QUERIES, (int)blockIdx.x % heads, (int)blockIdx.x / heads * TILE,
                       (int)p.queries[0].rows};
    const Query query = describe<Tiles>(p, rows);
    const int row = rows.first + threadIdx.x / 2;
    if (row < rows.end && threadIdx.x % 2 == 0) p.described[(int64_t)rows.head * rows.end + row] = query;
}

template <typename Tiles, bool FIRST> DEVICE void fetch_queries(const Pass &p, const Rows &rows) {
    Query *queries = shared<Tiles>().queries + rows.stage * TILE;
    const int at = threadIdx.x;
    if (FIRST && !p.described) {
        const Query query = describe<Tiles>(p, rows);
        if (at % 2 == 0) queries[at / 2] = query;
    } else if (at < TILE) {
        copy_async(queries + at, p.described + rows.head * p.queries[0].rows + rows.first + at,
                   rows.first + at < rows.end);
    }
    if (Tiles::BIASED && at >= TILE)
        shared<Tiles>().places[rows.stage * TILE + at - TILE] = place_of(p, rows, at - TILE);
}

// P and dS.
template <typename Tiles, bool TRANSPOSED>
DEVICE void differentiate(Scores &s, Scores &ds, const Pass &p, const Rows &kept, const Rows &streamed,
                          const ScoreTile<TRANSPOSED> &tile) {
    Tiles::template dots<0, 1>(s, p, kept, streamed);
    if constexpr (Tiles::BIASED) { // which needs the registers of dP
        Tiles::finish(s);
        add_bias<Tiles::EXACT>(s, p, tile);
    }
    Tiles::template dots<1, 1 + Tiles::VALUES>(ds, p, kept, streamed);
    Tiles::finish(s), Tiles::finish(ds);
    mask_scores(s, tile);
    EACH_SCORE (j, i) {
        const Query query = tile.queries[tile.query_at(j, i)];
        s[j][i] = fast_exp2(s[j][i] * p.scale - query.log_sum);
        // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): `dots` has set it
        ds[j][i] = s[j][i] * (ds[j][i] - query.along);
    }
}

template <typename Tiles> DEVICE void sum_for_queries(const Pass &p, const Job &job) {
    const Rows queries = ranked_queries(job, job.key_head * p.sharing + job.role - 1, TILE);
    const bool bias = Tiles::BIASED && sums_bias(p);
    BiasSums bias_sums = bias ? open_bias_sums(p, job, queries) : BiasSums{};
    if (queries.first == queries.end || (int)blockIdx.y * Tiles::OUT >= p.width[0]) return;
    Tiles::keep(p, queries);
    Rows keys = keys_seen(p, job, queries.first, queries.end);
    Tiles::template fetch<true>(p, keys);
    fetch_queries<Tiles, true>(p, queries);

    float dq[Tiles::OUT / 8][4] = {};
    for (; keys.first < keys.end; keys = next_tile(keys)) {
        Tiles::arrive();
        if (keys.first + TILE < keys.end) Tiles::template fetch<false>(p, next_tile(keys));
        const ScoreTile<false> tile = {shared<Tiles>().queries, shared<Tiles>().places, queries.head,
                                       queries.first, keys.first};
        Scores s, ds;
        differentiate<Tiles>(s, ds, p, queries, keys, tile);
        if (bias) add_bias_gradient<Tiles::EXACT>(bias_sums, ds, shared<Tiles>().spare[warp()], p, tile);
        auto weights = Tiles::weights(ds);
        Tiles::mix(dq, weights, p, queries, keys, 0);
        Tiles::finish(dq);
    }
    if (bias) close_bias_sums(bias_sums, p, queries.head);
    __syncthreads();
    store_sums<Tiles::OUT>(p, p.results[0], p.width[0], queries, dq, p.scale / LOG2_E, p.scale / LOG2_E);
}

// The job's tiles of queries that see some of the keys. Each warp looks for itself, a tile to a lane.
DEVICE Rows queries_seeing(const Pass &p, const Job &job, const Rows &keys) {
    int first = job.end, end = job.first;
    for (int row = job.first + lane() * TILE; row < job.end; row += WARP * TILE) {
        const int stop = min(row + TILE, job.end);
        const Rows seen = keys_seen(p, job, row, stop);
        if (seen.first < keys.end && seen.end > keys.first) first = min(first, row), end = stop;
    }
    return {Rows::QUERIES, job.key_head * p.sharing, __reduce_min_sync(ALL_LANES, first),
            __reduce_max_sync(ALL_LANES, end)};
}

template <typename Tiles> DEVICE void sum_for_keys(const Pass &p, const Job &job) {
    if (job.first == job.end) return;
    Rows keys = p.mask.self.at ? keys_seen(p, job, job.first, job.end)
                               : Rows{Rows::KEYS, job.key_head, job.first, job.end};
    keys.first += job.rank * TILE, keys.end = min(keys.end, keys.first + TILE);
    if (keys.first >= keys.end) return;
    Tiles::keep(p, keys);
    Rows queries = queries_seeing(p, job, keys);
    if (queries.first >= queries.end) queries.first = job.first, queries.end = job.first + 1; // to sum zeros
    Tiles::template fetch<true>(p, queries);
    fetch_queries<Tiles, true>(p, queries);

    const int first_row = queries.first, end_head = queries.head + p.sharing;
    float sums[1 + Tiles::VALUES][Tiles::OUT / 8][4] = {};
    while (queries.head < end_head) {
        Rows next = next_tile(queries);
        if (next.first >= next.end) next.first = first_row, next.head++;
        Tiles::arrive();
        if (next.head < end_head) Tiles::template fetch<false>(p, next), fetch_queries<Tiles, false>(p, next);
        const int stage = queries.stage * TILE;
        const ScoreTile<true> tile = {shared<Tiles>().queries + stage, shared<Tiles>().places + stage,
                                      queries.head, queries.first, keys.first};
        Scores s, ds;
        differentiate<Tiles>(s, ds, p, keys, queries, tile);
        auto weights = Tiles::weights(s), slopes = Tiles::weights(ds);
        UNROLLED (set, 1 + Tiles::VALUES)
            Tiles::mix(sums[set], set ? weights : slopes, p, keys, queries, set);
        UNROLLED (set, 1 + Tiles::VALUES) Tiles::finish(sums[set]);
        queries = next;
    }
    __syncthreads();
    UNROLLED (set, 1 + Tiles::VALUES) {
        const float scale = set ? 1 : p.scale / LOG2_E;
        store_sums<Tiles::OUT>(p, p.key_results[set], p.width[set], keys, sums[set], scale, scale);
    }
}

// Products of single warps hold their operands in registers too.
template <typename Tiles>
__global__ void
__launch_bounds__(BAND, resident_bands((1 + Tiles::VALUES) * Tiles::OUT + (GROUP_PRODUCTS ? 0 : TILE),
                                       Tiles::BIASED)) attend_backward(const __grid_constant__ Pass p) {
    const Job job = find_job(p);
    if (job.role)
        sum_for_queries<Tiles>(p, job);
    else
        sum_for_keys<Tiles>(p, job);
}

// A lane to each value of the gradient; the warps share the rows of p.bias_sums that count toward it.
__global__ void __launch_bounds__(WARP *WARP) sum_bias_gradient(const __grid_constant__ Pass p) {
    const Matrix &out = p.bias_gradient;
    const int common = p.bias_kind == BIAS_FIRE ? FIRE_COMMON : 0, own = p.bias_width - common;
    const int at = blockIdx.x * WARP + lane(), col = at < common ? at : common + (at - common) % own;
    const int64_t rows = p.mask.groups * p.tiles * BAND_WARPS,
                  first = at < common ? 0 : (at - common) / own * rows;
    const int64_t end = at >= out.rows * out.cols ? 0 : at < common ? p.heads * rows : first + rows;
    float *sums = (float *)shared_memory(), sum = 0;
#pragma unroll 8
    for (int64_t row = first + warp(); row < end; row += WARP) sum += p.bias_sums[row * p.bias_width + col];
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (warp() || !end) return;
    for (int i = 1; i < WARP; i++) sum += sums[i * WARP + lane()];
    store_one(out, at / out.cols, at % out.cols, sum);
}

struct Backward {
    template <typename Tiles> static bool start(Team *team, Pass &p) {
        if (shared_bytes<Tiles>(true) > team_gpu(team)->shared) return false;
        const Mask &mask = p.mask;
        p.tiles = (int)ceil_div(mask.self.at ? p.keys[0].rows : mask.most_rows, TILE);
        p.roles = 1 + p.sharing;
        const int64_t rows = p.queries[0].rows, heads = p.heads;
        const int64_t described = single_step(p) && p.sharing == 1 ? 0 : heads * rows * sizeof(Query);
        const bool summed = p.bias_gradient.data && p.bias_kind != BIAS_ARRAY;
        const int64_t bias_sums = summed ? heads * mask.groups * p.tiles * BAND_WARPS * p.bias_width : 0;
        char *memory = prepare_operands<Tiles>(team, p, true, described + bias_sums * sizeof(float));
        p.described = described ? (Query *)memory : NULL;
        p.bias_sums = summed ? (float *)(memory + described) : NULL;
        const Grid grid = grid_of<Tiles>(p, true);
        if (described) launch(team, describe_queries<Tiles>, {heads * ceil_div(rows, TILE), 1, BAND, 0}, p);
        launch(team, attend_backward<Tiles>, grid, p);
        if (summed)
            launch(team, sum_bias_gradient,
                   {ceil_div(p.bias_gradient.rows * p.bias_gradient.cols, WARP), 1, WARP * WARP,
                    4 * WARP * WARP},
                   p);
        return true;
    }

    // The widest sums would not fit in the registers, so two blocks share their columns.
    template <int WIDTH, int VALUES, bool BIASED> static bool tensor(Team *team, Pass &p) {
        constexpr int OUT = std::min(WIDTH, VALUES == 2 || BIASED ? 64 : 128);
        return start<TensorTiles<WIDTH, VALUES, OUT, 1, 1 + VALUES, BIASED>>(team, p);
    }
};

} // namespace

void cuda_attention_backward(Team *team, const AttentionData *gradients, const Attention *a) {
    Pass p = open_pass(a);
    p.results[0] = gradients->q, p.key_results[0] = gradients->k;
    for (int i = 0; i < 2; i++)
        p.queries[1 + i] = gradients->out[i], p.key_results[1 + i] = gradients->values[i];
    if (a->bias_kind) p.bias_gradient = gradients->bias;
    start_pass<Backward>(team, p);
}
