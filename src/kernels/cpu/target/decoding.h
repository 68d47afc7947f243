// Attention for a few queries over a long cache, which is read once and where it lies.
//
// Here keys take the lanes. A task is one row against a run of its keys, for all heads; then the runs'
// softmaxes are merged.
#pragma once

#include "kernels/cpu/target/bias.h"
#include "kernels/cpu/target/pack.h"
#include "kernels/cpu/team.h"

enum { FEW_QUERIES = 3, SPAN_VECTORS = 4, SPAN_KEYS = SPAN_VECTORS * LANES };

// Far enough apart that a masked score has weight exactly 0, even before any real score is seen.
static const float MASKED = -1e30f, NO_SCORE_YET = -1e20f;

// One head's online softmax, in log2 odds.
typedef struct {
    vec total;
    float top;
    vec sums[]; // of the first set of values, in whole vectors; then of the second
} Running;

typedef struct {
    const Attention *attention;
    int64_t d, width[2], vectors[2];
    int64_t runs, bytes; // of each row; of a Running
    bool whole;
    char *running; // [rows][runs][heads]
} Decoding;

INLINE Running *running_at(const Decoding *x, int64_t task, int64_t head) {
    return (Running *)(x->running + (task * x->attention->heads + head) * x->bytes);
}

// With `whole`, a span has all its keys, in bf16, and heads are whole vectors: its loops then have no tests.
INLINE Row span_row(Matrix m, int64_t row, const bool whole) {
    if (whole) m.type = BF16;
    return row_of(m, whole ? row : min64(row, m.rows - 1));
}

// q . k for LANES keys; spare lanes repeat the last.
INLINE vec score_keys(const word *q, Matrix k, const bool whole) {
    vec sums[LANES];
    UNROLL for (int i = 0; i < LANES; i++) {
        const Row key = span_row(k, i, whole);
        vec sum = {0};
        int64_t c = 0;
        do sum = dot(sum, uvec_at(q + c / DEPTH), load_words(key, c, whole ? DEPTH * LANES : k.cols - c));
        while ((c += DEPTH * LANES) < k.cols);
        sums[i] = sum;
    }
    return lane_sums(sums);
}

// sums = fade sums + weights values
INLINE void mix_values(vec *sums, float fade, const float *weights, Matrix values, const bool whole) {
    FOR_LANES (c, count, values.cols) {
        vec parts[4] = {fade * sums[c / LANES]};
        for (int64_t k = 0; k < values.rows; k += 4)
            UNROLL for (int i = 0; i < 4; i++) parts[i] +=
                weights[k + i] * load(span_row(values, k + i, whole), c, whole ? LANES : count);
        sums[c / LANES] = (parts[0] + parts[1]) + (parts[2] + parts[3]);
    }
}

INLINE void attend_span(const Decoding *x, const word *q, int64_t task, int64_t head, int64_t key,
                        int64_t count, const bool whole) {
    const Attention *a = x->attention;
    const int64_t row = task / x->runs, kv_head = head / (a->heads / a->kv_heads);
    Running *r = running_at(x, task, head);
    vec scores[SPAN_VECTORS], most = splat(r->top);
    FOR_LANES (k, left, count) {
        vec s =
            score_keys(q, matrix_block(a->data.k, key + k, min64(LANES, left), kv_head * x->d, x->d), whole) *
            (LOG2_E / sqrtf((float)x->d));
        if (a->bias_kind) s += LOG2_E * bias_along_keys(a, row, head, index_at(a->mask.self, row) - key - k);
        scores[k / LANES] = select_lanes(lane_numbers() < (int32_t)left, s, splat(MASKED));
        most = vec_max(most, scores[k / LANES]);
    }
    const float top = lane_max(most), fade = real_exp2(splat(r->top - top))[0];
    float weights[SPAN_KEYS];
    r->top = top;
    r->total *= fade;
    FOR_LANES (k, left, count) r->total += vec_at(weights + k) = real_exp2(scores[k / LANES] - top);
    for (int i = 0; i < 2 && x->width[i]; i++)
        mix_values(r->sums + i * x->vectors[0], fade, weights,
                   matrix_block(a->data.values[i], key, count, kv_head * x->width[i], x->width[i]), whole);
}

