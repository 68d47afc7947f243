// What encodings compute, apart from any model: golden values, the frequency scalings, and their config.json.
#include "models.h"

static void biases_have_their_golden_values(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const Grid text = {1, .trained = {32}};
    Matrix alibi = probe_encoding(&arena, (Probe){{.name = "alibi"}, text, 12, 2, .sequence = {.rows = 4}});
    const double powers[] = {1, 2, 3, 4, 5, 6, 7, 8, 0.5, 1.5, 2.5, 3.5};
    for (int h = 0; h < 12; h++) assert_near(entry(alibi, h, 3), -3 * exp2(-powers[h]), 1e-6);

    float numbers[32];
    for (int i = 0; i < 32; i++) numbers[i] = (float)i;
    Matrix t5 = probe_encoding(&arena, (Probe){{.name = "t5"}, text, 1, 2, {.rows = 1}, numbers});
    const int buckets[][2] = {{0, 0},   {15, 15}, {16, 16},  {18, 16},  {19, 17},
                              {32, 21}, {64, 26}, {112, 30}, {113, 31}, {1000, 31}};
    for (int64_t i = 0; i < COUNT(buckets); i++)
        assert_near(entry(t5, 0, min64(buckets[i][0], t5.cols - 1)), buckets[i][1], 0);
}

static double turned(Matrix triplets, int64_t place, const double *v, int row) {
    double sum = 0;
    for (int col = 0; col < 3; col++) sum += entry(triplets, place, state_run(3, row, col)) * v[col];
    return sum;
}

static void triplets_have_their_golden_values(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const double q[] = {1, 2, 3}, k[] = {-1, 0.5, 2};
    Matrix liere = probe_encoding(
        &arena,
        (Probe){{"liere", .block = 3}, {1, .trained = {2}}, 1, 4, {.rows = 2}, (float[]){0.3f, 0.5f, 0.7f}});
    // The patch at (x, y) has the place 20 y + x + 3, and turns by x / 10 and y / 10.
    Matrix spherical = probe_encoding(&arena, (Probe){{"spherical-learned", .coordinates = COORDINATES_INDEX},
                                                      {2, {20, 20}, {20, 20}, .shift = {-3}},
                                                      1,
                                                      4,
                                                      {.rows = 400},
                                                      (float[]){0.1f, 0.1f}});
    double scores[3] = {0};
    for (int i = 0; i < 3; i++) {
        assert_near(turned(liere, 1, q, i), ((double[]){2.63011287, 2.64706716, 0.27484858})[i], 1e-6);
        assert_near(turned(spherical, 208, q, i), ((double[]){-1.98411065, 0.57463827, 3.11979099})[i], 2e-6);
        for (int move = 0; move < 3; move++) {
            int by = (int[]){0, 7, 140}[move];
            scores[move] += turned(spherical, 208 + by, q, i) * turned(spherical, 40 + by, k, i);
        }
    }
    for (int move = 0; move < 3; move++) assert_near(scores[move], move < 2 ? 8.09551226 : 8.12538230, 5e-6);
}

// The expected values are PyTorch's, from interpolate(mode="bicubic").
static void a_learned_table_is_resized_as_in_pytorch(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const float table[] = {1, 7, -2, 7, 4, 7, 0, 7, 3, 7, -1, 7}; // 2 rows of 3, and a constant channel
    const struct {
        int64_t width, height;
        float expected[12];
    } sizes[] = {{3, 2, {1, -2, 4, 0, 3, -1}},
                 {2, 1, {0.464844f, 1.273438f}},
                 {4,
                  3,
                  {1.339522f, -1.919837f, -0.345924f, 4.926999f, 0.5f, 0.390137f, 0.860352f, 1.571777f,
                   -0.339522f, 2.700111f, 2.066627f, -1.783444f}}};
    for (int64_t i = 0; i < COUNT(sizes); i++) {
        int64_t patches = sizes[i].width * sizes[i].height;
        Grid grid = {2, {sizes[i].width, sizes[i].height}, {3, 2}, .class_token = true};
        Matrix resized =
            probe_encoding(&arena, (Probe){{.name = "learned"}, grid, 1, 2, {.rows = 1 + patches}, table});
        for (int64_t place = 0; place <= patches; place++) {
            assert_near(entry(resized, place, 0), place ? sizes[i].expected[place - 1] : 0, 2e-6);
            assert_near(entry(resized, place, 1), place ? 7 : 0, 2e-6);
        }
    }
}

static void places_run_along_rows_after_the_class_token(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Matrix z = probe_encoding(&arena, (Probe){{"axial", .coordinates = COORDINATES_INDEX},
                                              {2, {3, 2}, {3, 2}, .class_token = true},
                                              1,
                                              4,
                                              .sequence = {.rows = 7}});
    const double at[7][2] = {{0, 0}, {0, 0}, {1, 0}, {2, 0}, {0, 1}, {1, 1}, {2, 1}};
    for (int i = 0; i < 14; i++)
        assert_near(atan2f(entry(z, i / 2, 2 + i % 2), entry(z, i / 2, i % 2)), at[i / 2][i % 2], 1e-6);
}

