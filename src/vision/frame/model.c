// frame-vit (ReViT): every layer sees only what is measured in frames that turn with the input, so its tokens
// are invariant and the blocks are ordinary ones. Predicted vectors turn back to the grid at the end.
//
// Each MLP here is averaged over frames and pixels before its second layer, which is linear.
#include "vision/frame/inputs.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    Stack stack; // first, for the hooks
    StackConfig widths;
    const VitConfig *config;
    Pyramid *pyramid;
    Tiling *tiling; // of the current block
} Builder;

static Linear layer(Builder *b, Tensor *in, Part part, Role role, float gain) {
    const WeightSpec spec = {{part}, .role = role, .deviation = gain / sqrtf((float)in->cols)};
    return stack_linear(&b->stack, in, spec, false);
}

static Tensor *onto(Builder *b, Tensor *base, Linear linear) {
    linear.base = base;
    return nn_linear(b->stack.graph, linear);
}

// An MLP's second layer, onto the residual stream or as its start.
static Tensor *to_stream(Builder *b, Tensor *base, Tensor *in, const char *name) {
    const WeightSpec spec = {
        {{name, b->widths.dim}}, .role = ROLE_HIDDEN, .deviation = 1 / sqrtf((float)in->cols)};
    Linear linear = stack_linear(&b->stack, in, spec, true);
    linear.exact = true;
    return onto(b, base, linear);
}

static Tensor *gelu(Builder *b, Tensor *x) { return nn_activate(b->stack.graph, x, GELU_TANH, false); }

// All of a patch's pixels ask the same query, made from their column of ones. The key learns what to look
// for.
static Tensor *attend_to_pixels(Builder *b, Tensor *hidden) {
    static const float query[] = {1, 1};
    Graph *graph = b->stack.graph;
    Tensor *pixels = b->pyramid->pixels, *ones = nn_columns(graph, pixels, pixels->cols - 1, 1), *pooled[2];
    AttentionInputs a = {.values = {hidden}, .heads = 1, .kv_heads = 1, .window = hidden->each};
    a.q = nn_linear(graph, (Linear){ones, .weight = nn_constant(graph, query, COUNT(query), 1)});
    a.k = onto(b, NULL, layer(b, hidden, (Part){"vit.embeddings.key", COUNT(query)}, ROLE_OUTER, 1));
    nn_attention(graph, pooled, a);
    return pooled[0];
}

static Tensor *embed(Builder *b) {
    Graph *graph = b->stack.graph;
    const Part units = {"vit.embeddings.hidden", b->widths.dim};
    Tensor *hidden = gelu(b, onto(b, NULL, layer(b, b->pyramid->pixels, units, ROLE_OUTER, 1)));
    if (b->config->frame.pool == TOKEN_POOL_ATTENTION) hidden = attend_to_pixels(b, hidden);
    return to_stream(b, NULL, nn_collect(graph, hidden, &b->pyramid->pixel_average, graph->operand),
                     "vit.embeddings.out");
}

// To another level. Half of a token's channels are read as scalars, and half as vectors in its mean frame.
static Tensor *cross(Builder *b, Tensor *skip, Tensor *x, const Crossing *crossing, int64_t stage) {
    Graph *graph = b->stack.graph;
    const int axes = b->pyramid->levels->tilings->tokens.axes;
    const int64_t turned = x->cols / 2 / axes * axes;
    Tensor *rows = nn_spread(graph, x, &crossing->source, F32), *hidden = NULL;
    const struct {
        const char *name;
        Tensor *in;
        Role role;
    } parts[] = {{"offsets", crossing->offsets, ROLE_OUTER},
                 {"scalars", nn_columns(graph, rows, turned, x->cols - turned), ROLE_HIDDEN},
                 {"vectors", nn_mix_heads(graph, nn_columns(graph, rows, 0, turned), crossing->turn, axes),
                  ROLE_HIDDEN}};
    const char *prefix = arena_format(graph->arena, "vit.stages.%" PRId64, stage);
    for (int64_t i = 0; i < COUNT(parts); i++) {
        const Part units = {arena_format(graph->arena, "%s.%s", prefix, parts[i].name), b->widths.dim};
        hidden = onto(b, hidden, layer(b, parts[i].in, units, parts[i].role, 0.6f));
    }
    return to_stream(b, skip, nn_collect(graph, gelu(b, hidden), &crossing->average, graph->operand),
                     arena_format(graph->arena, "%s.out", prefix));
}

static Tensor *bias_hook(Stack *stack, BiasKind *kind) {
    *kind = BIAS_ARRAY;
    return tiling_bias(((Builder *)stack)->tiling, stack);
}

