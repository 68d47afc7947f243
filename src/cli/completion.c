// Completes a command line, for the scripts in packaging/ that bash, zsh and fish call.
#include "base/options_rows.h"
#include "cli/commands.h"
#include "position/position.h"

#include <string.h>

// The word being typed. Its first `settled` bytes stay, as "--pos=rope," does.
typedef struct {
    const char *text;
    int settled;
} Word;

static void offer(Word word, const char *candidate) {
    const char *begun = word.text + word.settled;
    if (strncmp(candidate, begun, strlen(begun)) == 0) printf("%.*s%s\n", word.settled, word.text, candidate);
}

static void offer_commands(Arena *arena, Word word) {
    const char *previous = ""; // the commands of a group stand together
    for (int64_t i = 0; i < COMMAND_COUNT; i++) {
        const char *first = split_words(arena, COMMANDS[i].name, " ").items[0];
        if (strcmp(first, previous) != 0) offer(word, first);
        previous = first;
    }
    if (*word.text != '-') return;
    offer(word, "--help");
    offer(word, "--version");
}

static void offer_options(const Options *options, Word word) {
    for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++)
        if (option_applies(options, option) && !option_is_positional(option))
            offer(word, option_label(options->arena, option));
    offer(word, "--help");
}

static void offer_values(Arena *arena, const Option *option, Word word) {
    if (strcmp(option->name, "pos") == 0) {
        for (int i = word.settled; word.text[i]; i++)
            if (strchr(",+", word.text[i])) word.settled = i + 1;
        for (int64_t i = 0; i < ENCODING_COUNT; i++) offer(word, ENCODINGS[i]->name);
    } else if (option->value && strchr(option->value, '|')) {
        Strings choices = split_words(arena, option->value, "|");
        for (int64_t i = 0; i < choices.count; i++) offer(word, choices.items[i]);
    }
}

// The option that "--name" or "--name=..." names, or NULL.
static const Option *named_by(const Options *options, const char *word) {
    if (strncmp(word, "--", 2) != 0) return NULL;
    return option_find(options, split_words(options->arena, word + 2, "=").items[0]);
}

static const Option *first_positional(const Options *options) {
    for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++)
        if (option_applies(options, option) && option_is_positional(option)) return option;
    return NULL;
}

static void offer_arguments(Arena *arena, const Entry *entry, const char *previous, Word word) {
    Options options = options_open(arena, OPTIONS, OPTION_COUNT, entry->bit, NEW(arena, Settings, 1));
    const Option *option = previous && !strchr(previous, '=') ? named_by(&options, previous) : NULL;
    if (*word.text == '-') {
        const char *equals = strchr(word.text, '=');
        if (!equals) offer_options(&options, word);
        option = equals ? named_by(&options, word.text) : NULL;
        word.settled = equals ? (int)(equals + 1 - word.text) : 0;
    } else if (!previous) {
        option = first_positional(&options);
    }
    if (option) offer_values(arena, option, word);
}

void print_completions(Arena *arena, int count, char *const *words) {
    int typed = count - 1;
    Word word = {count ? words[typed] : "", 0};
    const Entry *entry = entry_named(typed, words);
    if (entry) {
        offer_arguments(arena, entry, typed > entry_words(entry) ? words[typed - 1] : NULL, word);
    } else if (typed < 1) {
        offer_commands(arena, word);
    } else if (typed == 1) {
        for (int64_t i = 0; i < COMMAND_COUNT; i++) {
            const char *member = entry_within(&COMMANDS[i], words[0]);
            if (member) offer(word, member);
        }
    }
}
