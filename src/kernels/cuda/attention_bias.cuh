// Attention's biases and their gradients, for a warp's share of a tile of scores.
//
// A warp sums the gradient of a table or of FIRE into its own row of Pass.bias_sums; a later kernel adds the
// rows.
#pragma once

#include "kernels/cuda/attention.cuh"

// Rows past the end repeat the last.
DEVICE Place place_of(const Pass &p, const Rows &rows, int at) {
    const int row = min(rows.first + at, rows.end - 1);
    Place place = {(int)index_at(p.mask.self, row)};
    if (p.bias_kind == BIAS_FIRE)
        place.divisor =
            fire_divisor(fire_of((float *)p.bias.data, 0), (float)p.coordinates[index_at(p.position, row)]);
    return place;
}

template <bool TRANSPOSED> DEVICE int offset_at(const ScoreTile<TRANSPOSED> &t, int j, int i) {
    return max(t.places[t.query_at(j, i)].self - t.key - t.key_at(j, i), 0);
}

// FIRE's hidden units, one to a lane. Over a tile's range of u most are on or off throughout, and add up to a
// line; the others bend within it.
static_assert((int)FIRE_UNITS == WARP, "a unit to a lane");

struct Units {
    float w1, b1, w2;
    bool on;
    unsigned bent; // lanes
};

template <bool EXACT, bool TRANSPOSED>
DEVICE Units open_units(Scores &u, const Pass &p, const ScoreTile<TRANSPOSED> &t) {
    const Fire f = fire_of((float *)p.bias.data, t.head);
    const float c = fabsf(*f.c), w1 = f.w1[lane()], b1 = f.b1[lane()];
    float low = INFINITY, high = 0;
    EACH_SCORE (j, i) {
        const float x = c * (float)offset_at(t, j, i);
        u[j][i] = (EXACT ? log1pf(x) : __logf(1 + x)) * t.places[t.query_at(j, i)].divisor.inverse;
        low = fminf(low, u[j][i]), high = fmaxf(high, u[j][i]);
    }
    const bool at_low = w1 * -warp_max(-low) + b1 > 0, at_high = w1 * warp_max(high) + b1 > 0;
    return {w1, b1, f.w2[lane()], at_low && at_high, __ballot_sync(ALL_LANES, at_low != at_high)};
}

DEVICE float of_first_lane(float value, unsigned lanes) {
    return __shfl_sync(ALL_LANES, value, __ffs(lanes) - 1);
}

// Scores are in the units of q.k.
template <bool EXACT, bool TRANSPOSED>
DEVICE void add_bias(Scores &s, const Pass &p, const ScoreTile<TRANSPOSED> &t) {
    const Matrix &bias = p.bias;
    const float nat = LOG2_E / p.scale;
    if (p.bias_kind == BIAS_TABLE) {
        const float *table = (const float *)bias.data + t.head * bias.stride;
        EACH_SCORE (j, i) s[j][i] += nat * __ldg(table + min(offset_at(t, j, i), (int)bias.cols - 1));
    } else if (p.bias_kind == BIAS_ARRAY) {
        const float *array = (const float *)bias.data + t.row * bias.stride + t.head * p.bias_width;
        EACH_SCORE (j, i) {
            const int at = t.query_at(j, i), key = t.key + t.key_at(j, i);
            if (sees(t.queries[at], key))
                s[j][i] += nat * __ldg(array + (at * (int)bias.stride + key - t.queries[at].first));
        }
    } else if (p.bias_kind == BIAS_FIRE) {
        Scores u;
        const Units mine = open_units<EXACT>(u, p, t);
        const float gain = mine.on ? nat * mine.w2 : 0, slope = warp_sum(gain * mine.w1),
                    intercept = warp_sum(gain * mine.b1);
        EACH_SCORE (j, i) s[j][i] += slope * u[j][i] + intercept;
        for (unsigned bent = mine.bent; bent; bent &= bent - 1) {
            const float w1 = of_first_lane(mine.w1, bent), b1 = of_first_lane(mine.b1, bent),
                        w2 = nat * of_first_lane(mine.w2, bent);
            EACH_SCORE (j, i) s[j][i] += w2 * fmaxf(w1 * u[j][i] + b1, 0);
        }
    }
}

// A lane's sums of the scores' gradient g so far.
struct BiasSums {
    float *row;         // the warp's; lane l owns every column l + 32 n of a table's
    float far;          // a table: for its last column
    float g, gu;        // FIRE: g and g u, over all the warp's scores for which this lane's unit is on
    float c, threshold; // FIRE: this lane's share of these gradients
};

DEVICE void add_table_gradient(BiasSums &sums, const Scores &ds, Spare &spare, const Pass &p,
                               const ScoreTile<false> &t) {
    const Place *places = t.places + warp() * WARP_ROWS;
    const int far = p.bias_width - 1, low = max(places[0].self - t.key - (TILE - 1), 0),
              high = min(places[WARP_ROWS - 1].self - t.key, far - 1);
    const float whole[2] = {1, 1};
    EACH_SCORE (j, i)
        if (offset_at(t, j, i) >= far) sums.far += ds[j][i];
    if (low > high) return;
    spread<TILE>(spare, ds, whole);
    for (int offset = low / WARP * WARP + lane(); offset <= high; offset += WARP) {
        float sum = sums.row[offset];
        UNROLLED (r, WARP_ROWS) {
            const unsigned col = places[r].self - offset - t.key;
            if (col < TILE) sum += spare[r][col];
        }
        sums.row[offset] = sum;
    }
}

