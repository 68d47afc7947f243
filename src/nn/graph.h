// The graph: operations in order, run forward and then in reverse, in memory planned by lifetime.
//
//     Graph *graph = graph_new(arena, weights, capacity);
//     ... nn_norm(graph, ...), nn_linear(graph, ...) ...
//     graph_plan(graph);
//     graph_allocate(graph);
//     Batch *batch = graph_batch(graph);
//     graph_run(graph, batch);
//
// The threads form lanes, and each lane takes its share of the batch through the graph a slice at a time.
// What depends only on weights and coordinates is computed once a batch, by all threads together.
#pragma once

#include "nn/batch.h"
#include "nn/weights.h"

// How many rows a tensor has. The first three are *common*: all lanes share them.
typedef enum {
    FIXED,
    PER_PLACE,
    PER_CACHE_ROW,
    PER_ROW,
    PER_TARGET,
    PER_SEQUENCE, // as many for each, where all have the capacity's length: pixels, coarser tokens
    PER_ITEM,     // as many for each item of a Ragged list
    PER_LANE,     // a fixed number: working memory
} Extent;

static inline bool extent_is_common(Extent extent) { return extent < PER_ROW; }

// A value's or a gradient's memory, and when it is alive.
typedef struct {
    int64_t bytes, offset;
    int64_t first_use, last_use;
} Buffer;

// Room in each batch for an array that the host computes before the run.
typedef struct {
    int64_t number, offset, bytes;
} Slot;

static inline void *slot_in(const Batch *batch, Slot slot) { return batch->slots + slot.offset; }

// Items of which each sequence has its own number.
typedef struct {
    Slot start;   // int32_t [sequences + 1]: how many items the earlier sequences have
    int64_t most; // in a sequence
} Ragged;

// An array that all batches share.
typedef struct {
    const void *host, *resident; // the second is set by graph_allocate
    int64_t bytes;
} Constant;

typedef void Fill(float *out, const Batch *batch, void *context);

typedef struct Tensor Tensor;
struct Tensor {
    Extent extent;
    int64_t rows, cols; // rows: the most
    int64_t each;       // rows for a sequence or an item
    const Ragged *items;
    Type type;
    bool needs_gradient;
    Weight *weight;
    Fill *fill; // if the host computes it
    void *context;
    Slot slot;

    Tensor *value_home, *gradient_home; // if not NULL, it lives in that tensor's memory,
    int64_t first_col;                  // from this column on
    bool reshaped;                      // with rows of another length
    int64_t segment;

    // From graph_plan.
    Buffer value, gradient;
    bool gradient_written;  // by some node, so that it exists
    bool summed_over_lanes; // it is common, and each lane has a gradient of it
    bool written_aside;     // see Op.works_aside
};

enum { MAX_INPUTS = 5, MAX_OUTPUTS = 3, GRAPH_ALIGNMENT = 256 /* bytes */ };

// A lane's part of the batch: whole groups.
typedef struct {
    int64_t group, groups, sequence, sequences, row, rows, target, targets;
    int64_t most_rows, most_keys; // of a group; that a row sees
} Slice;

typedef struct {
    int64_t first, count;
} Span;

// The slice's part of the rows that the tensor would have for the whole batch.
Span tensor_span(const Tensor *tensor, const Batch *batch, const Slice *slice);
int64_t tensor_rows(const Tensor *tensor, const Batch *batch); // all of those rows

typedef struct Node Node;
typedef struct Graph Graph;

// What an operation works on. Matrices that are absent, and gradients that nothing needs, have no data.
typedef struct {
    const Kernels *kernels;
    Team *team;
    Team *aside; // see Op.works_aside
    int lane;
    const Graph *graph;
    Node *node;
    const Batch *batch;    // for the host to read
    const Batch *resident; // the same, for kernels to read
    Slice slice;
    Matrix in[MAX_INPUTS], out[MAX_OUTPUTS], din[MAX_INPUTS], dout[MAX_OUTPUTS];
} Call;

#define KEEPS_IN(i) (1u << (i))
#define KEEPS_OUT(i) (1u << (MAX_INPUTS + (i)))

typedef struct {
    const char *name;
    void (*forward)(const Call *), (*backward)(const Call *);
    unsigned keeps;         // the values that `backward` reads
    unsigned backward_only; // outputs that are only working memory for `backward`
    bool adds_to_first;     // out = in[0] + ..., so the executor hands the gradient on
    bool backward_in_place; // din[0] may be dout[0]
    bool ends_graph;        // in training, `backward` does the work of both
    // `backward` may leave the gradients of weights to call_aside. What that reads must not change
    // afterwards.
    bool works_aside;
    // The floating-point operations in its products, forward and backward. May be NULL.
    double (*operations)(const Node *, const Batch *);
} Op;

