// group-vit (REViT): a transformer of group convolutions. An element of the group permutes the channels of q
// and k alike, so ordinary attention between positions keeps the symmetry.
#include "vision/group/model.h"

#include <inttypes.h>

typedef struct {
    GroupLayers layers;
    const VitConfig *config;
    int64_t stage, layer; // the layer counts through all stages
} Builder;

static const char *numbered(const Builder *b, const char *kind, int64_t number, const char *name) {
    return arena_format(b->layers.graph->arena, "%s.%" PRId64 ".%s", kind, number, name);
}

static const char *in_layer(const Builder *b, const char *name) {
    return numbered(b, "layers", b->layer, name);
}

static int64_t fields_of(const Builder *b, int64_t first_width) {
    return (first_width << b->stage) / b->layers.group.size;
}

static Plane norm(const Builder *b, Plane x, const char *name) {
    return plane_with(x, group_norm(&b->layers, x.values, name, b->config->stack.epsilon));
}

static Plane gelu(const Builder *b, Plane x) {
    return plane_with(x, nn_activate(b->layers.graph, x.values, GELU_ERF, false));
}

// Its samples lie symmetrically on a grid of any side, because it averages over as many as centre them.
static Plane shrink(const Builder *b, Plane x, Part weight, int64_t stride) {
    const Convolution c = {{weight}, 3, stride, .mean = (x.side - 1) % stride + 1, .exact = true};
    return group_convolve(&b->layers, x, c);
}

// The stem shrinks a patch to a token by halves while it can, and the fields double as it does.
static int64_t next_factor(int64_t patch) { return patch % 2 ? patch : 2; }

static int64_t stem_fields(const Builder *b, int64_t patch_left) {
    int64_t fields = fields_of(b, b->config->stack.dim);
    for (; patch_left > 1 && fields >= 8; patch_left /= next_factor(patch_left)) fields /= 2;
    return fields;
}

static Plane stem(const Builder *b, ImageShape image) {
    const VitConfig *c = b->config;
    const int64_t stride = c->group.stem_stride, pool = stride == 1 ? next_factor(c->patch) : 1;
    int64_t left = c->patch / stride / pool;
    const Lifting lifting = {{"stem.0.weight", stem_fields(b, left)},
                             c->group.stem_kernel,
                             stride,
                             image.width,
                             image.channels,
                             c->patch};
    Plane x = gelu(b, norm(b, group_lift(&b->layers, lifting), "stem.0.norm"));
    if (pool > 1 || left == 1) x = plane_pool(b->layers.graph, x, pool, left > 1 ? x.values->type : F32);
    for (int64_t step = 1; left > 1; step++) {
        const int64_t factor = next_factor(left);
        left /= factor;
        x = shrink(b, x, (Part){numbered(b, "stem", step, "weight"), stem_fields(b, left)}, factor);
        if (left > 1) x = gelu(b, norm(b, x, numbered(b, "stem", step, "norm")));
    }
    return x;
}

// x + a W in, where a is a learned number.
static Plane add_branch(const Builder *b, Plane x, Tensor *in, const char *weight, const char *scale) {
    Graph *graph = b->layers.graph;
    const StackConfig *s = &b->config->stack;
    const double drop =
        graph->capacity.training ? s->drop_path * (double)b->layer / (double)max64(1, s->layers - 1) : 0;
    const Convolution c = {{{in_layer(b, weight), fields_of(b, s->dim)}},
                           .base = drop ? NULL : x.values,
                           .scale =
                               nn_weight(graph, (WeightSpec){{{in_layer(b, scale), 1}}, 1, .offset = 1})};
    const Plane y = group_convolve(&b->layers, plane_with(x, in), c);
    return drop ? plane_with(x, nn_add(graph, x.values, y.values, drop, true)) : y;
}

static Plane block(const Builder *b, Plane x, bool shifted) {
    Graph *graph = b->layers.graph;
    const VitConfig *c = b->config;
    const int64_t fields = fields_of(b, c->stack.dim), width = x.values->cols;
    AttentionInputs a = {.heads = c->stack.heads << b->stage, .kv_heads = c->stack.heads << b->stage};
    x = plane_windows(graph, &a, x, c->window ? c->window : x.side, shifted);

    const Convolution project = {{{in_layer(b, "query.weight"), fields},
                                  {in_layer(b, "key.weight"), fields},
                                  {in_layer(b, "value.weight"), fields}},
                                 .kernel = c->group.qkv_kernel};
    Tensor *qkv = group_convolve(&b->layers, norm(b, x, in_layer(b, "attention_norm")), project).values;
    Tensor *mixed[2];
    a.q = nn_columns(graph, qkv, 0, width);
    a.k = nn_columns(graph, qkv, width, width);
    a.values[0] = nn_columns(graph, qkv, 2 * width, width);
    nn_attention(graph, mixed, a);
    x = add_branch(b, x, mixed[0], "out.weight", "attention_scale");

    const Convolution up = {.weight = {{in_layer(b, "up.weight"), fields_of(b, c->stack.ffn)}}};
    const Plane inner = gelu(b, group_convolve(&b->layers, norm(b, x, in_layer(b, "ffn_norm")), up));
    return add_branch(b, x, inner.values, "down.weight", "ffn_scale");
}

GroupLayers group_vit_layers(Graph *graph, const GroupConfig *config) {
    return (GroupLayers){graph, group_of(config->kind),
                         config->basis == BASIS_RINGS ? ring_filters : pixel_filters};
}

Plane group_vit_features(const Vit *vit, Graph *graph) {
    const VitConfig *c = &vit->config;
    Builder b = {group_vit_layers(graph, &c->group), c, .stage = 0};
    Plane x = stem(&b, vit->image);
    for (; b.stage < c->stages; b.stage++) {
        if (b.stage > 0)
            x = shrink(&b, norm(&b, x, numbered(&b, "stages", b.stage, "norm")),
                       (Part){numbered(&b, "stages", b.stage, "weight"), fields_of(&b, c->stack.dim)}, 2);
        for (int64_t i = 0; i < c->depths[b.stage]; i++, b.layer++) {
            graph->segment = graph->capacity.recompute ? b.layer : 0;
            x = block(&b, x, c->shift_windows && i % 2);
        }
    }
    return x;
}

// Pooling over the group and over space leaves numbers that no element changes, for ordinary layers to read.
static void build(const Model *model, Graph *graph) {
    const Vit *vit = (const Vit *)model;
    const VitConfig *c = &vit->config;
    const GroupLayers layers = group_vit_layers(graph, &c->group);
    Plane x = group_vit_features(vit, graph);
    x.values = c->group.pool == GROUP_POOL_MAX ? nn_maximum(graph, x.values, layers.group.size)
                                               : group_mean(&layers, x.values);
    Stack plain = {graph, &c->stack, .layer = 0};
    Tensor *pooled = stack_norm(&plain, plane_pool(graph, x, x.side, F32).values, "norm");
    vit_add_classifier(&plain, c, pooled);
}

const VitFamily GROUP_VIT = {group_vit_settle, build, group_vit_fields};
