// Attention biases and their gradients, for a vector of queries against a run of keys.
//
// The kinds that go by offset start from a table: of the biases, or of FIRE's psi. With neighbouring queries
// in the lanes, a key's entries are one run of that table. An array has a row for each query, and is
// transposed in blocks.
#pragma once

#include "kernels/cpu/target/vector.h"
#include "kernels/fire.h"

// For the query heads of one key/value head. Tables have a vector's margin on each side.
typedef struct {
    const Attention *attention;
    int64_t first_head, heads, keys, pitch;
    float scale;     // from nats to the units of q.k
    float *tables;   // [heads][pitch] of biases; or psi
    float *slopes;   // [heads][pitch] of their gradients; or the derivative of psi by c
    float *gradient; // this member's sum, dense; NULL if it is not wanted, and for an array
} Bias;

// A vector of queries. Keys count from the head's first.
typedef struct {
    ivec self, first, seen;          // its own key; the first that it sees, and how many
    vec inverse, by_c, by_threshold; // FIRE: 1 over u's divisor, and the divisor's derivatives
    int64_t head, row, count;
    int64_t begin, end;     // the keys that have a bias
    bool neighbours, alike; // their own keys follow each other; they all see the same keys
} BiasLanes;

static void fill_tables(const Bias *b) {
    const Matrix bias = b->attention->data.bias;
    const bool fire = b->attention->bias_kind == BIAS_FIRE;
    for (int64_t head = 0; head < (fire ? 1 : b->heads); head++) {
        const float *row = matrix_at(bias, fire ? 0 : b->first_head + head, 0);
        for (int64_t i = 0; i < b->pitch; i++) {
            int64_t offset = max64(i - LANES, 0), at = head * b->pitch + i;
            b->tables[at] =
                fire ? log1pf(fabsf(*row) * (float)offset) : b->scale * row[min64(offset, bias.cols - 1)];
            if (b->gradient) b->slopes[at] = fire ? psi_slope(*row, (float)offset) : 0;
        }
    }
}

static void fold_tables(const Bias *b) {
    const int64_t cols = b->attention->data.bias.cols;
    if (b->attention->bias_kind != BIAS_TABLE) return;
    for (int64_t head = 0; head < b->heads; head++)
        for (int64_t offset = 0; offset < b->keys; offset++)
            b->gradient[(b->first_head + head) * cols + min64(offset, cols - 1)] +=
                b->slopes[head * b->pitch + LANES + offset];
}

// For the `count` queries from `row`; spare lanes repeat the last.
static BiasLanes bias_lanes(const Bias *b, int64_t head, int64_t row, int64_t count, int64_t first_key) {
    const Attention *a = b->attention;
    BiasLanes q = {.head = head,
                   .row = row,
                   .count = min64(count, LANES),
                   .begin = b->keys,
                   .neighbours = true,
                   .alike = true};
    for (int i = 0; i < LANES; i++) {
        int64_t step = min64(i, count - 1), self = index_at(a->mask.self, row + step) - first_key;
        q.self[i] = (int32_t)self;
        q.first[i] = (int32_t)self - a->mask.before[row + step];
        q.seen[i] = a->mask.before[row + step] + 1 + a->mask.after[row + step];
        q.alike &= q.first[i] == q.first[0] && q.seen[i] == q.seen[0];
        q.begin = min64(q.begin, q.first[i]);
        q.end = max64(q.end, a->bias_kind == BIAS_ARRAY ? q.first[i] + q.seen[i] : self + 1);
        q.neighbours &= self == q.self[0] + step;
        if (a->bias_kind != BIAS_FIRE) continue;
        const FireDivisor divisor = fire_divisor(fire_of(a->data.bias.data, head),
                                                 (float)a->coordinates[index_at(a->position, row + step)]);
        q.inverse[i] = divisor.inverse;
        q.by_c[i] = divisor.by_c;
        q.by_threshold[i] = divisor.by_threshold;
    }
    return q;
}

