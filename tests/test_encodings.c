// Every encoding, in every number of axes it has, inside whole models, and propositions about them.
#include "eval/grid_symmetry.h"
#include "llm/sources.h"
#include "models.h"

enum {
    HEADS = 4,
    KV_HEADS = 2,
    HEAD = 12,
    PAIRS = HEAD / 2,
    LAYERS = 3,
    LENGTH = 32,
    SEQUENCES = 2,
    CLASSES = 5
};

typedef struct {
    PositionConfig position;
    int axes;
    bool class_token, gelu;
    double dropout, drop_path, smoothing;
} Case;

// A language model, or a ViT on a grid that is not square.
typedef struct {
    const char *label;
    Model *model;
    const Positions *positions;
    Llm *llm;
    Vit *vit;
    int32_t tokens[SEQUENCES * LENGTH];
    float pixels[SEQUENCES * 6 * 4 * 8 * 2];
} Subject;

static Subject *try_case(Arena *arena, Case c, Error *error) {
    Subject *s = NEW(arena, Subject, 1);
    s->label = arena_format(arena, "%s in %d axes (block %d, variant %d, scaling %d%s%s)", c.position.name,
                            c.axes, (int)c.position.block, c.position.tape, c.position.scaling.kind,
                            c.class_token ? ", class token" : "", c.gelu ? ", GELU" : "");
    Backend *backend = cpu_backend(arena, PRECISION_FP32, 1);
    StackConfig stack = {12,
                         LAYERS,
                         HEADS,
                         KV_HEADS,
                         HEAD,
                         10,
                         &LLAMA_BLOCK,
                         .qkv_bias = c.gelu,
                         .epsilon = 1e-5,
                         .dropout = c.dropout,
                         .drop_path = c.drop_path};
    Random random = random_named(0, "inputs");
    if (c.axes == 1) {
        const Tokenizer *digits = tokenizer_arithmetic(arena);
        for (int64_t i = 0; i < COUNT(s->tokens); i++)
            s->tokens[i] = (int32_t)random_below(&random, digits->vocab_size);
        if (!(s->llm = llm_new(arena, backend,
                               &(LlmConfig){stack, c.position, digits->vocab_size, .length = LENGTH}, digits,
                               error)))
            return NULL;
        s->model = &s->llm->model, s->positions = &s->llm->positions;
    } else {
        VitConfig config = {stack,
                            c.position,
                            c.axes == 2 ? (ImageShape){8, 6, 1, 2} : (ImageShape){6, 4, 8, 2},
                            2,
                            c.class_token ? POOL_CLASS_TOKEN : POOL_MEAN,
                            c.smoothing,
                            .mean = {0},
                            .deviation = {1, 1}};
        vit_choose_block(&config.stack, !c.gelu);
        for (int i = 0; i < CLASSES; i++) PUSH(arena, config.classes, "");
        for (int64_t i = 0; i < COUNT(s->pixels); i++) s->pixels[i] = (float)random_normal(&random);
        if (!(s->vit = vit_new(arena, backend, &config, error))) return NULL;
        s->model = &s->vit->model, s->positions = &s->vit->positions;
    }
    randomise(s->model);
    return s;
}

static Subject *open_case(Arena *arena, Case c) {
    Error error;
    Subject *s = try_case(arena, c, &error);
    require(s, "%s: %s", c.position.name, error.message);
    return s;
}

static int64_t classes_of(const Subject *s) { return s->llm ? s->llm->config.vocab_size : CLASSES; }

// Runs the subject's inputs, for gradients or else for logits. Each image's label is mixed with another.
static Session run(Arena *arena, const Subject *s, bool training) {
    Error error;
    Capacity capacity = s->vit ? vit_capacity(s->vit) : (Capacity){.length = LENGTH - 1};
    capacity.sequences = SEQUENCES, capacity.training = training,
    capacity.logits = training ? 0 : classes_of(s);
    Session session;
    assert_ok(model_start(&session, s->model, arena, capacity, &error));
    Batch *b = session.batch;
    b->length = LENGTH;
    b->key = training ? random_named(0, "step") : b->key;
    for (int32_t i = 0; i < SEQUENCES && s->llm; i++)
        batch_add_tokens(b, s->tokens + i * LENGTH, LENGTH - 9 * i, 1);
    for (int32_t i = 0; i < SEQUENCES && s->vit; i++) {
        vit_add_image(s->vit, b);
        vit_cut_patches(s->vit, b, i, s->pixels + i * image_value_count(s->vit->image));
        b->target[i] = i, b->other_target[i] = i + 2, b->other_share[i] = 0.3f;
    }
    weights_pack(&s->model->weights, true);
    graph_run(session.graph, b);
    return session;
}

