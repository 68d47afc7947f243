// Kernels on runs of values, which are often shorter than a vector: sparse maps and maxima.
#pragma once

#include "kernels/cpu/target/vector.h"
#include "kernels/cpu/team.h"

// Runs first..end-1 of a piece, whose values start at `to` and `from`.
typedef struct {
    Row to, from;
    int64_t first, end;
} Stretch;

INLINE void remap_singles(Stretch s, const Remap map) {
    float *to = (float *)s.to.data;
    const float *from = (const float *)s.from.data;
    const Tap *tap = map.taps + map.start[s.first];
    for (int64_t i = s.first; i < s.end; i++) {
        float sum = 0;
        for (; tap < map.taps + map.start[i + 1]; tap++) sum += tap->weight * from[tap->from - map.origin];
        to[i] = s.to.accumulate ? to[i] + sum : sum;
    }
}

// With constant types, so that each use compiles to its own loop.
INLINE void remap_runs(Stretch s, const Remap map, const Type to_type, const Type from_type) {
    const Row to = {s.to.data, to_type, s.to.accumulate}, from = {s.from.data, from_type, false};
    for (int64_t i = s.first; i < s.end; i++) {
        const Tap *first = map.taps + map.start[i], *end = map.taps + map.start[i + 1];
        if (end - first == 1) {
            const Tap tap = *first;
            FOR_LANES (c, count, map.run)
                store(to, i * map.run + c, count,
                      tap.weight * load(from, (tap.from - map.origin) * map.run + c, count));
            continue;
        }
        FOR_LANES (c, count, map.run) {
            vec sum = {0};
            for (const Tap *tap = first; tap < end; tap++)
                sum += tap->weight * load(from, (tap->from - map.origin) * map.run + c, count);
            store(to, i * map.run + c, count, sum);
        }
    }
}

static void remap(Team *team, Matrix out, Matrix in, const Remap *map) {
    if (!out.data || map->pieces == 0) return;
    const int64_t out_size = out.rows * out.cols / map->pieces, in_size = in.rows * in.cols / map->pieces,
                  runs = out_size / map->run, all = map->pieces * runs;
    const int64_t first = all * team->rank / team->size, end = all * (team->rank + 1) / team->size;
    for (int64_t piece = first / max64(runs, 1); piece * runs < end; piece++) {
        const Stretch s = {row_at(out, 0, piece * out_size), row_at(in, 0, piece * in_size),
                           max64(first - piece * runs, 0), min64(end - piece * runs, runs)};
        if (out.type == F32 && in.type == F32 && map->run == 1)
            remap_singles(s, *map);
        else if (out.type == OPERAND && in.type == OPERAND)
            remap_runs(s, *map, OPERAND, OPERAND);
        else
            remap_runs(s, *map, out.type, in.type);
    }
    team_barrier(team);
}

// Lanes past `count` never win.
INLINE vec load_candidates(Row row, int64_t col, int64_t count) {
    vec x = load(row, col, count);
    return count >= LANES ? x : select_lanes(lane_numbers() < (int32_t)count, x, splat(-INFINITY));
}

// Lane i is the largest of run i, for up to LANES runs. The tree is that of lane_sums.
INLINE vec run_maxima(Row row, int64_t runs, int64_t length) {
    vec most[LANES];
    for (int64_t i = 0; i < LANES; i++) {
        vec x = splat(-INFINITY);
        FOR_LANES (c, count, i < runs ? length : 0)
            x = vec_max(x, load_candidates(row, i * length + c, count));
        most[i] = x;
    }
    UNROLL for (int half = LANES / 2; half > 0; half /= 2) UNROLL for (int i = 0; i < half; i++) most[i] =
        vec_max(zip(most[i], most[i + half], 0), zip(most[i], most[i + half], 1));
    return most[0];
}

static void maximum(Team *team, Matrix out, Matrix in) {
    if (!out.data) return;
    const int64_t length = in.cols / out.cols;
    TEAM_ROWS (r, team, out.rows)
        FOR_LANES (c, runs, out.cols)
            store(row_of(out, r), c, runs, run_maxima(row_at(in, r, c * length), runs, length));
}

static void maximum_backward(Team *team, Matrix din, Matrix dout, Matrix in) {
    if (!din.data) return;
    const int64_t length = in.cols / dout.cols;
    TEAM_ROWS (r, team, dout.rows)
        FOR_LANES (first, runs, dout.cols) {
            const Row x = row_at(in, r, first * length), dx = row_at(din, r, first * length);
            const vec most = run_maxima(x, runs, length);
            vec ties[LANES];
            for (int64_t i = 0; i < LANES; i++) {
                vec equal = {0};
                FOR_LANES (c, count, i < runs ? length : 0)
                    equal += select_lanes(load_candidates(x, i * length + c, count) == most[i], splat(1),
                                          splat(0));
                ties[i] = equal;
            }
            const vec share = load(row_of(dout, r), first, runs) / lane_sums(ties);
            for (int64_t i = 0; i < min64(runs, LANES); i++)
                FOR_LANES (c, count, length)
                    store(dx, i * length + c, count,
                          select_lanes(load(x, i * length + c, count) == most[i], splat(share[i]), splat(0)));
        }
}
