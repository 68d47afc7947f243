// Runs, shards and a study that an earlier Phasor stored still open, give the same numbers, and resume.
#include "commands.h"
#include "folders.h"

#include <unistd.h>

static const char *stored;

static int set_up(UNUSED void **state) {
    stored = path_resolve(&arena, "tests/fixtures/stored/1");
    assert_non_null(stored);
    enter_scratch_folder(&arena);
    return 0;
}

static int copy_stored(UNUSED void **state) {
    return assert_int_equal(chdir(scratch_folder(&arena)), 0), copy_folder(stored, "."), 0;
}

// Other processors round differently. Members that were not recorded may be added.
static bool agrees(json_t *found, json_t *expected) {
    if (json_is_real(expected))
        return json_is_number(found) && fabs(json_number_value(found) - json_real_value(expected)) <=
                                            1e-4 * fabs(json_real_value(expected));
    if (!json_is_object(expected) && !json_is_array(expected)) return json_equal(found, expected);
    bool same = found && json_typeof(found) == json_typeof(expected) &&
                json_array_size(found) == json_array_size(expected);
    const char *key;
    json_t *value;
    size_t i;
    json_object_foreach (expected, key, value) same &= agrees(json_object_get(found, key), value);
    json_array_foreach (expected, i, value) same &= agrees(json_array_get(found, i), value);
    return same;
}

// expected.txt has a command on one line, and its JSON on the next.
static void each_gives_what_was_recorded(UNUSED void **state) {
    int commands = 0;
    for (char *rest = arena_format(&arena, "%s", file_text(&arena, "expected.txt")); *rest; commands++) {
        const char *command = strsep(&rest, "\n"), *expected = strsep(&rest, "\n");
        Outcome outcome = OK("%s --json", command);
        require(agrees(outcome_json(&arena, outcome), json_keep(&arena, json_loads(expected, 0, NULL))),
                "phasor %s gives\n%sand not\n%s", command, outcome.out, expected);
        assert_null(strstr(outcome.err, "run to train"));
    }
    assert_int_equal(commands, 12);
    assert_contains(OK("compare study --seeds 2 --threads 1").err, "1 run to train");
}

static void a_later_version_is_refused_by_name(UNUSED void **state) {
    static const struct {
        const char *file, *commands[8];
    } CASES[] = {
        {"llama/train.json",
         {"train --resume llama --data text.txt", "generate llama", "eval perplexity llama --data text.txt",
          "export llama --out new", "report llama --out new", "train --init llama --data text.txt --out new",
          "compare --init llama --data text.txt --pos rope --steps 1 --out tuned"}},
        {"vit/train.json", {"eval accuracy vit --data images", "classify vit images/images.npy"}},
        {"shards/shards.json",
         {"train --data shards --out new", "train --resume gpt2 --data shards",
          "eval perplexity gpt2 --data shards/shard_000001.bin"}},
        {"study/runs/*/*/*/train.json", {"report study", "compare study"}},
        {"study/study.json",
         {"report study", "compare study", "compare --task addition --pos tape --out study"}},
    };
    for (int64_t i = 0; i < COUNT(CASES); i++) {
        Error error;
        const char *file = only_match(CASES[i].file);
        json_t *json = json_read_object(&arena, file, &error);
        assert_near(number_at(json, "format_version"), 1, 0);
        json_object_set_new(json, "format_version", json_integer(7));
        assert_ok(json_write(file, json, &error));
        const char *words =
            arena_format(&arena, "%s has format version 7, and this Phasor reads version 1", file);
        for (const char *const *command = CASES[i].commands; *command; command++)
            assert_stopped(phasor(&arena, "%s", *command), 1, words);
    }
    assert_false(path_exists("new"));
}

static void an_option_may_not_contradict_init(UNUSED void **state) {
    static const char *const CASES[][2] = {
        {"llama --data text.txt", "model gpt2"}, {"llama --data text.txt", "model vit"},
        {"gpt2 --data text.txt", "model llama"}, {"vit --data images", "model group-vit"},
        {"group-vit --data images", "group p8"}, {"llama --data text.txt", "tokenizer bytes"},
        {"llama --data text.txt", "no-tie"},     {"vit --data images", "patch 2"}};
    for (int64_t i = 0; i < COUNT(CASES); i++)
        assert_refused(phasor(&arena, "train --init %s --%s --steps 1 --out new", CASES[i][0], CASES[i][1]),
                       2, "does not apply with --init");
    OK("train --init gpt2 --data text.txt --batch-size 1 --steps 1 --out new");
    OK("train --init gpt2 --model gpt2 --data text.txt --batch-size 1 --steps 1 --resume new");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(each_gives_what_was_recorded, copy_stored),
        cmocka_unit_test_setup(a_later_version_is_refused_by_name, copy_stored),
        cmocka_unit_test_setup(an_option_may_not_contradict_init, copy_stored),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
