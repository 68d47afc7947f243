// Real MPI ranks on this machine, against one process: on the CPU, and on emulated GPUs.
#include "commands.h"
#include "image_files.h"

#include <libgen.h>
#include <signal.h>
#include <unistd.h>

#define FP32 "--precision fp32 --device cpu "
// Large enough for several stages. Its batches are ragged, and do not divide evenly.
#define ADDITION "--task addition --max-digits 3 --dim 64 --layers 4 --batch-size 7 --dropout 0.1 "
#define TEXT "--data text.txt --dim 64 --layers 3 --seq-len 16 "
#define SMALL "--task addition --max-digits 2 --dim 16 --layers 2 --heads 2 --batch-size 4 " FP32

static const char *program, *emulated;

static int set_up(UNUSED void **state) {
    char *path = realpath(getenv("PHASOR") ? getenv("PHASOR") : "build/phasor", NULL);
    require(path, "build the program first, or set PHASOR");
    program = arena_format(&arena, "%s", path);
    emulated = path_join(&arena, dirname(path), "emulated/phasor");
    free(path);
    setenv("PHASOR", "env", 1); // so that each test names the launcher and the program
    setenv("OMP_NUM_THREADS", "1", 1);
    assert_int_equal(chdir(scratch_folder(&arena)), 0);
    scratch_text(&arena, ".", "text.txt", times_table(300));
    for (int i = 0; i < 60; i++)
        scratch_png(&arena, "images", arena_format(&arena, "%c/%d.png", 'a' + i % 3, i), 8, 6,
                    60 * (i % 3) + i);
    return 0;
}

// 0 ranks for no launcher. The ranks talk through shared memory only. Open MPI does not free all it
// allocates.
static const char *on(int count, const char *which) {
    return !count ? which
                  : arena_format(&arena,
                                 "ASAN_OPTIONS=detect_leaks=0 mpirun --allow-run-as-root --oversubscribe "
                                 "--bind-to none --timeout 60 --mca pml ob1 --mca btl self,vader "
                                 "--mca odls_base_sigkill_timeout 0 "
                                 "-n %d %s",
                                 count, which);
}

static json_t *metrics_of(const char *folder) {
    json_t *lines = json_keep(&arena, json_array());
    char *rest = (char *)file_text(&arena, path_join(&arena, folder, "metrics.jsonl"));
    for (const char *line; (line = strsep(&rest, "\n")) && *line;)
        json_array_append_new(lines, json_loads(line, 0, NULL));
    return lines;
}

static void assert_same_course(const char *folder, const char *expected, double tolerance) {
    const json_t *got = metrics_of(folder), *wanted = metrics_of(expected);
    assert_int_equal(json_array_size(got), json_array_size(wanted));
    assert_non_null(json_object_get(json_array_get(got, json_array_size(got) - 1), "val_loss"));
    for (size_t i = 0; i < json_array_size(wanted); i++) {
        const char *key;
        json_t *value;
        json_object_foreach (json_array_get(wanted, i), key, value) {
            if (strstr(key, "seconds")) continue;
            double ours = number_at(json_array_get(got, i), key), theirs = json_number_value(value);
            require(fabs(ours - theirs) <= tolerance * (strstr(key, "norm") ? 10 * theirs : 1),
                    "line %zu of %s has %s %.7g, not %.7g", i + 1, folder, key, ours, theirs);
        }
    }
}

static void assert_matches_one(const char *launch, const char *options, const char *only_there) {
    phasor_ok(&arena, "%s train " FP32 "%s --overwrite --out one", program, options);
    Outcome many = phasor_ok(&arena, "%s train " FP32 "%s %s --overwrite --out many --json", launch, options,
                             only_there);
    assert_int_equal(occurrences(many.out, "Trained"), 1);
    assert_int_equal(occurrences(many.err, "Model:"), 1);
    assert_same_course("many", "one", 1e-4);
}

static void muon_and_tape_match_one_rank(UNUSED void **state) {
    assert_matches_one(on(2, program), ADDITION "--pos tape --steps 20 --eval-every 10", "");
}

static void adamw_and_a_tied_head_match_on_three(UNUSED void **state) {
    assert_matches_one(on(3, program), TEXT "--optimizer adamw --tie --pos t5 --batch-size 4 --steps 20",
                       "--recompute");
}

