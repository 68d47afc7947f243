// Language models against PyTorch, and how their batches are cut, masked and averaged.
// With a folder as its argument, it compares only that model with the expected.safetensors beside it.
#include "eval/perplexity.h"
#include "llm/score.h"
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

static Corpus *corpus_of(Arena *arena, const int32_t *tokens, int64_t count) {
    Corpus *corpus = NEW(arena, Corpus, 1);
    *corpus = (Corpus){count, 19, .separator = 1};
    PUSH(arena, corpus->pieces, (CorpusPiece){(const uint8_t *)tokens, 0, count, .width = 4});
    return corpus;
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

static void models_match_pytorch(UNUSED void **state) {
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
}

// The fixtures' texts are over twice their original length.
static void the_cache_and_the_windows_scale_as_pytorch_does(UNUSED void **state) {
    for (const char *const *name = (const char *[]){"linear", "dynamic", "yarn", "llama3", "longrope", NULL};
         *name; name++) {
        enum { INPUTS = 37, VOCAB = 19 };
        SCOPED_ARENA(arena);
        Error error;
        const char *folder = path_join(&arena, MODELS, *name);
        Safetensors file = {0};
        assert_ok(safetensors_read(&file, &arena, path_join(&arena, folder, "expected.safetensors"), &error));
        int32_t tokens[2 * (INPUTS + 1)];
        memcpy(tokens, safetensors_find(&file, "ids")->data, sizeof tokens);
        const float *logits = stored_floats(&arena, &file, "logits");
        Llm *llm = load(&arena, folder, PRECISION_FP32, 1);
        Session s = start(&arena, llm, (Capacity){1, 1, .targets = 1, .cache_rows = INPUTS, .logits = VOCAB});
        s.batch->length = INPUTS;
        for (int64_t i = 0; i < INPUTS; i++) {
            batch_clear(s.batch);
            s.batch->token[batch_add_sequence(s.batch, (Sequence){1, i, .causal = true})] = tokens[i];
            batch_add_target(s.batch, 0, 0);
            graph_run(s.graph, s.batch);
            assert_close(s.batch->logits, logits + i * VOCAB, VOCAB, 1e-4, *name);
        }
        double by_windows = 0, by_scores = 0, expected = *stored_floats(&arena, &file, "loss");
        for (int32_t *row = tokens; row < tokens + COUNT(tokens); row += INPUTS + 1) {
            Perplexity p;
            Scored scored = {{row, INPUTS + 1, 0}, .first_target = 1};
            assert_ok(llm_score(&scored, 1, &arena, llm, &error) &&
                      eval_perplexity(
                          &p, llm,
                          &(Windows){corpus_of(&arena, row, INPUTS + 1), 0, INPUTS + 1, .length = INPUTS},
                          &error));
            by_windows += p.tally.loss;
            for (int64_t i = 0; i < INPUTS; i++) by_scores -= scored.logprobs[i];
        }
        assert_near(by_windows / (2 * INPUTS), expected, 1e-5);
        assert_near(by_scores / (2 * INPUTS), expected, 1e-5);
    }
}

static void bf16_logits_ignore_a_far_shift(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Llm *llm = load(&arena, MODELS "/tape", PRECISION_BF16, 1);
    Session s = start(&arena, llm, (Capacity){2, 20, .positions = 16000, .logits = 19});
    for (int64_t shift = 0; shift <= 15962; shift += 15962) {
        int64_t first = batch_add_sequence(s.batch, (Sequence){20, .shift = shift, .causal = true});
        memcpy(s.batch->token + first, random_tokens(&arena, 20), 20 * sizeof(int32_t));
        for (int64_t row = first; row < first + 20; row++) batch_add_target(s.batch, row, 0);
    }
    graph_run(s.graph, s.batch);
    assert_close(s.batch->logits + 20 * 19, s.batch->logits, 20 * 19, 3e-2, "bf16");
}

static void dynamic_scaling_forgets_a_long_input(UNUSED void **state) {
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
}

static void slices_and_lanes_weigh_every_target_alike(UNUSED void **state) {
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
}

// One token throughout sends every thread's gradient to the same row of the embedding.
static void one_repeated_token_gives_the_same_bits_each_time(UNUSED void **state) {
    enum { LENGTH = 300 };
    for (int sequences = 1; sequences <= 6; sequences += 5) { // one team, then a lane for each thread
        SCOPED_ARENA(arena);
        Llm *llm = load(&arena, MODELS "/tape", PRECISION_BF16, 3);
        Session s = start(&arena, llm, (Capacity){sequences, LENGTH, .training = true});
        for (int i = 0; i < sequences; i++)
            batch_add_tokens(s.batch, NEW(&arena, int32_t, LENGTH + 1), LENGTH + 1, 1);
        assert_int_equal(s.graph->lanes, sequences > 1 ? 3 : 1);
        int64_t bytes = 4 * llm->model.weights.capacity;
        graph_run(s.graph, s.batch);
        const void *first = memcpy(NEW(&arena, char, bytes), s.graph->gradients, bytes);
        for (int again = 0; again < 3; again++) {
            graph_run(s.graph, s.batch);
            assert_memory_equal(s.graph->gradients, first, bytes);
        }
    }
}

// Each token is its own place, so a window shows where it was cut.
static void windows_stay_within_the_data(UNUSED void **state) {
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
}

static void perplexity_averages_by_token(UNUSED void **state) {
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
}

static void masked_documents_do_not_see_each_other(UNUSED void **state) {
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
}

int main(int count, char **words) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(models_match_pytorch),
        cmocka_unit_test(the_cache_and_the_windows_scale_as_pytorch_does),
        cmocka_unit_test(bf16_logits_ignore_a_far_shift),
        cmocka_unit_test(dynamic_scaling_forgets_a_long_input),
        cmocka_unit_test(slices_and_lanes_weigh_every_target_alike),
        cmocka_unit_test(windows_stay_within_the_data),
        cmocka_unit_test(one_repeated_token_gives_the_same_bits_each_time),
        cmocka_unit_test(perplexity_averages_by_token),
        cmocka_unit_test(masked_documents_do_not_see_each_other),
    };
    if (count > 1) given_folder = words[1], cmocka_set_test_filter("models_match_pytorch");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
