// group-vit: its symmetry, what breaks that, and its numbers against PyTorch and finite differences.
#include "models.h"
#include "vision/group/model.h"

#define FIXTURES "tests/fixtures/group_vit"

enum { IMAGES = 3, CHANNELS = 2, GRID_ELEMENTS = 8 };

// Of 4 fields in 2 heads, on 16 x 16 pixels in patches of 2, unless the config says otherwise.
static Vit *try_model(Arena *arena, VitConfig c, Error *error) {
    const int64_t size = group_of(c.group.kind).size;
    c.kind = c.position.name ? VIT_PLAIN : VIT_GROUP;
    c.image = c.image.width ? c.image : (ImageShape){16, 16, 1, CHANNELS};
    c.patch = c.patch ? c.patch : 2;
    c.stack.dim = c.stack.dim ? c.stack.dim : 4 * size;
    c.stack.ffn = c.stack.ffn ? c.stack.ffn : 2 * size;
    c.stack.heads = c.stack.heads ? c.stack.heads : 2;
    c.stack.epsilon = 1e-5;
    vit_choose_block(&c.stack, false);
    for (int i = 0; i < IMAGES; i++) PUSH(arena, c.classes, "");
    for (int i = 0; i < CHANNELS; i++) c.deviation[i] = 1;
    return vit_new(arena, cpu_backend(arena, PRECISION_FP32, 1), &c, error);
}

// Filters keep the size that they start with. Larger ones saturate the softmax, which magnifies rounding.
static void draw_weights(Model *model) {
    weights_initialise(&model->weights, 1);
    for (int64_t i = 0; i < model->weights.list.count; i++) {
        const Weight *weight = model->weights.list.items[i];
        Random random = random_named(2, weight->spec.parts[0].name);
        for (int64_t at = 0; weight->spec.role != ROLE_HIDDEN && at < weight->value.rows * weight->value.cols;
             at++)
            ((float *)weight->value.data)[at] += (float)(0.3 * random_normal(&random));
    }
}

static Vit *new_model(Arena *arena, VitConfig config) {
    Error error;
    Vit *vit = try_model(arena, config, &error);
    assert_ok(vit);
    draw_weights(&vit->model);
    return vit;
}

static ImageShape square(int64_t side) { return (ImageShape){side, side, 1, CHANNELS}; }

static float *noise(Arena *arena, int64_t count) {
    float *values = NEW(arena, float, count);
    Random random = random_named(0, "pixels");
    for (int64_t i = 0; i < count; i++) values[i] = (float)random_normal(&random);
    return values;
}

// `capacity` says how many images there are, and what is wanted of them.
static Session run(Arena *arena, Vit *vit, const float *pixels, Capacity capacity) {
    Error error;
    Session session;
    capacity.length = vit_capacity(vit).length;
    capacity.features = vit_capacity(vit).features;
    capacity.targets = 1;
    assert_ok(model_start(&session, &vit->model, arena, capacity, &error));
    session.batch->key = random_named(0, "step");
    for (int32_t i = 0; i < capacity.sequences; i++) {
        vit_add_image(vit, session.batch);
        vit_cut_patches(vit, session.batch, i, pixels + i * image_value_count(vit->image));
        session.batch->target[i] = i % IMAGES;
    }
    graph_run(session.graph, session.batch);
    return session;
}

// Where grid element g = 4 mirrors + quarter turns takes a position.
static int64_t moved(int g, int64_t at, int64_t side) {
    int64_t row = g < 4 ? at / side : side - 1 - at / side, col = at % side;
    for (int turn = 0; turn < g % 4; turn++) {
        const int64_t before = row;
        row = side - 1 - col;
        col = before;
    }
    return row * side + col;
}

// One picture of noise under each grid element.
static float *orbit(Arena *arena, int64_t side) {
    float *pixels = noise(arena, GRID_ELEMENTS * side * side * CHANNELS);
    for (int g = 1; g < GRID_ELEMENTS; g++)
        for (int64_t at = 0; at < side * side; at++)
            memcpy(pixels + (g * side * side + moved(g, at, side)) * CHANNELS, pixels + at * CHANNELS,
                   CHANNELS * sizeof(float));
    return pixels;
}

typedef Plane Features(const Vit *, Graph *);

// A model whose result is a plane of features.
static struct {
    Features *features;
    Plane plane;
} probe;

