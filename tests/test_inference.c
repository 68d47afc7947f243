// Caches, chunks, batches and shared prefixes must change nothing but speed; and sampling must follow its
// odds.
#include "llm/generate.h"
#include "llm/score.h"
#include "support.h"

#include <math.h>

enum { VOCAB = 23, NEW_TOKENS = 7 };

static const char *const ENCODING_NAMES[] = {"rope",  "tape", "tape+spherical", "liere", "xpos",
                                             "alibi", "t5",   "fire",           "yarn",  "random-rope"};

// Every weight is disturbed, so that those that start at 0 matter too.
static Llm *new_llm(Arena *arena, const char *encoding, BackendConfig machine) {
    Error error;
    LlmConfig config = {.stack = {.dim = 32, .layers = 2, .heads = 4, .kv_heads = 2, .ffn = 32},
                        .vocab_size = VOCAB,
                        .length = 150,
                        .bos = -1};
    llm_choose_family(&config, false);
    config.position.name = encoding;
    machine.device = DEVICE_CPU, machine.threads = machine.threads ? machine.threads : 2;
    Backend *backend = backend_open(arena, &machine, &error);
    assert_ok(backend);
    Llm *llm = llm_new(arena, backend, &config, NULL, &error);
    assert_ok(llm);
    const Weights *weights = &llm->model.weights;
    weights_initialise(&llm->model.weights, 1);
    Random random = random_named(1, "disturbance");
    for (int64_t i = 0; i < weights->list.count; i++) {
        const Matrix value = weights->list.items[i]->value;
        for (int64_t j = 0; j < value.rows * value.cols; j++)
            ((float *)value.data)[j] += 0.2f * (float)random_normal(&random);
    }
    return llm;
}

// Texts agree in their first `shared` tokens.
static Ids text(Arena *arena, int64_t count, int64_t shared, uint64_t seed) {
    Ids ids = {0};
    Random common = random_named(0, "common"), own = random_named(seed, "own");
    for (int64_t i = 0; i < count; i++)
        PUSH(arena, ids, (int32_t)random_below(i < shared ? &common : &own, VOCAB));
    return ids;
}

// Each token after the prompt must be the likeliest by one pass over the whole text, with no cache.
static void assert_greedy(Llm *llm, Ids ids, int64_t prompt) {
    SCOPED_ARENA(arena);
    Error error;
    Session s;
    assert_ok(model_start(&s, &llm->model, &arena, (Capacity){1, ids.count - 1, .logits = VOCAB}, &error));
    batch_add_sequence(s.batch, (Sequence){ids.count - 1, .causal = true});
    for (int64_t i = 0; i < ids.count - 1; i++)
        s.batch->token[i] = ids.items[i], batch_add_target(s.batch, i, 0);
    s.batch->length = ids.count - 1;
    graph_run(s.graph, s.batch);
    for (int64_t i = prompt - 1; i < ids.count - 1; i++) {
        const float *logits = s.batch->logits + i * VOCAB;
        assert_float_equal(logits[ids.items[i + 1]], logits[s.batch->predicted[i]], 1e-3);
    }
}

static void test_batched_and_chunked_generation_equals_whole_passes(UNUSED void **state) {
    static const int64_t lengths[] = {5, PREFILL_CHUNK + 2, 1, 170, 170, 40};
    for (int e = 0; e < COUNT(ENCODING_NAMES); e++) {
        SCOPED_ARENA(arena);
        Error error;
        Llm *llm = new_llm(&arena, ENCODING_NAMES[e], (BackendConfig){.precision = PRECISION_FP32});
        Ids prompts[COUNT(lengths)];
        int64_t total = 0;
        for (int64_t i = 0; i < COUNT(lengths); i++)
            prompts[i] = text(&arena, lengths[i], 0, i), total += lengths[i];
        Paces paces = {0};
        assert_ok(llm_generate(prompts, COUNT(prompts), &arena, llm, &(Sampling){NEW_TOKENS, .paces = &paces},
                               &error));
        for (int64_t i = 0; i < COUNT(lengths); i++) {
            assert_int_equal(prompts[i].count, lengths[i] + NEW_TOKENS);
            assert_greedy(llm, prompts[i], lengths[i]);
        }
        assert_int_equal(paces.prefill.tokens, total);
        assert_int_equal(paces.decoding.tokens, COUNT(lengths) * (NEW_TOKENS - 1));
    }
}

