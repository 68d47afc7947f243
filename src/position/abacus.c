// Abacus (McLeish et al. 2024): a learned table, indexed by a digit's place in its number, added to the
// input.
#include "position/encoding.h"

enum { LONGEST_NUMBER = 256 }; // later digits share the last row

typedef struct {
    const bool *digits;
    int64_t largest_offset; // 0 outside training
    int32_t *cached;        // the digit places of the cache's rows
} Counter;

static void count_digits(Batch *b, void *context) {
    const Counter *counter = context;
    Random random = random_at(b->key, UINT64_MAX);
    int32_t offset = (int32_t)random_below(&random, counter->largest_offset + 1), place = 0;
    for (int64_t r = 0; r < b->rows; r++) {
        if (!b->before[r])
            place = 0;
        else if (counter->cached)
            place = counter->cached[b->cache_row[r] - 1];
        place = counter->digits[b->token[r]] ? (int32_t)min64(place + 1, LONGEST_NUMBER) : 0;
        if (counter->cached) counter->cached[b->cache_row[r]] = place;
        b->table_row[r] = place ? place + offset : 0;
    }
}

static Tensor *input(Stack *s) {
    Graph *g = s->graph;
    int64_t offsets = places_or(s->positions, 100);
    Counter *counter = NEW(g->arena, Counter, 1);
    *counter = (Counter){s->positions->digits, g->capacity.training ? offsets : 0,
                         g->capacity.cache_rows ? NEW(g->arena, int32_t, g->capacity.cache_rows) : NULL};
    PUSH(g->arena, g->preparations, (Preparation){count_digits, counter});
    WeightSpec spec = {{{"model.embed_digits.weight", 1 + offsets + LONGEST_NUMBER}},
                       s->config->dim,
                       .deviation = 0.02f,
                       .optional = true};
    return nn_lookup(g, nn_weight(g, spec), BY_TABLE_ROW);
}

const Encoding ENCODING_ABACUS = {.name = "abacus",
                                  .summary = "a table of digits' places in their numbers",
                                  .parameters = "357 D",
                                  .guarantee = "shift-invariant",
                                  .axes = TEXT,
                                  .other_axes = "it counts digits",
                                  .hooks.input = input,
                                  .relative = always_relative,
                                  .reads_digits = true};
