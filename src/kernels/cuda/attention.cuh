// What attention's forward and backward kernels share: their arguments, a tile of scores, and its mask.
//
// A block keeps some rows of one head, queries or keys, and streams the other kind past them 64 at a time. A
// warp has 16 of the kept rows, and holds their scores and sums as the tensor cores lay them out: value
// [j][i] of lane l is in row l / 4 + 8 (i / 2) and column 8 j + 2 (l % 4) + i % 2. The products come from a
// class of `Tiles`, TensorTiles or PlainTiles; all else is written once.
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/fire.h"

constexpr int TILE = 64, WARP_ROWS = 16;
constexpr int BAND_WARPS = TILE / WARP_ROWS,
              BAND = BAND_WARPS * WARP; // a band of threads keeps a tile of rows
constexpr int SETS = 3;                 // a row's query or key, and its values

#define EACH_SCORE(j, i)                                                                                     \
    UNROLLED (j, TILE / 8)                                                                                   \
        UNROLLED (i, 4)

typedef float Scores[TILE / 8][4];

// It sees `count` keys from `first`. `along` is dout . out.
struct alignas(16) Query {
    float log_sum, along;
    int first, count;
};

// What a bias needs of a query.
struct alignas(16) Place {
    int self;
    FireDivisor divisor;
};

struct Pass {
    Matrix queries[SETS], keys[SETS]; // q and dout; k and the values
    Matrix results[SETS];             // dq and out
    Matrix key_results[SETS];         // dk and the values' gradients
    Matrix log_sum, bias;
    Mask mask;
    BiasKind bias_kind;
    const double *coordinates;
    Index position;
    int heads, key_heads;
    int width[SETS];         // of a head
    bool packs;              // whether all results move in packs
    float scale;             // from q.k to log2 odds
    int sharing;             // query heads of a key head
    int tiles, roles, bunch; // see `find_job`

    int parts,
        part_steps; // forward, blocks may share a tile's keys: at most so many, for this many steps or more
    float4 *part_sums;
    unsigned *arrivals;

    Query *described; // backward: [heads, rows]; if NULL, a block describes its one tile itself
    Matrix bias_gradient;
    float *bias_sums; // [heads, groups x tiles x warps, bias_width]
    int bias_width;
};

// Rows `first` to `end` - 1 of one head, or the first tile of them.
struct Rows {
    enum Kind { QUERIES, KEYS } kind;
    int head, first, end;
    int stage; // which of two places in shared memory a streamed tile has
};

DEVICE Matrix set_of(const Pass &p, const Rows &rows, int set) {
    return rows.kind == Rows::KEYS ? p.keys[set] : p.queries[set];
}

struct Job {
    int group, key_head, role, rank;
    int first, end; // the group's rows
};

// Each key head of each group has `tiles` x `roles` blocks, ranked from the heaviest under a causal mask.
// Those of `bunch` heads start together, by rank: enough to even out the load, few enough to find their rows
// in the cache.
DEVICE Job find_job(const Pass &p) {
    const unsigned heads = p.key_heads, together = p.bunch * p.tiles * p.roles;
    const unsigned start = blockIdx.x / together * p.bunch, within = blockIdx.x % together;
    const unsigned bunch = min(p.bunch, (unsigned)p.mask.groups * heads - start);
    const unsigned item = start + within % bunch, turn = within / bunch, group = item / heads;
    const Index starts = p.mask.group_start;
    return {(int)group,
            (int)(item % heads),
            (int)(turn % p.roles),
            (int)(turn / p.roles),
            (int)index_at(starts, group),
            (int)index_at(starts, group + 1)};
}

DEVICE int lane(void) { return threadIdx.x % WARP; }
DEVICE int warp(void) { return threadIdx.x / WARP; }
DEVICE int fragment_row(int i) { return lane() / 4 + i / 2 * 8; }
DEVICE int fragment_col(int j, int i) { return 8 * j + lane() % 4 * 2 + i % 2; }
DEVICE int kept_row(int i) { return warp() * WARP_ROWS + fragment_row(i); }
DEVICE bool has_rows(const Rows &kept) { return kept.first + kept_row(0) < kept.end; } // this thread
DEVICE int tiles_of(int rows, int tile = TILE) { return (rows + tile - 1) / tile; }

// The job's tile of queries, from the group's last. It is empty if the group has too few.
DEVICE Rows ranked_queries(const Job &job, int head, int tile) {
    const int before = tiles_of(job.end - job.first, tile) - 1 - job.rank, first = job.first + before * tile;
    return {Rows::QUERIES, head, first, before < 0 ? first : min(first + tile, job.end)};
}

