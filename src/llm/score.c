// Scores sequences: through a cache where neighbours begin alike, and otherwise in batches of similar length.
#include "llm/score.h"

#include "llm/generate.h"
#include "llm/sources.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LEAST_SHARED = 64 }; // tokens

static int64_t inputs_of(const Scored *row) { return row->ids.count - 1; }
static int64_t length_of(const Scored *row) { return max64(row->scaled_for, inputs_of(row)); }
static bool has_targets(const Scored *row) { return row->ids.count > row->first_target; }

static bool take_losses(float *logprobs, const float *loss, int64_t count, Error *error) {
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(loss[i]))
            return FAIL(error, "the logits are not finite; the model's weights are damaged");
        logprobs[i] = -loss[i];
    }
    return true;
}

// How many of its inputs the row after `before` need not run: their keys and results are those of `before`.
static int64_t shared_inputs(const Scored *before, const Llm *llm) {
    const Scored *row = before + 1;
    if (!has_targets(before) || !has_targets(row) ||
        (length_of(row) != length_of(before) && positions_depend_on_length(&llm->positions)))
        return 0;
    int64_t same = 0, most = min64(before->ids.count, row->ids.count);
    if (row->first_target < before->first_target) most = min64(most, row->first_target);
    while (same < most && row->ids.items[same] == before->ids.items[same]) same++;
    return max64(same - 1, 0);
}

// A short prefix is cheaper to repeat in a large batch.
static bool worth_sharing(const Scored *before, const Llm *llm) {
    return shared_inputs(before, llm) >= max64(LEAST_SHARED, inputs_of(before + 1) / 8);
}

// Each row overwrites the cache from where it departs from the one before.
static bool score_in_turn(Scored *rows, int64_t count, Llm *llm, Error *error) {
    SCOPED_ARENA(scratch);
    int64_t longest = 1;
    for (int64_t i = 0; i < count; i++) longest = max64(longest, length_of(rows + i));
    const int64_t chunk = min64(PREFILL_CHUNK, longest);
    Session session;
    if (!model_start(&session, &llm->model, &scratch,
                     (Capacity){1, chunk, .targets = chunk, .cache_rows = longest}, error))
        return false;
    Batch *batch = session.batch;
    batch->length = longest;
    for (Scored *row = rows; row < rows + count; row++) {
        int64_t cached = row > rows ? shared_inputs(row - 1, llm) : 0;
        float *next = row->logprobs;
        for (int64_t t = row->first_target; t <= cached; t++)
            *next++ = row[-1].logprobs[t - row[-1].first_target];
        for (; cached < inputs_of(row); cached += batch->rows, next += batch->targets) {
            batch_clear(batch);
            batch_add_sequence(batch,
                               (Sequence){min64(chunk, inputs_of(row) - cached), cached, .causal = true});
            memcpy(batch->token, row->ids.items + cached, batch->rows * sizeof(int32_t));
            for (int64_t i = max64(0, row->first_target - 1 - cached); i < batch->rows; i++)
                batch_add_target(batch, i, row->ids.items[cached + i + 1]);
            graph_run(session.graph, batch);
            if (!take_losses(next, batch->loss, batch->targets, error)) return false;
        }
    }
    return true;
}

// `rows` are in order, the longest first.
static bool score_in_batches(const Scored *rows, int64_t count, Llm *llm, Error *error) {
    SCOPED_ARENA(scratch);
    const Source shape = {{.length = length_of(rows), .targets = length_of(rows)}, .examples = count};
    const bool equal_only = positions_depend_on_length(&llm->positions);
    Session session;
    if (!measure_start(&session, &llm->model, &scratch, &shape, error)) return false;
    Batch *batch = session.batch;
    for (const Scored *row = rows, *next = rows; row < rows + count;) {
        batch_clear(batch);
        batch->length = length_of(row);
        for (; next < rows + count && batch->sequences < session.graph->capacity.sequences &&
               (!equal_only || length_of(next) == batch->length);
             next++)
            batch_add_tokens(batch, next->ids.items, next->ids.count, next->first_target);
        graph_run(session.graph, batch);
        for (const float *loss = batch->loss; row < next; row++) {
            int64_t targets = row->ids.count - row->first_target;
            if (!take_losses(row->logprobs, loss, targets, error)) return false;
            loss += targets;
        }
    }
    return true;
}

static int longer_first(const void *a, const void *b) {
    return (length_of(a) < length_of(b)) - (length_of(a) > length_of(b));
}

bool llm_score(Scored *rows, int64_t count, Arena *arena, Llm *llm, Error *error) {
    SCOPED_ARENA(scratch);
    for (Scored *row = rows; row < rows + count; row++) {
        if (!positions_check_length(&llm->positions, length_of(row), error)) return false;
        row->logprobs = NEW(arena, float, max64(0, row->ids.count - row->first_target));
    }
    Scored *alone = NEW(&scratch, Scored, count), *last = alone;
    for (int64_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && worth_sharing(rows + end - 1, llm)) end++;
        if (end - first > 1 && !score_in_turn(rows + first, end - first, llm, error)) return false;
        if (end - first == 1 && has_targets(rows + first)) *last++ = rows[first];
    }
    qsort(alone, last - alone, sizeof *alone, longer_first);
    // Lengths within a factor of 4 share a graph.
    for (const Scored *first = alone, *end = alone; first < last; first = end) {
        while (end < last && 4 * length_of(end) > length_of(first)) end++;
        if (!score_in_batches(first, end - first, llm, error)) return false;
    }
    return true;
}