static void assert_same_logits(const Subject *s, const Subject *expected) {
    SCOPED_ARENA(arena);
    const Batch *b = run(&arena, s, false).batch;
    assert_close(b->logits, run(&arena, expected, false).batch->logits, b->targets * classes_of(s), 2e-5,
                 s->label);
}

// Stochastic depth may skip a whole branch.
static void check_gradients(const Subject *s) {
    SCOPED_ARENA(arena);
    assert_finite_differences(s->model, run(&arena, s, true), s->label,
                              s->vit && s->vit->config.stack.drop_path);
}

static Defects defects_of(const Subject *s) {
    Error error;
    Defects defects = {0};
    assert_ok(s->llm ? text_symmetry(&defects, s->llm, s->tokens, SEQUENCES, &error)
                     : image_symmetry(&defects, s->vit, s->pixels, SEQUENCES, &error));
    return defects;
}

static void assert_symmetry(const Subject *s, const char *move, double defect, bool claimed) {
    require(claimed ? defect < 3e-5 : defect > 1e-3 && isfinite(defect), "%s: %s gives a defect of %.1e",
            s->label, move, defect);
}

// A class token has a place of its own, so with one only the absence of positions is invariant.
static void check_shifts(const Subject *s) {
    Defects defects = defects_of(s);
    const Positions *p = s->positions;
    for (int axis = 0; axis < p->grid.axes; axis++)
        assert_symmetry(s, (char[]){(char)('x' + axis), 0}, defects.shift_along[axis],
                        p->grid.class_token ? positions_have(p, "none") : positions_relative(p, axis));
}

static void check_cache(const Subject *s) {
    SCOPED_ARENA(arena);
    Error error;
    const float *uncached = run(&arena, s, false).batch->logits;
    int64_t vocab = classes_of(s), cached = 0;
    Session session;
    assert_ok(model_start(&session, s->model, &arena,
                          (Capacity){1, 11, .targets = 1, .cache_rows = LENGTH, .logits = vocab}, &error));
    Batch *b = session.batch;
    b->length = LENGTH;
    for (const int *rows = (const int[]){11, 1, 1, 7, 1, 9, 1, 0}; *rows; cached += *rows++) {
        batch_clear(b);
        batch_add_sequence(b, (Sequence){*rows, cached, .causal = true});
        memcpy(b->token, s->tokens + cached, *rows * sizeof(int32_t));
        batch_add_target(b, *rows - 1, 0);
        graph_run(session.graph, b);
        assert_close(b->logits, uncached + (cached + *rows - 1) * vocab, vocab, 2e-5, s->label);
    }
}

// The two kinds of block take turns. Grids run with both poolings.
static void check_everything(PositionConfig position, int axes) {
    static int turn;
    for (int class_token = 0; class_token <= (axes > 1); class_token++) {
        SCOPED_ARENA(arena);
        const Subject *s = open_case(&arena, (Case){position, axes, class_token, .gelu = turn++ % 2});
        check_gradients(s);
        check_shifts(s);
        if (s->llm) check_cache(s);
    }
}

static void each_encoding_keeps_its_claims(UNUSED void **state) {
    for (int64_t i = 0; i < ENCODING_COUNT; i++)
        for (int axes = 1; axes <= MAX_AXES; axes++) {
            SCOPED_ARENA(arena);
            Error error;
            const Encoding *e = ENCODINGS[i];
            require(e->summary && e->parameters && e->guarantee && (e->other_axes || e->axes == ANY_AXES),
                    "%s needs a summary, parameters, a guarantee, and other_axes unless it has ANY_AXES",
                    e->name);
            PositionConfig position = {.name = e->name};
            if (e->axes >> axes & 1)
                check_everything(position, axes);
            else
                assert_fails(try_case(&arena, (Case){position, .axes = axes}, &error), e->other_axes);
        }
}

