// Opens a vision transformer of any family, and cuts images into its patches.
#include "vision/vit.h"

#include <inttypes.h>

const VitFamily *vit_family(VitKind kind) {
    return (const VitFamily *[]){&PLAIN_VIT, &GROUP_VIT, &FRAME_VIT}[kind];
}

Capacity vit_capacity(const Vit *vit) {
    int64_t patch = vit->config.patch, pixels = patch * patch * (vit->positions.grid.axes == 3 ? patch : 1);
    return (Capacity){.length = image_pixel_count(vit->image) / pixels + vit->positions.grid.class_token,
                      .targets = 1,
                      .features = pixels * vit->image.channels,
                      .values = image_pixel_count(vit->image) * vit->config.channels.predicted};
}

bool patches_check(ImageShape image, int64_t patch, Error *error) {
    SCOPED_ARENA(scratch);
    if (!image_shape_check(image, error)) return false;
    ImageShape below = image, above = image;
    int64_t *low[] = {&below.width, &below.height, &below.depth},
            *high[] = {&above.width, &above.height, &above.depth};
    int64_t pixels = 1; // of a patch
    for (int axis = 0; axis < image_axes(image); axis++) {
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

static bool settle(VitConfig *c, Error *error) {
    SCOPED_ARENA(scratch);
    const ImageShape image = c->image;
    int64_t side = image.width;
    if (!image_shape_check(image, error)) return false;
    if (c->kind != VIT_PLAIN && (image.height != side || (image.depth > 1 && image.depth != side)))
        return FAIL(error,
                    "a quarter turn does not map a grid of %s onto itself, so %s needs equal sides; resize "
                    "to %" PRId64 " (--image-size), or use --model vit",
                    image_size_text(&scratch, image), choice_name(&scratch, VIT_KIND_NAMES, c->kind),
                    min64(side, image.height));
    return vit_family(c->kind)->settle(c, error) && patches_check(image, c->patch, error);
}

bool vit_resize(Vit *vit, ImageShape image, Error *error) {
    if (image_axes(image) != vit->positions.grid.axes)
        return FAIL(error, "this model takes %s",
                    vit->positions.grid.axes == 3 ? "volumes, not pictures" : "pictures, not volumes");
    VitConfig resized = vit->config;
    resized.image = image;
    if (!settle(&resized, error)) return false;
    vit->image = image;
    count_patches(vit->positions.grid.side, image, vit->config.patch);
    return true;
}

Vit *vit_new(Arena *arena, Backend *backend, const VitConfig *config, Error *error) {
    Vit *vit = NEW(arena, Vit, 1);
    vit->config = *config;
    VitConfig *c = &vit->config;
    if (c->kind != VIT_PLAIN) c->position = (PositionConfig){.name = "none"};
    if (c->kind != VIT_PLAIN || predicts_fields(c)) c->pooling = POOL_MEAN;
    if (!settle(c, error)) return NULL;
    Grid grid = {image_axes(c->image), .class_token = c->pooling == POOL_CLASS_TOKEN};
    count_patches(grid.trained, c->first_image.width ? c->first_image : c->image, c->patch);
    vit->positions = (Positions){.config = c->position, .grid = grid};
    if ((c->kind == VIT_PLAIN && !positions_open(&vit->positions, &c->position, grid, &c->stack, error)) ||
        !vit_resize(vit, c->image, error))
        return NULL;
    return model_open(&vit->model, arena, backend, vit_family(c->kind)->build, error) ? vit : NULL;
}

// Optional, so that a model can be adapted to other classes.
void vit_add_classifier(Stack *stack, const VitConfig *c, Tensor *pooled) {
    WeightSpec head = {
        {{"classifier", c->classes.count}}, .role = ROLE_OUTER, .deviation = 0.02f, .optional = true};
    nn_loss(stack->graph, stack_linear(stack, pooled, head, true), c->label_smoothing);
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
