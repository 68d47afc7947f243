// Kills the program, fills its disk and takes its memory, at each point where it writes or allocates. What
// was saved must survive, and a second try must end as an undisturbed one does.
//
// Each sweep takes a seeded sample of the points. FAULTS=all takes them all, in some minutes. An argument
// picks tests by name.
#include "base/random.h"
#include "base/safetensors.h"
#include "commands.h"
#include "faults/plan.h"
#include "folders.h"
#include "image_files.h"
#include "tokenizer/corpus.h"
#include "train/run.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define TINY "--dim 8 --layers 1 --heads 2 --batch-size 2 --threads 1 "
#define SAVING "--steps 4 --save-every 2 --eval-every 2 "
#define TRAIN "train --data text.txt --seq-len 8 --pos tape " TINY SAVING
#define PREPARE "prepare --data text.txt.gz --threads 1 --out out "

static Plan *plan;

// Each writes the folder `out`, which begins as a copy of `start`, and must end as `whole`.
typedef struct {
    const char *command;
    int sample; // points for each kind of fault
    // Checks what a fault has left, and gives the command that finishes the work; NULL if it is finished.
    const char *(*recover)(Arena *scratch, const char *command);
} Scenario;

static int set_up(UNUSED void **state) {
    enter_scratch_folder(&arena);
    const char *text = times_table(40);
    scratch_text(&arena, ".", "text.txt", text);
    gzFile packed = gzopen("text.txt.gz", "wb");
    assert_true(gzputs(packed, text) > 0 && gzclose(packed) == Z_OK);
    for (int i = 0; i < 6; i++)
        scratch_png(&arena, "images", arena_format(&arena, "%d/%d.png", i % 2, i), 4, 4, 40 * i);

    int file = open("plan", O_RDWR | O_CREAT, 0600);
    assert_int_equal(ftruncate(file, sizeof *plan), 0);
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    assert_true(plan != MAP_FAILED && close(file) == 0);
    // By a link, since LD_PRELOAD cannot hold a path with spaces.
    const char *library =
        path_join(&arena, dirname(arena_format(&arena, "%s", getenv("PHASOR"))), "faults.so");
    assert_true(path_exists(library) && symlink(library, "faults.so") == 0);
    setenv("LD_PRELOAD", "./faults.so", 1);
    setenv("FAULT_PLAN", "plan", 1);
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0", 1);
    return 0;
}

static Outcome run_with(Arena *scratch, Fault fault, int64_t at, const char *command) {
    memset(plan, 0, sizeof *plan);
    plan->fault = fault;
    plan->at = at;
    return phasor(scratch, "%s", command);
}

static void run_undisturbed(const char *command) {
    SCOPED_ARENA(scratch);
    Outcome outcome = run_with(&scratch, FAULT_NONE, 0, command);
    require(outcome.status == 0, "phasor %s: status %d\n%s", command, outcome.status, outcome.err);
}

// Kills the command at the first call that the trace gives as this line.
static void run_until(const char *command, const char *line) {
    SCOPED_ARENA(scratch);
    run_undisturbed(command);
    assert_contains(plan->trace, line);
    int64_t at = plan->calls - occurrences(strstr(plan->trace, line), "\n") + 1;
    remove_folder("out");
    assert_int_equal(run_with(&scratch, FAULT_KILL, at, command).status, 128 + SIGKILL);
}

static Strings files_in(Arena *scratch, const char *folder) {
    Strings files = {0};
    Error error;
    if (path_exists(folder)) assert_ok(folder_walk(&files, scratch, folder, &error));
    return files;
}

static void keep_as(const char *name) {
    remove_folder(name);
    if (path_exists("out")) assert_int_equal(rename("out", name), 0);
}

static bool fits_a_pattern(const char *path, const char *const *patterns) {
    while (*patterns && fnmatch(*patterns, path, 0) != 0) patterns++;
    return *patterns;
}

