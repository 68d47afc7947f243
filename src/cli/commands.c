// The table of commands.
#include "cli/commands.h"

#include <string.h>

const Entry COMMANDS[] = {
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

const int64_t COMMAND_COUNT = COUNT(COMMANDS);

int entry_words(const Entry *entry) { return strchr(entry->name, ' ') ? 2 : 1; }

const Entry *entry_named(int count, char *const *words) {
    for (const Entry *entry = COMMANDS; entry < COMMANDS + COMMAND_COUNT; entry++) {
        size_t first = strcspn(entry->name, " ");
        if (count >= entry_words(entry) && strlen(words[0]) == first &&
            strncmp(entry->name, words[0], first) == 0 &&
            (!entry->name[first] || strcmp(entry->name + first + 1, words[1]) == 0))
            return entry;
    }
    return NULL;
}

const char *entry_within(const Entry *entry, const char *group) {
    size_t length = strlen(group);
    return strncmp(entry->name, group, length) == 0 && entry->name[length] == ' ' ? entry->name + length + 1
                                                                                  : NULL;
}
