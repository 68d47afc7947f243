// What a graph runs on: sequences laid end to end as rows, the targets among them, and the results.
#pragma once

#include "base/random.h"
#include "kernels/backend.h"

enum { MAX_AXES = 3, MAX_LENGTH = 1 << 24, MAX_BATCH_ROWS = 1 << 30 };
enum { GROUP_ROWS = 64 }; // short sequences share a tile of attention

// The most that a batch holds, and what a graph is planned for.
typedef struct {
    int64_t sequences, length;
    int64_t positions;  // distinct places in a batch; 0 for `length`
    int64_t targets;    // of one sequence; 0 if every row is a target
    int64_t features;   // values in a row, where rows are not tokens
    int64_t cache_rows; // keys kept from one batch to the next
    int64_t logits;     // the number of classes, if their logits are wanted
    int64_t values;     // of a target, if it is not a class but numbers to predict
    int64_t slice_rows; // the most to take through the graph at once; 0 for what suits the back end
    bool one_lane;      // however many threads there are
    bool training;
    bool recompute; // keep only each block's input, and run the block again for its backward pass
} Capacity;

typedef struct {
    int64_t sequences, rows, targets;
} Amount;

typedef struct {
    int64_t rows, groups, targets;
    int32_t *token;          // [rows]
    float *features;         // [rows, features]
    int32_t *place;          // [rows]: counted from the start of the sequence
    int32_t *table_row;      // [rows]: for an encoding to fill in
    int32_t *sequence;       // [rows]
    int32_t *before, *after; // [rows]: how many rows on either side it attends to
    int32_t *cache_row;      // [rows]
    int32_t *group_start;    // [groups + 1]: attention works on a group of whole sequences at a time
    int32_t *target_row, *target, *other_target; // [targets], in the order of their rows
    float *other_share;                          // [targets]
    float *truth;                                // [targets, values]

    int64_t sequences, first_place, places;
    double *coordinates; // [places, axes], from first_place on
    int64_t length;      // of the whole request, which fixes the scalings that depend on it
    Random key;          // for what training draws: dropout, offsets

    Amount earlier, elsewhere; // of a step's batch: what the ranks before this one have, and all the others

    float *loss;        // [targets], in nats; or the mean squared error
    int32_t *predicted; // [targets]
    float *logits;      // [targets, classes]; or the predicted values

    char *slots;         // what the graph's own preparations fill in: see Slot
    int64_t *slot_bytes; // how much of each is in use
    Mirror memory;       // of all the arrays: first the inputs, then the results from `loss` on
} Batch;

typedef struct {
    int64_t rows;
    int64_t cached;      // its earlier rows,
    int64_t cache_start; // which begin at this row of the cache
    int64_t shift;       // the place of its very first row
    bool causal;
} Sequence;

// Points the arrays into a block, and returns its size. `block` may be NULL.
int64_t batch_lay_out(Batch *batch, Capacity capacity, int64_t slot_bytes, char *block);
void batch_clear(Batch *batch);

// Returns the sequence's first row. The caller fills in its tokens or features.
int64_t batch_add_sequence(Batch *batch, Sequence sequence);
void batch_add_target(Batch *batch, int64_t row, int32_t target);

// Adds `count` tokens as one causal sequence, of which those from `first_target` on are predicted.
int64_t batch_add_tokens(Batch *batch, const int32_t *tokens, int64_t count, int64_t first_target);

void batch_join_ranks(Batch *batch); // makes the ranks' batches the parts of one, in order

// What the summed loss is divided by.
static inline int64_t batch_all_targets(const Batch *b) { return b->targets + b->elsewhere.targets; }
