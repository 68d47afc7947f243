// frame-vit: its frames, its symmetry and what breaks that, its bias, and its gradients.
#include "models.h"
#include "vision/frame/inputs.h"
#include "vision/frame/local.h"
#include "vision/predict.h"

#define EVERY_TYPE "vector,pseudo-scalar,vector:input,scalar,pseudo-vector"

enum { CLASSES = 3 };

// A model, 12 wide in patches and windows of 2 unless `config` says otherwise. Without channels it
// classifies.
typedef struct {
    int axes;
    const char *channels;
    VitConfig config;
} Kind;

static Vit *try_model(Arena *arena, Backend *backend, Kind kind, Error *error) {
    VitConfig c = kind.config;
    if (kind.channels && !channels_parse(&c.channels, kind.channels, kind.axes, error)) return NULL;
    for (int i = 0; !kind.channels && i < CLASSES; i++) PUSH(arena, c.classes, "");
    const int64_t side = c.image.width ? c.image.width : kind.axes == 2 ? 16 : 8;
    c.kind = VIT_FRAME;
    c.image = (ImageShape){side, side, kind.axes == 3 ? side : 1, kind.channels ? c.channels.width : 2};
    c.patch = c.patch ? c.patch : 2;
    c.window = c.window < 0 ? 0 : c.window ? c.window : 2; // -1 leaves it to the model
    c.shift_windows = true;
    c.stack = (StackConfig){12, c.stack.layers, 2, .ffn = 8, .epsilon = 1e-5};
    vit_choose_block(&c.stack, false);
    // So large a change that the input, to which it is added, hides none of its defect.
    for (int i = 0; i < c.image.channels; i++) c.deviation[i] = 1, c.change[i] = 1024;
    return vit_new(arena, backend, &c, error);
}

static Vit *new_model(Arena *arena, Kind kind, int threads) {
    Error error;
    Vit *vit = try_model(arena, cpu_backend(arena, PRECISION_FP32, threads), kind, &error);
    assert_ok(vit);
    randomise(&vit->model);
    return vit;
}

typedef enum { RANDOM, ZERO, UNIFORM, TAYLOR_GREEN, ABC, HALF_ZERO, FADING, FIELDS } FieldName;

// Every quantity gets the same field, or its first component. FADING crosses all the gates' thresholds.
static float *make_field(Arena *arena, const Vit *vit, FieldName name) {
    const Cube cube = {vit->image.width, image_axes(vit->image)};
    const Channels *typed = &vit->config.channels;
    float *values = NEW(arena, float, image_value_count(vit->image)), *next = values;
    Random random = random_named(name, "field");
    for (int64_t i = 0; i < cube_cells(cube); i++) {
        double p[3] = {0};
        for (int a = 0; a < cube.axes; a++)
            p[a] = 2 * M_PI * ((double)cube_cell(cube, i).at[a] + 0.5) / (double)cube.side;
        const double x = p[0], y = p[1], z = p[2];
        const double smooth[FIELDS][3] = {
            [UNIFORM] = {0.6, -0.3, 0.5},
            [TAYLOR_GREEN] = {sin(x) * cos(y) * cos(z), -cos(x) * sin(y) * cos(z), 0},
            [ABC] = {sin(z) + 0.5 * cos(y), 0.8 * sin(x) + cos(z), 0.5 * sin(y) + 0.8 * cos(x)}};
        const double noise[FIELDS] = {[RANDOM] = 1, [HALF_ZERO] = x < M_PI, [FADING] = exp(-x - y / 2)};
        for (int64_t q = 0; q < max64(typed->count, 1); q++)
            for (int64_t a = 0; a < (typed->count ? typed->quantities[q].width : vit->image.channels); a++)
                *next++ = (float)(smooth[name][a] + noise[name] * random_normal(&random));
    }
    return values;
}

typedef struct {
    double rotations, mirrors;
} Worst;

