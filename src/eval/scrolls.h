// SCROLLS (Shaham et al., 2022): its tasks and examples, a model's answers, their score, and their files.
#pragma once

#include "llm/llm.h"
#include "llm/pairs.h"

typedef enum { METRIC_EXACT_MATCH, METRIC_F1, METRIC_ROUGE } Metric;
typedef enum { OPTIONS_NONE, OPTIONS_LETTERED, OPTIONS_LABELS } OptionSet;

typedef struct {
    const char *name;
    int64_t answer_tokens; // the default
    Metric metric;
    OptionSet options;
} ScrollsTask;

enum { SCROLLS_TASK_COUNT = 7 };
enum { MAX_ANSWER_BYTES = 1 << 20 }; // ROUGE-L's time grows with the product of two lengths
extern const ScrollsTask SCROLLS_TASKS[SCROLLS_TASK_COUNT];

// The task whose name comes last in the path, or NULL.
const ScrollsTask *scrolls_task_in(const char *path);

typedef LIST(Bytes) Texts;

// The rows that share an id.
typedef struct {
    const char *id;
    Texts references, options;
    Prompt prompt;
    Bytes prediction, ranked; // `ranked` is the likeliest option; data is NULL until each is known
} Example;

typedef struct {
    const ScrollsTask *task;
    const char *path;
    LIST(Example) examples;
    json_t *places; // of every id in the file: its example, which may be past those kept
    bool labelled;  // it has references
    uint64_t hash;  // of the ids and inputs kept
} ScrollsSet;

// Fills in a set from its task and path. Keeps the first `most` ids, with prompts if there is a format.
bool scrolls_read(ScrollsSet *set, Arena *arena, const PairFormat *format, int64_t most, Error *error);

// scrolls_score.c

// From 0 to 100, to four decimals. Each measure takes an example's best reference.
typedef struct {
    double score;
    double rouge[3]; // whose geometric mean is the score of summaries
} ScrollsScore;

ScrollsScore scrolls_score(const ScrollsSet *set, bool ranked);

// What ignoring the input scores: "chance" or "majority".
double scrolls_baseline(const char **kind, const ScrollsSet *set, uint64_t seed);

// scrolls_predict.c

typedef struct {
    Llm *llm;
    PairFormat format;
    int64_t answer_tokens;
    bool rank_only;
    int64_t scaled_for; // the least length that a scaling is set for
} Answering;

// Decodes greedily, and ranks the options of those that have some.
bool scrolls_predict(Example *examples, int64_t count, Arena *arena, const Answering *answering,
                     Error *error);

// scrolls_files.c

// One JSON object from id to prediction. Missing and extra ids are errors.
bool scrolls_read_predictions(ScrollsSet *set, Arena *arena, const char *path, Error *error);
const char *scrolls_predictions_path(Arena *arena, const char *folder, const ScrollsTask *task,
                                     const char *split);

// Writes the set's predictions, then the submission, from all those of that split in the folder.
bool scrolls_write(const ScrollsSet *set, const char *folder, const char *split, Error *error);

// Answers so far, a line each, after a line that says what made them.
typedef struct {
    const char *path;
    json_t *origin;
    bool overwrite;
    FILE *stream;
    int64_t done; // examples
} Journal;

// Restores the answers in it, and fails if they have another origin.
bool journal_open(Journal *journal, ScrollsSet *set, Arena *arena, Error *error);
bool journal_add(Journal *journal, const ScrollsSet *set, int64_t count, Error *error);
