// The plain vision transformer: a linear map of each patch, then the shared stack with any encoding.
#include "nn/tables.h"
#include "vision/vit.h"

#include <math.h>

#define VIT_NAMES                                                                                            \
    .layers = "vit.encoder.layer", .places = "vit.embeddings.patch_positions",                               \
    .attention_norm = "layernorm_before", .q = "attention.attention.query", .k = "attention.attention.key",  \
    .v = "attention.attention.value", .o = "attention.output.dense", .ffn_norm = "layernorm_after",          \
    .up = "intermediate.dense", .down = "output.dense"
const BlockNames VIT_BLOCK = {VIT_NAMES};
static const BlockNames GATED_VIT_BLOCK = {VIT_NAMES, .gate = "intermediate.gate"};

void vit_choose_block(StackConfig *stack, bool gated) {
    stack->names = gated ? &GATED_VIT_BLOCK : &VIT_BLOCK;
    stack->activation = gated ? SILU : GELU_ERF;
    stack->layer_norm = stack->qkv_bias = stack->out_bias = stack->ffn_bias = !gated;
}

// A table by place, with `row` at places first..end-1 and zeros elsewhere.
static Tensor *at_places(Graph *graph, Tensor *row, int64_t first, int64_t end, int64_t places) {
    Terms terms = {0};
    for (int64_t place = first; place < end; place++) PUSH(graph->arena, terms, (Term){(int32_t)place, 0, 1});
    return nn_remap(graph, row, places, row->cols, (Mapping){terms, row->cols, 1});
}

static Tensor *embed(const Vit *vit, Graph *graph) {
    const VitConfig *c = &vit->config;
    Capacity shape = vit_capacity(vit);
    int64_t dim = c->stack.dim;
    Linear patches = {
        nn_features(graph, shape.features),
        nn_weight(graph, (WeightSpec){{{"vit.embeddings.patch_embeddings.projection.weight", dim}},
                                      shape.features,
                                      {2 + vit->positions.grid.axes,
                                       {dim, c->image.channels, c->patch, c->patch, c->patch}},
                                      ROLE_OUTER,
                                      .deviation = 0.5f / sqrtf((float)shape.features)}),
        nn_weight(graph, (WeightSpec){{{"vit.embeddings.patch_embeddings.projection.bias", dim}}, .cols = 1}),
        .exact = true};
    if (c->pooling == POOL_CLASS_TOKEN) { // its row has features of 0, and the token in place of the bias
        Tensor *token = nn_weight(
            graph,
            (WeightSpec){{{"vit.embeddings.cls_token", 1}}, dim, {3, {1, 1, dim}}, .deviation = 0.02f});
        Tensor *first = at_places(graph, token, 0, 1, shape.length);
        Tensor *others = at_places(graph, patches.bias, 1, shape.length, shape.length);
        patches.base = nn_lookup(graph, nn_add(graph, first, others, 0, false), BY_PLACE);
        patches.bias = NULL;
    }
    return nn_linear(graph, patches);
}

static void build(const Model *model, Graph *graph) {
    const Vit *vit = (const Vit *)model;
    const VitConfig *c = &vit->config;
    Stack stack = positions_stack(&vit->positions, graph, &c->stack);
    stack.pick_targets = c->pooling == POOL_CLASS_TOKEN;
    Tensor *x = stack_norm(&stack, stack_build(&stack, embed(vit, graph)), "vit.layernorm");
    if (predicts_fields(c)) { // the head starts at 0, which predicts no change
        Capacity shape = vit_capacity(vit);
        WeightSpec spec = {{{"decoder", shape.values / shape.length}}, .role = ROLE_OUTER};
        Linear decoder = stack_linear(&stack, x, spec, true);
        decoder.exact = true;
        nn_squared_error(graph, nn_linear(graph, decoder));
        return;
    }
    if (c->pooling == POOL_MEAN) x = nn_pool(graph, x);
    vit_add_classifier(&stack, c, x);
}

// A learned table is resized with up to four taps along each axis.
static bool settle(VitConfig *c, Error *error) {
    return stack_check(&c->stack, error) && patches_check(c->image, c->patch, error) &&
           tables_check((double)image_pixel_count(c->image) * pow(4 / (double)c->patch, image_axes(c->image)),
                        "choose a larger --patch or a smaller size", error);
}

const VitFamily PLAIN_VIT = {.settle = settle, .build = build};
