// What a long run meets: a second process, data that changes or moves, and output that nobody reads.
#include "base/lock.h"
#include "commands.h"
#include "folders.h"
#include "image_files.h"

#include <fcntl.h>
#include <glob.h>
#include <pty.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define TINY "--dim 8 --layers 1 --heads 2 --batch-size 2 --threads 1 "
#define TEXT "--tokenizer bytes --seq-len 8 "
#define TRAIN "train --data text.txt " TEXT TINY
#define STUDY "compare --task addition --max-digits 1 --pos rope --seeds 1 --problems 1 " TINY

static int set_up(UNUSED void **state) {
    enter_scratch_folder(&arena);
    const char *rows = "";
    for (int i = 0; i < 40; i++)
        rows = arena_format(&arena, "%s{\"input\": \"%d\", \"output\": \"%d\"}\n", rows, i, i % 7);
    scratch_text(&arena, ".", "text.txt", times_table(40));
    scratch_text(&arena, "pairs", "train.jsonl", rows);
    scratch_text(&arena, "pairs", "validation.jsonl", "{\"input\": \"41\", \"output\": \"6\"}\n");
    OK(TRAIN "--steps 2 --out model");
    return 0;
}

static void one_process_writes_a_folder(UNUSED void **state) {
    static const char *const COMMANDS[] = {TRAIN "--steps 2",
                                           TRAIN "--steps 2 --overwrite",
                                           STUDY "--steps 2",
                                           "prepare --data text.txt --tokenizer bytes",
                                           "export model --overwrite",
                                           "report model",
                                           "simulate advection --size 12 --frames 2 --trajectories 1,0,0"};
    SCOPED_ARENA(lock);
    Error error;
    assert_ok(folder_lock(&lock, "held", &error));
    for (int64_t i = 0; i < COUNT(COMMANDS); i++)
        assert_refused(phasor(&arena, "%s --out held", COMMANDS[i]), 1, "another process is writing in held");
    arena_free(&lock);
    assert_false(path_exists("held"));
}

static void of_runs_that_start_together_one_wins(UNUSED void **state) {
    Process processes[4];
    int winner = -1;
    for (int i = 0; i < COUNT(processes); i++)
        processes[i] = phasor_start(&arena, TRAIN "--steps 2 --seed %d --out raced", i);
    for (int i = 0; i < COUNT(processes); i++) {
        Outcome outcome = phasor_wait(&arena, processes[i]);
        if (outcome.status) {
            assert_stopped(outcome, 1,
                           strstr(outcome.err, "another process") ? "raced" : "raced already holds");
            continue;
        }
        assert_int_equal(winner, -1);
        winner = i;
    }
    OK(TRAIN "--steps 2 --seed %d --out alone", winner);
    assert_true(files_equal("raced/model.safetensors", "alone/model.safetensors"));
}

static void flip_bit(const char *path, int64_t from_end) {
    int file = open(path, O_RDWR);
    off_t place = lseek(file, -from_end, SEEK_END);
    uint8_t byte = 0;
    require(pread(file, &byte, 1, place) == 1 && pwrite(file, &(uint8_t){byte ^ 1}, 1, place) == 1,
            "cannot change %s", path);
    close(file);
}