static void combinations_keep_their_claims(UNUSED void **state) {
    const struct {
        int axes;
        PositionConfig position;
    } cases[] = {
        {ANY_AXES, {"tape+yarn", .scaling.factor = 4}},
        {ANY_AXES, {.name = "tape+mixed"}},
        {ANY_AXES, {.name = "tape+spherical"}},
        {ANY_AXES, {"tape+liere", .block = 4}},
        {ANY_AXES, {.name = "tape+string"}},
        {ANY_AXES, {.name = "mixed+learned"}},
        {TEXT, {.name = "rope+abacus"}},
        {TEXT, {"tape+t5", .rotary_share = 0.5}},
        {TEXT | PLANE, {"tape", .tape = TAPE_ATTENTION}},
        {TEXT | PLANE, {"tape", .tape = TAPE_MLP, .tape_inner = 1}},
        {TEXT | PLANE, {"tape", .tape = TAPE_NON_EQUIVARIANT}},
        {TEXT | PLANE, {"tape", .tape = TAPE_NON_TENSORIAL}},
        {ANY_AXES, {"liere", .block = 2}},
        {ANY_AXES, {"liere", .block = 3}},
        {ANY_AXES, {"liere", .block = HEAD}},
        {TEXT | PLANE, {"comrope", .block = 2}},
        {TEXT | PLANE, {"mixed", .scaling = {SCALING_LINEAR, .factor = 2}}},
    };
    for (int64_t i = 0; i < COUNT(cases); i++)
        for (int axes = 1; axes <= MAX_AXES; axes++)
            if (cases[i].axes >> axes & 1) check_everything(cases[i].position, axes);
}

static void senseless_choices_are_refused(UNUSED void **state) {
    const struct {
        PositionConfig position;
        const char *reason;
    } cases[] = {
        {{.name = "mixd"}, "did you mean mixed"},
        {{.name = "rope+"}, "unknown encoding"},
        {{.name = "rope+mixed"}, "both rotate"},
        {{.name = "alibi+t5"}, "both add a bias"},
        {{.name = "learned+abacus"}, "both add to the input"},
        {{.name = "none+tape"}, "choose one"},
        {{.name = "tape+xpos"}, "orthogonal"},
        {{.name = "fire+random-rope"}, "counts tokens"},
        {{"fire+rope", .scaling.kind = SCALING_LINEAR}, "counts tokens"},
        {{"liere", .block = HEAD + 1}, "at least 13 wide"},
        {{"alibi", .scaling.kind = SCALING_LINEAR}, "no rotary frequencies"},
        {{"mixed", .scaling.kind = SCALING_YARN}, "only --rope-scaling linear"},
        {{"rope", .scaling.factor = 2}, "needs --rope-scaling"},
        {{"rope", .scaling.kind = SCALING_LONGROPE}, "short_factor"},
        {{"rope", .scaling = {SCALING_LLAMA3, .low_freq_factor = 4}}, "above low_freq_factor"},
        {{"rope", .coordinates = COORDINATES_DINO}, "for images"},
        {{"learned", .places = LENGTH - 1}, "reaches 31 tokens"},
    };
    SCOPED_ARENA(arena);
    Error error;
    for (int64_t i = 0; i < COUNT(cases); i++)
        assert_fails(try_case(&arena, (Case){cases[i].position, .axes = 1}, &error), cases[i].reason);
}

static void regularisers_have_their_gradients(UNUSED void **state) {
    const Case cases[] = {{.axes = 1, .dropout = 0.2},
                          {.axes = 2, .dropout = 0.2, .class_token = true},
                          {.axes = 2, .drop_path = 0.5},
                          {.axes = 3, .dropout = 0.2, .drop_path = 0.5, .class_token = true, .gelu = true},
                          {.axes = 2, .smoothing = 0.2}};
    for (int64_t i = 0; i < COUNT(cases); i++) {
        SCOPED_ARENA(arena);
        Case c = cases[i];
        c.position.name = "tape+mixed";
        const Subject *s = open_case(&arena, c),
                      *plain = open_case(&arena, (Case){c.position, c.axes, c.class_token, .gelu = c.gelu});
        check_gradients(s);
        assert_same_logits(s, plain); // they act only in training
        const Batch *trained = run(&arena, s, true).batch, *tested = run(&arena, s, false).batch;
        assert_true(relative_error(trained->loss, tested->loss, tested->targets) > 1e-3);
        if (!c.smoothing) continue;
        double total = 0, expected = 0;
        for (int k = 0; k < CLASSES; k++) {
            total += expf(tested->logits[k]);
            expected -= tested->logits[k] * (0.2 / CLASSES + 0.8 * (0.7 * (k == 0) + 0.3 * (k == 2)));
        }
        assert_near(trained->loss[0], expected + log(total), 1e-5);
    }
}

