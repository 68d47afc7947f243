// The option table: parsing, errors, presets, saving and help.
#include "base/options_rows.h"
#include "support.h"

#include <math.h>

typedef struct {
    const char *model, *prompt, *out;
    Strings images, data;
    Integers lengths;
    int64_t dim, steps, seed;
    double rate;
    int precision;
    bool tie;
} Settings;

enum { TRAIN = 1, CLASSIFY = 2 };
#define ROW(word, type, field, ...)                                                                          \
    { .name = word, .kind = OPTION_##type, .offset = offsetof(Settings, field), .commands = __VA_ARGS__ }
static const Option TABLE[] = {
    ROW("MODEL", TEXT, model, CLASSIFY, .help = "a run"),
    ROW("IMAGE", TEXTS, images, CLASSIFY, .help = "pictures"),
    {.kind = OPTION_HEADING, .help = "Training"},
    ROW("data", TEXTS, data, TRAIN, "PATH", "text", "input.txt", .saved = true, .path = true),
    ROW("dim", INTEGER, dim, TRAIN, "N", "width", "64", 1, 4096, .saved = true),
    ROW("max-steps", INTEGER, steps, TRAIN, "N", "updates", NULL, 1, INFINITY, .saved = true),
    ROW("seed", INTEGER, seed, TRAIN, "N", "seed", NULL, -INFINITY, INFINITY, .saved = true),
    ROW("lr", REAL, rate, TRAIN, "X", "rate", "0.1", -1, INFINITY, .saved = true),
    ROW("lengths", INTEGERS, lengths, TRAIN, "N,N", "lengths", NULL, 1, 1e6, .saved = true),
    ROW("tie", FLAG, tie, TRAIN, NULL, "share the head", "true", .saved = true),
    ROW("prompt", TEXT, prompt, TRAIN, "TEXT", "the start of a sample"),
    ROW("out", TEXT, out, TRAIN, "DIR", "a folder"),
    {.kind = OPTION_HEADING, .help = "Machine"},
    ROW("precision", CHOICE, precision, TRAIN | CLASSIFY, "auto|fp32|bf16",
        "the type of the operands of matrix products, which auto picks to suit the processor", "auto",
        .saved = true),
};

static Arena arena;
static Settings settings;
static Options options;
static Error error;

static bool parse(uint64_t command, const char *line) {
    settings = (Settings){0};
    options = options_open(&arena, TABLE, COUNT(TABLE), command, &settings);
    Strings words = split_words(&arena, line, " ");
    return options_parse(&options, *line ? (int)words.count : 0, (char *const *)words.items, &error);
}

static void values_are_parsed(UNUSED void **state) {
    assert_ok(parse(TRAIN,
                    "--max_steps=1e6 --lr -.5 --data a - --no-tie --prompt --x --data=c --lengths 8,1e3 "
                    "--seed -9007199254740993 --precision bf16"));
    assert_true(settings.steps == 1000000 && settings.rate == -0.5 && settings.seed == -9007199254740993);
    assert_true(settings.dim == 64 && !settings.tie && settings.precision == 2);
    assert_true(settings.data.count == 3 && settings.lengths.count == 2 && settings.lengths.items[1] == 1000);
    assert_string_equal(settings.prompt, "--x");
    assert_true(options_given(&options, "tie") && !options_given(&options, "dim"));
    assert_ok(parse(CLASSIFY, "run a.png --precision fp32 -1.png -- --b.png"));
    assert_string_equal(settings.model, "run");
    assert_int_equal(settings.images.count, 3);
    assert_string_equal(settings.images.items[2], "--b.png");
    assert_ok(parse(CLASSIFY, ""));
}

static void mistakes_are_explained(UNUSED void **state) {
    static const char *const CASES[][2] = {
        {"--dmi 3", "--dmi is not an option; did you mean --dim?"},
        {"-dim 3", "did you mean --dim?"},
        {"--prec=fp32", "did you mean --precision?"},
        {"--no-dim", "is not an option; see --help"},
        {"--dim 0", "--dim takes a whole number from 1 to 4096, not \"0\""},
        {"--dim 1.5", "a whole number"},
        {"--dim 12k", "a whole number"},
        {"--seed=", "a whole number"},
        {"--max-steps 9223372036854775808", "of at least 1"},
        {"--lr nan", "a finite number"},
        {"--lr 1e999", "a finite number"},
        {"--lengths 8,,9", "comma-separated"},
        {"--precision bf61", "one of auto|fp32|bf16, not \"bf61\"; did you mean bf16?"},
        {"--dim --tie", "--dim needs a value"},
        {"--prompt", "--prompt needs a value"},
        {"--out --tie", "--out needs a value"},
        {"--out -run", "put ./ before a path"},
        {"--tie=maybe", "false|true"},
        {"--tie run", "unexpected argument \"run\""},
    };
    for (int64_t i = 0; i < COUNT(CASES); i++) {
        assert_fails(parse(TRAIN, CASES[i][0]), CASES[i][1]);
        assert_true(error.usage);
    }
    assert_fails(parse(CLASSIFY, "--dim 3"), "--dim belongs to another command");
}

static void presets_yield_to_the_user(UNUSED void **state) {
    assert_ok(parse(TRAIN, "--dim 32"));
    options_preset(&options, "--dim 128 --no-tie --data a b");
    assert_true(settings.dim == 32 && !settings.tie && settings.data.count == 2);
    assert_false(options_given(&options, "tie"));
}

static void saved_options_survive_a_file(UNUSED void **state) {
    const char *folder = scratch_folder(&arena), *file = path_join(&arena, folder, "options.json");
    const char *latin1 = scratch_text(&arena, folder, "caf\xe9.txt", "text");
    assert_ok(parse(
        TRAIN,
        arena_format(&arena, "--lr 0.30000000000000004 --lengths 8,9 --no-tie --prompt p --data %s . bytes",
                     latin1)));
    json_t *saved = options_save(&options);
    assert_true(!json_member(saved, "max-steps") && !json_member(saved, "prompt") &&
                json_member(saved, "seed"));
    assert_ok(json_write(file, saved, &error));
    json_t *loaded = json_read_object(&arena, file, &error);
    assert_ok(parse(TRAIN, "") && options_load(&options, loaded, &error));
    assert_true(json_equal(options_save(&options), saved) && options_given(&options, "lr"));
    assert_true(settings.rate == 0.30000000000000004 && !settings.tie && settings.lengths.count == 2);
    assert_true(path_exists(settings.data.items[0]) && settings.data.items[1][0] == '/');
    assert_string_equal(settings.data.items[2], "bytes");

    assert_ok(parse(TRAIN, arena_format(&arena, "--dim 64 --data %s/./caf\xe9.txt ./ bytes", folder)));
    assert_ok(options_load(&options, loaded, &error));
    assert_ok(parse(TRAIN, "--dim 32"));
    assert_fails(options_load(&options, loaded, &error), "--dim is 32 here, but was saved as 64");
    static const char *const CASES[][2] = {
        {"{\"dim\": 0}", "from 1 to 4096"},
        {"{\"depth\": 1}", "\"depth\" is unknown"},
        {"{\"data\": \"a\"}", "must be a list"},
        {"{\"data\": [null]}", "must be text"},
        {"[]", "not a JSON object"},
    };
    for (int64_t i = 0; i < COUNT(CASES); i++) {
        assert_ok(parse(TRAIN, ""));
        assert_fails(options_load(&options, json_keep(&arena, json_loads(CASES[i][0], 0, NULL)), &error),
                     CASES[i][1]);
        assert_false(error.usage);
    }
}

static void help_shows_only_the_command(UNUSED void **state) {
    char text[1000] = "";
    assert_ok(parse(CLASSIFY, ""));
    FILE *stream = fmemopen(text, sizeof text, "w");
    fprintf(stream, "%s\n", options_usage(&options));
    options_print_help(&options, stream);
    fclose(stream);
    assert_string_equal(text, " MODEL IMAGE... [options]\n"
                              "  MODEL                       a run\n"
                              "  IMAGE...                    pictures\n"
                              "\nMachine:\n"
                              "  --precision auto|fp32|bf16  the type of the operands of matrix products, "
                              "which auto picks to suit\n"
                              "                              the processor (default: auto)\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_parsed),           cmocka_unit_test(mistakes_are_explained),
        cmocka_unit_test(presets_yield_to_the_user),   cmocka_unit_test(saved_options_survive_a_file),
        cmocka_unit_test(help_shows_only_the_command),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failed;
}
