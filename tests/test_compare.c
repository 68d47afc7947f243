// Whole studies, as users run them.
#include "base/lock.h"
#include "base/safetensors.h"
#include "commands.h"
#include "image_files.h"

#include <math.h>
#include <signal.h>
#include <unistd.h>

#define TINY "--dim 16 --layers 2 --heads 2 --batch-size 4 --precision fp32 "
#define ADDITION "--task addition --max-digits 2 " TINY
#define TEXT "--data text.txt --seq-len 16 " TINY

static int set_up(UNUSED void **state) {
    setenv("OMP_NUM_THREADS", "2", 1);
    enter_scratch_folder(&arena);
    const char *text = "";
    for (int i = 0; i < 200; i++)
        text = arena_format(&arena, "%s<%d> times %d is %d.\n", text, i, i % 7, i * (i % 7));
    scratch_text(&arena, ".", "text.txt", text);
    for (int i = 0; i < 40; i++)
        scratch_png(&arena, "images", arena_format(&arena, "%c/%d.png", 'a' + i % 2, i), 8, 8,
                    80 * (i % 2) + i);
    return 0;
}

static const char *fair_file(const char *pos, int seed, const char *name) {
    return only_match(arena_format(&arena, "fair/runs/addition/%s-*/seed-%d/%s", pos, seed, name));
}

static double logged(const char *pos, int seed, int step, const char *key) {
    const char *line =
        strstr(READ(fair_file(pos, seed, "metrics.jsonl")), arena_format(&arena, "{\"step\": %d,", step));
    return number_at(json_keep(&arena, json_loads(line, JSON_DISABLE_EOF_CHECK, NULL)), key);
}

static void a_factor_may_rest_on_the_arms_yarn(UNUSED void **state) {
    assert_contains(OK("compare " ADDITION
                       "--pos yarn,tape+yarn --rope-factor 2 --seeds 1 --steps 2 --problems 2 --out factor")
                        .err,
                    "2 runs to train");
}

// At so low a rate the weights stay as they began, so each step's loss is the fingerprint of its batch.
static void arms_share_batches_and_weights(UNUSED void **state) {
    Error error;
    Outcome outcome =
        OK("compare " ADDITION
           "--pos rope,yarn,tape,learned --seeds 2 --steps 5 --lr 1e-30 --problems 2 --out fair");
    assert_contains(outcome.err, "6 runs to train");
    assert_contains(outcome.out, "identical");
    assert_contains(outcome.out, "no clear difference");
    assert_contains(outcome.out, "not applicable");
    for (int step = 1; step <= 5; step++) {
        double loss = logged("rope", 0, step, "loss");
        assert_true(fabs(logged("tape", 0, step, "loss") - loss) < 2e-6);
        assert_true(fabs(logged("rope", 1, step, "loss") - loss) > 1e-4);
        assert_true(logged("learned", 0, step, "tokens") == logged("rope", 0, step, "tokens"));
    }
    Safetensors rope = {0};
    assert_ok(safetensors_read(&rope, &arena, fair_file("rope", 0, "model.safetensors"), &error));
    assert_true(rope.tensors.count > 10);
    for (int arm = 0; arm < 2; arm++) {
        Safetensors other = {0};
        assert_ok(safetensors_read(&other, &arena,
                                   fair_file(arm ? "tape" : "learned", 0, "model.safetensors"), &error));
        assert_true(other.tensors.count > rope.tensors.count);
        for (const StoredTensor *t = rope.tensors.items; t < rope.tensors.items + rope.tensors.count; t++) {
            const StoredTensor *same = safetensors_find(&other, t->name);
            require(same, "%s is missing", t->name);
            assert_memory_equal(same->data, t->data, 4 * shape_count(t->shape));
        }
    }
}