INLINE vec look_up(const float *table, const BiasLanes *q, int64_t key) {
    if (q->neighbours) return vec_at(table + LANES + q->self[0] - key);
    vec entries = {0};
    for (int i = 0; i < LANES; i++) entries[i] = table[LANES + max64(q->self[i] - key, 0)];
    return entries;
}

// FIRE's u for some keys. Over their range most units are on or off throughout; the others bend within it.
enum { FIRE_KEYS = 48 };

typedef struct {
    vec u[FIRE_KEYS];
    int on[FIRE_UNITS], bent[FIRE_UNITS], on_count, bent_count;
} Span;

static void open_span(Span *s, const Bias *b, const BiasLanes *q, int64_t key, int64_t count) {
    const Fire f = fire_of(b->attention->data.bias.data, q->head);
    for (int64_t k = 0; k < count; k++) s->u[k] = look_up(b->tables, q, key + k) * q->inverse;
    const float low = -lane_max(-s->u[count - 1]), high = lane_max(s->u[0]);
    int on = 0, bent = 0;
    for (int j = 0; j < FIRE_UNITS; j++) {
        bool at_low = f.w1[j] * low + f.b1[j] > 0, at_high = f.w1[j] * high + f.b1[j] > 0;
        s->on[on] = s->bent[bent] = j;
        on += at_low & at_high;
        bent += at_low ^ at_high;
    }
    s->on_count = on;
    s->bent_count = bent;
}

static void add_fire(float *scores, int64_t stride, const Bias *b, const BiasLanes *q, int64_t key,
                     int64_t count) {
    const Fire f = fire_of(b->attention->data.bias.data, q->head);
    Span s;
    open_span(&s, b, q, key, count);
    float slope = 0, intercept = 0;
    for (int i = 0; i < s.on_count; i++) {
        slope += f.w2[s.on[i]] * f.w1[s.on[i]];
        intercept += f.w2[s.on[i]] * f.b1[s.on[i]];
    }
    vec sums[FIRE_KEYS];
    for (int64_t k = 0; k < count; k++) sums[k] = slope * s.u[k] + intercept;
    for (int i = 0; i < s.bent_count; i++) {
        const float w1 = f.w1[s.bent[i]], b1 = f.b1[s.bent[i]], w2 = f.w2[s.bent[i]];
        UNROLL_SOME for (int64_t k = 0; k < count; k++) sums[k] += w2 * vec_max(w1 * s.u[k] + b1, splat(0));
    }
    for (int64_t k = 0; k < count; k++) vec_at(scores + k * stride) += b->scale * sums[k];
}

// With g the scores' gradient, every parameter's is linear in these sums over the scores for which a unit is
// on.
typedef struct {
    vec g, gu, gc; // g; g u; g times the derivative of psi(offset) by c
} FireSums;

static void add_units_gradient(const Bias *b, const BiasLanes *q, const int *units, int count,
                               FireSums sums) {
    const Fire f = fire_of(b->attention->data.bias.data, q->head), d = fire_of(b->gradient, q->head);
    const float g = lane_sum(sums.g), gu = lane_sum(sums.gu);
    float slope = 0;
    for (int i = 0; i < count; i++) {
        int j = units[i];
        d.w1[j] += f.w2[j] * gu;
        d.b1[j] += f.w2[j] * g;
        d.w2[j] += f.w1[j] * gu + f.b1[j] * g;
        slope += f.w2[j] * f.w1[j];
    }
    *d.c += slope * lane_sum(q->inverse * (sums.gc - sums.gu * q->by_c));
    *d.threshold -= slope * lane_sum(q->inverse * sums.gu * q->by_threshold);
}