// The bytes of a file that do not depend on the clock.
static Bytes lasting_part(Arena *scratch, const char *path) {
    static const char *const TIMED[] = {
        "*.log", "*/study/train.json", "*/sizing-*.json", "*/arm-*.json", "*.html", "*-cost.svg", NULL};
    Bytes file;
    Error error;
    assert_ok(file_map(&file, scratch, path, &error));
    if (fits_a_pattern(path, TIMED)) return (Bytes){file.data, 0};
    if (strstr(path, "tfevents")) return (Bytes){NEW(scratch, uint8_t, file.size), file.size};
    if (strstr(path, "optimizer-")) { // its header has the length of the metrics
        int64_t start = 8 + *(const int64_t *)file.data;
        return (Bytes){file.data + start, file.size - start};
    }
    if (!path_has_ending(path, ".jsonl") && !path_has_ending(path, ".csv")) return file;
    char *text = arena_format(scratch, "%s", file_text(scratch, path));
    for (char *time = text; (time = strstr(time, "seconds"));) {
        const char *end = time + strcspn(time, "\n");
        memmove(time, end, strlen(end) + 1);
    }
    return (Bytes){(uint8_t *)text, (int64_t)strlen(text)};
}

// A file in which `out` differs from the folder, or NULL.
static const char *difference(Arena *scratch, const char *folder) {
    Strings ours = files_in(scratch, "out"), theirs = files_in(scratch, folder);
    for (int64_t i = 0; i < max64(ours.count, theirs.count); i++) {
        if (i == ours.count) return theirs.items[i];
        if (i == theirs.count || strcmp(strchr(ours.items[i], '/'), strchr(theirs.items[i], '/')) != 0)
            return ours.items[i];
        Bytes a = lasting_part(scratch, ours.items[i]), b = lasting_part(scratch, theirs.items[i]);
        if (a.size != b.size || memcmp(a.data, b.data, a.size) != 0) return ours.items[i];
    }
    return NULL;
}

static bool says_why(Outcome outcome, Fault fault) {
    if (fault == FAULT_KILL && outcome.status == 128 + SIGKILL) return true;
    const char *line = outcome.err; // the last
    while (occurrences(line, "\n") > 1) line = strchr(line, '\n') + 1;
    if (outcome.status != 1 || strncmp(line, "phasor: ", 8) != 0) return false;
    if (fault == FAULT_KILL) return strstr(line, "ended by a signal"); // of a study's child
    if (fault == FAULT_MEMORY) return strstr(line, "memory") && !strstr(line, "damaged");
    return strstr(line, strerror(ENOSPC)) || strstr(line, strerror(EIO));
}

// Returns whether all went well, so that one sweep shows all of its faults.
static bool survives(const Scenario *s, Fault fault, int64_t at) {
    SCOPED_ARENA(scratch);
    remove_folder("out");
    if (path_exists("start")) copy_folder("start", "out");
    Outcome outcome = run_with(&scratch, fault, at, s->command);
    bool struck = plan->struck || fault == FAULT_SHORT_WRITES,
         clear = outcome.status == 0 || says_why(outcome, fault);
    const char *command = outcome.status ? s->recover(&scratch, s->command) : NULL;
    Outcome again = command ? run_with(&scratch, FAULT_NONE, 0, command) : (Outcome){.err = ""};
    const char *file = difference(&scratch, "whole");
    // An allocation may be passed over: see inject.c.
    if ((struck || fault == FAULT_MEMORY) && clear && !again.status && !file) return true;
    print_error("fault %d at %ld%s in phasor %s: status %d\n%sthen status %d, differing in %s\n%s\n", fault,
                (long)at, struck ? "" : " (not reached)", s->command, outcome.status, outcome.err,
                again.status, file ? file : "nothing", again.err);
    return false;
}