// On a grid twice as wide, linear scaling halves the angles along x only. On text it halves drawn places too.
static void linear_scaling_reaches_every_coordinate(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Matrix z = probe_encoding(
        &arena, (Probe){{"axial", .scaling.kind = SCALING_LINEAR, .coordinates = COORDINATES_INDEX},
                        {2, {6, 2}, .trained = {3, 2}},
                        1,
                        4,
                        .sequence = {.rows = 12}});
    assert_near(entry(z, 7, 2), sin(0.5), 1e-6);
    assert_near(entry(z, 7, 3), sin(1), 1e-6);
    z = probe_encoding(&arena, (Probe){{"random-rope", .scaling = {SCALING_LINEAR, .factor = 2}, .places = 4},
                                       {1, .trained = {4}},
                                       1,
                                       2,
                                       .sequence = {.rows = 4}});
    assert_near(entry(z, 3, 1), sin(1.5), 1e-6);
}

// bf16 would merge the first two places, and move the third to 15936.
static void far_places_keep_their_angles(UNUSED void **state) {
    SCOPED_ARENA(arena);
    for (const int *place = (const int[]){256, 257, 15962, 0}; *place; place++) {
        Matrix z = probe_encoding(
            &arena, (Probe){{.name = "rope"}, {1, .trained = {64}}, 1, 6, .sequence = {1, .shift = *place}});
        assert_near(entry(z, 0, 0), cos(*place), 1e-6);
        assert_near(entry(z, 0, 1), cos(*place * pow(10000, -1 / 3.0)), 1e-4);
    }
}

static void scalings_match_their_formulas(UNUSED void **state) {
    const Scaling scalings[] = {{SCALING_NONE, .factor = 0},
                                {SCALING_YARN, .factor = 4},
                                {SCALING_YARN, 4, .untruncated = true},
                                {SCALING_LLAMA3, 4, .high_freq_factor = 32},
                                {SCALING_LLAMA3, .factor = 4},
                                {SCALING_NTK, .factor = 4}};
    const double table[][7] = {
        // the pair, then its frequency under each
        {0, 1, 1, 1, 1, 1, 1},
        {5, 2.371374e-1, 2.371374e-1, 2.371374e-1, 2.371374e-1, 2.371374e-1, 1.896241e-1},
        {6, 1.778279e-1, 1.675686e-1, 1.740151e-1, 1.648413e-1, 1.778279e-1, 1.359791e-1},
        {8, 1.000000e-1, 8.269231e-2, 8.539864e-2, 6.201000e-2, 1.000000e-1, 6.992455e-2},
        {12, 3.162278e-2, 1.885204e-2, 1.912678e-2, 1.108356e-2, 3.162278e-2, 1.849032e-2},
        {17, 7.498942e-3, 2.307367e-3, 2.200272e-3, 1.915037e-3, 2.291185e-3, 3.506211e-3},
        {18, 5.623413e-3, 1.405853e-3, 1.405853e-3, 1.405853e-3, 1.405853e-3, 2.514298e-3},
        {31, 1.333521e-4, 3.333804e-5, 3.333804e-5, 3.333804e-5, 3.333804e-5, 3.333804e-5}};
    Ladder ladder = {10000, 64, 32, 1, 1024, 4096};
    for (int64_t row = 0; row < COUNT(table); row++)
        for (int64_t i = 0; i < COUNT(scalings); i++)
            assert_near(scaled_frequency(scalings + i, ladder, (int64_t)table[row][0]) / table[row][1 + i], 1,
                        1e-6);

    // Dynamic NTK's base follows the length. Pair 16 has the frequency 1 / sqrt(base).
    const double bases[][4] = {{4, 1024, 4096, 141213.757}, {2, 2048, 4096, 31082.2}, {2, 2048, 512, 10000}};
    for (int64_t i = 0; i < COUNT(bases); i++) {
        ladder.trained = (int64_t)bases[i][1], ladder.length = (int64_t)bases[i][2];
        assert_near(pow(scaled_frequency(&(Scaling){SCALING_DYNAMIC, .factor = bases[i][0]}, ladder, 16), -2),
                    bases[i][3], 0.1);
    }
}

static Llm *from_json(Arena *arena, const json_t *json) {
    Error error;
    LlmConfig config;
    assert_ok(llm_config_read(&config, arena, json, &error));
    Llm *llm = llm_new(arena, cpu_backend(arena, PRECISION_FP32, 1), &config, NULL, &error);
    assert_ok(llm);
    return llm;
}

// A config.json with these members, in which ' stands for ".
static json_t *config_with(Arena *arena, const char *members) {
    char *text =
        arena_format(arena,
                     "{'model_type': 'llama', 'vocab_size': 19, 'hidden_size': 64, 'intermediate_size': 8, "
                     "'num_hidden_layers': 2, 'num_attention_heads': 1, 'max_position_embeddings': 2048, %s}",
                     members);
    for (char *c = text; (c = strchr(c, '\''));) *c = '"';
    json_t *json = json_keep(arena, json_loads(text, 0, NULL));
    require(json, "not JSON: %s", text);
    return json;
}