static void add_fire_gradient(const Bias *b, const BiasLanes *q, Matrix ds, int64_t key) {
    const Fire f = fire_of(b->attention->data.bias.data, q->head);
    Span s;
    open_span(&s, b, q, key, ds.rows);
    FireSums terms[FIRE_KEYS], all = {0};
    for (int64_t k = 0; k < ds.rows; k++) {
        vec g = load(row_of(ds, k), 0, LANES);
        terms[k] = (FireSums){g, g * s.u[k], g * look_up(b->slopes, q, key + k)};
        all.g += g;
        all.gu += terms[k].gu;
        all.gc += terms[k].gc;
    }
    add_units_gradient(b, q, s.on, s.on_count, all);
    for (int i = 0; i < s.bent_count; i++) {
        const float w1 = f.w1[s.bent[i]], b1 = f.b1[s.bent[i]];
        FireSums sums = {0};
        for (int64_t k = 0; k < ds.rows; k++) {
            ivec on = w1 * s.u[k] + b1 > 0;
            sums.g += (vec)(on & (ivec)terms[k].g);
            sums.gu += (vec)(on & (ivec)terms[k].gu);
            sums.gc += (vec)(on & (ivec)terms[k].gc);
        }
        add_units_gradient(b, q, s.bent + i, 1, sums);
    }
}

// A query's part of an array, or of its gradient.
INLINE Row array_row(Matrix array, const Attention *a, int64_t row, int64_t head) {
    return row_at(array, row, head * (array.cols / a->heads));
}

// Entries `at` to `at` + LANES - 1 of the `seen` in a row, with zeros for those that it lacks.
static vec load_seen(Row row, int64_t at, int64_t seen) {
    if (at >= 0) return at < seen ? load(row, at, seen - at) : splat(0);
    float shifted[2 * LANES] = {0};
    vec_at(shifted + LANES) = load(row, 0, seen);
    return vec_at(shifted + max64(LANES + at, 0));
}

static void store_seen(Row row, int64_t at, int64_t seen, int64_t count, vec x) {
    const int64_t skipped = max64(-at, 0), left = min64(count, seen - at) - skipped;
    if (left <= 0) return;
    if (skipped) {
        float shifted[2 * LANES] = {0};
        vec_at(shifted) = x;
        x = vec_at(shifted + skipped);
    }
    store(row, at + skipped, left, x);
}

// With `plain`, the array is fp32 and the queries are alike, as in a window. A block then stays in registers.
INLINE void add_array_blocks(Matrix scores, const Bias *b, const BiasLanes *q, int64_t key,
                             const bool plain) {
    const Matrix array = b->attention->data.bias;
    const char *first = array_row(array, b->attention, q->row, q->head).data;
    const int64_t pitch = array.stride * type_size(array.type), end = min64(scores.rows, q->end - key),
                  last = q->count - 1;
    const float scale = b->scale;
    for (int64_t k = max64(q->begin - key, 0); k < end; k += LANES) {
        vec block[LANES];
        UNROLL for (int i = 0; i < LANES; i++) {
            const Row row = {(char *)first + min64(i, last) * pitch, plain ? F32 : array.type, false};
            block[i] = plain ? load(row, key + k - q->begin, end - k)
                             : load_seen(row, key + k - q->first[i], q->seen[i]);
        }
        transpose(block);
        UNROLL for (int i = 0; i < LANES; i++) if (k + i < end)
            vec_at((float *)scores.data + (k + i) * scores.stride) += scale * block[i];
    }
}

static void add_array(Matrix scores, const Bias *b, const BiasLanes *q, int64_t key) {
    if (q->alike && b->attention->data.bias.type == F32)
        add_array_blocks(scores, b, q, key, true);
    else
        add_array_blocks(scores, b, q, key, false);
}

INLINE void store_array_blocks(Row first, int64_t pitch, const BiasLanes *q, Matrix ds, int64_t key,
                               const bool plain) {
    const int64_t end = min64(ds.rows, q->end - key), rows = q->count;
    ds.type = OPERAND;
    for (int64_t k = max64(q->begin - key, 0); k < end; k += LANES) {
        vec block[LANES];
        UNROLL for (int i = 0; i < LANES; i++) block[i] = load(row_of(ds, min64(k + i, end - 1)), 0, LANES);
        transpose(block);
        UNROLL for (int i = 0; i < LANES; i++) {
            const Row row = {first.data + i * pitch, first.type, first.accumulate};
            if (i < rows && plain)
                store(floats((float *)row.data), key + k - q->begin, end - k, block[i]);
            else if (i < rows)
                store_seen(row, key + k - q->first[i], q->seen[i], min64(LANES, end - k), block[i]);
        }
    }
}