static void a_vit_matches_one_rank(UNUSED void **state) {
    assert_matches_one(
        on(2, program),
        "--model vit --data images --val-fraction 0.2 --patch 2 --dim 64 --layers 3 --pos mixed "
        "--drop-path 0.3 --dropout 0.1 --mixup 0.8 --batch-size 5 --steps 20",
        "");
}

// Each rank has two lanes, and each lane two slices.
static void lanes_and_slices_match_one_rank(UNUSED void **state) {
    assert_matches_one(
        on(2, program),
        "--data text.txt --tokenizer bytes --dim 64 --layers 2 --seq-len 32 --pos tape+learned "
        "--batch-size 80 --steps 3",
        "--threads 2");
}

// Enough steps for the stages to be replayed as graphs.
static void emulated_gpus_match_one_cpu(UNUSED void **state) {
    assert_matches_one(
        on(2, emulated),
        "--data text.txt --tokenizer bytes --val-fraction 0.002 --dim 64 --layers 2 --seq-len 4 "
        "--batch-size 3 --dropout 0.1 --steps 5 --save-every 2",
        "--device cuda");
}

static void wait_for_step(const char *folder, int64_t step) {
    const char *path = path_join(&arena, folder, "metrics.jsonl");
    for (int tries = 0;; tries++) {
        SCOPED_ARENA(scratch);
        if (path_exists(path) && occurrences(file_text(&scratch, path), "\n") >= step) return;
        require(tries < 30000, "%s never reached step %d", folder, (int)step);
        usleep(2000);
    }
}

// The job ends once rank 1 has had the signal.
static Outcome signal_second_rank(const char *folder, const char *options, int64_t step, int number) {
    const char *wrapped =
        arena_format(&arena, "sh -c 'echo $$ >rank-$OMPI_COMM_WORLD_RANK; exec \"$0\" \"$@\"' %s", program);
    Process job = phasor_start(&arena, "%s train %s", on(2, wrapped), options);
    wait_for_step(folder, step);
    assert_int_equal(kill((pid_t)strtol(file_text(&arena, "rank-1"), NULL, 10), number), 0);
    return phasor_wait(&arena, job);
}

// The rate stays flat, so a run that is stopped and then given fewer steps is the start of a shorter one.
#define ENDLESS SMALL "--optimizer adamw --schedule constant --warmup 0 --eval-every 0 "

static int64_t end_soon(const char *folder) {
    Error error;
    const char *path = path_join(&arena, folder, "train.json");
    json_t *record = json_read_object(&arena, path, &error);
    int64_t steps = occurrences(file_text(&arena, path_join(&arena, folder, "metrics.jsonl")), "\n") + 5;
    json_object_set_new(json_member(record, "options"), "steps", json_integer(steps));
    assert_ok(json_write(path, record, &error));
    return steps;
}

static void a_dying_rank_leaves_a_checkpoint_for_one(UNUSED void **state) {
    Outcome killed =
        signal_second_rank("killed", ENDLESS "--steps 1e6 --save-every 1 --out killed", 4, SIGKILL);
    assert_int_equal(killed.status, 128 + SIGKILL);
    int64_t steps = end_soon("killed");
    phasor_ok(&arena, "%s train --resume killed --eval-every 0 --device cpu", program);
    phasor_ok(&arena, "%s train " ENDLESS "--steps %d --out unbroken", program, (int)steps);
    assert_same_course("killed", "unbroken", 1e-4);
}

static void one_ranks_checkpoint_resumes_on_two(UNUSED void **state) {
    Process alone = phasor_start(&arena, "%s train " ENDLESS "--steps 1e6 --out grown", program);
    wait_for_step("grown", 3);
    kill(alone.id, SIGTERM);
    assert_int_equal(phasor_wait(&arena, alone).status, 128 + SIGTERM);
    int64_t steps = end_soon("grown");
    phasor_ok(&arena, "%s train --resume grown --eval-every 0 --device cpu", on(2, program));
    phasor_ok(&arena, "%s train " ENDLESS "--steps %d --overwrite --out unbroken", program, (int)steps);
    assert_same_course("grown", "unbroken", 1e-4);
}

