// The host's share of attention: it picks the tiles, prepares their operands and lays out the grid.
#pragma once

#include "kernels/cuda/attention_bias.cuh"
#include "kernels/cuda/attention_plain.cuh"
#include "kernels/cuda/attention_tensor.cuh"
#include "kernels/cuda/table.cuh"

enum { BUNCH_ROWS = 32768 }; // of all heads: their operands take 16 MB or so of the L2 cache

// Bands that a multiprocessor should hold at once, given the registers that so many columns of sums take.
static constexpr int resident_bands(int columns, bool biased) {
    return biased || columns > 128 ? 2 : columns > 64 ? 3 : 4;
}

static Pass open_pass(const Attention *a) {
    const AttentionData *x = &a->data;
    Pass p = {.queries = {x->q},
              .keys = {x->k, x->values[0], x->values[1]},
              .results = {{}, x->out[0], x->out[1]},
              .log_sum = a->log_sum,
              .bias = x->bias,
              .mask = a->mask,
              .bias_kind = a->bias_kind,
              .coordinates = a->coordinates,
              .position = a->position,
              .heads = (int)a->heads,
              .key_heads = (int)a->kv_heads};
    for (int set = 0; set < SETS; set++) p.width[set] = (int)(p.keys[set].cols / a->kv_heads);
    p.scale = LOG2_E / sqrtf((float)p.width[0]);
    p.sharing = (int)(a->heads / a->kv_heads);
    p.bias_width = (int)(a->bias_kind == BIAS_FIRE    ? (int)FIRE_COMMON + FIRE_UNITS
                         : a->bias_kind == BIAS_ARRAY ? x->bias.cols / a->heads
                                                      : x->bias.cols);
    return p;
}

static int widest(const Pass &p) { return (int)max64(p.width[0], max64(p.width[1], p.width[2])); }
static bool whole_packs(const Pass &p) { return (p.width[0] | p.width[1] | p.width[2]) % PACK == 0; }

// Whether each block meets one tile only.
static bool single_step(const Pass &p) { return !p.mask.self.at && p.mask.most_rows <= TILE; }

template <typename Tiles> static int shared_bytes(bool backward) {
    return !Tiles::BIASED ? offsetof(Shared<Tiles>, places)
           : backward     ? sizeof(Shared<Tiles>)
                          : offsetof(Shared<Tiles>, spare);
}

// `Direction::start<Tiles>` launches the kernels. It returns false if their shared memory would not fit.
template <typename Direction, int WIDTH> static bool start_on_tensor_cores(Team *team, Pass &p) {
    if (p.bias_kind) return !p.width[2] && Direction::template tensor<std::max(WIDTH, 64), 1, true>(team, p);
    if (p.width[2]) return Direction::template tensor<WIDTH, 2, false>(team, p);
    return Direction::template tensor<WIDTH, 1, false>(team, p);
}

template <typename Direction> static void start_pass(Team *team, Pass &p) {
    if (!p.queries[0].rows) return;
    p.packs = whole_packs(p);
    for (int set = 0; set < SETS; set++)
        p.packs &= moves_in_packs(p.results[set], PACK) && moves_in_packs(p.key_results[set], PACK);
    const int width = widest(p);
    const bool started = team_operand(team) == BF16 && whole_packs(p) && width <= 128 &&
                         (width <= 32   ? start_on_tensor_cores<Direction, 32>(team, p)
                          : width <= 64 ? start_on_tensor_cores<Direction, 64>(team, p)
                                        : start_on_tensor_cores<Direction, 128>(team, p));
    if (!started) Direction::template start<PlainTiles>(team, p);
}

// For p.tiles tiles of rows, with p.roles blocks each.
template <typename Tiles> static Grid grid_of(Pass &p, bool backward) {
    const int64_t items = p.mask.groups * p.key_heads;
    p.bunch = (int)clamp64(BUNCH_ROWS / ((int64_t)p.tiles * Tiles::BANDS * TILE), 1, items);
    return {items * p.tiles * p.roles, ceil_div(widest(p), Tiles::OUT), Tiles::THREADS,
            shared_bytes<Tiles>(backward)};
}

// Returns `bytes` of scratch memory. For the tensor cores, it first replaces each operand that they cannot
// copy as it is by a dense bf16 one. That is TAPE's state, unless blocks read it only once and so round it
// themselves.
template <typename Tiles> static char *prepare_operands(Team *team, Pass &p, bool backward, int64_t bytes) {
    Matrix *all[] = {p.keys,        p.keys + 1,    p.keys + 2,    p.queries,
                     p.queries + 1, p.queries + 2, p.results + 1, p.results + 2};
    int64_t at[COUNT(all) + 1] = {round_up(bytes, 256)};
    for (int i = 0; i < COUNT(all); i++) {
        const Matrix *m = all[i];
        const bool ready =
            moves_in_packs(*m, PACK) && (m->type == BF16 || (m == p.keys + 2 && single_step(p)));
        const bool copied =
            !Tiles::EXACT && m->data && !ready && (backward || i <= SETS); // forward, `out` is no operand
        at[i + 1] = at[i] + (copied ? round_up(2 * m->rows * m->cols, 256) : 0);
    }
    char *memory = at[COUNT(all)] ? (char *)team_scratch_memory(team, at[COUNT(all)]) : NULL;
    for (int i = 0; i < COUNT(all); i++) {
        if (at[i + 1] == at[i]) continue;
        const Matrix copy = {memory + at[i], all[i]->rows, all[i]->cols, all[i]->cols, BF16, false};
        cuda_add(team, copy, Matrix{}, *all[i], Dropout{});
        *all[i] = copy;
    }
    return memory;
}