static void sweep(Scenario s) {
    SCOPED_ARENA(scratch);
    remove_folder("out");
    if (path_exists("start")) copy_folder("start", "out");
    assert_int_equal(run_with(&scratch, FAULT_SURVEY, 0, s.command).status, 0);
    const Plan *survey = memcpy(NEW(&scratch, Plan, 1), plan, sizeof *plan);
    if (path_exists("whole")) assert_null(difference(&scratch, "whole"));
    keep_as("whole");
    assert_true(survey->calls > 10 && survey->place_count > 50);

    const char *extent = getenv("FAULTS");
    bool all = extent && strcmp(extent, "all") == 0;
    int64_t failures = !survives(&s, FAULT_SHORT_WRITES, 0);
    for (Fault fault = FAULT_KILL; fault <= FAULT_MEMORY; fault++) {
        int64_t points = fault == FAULT_MEMORY ? survey->place_count : survey->calls;
        for (int64_t i = 0; i < (all ? points : s.sample); i++) {
            int64_t point = all ? i : random_permuted(random_named(fault, s.command), i, points);
            failures += !survives(&s, fault, fault == FAULT_MEMORY ? survey->places[point] : point + 1);
        }
    }
    if (all)
        print_message("%ld calls to the disk; %ld allocations, from %ld places\n", (long)survey->calls,
                      (long)survey->allocations, (long)survey->place_count);
    assert_int_equal(failures, 0);
}

static int start_afresh(UNUSED void **state) {
    remove_folder("out");
    remove_folder("start");
    remove_folder("whole");
    return 0;
}

static int64_t saved_step(Arena *scratch, const char *folder) {
    Safetensors file = {0};
    Error error;
    assert_ok(safetensors_read(&file, scratch, path_join(scratch, folder, "model.safetensors"), &error));
    return strtol(json_string_value(json_member(file.metadata, "step")), NULL, 10);
}

// The folder holds the last checkpoint whose rename was let through, or else the one that it began with.
static const char *recover_run(Arena *scratch, const char *command) {
    int64_t saves = occurrences(plan->trace, "rename model.safetensors\n");
    bool overwrites = strstr(command, "--overwrite"), continues = !overwrites && path_exists("start");
    if (saves || continues) {
        assert_int_equal(saved_step(scratch, "out"), 2 * (saves + continues));
        return "train --resume out --eval-every 2";
    }
    if (overwrites && !strstr(plan->trace, "remove train.json\n"))
        assert_null(difference(scratch, "start"));
    else
        assert_false(run_has_checkpoint("out"));
    return command;
}

static void a_first_checkpoint_with_a_trained_tokenizer(UNUSED void **state) {
    sweep((Scenario){TRAIN "--vocab-size 300 --resume out", 3, recover_run});
}

static void a_later_checkpoint(UNUSED void **state) {
    run_until(TRAIN "--vocab-size 300 --out out", "rename optimizer-4.safetensors\n");
    keep_as("start");
    run_undisturbed(TRAIN "--vocab-size 300 --out out");
    keep_as("whole");
    sweep((Scenario){"train --resume out --eval-every 2", 6, recover_run});
}

static void a_run_of_images_over_a_run_of_text(UNUSED void **state) {
    run_undisturbed(TRAIN "--tokenizer bytes --out out");
    keep_as("start");
    sweep((Scenario){"train --model vit --data images --patch 2 " TINY SAVING "--out out --overwrite", 5,
                     recover_run});
}

// No kill shows this order, but a loss of power would.
static void a_checkpoint_is_synced_before_the_last_one_goes(UNUSED void **state) {
    run_undisturbed(TRAIN "--tokenizer bytes --out out");
    const char *calls = "";
    for (char *rest = plan->trace, *line; (line = strsep(&rest, "\n"));)
        if (strncmp(line, "write ", 6) != 0 || *rest != 'w')
            calls = arena_format(&arena, "%s%s, ", calls, line);
    assert_contains(calls, "sync metrics.jsonl, sync events.out.tfevents.phasor, "
                           "create optimizer-4.safetensors.partial, write optimizer-4.safetensors.partial, "
                           "sync optimizer-4.safetensors.partial, rename optimizer-4.safetensors, sync out, "
                           "create model.safetensors.partial, write model.safetensors.partial, "
                           "sync model.safetensors.partial, rename model.safetensors, sync out, "
                           "remove optimizer-2.safetensors, ");
}