static void only_what_is_new_runs(UNUSED void **state) {
    assert_contains(
        OK("compare " ADDITION "--pos rope --seeds 1 --max-time 0.2 --problems 2 --out grown").out,
        "no interval and no verdict");
    assert_contains(OK("compare grown --pos rope,yarn,alibi --seeds 2").err, "3 runs to train");
    const char *before = READ("grown/results.csv");
    assert_null(strstr(OK("compare grown").err, "to train"));
    OK("report grown");
    assert_string_equal(READ("grown/results.csv"), before);
    Strings records = matches("grown/runs/*/*/*/optimizer-*");
    assert_int_equal(records.count, 4);
    for (int i = 1; i < 4; i++)
        assert_string_equal(strrchr(records.items[i], '/'), strrchr(records.items[0], '/')); // the same steps
}

static void rates_are_chosen_apart_from_the_test(UNUSED void **state) {
    OK("compare " TEXT "--pos rope,tape --seeds 2 --steps 10 --rates 1e30,0.02,1e-6 --out swept");
    const char *page = READ("swept/report.html");
    assert_contains(READ("swept/results.csv"), "text,tape,learning rate,,1,,,0.02,");
    assert_contains(page,
                    "--from 0.9 --lengths 64 --max-tokens 250000 --precision fp32 --threads 1 --to 0.95");
    const json_t *options = json_member(
        json_read_object(&arena, only_match("swept/runs/text/tape-*/seed-1/train.json"), &(Error){0}),
        "options");
    assert_true(fabs(number_at(options, "train-fraction") * 0.95 - 0.9) < 1e-12);
    assert_contains(json_string_value(json_member(options, "tokenizer")), "rehearsal");
}

static void a_file_spans_domains_and_survives_divergence(UNUSED void **state) {
    scratch_text(&arena, "plans", "mixed.json",
                 "{\"title\": \"<script>\", \"seeds\": 2, \"train\": {\"steps\": 3},"
                 " \"arms\": [\"tape\", \"alibi\", {\"name\": \"=1+1,<i>\", \"pos\": \"mixed\"}, {\"name\": "
                 "\"hot\", \"pos\": \"rope\", \"lr\": 1e30}],"
                 " \"domains\": [{\"name\": \"../pictures\", \"train\": {\"model\": \"vit\", \"data\": "
                 "\"../images\", \"patch\": 4}},"
                 " {\"name\": \"keys\", \"train\": {\"task\": \"passkey\"}, \"eval\": {\"trials\": 1}, "
                 "\"arms\": [\"rope\"]}]}");
    Outcome outcome =
        OK("compare plans/mixed.json " TINY "--set keys.seq-len=48 --examples 2 --depths 0,1 --json");
    assert_contains(outcome.err, "hot diverged in 2 of 2 seeds");
    assert_int_equal(json_array_size(json_member(outcome_json(&arena, outcome), "domains")), 2);
    const char *page = READ("runs/mixed/report.html"), *csv = READ("runs/mixed/results.csv");
    assert_true(!strstr(page, "<script") && !strstr(page, "<i>") && !strstr(csv, ",=") &&
                !strstr(csv, ",\"="));
    assert_contains(page, "=1+1,&#60;i&#62;");
    assert_contains(page, "--from 0.95");
    assert_contains(csv, "alibi,\"accuracy, %\",in range,mean,,not applicable");
    assert_contains(csv, "\"'=1+1,<i>\"");
    static const char *const FIGURES[] = {
        "pictures-quality",       "pictures-difference",   "pictures-loss",
        "pictures-cost",          "pictures-symmetry",     "pictures-attention",
        "pictures-frequencies-*", "pictures-state-tape-2", "keys-grid-rope"};
    for (int64_t i = 0; i < COUNT(FIGURES); i++) {
        const char *svg = READ(only_match(arena_format(&arena, "runs/mixed/figures/*%s.svg", FIGURES[i])));
        assert_contains(page, svg);
        assert_true(!strstr(svg, "nan") && !strstr(svg, "inf"));
    }
}

// Children hold the lock on their run until they end.
static void wait_for_lock(const char *folder) {
    SCOPED_ARENA(lock);
    Error error;
    alarm(60);
    assert_ok(folder_lock_in_turn(&lock, folder, &error));
    alarm(0);
}

