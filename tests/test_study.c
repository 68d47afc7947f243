// The parts of a study that compute: statistics, inspection, event files and markup.
#include "base/statistics.h"
#include "eval/inspection.h"
#include "llm/llm.h"
#include "llm/sources.h"
#include "study/chart.h"
#include "study/chart/svg.h"
#include "study/options.h"
#include "support.h"
#include "train/tensorboard.h"

#include <math.h>

// From scipy.stats.ttest_1samp and its confidence_interval, on the first so many values.
static void intervals_and_tests_match_scipy(UNUSED void **state) {
    static const double VALUES[] = {0.8, 1.9, 1.1, 2.6, -0.3, 1.4, 0.2, 3.1, 0.9, 1.7, 2.2};
    static const Summary EXPECTED[] = {{2, 1.35, 6.988412604896082, 0.24629273135647173},
                                       {3, 1.2666666666666668, 1.4125404968604098, 0.061084198895938496},
                                       {4, 1.6, 1.292715800240833, 0.02915709647569328},
                                       {5, 1.22, 1.3697754496843015, 0.06873544042236854},
                                       {11, 1.4181818181818182, 0.6830143035191287, 0.000941317950819524}};
    for (const Summary *expected = EXPECTED; expected < EXPECTED + COUNT(EXPECTED); expected++) {
        Summary s = summarise(VALUES, expected->count);
        assert_near(s.mean, expected->mean, 1e-12);
        assert_near(s.margin, expected->margin, 1e-9);
        assert_near(s.p, expected->p, 1e-12);
    }
    Summary one = summarise((double[]){NAN, 3}, 2);
    assert_true(one.count == 1 && one.mean == 3 && isnan(one.margin) && isnan(one.p));
    assert_near(summarise((double[]){0, 0, 0}, 3).p, 1, 0);
}

static void holm_steps_down(UNUSED void **state) {
    double p[] = {0.04, 0.01, NAN, 0.03, 0.005, 0.6, 0.6};
    const double expected[] = {0.12, 0.05, NAN, 0.12, 0.03, 1, 1};
    holm_correct(p, COUNT(p));
    for (int64_t i = 0; i < COUNT(p); i++)
        assert_true(isnan(expected[i]) ? isnan(p[i]) : fabs(p[i] - expected[i]) < 1e-15);
}

// With q at zero, only a bias tells keys apart.
static json_t *inspect_without_queries(Arena *arena, const char *pos) {
    Error error;
    Backend *backend =
        backend_open(arena, &(BackendConfig){.precision = PRECISION_FP32, .threads = 1}, &error);
    assert_ok(backend);
    LlmConfig config = {{32, 2, .heads = 2}, .vocab_size = 18, .length = 16, .bos = -1};
    llm_choose_family(&config, false);
    config.position.name = pos;
    Llm *llm = llm_new(arena, backend, &config, NULL, &error);
    assert_ok(llm);
    weights_initialise(&llm->model.weights, 0);
    for (int64_t i = 0; i < llm->model.weights.list.count; i++) {
        const Weight *w = llm->model.weights.list.items[i];
        if (strstr(w->spec.parts[0].name, "q_proj"))
            memset(w->value.data, 0, w->spec.parts[0].rows * w->value.stride * sizeof(float));
    }
    Source *source = addition_source(arena, &(Additions){{4, 4}, {4, 4}, .key = random_named(0, "")});
    json_t *result = inspect(arena, &(Inspection){&llm->model, &llm->positions, source, 1}, &error);
    assert_ok(result);
    return result;
}

static const json_t *row_of(const json_t *result, const char *key, size_t row) {
    return json_array_get(json_member(result, key), row);
}
static double item(const json_t *list, size_t i) { return json_number_value(json_array_get(list, i)); }

static void inspection_matches_closed_forms(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const json_t *attention = row_of(inspect_without_queries(&arena, "alibi"), "attention", 1);
    size_t length = json_array_size(attention);
    assert_in_range(length, 14, 15);
    for (size_t far = 0; far < length; far++) {
        double mean = 0;
        for (int head = 1; head <= 2; head++)
            for (size_t row = far; row < length; row++) {
                double decay = exp(-pow(2, -4 * head)), keys = (double)row + 1;
                mean += keys * pow(decay, (double)far) * (1 - decay) / (1 - pow(decay, keys)) / 2 /
                        (double)(length - far);
            }
        assert_near(item(attention, far), mean, 1e-4);
    }
    const json_t *tape = inspect_without_queries(&arena, "tape"),
                 *mixed = inspect_without_queries(&arena, "mixed");
    assert_true(json_is_false(json_member(tape, "learned")) && json_is_true(json_member(mixed, "learned")));
    assert_int_equal(json_array_size(row_of(tape, "state", 0)), length);
    for (size_t i = 0; i < 8; i++) {
        assert_near(item(row_of(tape, "frequencies", 0), i), pow(10000, -(double)i / 8), 1e-6);
        assert_near(item(row_of(mixed, "frequencies", 1), 8 + i), pow(10000, -(double)i / 8), 1e-6);
        assert_near(item(row_of(tape, "state", 0), i), 0, 1e-6);
    }
}

static void event_files_follow_the_metrics(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = scratch_folder(&arena);
    LogFile *events = log_open(&arena, path_join(&arena, folder, EVENTS_FILE), 0, &error);
    assert_ok(events);
    events_add(events, json_keep(&arena, json_pack("{si sf}", "step", 300, "val_loss", 1.5)));
    Bytes file;
    assert_ok(file_map(&file, &arena, path_join(&arena, folder, EVENTS_FILE), &error));
    // After the version's record: the length, its checksum, the time, and then the step and the one value.
    static const char LENGTH[] = "\x26\0\0\0\0\0\0\0\x73\x4f\xe3\x00",
                      REST[] = "\x10\xac\x02\x2a\x18\x0a\x16\x0a\x0fvalidation/loss\x15\0\0\xc0\x3f";
    assert_int_equal(file.size, 42 + 12 + 38 + 4);
    assert_memory_equal(file.data + 42, LENGTH, sizeof LENGTH - 1);
    assert_memory_equal(file.data + 42 + 12 + 9, REST, sizeof REST - 1);
}

static void text_stays_text(UNUSED void **state) {
    SCOPED_ARENA(arena);
    char text[128] = "";
    FILE *out = fmemopen(text, sizeof text, "w");
    put(out, "<b>%s</b>", "<&'\"é\xff\x01");
    fclose(out);
    assert_string_equal(text, "<b>&#60;&#38;&#39;&#34;é&#65533;&#65533;</b>");
    const char *words[] = {"--data", "it's $HOME", ""};
    assert_string_equal(words_for_shell(&arena, (Strings){words, 3, 3}), "phasor --data 'it'\\''s $HOME' ''");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(intervals_and_tests_match_scipy),
        cmocka_unit_test(holm_steps_down),
        cmocka_unit_test(inspection_matches_closed_forms),
        cmocka_unit_test(event_files_follow_the_metrics),
        cmocka_unit_test(text_stays_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
