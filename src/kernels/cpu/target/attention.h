// Tiled attention, forward and backward, with no T x T array.
//
// Scores are held transposed, a key to a row and a query to a lane, so the softmax needs no sums across lanes
// and any head width fills the registers. Both sets of values ride in one product.
#pragma once

#include "kernels/cpu/target/attention_operands.h"
#include "kernels/cpu/target/decoding.h"
#include "kernels/cpu/target/rows.h"
#include "kernels/cpu/target/tile.h"
#include "kernels/cpu/team.h"

// An operand of a tile's product: words at [row * row + step * step].
typedef struct {
    const word *words;
    int64_t row, step;
} Strided;

static void tile_product(Matrix out, Strided a, const word *b, int64_t b_step, int64_t depth) {
    product(&(Product){.out = out,
                       .base = out.accumulate ? out : (Matrix){0},
                       .scale = 1,
                       .a = a.words,
                       .a_row = a.row,
                       .a_step = a.step,
                       .b = b,
                       .b_step = b_step,
                       .steps = words_for(depth)});
}

static Matrix by_queries(float *data, int64_t rows, const Queries *q, bool accumulate) {
    return (Matrix){data, rows, q->lanes, QUERIES, F32, accumulate};
}

// scores = k q^T for `count` keys, biased, masked, and padded with a masked key up to a whole word.
static void score(const Head *h, const Queries *q, int64_t key, int64_t count) {
    tile_product(by_queries(h->scores, count, q, false),
                 (Strided){h->k_rows + key * h->d / DEPTH, h->d / DEPTH, 1}, h->q_transposed, QUERIES, h->d);
    for (int64_t i = 0; h->attention->bias_kind && i < q->lanes; i += LANES)
        add_bias((Matrix){h->scores + i, count, LANES, QUERIES, F32, true}, &h->bias, q->biases + i / LANES,
                 key);
    for (int64_t k = key; k < key + round_up(count, DEPTH); k++) {
        if (k >= q->open_begin && k < q->open_end) continue;
        for (int64_t i = 0; i < q->lanes; i += LANES) {
            float *s = h->scores + (k - key) * QUERIES + i;
            vec_at(s) = select_lanes(((ivec)uvec_at(q->first + i) <= (int32_t)k) &
                                         ((ivec)uvec_at(q->last + i) >= (int32_t)k),
                                     vec_at(s), splat(MASKED));
        }
    }
}

// The online softmax: `top` and `total` run over the keys so far, and the sums are rescaled when `top` rises.
static void attend(const Head *h, const Queries *q) {
    const Attention *a = h->attention;
    const float scale = h->scale;
    _Alignas(64) float top[QUERIES], total[QUERIES];
    for (int64_t i = 0; i < q->lanes; i++) {
        top[i] = NO_SCORE_YET;
        total[i] = 0;
    }
    for (int64_t key = q->begin; key < q->end; key += KEYS_FORWARD) {
        int64_t count = min64(KEYS_FORWARD, q->end - key), steps = words_for(count);
        score(h, q, key, count);
        for (int64_t i = 0; i < q->lanes; i += LANES) {
            const float *scores = h->scores + i;
            word *weights = h->weights + i;
            vec before = vec_at(top + i), most[2] = {splat(MASKED), splat(MASKED)}, sum = {0};
            for (int64_t k = 0; k < steps; k++)
                UNROLL for (int j = 0; j < DEPTH; j++) most[j] =
                    vec_max(most[j], vec_at(scores + (k * DEPTH + j) * QUERIES));
            vec now = vec_max(vec_max(most[0], most[1]) * scale, before), fade = real_exp2(before - now);
            for (int64_t k = 0; k < steps; k++) {
                vec p[2] = {0};
                UNROLL for (int j = 0; j < DEPTH; j++) p[j] =
                    real_exp2(vec_at(scores + (k * DEPTH + j) * QUERIES) * scale - now);
                sum += DEPTH == 2 ? p[0] + p[1] : p[0];
                uvec_at(weights + k * QUERIES) = words_across(p);
            }
            vec_at(top + i) = now;
            vec_at(total + i) = vec_at(total + i) * fade + sum;
            if (key > q->begin && lane_max(now - before) > 0)
                for (int64_t c = 0; c < h->v; c++) vec_at(h->sums + c * QUERIES + i) *= fade;
        }
        tile_product(by_queries(h->sums, h->v, q, key > q->begin),
                     (Strided){h->v_columns + key / DEPTH * h->v_pitch, 1, h->v_pitch}, h->weights, QUERIES,
                     count);
    }
    for (int64_t i = 0; i < q->count; i++)
        *(float *)matrix_at(a->log_sum, q->row + i, q->head) = top[i] + log2f(total[i]);
    for (int64_t i = 0; i < q->lanes; i += LANES) vec_at(total + i) = 1.0f / vec_at(total + i);
    for (int i = 0; i < 2 && h->width[i]; i++)
        unpack_transposed(queries_of(q, a->data.out[i], h->width[i]), h->sums + i * h->width[0] * QUERIES,
                          QUERIES, total);
}

