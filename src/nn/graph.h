// The graph: operations in order, run forward and then in reverse, in memory planned by lifetime.
//
//     Graph *graph = graph_new(arena, weights, capacity);
//     ... nn_norm(graph, ...), nn_linear(graph, ...) ...
//     graph_plan(graph);
//     graph_allocate(graph);
//     graph_run(graph, batch);
//
// The threads form lanes, and each lane takes its share of the batch through the graph a slice at a time.
// What depends only on weights and coordinates is computed once a batch, by all threads together.
#pragma once

#include "nn/batch.h"
#include "nn/weights.h"

// How many rows a tensor has. The first three are common to all lanes.
typedef enum {
    FIXED,
    PER_PLACE,
    PER_CACHE_ROW,
    PER_ROW,
    PER_TARGET,
    PER_LANE, // a fixed number: working memory
} Extent;

static inline bool extent_is_common(Extent extent) { return extent < PER_ROW; }

typedef struct {
    int64_t bytes, offset;
    int64_t first_use, last_use;
} Buffer;

typedef void Fill(float *out, const Batch *batch, void *context);

typedef struct Tensor Tensor;
struct Tensor {
    Extent extent;
    int64_t rows, cols; // rows: the most
    Type type;
    bool needs_gradient;
    Weight *weight;
    Fill *fill; // if the host computes it
    void *context;

    Tensor *value_home, *gradient_home; // if not NULL, it lives in that tensor's memory,
    int64_t first_col;                  // from this column on
    Buffer value, gradient;
    int64_t segment;
    bool gradient_written, summed_over_lanes;
};

enum { MAX_INPUTS = 5, MAX_OUTPUTS = 3 };

// A lane's part of the batch: whole groups.
typedef struct {
    int64_t group, groups, row, rows, target, targets;
} Slice;

typedef struct Node Node;

// What an operation works on. Matrices that are absent, and gradients that nothing needs, have no data.
typedef struct {
    const Kernels *kernels;
    Team *team;
    bool leader;
    int lane;
    Node *node;
    const Batch *batch;
    Slice slice;
    Matrix in[MAX_INPUTS], out[MAX_OUTPUTS], din[MAX_INPUTS], dout[MAX_OUTPUTS];
} Call;

#define KEEPS_IN(i) (1u << (i))
#define KEEPS_OUT(i) (1u << (MAX_INPUTS + (i)))

typedef struct {
    const char *name;
    void (*forward)(const Call *), (*backward)(const Call *);
    unsigned keeps;         // the values that `backward` reads
    bool adds_to_first;     // out = in[0] + ..., so the executor hands the gradient on
    bool backward_in_place; // din[0] may be dout[0]
    bool ends_graph;        // in training, `backward` does the work of both
} Op;

struct Node {
    const Op *op;
    Tensor *in[MAX_INPUTS], *out[MAX_OUTPUTS];
    void *settings;
    int64_t segment;

    bool common, has_backward, accumulates[MAX_INPUTS];
    double seconds[2]; // forward and backward, in the first lane
};

// Completes a batch on the host before each run, as with its coordinates.
typedef struct {
    void (*prepare)(Batch *, void *context);
    void *context;
} Preparation;

typedef struct {
    Arena *arena;
    Weights *weights;
    Capacity capacity;
    Type operand;
    LIST(Preparation) preparations;
    LIST(Node *) nodes;
    LIST(Tensor *) tensors;
    int64_t segment;  // of new nodes. Each but the last runs forward again just before it runs backward
    int64_t dropouts; // so far; each draws from its own stream

    int lanes;
    int64_t slice_rows, slice_targets;
    int64_t common_bytes, lane_bytes, gradient_floats;
    char *common, *lane_memory;
    float *gradients;     // [lanes, gradient_floats]; after a run, the first block holds their sum
    double gradient_norm; // after a run
    float *watched;       // [lanes]: see nn_watch
} Graph;

Graph *graph_new(Arena *arena, Weights *weights, Capacity capacity);
Tensor *graph_tensor(Graph *graph, Extent extent, int64_t rows, int64_t cols, Type type);

// Appends a node, with a copy of its settings, and returns its first output.
Tensor *graph_add(Graph *graph, Node node, const void *settings, int64_t size);

void graph_plan(Graph *graph);
double graph_bytes(const Graph *graph);
void graph_allocate(Graph *graph); // once the weights have their values

// Fills in the batch's results and, in training, the gradients of its mean loss.
void graph_run(Graph *graph, Batch *batch);