// `tamper`, unless NULL, changes what the model has prepared.
static Worst defects(Vit *vit, FieldName name, bool mirrors, void (*tamper)(Batch *, void *pyramid)) {
    SCOPED_ARENA(arena);
    Error error;
    Predictor p;
    assert_ok(predictor_open(&p, &arena, vit, 1, &error));
    Graph *graph = p.session.graph;
    const Preparation after = {tamper, graph->preparations.items[0].context};
    if (tamper) PUSH(&arena, graph->preparations, after);
    float *in = make_field(&arena, vit, name), *turned = NEW(&arena, float, p.inputs),
          *out = NEW(&arena, float, p.outputs), *wanted = NEW(&arena, float, p.outputs),
          *got = NEW(&arena, float, p.outputs);
    predict(&p, out, in, 1);
    const int axes = image_axes(vit->image);
    Worst worst = {0};
    for (int64_t g = 1; g < grid_rotations(axes) * (mirrors ? 2 : 1); g++) {
        const Turn turn = grid_turn(axes, g);
        turn_values(turned, in, vit_canvas(vit), turn);
        predict(&p, got, turned, 1);
        if (predicts_fields(&vit->config)) turn_values(wanted, out, vit_canvas(vit), turn);
        double *defect = turn_is_mirror(turn) ? &worst.mirrors : &worst.rotations;
        *defect = fmax(*defect, relative_error(got, predicts_fields(&vit->config) ? wanted : out, p.outputs));
    }
    return worst;
}

// The choices in the bits of a number.
enum { STRAIN = 1, GRADIENT = 2, MIRRORS = 4, FRAME_ATTENTION = 8, MEAN = 16, WALLS = 32, CHOICES = 64 };

static Kind kind_with(int axes, const char *channels, int choices) {
    const FrameConfig frame = {choices & STRAIN     ? FRAMES_STRAIN
                               : choices & GRADIENT ? FRAMES_GRADIENT
                                                    : FRAMES_AUTO,
                               choices & MIRRORS, choices & FRAME_ATTENTION,
                               choices & MEAN ? TOKEN_POOL_MEAN : TOKEN_POOL_ATTENTION};
    return (Kind){axes,
                  channels,
                  {.periodic = channels && !(choices & WALLS),
                   .stages = channels ? 3 : 2,
                   .depths = {2, axes == 2 ? 2 : 1, 1},
                   .frame = frame}};
}

static double assert_symmetric(Kind kind, int choices) {
    SCOPED_ARENA(arena);
    Vit *vit = new_model(&arena, kind, 1);
    double most = 0;
    for (FieldName name = 0; name < FIELDS; name++) {
        const Worst worst = defects(vit, name, choices & MIRRORS, NULL);
        most = fmax(most, fmax(worst.rotations, worst.mirrors));
        require(most < 1e-4, "%d-D %s, choices %d, field %d: a defect of %.1e", kind.axes,
                kind.channels ? kind.channels : "picture", choices, name, most);
    }
    return most;
}

static bool every_choice; // takes half a minute

static void test_the_grids_group_commutes_with_the_model(UNUSED void **state) {
    const struct {
        const char *channels;
        int axes, choices;
    } some[] = {{"vector", 2, 0},
                {EVERY_TYPE, 2, MIRRORS | FRAME_ATTENTION | WALLS},
                {EVERY_TYPE, 2, STRAIN | MIRRORS | MEAN},
                {"scalar,vector:input", 2, GRADIENT | FRAME_ATTENTION},
                {"pseudo-scalar,pseudo-vector", 2, MIRRORS},
                {NULL, 2, FRAME_ATTENTION},
                {NULL, 2, GRADIENT | MIRRORS | MEAN},
                {"vector", 3, MEAN | WALLS},
                {EVERY_TYPE, 3, STRAIN | MIRRORS | FRAME_ATTENTION | MEAN},
                {NULL, 3, 0}};
    for (int64_t i = 0; i < COUNT(some); i++)
        assert_symmetric(kind_with(some[i].axes, some[i].channels, some[i].choices), some[i].choices);
    for (int i = 0; every_choice && i < 4; i++) {
        const char *channels = i % 2 ? EVERY_TYPE : NULL;
        double most = 0;
        for (int choices = 0; choices < (channels ? CHOICES : WALLS); choices++)
            if (!(choices & STRAIN) || (channels && !(choices & GRADIENT)))
                most = fmax(most, assert_symmetric(kind_with(2 + i / 2, channels, choices), choices));
        print_message("%d-D %s: the largest defect is %.1e\n", 2 + i / 2, channels ? "fields" : "pictures",
                      most);
    }
}