// With P the weights and dP = dout v^T: dS = P (dP - dout . out); dv = P^T dout; dk = dS^T q; dq = dS k.
static void attend_backward(const Head *h, const Queries *q, const AttentionData *d, int64_t v_needed) {
    const Attention *a = h->attention;
    const float scale = h->scale;
    _Alignas(64) float log_sum[QUERIES], along[QUERIES] = {0}, dq_scale[QUERIES];
    for (int64_t i = 0; i < q->lanes; i++) {
        log_sum[i] = i < q->count ? *(float *)matrix_at(a->log_sum, q->row + i, q->head) : -NO_SCORE_YET;
        dq_scale[i] = scale / LOG2_E;
    }
    pack_columns(h->q_columns, h->d_pitch, 0, queries_of(q, a->data.q, h->d));
    for (int i = 0; i < 2 && h->width[i]; i++) {
        Matrix dout = queries_of(q, d->out[i], h->width[i]), out = queries_of(q, a->data.out[i], h->width[i]);
        pack_transposed(h->dout_transposed + i * h->width[0] / DEPTH * QUERIES, QUERIES, dout);
        pack_columns(h->dout_columns + i * h->width[0], h->v_pitch, 0, dout);
        for (int64_t r = 0; r < q->count; r++) {
            vec sum = {0};
            FOR_LANES (c, count, dout.cols)
                sum += load(row_of(dout, r), c, count) * load(row_of(out, r), c, count);
            along[r] += lane_sum(sum);
        }
    }
    const Row p_rows = {(char *)h->p_rows, OPERAND, false}, ds_rows = {(char *)h->ds_rows, OPERAND, false};
    const float *scores = h->scores, *dp = h->dp;
    word *weights = h->weights;
    for (int64_t key = q->begin; key < q->end; key += KEYS_BACKWARD) {
        int64_t count = min64(KEYS_BACKWARD, q->end - key), steps = words_for(count);
        score(h, q, key, count);
        tile_product(by_queries(h->dp, count, q, false),
                     (Strided){h->v_rows + key * h->v_pitch / DEPTH, h->v_pitch / DEPTH, 1},
                     h->dout_transposed, QUERIES, h->v);
        if (count % DEPTH) memset(h->dp + count * QUERIES, 0, sizeof(float[QUERIES]));
        for (int64_t i = 0; i < q->lanes; i += LANES) {
            vec normaliser = vec_at(log_sum + i), mean = vec_at(along + i);
            for (int64_t k = 0; k < steps; k++) {
                vec ds[DEPTH];
                UNROLL for (int j = 0; j < DEPTH; j++) {
                    int64_t at = (k * DEPTH + j) * QUERIES + i;
                    vec p = real_exp2(vec_at(scores + at) * scale - normaliser);
                    ds[j] = p * (vec_at(dp + at) - mean);
                    store(p_rows, at, LANES, p);
                    store(ds_rows, at, LANES, ds[j]);
                }
                uvec_at(weights + k * QUERIES + i) = words_across(ds);
            }
        }
        for (int64_t i = 0; a->bias_kind && d->bias.data && i < q->lanes; i += LANES) {
            const Matrix ds = {ds_rows.data + i * type_size(OPERAND), count, LANES, QUERIES, OPERAND, false};
            if (has_tables(a))
                add_bias_gradient(&h->bias, q->biases + i / LANES, ds, key);
            else
                store_array_gradient(d->bias, &h->bias, q->biases + i / LANES, ds, key);
        }
        tile_product((Matrix){h->dv + key * h->v_pitch, count, v_needed, h->v_pitch, F32, true},
                     (Strided){h->p_rows, QUERIES / DEPTH, 1}, h->dout_columns, h->v_pitch, q->count);
        tile_product((Matrix){h->dk + key * h->d_pitch, count, h->d, h->d_pitch, F32, true},
                     (Strided){h->ds_rows, QUERIES / DEPTH, 1}, h->q_columns, h->d_pitch, q->count);
        tile_product(by_queries(h->sums, h->d, q, key > q->begin),
                     (Strided){h->k_columns + key / DEPTH * h->d_pitch, 1, h->d_pitch}, h->weights, QUERIES,
                     count);
    }
    if (d->q.data) unpack_transposed(queries_of(q, d->q, h->d), h->sums, QUERIES, dq_scale);
}

