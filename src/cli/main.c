// Finds the command, parses its options, runs it, and turns its error into a line and an exit status.
#include "base/machine.h"
#include "base/options_rows.h"
#include "base/out_of_memory.h"
#include "base/ranks.h"
#include "cli/commands.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "cli/version.h"
#include "position/position.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void print_commands(FILE *stream) {
    fputs("Phasor trains small transformers, with the positional encoding as one switch.\n\nUsage: phasor "
          "COMMAND [options]\n\n",
          stream);
    for (const Entry *entry = COMMANDS; entry < COMMANDS + COMMAND_COUNT; entry++)
        fprintf(stream, "  %-18s%s\n", entry->name, entry->summary);
    fputs("\n`phasor COMMAND --help` lists its options.\n", stream);
}

static bool is_help(const char *word) { return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0; }

static void print_encoding_names(Arena *arena) {
    const char *names = "";
    for (int64_t i = 0; i < ENCODING_COUNT; i++)
        names = arena_format(arena, "%s %s", names, ENCODINGS[i]->name);
    printf("\nEncodings:\n ");
    print_wrapped(stdout, names, 1, 2);
    putchar('\n');
}

static void print_help(const Entry *entry, const Options *options) {
    printf("%s.\n\nUsage: phasor %s%s\n", entry->summary, entry->name, options_usage(options));
    options_print_help(options, stdout);
    if (option_find(options, "pos")) print_encoding_names(options->arena);
}

// Finds the model and opens the back end, for the commands that need them.
static bool set_up(const Entry *entry, Command *command, Error *error) {
    Settings *settings = command->settings;
    if (entry->bit & WRITES) outlive_readers();
    settings->backend.gpu = ranks.local;
    if (ranks.count > 1 && !(entry->bit & (TRAIN | COMPARE | BENCH)))
        return FAIL_USAGE(error, "only train, compare and bench use several ranks; run %s as one process",
                          entry->name);
    if (entry->bit & LOADS && !settings->model && !settings->predictions)
        return FAIL_USAGE(error, "name the model: phasor %s MODEL%s", entry->name,
                          entry->bit == SCROLLS ? "; or score a file with --predictions" : "");
    if (settings->model && !(settings->model = find_model(command, settings->model, error))) return false;
    if (entry->bit & (SYMMETRY | INSPECT) && !settings->backend.precision)
        settings->backend.precision = PRECISION_FP32; // bf16's noise hides the defects
    if (entry->bit & (EXPORT | INSPECT)) settings->backend.device = DEVICE_CPU; // they read the host's memory
    if (!(entry->bit & (LOADS | BENCH))) return true;
    command->backend = backend_open(command->arena, &settings->backend, error);
    return command->backend;
}

static bool run(const Entry *entry, Command *command, int count, char **words, Error *error) {
    *command->options = options_open(command->arena, OPTIONS, OPTION_COUNT, entry->bit, command->settings);
    if (options_parse(command->options, count, words, error))
        return set_up(entry, command, error) && entry->run(command, error);
    // Only now, since "--help" may also be an option's value.
    for (int i = 0; i < count; i++) {
        if (!is_help(words[i])) continue;
        print_help(entry, command->options);
        return true;
    }
    return false;
}

static bool refuse_command(Arena *arena, int count, char **words, Error *error) {
    Strings names = {0};
    const char *members = "";
    for (const Entry *entry = COMMANDS; entry < COMMANDS + COMMAND_COUNT; entry++) {
        const char *member = entry_within(entry, words[0]);
        if (member) members = arena_format(arena, "%s%s%s", members, *members ? ", " : "", member);
        PUSH(arena, names, entry->name);
    }
    if (*members) {
        const char *pair = arena_format(arena, "%s %s", words[0], count > 1 ? words[1] : "");
        return FAIL_USAGE(error, "%s is followed by one of %s%s", words[0], members,
                          suggest_nearest(arena, pair, "", names));
    }
    return FAIL_USAGE(error, "unknown command '%.40s' (`phasor --help` lists them)%s", words[0],
                      suggest_nearest(arena, words[0], "", names));
}

static bool dispatch(Command *command, int count, char **words, Error *error) {
    const Entry *entry = entry_named(count, words);
    if (entry) return run(entry, command, count - entry_words(entry), words + entry_words(entry), error);
    if (strcmp(words[0], "--version") == 0)
        puts("phasor " PHASOR_VERSION);
    else if (strcmp(words[0], "--manual") == 0)
        print_manual(command->arena);
    else if (strcmp(words[0], "--complete") == 0)
        print_completions(command->arena, count - 1, words + 1);
    else if (is_help(words[count - 1]) || strcmp(words[0], "help") == 0)
        print_commands(stdout);
    else
        return refuse_command(command->arena, count, words, error);
    return true;
}

static void report_fatal(const char *message) {
    complain(message);
    if (ranks.mpi) ranks.mpi->leave(1);
    _exit(1);
}

int main(int count, char **words) {
    if (count < 2) {
        print_commands(stderr);
        return 2;
    }
    on_fatal = report_fatal;
    guard_allocations();
    reset_streams_and_signals();
    SCOPED_ARENA(arena);
    Command command = {
        .arena = &arena, .settings = &(Settings){0}, .options = &(Options){0}, .started = seconds_now()};
    Error error = {0};
    bool ok = ranks_join(&error);
    if (ranks.rank && !freopen("/dev/null", "w", stdout)) error_fatal("cannot open /dev/null");
    ok = ok && dispatch(&command, count - 1, words + 1, &error) && finish_output(&error);
    int status = !ok ? 1 + error.usage : command.stopped_by ? 128 + command.stopped_by : 0;
    int first_failed = ranks.mpi ? ranks.mpi->meet_at_end(!ok) : 0;
    if (!ok && first_failed == ranks.rank) complain(error.message);
    if (ranks.mpi) ranks.mpi->leave(status);
    return status;
}