static void test_odd_patches_and_whole_grids_are_symmetric_too(UNUSED void **state) {
    assert_symmetric((Kind){2, "vector", {.image.width = 15, .patch = 3, .window = 5, .stack.layers = 2}}, 0);
    assert_symmetric((Kind){2, NULL, {.image.width = 8, .patch = 1, .window = 4, .stack.layers = 2}}, 0);
}

// The decoder keeps only each token's first frame, which in uniform flow comes from the x axis.
static void fall_back_on_one_axis(Batch *batch, void *pyramid) {
    const Links *links = &((Pyramid *)pyramid)->output_average;
    Tap *taps = links_open(batch, links, 0), *end = links_open(batch, links, 1);
    for (Tap *tap = taps; tap < end; tap++) tap->weight = tap == taps || tap[-1].from != tap->from;
    links_close(batch, links, 0);
}

static void ask_on_the_global_grid(Batch *batch, void *pyramid) {
    SCOPED_ARENA(arena);
    const Tensor *pixels = ((Pyramid *)pyramid)->pixels;
    const Offsets offsets = offsets_new(&arena, (Cube){2, 2});
    const Frame upright = {.m = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
    for (float *rows = prepared_rows(batch, pixels, 0); rows < prepared_rows(batch, pixels, 1);
         rows += offsets.count * pixels->cols)
        localise_offsets(matrix_of(rows, offsets.count, pixels->cols), &upright, offsets);
}

static void test_what_should_break_the_symmetry_does(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Vit *flat = new_model(&arena, kind_with(2, "vector", 0), 1),
        *solid = new_model(&arena, kind_with(3, "vector", MEAN), 1);
    const double broken[] = {defects(solid, UNIFORM, false, fall_back_on_one_axis).rotations,
                             defects(flat, RANDOM, false, ask_on_the_global_grid).rotations,
                             defects(flat, RANDOM, true, NULL).mirrors,
                             defects(solid, RANDOM, true, NULL).mirrors};
    for (int i = 0; i < COUNT(broken); i++) {
        if (every_choice) print_message("control %d: %.2g\n", i, broken[i]);
        require(broken[i] > 1e-2 && isfinite(broken[i]), "control %d has a defect of %.1e", i, broken[i]);
    }
}

static void test_frames_follow_their_cues(UNUSED void **state) {
    const struct {
        int axes;
        FrameConfig config;
        Flow flow;
        int64_t count;
        float first[3], third[3]; // axes of the first frame
    } cases[] = {
        {2, {.kind = FRAMES_FLOW}, {.velocity = {3, 4}}, 1, {0.6f, 0.8f}, {0, 0, 1}},
        {2, {.kind = FRAMES_FLOW}, {.nearby = {0, -2}}, 1, {0, -1}, {0, 0, 1}},
        {2, {.kind = FRAMES_FLOW}, {.vorticity = {0, 0, 1}}, 4, {1}, {0, 0, 1}},
        {2, {FRAMES_FLOW, .mirrors = true}, {.velocity = {1}}, 2, {1}, {0, 0, 1}},
        {2,
         {.kind = FRAMES_STRAIN},
         {.velocity = {-1}, .strain = {{0, 1}, {1, 0}}},
         1,
         {-M_SQRT1_2, -M_SQRT1_2},
         {0, 0, 1}},
        {3, {.kind = FRAMES_FLOW}, {.velocity = {0, 2}, .vorticity = {0, 5, 1}}, 1, {0, 1}, {1}},
        {3, {.kind = FRAMES_FLOW}, {.velocity = {0, 3, 4}, .vorticity = {0, 3, 4}}, 6, {0, 0.6f, 0.8f}, {1}},
        {3, {FRAMES_FLOW, .mirrors = true}, {.velocity = {0}}, 48, {1}, {0, 1}},
        {3,
         {.kind = FRAMES_STRAIN},
         {.velocity = {1, 2, 3}, .strain = {{0, 0, 2}, {0, -5, 0}, {2, 0, 0}}},
         1,
         {M_SQRT1_2, 0, M_SQRT1_2},
         {0, 1}},
    };
    Frame frames[84];
    for (int64_t i = 0; i < COUNT(cases); i++) {
        assert_int_equal(choose_frames(frames, &cases[i].flow, &cases[i].config, cases[i].axes),
                         cases[i].count);
        for (int a = 0; a < 3; a++) {
            assert_near(frames->m[a][0], cases[i].first[a], 1e-6);
            assert_near(frames->m[a][2], cases[i].third[a], 1e-6);
        }
    }
}

// With every cue about its threshold, lists get as long as they can.
static void test_frames_are_orthonormal_and_within_their_bound(UNUSED void **state) {
    Random random = random_named(0, "flows");
    for (int axes = 2; axes <= 3; axes++) {
        const FrameConfig config = {FRAMES_STRAIN, .mirrors = true};
        int64_t longest = 0;
        for (int trial = 0; trial < 3000; trial++) {
            Flow flow = {0};
            for (int a = 0; a < axes; a++) {
                flow.velocity[a] = 0.01 * random_normal(&random);
                flow.nearby[a] = 0.01 * random_normal(&random);
                flow.vorticity[axes == 2 ? 2 : a] = 0.01 * random_normal(&random);
                for (int b = 0; b <= a; b++)
                    flow.strain[a][b] = flow.strain[b][a] = 0.01 * random_normal(&random);
            }
            Frame frames[100];
            const int64_t count = choose_frames(frames, &flow, &config, axes);
            double total = 0;
            for (const Frame *f = frames; f < frames + count; f++) {
                float off[9];
                relative_turn(off, f, f, 3);
                for (int i = 0; i < 9; i++) assert_near(off[i], 0, 1e-6);
                total += f->weight;
            }
            assert_near(total, 1, 1e-6);
            longest = max64(longest, count);
        }
        assert_int_equal(longest, most_frames(&config, axes));
    }
}

typedef struct {
    Model model;
    VitConfig config;
    Tiling tiling;
    Token tokens[64];
} BiasAlone;

static void prepare_bias(Batch *batch, void *context) {
    tiling_prepare(&((BiasAlone *)context)->tiling, batch, 0, ((BiasAlone *)context)->tokens);
}

static void build_bias(const Model *model, Graph *graph) {
    BiasAlone *alone = (BiasAlone *)model;
    alone->tiling = tiling_new(graph, &alone->config, (Cube){4, 3}, true);
    PUSH(graph->arena, graph->preparations, (Preparation){prepare_bias, alone});
    nn_squared_error(graph, tiling_bias(&alone->tiling, &(Stack){graph, .config = &alone->config.stack}));
}

// The sum that defines it, with nothing factored.
static double plain_bias(const Model *model, const Token *token, int head, const double offset[3]) {
    const float *w1 = parameter_named(model, "vit.encoder.layer.0.attention.bias.hidden.weight").values,
                *w2 = parameter_named(model, "vit.encoder.layer.0.attention.bias.out.weight").values;
    const double r = hypot(offset[0], hypot(offset[1], offset[2]));
    double sum = 0;
    for (const Frame *f = token->frames; f < token->frames + token->count; f++) {
        double u[4] = {1};
        for (int i = 0; r > 0 && i < 9; i++) u[1 + i % 3] += f->m[i / 3][i % 3] * offset[i / 3] / r;
        for (int a = 0, term = 0; a < 4; a++)
            for (int b = a; b < 4; b++, term++)
                for (int j = 0; j < 32; j++) {
                    const double x = w1[2 * j] * r / 4 + w1[2 * j + 1];
                    sum += f->weight * u[a] * u[b] * w2[(term * 2 + head) * 32 + j] * x *
                           erfc(-x * M_SQRT1_2) / 2;
                }
    }
    return sum;
}

static void test_the_bias_is_a_function_of_the_offset_in_each_frame(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    BiasAlone *alone = NEW(&arena, BiasAlone, 1);
    alone->config =
        (VitConfig){.stack = {.heads = 2, .names = &VIT_BLOCK}, .window = 2, .frame.mirrors = true};
    for (int i = 0; i < 64; i++) {
        Frame *frames = NEW(&arena, Frame, most_frames(&alone->config.frame, 3));
        const Flow flow = {.velocity = {sin(i), cos(3 * i), 0.5}, .vorticity = {0.02 * sin(2 * i), 0.01, 0}};
        alone->tokens[i] = (Token){frames, .count = choose_frames(frames, &flow, &alone->config.frame, 3)};
    }
    assert_ok(model_open(&alone->model, &arena, cpu_backend(&arena, PRECISION_FP32, 1), build_bias, &error));
    randomise(&alone->model);
    Session s;
    assert_ok(model_start(&s, &alone->model, &arena, (Capacity){1, 64, .targets = 1, .values = 64 * 2 * 8},
                          &error));
    batch_add_target(s.batch, batch_add_sequence(s.batch, (Sequence){.rows = 64}), 0);
    graph_run(s.graph, s.batch);
    for (int i = 0; i < 64 * 2 * 8; i++) {
        const int32_t query = alone->tiling.cell[i / 16], key = alone->tiling.cell[i / 16 / 8 * 8 + i % 8];
        double offset[3];
        bool wraps = false;
        for (int a = 0; a < 3; a++) wraps |= fabs(offset[a] = (key >> 2 * a & 3) - (query >> 2 * a & 3)) > 1;
        if (wraps)
            assert_true(s.batch->logits[i] < -1e4);
        else
            assert_near(s.batch->logits[i],
                        plain_bias(&alone->model, alone->tokens + query, i / 8 % 2, offset), 2e-5);
    }
}

// On these fields in turn. `how` may ask for slices or recomputing.
static Session train_once(Arena *arena, Vit *vit, const FieldName *names, Capacity how) {
    Error error;
    Session s;
    Capacity c = vit_capacity(vit);
    c.sequences = how.sequences, c.slice_rows = how.slice_rows, c.recompute = how.recompute,
    c.training = true;
    assert_ok(model_start(&s, &vit->model, arena, c, &error));
    Random random = random_named(0, "truth");
    for (int32_t i = 0; i < c.sequences; i++) {
        vit_add_image(vit, s.batch);
        vit_cut_patches(vit, s.batch, i, make_field(arena, vit, names[i]));
        s.batch->target[i] = i % CLASSES;
    }
    for (int64_t i = 0; i < c.sequences * c.values; i++) s.batch->truth[i] = (float)random_normal(&random);
    graph_run(s.graph, s.batch);
    return s;
}

static void test_gradients_match_finite_differences(UNUSED void **state) {
    Kind kinds[] = {kind_with(2, EVERY_TYPE, MIRRORS | FRAME_ATTENTION | WALLS), kind_with(2, NULL, MEAN),
                    kind_with(3, "vector", MEAN)};
    for (int64_t i = 0; i < COUNT(kinds); i++) {
        SCOPED_ARENA(arena);
        kinds[i].config.image.width = 8;
        Vit *vit = new_model(&arena, kinds[i], 1);
        const FieldName names[] = {RANDOM, HALF_ZERO};
        assert_finite_differences(
            &vit->model, train_once(&arena, vit, names, (Capacity){.sequences = kinds[i].axes == 2 ? 2 : 1}),
            arena_format(&arena, "model %d", (int)i), false);
    }
}

static void test_slices_threads_and_recomputing_change_nothing(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const Kind kind = kind_with(2, EVERY_TYPE, FRAME_ATTENTION);
    const FieldName names[] = {ZERO, RANDOM, HALF_ZERO, FADING, UNIFORM, ABC, ZERO, TAYLOR_GREEN};
    Vit *one = new_model(&arena, kind, 1), *two = new_model(&arena, kind, 2);
    const Session whole = train_once(&arena, one, names, (Capacity){.sequences = 8});
    const Session others[] = {
        train_once(&arena, one, names, (Capacity){8, .slice_rows = 64, .recompute = true}),
        train_once(&arena, two, names, (Capacity){8, .slice_rows = 192})};
    for (int64_t i = 0; i < COUNT(others); i++) {
        assert_close(others[i].batch->loss, whole.batch->loss, 8, 1e-5, "losses");
        assert_close(others[i].graph->gradients, whole.graph->gradients, one->model.weights.capacity, 1e-4,
                     "gradients");
    }
    // Of the 8 columns of tokens, the 2 amid the zeros have no flow in them or beside them.
    const Session half =
        train_once(&arena, one, (FieldName[]){UNIFORM, HALF_ZERO}, (Capacity){.sequences = 2});
    assert_near(*(double *)slot_in(half.batch, half.graph->statistics.items[0].slot), 2.0 / 16, 0.02);
}

// Memory is set aside for the most frames that a patch could have, in each lane and each example.
static void test_lanes_and_batches_give_way_to_memory(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    Vit *vit = new_model(&arena, kind_with(3, "vector", MEAN), 2);
    Capacity c = vit_capacity(vit);
    c.sequences = 64;
    c.training = true;
    const Graph *wide = model_plan(&vit->model, &arena, c, 0, &error);
    assert_ok(wide && wide->lanes == 2);
    const int64_t all = vit->model.weights.backend->memory;
    vit->model.weights.backend->memory = (int64_t)model_bytes(&vit->model, wide) - wide->lane_bytes;
    const Graph *lean = model_plan(&vit->model, &arena, c, 0, &error);
    assert_ok(lean && lean->lanes == 1 && lean->slice_rows < wide->slice_rows);

    vit->model.weights.backend->memory = all;
    vit->model.held_bytes = 0.95 * (double)all - model_bytes(&vit->model, lean) / 4;
    assert_fails(model_plan(&vit->model, &arena, c, 0, &error), "would fit (--batch-size)");
    Predictor predictor;
    assert_ok(predictor_open(&predictor, &arena, vit, c.sequences, &error));
    assert_in_range(predictor.session.graph->capacity.sequences, 1, c.sequences / 4);
}

static void test_geometry_that_would_break_the_symmetry_is_refused(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    Backend *backend = cpu_backend(&arena, PRECISION_FP32, 1);
    const struct {
        Kind kind;
        const char *words;
    } cases[] = {{{2, NULL, {.image.width = 12, .window = 3}}, "--window 2 or 6"},
                 {{2, NULL, {.image.width = 12, .window = 4}}, "--window 2 or 6"},
                 {{3, NULL, {.image.width = 16, .window = 8}}, "--window 2 or 4"},
                 {{2, NULL, {.image.width = 34}}, "another --patch"},
                 {{2, NULL, {.image.width = 14, .stages = 2, .depths = {1, 1}}}, "a multiple of 2 tokens"},
                 {{2, "vector", {.stages = 2, .depths = {1, 1}}}, "odd count"},
                 {{2, "scalar", {.frame.kind = FRAMES_FLOW}}, "needs a vector channel"}};
    for (int64_t i = 0; i < COUNT(cases); i++)
        assert_fails(try_model(&arena, backend, cases[i].kind, &error), cases[i].words);
}

static void test_a_chosen_window_stays_at_other_sizes(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    Vit *vit = new_model(&arena, (Kind){2, NULL, {.image.width = 14, .window = -1}}, 1);
    assert_ok(vit_resize(vit, (ImageShape){16, 16, 1, 2}, &error));
    assert_int_equal(frame_window(&vit->config, (Cube){8, 2}), 8);
    assert_fails(vit_resize(vit, (ImageShape){20, 20, 1, 2}, &error), "10 tokens across");
    vit = new_model(&arena, (Kind){2, "vector", {.image.width = 24, .window = -1}}, 1);
    assert_int_equal(vit->config.window, 6); // 4 would not divide the coarser level
}

int main(int count, char **arguments) {
    every_choice = count > 1 && strcmp(arguments[1], "--every-choice") == 0;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_frames_follow_their_cues),
        cmocka_unit_test(test_frames_are_orthonormal_and_within_their_bound),
        cmocka_unit_test(test_the_bias_is_a_function_of_the_offset_in_each_frame),
        cmocka_unit_test(test_the_grids_group_commutes_with_the_model),
        cmocka_unit_test(test_odd_patches_and_whole_grids_are_symmetric_too),
        cmocka_unit_test(test_what_should_break_the_symmetry_does),
        cmocka_unit_test(test_gradients_match_finite_differences),
        cmocka_unit_test(test_slices_threads_and_recomputing_change_nothing),
        cmocka_unit_test(test_lanes_and_batches_give_way_to_memory),
        cmocka_unit_test(test_geometry_that_would_break_the_symmetry_is_refused),
        cmocka_unit_test(test_a_chosen_window_stays_at_other_sizes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