// The prompt is within the original length, and the text ends at twice that.
static void test_one_scaling_serves_the_whole_request(UNUSED void **state) {
    const Scaling scalings[] = {{SCALING_DYNAMIC, 2, .original_length = 64},
                                {SCALING_NTK, .original_length = 64},
                                {SCALING_LINEAR, .original_length = 64},
                                {SCALING_LLAMA3, .original_length = 64}};
    for (int64_t i = 0; i < COUNT(scalings); i++) {
        SCOPED_ARENA(arena);
        Error error;
        Llm *llm = new_llm(&arena, "rope", (BackendConfig){.precision = PRECISION_FP32, .threads = 1});
        llm->positions.config.scaling = scalings[i];
        Ids prompts[4];
        for (int64_t p = 0; p < COUNT(prompts); p++) prompts[p] = text(&arena, 60, 0, p);
        assert_ok(llm_generate(prompts, COUNT(prompts), &arena, llm, &(Sampling){.max_tokens = 68}, &error));
        for (int64_t p = 0; p < COUNT(prompts); p++) {
            assert_int_equal(prompts[p].count, 128);
            assert_greedy(llm, prompts[p], 60);
        }
    }
}

// There are more prompts than a batch takes, and they end at different times.
static void test_a_sample_does_not_depend_on_the_other_prompts(UNUSED void **state) {
    enum { PROMPTS = 70 };
    SCOPED_ARENA(arena);
    Error error;
    Llm *llm = new_llm(&arena, "tape", (BackendConfig){.precision = PRECISION_FP32});
    PUSH(&arena, llm->config.eos, 3);
    const Sampling sampling = {12, .temperature = 2, .top_p = 1, .seed = 5};
    Ids together[PROMPTS];
    for (int i = 0; i < PROMPTS; i++) together[i] = text(&arena, 1 + i % 9, 0, i);
    assert_ok(llm_generate(together, PROMPTS, &arena, llm, &sampling, &error));
    int ended = 0;
    for (int i = 0; i < PROMPTS; i++) {
        Ids alone = text(&arena, 1 + i % 9, 0, i);
        assert_ok(llm_generate(&alone, 1, &arena, llm, &sampling, &error));
        assert_int_equal(alone.count, together[i].count);
        assert_memory_equal(alone.items, together[i].items, alone.count * sizeof(int32_t));
        ended += alone.count < 1 + i % 9 + sampling.max_tokens;
    }
    assert_in_range(ended, 1, PROMPTS - 1);
}

static void assert_scores_as_alone(const char *encoding, BackendConfig machine, double tolerance) {
    enum { LONG = PREFILL_CHUNK + 30 };
    static const struct {
        int64_t count, shared, first_target;
    } shapes[] = {
        {LONG, LONG - 9, LONG - 40},
        {LONG, LONG - 2, LONG - 9}, // options, the second of two tokens
        {200, 180, 1},
        {200, 180, 1},
        {190, 190, 170},
        {100, 100, 1},
        {100, 100, 5}, // prefixes of one another
        {1, 0, 1},
        {0, 0, 1},
        {2, 0, 1},
        {300, 0, 1},
        {9, 0, 9},
        {160, 0, 3},
        {160, 0, 1},
        {12, 5, 1},
    };
    SCOPED_ARENA(arena);
    Error error;
    Llm *llm = new_llm(&arena, encoding, machine);
    Scored rows[COUNT(shapes)];
    for (int64_t i = 0; i < COUNT(shapes); i++)
        rows[i] = (Scored){text(&arena, shapes[i].count, shapes[i].shared, i),
                           .first_target = shapes[i].first_target};
    assert_ok(llm_score(rows, COUNT(rows), &arena, llm, &error));
    for (int64_t i = 0; i < COUNT(rows); i++) {
        Scored alone = {rows[i].ids, .first_target = 1};
        assert_ok(llm_score(&alone, 1, &arena, llm, &error));
        for (int64_t t = rows[i].first_target; t < alone.ids.count; t++) {
            double got = rows[i].logprobs[t - rows[i].first_target], want = alone.logprobs[t - 1];
            require(fabs(got - want) <= tolerance, "%s, row %d, token %d: %g, not %g", encoding, (int)i,
                    (int)t, got, want);
        }
    }
}

static void test_shared_prefixes_and_batches_score_as_rows_alone(UNUSED void **state) {
    for (int e = 0; e < COUNT(ENCODING_NAMES); e++)
        assert_scores_as_alone(ENCODING_NAMES[e], (BackendConfig){.precision = PRECISION_FP32}, 5e-4);
}

