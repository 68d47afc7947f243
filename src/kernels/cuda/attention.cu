// Attention's forward pass: an online softmax over tiles of keys, with no T x T array.
//
// Where there are too few tiles of queries to fill the GPU, as in decoding, several blocks share each tile's
// keys, and the last of them to finish merges their sums in a fixed order.
#include "kernels/cuda/attention_plan.cuh"

namespace {

constexpr float NO_SCORE_YET = -1e30f;
enum { MOST_PARTS = 16, LEAST_PART_STEPS = 4 };

// For a thread's two rows, over the keys so far. Its `total` is of its own columns.
template <typename Tiles> struct Softmax {
    static constexpr int FRAGMENTS = Tiles::VALUES * Tiles::OUT / 8;
    float top[2], total[2]; // in log2 odds; relative to that
    float sums[Tiles::VALUES][Tiles::OUT / 8][4];
};

template <typename Tiles> DEVICE void raise_top(Softmax<Tiles> &m, int half, float top) {
    top = fmaxf(top, m.top[half]);
    const float fade = fast_exp2(m.top[half] - top);
    m.top[half] = top, m.total[half] *= fade;
    UNROLLED (set, Tiles::VALUES)
        UNROLLED (j, Tiles::OUT / 8) m.sums[set][j][2 * half] *= fade, m.sums[set][j][2 * half + 1] *= fade;
}

template <typename Tiles>
DEVICE void add_tile(Softmax<Tiles> &m, const Pass &p, const Rows &queries, const Rows &keys) {
    const ScoreTile<false> tile = {shared<Tiles>().queries, shared<Tiles>().places, queries.head,
                                   queries.first, keys.first};
    Scores s;
    Tiles::template dots<0, 1>(s, p, queries, keys);
    Tiles::finish(s);
    if constexpr (Tiles::BIASED) add_bias<Tiles::EXACT>(s, p, tile);
    mask_scores(s, tile);
    float most[2] = {-INFINITY, -INFINITY};
    EACH_SCORE (j, i) most[i / 2] = fmaxf(most[i / 2], s[j][i]);
    UNROLLED (half, 2) raise_top(m, half, warp_max(most[half], 4) * p.scale);
    EACH_SCORE (j, i) m.total[i / 2] += s[j][i] = fast_exp2(s[j][i] * p.scale - m.top[i / 2]);
    auto weights = Tiles::weights(s);
    UNROLLED (set, Tiles::VALUES) Tiles::mix(m.sums[set], weights, p, queries, keys, 1 + set);
    UNROLLED (set, Tiles::VALUES) Tiles::finish(m.sums[set]);
}

// Returns whether this block was the last of the tile's parts. Then `m` is over all their keys.
template <typename Tiles>
DEVICE bool merge_parts(Softmax<Tiles> &m, const Pass &p, const Rows &queries, int tile, int part,
                        int parts) {
    constexpr int ACROSS = Tiles::OUT / 8, FRAGMENTS = Softmax<Tiles>::FRAGMENTS;
    const auto slot = [&](int part, int i) {
        return p.part_sums + ((tile * p.parts + part) * (FRAGMENTS + 1) + i) * Tiles::THREADS + threadIdx.x;
    };
    if (has_rows(queries)) {
        *slot(part, FRAGMENTS) = make_float4(m.top[0], m.top[1], m.total[0], m.total[1]);
        UNROLLED (i, FRAGMENTS) {
            const float *sums = m.sums[i / ACROSS][i % ACROSS];
            *slot(part, i) = make_float4(sums[0], sums[1], sums[2], sums[3]);
        }
    }
    __threadfence();
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && (int)atomicInc(p.arrivals + tile, parts - 1) == parts - 1))
        return false;
    __threadfence();
    m = {{NO_SCORE_YET, NO_SCORE_YET}};
    for (part = 0; part < parts && has_rows(queries); part++) {
        const float4 head = __ldcg(slot(part, FRAGMENTS));
        raise_top(m, 0, head.x), raise_top(m, 1, head.y);
        const float upper = fast_exp2(head.x - m.top[0]), lower = fast_exp2(head.y - m.top[1]);
        m.total[0] += upper * head.z, m.total[1] += lower * head.w;
        UNROLLED (i, FRAGMENTS) {
            const float4 x = __ldcg(slot(part, i));
            float *sums = m.sums[i / ACROSS][i % ACROSS];
            sums[0] += upper * x.x, sums[1] += upper * x.y, sums[2] += lower * x.z, sums[3] += lower * x.w;
        }
    }
    return true;
}

template <typename Tiles> constexpr int RESIDENT = resident_bands(Tiles::VALUES *Tiles::OUT, Tiles::BIASED);

