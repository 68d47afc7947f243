// Finds the command, parses its options, runs it, and turns its error into a line and an exit status.
#include "base/machine.h"
#include "base/out_of_memory.h"
#include "base/ranks.h"
#include "cli/settings.h"
#include "cli/signals.h"
#include "cli/terminal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VERSION "0.1.0"

typedef struct {
    const char *name;
    uint64_t bit;
    bool (*run)(Command *, Error *);
    const char *summary;
} Entry;

static const Entry COMMANDS[] = {
    {"train", TRAIN, command_train, "Train a model of text, images or fields"},
    {"compare", COMPARE, command_compare,
     "Train and test several encodings or models, and say which is better"},
    {"report", REPORT, command_report, "Compare runs that are already trained"},
    {"generate", GENERATE, command_generate, "Continue a prompt"},
    {"score", SCORE, command_score, "Print the log-probability of each token"},
    {"classify", CLASSIFY, command_classify, "Name the class of images"},
    {"eval addition", ADDITION, command_addition, "Measure exact match by operand lengths"},
    {"eval perplexity", PERPLEXITY, command_perplexity, "Measure perplexity by length and position"},
    {"eval passkey", PASSKEY, command_passkey, "Measure retrieval by length and depth"},
    {"eval scrolls", SCROLLS, command_scrolls, "Score a model or predictions on SCROLLS"},
    {"eval accuracy", ACCURACY, command_accuracy, "Measure accuracy on images, at any size"},
    {"eval symmetry", SYMMETRY, command_symmetry, "Measure how shifts and rotations change the output"},
    {"eval rollout", ROLLOUT, command_rollout,
     "Measure a field model's error as it runs on its own predictions"},
    {"inspect", INSPECT, command_inspect, "Show frequencies, attention by distance and TAPE's state"},
    {"encodings", LIST_ENCODINGS, command_encodings, "List the positional encodings"},
    {"export", EXPORT, command_export, "Write a clean Hugging Face folder"},
    {"simulate", SIMULATE, command_simulate, "Generate trajectories of a physical field"},
    {"prepare", PREPARE, command_prepare, "Encode a corpus into token shards"},
    {"tokenizer train", TOKENIZER_TRAIN, command_tokenizer_train, "Train a SentencePiece tokenizer"},
    {"tokenizer encode", ENCODE, command_encode, "Turn text into token ids"},
    {"tokenizer decode", DECODE, command_decode, "Turn token ids into text"},
    {"bench", BENCH, command_bench, "Time a training step"},
};

static void print_commands(FILE *stream) {
    fputs("Phasor trains small transformers, with the positional encoding as one switch.\n\nUsage: phasor "
          "COMMAND [options]\n\n",
          stream);
    for (const Entry *entry = COMMANDS; entry < COMMANDS + COUNT(COMMANDS); entry++)
        fprintf(stream, "  %-18s%s\n", entry->name, entry->summary);
    fputs("\n`phasor COMMAND --help` lists its options.\n", stream);
}

static bool is_help(const char *word) { return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0; }

static bool run(const Entry *entry, Command *command, int count, char **words, Error *error) {
    Settings *settings = command->settings;
    *command->options = options_open(command->arena, OPTIONS, OPTION_COUNT, entry->bit, settings);
    bool parsed = options_parse(command->options, count, words, error);
    for (int i = 0; !parsed && i < count; i++) {
        if (!is_help(words[i])) continue;
        printf("%s.\n\nUsage: phasor %s", entry->summary, entry->name);
        options_print_usage(command->options, stdout);
        putchar('\n');
        options_print_help(command->options, stdout);
        return true;
    }
    if (!parsed) return false;
    if (entry->bit & (TRAIN | COMPARE | REPORT | PREPARE | TOKENIZER_TRAIN | EXPORT | SIMULATE | SCROLLS))
        outlive_readers();
    settings->backend.gpu = ranks.local;
    if (ranks.count > 1 && !(entry->bit & (TRAIN | COMPARE | BENCH)))
        return FAIL_USAGE(error, "only train, compare and bench use several ranks; run %s as one process",
                          entry->name);
    if (entry->bit & LOADS && !settings->model && !settings->predictions)
        return FAIL_USAGE(error, "name the model: phasor %s MODEL", entry->name);
    if (settings->model && !(settings->model = find_model(command, settings->model, error))) return false;
    if (entry->bit & (SYMMETRY | INSPECT) && !settings->backend.precision)
        settings->backend.precision = PRECISION_FP32; // bf16's noise hides the defects
    if (entry->bit & (EXPORT | INSPECT)) settings->backend.device = DEVICE_CPU; // they read the host's memory
    if (entry->bit & (LOADS | BENCH) &&
        !(command->backend = backend_open(command->arena, &settings->backend, error)))
        return false;
    return entry->run(command, error);
}

static bool dispatch(Command *command, int count, char **words, Error *error) {
    const char *pair = arena_format(command->arena, "%s %s", words[0], count > 1 ? words[1] : ""),
               *group = "";
    Strings names = {0};
    for (const Entry *entry = COMMANDS; entry < COMMANDS + COUNT(COMMANDS); entry++) {
        int used = strchr(entry->name, ' ') ? 2 : 1;
        if (strcmp(entry->name, used == 2 ? pair : words[0]) == 0)
            return run(entry, command, count - used, words + used, error);
        PUSH(command->arena, names, entry->name);
        if (strncmp(entry->name, pair, strlen(words[0]) + 1) == 0)
            group = arena_format(command->arena, "%s%s%s", group, *group ? ", " : "",
                                 strchr(entry->name, ' ') + 1);
    }
    if (strcmp(words[0], "--version") == 0) {
        puts("phasor " VERSION);
        return true;
    }
    if (is_help(words[count - 1]) || strcmp(words[0], "help") == 0) {
        print_commands(stdout);
        return true;
    }
    if (*group)
        return FAIL_USAGE(error, "%s is followed by one of %s%s", words[0], group,
                          suggest_nearest(command->arena, pair, "", names));
    return FAIL_USAGE(error, "unknown command '%.40s' (`phasor --help` lists them)%s", words[0],
                      suggest_nearest(command->arena, words[0], "", names));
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
