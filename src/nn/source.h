// A source of examples, and how a model does on one. Training and evaluation know no more about data than
// this.
#pragma once

#include "nn/model.h"

typedef struct Source Source;
struct Source {
    Capacity capacity; // with `sequences` 0, unless examples cannot share a batch
    int64_t examples;  // in one pass; 0 if it never repeats
    // Adds the examples with these numbers, which go on past one pass. The same number gives the same
    // example.
    bool (*fill)(const Source *, Batch *batch, const int64_t *numbers, int64_t count, Error *error);
    int64_t (*text_bytes)(const Source *, const Batch *); // that the targets stand for, if they are text
    const float *units; // [values], if targets are numbers: what 1 stands for in the data
};

// The example with this number, where each pass over `count` of them takes its own order.
static inline int64_t shuffled_example(uint64_t seed, int64_t number, int64_t count) {
    return random_permuted(random_at(random_named(seed, "order"), number / count), number % count, count);
}

typedef struct {
    int64_t examples, correct; // an example is correct if all its targets are
    int64_t targets, bytes;
    double loss;          // summed, in nats
    double squared_error; // in the data's units: the sum of each target's mean
} Tally;

typedef struct {
    const Source *source;
    int64_t examples;                                   // this many, spread evenly over one pass; 0 for all
    void (*observe)(void *context, const Batch *batch); // may be NULL
    void *context;
} Measurement;

// A session for measuring a source, with batches of a size that runs fast.
bool measure_start(Session *session, Model *model, Arena *arena, const Source *source, Error *error);

// The ranks share the examples, and all get the whole tally.
bool measure(Tally *tally, Session session, const Measurement *measurement, Error *error);
