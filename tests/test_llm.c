// Language models against PyTorch, the frequency scalings, and faults that other implementations have had.
// With a folder as its argument, it compares only that model with the expected.safetensors beside it.
#include "eval/perplexity.h"
#include "models.h"

#define MODELS "tests/fixtures/models"

static const char *given_folder;

static Llm *load(Arena *arena, const char *folder, Precision precision, int threads) {
    Error error;
    Llm *llm = llm_load(arena, cpu_backend(arena, precision, threads), folder, NULL, &error);
    assert_ok(llm);
    return llm;
}

static Session start(Arena *arena, Llm *llm, Capacity capacity) {
    Error error;
    Session session;
    assert_ok(model_start(&session, &llm->model, arena, capacity, &error));
    session.batch->length = capacity.length;
    return session;
}

static int32_t *random_tokens(Arena *arena, int64_t count) {
    int32_t *tokens = NEW(arena, int32_t, count);
    Random random = random_named(0, "tokens");
    for (int64_t i = 0; i < count; i++) tokens[i] = 2 + (int32_t)random_below(&random, 17);
    return tokens;
}

// TAPE's authors have a matrix for the head gains, with the gains' gradient in each of its columns.
static float *expected_gradient(Arena *arena, const Safetensors *file, Parameter p) {
    const char *name = arena_format(arena, "grad.%s", p.name), *gain = strstr(name, "head_gain");
    if (!gain || safetensors_find(file, name)) return stored_floats(arena, file, name);
    float *matrix = stored_floats(
        arena, file, arena_format(arena, "%.*spost_attention_linear.weight", (int)(gain - name), name));
    for (int64_t head = 0; head < p.count; head++) matrix[head] = matrix[head * p.count];
    return matrix;
}

// Raises the worst errors of the logits, the loss and the gradients.
static void compare_with_pytorch(double worst[3], const char *folder, Precision precision, int threads) {
    SCOPED_ARENA(arena);
    Error error;
    Safetensors file = {0};
    assert_ok(safetensors_read(&file, &arena, path_join(&arena, folder, "expected.safetensors"), &error));
    const StoredTensor *ids = safetensors_find(&file, "ids");
    int64_t rows = ids->shape.size[0], count = ids->shape.size[1];
    int32_t *tokens = memcpy(NEW(&arena, int32_t, rows * count), ids->data, rows * count * sizeof(int32_t));
    Llm *llm = load(&arena, folder, precision, threads);
    int64_t vocab = llm->config.vocab_size;
    Session scoring = start(&arena, llm, (Capacity){rows, count - 1, .logits = vocab}),
            training = start(&arena, llm, (Capacity){rows, count - 1, .training = true});
    for (int64_t row = 0; row < rows; row++) {
        batch_add_tokens(scoring.batch, tokens + row * count, count, 1);
        batch_add_tokens(training.batch, tokens + row * count, count, 1);
    }
    graph_run(scoring.graph, scoring.batch);
    graph_run(training.graph, training.batch);
    worst[0] = fmax(worst[0], relative_error(scoring.batch->logits, stored_floats(&arena, &file, "logits"),
                                             rows * (count - 1) * vocab));
    worst[1] = fmax(worst[1], relative_error(&(float){(float)mean_loss(training.batch)},
                                             stored_floats(&arena, &file, "loss"), 1));
    Parameters all = parameters_of(&arena, &llm->model);
    for (const Parameter *p = all.items; p < all.items + all.count; p++) {
        double off = relative_error(training.graph->gradients + p->offset,
                                    expected_gradient(&arena, &file, *p), p->count);
        if (off > (precision == PRECISION_FP32 ? 1e-4 : 3e-2))
            print_error("%s, %s: %.1e\n", folder, p->name, off);
        worst[2] = fmax(worst[2], off);
    }
}

static void models_match_pytorch(void **state) {
    SCOPED_ARENA(arena);
    Error error;
    Strings folders = {0};
    if (given_folder)
        PUSH(&arena, folders, given_folder);
    else
        assert_ok(folder_list(&folders, &arena, MODELS, &error));
    for (int bf16 = 0; bf16 < 2; bf16++) {
        double worst[3] = {0};
        for (int64_t i = 0; i < 2 * folders.count; i++)
            if (path_exists(path_join(&arena, folders.items[i / 2], "expected.safetensors")))
                compare_with_pytorch(worst, folders.items[i / 2], bf16 ? PRECISION_BF16 : PRECISION_FP32,
                                     i % 2 ? 3 : 1);
        print_message("%s: logits %.1e, loss %.1e, gradients %.1e\n", bf16 ? "bf16" : "fp32", worst[0],
                      worst[1], worst[2]);
        assert_true(worst[0] > 0 && fmax(worst[0], fmax(worst[1], worst[2])) <= (bf16 ? 3e-2 : 1e-4));
    }
    (void)state;
}

