// Lays sequences out in a batch.
#include "nn/batch.h"

enum { GROUP_ROWS = 64 }; // short sequences share a tile of attention

static int64_t most_targets(Capacity c) { return c.sequences * (c.targets ? c.targets : c.length); }

double batch_bytes(Capacity c) {
    return 4 * ((double)c.sequences * (double)c.length * (double)(7 + c.features) +
                (double)most_targets(c) * (double)(6 + c.logits));
}

Batch *batch_new(Arena *arena, Capacity c) {
    int64_t rows = c.sequences * c.length, targets = most_targets(c);
    Batch *b = NEW(arena, Batch, 1);
    int32_t **by_row[] = {&b->token,  &b->place, &b->table_row, &b->sequence,
                          &b->before, &b->after, &b->cache_row};
    int32_t **by_target[] = {&b->target_row, &b->target, &b->other_target, &b->predicted};
    for (int64_t i = 0; i < COUNT(by_row); i++) *by_row[i] = NEW(arena, int32_t, rows);
    for (int64_t i = 0; i < COUNT(by_target); i++) *by_target[i] = NEW(arena, int32_t, targets);
    b->features = NEW(arena, float, rows *c.features);
    b->group_start = NEW(arena, int32_t, c.sequences + 1);
    b->other_share = NEW(arena, float, targets);
    b->loss = NEW(arena, float, targets);
    b->coordinates = NEW(arena, double, MAX_AXES *max64(c.positions, c.length));
    b->logits = c.logits ? NEW(arena, float, targets *c.logits) : NULL;
    return b;
}

void batch_clear(Batch *b) {
    b->rows = b->groups = b->targets = b->sequences = b->first_place = b->places = 0;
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
