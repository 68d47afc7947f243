// Operations on what the host computes: constants, and the arrays that a Preparation fills for each batch.
#pragma once

#include "nn/ops.h"

Tensor *nn_constant(Graph *graph, const float *values, int64_t rows, int64_t cols); // `values` must last

// Makes a new fp32 tensor an input that a Preparation writes, at prepared_rows.
Tensor *nn_prepared(Graph *graph, Tensor *tensor);
float *prepared_rows(const Batch *batch, const Tensor *tensor, int64_t sequence);

// Ties each of an item's `each` rows, with a weight, to one of the `rows` rows of its sequence.
typedef struct {
    const Ragged *items;
    int64_t each, rows;
    Slot start[2], taps[2]; // by the items' rows, and by the sequences'
} Links;

Links links_new(Graph *graph, const Ragged *items, int64_t each, int64_t rows);

// A Preparation writes a tap for each row of the sequence's items, and then closes them. Different sequences
// may be done side by side.
Tap *links_open(const Batch *batch, const Links *links, int64_t sequence);
void links_close(Batch *batch, const Links *links, int64_t sequence);

// From the sequences' rows to the items', and its transpose, which sums. `links` must last.
Tensor *nn_spread(Graph *graph, Tensor *in, const Links *links, Type type);
Tensor *nn_collect(Graph *graph, Tensor *in, const Links *links, Type type);

// Row r of `in`, which needs no gradient, times matrix r mod places of a stack [places x in's cols, any].
// `places` divides the rows of a sequence. The result is fp32.
Tensor *nn_product_by_place(Graph *graph, Tensor *in, Tensor *stack);