template <typename Tiles>
__global__ void __launch_bounds__(Tiles::THREADS, RESIDENT<Tiles> / Tiles::BANDS)
    attend(const __grid_constant__ Pass p) {
    const Job job = find_job(p);
    const Rows queries =
        ranked_queries(job, job.key_head * p.sharing + job.role % p.sharing, Tiles::BANDS * TILE);
    if (queries.first == queries.end) return;

    Rows keys = keys_seen(p, job, queries.first, queries.end);
    const int steps = tiles_of(keys.end - keys.first), part = job.role / p.sharing,
              parts = min(p.parts, tiles_of(steps, p.part_steps));
    if (part >= parts) return;
    keys.end = min(keys.end, keys.first + steps * (part + 1) / parts * TILE);
    keys.first += steps * part / parts * TILE;
    Tiles::keep(p, queries);
    Tiles::template fetch<true>(p, keys);
    if (const int at = threadIdx.x; at < Tiles::BANDS * TILE) {
        shared<Tiles>().queries[at] =
            queries.first + at < queries.end ? query_of(p.mask, queries.first + at) : Query{};
        if constexpr (Tiles::BIASED) shared<Tiles>().places[at] = place_of(p, queries, at);
    }

    Softmax<Tiles> m = {{NO_SCORE_YET, NO_SCORE_YET}};
    for (; keys.first < keys.end; keys = next_tile(keys)) {
        Tiles::arrive();
        if (keys.first + TILE < keys.end) Tiles::template fetch<false>(p, next_tile(keys));
        add_tile(m, p, queries, keys);
    }

    const int tile = ((job.group * p.heads + queries.head) * p.tiles + job.rank) * gridDim.y + blockIdx.y;
    if (parts > 1 && !merge_parts(m, p, queries, tile, part, parts)) return;
    UNROLLED (half, 2) {
        const int row = queries.first + kept_row(2 * half);
        m.total[half] = warp_sum(m.total[half], 4);
        if (row < queries.end && lane() % 4 == 0 && blockIdx.y == 0)
            ((float *)p.log_sum.data)[row * p.log_sum.stride + queries.head] =
                m.top[half] + log2f(m.total[half]);
    }
    __syncthreads();
    UNROLLED (set, Tiles::VALUES)
        store_sums<Tiles::OUT>(p, p.results[1 + set], p.width[1 + set], queries, m.sums[set], 1 / m.total[0],
                               1 / m.total[1]);
}

struct Forward {
    template <typename Tiles> static bool start(Team *team, Pass &p) {
        const Gpu *gpu = team_gpu(team);
        if (shared_bytes<Tiles>(false) > gpu->shared) return false;
        p.tiles = (int)ceil_div(p.mask.most_rows, Tiles::BANDS * TILE);
        const int64_t tiles = p.mask.groups * p.heads * p.tiles * ceil_div(widest(p), Tiles::OUT),
                      steps = ceil_div(p.mask.most_keys, TILE),
                      room = gpu->multiprocessors * RESIDENT<Tiles> / Tiles::BANDS;
        p.parts = tiles > TEAM_COUNTERS
                      ? 1
                      : (int)clamp64(min64(ceil_div(room, tiles), steps / LEAST_PART_STEPS), 1, MOST_PARTS);
        p.part_steps = (int)ceil_div(steps, p.parts);
        p.roles = p.sharing * p.parts;
        const int64_t part_bytes = (Softmax<Tiles>::FRAGMENTS + 1) * Tiles::THREADS * sizeof(float4);
        p.part_sums =
            (float4 *)prepare_operands<Tiles>(team, p, false, p.parts > 1 ? tiles * p.parts * part_bytes : 0);
        p.arrivals = team_counters(team);
        const Grid grid = grid_of<Tiles>(p, false);
        launch(team, attend<Tiles>, grid, p);
        return true;
    }

    // Two bands halve the reads of keys and values, which otherwise bound long rows.
    template <int WIDTH, int VALUES, bool BIASED> static bool tensor(Team *team, Pass &p) {
        if constexpr (WIDTH == 64 && VALUES == 1 && !BIASED)
            if (p.mask.most_rows > 4 * TILE)
                return start<TensorTiles<WIDTH, VALUES, WIDTH, 2, 1, BIASED>>(team, p);
        return start<TensorTiles<WIDTH, VALUES, WIDTH, 1, 1, BIASED>>(team, p);
    }
};

} // namespace

void cuda_attention(Team *team, const Attention *a) {
    Pass p = open_pass(a);
    start_pass<Forward>(team, p);
}
