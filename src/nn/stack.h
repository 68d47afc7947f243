// The stack of transformer blocks that every model shares, and the hooks through which an encoding acts on
// it.
#pragma once

#include "nn/ops.h"

enum { MAX_WIDTH = 1 << 17, MAX_LAYERS = 1024, MAX_HEADS = 1024, MAX_HEAD_DIM = 1024 };

#define ACTIVATION_NAMES "silu|gelu_new|gelu" // as transformers has them

// What a model family calls a block's weights. Without `gate` the FFN is not gated.
typedef struct {
    const char *layers; // before the layer's number
    const char *places; // the learned encoding's table
    const char *attention_norm, *q, *k, *v, *o, *ffn_norm, *gate, *up, *down;
    const char *qkv; // if not NULL, files hold q, k and v as this one tensor
    bool transposed; // files hold the matrices as [in, out]
} BlockNames;

extern const BlockNames LLAMA_BLOCK;

typedef struct {
    int64_t dim, layers, heads, kv_heads, head_dim, ffn;
    const BlockNames *names;
    bool layer_norm; // else RMSNorm
    bool qkv_bias, out_bias, ffn_bias;
    Activation activation;
    Tuning tuning;
    double epsilon;
    double dropout;   // of each branch's output
    double drop_path; // the last block's chance of skipping a branch; earlier ones' fall to 0
} StackConfig;

// Fills in the sizes left at 0, and fails on ones that do not fit together.
bool stack_check(StackConfig *config, Error *error);

// The states that turn q and k, for each place or for each row.
typedef struct {
    Tensor *query, *key;
    Blocks blocks;
    Tensor *value, *output; // optional: the values turn too, and attention's result turns back
} Rotation;

typedef struct Stack Stack;

// Each may be NULL. They act by adding nodes to the graph.
typedef struct {
    Tensor *(*input)(Stack *);             // a term to add to the input
    void (*project)(Stack *, Linear *qkv); // may replace the weights
    Rotation (*rotation)(Stack *);
    Tensor *(*bias)(Stack *, BiasKind *kind);
    // An encoding with a state takes `rotation` once, as its start, and then updates stack->rotation itself.
    Tensor *(*values)(Stack *); // for attention to mix as well, or NULL
    void (*after_attention)(Stack *, Tensor *mixed);
    void (*after_ffn)(Stack *, Tensor *output); // before it joins the residual stream
} Hooks;

struct Stack {
    Graph *graph;
    const StackConfig *config;
    Hooks hooks;
    struct Positions *positions; // for the hooks; the graph's own copy
    bool pick_targets;           // the result is needed for the targets' rows only
    int64_t window;              // if not 0, each run of this many rows attends to itself

    int64_t layer;
    // The latest, which a hook may return again.
    Rotation rotation;
    Tensor *bias;
};

Tensor *stack_build(Stack *stack, Tensor *x);
Tensor *stack_block(Stack *stack, Tensor *x); // only the next layer, for models that act between layers

// "PREFIX.N.name", for the current layer.
const char *stack_name(const Stack *stack, const char *name);

// A norm with the weights NAME.weight and perhaps NAME.bias.
Tensor *stack_norm(Stack *stack, Tensor *x, const char *name);

// A linear layer's weights, NAME.weight and perhaps NAME.bias for each part.
Linear stack_linear(Stack *stack, Tensor *in, WeightSpec spec, bool bias);
