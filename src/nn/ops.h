// The operations that models are built from. Each adds a node to the graph and returns its result.
#pragma once

#include "nn/graph.h"

// tensors.c

Tensor *nn_weight(Graph *graph, WeightSpec spec);
Tensor *nn_columns(Graph *graph, Tensor *in, int64_t first, int64_t count); // a view; views must not overlap
// The same values in rows of `cols`, as many for each sequence. `in` is not a view of columns.
Tensor *nn_reshape(Graph *graph, Tensor *in, int64_t cols);
Tensor *nn_features(Graph *graph, int64_t cols);

// Values that the host computes for each batch: `rows` of them, or one for each place if that is 0.
Tensor *nn_input(Graph *graph, int64_t rows, int64_t cols, Fill *fill, void *context);

// The same for a new fp32 tensor of any extent. `fill` writes the rows of the whole batch.
Tensor *nn_input_into(Graph *graph, Tensor *tensor, Fill *fill, void *context);

// linear.c

// base + in weight^T + bias. The result has the base's type; without one, it is fp32 if `exact`.
typedef struct {
    Tensor *in, *weight, *bias, *base;
    bool exact;
    Tensor *down, *up; // optional: the weight acts as weight + up down
} Linear;
Tensor *nn_linear(Graph *graph, Linear linear);

// rowwise.c

Tensor *nn_norm(Graph *graph, Tensor *in, Tensor *gain, Tensor *bias, float epsilon);
Tensor *nn_activate(Graph *graph, Tensor *in, Activation f, bool gated);
Tensor *nn_multiply(Graph *graph, Tensor *a, Tensor *b);
Tensor *nn_maximum(Graph *graph, Tensor *in, int64_t run); // of each run of this many columns

// base + in, where training drops a share of `in`: single values, or whole sequences. `base` may be NULL.
Tensor *nn_add(Graph *graph, Tensor *base, Tensor *in, double drop, bool whole_sequences);

void nn_watch(Graph *graph, Tensor *in); // keeps its largest absolute value in graph->watched

// lookup.c

// A row of the table for each row of the batch.
typedef enum { BY_TOKEN, BY_PLACE, BY_TABLE_ROW } Lookup;
Tensor *nn_lookup(Graph *graph, Tensor *table, Lookup by);

Tensor *nn_pick_targets(Graph *graph, Tensor *in);
Tensor *nn_pool(Graph *graph, Tensor *in); // the mean of each sequence, which has one target

// remap.c

// Run `to` of the result gets `weight` times run `from` of the input.
typedef struct {
    int32_t to, from;
    float weight;
} Term;
typedef LIST(Term) Terms;

// A fixed linear map. It applies alike to `pieces` equal pieces of dense values, each cut into runs of `run`.
typedef struct {
    Terms terms;
    int64_t run, pieces;
} Mapping;

// `rows` and `cols` are the result's, which is fp32; with rows = 0, each row of `in` is mapped alike.
Tensor *nn_remap(Graph *graph, Tensor *in, int64_t rows, int64_t cols, Mapping map);

// Maps each sequence alike, to `rows` rows: windows, pools, and the patches of a convolution.
Tensor *nn_remap_sequences(Graph *graph, Tensor *in, int64_t rows, int64_t cols, Type type, Mapping map);

// loss.c

// The head and the cross-entropy, for each target.
void nn_loss(Graph *graph, Linear head, double smoothing);

// The mean squared error of an fp32 tensor that holds capacity.values values for each sequence, its one
// target.
void nn_squared_error(Graph *graph, Tensor *prediction);

// attention.c

typedef struct {
    Tensor *q, *k, *values[2], *bias;
    BiasKind bias_kind;
    int64_t heads, kv_heads;
    int64_t window; // if not 0, each run of this many rows attends to itself, whatever the batch's masks
    const int32_t *window_rows; // if windows differ: the size of each in a sequence, at most `window`
} AttentionInputs;
void nn_attention(Graph *graph, Tensor *out[2], AttentionInputs inputs);

// rotary.c

// A state for each place: see Rotations in kernels.h. `amplitude`, unless NULL, is read at each run.
Tensor *nn_rotations(Graph *graph, Tensor *generators, Blocks blocks, const float *amplitude);

// `in` is used up.
Tensor *nn_rotate(Graph *graph, Tensor *in, Tensor *state, int64_t head_dim, Blocks blocks);

// TAPE's two updates: see Blend and MixHeads in kernels.h.
Tensor *nn_blend(Graph *graph, Tensor *base, Tensor *in, Tensor *gain, int64_t width);
Tensor *nn_mix_heads(Graph *graph, Tensor *in, Tensor *mix, int64_t heads);

// Turns the q and k heads of a stacked q|k|v weight, each by the Cayley transform of its key head's matrix.
Tensor *nn_cayley(Graph *graph, Tensor *skew);
Tensor *nn_turn_heads(Graph *graph, Tensor *weight, Tensor *turns, int64_t heads);

// For those who write an operation.

// Rows for each sequence, of a tensor that has as many for all.
static inline int64_t rows_per_sequence(const Graph *graph, const Tensor *t) {
    if (t->extent == PER_ROW) return graph->capacity.length;
    return t->extent == PER_TARGET ? graph->capacity.targets : t->each;
}

static inline void clear_unless_adding(const Call *call, Matrix *m) {
    if (m->data && !m->accumulate) call_copy(call, *m, (Matrix){0});
    m->accumulate = true;
}

// The parts of a linear layer, for a node whose inputs are in this order.
enum { LINEAR_BASE, LINEAR_IN, LINEAR_WEIGHT, LINEAR_BIAS, LINEAR_PACKED };
void linear_prepare(const Graph *graph, Linear linear);
void linear_forward(const Call *call, Matrix out, Matrix in, Matrix base);
// `weights` is the team for their gradients, which it adds to `again` after a first slab of rows.
void linear_backward(const Call *call, Team *weights, Matrix din, Matrix dout, Matrix in, bool again);
double linear_operations(const Node *node, const Batch *batch);