static Rotation rotation_hook(Stack *stack) {
    const Tiling *t = ((Builder *)stack)->tiling;
    return (Rotation){t->to_global, t->to_global, t->blocks, .value = t->to_global, .output = t->to_local};
}

static Tensor *reorder(Builder *b, Tensor *x, Tiling *tiling) {
    Graph *graph = b->stack.graph;
    const Tiling *before = b->tiling;
    b->tiling = tiling;
    if (tiling == before) return x;
    Terms terms = {0};
    for (int32_t row = 0; row < x->each; row++)
        PUSH(graph->arena, terms, (Term){row, before->row[tiling->cell[row]], 1});
    return nn_remap_sequences(graph, x, x->each, x->cols, F32, (Mapping){terms, x->cols, 1});
}

static Tensor *run_blocks(Builder *b, Tensor *x, Level *level, int64_t depth) {
    b->tiling = level->tilings;
    b->stack.window = cube_cells(b->tiling->window);
    for (int64_t i = 0; i < depth; i++)
        x = stack_block(&b->stack, reorder(b, x, level->tilings + (i % 2 && level->tilings[1].moments)));
    return reorder(b, x, level->tilings);
}

static void widen(Builder *b, int64_t level) {
    const StackConfig *finest = &b->config->stack;
    b->widths = *finest;
    b->widths.dim = finest->dim << level;
    b->widths.ffn = finest->ffn << level;
    b->widths.heads = b->widths.kv_heads = finest->heads << level;
}

static Tensor *run_stages(Builder *b) {
    const VitConfig *c = b->config;
    Tensor *x = NULL, *skips[MAX_STAGES] = {0};
    for (int64_t stage = 0; stage < c->stages; stage++) {
        const int64_t number = frame_stage_level(c, stage);
        Level *level = b->pyramid->levels + number;
        widen(b, number);
        x = x ? cross(b, skips[number], x, skips[number] ? &level->expand : &level->merge, stage) : embed(b);
        skips[number] = x = run_blocks(b, x, level, c->depths[stage]);
    }
    return x;
}

// Each pixel asks with its place in the frame, so the pattern that a token draws turns with the input. The
// gate lets the token multiply a function of the place, as a linear map to patches would.
static Tensor *decode(Builder *b, Tensor *x) {
    Graph *graph = b->stack.graph;
    const Pyramid *p = b->pyramid;
    const int64_t width = 2 * b->widths.dim, area = p->pixels->each, channels = b->config->channels.predicted;
    Tensor *token = onto(b, NULL,
                         layer(b, stack_norm(&b->stack, x, "vit.layernorm"), (Part){"decoder.token", width},
                               ROLE_HIDDEN, 0.7f));
    Tensor *hidden = onto(b, nn_spread(graph, token, &p->pixel_source, graph->operand),
                          layer(b, p->pixels, (Part){"decoder.pixel", width}, ROLE_OUTER, 1));
    hidden = nn_activate(graph, hidden, GELU_TANH, true);
    // It starts at 0, which predicts no change.
    Linear out =
        stack_linear(&b->stack, hidden, (WeightSpec){{{"decoder.out", channels}}, .role = ROLE_OUTER}, true);
    out.exact = true;
    Tensor *local = nn_reshape(graph, nn_linear(graph, out), area * channels);
    Terms by_channel = {0};
    for (int32_t i = 0; i < area * channels; i++)
        PUSH(graph->arena, by_channel, (Term){(int32_t)(i % channels * area + i / channels), i, 1});
    local = nn_remap(graph, local, 0, local->cols, (Mapping){by_channel, 1, 1});
    return nn_collect(graph, nn_mix_heads(graph, local, p->output_turn, channels), &p->output_average, F32);
}

static void classify(Builder *b, Tensor *x) {
    Graph *graph = b->stack.graph;
    Terms mean = {0};
    for (int32_t row = 0; row < x->each; row++) PUSH(graph->arena, mean, (Term){0, row, 1 / (float)x->each});
    x = stack_norm(&b->stack, nn_remap_sequences(graph, x, 1, x->cols, F32, (Mapping){mean, x->cols, 1}),
                   "vit.layernorm");
    vit_add_classifier(&b->stack, b->config, x);
}

static void build(const Model *model, Graph *graph) {
    const Vit *vit = (const Vit *)model;
    const VitConfig *c = &vit->config;
    Builder b = {.config = c, .pyramid = pyramid_new(graph, c, vit->image)};
    b.stack = (Stack){graph, &b.widths,
                      .hooks = {.rotation = c->frame.attention ? rotation_hook : NULL, .bias = bias_hook}};
    Tensor *x = run_stages(&b);
    if (predicts_fields(c))
        nn_squared_error(graph, decode(&b, x));
    else
        classify(&b, x);
}

const VitFamily FRAME_VIT = {frame_vit_settle, build, frame_vit_fields};