// Scaled for 300 tokens, a model of 150 must compute what it does with a factor of 2.
static void test_rows_of_any_length_can_share_one_scaling(UNUSED void **state) {
    static const int64_t lengths[] = {200, 203, 40, 9};
    SCOPED_ARENA(arena);
    Error error;
    Scored rows[2][COUNT(lengths)];
    Ids texts[2][COUNT(lengths)];
    for (int fixed = 0; fixed < 2; fixed++) {
        Llm *llm = new_llm(&arena, "yarn", (BackendConfig){.precision = PRECISION_FP32});
        llm->positions.config.scaling.factor = 2 * fixed;
        int64_t length = fixed ? 0 : 300;
        for (int64_t i = 0; i < COUNT(lengths); i++) {
            texts[fixed][i] = text(&arena, lengths[i], 198, i);
            rows[fixed][i] = (Scored){text(&arena, lengths[i], 198, i), lengths[i] - 1, .scaled_for = length};
        }
        assert_ok(llm_score(rows[fixed], COUNT(lengths), &arena, llm, &error));
        assert_ok(llm_generate(texts[fixed], COUNT(lengths), &arena, llm,
                               &(Sampling){NEW_TOKENS, .scaled_for = length}, &error));
    }
    for (int64_t i = 0; i < COUNT(lengths); i++) {
        assert_near(rows[0][i].logprobs[0], rows[1][i].logprobs[0], 5e-4);
        assert_memory_equal(texts[0][i].items, texts[1][i].items,
                            (lengths[i] + NEW_TOKENS) * sizeof(int32_t));
    }
}

// The portable kernels multiply in fp32 unless asked otherwise.
static void test_a_bf16_cache_costs_only_rounding(UNUSED void **state) {
    assert_scores_as_alone("rope", (BackendConfig){.isa = "portable"}, 0.05);
    assert_scores_as_alone("tape", (BackendConfig){.precision = PRECISION_BF16}, 0.1);
}

static void test_samples_follow_their_distribution(UNUSED void **state) {
    enum { DRAWS = 20000, TOKENS = 6 };
    static const float odds[TOKENS] = {1, 9, 1e-30f, 4, 16, 4};
    static const struct {
        Sampling sampling;
        double odds[TOKENS];
    } cases[] = {
        {{.temperature = 0, .top_p = 1}, {0, 0, 0, 0, 1, 0}},
        {{.temperature = 1, .top_p = 1}, {1, 9, 0, 4, 16, 4}},
        {{.temperature = 2, .top_p = 1, .top_k = 99}, {1, 3, 0, 2, 4, 2}},
        {{.temperature = 1, .top_p = 1, .top_k = 3}, {0, 9, 0, 4, 16, 0}}, // of equals, the first
        {{.temperature = 1, .top_p = 0.8}, {0, 9, 0, 4, 16, 0}},
        {{.temperature = 1, .top_p = 0.8, .top_k = 3}, {0, 9, 0, 0, 16, 0}},
        {{.temperature = 1, .top_p = 0}, {0, 0, 0, 0, 1, 0}},
    };
    float logits[TOKENS];
    for (int i = 0; i < TOKENS; i++) logits[i] = logf(odds[i]) - 7;
    for (int c = 0; c < COUNT(cases); c++) {
        double counts[TOKENS] = {0}, total = 0;
        for (int i = 0; i < DRAWS; i++)
            counts[sample_token(logits, TOKENS, &cases[c].sampling,
                                random_at(random_named(c, "draws"), i))]++;
        for (int i = 0; i < TOKENS; i++) total += cases[c].odds[i];
        for (int i = 0; i < TOKENS; i++) {
            double p = cases[c].odds[i] / total;
            require(fabs(counts[i] - DRAWS * p) <= 4 * sqrt(DRAWS * p * (1 - p)),
                    "case %d drew token %d %g times", c, i, counts[i]);
        }
    }
    logits[3] = NAN;
    assert_int_equal(sample_token(logits, TOKENS, &cases[1].sampling, random_named(0, "draws")), -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_batched_and_chunked_generation_equals_whole_passes),
        cmocka_unit_test(test_one_scaling_serves_the_whole_request),
        cmocka_unit_test(test_a_sample_does_not_depend_on_the_other_prompts),
        cmocka_unit_test(test_shared_prefixes_and_batches_score_as_rows_alone),
        cmocka_unit_test(test_rows_of_any_length_can_share_one_scaling),
        cmocka_unit_test(test_a_bf16_cache_costs_only_rounding),
        cmocka_unit_test(test_samples_follow_their_distribution),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
