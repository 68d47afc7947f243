// Packs attention's operands: a head's keys and values once, and its queries a tile at a time.
#pragma once

#include "kernels/cpu/target/bias.h"
#include "kernels/cpu/target/pack.h"
#include "kernels/cpu/team.h"

enum { QUERIES = 64, KEYS_FORWARD = 96, KEYS_BACKWARD = 48 }; // in a tile

// One key/value head over one group of rows, with its operands packed.
typedef struct {
    const Attention *attention;
    int64_t head, row, rows, key, keys;
    int64_t d, width[2], v;   // of a key; of each set of values; of both
    int64_t d_pitch, v_pitch; // rounded up to whole vectors
    float scale;              // from q.k to log2 odds
    word *k_rows, *k_columns, *v_rows, *v_columns;
    word *q_transposed, *q_columns, *dout_transposed, *dout_columns;
    float *scores, *dp, *sums;        // [keys of a tile][QUERIES] twice; [d or v][QUERIES]
    word *p_rows, *ds_rows, *weights; // P and dS as operands; `weights` is whichever is summed over keys
    float *dk, *dv;                   // [keys][pitch]
    Bias bias;
} Head;

// A tile's queries, and the keys they see, counted from the head's first key.
typedef struct {
    _Alignas(64) int32_t first[QUERIES], last[QUERIES];
    BiasLanes biases[QUERIES / LANES];
    int64_t head, row, count, lanes;
    int64_t begin, end;           // seen by some
    int64_t open_begin, open_end; // seen by all
} Queries;

INLINE bool has_tables(const Attention *a) { return a->bias_kind == BIAS_TABLE || a->bias_kind == BIAS_FIRE; }

static void carve_head(Head *h, Carver *c, bool backward) {
    int64_t keys = round_up(h->keys, DEPTH), tile = (backward ? KEYS_BACKWARD : KEYS_FORWARD) * QUERIES;
    h->k_rows = carve(c, keys * h->d / DEPTH);
    h->q_transposed = carve(c, h->d / DEPTH * QUERIES);
    h->scores = carve(c, tile);
    h->weights = carve(c, tile / DEPTH);
    h->sums = carve(c, (backward ? h->d : h->v) * QUERIES);
    if (has_tables(h->attention)) h->bias.tables = carve(c, h->bias.heads * h->bias.pitch);
    if (h->bias.gradient) h->bias.slopes = carve(c, h->bias.heads * h->bias.pitch);
    if (!backward) {
        h->v_columns = carve(c, keys / DEPTH * h->v_pitch);
        return;
    }
    h->k_columns = carve(c, keys / DEPTH * h->d_pitch);
    h->v_rows = carve(c, keys * h->v_pitch / DEPTH);
    h->q_columns = carve(c, QUERIES / DEPTH * h->d_pitch);
    h->dout_transposed = carve(c, h->v / DEPTH * QUERIES);
    h->dout_columns = carve(c, QUERIES / DEPTH * h->v_pitch);
    h->dp = carve(c, tile);
    h->p_rows = carve(c, tile / DEPTH);
    h->ds_rows = carve(c, tile / DEPTH);
    h->dk = carve(c, keys * h->d_pitch);
    h->dv = carve(c, keys * h->v_pitch);
}

static Matrix keys_of(const Head *h, Matrix m, int64_t width) {
    return matrix_block(m, h->key, h->keys, h->head * width, width);
}

static Matrix queries_of(const Queries *q, Matrix m, int64_t width) {
    return matrix_block(m, q->row, q->count, q->head * width, width);
}

static Head open_head(Team *team, const Attention *a, int64_t item, bool backward, float *dbias) {
    const Mask *mask = &a->mask;
    int64_t group = item / a->kv_heads, end = 0;
    Head h = {.attention = a,
              .head = item % a->kv_heads,
              .row = index_at(mask->group_start, group),
              .key = INT64_MAX,
              .d = a->data.q.cols / a->heads};
    h.rows = index_at(mask->group_start, group + 1) - h.row;
    for (int64_t r = h.row; r < h.row + h.rows; r++) {
        h.key = min64(h.key, index_at(mask->self, r) - mask->before[r]);
        end = max64(end, index_at(mask->self, r) + mask->after[r] + 1);
    }
    h.key = min64(h.key, end); // a group may be empty
    h.keys = end - h.key;
    for (int i = 0; i < 2; i++) h.v += h.width[i] = a->data.values[i].cols / a->kv_heads;
    h.d_pitch = round_up(h.d, LANES);
    // The second set of values is packed after the first, in whole vectors that must end within the row.
    h.v_pitch = round_up(h.width[0] + round_up(h.width[1], DEPTH * LANES), DEPTH * LANES);
    h.scale = LOG2_E / sqrtf((float)h.d);
    const int64_t sharing = a->heads / a->kv_heads;
    h.bias = (Bias){
        a, h.head * sharing, sharing, h.keys, h.keys + LANES + LANES, sqrtf((float)h.d), .gradient = dbias};
    Carver carver = {0};
    carve_head(&h, &carver, backward);
    carve_head(&h, &(Carver){team_scratch(team, carver.used), 0}, backward);

    if (has_tables(a)) fill_tables(&h.bias);
    Matrix k = keys_of(&h, a->data.k, h.d);
    pack_rows(h.k_rows, h.d / DEPTH, k);
    if (backward) pack_columns(h.k_columns, h.d_pitch, 0, k);
    for (int i = 0; i < 2 && h.width[i]; i++) {
        Matrix values = keys_of(&h, a->data.values[i], h.width[i]);
        if (backward)
            pack_rows(h.v_rows + i * h.width[0] / DEPTH, h.v_pitch / DEPTH, values);
        else
            pack_columns(h.v_columns + i * h.width[0], h.v_pitch, 0, values);
    }
    return h;
}

static void open_queries(Queries *q, const Head *h, int64_t head, int64_t row) {
    const Mask *mask = &h->attention->mask;
    q->head = head;
    q->row = row;
    q->count = min64(QUERIES, h->row + h->rows - row);
    q->lanes = round_up(q->count, LANES);
    q->begin = q->open_end = h->keys;
    q->end = q->open_begin = 0;
    for (int64_t i = 0; i < q->lanes; i++) {
        int64_t r = row + min64(i, q->count - 1), self = index_at(mask->self, r) - h->key;
        int64_t first = self - mask->before[r], last = self + mask->after[r];
        q->first[i] = (int32_t)first;
        q->last[i] = (int32_t)last;
        q->begin = min64(q->begin, first);
        q->end = max64(q->end, last + 1);
        q->open_begin = max64(q->open_begin, first);
        q->open_end = min64(q->open_end, last + 1);
    }
    q->begin -= q->begin % DEPTH;
    for (int64_t i = 0; h->attention->bias_kind && i < q->count; i += LANES)
        q->biases[i / LANES] = bias_lanes(&h->bias, head, row + i, q->count - i, h->key);
    pack_transposed(h->q_transposed, QUERIES, queries_of(q, h->attention->data.q, h->d));
}
