// TAPE (Zhu et al. 2025): each token's rotation is a state z that attention and a position MLP update.
//
// Both updates are real-linear in z and alike for all its entries, so they commute with a common rotation:
// the start's shift invariance survives. The two ablations named for it break that.
#include "nn/tables.h"
#include "position/encoding.h"

enum { MAX_PRODUCTS = 1 << 22 }; // a layer tabulates that many products of its weights

static const WeightSpec ZERO = {0}, SMALL = {.deviation = 0.02f};

static TapeVariant variant(const Stack *s) { return s->positions->config.tape; }
static int64_t inner_width(const Positions *p, const StackConfig *stack) {
    return p->config.tape_inner ? p->config.tape_inner : 4 * stack->kv_heads;
}
static void set_state(Stack *s, Tensor *z) { s->rotation = rotation_of(z, s->rotation.blocks); }

// Each of `copies` results is a copy of the input, which is `run` values long.
static Tensor *repeat(Stack *s, Tensor *in, int64_t rows, int64_t cols, int64_t copies, int64_t run) {
    Terms terms = {0};
    for (int64_t i = 0; i < copies; i++) add_term(s, &terms, i, 0, 1);
    return nn_remap(s->graph, in, rows, cols, (Mapping){terms, run, 1});
}

// [rows, key heads x state width]. The start has one row for each place, and one head.
static Tensor *state(Stack *s) {
    Tensor *z = s->rotation.query;
    int64_t heads = s->config->kv_heads;
    if (z->extent == PER_PLACE)
        set_state(s, nn_lookup(s->graph, repeat(s, z, 0, heads * z->cols, heads, z->cols), BY_PLACE));
    return s->rotation.query;
}

static Tensor *values(Stack *s) { return variant(s) == TAPE_MLP ? NULL : state(s); }

// z[g] += sum over the heads h of group g of gain[h] (P[h] z[g])
static void after_attention(Stack *s, Tensor *mixed) {
    int64_t heads = s->config->heads, width = state_width(s->rotation.blocks);
    bool by_channel = variant(s) == TAPE_NON_TENSORIAL;
    Terms terms = {0};
    for (int64_t i = 0; i < heads * width; i++) add_term(s, &terms, i, by_channel ? i % width : i / width, 1);
    Tensor *gain = map_values(s, layer_weight(s, "head_gain", by_channel ? width : heads, 1, ZERO), 1,
                              heads * width, terms);
    set_state(s, nn_blend(s->graph, state(s), mixed, gain, width));
}

// Wdown diag(gate) Wup is one small matrix for each token: the gate times a table of products of the weights.
static Tensor *mix_along_heads(Stack *s, Tensor *z, Tensor *gate, Tensor *up, Tensor *down) {
    int64_t heads = s->config->kv_heads, inner = inner_width(s->positions, s->config);
    Terms ups = {0}, downs = {0};
    for (int64_t at = 0; at < heads * heads * inner; at++) { // at = (h, j, i)
        add_term(s, &downs, at, at / (heads * inner) * inner + at % inner, 1);
        add_term(s, &ups, at, at % inner * heads + at / inner % heads, 1);
    }
    down = map_values(s, down, heads * heads, inner, downs);
    Tensor *table = nn_multiply(s->graph, down, map_values(s, up, heads * heads, inner, ups));
    return nn_mix_heads(s->graph, z, nn_linear(s->graph, (Linear){gate, table, .exact = true}), heads);
}

// One copy of the matrix for each of `heads` heads, down a diagonal.
static Tensor *block_diagonal(Stack *s, Tensor *matrix, int64_t rows, int64_t cols, int64_t heads) {
    Terms terms = {0};
    for (int64_t row = 0; row < heads * rows; row++)
        add_term(s, &terms, row * heads + row / rows, row % rows, 1);
    return nn_remap(s->graph, matrix, heads * rows, heads * cols, (Mapping){terms, cols, 1});
}

// z + Wdown diag(silu(Wx y)) Wup z: along the heads; or, in the ablations, along each head's channels or all.
static Tensor *position_mlp(Stack *s, Tensor *z, Tensor *y) {
    Graph *g = s->graph;
    int64_t inner = inner_width(s->positions, s->config), heads = s->config->kv_heads;
    int64_t copies = variant(s) == TAPE_NON_TENSORIAL ? heads : 1;
    bool along_heads = variant(s) == TAPE_FULL || variant(s) == TAPE_MLP;
    int64_t along = along_heads ? heads : z->cols / copies;
    Tensor *x = layer_weight(s, "pe.x_proj.weight", inner, y->cols, SMALL);
    Tensor *up =
        layer_weight(s, "pe.up_proj.weight", inner, along, (WeightSpec){.shape = {2, {inner, along}}});
    Tensor *down = layer_weight(s, "pe.down_proj.weight", along, inner,
                                (WeightSpec){.shape = {2, {along, inner}}, .deviation = SMALL.deviation});
    if (copies > 1) x = repeat(s, x, copies * inner, y->cols, copies, inner * y->cols);
    Tensor *gate = nn_activate(g, nn_linear(g, (Linear){y, .weight = x}), SILU, false);
    if (along_heads) return mix_along_heads(s, z, gate, up, down);
    Tensor *hidden = nn_linear(g, (Linear){z, .weight = block_diagonal(s, up, inner, along, copies)});
    Tensor *gated = nn_multiply(g, gate, hidden);
    return nn_linear(g, (Linear){gated, block_diagonal(s, down, along, inner, copies), .base = z});
}

static void after_ffn(Stack *s, Tensor *y) {
    Tensor *z = state(s);
    if (variant(s) != TAPE_ATTENTION) z = position_mlp(s, z, y);
    set_state(s, z);
    if (s->layer == s->config->layers - 2) nn_watch(s->graph, z); // nothing renormalises it
}

static bool equivariant(const Positions *p, UNUSED int axis) { return p->config.tape < TAPE_NON_EQUIVARIANT; }

static bool check(const Positions *p, const StackConfig *stack, Error *error) {
    int64_t products = stack->kv_heads * stack->kv_heads * inner_width(p, stack);
    if (products <= MAX_PRODUCTS)
        return tables_check((double)(2 * products * stack->layers),
                            "lower --layers, --kv-heads or --tape-inner", error);
    return FAIL_USAGE(error,
                      "tape's inner width times the square of its key/value heads may be at most %d; "
                      "lower --kv-heads or --tape-inner",
                      MAX_PRODUCTS);
}

const Encoding ENCODING_TAPE = {
    .name = "tape",
    .summary = "a rotary state that every layer updates",
    .parameters = "(L-1) H (1 + 4D + 8H)",
    .guarantee = "keeps its start's shift invariance",
    .axes = ANY_AXES,
    .hooks = {.values = values, .after_attention = after_attention, .after_ffn = after_ffn},
    .relative = equivariant,
    .check = check};