// Each entry belongs to one score, so no two members meet.
static void store_array_gradient(Matrix gradient, const Bias *b, const BiasLanes *q, Matrix ds, int64_t key) {
    const Row first = array_row(gradient, b->attention, q->row, q->head);
    const int64_t pitch = gradient.stride * type_size(gradient.type),
                  window = gradient.cols / b->attention->heads;
    if (q->alike && gradient.type == F32 && !gradient.accumulate)
        store_array_blocks(first, pitch, q, ds, key, true);
    else
        store_array_blocks(first, pitch, q, ds, key, false);
    if (key + ds.rows < q->end || key >= q->end) return; // the rest is for the last run of keys
    for (int i = 0; i < q->count; i++)
        FOR_LANES (c, count, window - q->seen[i])
            store((Row){first.data + i * pitch, first.type, first.accumulate}, q->seen[i] + c, count,
                  splat(0));
}

// In nats, for one query against the keys that lie `offset`, `offset` - 1, ... rows back.
static vec bias_along_keys(const Attention *a, int64_t row, int64_t head, int64_t offset) {
    const Matrix bias = a->data.bias;
    vec x = {0}, sum = {0};
    if (a->bias_kind == BIAS_ARRAY)
        return load_seen(array_row(bias, a, row, head), a->mask.before[row] - offset,
                         a->mask.before[row] + 1 + a->mask.after[row]);
    if (a->bias_kind == BIAS_TABLE) {
        const float *table = matrix_at(bias, head, 0);
        for (int i = 0; i < LANES; i++) x[i] = table[clamp64(offset - i, 0, bias.cols - 1)];
        return x;
    }
    const Fire f = fire_of(bias.data, head);
    for (int i = 0; i < LANES; i++) x[i] = log1pf(fabsf(*f.c) * (float)max64(offset - i, 0));
    x *= fire_divisor(f, (float)a->coordinates[index_at(a->position, row)]).inverse;
    for (int j = 0; j < FIRE_UNITS; j++) sum += f.w2[j] * vec_max(f.w1[j] * x + f.b1[j], splat(0));
    return sum;
}

// `scores` and `ds` are [keys from `key`, LANES].
static void add_bias(Matrix scores, const Bias *b, const BiasLanes *q, int64_t key) {
    const int64_t count = min64(scores.rows, q->end - key);
    float *first = scores.data;
    if (b->attention->bias_kind == BIAS_ARRAY) {
        add_array(scores, b, q, key);
        return;
    }
    if (b->attention->bias_kind == BIAS_FIRE) {
        for (int64_t k = 0; k < count; k += FIRE_KEYS)
            add_fire(first + k * scores.stride, scores.stride, b, q, key + k, min64(FIRE_KEYS, count - k));
        return;
    }
    const float *table = b->tables + (q->head - b->first_head) * b->pitch;
    for (int64_t k = 0; k < count; k++) vec_at(first + k * scores.stride) += look_up(table, q, key + k);
}

static void add_bias_gradient(const Bias *b, const BiasLanes *q, Matrix ds, int64_t key) {
    const int64_t count = min64(ds.rows, q->end - key);
    if (b->attention->bias_kind == BIAS_FIRE) {
        for (int64_t k = 0; k < count; k += FIRE_KEYS)
            add_fire_gradient(b, q, matrix_rows(ds, k, min64(FIRE_KEYS, count - k)), key + k);
        return;
    }
    float *table = b->slopes + (q->head - b->first_head) * b->pitch + LANES;
    for (int64_t phase = 0; phase < LANES;
         phase++) // neighbouring keys' runs overlap, and would stall each other
        for (int64_t k = phase; k < count; k += LANES) {
            vec g = load(row_of(ds, k), 0, LANES);
            if (q->neighbours)
                vec_at(table + q->self[0] - key - k) += g;
            else
                for (int i = 0; i < LANES; i++) table[max64(q->self[i] - key - k, 0)] += g[i];
        }
}
