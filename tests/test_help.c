// The help, the manual page and the shells' completion, which all come from the same tables.
#include "commands.h"
#include "position/position.h"

static const char *in_roff(const char *text, size_t length) {
    const char *escaped = "";
    for (size_t i = 0; i < length; i++)
        escaped = arena_format(&arena, "%s%s%c", escaped, text[i] == '-' ? "\\" : "", text[i]);
    return escaped;
}

static void all_three_know_every_option_of_train(UNUSED void **state) {
    const char *help = OK("train --help").out, *manual = OK("--manual").out;
    int count = 0;
    for (const char *line = OK("--complete train --").out; *line; line = strchr(line, '\n') + 1) {
        int length = (int)strcspn(line, "\n");
        if (strncmp(line, "--help\n", 7) == 0) continue;
        assert_contains(help, arena_format(&arena, "\n  %.*s", length, line));
        assert_contains(manual, arena_format(&arena, "\n.B \\&%s", in_roff(line, length)));
        count++;
    }
    for (const char *line = help; (line = strstr(line, "\n  --")); line++) count--;
    assert_int_equal(count, 0);
}

static void all_three_know_every_encoding(UNUSED void **state) {
    const char *help = strstr(OK("compare --help").out, "Encodings:"),
               *manual = strstr(OK("--manual").out, ".SH ENCODINGS"),
               *completions = OK("--complete train --pos ''").out;
    require(help && manual, "no list of encodings");
    for (int64_t i = 0; i < ENCODING_COUNT; i++) {
        const char *name = ENCODINGS[i]->name;
        assert_contains(help, name);
        assert_contains(manual, in_roff(name, strlen(name)));
        assert_contains(completions, name);
    }
}

static void completion_follows_the_place_in_the_line(UNUSED void **state) {
    static const char *const CASES[][2] = {
        {"e", "eval\nencodings\nexport\n"},
        {"--v", "--version\n"},
        {"tokenizer ''", "train\nencode\ndecode\n"},
        {"eval passkey run --tri", "--trials\n"},
        {"generate run --tri", ""},
        {"bench s", "small\n"},
        {"train --optimizer ''", "muon\nadamw\n"},
        {"train --optimizer=m", "--optimizer=muon\n"},
        {"compare --pos rope,tape+y", "rope,tape+yarn\n"},
        {"train --data m", ""},
        {"train --optimizer=muon m", ""},
        {"nonsense --p", ""},
    };
    for (int64_t i = 0; i < COUNT(CASES); i++)
        assert_string_equal(OK("--complete %s", CASES[i][0]).out, CASES[i][1]);
}

static void the_program_names_itself(UNUSED void **state) {
    int major, minor, patch;
    assert_int_equal(sscanf(OK("--version").out, "phasor %d.%d.%d", &major, &minor, &patch), 3);
    assert_contains(OK("--help").out, "eval perplexity");
    assert_contains(phasor(&arena, "%s", "").err, "Usage: phasor COMMAND");
    assert_refused(phasor(&arena, "eval paskey"), 2, "did you mean eval passkey?");
    assert_refused(phasor(&arena, "eval scrolls --data rows.jsonl"), 2, "--predictions");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_three_know_every_option_of_train),
        cmocka_unit_test(all_three_know_every_encoding),
        cmocka_unit_test(completion_follows_the_place_in_the_line),
        cmocka_unit_test(the_program_names_itself),
    };
    return cmocka_run_group_tests(tests, NULL, tear_down);
}