// One bit, in one of many examples, of the training data and of each kind of validation data.
static void any_change_of_the_data_is_noticed(UNUSED void **state) {
    enum { IMAGES = 2000 };
    uint8_t *pixels = NEW(&arena, uint8_t, IMAGES * 16);
    for (int i = 0; i < IMAGES * 16; i++) pixels[i] = i % 3 ? i % 2 : 0;
    for (int test = 0; test < 2; test++) {
        scratch_npy(&arena, "arrays", test ? "test_images.npy" : "train_images.npy",
                    (NpyFile){"|u1", "2000, 4, 4", pixels, .size = 16L * IMAGES});
        scratch_npy(&arena, "arrays", test ? "test_labels.npy" : "train_labels.npy",
                    (NpyFile){"|u1", "2000,", pixels, .size = IMAGES});
    }
    for (int i = 0; i < 4; i++)
        scratch_png(&arena, "pictures", arena_format(&arena, "%d/%d.png", i % 2, i), 4, 4, i);
    OK("prepare --data text.txt --tokenizer bytes --out shards");
    OK("simulate advection --size 12 --frames 200 --trajectories 2,2,0 --out fields");
    scratch_text(&arena, ".", "held.txt", file_text(&arena, "text.txt"));
    copy_folder("shards", "held-shards");
    copy_folder("arrays", "held-arrays");
    static const struct {
        const char *options, *files[2];
        int from_end;
    } CASES[] = {
        {TEXT "--data text.txt --val-data held.txt", {"text.txt", "held.txt"}, 2},
        {"--seq-len 8 --data shards --val-data held-shards",
         {"shards/shard_000000.bin", "held-shards/shard_000000.bin"},
         2},
        {"--tokenizer bytes --data pairs", {"pairs/train.jsonl", "pairs/validation.jsonl"}, 4},
        {"--model vit --patch 2 --data arrays", {"arrays/train_images.npy", "arrays/test_images.npy"}, 1},
        {"--model vit --patch 2 --data pictures --val-data held-arrays",
         {"pictures/1/3.png", "held-arrays/test_images.npy"},
         1},
        {"--model vit --patch 2 --data fields", {"fields/train.npy", "fields/validation.npy"}, 4},
    };
    for (int64_t i = 0; i < COUNT(CASES); i++) {
        OK("train %s " TINY "--steps 1 --out changing --overwrite", CASES[i].options);
        for (int part = 0; part < 2; part++) {
            const char *file = CASES[i].files[part];
            bool picture = path_has_ending(file, ".png");
            picture ? (void)scratch_png(&arena, ".", file, 4, 4, 4) : flip_bit(file, CASES[i].from_end);
            assert_stopped(phasor(&arena, "train --resume changing"), 1,
                           "data has changed since changing began");
            picture ? (void)scratch_png(&arena, ".", file, 4, 4, 3) : flip_bit(file, CASES[i].from_end);
        }
        OK("train --resume changing");
    }
}

// A probe has no data that would show it.
static void a_change_of_the_tokenizer_is_noticed(UNUSED void **state) {
    OK("train --task passkey --seq-len 200 " TINY "--steps 1 --out probe");
    assert_refused(phasor(&arena, "tokenizer train --data text.txt --out probe --overwrite"), 1,
                   "holds a run");
    OK("tokenizer train --data text.txt --vocab-size 300 --out pieces");
    copy_folder("pieces", "probe");
    assert_stopped(phasor(&arena, "train --resume probe"), 1,
                   "the tokenizer in the run's folder has changed");
}

static void a_run_follows_its_data(UNUSED void **state) {
    scratch_text(&arena, "here", "text.txt", file_text(&arena, "text.txt"));
    OK("tokenizer train --data text.txt --vocab-size 300 --out here/pieces");
#define IN_FOLDER                                                                                            \
    "train --data %s/text.txt --tokenizer %s/pieces --seq-len 8 " TINY "--steps 2 --resume %s/run"
    OK(IN_FOLDER, "here", "here", "here");
    assert_int_equal(rename("here", "there"), 0);
    assert_refused(phasor(&arena, "train --resume there/run"), 1,
                   "if it has moved, give its path with --data");
    assert_stopped(phasor(&arena, "train --resume there/run --data pairs/train.jsonl"), 1, "has changed");
    OK(IN_FOLDER, "there", "there", "there");
    OK("train --resume there/run");
    assert_refused(phasor(&arena, "train --resume there/run --tokenizer model"), 2, "was saved as");
}