DEVICE void store_array_gradient(const Scores &ds, Spare &spare, const Pass &p, const ScoreTile<false> &t) {
    const float whole[2] = {1, 1};
    spread<TILE>(spare, ds, whole);
#pragma unroll 1
    for (int at = lane(); at < WARP_ROWS * TILE; at += WARP) {
        const int row = warp() * WARP_ROWS + at / TILE, key = t.key + at % TILE;
        if (sees(t.queries[row], key))
            store_one(p.bias_gradient, t.row + row, t.head * p.bias_width + key - t.queries[row].first,
                      spare[at / TILE][at % TILE]);
    }
}

template <bool EXACT>
DEVICE void add_fire_gradient(BiasSums &sums, const Scores &ds, const Pass &p, const ScoreTile<false> &t) {
    Scores u, slope; // of the bias by u
    const Units mine = open_units<EXACT>(u, p, t);
    const float line = warp_sum(mine.on ? mine.w2 * mine.w1 : 0), c = *fire_of((float *)p.bias.data, 0).c;
    float g = 0, gu = 0;
    EACH_SCORE (j, i) slope[j][i] = line, g += ds[j][i], gu += ds[j][i] * u[j][i];
    g = warp_sum(g), gu = warp_sum(gu);
    if (mine.on) sums.g += g, sums.gu += gu;
    for (unsigned bent = mine.bent; bent; bent &= bent - 1) {
        const float w1 = of_first_lane(mine.w1, bent), b1 = of_first_lane(mine.b1, bent),
                    w2 = of_first_lane(mine.w2, bent);
        g = gu = 0;
        EACH_SCORE (j, i)
            if (w1 * u[j][i] + b1 > 0) slope[j][i] += w2 * w1, g += ds[j][i], gu += ds[j][i] * u[j][i];
        g = warp_sum(g), gu = warp_sum(gu);
        if (lane() == __ffs(bent) - 1) sums.g += g, sums.gu += gu;
    }
    const float sign = sign_of(c);
    EACH_SCORE (j, i) {
        const FireDivisor divisor = t.places[kept_row(i)].divisor;
        const float offset = (float)offset_at(t, j, i), dpsi = ds[j][i] * slope[j][i] * divisor.inverse;
        sums.c += dpsi * (__fdividef(sign * offset, 1 + fabsf(c) * offset) - u[j][i] * divisor.by_c);
        sums.threshold -= dpsi * u[j][i] * divisor.by_threshold;
    }
}

// Of the blocks that share a tile of queries by columns, the first sums the bias's gradient.
DEVICE bool sums_bias(const Pass &p) { return p.bias_gradient.data && blockIdx.y == 0; }

// Even a block without rows must do this.
DEVICE BiasSums open_bias_sums(const Pass &p, const Job &job, const Rows &queries) {
    if (p.bias_kind == BIAS_ARRAY) {
        for (int row = queries.first + warp(); row < queries.end && !p.bias_gradient.accumulate;
             row += BAND_WARPS)
            for (int col = query_of(p.mask, row).count + lane(); col < p.bias_width; col += WARP)
                store_one(p.bias_gradient, row, queries.head * p.bias_width + col, 0);
        return {};
    }
    const int64_t block = (queries.head * p.mask.groups + job.group) * p.tiles + job.rank;
    float *row = p.bias_sums + (block * BAND_WARPS + warp()) * p.bias_width;
    for (int col = lane(); col < p.bias_width; col += WARP) row[col] = 0;
    return {row};
}

template <bool EXACT>
DEVICE void add_bias_gradient(BiasSums &sums, const Scores &ds, Spare &spare, const Pass &p,
                              const ScoreTile<false> &t) {
    if (p.bias_kind == BIAS_TABLE) add_table_gradient(sums, ds, spare, p, t);
    if (p.bias_kind == BIAS_ARRAY) store_array_gradient(ds, spare, p, t);
    if (p.bias_kind == BIAS_FIRE) add_fire_gradient<EXACT>(sums, ds, p, t);
}

// FIRE's row is laid out as the parameters of one head.
DEVICE void close_bias_sums(const BiasSums &sums, const Pass &p, int head) {
    const float far = warp_sum(sums.far), c = warp_sum(sums.c), threshold = warp_sum(sums.threshold);
    __syncwarp();
    if (p.bias_kind == BIAS_TABLE && lane() == 0) sums.row[p.bias_width - 1] = far;
    if (p.bias_kind != BIAS_FIRE) return;
    const Fire f = fire_of((float *)p.bias.data, head), d = fire_of(sums.row, 0);
    const int unit = lane();
    d.w1[unit] = f.w2[unit] * sums.gu, d.b1[unit] = f.w2[unit] * sums.g;
    d.w2[unit] = f.w1[unit] * sums.gu + f.b1[unit] * sums.g;
    if (unit == 0) *d.c = c, *d.threshold = threshold;
}