static void scalings_match_their_formulas(void **state) {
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
    (void)state;
}

static void far_places_keep_their_angles(void **state) {
    SCOPED_ARENA(arena);
    Matrix phasors = probe_encoding(
        &arena, (Probe){{.name = "rope"}, {1, .trained = {64}}, 1, 8, .sequence = {1, .shift = 15962}});
    assert_near(entry(phasors, 0, 0), cos(15962), 1e-6);

    Llm *llm = load(&arena, MODELS "/tape", PRECISION_BF16, 1);
    Session s = start(&arena, llm, (Capacity){2, 20, .positions = 16000, .logits = 19});
    for (int64_t shift = 0; shift <= 15962; shift += 15962) {
        int64_t first = batch_add_sequence(s.batch, (Sequence){20, .shift = shift, .causal = true});
        memcpy(s.batch->token + first, random_tokens(&arena, 20), 20 * sizeof(int32_t));
        for (int64_t row = first; row < first + 20; row++) batch_add_target(s.batch, row, 0);
    }
    graph_run(s.graph, s.batch);
    assert_close(s.batch->logits + 20 * 19, s.batch->logits, 20 * 19, 3e-2, "bf16");
    (void)state;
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

static void configs_mean_what_they_do_in_transformers(void **state) {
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
    (void)state;
}

static void every_scaling_survives_config_json(void **state) {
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
    (void)state;
}

static void dynamic_scaling_forgets_a_long_input(void **state) {
    SCOPED_ARENA(arena);
    Session s =
        start(&arena, load(&arena, MODELS "/dynamic", PRECISION_FP32, 1), (Capacity){1, .length = 60});
    float losses[3][12];
    for (int i = 0; i < 3; i++) {
        batch_clear(s.batch);
        batch_add_tokens(s.batch, random_tokens(&arena, 13), 13, 1);
        s.batch->length = i == 1 ? 60 : 12;
        graph_run(s.graph, s.batch);
        memcpy(losses[i], s.batch->loss, sizeof losses[i]);
    }
    assert_true(relative_error(losses[2], losses[0], 12) == 0 &&
                relative_error(losses[1], losses[0], 12) > 1e-4);
    (void)state;
}

static void slices_and_lanes_weigh_every_target_alike(void **state) {
    enum { SEQUENCES = 150, LENGTH = 70, TARGETS = 9 };
    SCOPED_ARENA(arena);
    Llm *llm = load(&arena, MODELS "/tape", PRECISION_FP32, 3),
        *alone = load(&arena, MODELS "/tape", PRECISION_FP32, 1);
    Session all = start(&arena, llm, (Capacity){SEQUENCES, LENGTH, .targets = TARGETS, .training = true}),
            one = start(&arena, alone, (Capacity){1, LENGTH, .targets = TARGETS, .training = true});
    int64_t floats = llm->model.weights.capacity;
    float *sum = NEW(&arena, float, floats);
    const int32_t *tokens = random_tokens(&arena, SEQUENCES + LENGTH + 1);
    double loss = 0;
    for (int64_t i = 0; i < SEQUENCES; i++) { // later sequences have more targets
        int64_t count = LENGTH + 1 - i * 7 % 55, targets = 1 + i * TARGETS / SEQUENCES;
        batch_add_tokens(all.batch, tokens + i, count, count - targets);
        batch_clear(one.batch);
        batch_add_tokens(one.batch, tokens + i, count, count - targets);
        graph_run(one.graph, one.batch);
        loss += mean_loss(one.batch) * (double)targets;
        for (int64_t j = 0; j < floats; j++) sum[j] += one.graph->gradients[j] * (float)targets;
    }
    for (int64_t j = 0; j < floats; j++) sum[j] /= (float)all.batch->targets;
    assert_true(all.graph->lanes == 3 && all.batch->rows > 3 * all.graph->slice_rows);
    graph_run(all.graph, all.batch);
    assert_near(mean_loss(all.batch), loss / (double)all.batch->targets, 1e-5);
    assert_close(all.graph->gradients, sum, floats, 1e-5, "one batch");
    (void)state;
}

static Corpus *corpus_of(Arena *arena, const int32_t *tokens, int64_t count) {
    Corpus *corpus = NEW(arena, Corpus, 1);
    *corpus = (Corpus){count, 19, .separator = 1};
    PUSH(arena, corpus->pieces, (CorpusPiece){(const uint8_t *)tokens, 0, count, .width = 4});
    return corpus;
}

// Each token is its own place, so a window shows where it was cut.
static void windows_stay_within_the_data(void **state) {
    SCOPED_ARENA(arena);
    Error error;
    int32_t places[40];
    for (int32_t i = 0; i < 40; i++) places[i] = i;
    const Corpus *corpus = corpus_of(&arena, places, 40);
    Batch *b = batch_alone(&arena, (Capacity){1, .length = 4});
    const Source *training = windows_source(&arena, &(Windows){corpus, 8, 24, 4, .shuffled = true});
    uint64_t seen = 0;
    for (int64_t number = 0; number < 200; number++) {
        batch_clear(b);
        assert_ok(training->fill(training, b, &number, 1, &error));
        assert_int_equal(b->targets, 4);
        for (int64_t i = 0; i < 4; i++) seen |= 1ull << b->token[i] | 1ull << b->target[i];
    }
    assert_int_equal(seen, 0xffff00);

    for (int64_t stride = 1; stride <= 4; stride++) { // a sliding window scores each token once
        const Source *sliding = windows_source(&arena, &(Windows){corpus, 0, 10, 4, .stride = stride});
        int32_t next = 1;
        for (int64_t number = 0; number < sliding->examples; number++) {
            batch_clear(b);
            assert_ok(sliding->fill(sliding, b, &number, 1, &error));
            for (int64_t i = 0; i < b->targets; i++) assert_int_equal(b->target[i], next++);
        }
        assert_int_equal(next, 10);
    }
    (void)state;
}

static void perplexity_averages_by_token(void **state) {
    SCOPED_ARENA(arena);
    Error error;
    Llm *llm = load(&arena, MODELS "/rope", PRECISION_FP32, 1);
    const int32_t *tokens = random_tokens(&arena, 10);
    Session s = start(&arena, llm, (Capacity){1, 16, .targets = 1});
    const int64_t shapes[][2] = {{4, 2}, {4, 4}, {16, 16}}; // length and stride; the last outruns the data
    for (int64_t i = 0; i < COUNT(shapes); i++) {
        int64_t length = shapes[i][0], stride = shapes[i][1];
        double sum = 0;
        for (int64_t target = 1; target < 10; target++) {
            int64_t first = round_up(max64(0, target - length), stride);
            batch_clear(s.batch);
            batch_add_tokens(s.batch, tokens + first, target - first + 1, target - first);
            graph_run(s.graph, s.batch);
            sum += s.batch->loss[0];
        }
        Perplexity p;
        assert_ok(eval_perplexity(
            &p, llm, &(Windows){corpus_of(&arena, tokens, 10), 0, 10, length, .stride = stride}, &error));
        assert_int_equal(p.tally.targets, 9);
        assert_near(p.tally.loss, sum, 1e-4);
    }
    (void)state;
}

static void masked_documents_do_not_see_each_other(void **state) {
    SCOPED_ARENA(arena);
    Error error;
    Session s =
        start(&arena, load(&arena, MODELS "/tape", PRECISION_FP32, 1), (Capacity){1, 30, .logits = 19});
    int32_t *tokens = random_tokens(&arena, 31);
    tokens[11] = 1;
    float second[19 * 19];
    for (int i = 0; i < 4; i++) {
        tokens[4] = 5 + i;
        const Source *source = windows_source(
            &arena, &(Windows){corpus_of(&arena, tokens, 31), 0, 31, 30, .mask_documents = i < 2});
        batch_clear(s.batch);
        assert_ok(source->fill(source, s.batch, &(int64_t){0}, 1, &error));
        graph_run(s.graph, s.batch);
        const float *logits = s.batch->logits + 11 * 19;
        if (i % 2) assert_int_equal(relative_error(logits, second, COUNT(second)) == 0, i < 2);
        memcpy(second, logits, sizeof second);
    }
    (void)state;
}

int main(int count, char **words) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(models_match_pytorch),
        cmocka_unit_test(scalings_match_their_formulas),
        cmocka_unit_test(far_places_keep_their_angles),
        cmocka_unit_test(configs_mean_what_they_do_in_transformers),
        cmocka_unit_test(every_scaling_survives_config_json),
        cmocka_unit_test(dynamic_scaling_forgets_a_long_input),
        cmocka_unit_test(slices_and_lanes_weigh_every_target_alike),
        cmocka_unit_test(windows_stay_within_the_data),
        cmocka_unit_test(perplexity_averages_by_token),
        cmocka_unit_test(masked_documents_do_not_see_each_other),
    };
    if (count > 1) given_folder = words[1], cmocka_set_test_filter("models_match_pytorch");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