static void some_encodings_start_as_others(UNUSED void **state) {
    const char *names[][2] = {{"tape", "rope"}, {"string", "mixed"}, {"yarn", "axial"}};
    for (int axes = 1; axes <= MAX_AXES; axes++)
        for (int64_t i = 0; i < COUNT(names); i++) {
            SCOPED_ARENA(arena);
            const Subject *both[2];
            for (int j = 0; j < 2; j++) {
                both[j] = open_case(&arena, (Case){{.name = names[i][j]}, .axes = axes});
                weights_initialise(&both[j]->model->weights, 3);
            }
            assert_same_logits(both[0], both[1]);
        }
}

// Odd sides put a patch on the centre, which has no angle.
static void log_polar_ignores_turns_about_the_centre(UNUSED void **state) {
    for (int i = 0; i < 8; i++) {
        SCOPED_ARENA(arena);
        Error error;
        bool polar = i & 1;
        Subject *s =
            open_case(&arena, (Case){{.name = polar ? "log-polar" : "axial"}, 2, .class_token = i & 2});
        VitConfig config = s->vit->config;
        config.image.width = config.image.height = i & 4 ? 6 : 8;
        assert_ok(s->vit = vit_new(&arena, s->model->weights.backend, &config, &error));
        randomise(&s->vit->model);
        Defects defects = defects_of(s);
        assert_symmetry(s, "turning the places", defects.place_rotation, polar);
        assert_symmetry(s, "turning the pixels too", defects.rotation, false);
    }
}

static float *layer_values(const Subject *s, int layer, const char *name) {
    SCOPED_ARENA(arena);
    const StackConfig *stack = s->llm ? &s->llm->config.stack : &s->vit->config.stack;
    if (*name == 'q' || *name == 'k')
        name = arena_format(&arena, "%s%s", *name == 'q' ? stack->names->q : stack->names->k, name + 1);
    return parameter_named(s->model, arena_format(&arena, "%s.%d.%s", stack->names->layers, layer, name))
        .values;
}

typedef double Square[HEAD][HEAD];

// Q = P^T, where P = 2 (I + S)^-1 - I for a small random skew S, whose upper triangle goes to `upper`.
static void random_basis(Square q, float *upper, Random *random) {
    Square skew = {0}, inverse = {0};
    for (int r = 0; r < HEAD; r++)
        for (int c = r + 1; c < HEAD; c++)
            skew[c][r] = -(skew[r][c] = *upper++ = (float)(0.3 * random_uniform(random) - 0.15));
    for (int at = 0; at < 100 * HEAD * HEAD; at++) { // Gauss-Seidel
        int r = at / HEAD % HEAD, c = at % HEAD;
        inverse[r][c] = r == c;
        for (int k = 0; k < HEAD; k++) inverse[r][c] -= skew[r][k] * inverse[k][c];
        q[c][r] = 2 * inverse[r][c] - (r == c);
    }
}

static void change_basis(float *rows, int64_t cols, Square q) {
    for (int64_t c = 0; c < cols; c++) {
        double turned[HEAD] = {0};
        for (int at = 0; at < HEAD * HEAD; at++)
            turned[at / HEAD] += q[at / HEAD][at % HEAD] * rows[at % HEAD * cols + c];
        for (int r = 0; r < HEAD; r++) rows[r * cols + c] = (float)turned[r];
    }
}

// The upper triangle of Q J(w) Q^T, where J(w) turns the pair (j, j + PAIRS) at the rate w[j].
static void write_generator(float *upper, Square q, const double *w) {
    for (int r = 0; r < HEAD; r++)
        for (int c = r + 1; c < HEAD; c++, upper++) {
            *upper = 0;
            for (int j = 0; j < PAIRS; j++)
                *upper += (float)(w[j] * (q[r][j + PAIRS] * q[c][j] - q[r][j] * q[c][j + PAIRS]));
        }
}

