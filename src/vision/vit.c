// Builds the vision transformer, and cuts images into its patches.
#include "vision/vit.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define VIT_NAMES                                                                                            \
    .layers = "vit.encoder.layer", .places = "vit.embeddings.patch_positions",                               \
    .attention_norm = "layernorm_before", .q = "attention.attention.query", .k = "attention.attention.key",  \
    .v = "attention.attention.value", .o = "attention.output.dense", .ffn_norm = "layernorm_after",          \
    .up = "intermediate.dense", .down = "output.dense"
const BlockNames VIT_BLOCK = {VIT_NAMES};
const BlockNames GATED_VIT_BLOCK = {VIT_NAMES, .gate = "intermediate.gate"};

void vit_choose_block(StackConfig *stack, bool gated) {
    stack->names = gated ? &GATED_VIT_BLOCK : &VIT_BLOCK;
    stack->activation = gated ? SILU : GELU_ERF;
    stack->layer_norm = stack->qkv_bias = stack->out_bias = stack->ffn_bias = !gated;
}

static int axes_of(ImageShape image) { return image.depth > 1 ? 3 : 2; }

Capacity vit_capacity(const Vit *vit) {
    int64_t patch = vit->config.patch, pixels = patch * patch * (vit->positions.grid.axes == 3 ? patch : 1);
    return (Capacity){.length = image_pixel_count(vit->image) / pixels + vit->positions.grid.class_token,
                      .targets = 1,
                      .features = pixels * vit->image.channels};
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
        patches.base = nn_lookup(
            graph,
            nn_add(graph, first, at_places(graph, patches.bias, 1, shape.length, shape.length), 0, false),
            BY_PLACE);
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
    if (c->pooling == POOL_MEAN) x = nn_pool(graph, x);
    WeightSpec head = {
        {{"classifier", c->classes.count}}, .role = ROLE_OUTER, .deviation = 0.02f, .optional = true};
    nn_loss(graph, stack_linear(&stack, x, head, true), c->label_smoothing);
}

bool patches_check(ImageShape image, int64_t patch, Error *error) {
    SCOPED_ARENA(scratch);
    if (!image_shape_check(image, error)) return false;
    ImageShape below = image, above = image;
    int64_t *low[] = {&below.width, &below.height, &below.depth},
            *high[] = {&above.width, &above.height, &above.depth};
    int64_t pixels = 1; // of a patch
    for (int axis = 0; axis < axes_of(image); axis++) {
        *low[axis] = max64(1, *low[axis] / patch) * patch;
        *high[axis] = round_up(*high[axis], patch);
        pixels *= patch;
    }
    const char *size = image_size_text(&scratch, image), *nearest = image_size_text(&scratch, above);
    if (image_shape_equal(below, above))
        nearest = arena_format(&scratch, "size that works is %s", nearest);
    else
        nearest = arena_format(&scratch, "sizes that work are %s and %s", image_size_text(&scratch, below),
                               nearest);
    if (!image_shape_equal(above, image))
        return FAIL(error, "patches of %" PRId64 " do not divide the size %s; the nearest %s", patch, size,
                    nearest);
    return max64(pixels * image.channels, image_pixel_count(image) / pixels) < MAX_PATCH_VALUES ||
           FAIL(error,
                "a patch must hold under %d values, and an image as few patches; change --patch or the size",
                MAX_PATCH_VALUES);
}

static void count_patches(int64_t sides[MAX_AXES], ImageShape image, int64_t patch) {
    sides[0] = image.width / patch;
    sides[1] = image.height / patch;
    sides[2] = image.depth > 1 ? image.depth / patch : 0;
}

bool vit_resize(Vit *vit, ImageShape image, Error *error) {
    vit->image = image;
    if (axes_of(image) != vit->positions.grid.axes)
        return FAIL(error, "this model takes %s",
                    vit->positions.grid.axes == 3 ? "volumes, not pictures" : "pictures, not volumes");
    count_patches(vit->positions.grid.side, image, vit->config.patch);
    return patches_check(image, vit->config.patch, error);
}

Vit *vit_new(Arena *arena, Backend *backend, const VitConfig *config, Error *error) {
    Vit *vit = NEW(arena, Vit, 1);
    VitConfig *c = memcpy(&vit->config, config, sizeof *c);
    Grid grid = {axes_of(c->image), .class_token = c->pooling == POOL_CLASS_TOKEN};
    count_patches(grid.trained, c->image, c->patch);
    if (!stack_check(&c->stack, error) || !patches_check(c->image, c->patch, error) ||
        !positions_open(&vit->positions, &c->position, grid, &c->stack, error) ||
        !vit_resize(vit, c->image, error))
        return NULL;
    return model_open(&vit->model, arena, backend, build, error) ? vit : NULL;
}

void vit_add_image(const Vit *vit, Batch *batch) {
    batch_add_target(batch, batch_add_sequence(batch, (Sequence){.rows = vit_capacity(vit).length}), 0);
}

// A patch's values are in the order (channel, z, y, x), as a convolution's weights are.
void vit_cut_patches(const Vit *vit, Batch *batch, int64_t sequence, const float *values) {
    const VitConfig *c = &vit->config;
    const Grid *grid = &vit->positions.grid;
    const ImageShape image = vit->image;
    Capacity shape = vit_capacity(vit);
    int64_t p = c->patch, deep = grid->axes == 3 ? p : 1;
    float *out = batch->features + (sequence * shape.length + grid->class_token) * shape.features;
    for (int64_t patch = 0; patch < shape.length - grid->class_token; patch++) {
        int64_t x = patch % grid->side[0] * p, y = patch / grid->side[0] % grid->side[1] * p,
                z = patch / grid->side[0] / grid->side[1] * p;
        for (int64_t channel = 0; channel < image.channels; channel++) {
            float mean = c->mean[channel], scale = 1 / c->deviation[channel];
            for (int64_t dz = 0; dz < deep; dz++)
                for (int64_t dy = 0; dy < p; dy++) {
                    const float *line =
                        values + (((z + dz) * image.height + y + dy) * image.width + x) * image.channels +
                        channel;
                    for (int64_t dx = 0; dx < p; dx++) *out++ = (line[dx * image.channels] - mean) * scale;
                }
        }
    }
}

bool image_size_parse(ImageShape *shape, const char *text, ImageShape like, Error *error) {
    int64_t sides[MAX_AXES], count = 0, axes = axes_of(like);
    char *end = (char *)text;
    do {
        if (!isdigit((unsigned char)end[count > 0])) break;
        sides[count] = strtoll(end + (count > 0), &end, 10);
    } while (++count < axes && *end == 'x');
    if (*end || (count != 1 && count != axes))
        return FAIL_USAGE(error, "'%.40s' is not a size; write it as %s", text,
                          axes == 3 ? "32, or depth x height x width: 16x32x32"
                                    : "28, or height x width: 28x56");
    *shape =
        (ImageShape){sides[count - 1], sides[max64(0, count - 2)], axes == 3 ? sides[0] : 1, like.channels};
    return image_shape_check(*shape, error);
}

const char *image_size_text(Arena *arena, ImageShape s) {
    return arena_format(arena, "%s%" PRId64 "x%" PRId64,
                        s.depth > 1 ? arena_format(arena, "%" PRId64 "x", s.depth) : "", s.height, s.width);
}