static void a_stopped_study_resumes(UNUSED void **state) {
#define LONG "compare " ADDITION "--pos tape --seeds 1 --steps 1500 --problems 2 --threads 1 "
    OK(LONG "--out whole");
    for (int attempt = 0; attempt < 2; attempt++) {
        const char *out = attempt ? "killed" : "stopped",
                   *folder = arena_format(&arena, "%s/runs/*/*/seed-0", out);
        Process process = phasor_start(&arena, LONG "--out %s", out);
        for (int waits = 0; waits < 60000 && !matches(path_join(&arena, folder, "metrics.jsonl")).count;
             waits++)
            usleep(1000);
        kill(process.id, attempt ? SIGKILL : SIGINT);
        assert_int_equal(phasor_wait(&arena, process).status, attempt ? 137 : 130);
        wait_for_lock(only_match(folder));
        assert_int_equal(matches(path_join(&arena, folder, "optimizer-1500*")).count, 0);
        assert_contains(OK("report %s", out).out, "not finished");
        OK(LONG "--out %s", out);
        assert_true(files_equal(only_match(path_join(&arena, folder, "model.safetensors")),
                                only_match("whole/runs/*/*/*/model.safetensors")));
        Bytes events[2];
        for (int i = 0; i < 2; i++)
            assert_true(file_map(&events[i], &arena,
                                 only_match(path_join(&arena, i ? folder : "whole/runs/*/*/*", "events.*")),
                                 &(Error){0}));
        assert_int_equal(events[0].size, events[1].size);
    }
}

static void report_takes_separate_runs(UNUSED void **state) {
    for (int i = 0; i < 4; i++)
        OK("train " TEXT "--tokenizer bytes --steps 2 --pos %s --seed %d --out apart/%d",
           i < 2 ? "rope" : "tape", i % 2, i);
    Outcome outcome = OK("report apart --out pair");
    assert_null(strstr(outcome.err, "Warning"));
    assert_contains(READ("pair/results.csv"), "text,tape,bits per byte,beyond,difference,rope,");
    OK("train " TEXT "--tokenizer bytes --steps 3 --pos alibi --out apart/4");
    assert_contains(OK("report apart --out pair").err,
                    "alibi differs from rope in more than the encoding: steps 3, against steps 2");
    assert_contains(OK("inspect apart/2 --data text.txt").out, "layer 2: the position state has moved");
}

static void changed_files_are_not_mixed_with_old_results(UNUSED void **state) {
#define EDITED                                                                                               \
    "compare --data edited.txt --test-data exam.txt --tokenizer bytes --seq-len 16 " TINY                    \
    "--pos rope --seeds 1 --steps 2 --out edited"
    const char *text = READ("text.txt");
    scratch_text(&arena, ".", "edited.txt", text + 100);
    scratch_text(&arena, ".", "exam.txt", "Under 64 tokens, but more than 32 of them.");
    OK(EDITED " --dry-run");
    scratch_text(&arena, ".", "edited.txt", text); // nothing has been trained on it yet
    assert_contains(OK(EDITED).err, "does not reach 64");
    const char *plan = READ("edited/study.json");
    OK("compare edited --pos tape --dry-run");
    assert_string_equal(READ("edited/study.json"), plan);

    OK("report edited/runs/text/* --test-data exam.txt --out retest");
    const char *before = READ("retest/results.csv");
    scratch_text(&arena, ".", "exam.txt", text);
    assert_refused(phasor(&arena, EDITED), 1, "exam.txt has changed");
    OK("report edited/runs/text/* --test-data exam.txt --out retest");
    assert_string_not_equal(READ("retest/results.csv"), before);
    scratch_text(&arena, ".", "edited.txt", text + 1);
    assert_refused(phasor(&arena, "compare edited --test-data text.txt"), 1, "edited.txt has changed");
}