// Adds up the members' sums for this member's share of the keys. `offset` picks dk or a part of dv.
static void finish_keys(Matrix out, Head *const *members, int parts, int part, bool is_key, int64_t offset) {
    if (!out.data) return;
    const Head *h = members[part];
    const float scale = is_key ? h->scale / LOG2_E : 1;
    for (int64_t k = h->keys * part / parts; k < h->keys * (part + 1) / parts; k++)
        FOR_LANES (c, count, out.cols) {
            vec sum = {0};
            for (int i = 0; i < parts; i++)
                sum += vec_at((is_key ? members[i]->dk + k * h->d_pitch : members[i]->dv + k * h->v_pitch) +
                              offset + c);
            store(row_of(out, k), c, count, sum * scale);
        }
}

// One of `parts` members' share of a head: every parts-th tile of queries.
static void run_head(Team *team, const AttentionData *d, const Attention *a, int64_t item, int parts,
                     float *dbias) {
    Head h = open_head(team, a, item, d, dbias);
    int part = team->rank % parts;
    if (d) {
        memset(h.dk, 0, 4 * h.keys * h.d_pitch);
        memset(h.dv, 0, 4 * h.keys * h.v_pitch);
    }
    int64_t group = a->heads / a->kv_heads, tiles = ceil_div(h.rows, QUERIES);
    for (int64_t i = part; i < tiles * group; i += parts) {
        Queries q;
        open_queries(&q, &h, h.head * group + i % group, h.row + i / group * QUERIES);
        if (d)
            attend_backward(&h, &q, d, d->values[1].data ? h.v : h.width[0]);
        else
            attend(&h, &q);
    }
    if (!d) return;
    if (dbias) fold_tables(&h.bias);
    Head *members[parts];
    if (parts > 1) team_offer(team, &h);
    for (int i = 0; i < parts; i++) members[i] = parts > 1 ? team_offered(team, team->rank - part + i) : &h;
    finish_keys(keys_of(&h, d->k, h.d), members, parts, part, true, 0);
    for (int i = 0; i < 2; i++)
        finish_keys(keys_of(&h, d->values[i], h.width[i]), members, parts, part, false, i * h.width[0]);
    if (parts > 1) team_barrier(team);
}

// Whole heads go to single members. If they are few and do not share out evenly, members split each one.
static void run_heads(Team *team, const AttentionData *gradients, const Attention *a) {
    int64_t items = a->mask.groups * a->kv_heads;
    int parts = 1;
    if (items < 4 * team->size)
        while (team->size % parts || items % (team->size / parts)) parts++;
    // The bias's gradient is summed by each member, so then its share of the heads must be a fixed one.
    float *dbias = NULL;
    if (gradients && gradients->bias.data && has_tables(a)) {
        int64_t bytes = 4 * round_up(a->data.bias.rows * a->data.bias.cols, 16);
        dbias = memset((char *)team_common_scratch(team, team->size * bytes) + team->rank * bytes, 0, bytes);
    }
    if (parts == 1 && !dbias) {
        TEAM_FOR (item, team, items) run_head(team, gradients, a, item, 1, NULL);
        return;
    }
    for (int64_t item = team->rank / parts; item < items; item += team->size / parts)
        run_head(team, gradients, a, item, parts, dbias);
    if (dbias)
        sum_partials(team, gradients->bias, dbias);
    else
        team_barrier(team);
}

static void attention(Team *team, const Attention *a) {
    if (a->mask.self.at && a->data.q.rows <= FEW_QUERIES * a->mask.groups)
        attend_by_rows(team, a);
    else
        run_heads(team, NULL, a);
}

static void attention_backward(Team *team, const AttentionData *gradients, const Attention *a) {
    run_heads(team, gradients, a);
}