static void a_log_that_fails_for_a_while_stops_nothing(UNUSED void **state) {
    run_undisturbed(TRAIN "--tokenizer bytes --out out");
    int64_t at = plan->calls - occurrences(strstr(plan->trace, "write metrics.jsonl"), "\n") + 1;
    keep_as("whole");
    assert_int_equal(run_with(&arena, FAULT_ONCE, at, TRAIN "--tokenizer bytes --out out").status, 0);
    assert_true(plan->struck);
    assert_null(difference(&arena, "whole"));
}

// Shards are whole, or nothing trains on them.
static const char *recover_shards(Arena *scratch, const char *command) {
    if (path_exists("out/shards.json")) return NULL;
    assert_null(corpus_open(scratch, &(CorpusSource){.paths = {(const char *[]){"out"}, 1, 1}}, &(Error){0}));
    return command;
}

static void shards_with_a_trained_tokenizer(UNUSED void **state) {
    sweep((Scenario){PREPARE "--vocab-size 300 --shard-tokens 200", 3, recover_shards});
}

static void shards_over_an_earlier_set(UNUSED void **state) {
    run_undisturbed(PREPARE "--tokenizer bytes --shard-tokens 300");
    copy_folder("out", "whole");
    assert_refused(run_with(&arena, FAULT_NONE, 0, PREPARE "--tokenizer bytes"), 1, "already holds shards");
    assert_null(difference(&arena, "whole"));
    remove_folder("out");
    run_until(PREPARE "--tokenizer bytes --shard-tokens 100", "rename shard_000004.bin\n");
    keep_as("start");
    sweep((Scenario){PREPARE "--tokenizer bytes --shard-tokens 300", 4, recover_shards});
}

// A folder with weights is one export or the other.
static const char *recover_export(Arena *scratch, const char *command) {
    if (path_exists("out/model.safetensors"))
        assert_true(!difference(scratch, "start") || !difference(scratch, "whole"));
    return command;
}

static void an_export_over_an_earlier_one(UNUSED void **state) {
    run_undisturbed(TRAIN "--tokenizer bytes --out run");
    run_undisturbed("export run --out start");
    sweep((Scenario){"export run --precision bf16 --out out --overwrite", 2, recover_export});
}

static const char *repeat(Arena *scratch, const char *command) { return (void)scratch, command; }

static void a_study(UNUSED void **state) {
    sweep((Scenario){
        "compare --data text.txt --tokenizer bytes --seq-len 8 --lengths 8 --pos rope --seeds 1 " TINY SAVING
        "--out out",
        2, repeat});
}

int main(int count, char **words) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_first_checkpoint_with_a_trained_tokenizer, start_afresh),
        cmocka_unit_test_setup(a_later_checkpoint, start_afresh),
        cmocka_unit_test_setup(a_run_of_images_over_a_run_of_text, start_afresh),
        cmocka_unit_test_setup(a_checkpoint_is_synced_before_the_last_one_goes, start_afresh),
        cmocka_unit_test_setup(a_log_that_fails_for_a_while_stops_nothing, start_afresh),
        cmocka_unit_test_setup(shards_with_a_trained_tokenizer, start_afresh),
        cmocka_unit_test_setup(shards_over_an_earlier_set, start_afresh),
        cmocka_unit_test_setup(an_export_over_an_earlier_one, start_afresh),
        cmocka_unit_test_setup(a_study, start_afresh),
    };
    if (count > 1) cmocka_set_test_filter(words[1]);
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