static void build_probe(const Model *model, Graph *graph) {
    probe.plane = probe.features((const Vit *)model, graph);
    if (graph->capacity.values) nn_squared_error(graph, probe.plane.values);
}

// The largest mean |f(g x) - g f(x)| over mean |f(x)|, for the first `elements` of the grid.
static double feature_defect(const Vit *like, Features *features, int elements) {
    SCOPED_ARENA(arena);
    Error error;
    Vit vit = *like;
    probe.features = features;
    assert_ok(model_open(&vit.model, &arena, like->model.weights.backend, build_probe, &error));
    draw_weights(&vit.model);
    build_probe(&vit.model, graph_new(&arena, &vit.model.weights, (Capacity){1, .length = 1}));
    const Group group = group_of(vit.config.group.kind);
    const int64_t side = probe.plane.side, width = probe.plane.values->cols, values = side * side * width;
    const float *all =
        run(&arena, &vit, orbit(&arena, vit.image.width), (Capacity){elements, .values = values})
            .batch->logits;
    double worst = 0;
    for (int g = 1; g < elements; g++) {
        const int64_t element = (g / 4 * group.rotations + g % 4 * group.rotations / 4) % group.size;
        double off = 0, size = 0;
        for (int64_t at = 0; at < side * side; at++)
            for (int64_t c = 0; c < width; c++) {
                const int64_t h = c % group.size;
                const float expected =
                    all[probe.plane.row[at] * width + c - h + group_between(group, element, h)];
                off += fabsf(all[g * values + probe.plane.row[moved(g, at, side)] * width + c] - expected);
                size += fabsf(expected);
            }
        require(size > 0.01 * (double)values && isfinite(off), "the features are degenerate");
        worst = fmax(worst, off / size);
    }
    return worst;
}

static double logit_defect(Vit *vit, int elements) {
    SCOPED_ARENA(arena);
    const float *logits =
        run(&arena, vit, orbit(&arena, vit->image.width), (Capacity){elements, .logits = IMAGES})
            .batch->logits;
    double worst = 0;
    for (int g = 1; g < elements; g++)
        worst = fmax(worst, relative_error(logits + g * IMAGES, logits, IMAGES));
    return worst;
}

static Plane stem_only(const Vit *vit, Graph *graph) {
    Vit cut = *vit;
    cut.config.stages = 0;
    return group_vit_features(&cut, graph);
}

static void every_group_keeps_its_symmetry(UNUSED void **state) {
    const VitConfig shapes[] = {
        {.stages = 3, .depths = {2, 2, 1}, .window = 2, .shift_windows = true},
        {.image = square(28),
         .patch = 4,
         .stages = 2,
         .depths = {1, 1},
         .group.pool = GROUP_POOL_MEAN}, // 7, then 4
        {.image = square(18),
         .patch = 3,
         .stack.layers = 1,
         .window = 3,
         .group = {.stem_kernel = 7, .qkv_kernel = 5}},
        {.image = square(18), .patch = 6, .stack.layers = 1, .group = {.stem_stride = 2, .qkv_kernel = 1}},
        {.patch = 4, .stack.layers = 1, .group = {.stem_kernel = 4, .stem_stride = 4}},
    };
    double worst[3] = {0};
    for (GroupKind kind = GROUP_P4; kind <= GROUP_P16; kind++)
        for (int64_t i = 0; i < 2 * COUNT(shapes); i++) {
            SCOPED_ARENA(arena);
            VitConfig config = shapes[i / 2];
            config.group.kind = kind;
            config.group.basis = i % 2 ? BASIS_RINGS : BASIS_PIXEL;
            Vit *vit = new_model(&arena, config);
            const int elements = (int)(4 * group_of(kind).size / group_of(kind).rotations);
            const double defects[] = {feature_defect(vit, stem_only, elements),
                                      feature_defect(vit, group_vit_features, elements),
                                      logit_defect(vit, elements)};
            for (int at = 0; at < 3; at++) {
                require(defects[at] < 1e-5, "group %d, case %d: defect %d is %.1e", kind, (int)i, at,
                        defects[at]);
                worst[at] = fmax(worst[at], defects[at]);
            }
        }
    print_message("largest defects: %.1e after the stem, %.1e before the head, %.1e in the logits\n",
                  worst[0], worst[1], worst[2]);
}

