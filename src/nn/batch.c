// Lays sequences out in a batch.
#include "nn/batch.h"

#include <string.h>

static int64_t most_targets(Capacity c) { return c.sequences * (c.targets ? c.targets : c.length); }

typedef struct {
    char *block;
    int64_t used;
} Cursor;

static void *take(Cursor *cursor, int64_t count, int64_t size) {
    char *array = cursor->block ? cursor->block + cursor->used : NULL;
    cursor->used += round_up(count * size, 256);
    return array;
}

int64_t batch_lay_out(Batch *b, Capacity c, int64_t slot_bytes, char *block) {
    int64_t rows = c.sequences * c.length, targets = most_targets(c), outputs = max64(c.logits, c.values);
    Cursor at = {block, 0};
    int32_t **by_row[] = {&b->token,  &b->place, &b->table_row, &b->sequence,
                          &b->before, &b->after, &b->cache_row};
    int32_t **by_target[] = {&b->target_row, &b->target, &b->other_target};
    for (int64_t i = 0; i < COUNT(by_row); i++) *by_row[i] = take(&at, rows, 4);
    for (int64_t i = 0; i < COUNT(by_target); i++) *by_target[i] = take(&at, targets, 4);
    b->features = take(&at, rows * c.features, 4);
    b->group_start = take(&at, c.sequences + 1, 4);
    b->other_share = take(&at, targets, 4);
    b->truth = take(&at, targets * c.values, 4);
    b->coordinates = take(&at, MAX_AXES * max64(c.positions, c.length), 8);
    b->slots = take(&at, slot_bytes, 1);
    b->loss = take(&at, targets, 4);
    b->predicted = take(&at, targets, 4);
    b->logits = outputs ? take(&at, targets * outputs, 4) : NULL;
    return at.used;
}

void batch_clear(Batch *b) {
    b->rows = b->groups = b->targets = b->sequences = b->first_place = b->places = 0;
    b->earlier = b->elsewhere = (Amount){0};
}

int64_t batch_add_sequence(Batch *b, Sequence s) {
    int64_t first = b->rows, place = s.shift + s.cached,
            end = max64(b->first_place + b->places, place + s.rows);
    for (int64_t i = 0; i < s.rows; i++) {
        b->place[first + i] = (int32_t)(place + i);
        b->before[first + i] = (int32_t)(s.cached + i);
        b->after[first + i] = s.causal ? 0 : (int32_t)(s.rows - 1 - i);
        b->cache_row[first + i] = (int32_t)(s.cache_start + s.cached + i);
        b->sequence[first + i] = (int32_t)b->sequences;
    }
    b->first_place = first ? min64(b->first_place, place) : place;
    b->places = end - b->first_place;
    b->rows += s.rows;
    b->sequences++;
    if (!first || s.cache_start || b->rows - b->group_start[b->groups - 1] > GROUP_ROWS) b->groups++;
    b->group_start[b->groups] = (int32_t)b->rows;
    return first;
}

void batch_add_target(Batch *b, int64_t row, int32_t target) {
    b->target_row[b->targets] = (int32_t)row;
    b->target[b->targets] = b->other_target[b->targets] = target;
    b->other_share[b->targets++] = 0;
}

int64_t batch_add_tokens(Batch *batch, const int32_t *tokens, int64_t count, int64_t first_target) {
    int64_t row = batch_add_sequence(batch, (Sequence){count - 1, .causal = true});
    memcpy(batch->token + row, tokens, (count - 1) * sizeof *tokens);
    for (int64_t i = first_target; i < count; i++) batch_add_target(batch, row + i - 1, tokens[i]);
    return row;
}

static Amount without_own(const Batch *b, Combination combination) {
    double sums[] = {(double)b->sequences, (double)b->rows, (double)b->targets};
    ranks_combine(sums, COUNT(sums), combination);
    return (Amount){(int64_t)sums[0] - b->sequences, (int64_t)sums[1] - b->rows,
                    (int64_t)sums[2] - b->targets};
}

void batch_join_ranks(Batch *b) {
    b->earlier = without_own(b, COMBINE_RUNNING_SUM);
    b->elsewhere = without_own(b, COMBINE_SUM);
}