static void a_signal_to_any_rank_saves_and_the_run_repeats(UNUSED void **state) {
#define MUON SMALL "--schedule constant --warmup 0 --eval-every 0 "
    Outcome stopped = signal_second_rank("stopped", MUON "--steps 1e6 --out stopped", 3, SIGUSR1);
    assert_int_equal(stopped.status, 128 + SIGUSR1);
    assert_int_equal(occurrences(stopped.err, "Stopped and saved"), 1);
    int64_t steps = end_soon("stopped");
    phasor_ok(&arena, "%s train --resume stopped --eval-every 0 --device cpu", on(2, program));
    phasor_ok(&arena, "%s train " MUON "--steps %d --out whole", on(2, program), (int)steps);
    assert_true(files_equal("stopped/model.safetensors", "whole/model.safetensors"));
}

static void assert_said_once(Outcome outcome, int status, const char *words) {
    require(outcome.status == status && occurrences(outcome.err, words) == 1 &&
                occurrences(outcome.err, "phasor: ") == 1,
            "%s: status %d\n%s", outcome.command, outcome.status, outcome.err);
    assert_false(path_exists("refused"));
}

static void faults_are_reported_once(UNUSED void **state) {
    assert_said_once(phasor(&arena, "%s train " SMALL "--batch-size 1 --out refused", on(2, program)), 2,
                     "cannot be shared among 2 ranks");
    // Each rank reads a file named for it.
    const char *launch = on(2, arena_format(&arena,
                                            "sh -c 'exec \"$0\" train --tokenizer bytes --steps 1 --device "
                                            "cpu --out refused --data $OMPI_COMM_WORLD_RANK.txt' %s",
                                            program));
    scratch_text(&arena, ".", "0.txt", file_text(&arena, "text.txt"));
    assert_said_once(phasor(&arena, "%s", launch), 1, "rank 1: cannot open 1.txt");
    scratch_text(&arena, ".", "1.txt", "Other text, which only the second rank reads.");
    assert_said_once(phasor(&arena, "%s", launch), 1, "the ranks differ");
}

static void copies_refuse_to_run_without_the_module(UNUSED void **state) {
    phasor_ok(&arena, "cp %s lone", program);
    assert_refused(phasor(&arena, "SLURM_STEP_NUM_TASKS=2 ./lone train " SMALL "--out refused"), 1,
                   "2 ranks need MPI");
    phasor_ok(&arena, "SLURM_STEP_NUM_TASKS=2 PHASOR_ALONE=1 ./lone encodings");
}

static void timed_runs_and_bench_agree(UNUSED void **state) {
    phasor_ok(&arena, "%s train " SMALL "--max-time 0.5 --out timed", on(2, program));
    const json_t *bench = outcome_json(
        &arena, phasor_ok(&arena, "%s bench long --seq-len 8 --dim 16 --steps 2 --device cpu --json",
                          on(2, program)));
    assert_near(number_at(bench, "ranks"), 2, 0);
    assert_near(number_at(bench, "tokens_per_s") * number_at(bench, "step_s"), 2 * 8, 1e-3);
}

static void a_study_spreads_over_the_ranks(UNUSED void **state) {
    Outcome study =
        phasor_ok(&arena, "%s compare " SMALL "--pos rope,none --seeds 1 --steps 2 --problems 1 --out study",
                  on(2, program));
    assert_contains(study.err, "2 runs to train, 2 at a time");
    assert_int_equal(occurrences(study.out, "Report:"), 1);
    assert_int_equal(occurrences(study.err, "validation loss"), 2);
}

int main(int count, char **words) {
    if (count > 1) cmocka_set_test_filter(words[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(muon_and_tape_match_one_rank),
        cmocka_unit_test(adamw_and_a_tied_head_match_on_three),
        cmocka_unit_test(a_vit_matches_one_rank),
        cmocka_unit_test(lanes_and_slices_match_one_rank),
        cmocka_unit_test(emulated_gpus_match_one_cpu),
        cmocka_unit_test(a_dying_rank_leaves_a_checkpoint_for_one),
        cmocka_unit_test(one_ranks_checkpoint_resumes_on_two),
        cmocka_unit_test(a_signal_to_any_rank_saves_and_the_run_repeats),
        cmocka_unit_test(faults_are_reported_once),
        cmocka_unit_test(copies_refuse_to_run_without_the_module),
        cmocka_unit_test(timed_runs_and_bench_agree),
        cmocka_unit_test(a_study_spreads_over_the_ranks),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