// At place 1, the phasors' sizes are the amplitude and their angles the frequencies.
static Matrix phasors_of(Arena *arena, const Llm *llm, int64_t length) {
    const Positions *p = &llm->positions;
    return matrix_rows(probe_encoding(arena, (Probe){p->config, p->grid, 1, llm->config.stack.head_dim,
                                                     .sequence = {.rows = length}}),
                       1, 1);
}

static void configs_mean_what_they_do_in_transformers(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const struct {
        const char *members;
        double amplitude, frequency; // of pair 12; 0 for any
    } cases[] = {
        {"'rope_scaling': {'type': 'yarn', 'factor': 4, 'original_max_position_embeddings': 1024}", 1.138629,
         1.885204e-2},
        {"'rope_scaling': {'rope_type': 'yarn', 'factor': 64, 'attention_factor': 1.0}", 1, 0},
        {"'rope_scaling': {'rope_type': 'yarn', 'factor': 16, 'mscale': 1, 'mscale_all_dim': 1}", 1, 0},
        {"'rope_scaling': {'rope_type': 'yarn', 'original_max_position_embeddings': 512}", 1.138629, 0},
        {"'rope_parameters': {'rope_type': 'default', 'rope_theta': 500000}", 1, pow(500000, -12 / 32.0)},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        Matrix z = phasors_of(&arena, from_json(&arena, config_with(&arena, cases[i].members)), 2);
        assert_near(hypotf(entry(z, 0, 12), entry(z, 0, 44)), cases[i].amplitude, 1e-6);
        if (cases[i].frequency)
            assert_near(atan2f(entry(z, 0, 44), entry(z, 0, 12)), cases[i].frequency, 1e-8);
    }
    const json_t *written = llm_config_json(&arena, from_json(&arena, config_with(&arena, cases[4].members)));
    assert_near(number_at(written, "rope_theta"), 500000, 0);
    assert_near(number_at(json_member(written, "rope_parameters"), "rope_theta"), 500000, 0);
    Error error;
    assert_fails(llm_config_read(&(LlmConfig){0}, &arena,
                                 config_with(&arena, "'rope_scaling': {'type': 'su'}"), &error),
                 "yarn");
}

static void every_scaling_survives_config_json(UNUSED void **state) {
    const double factors[] = {1, 1.5, 2, 3, 5, 7};
    for (ScalingKind kind = SCALING_NONE; kind <= SCALING_LONGROPE; kind++)
        for (int set = 0; set < (kind == SCALING_NONE ? 1 : 16); set++) {
            SCOPED_ARENA(arena);
            Error error;
            LlmConfig config = {{8, 2, .heads = 1}, .vocab_size = 19, .length = 64};
            llm_choose_family(&config, false);
            config.position =
                (PositionConfig){set & 1 ? "tape" : "rope", 100,
                                 .scaling = {kind, set & 2 ? 4 : 0, set & 4 ? 16 : 0, .short_factor = factors,
                                             .long_factor = factors + 2, .factors = 4}};
            Scaling *s = &config.position.scaling;
            if (set & 8)
                s->beta_fast = 2, s->beta_slow = 0.3, s->untruncated = true, s->mscale = 2,
                s->mscale_all_dim = 0.5, s->low_freq_factor = 0.5, s->high_freq_factor = 2;
            Llm *llm = llm_new(&arena, cpu_backend(&arena, PRECISION_FP32, 1), &config, NULL, &error);
            assert_ok(llm);
            const json_t *json = llm_config_json(&arena, llm);
            Llm *again = from_json(&arena, json);
            const char *what = arena_format(&arena, "scaling %d with options %d", kind, set);
            require(json_equal(json, llm_config_json(&arena, again)), "%s changes when it is written again",
                    what);
            for (int64_t length = 10; length < 300; length *= 5)
                assert_close(phasors_of(&arena, again, length).data, phasors_of(&arena, llm, length).data, 8,
                             0, what);
            if (set & 1 || (kind == SCALING_NTK && set & 2)) // transformers must not take these for its own
                assert_string_equal(json_string_value(json_member(json, "model_type")), "phasor");
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(biases_have_their_golden_values),
        cmocka_unit_test(triplets_have_their_golden_values),
        cmocka_unit_test(a_learned_table_is_resized_as_in_pytorch),
        cmocka_unit_test(places_run_along_rows_after_the_class_token),
        cmocka_unit_test(linear_scaling_reaches_every_coordinate),
        cmocka_unit_test(scalings_match_their_formulas),
        cmocka_unit_test(configs_mean_what_they_do_in_transformers),
        cmocka_unit_test(every_scaling_survives_config_json),
        cmocka_unit_test(far_places_keep_their_angles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