// out = in, in out's type; or 0, if `in` is absent.
static inline void call_copy(const Call *call, Matrix out, Matrix in) {
    call->kernels->add(call->team, out, (Matrix){0}, in, (Dropout){0});
}

// A team whose work starts from here, and overlaps the rest of the backward pass.
Team *call_aside(const Call *call);

struct Node {
    const Op *op;
    Tensor *in[MAX_INPUTS], *out[MAX_OUTPUTS];
    void *settings;
    int64_t segment;

    bool common; // all its tensors are, so it runs once a batch
    bool has_backward;
    bool accumulates[MAX_INPUTS]; // a later node has written that gradient already
    double seconds[2];            // forward and backward, in the first lane
};

// Completes a batch on the host before each run, as with its coordinates.
typedef struct {
    void (*prepare)(Batch *, void *context);
    void *context;
} Preparation;

// A number about each batch that a Preparation reports, for the training log.
typedef struct {
    const char *name;
    Slot slot; // of a double
} Statistic;

struct Graph {
    Arena *arena;
    Weights *weights;
    Capacity capacity;
    Type operand;
    LIST(Preparation) preparations;
    LIST(Statistic) statistics;
    LIST(Slot) slots;
    LIST(Constant *) constants;
    LIST(Node *) nodes;
    LIST(Tensor *) tensors;
    int64_t segment;  // of new nodes. Each but the last runs forward again just before it runs backward
    int64_t dropouts; // so far; each draws from its own stream

    int64_t classes; // that the loss tells apart
    bool watches;
    bool profile; // time the nodes even on a GPU, where that slows them

    int lanes;
    bool overlaps; // operations work aside
    int64_t slice_rows, slice_targets;
    int64_t slot_bytes, common_bytes, lane_bytes, gradient_floats;
    char *common, *lane_memory;
    float *gradients; // [lanes, gradient_floats]; after a run, the first block holds their sum
    Mirror totals;    // a Totals

    // After a run.
    double gradient_norm, watched; // see nn_watch
};

typedef struct {
    double squares;  // of the gradients
    float watched[]; // [lanes]
} Totals;

// graph.c

Graph *graph_new(Arena *arena, Weights *weights, Capacity capacity);

// `rows` is their number if that is fixed, or else the number for each sequence.
Tensor *graph_tensor(Graph *graph, Extent extent, int64_t rows, int64_t cols, Type type);
Tensor *graph_item_tensor(Graph *graph, const Ragged *items, int64_t each, int64_t cols, Type type);
Tensor *tensor_like(Graph *graph, const Tensor *like, int64_t cols, Type type); // with the same rows

Slot graph_slot(Graph *graph, int64_t bytes);
Slot graph_statistic(Graph *graph, const char *name);
const Constant *graph_constant(Graph *graph, const void *data, int64_t bytes); // `data` must last

// Appends a node, with a copy of its settings, and returns its first output.
Tensor *graph_add(Graph *graph, Node node, const void *settings, int64_t size);

// Of the products in a training step on this batch. Those that are done twice count once.
double graph_operations(const Graph *graph, const Batch *batch);

// plan.c

void graph_plan(Graph *graph);
double graph_bytes(const Graph *graph); // with one batch
void graph_allocate(Graph *graph);      // once the weights have their values

// execute.c, and transfer.c for the host's side

Batch *graph_batch(Graph *graph);

// Fills in the batch's results and, in training, the gradients of its mean loss.
void graph_run(Graph *graph, Batch *batch);

// The same in three parts. While a GPU works, between the last two, the host may prepare another batch.
void graph_prepare(Graph *graph, Batch *batch);
void graph_start(Graph *graph, Batch *batch);
void graph_finish(Graph *graph, Batch *batch);

typedef LIST(Share) Shares;

// A part of graph_start: the backward pass of each lane's last slice, from node `end` - 1 down to `first`.
// The stage with the last node also does all that comes before, and the one with node 0 all that follows.
typedef struct {
    int64_t first, end;
    Shares gradients; // that it finishes, and sums over the lanes
} Stage;

void graph_start_stage(Graph *graph, Batch *batch, const Stage *stage);

void graph_fetch_results(const Graph *graph, const Batch *batch); // for graph_start