// The published stem: 5 x 5 at a stride of 2.
static Plane off_centre_lifting(const Vit *vit, Graph *graph) {
    Vit bad = *vit;
    bad.config.group.stem_stride = 2;
    return stem_only(&bad, graph);
}

static Plane off_centre_convolution(const Vit *vit, Graph *graph) {
    const GroupLayers layers = group_vit_layers(graph, &vit->config.group);
    return group_convolve(&layers, stem_only(vit, graph), (Convolution){{{"join", 4}}, 3, 2, .exact = true});
}

static Plane gain_for_each_channel(const Vit *vit, Graph *graph) {
    const Plane x = stem_only(vit, graph);
    return plane_with(x, stack_norm(&(Stack){graph, .config = &vit->config.stack}, x.values, "norm"));
}

static void assert_broken(const char *cause, double defect) {
    print_message("%s: %.1e\n", cause, defect);
    require(defect > 1e-2, "%s leaves a defect of only %.1e", cause, defect);
}

static void controls_break_it(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const Vit *p4 = new_model(&arena, (VitConfig){0});
    assert_broken(
        "a plain ViT",
        logit_defect(new_model(&arena, (VitConfig){.position.name = "learned", .stack.layers = 2}), 4));
    assert_broken(
        "p1", feature_defect(new_model(&arena, (VitConfig){.group.kind = GROUP_P1}), group_vit_features, 4));
    assert_broken("p4 in a mirror", feature_defect(p4, group_vit_features, 8));
    assert_broken("a lifting off centre", feature_defect(p4, off_centre_lifting, 4));
    assert_broken("a convolution off centre", feature_defect(p4, off_centre_convolution, 4));
    assert_broken("a gain for each channel", feature_defect(p4, gain_for_each_channel, 4));
    Vit bad = *p4;
    bad.config.stack.heads = 8;
    assert_broken("heads that cut fields", feature_defect(&bad, group_vit_features, 4));
    bad = *p4;
    bad.config.window = 3;
    assert_broken("windows that do not tile", feature_defect(&bad, group_vit_features, 4));
    bad.config.shift_windows = true;
    bad.image = square(18);
    assert_broken("odd windows shifted", feature_defect(&bad, group_vit_features, 4));
}