static void scrolls_is_tested_on_rows_that_chose_nothing(UNUSED void **state) {
#define ROWS                                                                                                 \
    "compare " TINY                                                                                          \
    "--tokenizer bytes --seq-len 48 --lengths 48 --steps 2 --seeds 1 --pos rope --data contract_nli"
    for (int split = 0; split < 2; split++) {
        const char *rows = "";
        for (int i = 0; i < (split ? 3 : 40); i++)
            rows = arena_format(&arena, "%s{\"id\": \"%d\", \"input\": \"%d\", \"output\": \"Entailment\"}\n",
                                rows, i, 100 * split + i);
        scratch_text(&arena, "contract_nli", split ? "validation.jsonl" : "train.jsonl", rows);
    }
    assert_refused(phasor(&arena, ROWS "/train.jsonl --out leak"), 2, "both trained and tested on");
    assert_contains(OK(ROWS " --rates 0.01,0.02 --out rows").out, "SCROLLS score");
    assert_contains(READ(matches("rows/runs/scrolls/*/*/study/train.log").items[0]),
                    "38 input/output rows to train on and 2 to validate");
    assert_contains(READ(only_match("rows/runs/scrolls/*/*/study/scrolls-*.log")), "3 examples");
    assert_int_equal(matches("runs/scrolls-*").count, 0);
}

static void nothing_is_tested_on_what_trained_or_tuned_it(UNUSED void **state) {
#define IMAGES "--model vit --patch 4 --steps 1 --val-fraction 0 " TINY
    OK("train " IMAGES "--data images --out seen/images");
    assert_refused(phasor(&arena, "report seen/images --out unseen"), 2, "give --test-data");
    OK("train " TEXT "--tokenizer bytes --steps 1 --out seen/a");
    OK("train " TEXT "--tokenizer bytes --steps 1 --val-data text.txt --pos tape --out seen/b");
    assert_refused(phasor(&arena, "report seen/a seen/b --out unseen"), 2, "give --test-data");

    for (int i = 0; i < 24; i++)
        scratch_png(&arena, "split",
                    arena_format(&arena, "%s/%c/%d.png", i < 20 ? "train" : "test", 'a' + i % 2, i), 8, 8, i);
    OK("compare " IMAGES
       "--data split --test-data split --sizes 8 --pos rope --seeds 1 --rates 0.01 --out tuned");
    assert_contains(READ(only_match("tuned/runs/*/*/*/study/train.log")),
                    "19 images to train on and 1 to validate");
}

static void time_is_the_cores_own(UNUSED void **state) {
    OK("compare " ADDITION "--pos rope --seeds 1 --steps 3 --problems 1 --threads 2 --out timed");
    const char *lines = "";
    for (int step = 1; step <= 3; step++)
        lines =
            arena_format(&arena, "%s{\"step\": %d, \"loss\": 1, \"seconds\": 100, \"core_seconds\": %d}\n",
                         lines, step, step * step);
    scratch_text(&arena, only_match("timed/runs/*/*/*"), "metrics.jsonl", lines);
    OK("report timed");
    assert_contains(READ("timed/results.csv"), "training seconds,,0,,,6,"); // 3 steps of 4, on 2 threads
}

// The eigenvalues of a 4 x 4 skew matrix have a closed form.
static void blocks_show_their_rates_of_rotation(UNUSED void **state) {
    Error error;
    Safetensors file = {0};
    OK("train " ADDITION "--pos liere --pos-block 4 --steps 1 --out blocks");
    assert_ok(safetensors_read(&file, &arena, "blocks/model.safetensors", &error));
    const StoredTensor *stored = safetensors_find(&file, "model.layers.0.generators");
    require(stored, "no generators");
    float all[4][6];
    assert_ok(safetensors_floats(all[0], stored, (Shape){2, {4, 6}}, &error));
    const json_t *result = outcome_json(&arena, OK("inspect blocks --json")),
                 *rates = json_array_get(json_member(result, "frequencies"), 0);
    assert_true(json_is_true(json_member(result, "learned")));
    assert_int_equal(json_array_size(rates), 8);
    for (size_t block = 0; block < 4; block++) {
        const float *u = all[block];
        double sum = 0, pfaffian = fabs((double)u[0] * u[5] - u[1] * u[4] + u[2] * u[3]),
               scale = block % 2 ? 0.01 : 1;
        for (int i = 0; i < 6; i++) sum += u[i] * u[i];
        for (int slow = 0; slow < 2; slow++)
            assert_near(json_number_value(json_array_get(rates, 2 * block + slow)) / scale,
                        (sqrt(sum + 2 * pfaffian) + (1 - 2 * slow) * sqrt(sum - 2 * pfaffian)) / 2, 1e-5);
    }
}