static void nobody_need_read_the_output(UNUSED void **state) {
    int ends[2];
    assert_true(pipe(ends) == 0 && close(ends[0]) == 0 && dup2(ends[1], 9) == 9);
    for (int ignored = 0; ignored < 2; ignored++) {
        signal(SIGPIPE, ignored ? SIG_IGN : SIG_DFL);
        // A filter ends at once.
        Outcome outcome = phasor(&arena, "generate model --max-tokens 1000000 >&9");
        assert_int_equal(outcome.status, 128 + SIGPIPE);
        assert_string_equal(outcome.err, "");
        assert_null(strstr(OK(TRAIN "--steps 2 --out unread-%d >&9", ignored).err, "phasor:"));
        assert_true(files_equal(arena_format(&arena, "unread-%d/model.safetensors", ignored),
                                "model/model.safetensors"));
    }
    signal(SIGPIPE, SIG_DFL);
    OK(TRAIN "--steps 2 --out unread-notes 2>&9");
    OK("prepare --data text.txt --vocab-size 300 --out unread-shards >&9 2>&9");
    OK(STUDY "--steps 2 --out unread-study >&9 2>&9");
    assert_true(path_exists("unread-shards/shards.json") && path_exists("unread-study/report.html"));
    close(ends[1]);
    close(9);
}

static void messages_stay_out_of_the_files_of_a_run(UNUSED void **state) {
    assert_int_equal(phasor(&arena, TRAIN "--steps 2 --eval-every 1 --out closed <&- >&- 2>&-").status, 1);
    assert_true(files_equal("closed/model.safetensors", "model/model.safetensors"));
    assert_null(strstr(file_text(&arena, "closed/metrics.jsonl"), "validation loss"));
}

static bool any_file_is(const char *pattern) {
    glob_t found = {0};
    bool any = glob(pattern, 0, NULL, &found) == 0;
    globfree(&found);
    return any;
}

static void a_terminal_that_hangs_up_loses_no_step(UNUSED void **state) {
    static const char *const CASES[][2] = {{TRAIN "--steps 1e9 --out hung", "hung"},
                                           {STUDY "--steps 1e9 --out hung-study", "hung-study/runs/*/*/*"}};
    signal(SIGHUP, SIG_DFL); // as it is without nohup
    for (int64_t i = 0; i < COUNT(CASES); i++) {
        int terminal, status;
        const char *line = arena_format(&arena, "exec \"$PHASOR\" %s", CASES[i][0]);
        pid_t id = forkpty(&terminal, NULL, NULL, NULL);
        if (id < 0) skip(); // a bare chroot has no terminals
        if (id == 0) _exit(execlp("sh", "sh", "-c", line, (char *)NULL));
        for (int waits = 0; waits < 60000 && !any_file_is(path_join(&arena, CASES[i][1], "config.json"));
             waits++)
            usleep(1000);
        close(terminal);
        assert_int_equal(waitpid(id, &status, 0), id);
        assert_true(WIFEXITED(status) && WEXITSTATUS(status) == 128 + SIGHUP);
        assert_true(any_file_is(path_join(&arena, CASES[i][1], "model.safetensors")));
    }
    int64_t steps = 0;
    for (const char *c = file_text(&arena, "hung/metrics.jsonl"); *c; c++) steps += *c == '\n';
    assert_true(path_exists(arena_format(&arena, "hung/optimizer-%ld.safetensors", (long)steps)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_process_writes_a_folder),
        cmocka_unit_test(of_runs_that_start_together_one_wins),
        cmocka_unit_test(any_change_of_the_data_is_noticed),
        cmocka_unit_test(a_change_of_the_tokenizer_is_noticed),
        cmocka_unit_test(a_run_follows_its_data),
        cmocka_unit_test(nobody_need_read_the_output),
        cmocka_unit_test(messages_stay_out_of_the_files_of_a_run),
        cmocka_unit_test(a_terminal_that_hangs_up_loses_no_step),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