static void attend_run(Team *team, const Decoding *x, int64_t task) {
    const Attention *a = x->attention;
    const int64_t row = task / x->runs, run = task % x->runs, pitch = round_up(words_for(x->d), LANES);
    const int64_t first = index_at(a->mask.self, row) - a->mask.before[row],
                  keys = a->mask.before[row] + 1 + a->mask.after[row],
                  end = first + keys * (run + 1) / x->runs;
    word *q = team_scratch(team, 4 * a->heads * pitch);
    pack_rows(q, pitch, (Matrix){matrix_at(a->data.q, row, 0), a->heads, x->d, x->d, a->data.q.type, false});
    memset(running_at(x, task, 0), 0, a->heads * x->bytes);
    for (int64_t head = 0; head < a->heads; head++) running_at(x, task, head)->top = NO_SCORE_YET;
    for (int64_t key = first + keys * run / x->runs, fetched = key; key < end; key += SPAN_KEYS)
        for (int64_t head = 0; head < a->heads; head++) {
            for (; fetched < min64(end, key + SPAN_KEYS + SPAN_KEYS * (head + 1) / a->heads); fetched++) {
                prefetch_row(a->data.k, fetched);
                for (int i = 0; i < 2 && x->width[i]; i++) prefetch_row(a->data.values[i], fetched);
            }
            if (x->whole && key + SPAN_KEYS <= end)
                attend_span(x, q + head * pitch, task, head, key, SPAN_KEYS, true);
            else
                attend_span(x, q + head * pitch, task, head, key, min64(SPAN_KEYS, end - key), false);
        }
}

static void merge_runs(const Decoding *x, int64_t row, int64_t head) {
    const Attention *a = x->attention;
    Running *all = running_at(x, row * x->runs, head);
    for (int64_t run = 1; run < x->runs; run++) {
        const Running *next = running_at(x, row * x->runs + run, head);
        const float top = fmaxf(all->top, next->top), mine = exp2f(all->top - top),
                    theirs = exp2f(next->top - top);
        all->top = top;
        all->total = mine * all->total + theirs * next->total;
        for (int64_t v = 0; v < x->vectors[0] + x->vectors[1]; v++)
            all->sums[v] = mine * all->sums[v] + theirs * next->sums[v];
    }
    const float total = lane_sum(all->total);
    *(float *)matrix_at(a->log_sum, row, head) = all->top + log2f(total);
    for (int i = 0; i < 2; i++)
        FOR_LANES (c, count, x->width[i])
            store(row_at(a->data.out[i], row, head * x->width[i]), c, count,
                  all->sums[i * x->vectors[0] + c / LANES] / total);
}

static void attend_by_rows(Team *team, const Attention *a) {
    const int64_t rows = a->data.q.rows;
    Decoding x = {a, a->data.q.cols / a->heads,
                  .runs = min64(team->size, ceil_div(4 * team->size, max64(rows, 1)))};
    x.whole = a->data.k.type == BF16 && x.d % (DEPTH * LANES) == 0;
    for (int i = 0; i < 2; i++) {
        x.width[i] = a->data.values[i].cols / a->kv_heads;
        x.vectors[i] = ceil_div(x.width[i], LANES);
        if (x.width[i]) x.whole &= a->data.values[i].type == BF16 && x.width[i] % LANES == 0;
    }
    x.bytes = (int64_t)(sizeof(Running) + sizeof(vec) * (x.vectors[0] + x.vectors[1]));
    x.running = team_common_scratch(team, rows * x.runs * a->heads * x.bytes);
    TEAM_FOR (task, team, rows * x.runs) attend_run(team, &x, task);
    TEAM_ROWS (item, team, rows * a->heads) merge_runs(&x, item / a->heads, item % a->heads);
}