static void what_would_break_it_is_refused(UNUSED void **state) {
    const struct {
        VitConfig config;
        const char *cause, *remedy;
    } cases[] = {
        {{.image = {16, 12, 1, CHANNELS}}, "equal sides", "--image-size"},
        {{.image = {8, 8, 8, CHANNELS}}, "not volumes", "frame-vit"},
        {{.patch = 3}, "do not divide", "15x15 and 18x18"},
        {{.group = {.stem_kernel = 5, .stem_stride = 2}}, "off its centre", "--stem-kernel 4"},
        {{.group = {.stem_kernel = 2, .stem_stride = 4}}, "skip pixels", "--stem-kernel 4"},
        {{.group.stem_stride = 4}, "does not divide the patch", "--patch 4"},
        {{.image = square(130), .patch = 65}, "at most 64", "--patch"},
        {{.group.qkv_kernel = 2}, "no centre", "--qkv-kernel 3"},
        {{.window = 3}, "grid of 8", "--window 2 or 4 would"},
        {{.image = square(24), .window = 4, .stages = 2, .depths = {1, 1}},
         "grid of 6",
         "--window 2 or 3 or 6 would"},
        {{.image = square(18), .window = 3, .shift_windows = true}, "is odd", "no window would work"},
        {{.shift_windows = true}, "needs windows", "--window"},
        {{.stack.dim = 18}, "--dim 18", "20 would work"},
        {{.stack.ffn = 9}, "--ffn 9", "12 would work"},
        {{.stack = {.dim = 4, .heads = 1}}, "one field", "--dim 8"},
        {{.stack.heads = 8}, "cuts through a field", "--heads 2"},
        {{.stack.dropout = 0.1}, "--dropout", "--drop-path"},
        {{.stages = 2}, "blocks in all", "--stages"},
        {{.stack.dim = 1024, .stages = 9, .depths = {1}}, "doubles", "--dim"},
        {{.stack = {.dim = 1 << 17, .heads = 1024, .layers = 1024}}, "every angle", "--dim"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        SCOPED_ARENA(arena);
        Error error;
        assert_fails(try_model(&arena, cases[i].config, &error), cases[i].cause);
        assert_contains(error.message, cases[i].remedy);
    }
}

static void gradients_match_finite_differences(UNUSED void **state) {
    const VitConfig cases[] = {
        {.image = square(8), .stages = 2, .depths = {2, 1}, .window = 2, .shift_windows = true},
        {.image = square(12),
         .patch = 4,
         .stack.drop_path = 0.3,
         .group = {GROUP_P8M, .pool = GROUP_POOL_MEAN}},
        {.image = square(6), .stack.layers = 1, .group = {GROUP_P1, .stem_stride = 2}},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        SCOPED_ARENA(arena);
        Vit *vit = new_model(&arena, cases[i]);
        const float *pixels = noise(&arena, IMAGES * image_value_count(vit->image));
        const Capacity capacity = {IMAGES, .training = true, .recompute = i == 0};
        assert_finite_differences(&vit->model, run(&arena, vit, pixels, capacity),
                                  arena_format(&arena, "case %d", (int)i), false);
    }
}

typedef struct {
    double logits, gradient, worst_gradient; // the last is of one tensor
} Errors;

// The batch repeats the fixture's images, so that it takes several slices, and lanes if there are threads.
static Errors compare_with_pytorch(const char *name, Precision precision, int threads) {
    enum { REPEATS = 20 };
    SCOPED_ARENA(arena);
    Error error;
    Safetensors file = {0};
    const char *folder = path_join(&arena, FIXTURES, name);
    Vit *vit = vit_load(&arena, cpu_backend(&arena, precision, threads), folder, NULL, &error);
    assert_ok(vit &&
              safetensors_read(&file, &arena, path_join(&arena, folder, "expected.safetensors"), &error));
    const int64_t values = IMAGES * image_value_count(vit->image);
    const float *stored = stored_floats(&arena, &file, "pixels");
    float *pixels = NEW(&arena, float, (REPEATS * values));
    for (int64_t i = 0; i < REPEATS * values; i++) pixels[i] = stored[i % values];
    const float *logits = run(&arena, vit, pixels, (Capacity){IMAGES, .logits = IMAGES}).batch->logits;
    const Graph *graph = run(&arena, vit, pixels, (Capacity){REPEATS * IMAGES, .training = true}).graph;
    Errors off = {.logits = relative_error(logits, stored_floats(&arena, &file, "logits"), IMAGES * IMAGES)};
    Parameters all = parameters_of(&arena, &vit->model);
    assert_int_equal(all.count + 2, file.tensors.count);
    float *expected = NEW(&arena, float, vit->model.weights.capacity);
    for (const Parameter *p = all.items; p < all.items + all.count; p++) {
        memcpy(expected + p->offset, stored_floats(&arena, &file, arena_format(&arena, "grad.%s", p->name)),
               p->count * sizeof(float));
        off.worst_gradient = fmax(
            off.worst_gradient, relative_error(graph->gradients + p->offset, expected + p->offset, p->count));
    }
    off.gradient = relative_error(graph->gradients, expected, vit->model.weights.capacity);
    return off;
}

static void models_match_pytorch(UNUSED void **state) {
    const char *names[] = {"windows", "mirrors", "rings", "oblique"};
    for (int i = 0; i < COUNT(names); i++) {
        const Errors exact = compare_with_pytorch(names[i], PRECISION_FP32, 1 + i % 2),
                     rounded = compare_with_pytorch(names[i], PRECISION_BF16, 1);
        print_message(
            "%s: logits off by %.1e, a gradient by %.1e; in bf16, %.1e and the whole gradient by %.1e\n",
            names[i], exact.logits, exact.worst_gradient, rounded.logits, rounded.gradient);
        assert_true(exact.logits < 1e-5 && exact.worst_gradient < 1e-4);
        // Rounding changes which channel is a field's largest, and so the gradient, unless the pool is a
        // mean.
        assert_true(rounded.logits < 3e-2 && (rounded.gradient < 3e-2 || strcmp(names[i], "rings") != 0));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_group_keeps_its_symmetry),
        cmocka_unit_test(controls_break_it),
        cmocka_unit_test(what_would_break_it_is_refused),
        cmocka_unit_test(gradients_match_finite_differences),
        cmocka_unit_test(models_match_pytorch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