DEVICE Query query_of(const Mask &mask, int row) {
    const int before = mask.before[row];
    return {0, 0, (int)index_at(mask.self, row) - before, before + 1 + mask.after[row]};
}

// The keys that rows `first` to `end` - 1 of the job see. One tile of rows that are their own keys needs no
// search.
DEVICE Rows keys_seen(const Pass &p, const Job &job, int first, int end) {
    if (!p.mask.self.at && job.end - job.first <= TILE) return {Rows::KEYS, job.key_head, job.first, job.end};
    const Query low = query_of(p.mask, first), high = query_of(p.mask, end - 1);
    return {Rows::KEYS, job.key_head, low.first, high.first + high.count};
}

DEVICE Rows next_tile(const Rows &rows) {
    return {rows.kind, rows.head, rows.first + TILE, rows.end, !rows.stage};
}

// Shared memory: the tiles, two tiles' queries and, with a bias, their places and a spare tile for each warp.

typedef float Spare[WARP_ROWS][TILE + 8]; // padded against bank conflicts

template <typename Tiles> struct Shared {
    alignas(16) char tiles[Tiles::BYTES];
    Query queries[2 * TILE];
    Place places[2 * TILE];
    Spare spare[BAND_WARPS];
};

template <typename Tiles> DEVICE Shared<Tiles> &shared(void) { return *(Shared<Tiles> *)shared_memory(); }

// The scores of queries from `row` against keys from `key`. They are transposed where the block keeps the
// keys.
template <bool TRANSPOSED> struct ScoreTile {
    const Query *queries;
    const Place *places;
    int head, row, key;

    DEVICE int query_at(int j, int i) { return TRANSPOSED ? fragment_col(j, i) : kept_row(i); }
    DEVICE int key_at(int j, int i) { return TRANSPOSED ? kept_row(i) : fragment_col(j, i); }
};

DEVICE bool sees(const Query &query, int key) {
    return (unsigned)(key - query.first) < (unsigned)query.count;
}

// Negative unless the query sees the whole tile of keys.
DEVICE int margin(const Query &query, int key) {
    return min(key - query.first, query.first + query.count - key - TILE);
}

// If the outermost queries see the whole tile, so do those between them.
template <bool TRANSPOSED> DEVICE void mask_scores(Scores &s, const ScoreTile<TRANSPOSED> &t) {
    const Query upper = t.queries[TRANSPOSED ? 0 : kept_row(0)],
                lower = t.queries[TRANSPOSED ? TILE - 1 : kept_row(2)];
    if (min(margin(upper, t.key), margin(lower, t.key)) >= 0) return;
    EACH_SCORE (j, i)
        if (!sees(t.queries[t.query_at(j, i)], t.key + t.key_at(j, i))) s[j][i] = -INFINITY;
}

// Lays COLS columns of a warp's fragments out as rows.
template <int COLS> DEVICE void spread(Spare &spare, const float fragments[][4], const float scale[2]) {
    __syncwarp();
    UNROLLED (j, COLS / 8)
        UNROLLED (half, 2)
            *(float2 *)&spare[fragment_row(2 * half)][fragment_col(j, 0)] =
                make_float2(fragments[j][2 * half] * scale[half], fragments[j][2 * half + 1] * scale[half]);
    __syncwarp();
}

// Stores this block's columns of one set of results, with each of the thread's two rows scaled. It overwrites
// the tiles, so it follows a barrier.
template <int OUT>
DEVICE void store_sums(const Pass &p, const Matrix &out, int width, const Rows &rows, const float sums[][4],
                       float upper, float lower) {
    constexpr int COLS = OUT < TILE ? OUT : TILE;
    Spare &spare = ((Spare *)shared_memory())[warp()];
    const float scale[2] = {upper, lower};
    const int first = rows.first + warp() * WARP_ROWS;
    if (!out.data || first >= rows.end) return;
    UNROLLED (panel, OUT / COLS) {
        spread<COLS>(spare, sums + panel * COLS / 8, scale);
        const int c = lane() % (COLS / PACK) * PACK, col = blockIdx.y * OUT + panel * COLS + c;
#pragma unroll 1
        for (int r = lane() / (COLS / PACK); r < min(WARP_ROWS, rows.end - first) && col < width;
             r += WARP * PACK / COLS) {
            if (p.packs) {
                const float4 x = *(float4 *)&spare[r][c], y = *(float4 *)&spare[r][c + 4];
                store<PACK>(out, first + r, rows.head * width + col,
                            {x.x, x.y, x.z, x.w, y.x, y.y, y.z, y.w});
                continue;
            }
#pragma unroll 1
            for (int i = 0; i < min(PACK, width - col); i++)
                store_one(out, first + r, rows.head * width + col + i, spare[r][c + i]);
        }
    }
}
