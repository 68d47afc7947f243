// A run's life as users see it: repeated commands, divergence, signals, kills and resuming.
#include "base/safetensors.h"
#include "commands.h"
#include "sample_data.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static int set_up(UNUSED void **state) {
    enter_scratch_folder(&arena);
    scratch_text(&arena, ".", "text.txt", times_table(200));
    write_images(&arena, "images", 2);
    return 0;
}

static void runs_are_not_lost(UNUSED void **state) {
    scratch_text(&arena, ".", "changing.txt", times_table(50));
    write_images(&arena, "changing", 2);
    const char *commands[] = {"--data changing.txt --tokenizer bytes --seq-len 16",
                              "--model vit --data changing"};
    for (int i = 0; i < 2; i++) {
        OK("train %s " TINY "--steps 2 --out kept --overwrite", commands[i]);
        copy_start(&arena, ".", "before", "kept/model.safetensors", INT64_MAX);
        assert_refused(phasor(&arena, "train %s " TINY "--steps 2 --out kept", commands[i]), 1,
                       "--overwrite");
        assert_stopped(phasor(&arena, "train %s --pos rop --out kept --overwrite", commands[i]), 2,
                       "unknown encoding");
        assert_refused(phasor(&arena, "train --resume kept --dim 32"), 2, "--dim");
        assert_contains(OK("train --resume kept").out, "already finished");
        i ? scratch_png(&arena, "changing", "a/0.png", 8, 4, 200)
          : scratch_text(&arena, ".", "changing.txt", times_table(51));
        assert_stopped(phasor(&arena, "train --resume kept"), 1, "has changed");
        assert_true(files_equal("before", "kept/model.safetensors"));
    }
}

static void a_whole_command_may_be_repeated(UNUSED void **state) {
    for (int i = 0; i < 2; i++)
        OK("train " IMAGES TINY "--val-data images --val-fraction 0.2 --steps 2 --out again --resume again");
    assert_int_equal(unlink("again/optimizer-2.safetensors"), 0);
    assert_stopped(phasor(&arena, "train --resume again"), 1, "--init");
}

static void validation_does_not_disturb_training(UNUSED void **state) {
    for (int every = 0; every <= 2; every += 2)
        OK("train " TEXT TINY "--pos random-rope+abacus --dropout 0.1 --val-fraction 0.001 --steps 9 "
           "--eval-every %d --out every-%d",
           every, every);
    assert_contains(file_text(&arena, "every-2/metrics.jsonl"), "{\"step\": 4, \"val_loss\"");
    assert_true(files_equal("every-0/model.safetensors", "every-2/model.safetensors"));
}

static void divergence_keeps_the_last_good_checkpoint(UNUSED void **state) {
    Outcome outcome =
        phasor(&arena, "train " TEXT TINY "--lr 1e3 --warmup 1 --steps 200 --save-every 1 --out wild");
    assert_contains(outcome.err, "is kept in wild");
    assert_stopped(outcome, 1, "lower --lr");
    OK("eval perplexity wild --data text.txt");
}

static int64_t logged_lines(const char *folder) {
    SCOPED_ARENA(scratch);
    FILE *file = fopen(path_join(&scratch, folder, "metrics.jsonl"), "r");
    int64_t lines = 0;
    for (int c; file && (c = getc(file)) != EOF;) lines += c == '\n';
    if (file) fclose(file);
    return lines;
}

// Returns early if the process ends.
static void wait_for_lines(Process process, const char *folder, int64_t lines) {
    for (siginfo_t end = {0}; logged_lines(folder) < lines && !end.si_pid; usleep(200))
        waitid(P_PID, process.id, &end, WEXITED | WNOHANG | WNOWAIT);
}

static void signals_save(UNUSED void **state) {
    double saved = 0;
    const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    signal(SIGHUP, SIG_DFL); // as it is without nohup
    for (int i = 0; i < COUNT(numbers); i++) {
        int number = numbers[i];
        Process process = phasor_start(&arena, "train %s --eval-every 0 --json",
                                       i ? "--resume endless" : ADDITION TINY "--steps 1e6 --out endless");
        wait_for_lines(process, "endless", (int64_t)saved + 3);
        Outcome second = phasor(&arena, "train --resume endless");
        kill(process.id, number);
        Outcome outcome = phasor_wait(&arena, process);
        assert_refused(second, 1, "another process");
        assert_int_equal(outcome.status, 128 + number);
        assert_contains(outcome.err, i ? "--resume endless --eval-every 0\n"
                                       : "--resume endless --eval-every 0 --threads 1\n");
        assert_true(number_at(outcome_json(&arena, outcome), "steps") >= saved + 3);
        saved = number_at(outcome_json(&arena, outcome), "steps");
        assert_int_equal(logged_lines("endless"), saved);
        Error error;
        Safetensors file = {0};
        assert_ok(safetensors_read(&file, &arena, "endless/model.safetensors", &error));
        assert_near(strtod(text_at(file.metadata, "step"), NULL), saved, 0);
    }
}

// With a save at every step, most kills land inside one. The first two land in the start-up.
static void killed_runs_resume_exactly(UNUSED void **state) {
    const char *commands[] = {TEXT TINY "--pos tape --dropout 0.1",
                              ADDITION TINY "--pos rope+abacus --optimizer adamw",
                              IMAGES TINY "--pos mixed --crop 1 --mixup 1 --drop-path 0.2"};
    for (int i = 0; i < COUNT(commands); i++) {
        const char *whole = arena_format(&arena, "whole-%d", i),
                   *killed = arena_format(&arena, "killed-%d", i);
        OK("train %s --steps 150 --out %s", commands[i], whole);
        int kills = 0;
        for (int round = 0; round < 8; round++) {
            Process process =
                phasor_start(&arena, "train %s --steps 150 --save-every 1 --resume %s", commands[i], killed);
            if (round > 1) wait_for_lines(process, killed, logged_lines(killed) + round);
            usleep(round == 1 ? 4000 * (1 + i) : 130 * round);
            kill(process.id, SIGKILL);
            Outcome outcome = phasor_wait(&arena, process);
            require(outcome.status == 0 || outcome.status == 128 + SIGKILL, "%s", outcome.err);
            kills += outcome.status && logged_lines(killed);
        }
        assert_true(kills > 0);
        OK("train --resume %s", killed);
        assert_true(files_equal(path_join(&arena, whole, "model.safetensors"),
                                path_join(&arena, killed, "model.safetensors")));
        assert_int_equal(logged_lines(killed), logged_lines(whole));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(runs_are_not_lost),
        cmocka_unit_test(a_whole_command_may_be_repeated),
        cmocka_unit_test(validation_does_not_disturb_training),
        cmocka_unit_test(divergence_keeps_the_last_good_checkpoint),
        cmocka_unit_test(signals_save),
        cmocka_unit_test(killed_runs_resume_exactly),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