// Generators that commute, as any single one does, are learned frequencies in another basis Q. So a model
// with such generators, and with Q times another's q and k weights, has that one's logits.
static void check_proposition(const char *name, const char *pairs_name, int axes) {
    enum { UPPER = HEAD * (HEAD - 1) / 2 };
    SCOPED_ARENA(arena);
    Case c = {{name, .coordinates = COORDINATES_INDEX, .block = HEAD}, axes, .gelu = true};
    const Subject *s = open_case(&arena, c);
    c.position.name = pairs_name;
    const Subject *pairs = open_case(&arena, c);
    Random random = random_named(0, "bases");
    for (int at = 0; at < LAYERS * KV_HEADS; at++) {
        int layer = at / KV_HEADS, g = at % KV_HEADS, group = HEADS / KV_HEADS;
        Square q;
        random_basis(q, *name == 's' ? layer_values(s, layer, "basis") + g * UPPER : (float[UPPER]){0},
                     &random);
        for (int64_t bias = 0, cols = 12; bias < 2; bias++, cols = 1) {
            change_basis(layer_values(s, layer, bias ? "k.bias" : "k.weight") + g * HEAD * cols, cols, q);
            for (int h = g * group; h < (g + 1) * group; h++)
                change_basis(layer_values(s, layer, bias ? "q.bias" : "q.weight") + h * HEAD * cols, cols, q);
        }
        float *frequencies = layer_values(pairs, layer, "frequencies") + g * PAIRS;
        for (int axis = axes - 1; axis >= 0 && *name != 's'; axis--) {
            double w[PAIRS];
            for (int j = 0; j < PAIRS; j++)
                w[j] =
                    frequencies[axis * KV_HEADS * PAIRS + j] * (axes == 1 ? pow(1e4, -j / (double)PAIRS) : 1);
            write_generator(layer_values(s, layer, "generators") +
                                (*name == 'l' ? axis * KV_HEADS + g : g) * UPPER,
                            q, w);
        }
        for (int i = axes * PAIRS - 1; i >= 0 && *name == 'c'; i--) // each axis has a multiple of the first's
            frequencies[i / PAIRS * KV_HEADS * PAIRS + i % PAIRS] =
                frequencies[i % PAIRS] * layer_values(s, layer, "directions")[i / PAIRS];
    }
    assert_same_logits(s, pairs);
}

static void liere_on_text_is_rope_with_learned_frequencies(UNUSED void **state) {
    check_proposition("liere", "axial-learned", 1);
}

static void commuting_generators_are_mixed_rope(UNUSED void **state) {
    for (int axes = 1; axes <= MAX_AXES; axes++)
        for (const char *const *name = (const char *[]){"liere", "comrope", "string", NULL}; *name; name++)
            check_proposition(*name, "mixed", axes);
}

static void patches_run_along_rows_after_the_class_token(UNUSED void **state) {
    SCOPED_ARENA(arena);
    // 4 patches to a row, each with 2 channels of 2 x 2 pixels. The sixth begins at the pixel (2, 2).
    const Subject *s = open_case(&arena, (Case){{.name = "axial"}, 2, .class_token = true});
    const Batch *b = run(&arena, s, false).batch;
    for (int i = 0; i < 8; i++) {
        assert_near(b->features[i], 0, 0);
        assert_near(b->features[6 * 8 + i], s->pixels[((2 + i / 2 % 2) * 8 + 2 + i % 2) * 2 + i / 4], 0);
    }
    const double centred[] = {0, 0, -0.75 * M_PI, -2 * M_PI / 3};
    for (int i = 0; i < 4; i++) assert_near(b->coordinates[i], centred[i], 1e-12);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_encoding_keeps_its_claims),
        cmocka_unit_test(combinations_keep_their_claims),
        cmocka_unit_test(senseless_choices_are_refused),
        cmocka_unit_test(regularisers_have_their_gradients),
        cmocka_unit_test(some_encodings_start_as_others),
        cmocka_unit_test(log_polar_ignores_turns_about_the_centre),
        cmocka_unit_test(liere_on_text_is_rope_with_learned_frequencies),
        cmocka_unit_test(commuting_generators_are_mixed_rope),
        cmocka_unit_test(patches_run_along_rows_after_the_class_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