static void bad_studies_train_nothing(UNUSED void **state) {
    static const struct {
        const char *arguments;
        int status;
        const char *words;
    } CASES[] = {
        {ADDITION, 2, "name the encodings"},
        {ADDITION "--pos rope,taep", 2, "did you mean tape?"},
        {ADDITION "--pos rope,rope", 2, "two arms are called rope"},
        {ADDITION "--pos rope,rope+mixed --steps 1", 2, "both rotate"},
        {ADDITION "--pos rope --rates 0.1,fast", 2, "positive numbers"},
        {ADDITION "--pos rope --set sums.steps=1", 2, "for a domain of the study"},
        {ADDITION "--pos rope --test-digits 1", 2, "from 2 to"},
        {"--data absent.txt --pos rope", 1, "cannot open"},
        {"--model vit --data images --patch 4 --pos rope --steps 1 --sizes 10", 1, "do not divide"},
        {"--model vit --data images --pos alibi", 2, "does not apply to images"},
        {"share.json", 1, "val-fraction is the same for all arms"},
        {"typo.json", 1, "did you mean seeds?"},
        {"option.json", 2, "did you mean --steps?"},
    };
    scratch_text(&arena, ".", "share.json",
                 "{\"domains\": [{\"name\": \"a\", \"arms\": [{\"pos\": \"rope\", \"val-fraction\": 0}]}]}");
    scratch_text(&arena, ".", "typo.json", "{\"seed\": 2}");
    scratch_text(&arena, ".", "option.json",
                 "{\"domains\": [{\"name\": \"a\", \"arms\": [\"rope\"], \"train\": {\"stesp\": 2}}]}");
    for (int64_t i = 0; i < COUNT(CASES); i++)
        assert_refused(phasor(&arena, "compare %s --out bad", CASES[i].arguments), CASES[i].status,
                       CASES[i].words);
    assert_false(path_exists("bad/runs"));
    assert_refused(phasor(&arena, "report images"), 1, "holds no run");
}

static void a_report_takes_gpt2_and_spares_the_users_files(UNUSED void **state) {
    OK("train --model gpt2 --tokenizer bytes " TEXT "--steps 2 --out gpt2");
    assert_contains(OK("report gpt2 --out drawn").out, "learned");
    OK("report gpt2 --out drawn");
    scratch_text(&arena, "mine", "results.csv", "precious\n");
    assert_refused(phasor(&arena, "report gpt2 --out mine"), 1, "mine/results.csv is not as Phasor wrote it");
    assert_string_equal(READ("mine/results.csv"), "precious\n");
}

static void a_study_may_not_lie_among_its_data(UNUSED void **state) {
    assert_refused(
        phasor(&arena, "compare --model vit --pos rope --data images --steps 1 --out images/study"), 2,
        "would lie among their data");
    assert_false(path_exists("images/study"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arms_share_batches_and_weights),
        cmocka_unit_test(a_factor_may_rest_on_the_arms_yarn),
        cmocka_unit_test(only_what_is_new_runs),
        cmocka_unit_test(a_report_takes_gpt2_and_spares_the_users_files),
        cmocka_unit_test(a_study_may_not_lie_among_its_data),
        cmocka_unit_test(rates_are_chosen_apart_from_the_test),
        cmocka_unit_test(a_file_spans_domains_and_survives_divergence),
        cmocka_unit_test(a_stopped_study_resumes),
        cmocka_unit_test(report_takes_separate_runs),
        cmocka_unit_test(changed_files_are_not_mixed_with_old_results),
        cmocka_unit_test(scrolls_is_tested_on_rows_that_chose_nothing),
        cmocka_unit_test(nothing_is_tested_on_what_trained_or_tuned_it),
        cmocka_unit_test(time_is_the_cores_own),
        cmocka_unit_test(blocks_show_their_rates_of_rotation),
        cmocka_unit_test(bad_studies_train_nothing),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
