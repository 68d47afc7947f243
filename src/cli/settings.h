// Everything that the command line can set, and what a command receives.
#pragma once

#include "base/options.h"
#include "llm/generate.h"
#include "study/choices.h"
#include "train/trainer.h"
#include "vision/images.h"
#include "vision/simulate/simulate.h"

enum {
    TRAIN = 1 << 0,
    GENERATE = 1 << 1,
    SCORE = 1 << 2,
    CLASSIFY = 1 << 3,
    ADDITION = 1 << 4,
    PERPLEXITY = 1 << 5,
    ACCURACY = 1 << 6,
    SYMMETRY = 1 << 7,
    PREPARE = 1 << 8,
    TOKENIZER_TRAIN = 1 << 9,
    ENCODE = 1 << 10,
    DECODE = 1 << 11,
    LIST_ENCODINGS = 1 << 12,
    BENCH = 1 << 13,
    PASSKEY = 1 << 14,
    SCROLLS = 1 << 15,
    EXPORT = 1 << 16,
    COMPARE = 1 << 17,
    REPORT = 1 << 18,
    INSPECT = 1 << 19,
    SIMULATE = 1 << 20,
    ROLLOUT = 1 << 21,
    LOADS = GENERATE | SCORE | CLASSIFY | ADDITION | PERPLEXITY | ACCURACY | SYMMETRY | PASSKEY | SCROLLS |
            EXPORT | INSPECT | ROLLOUT,
    WRITES = TRAIN | COMPARE | REPORT | PREPARE | TOKENIZER_TRAIN | EXPORT | SIMULATE | SCROLLS,
};

typedef enum { FAMILY_LLAMA, FAMILY_GPT2, FAMILY_VIT, FAMILY_GROUP_VIT, FAMILY_FRAME_VIT } Family;
typedef enum {
    TASK_NONE,
    TASK_ADDITION,
    TASK_PASSKEY,
    TASK_MULTIKEY,
    TASK_MULTIVALUE,
    TASK_TRACKING,
    TASK_COPY
} Task;
#define WORKLOAD_NAMES "arithmetic|small|long|paper|vit"
typedef enum { PRESET_AUTO, PRESET_TINY, PRESET_SMALL, PRESET_PAPER } Preset;
typedef enum { BLOCK_GELU, BLOCK_SWIGLU } BlockKind;

typedef struct {
    const char *model, *out, *resume, *init, *workload;
    Strings files;
    bool json, overwrite, dry_run, profile;
    BackendConfig backend;

    Task task;
    Strings data, val_data;
    const char *tokenizer, *npy_layout;
    int64_t max_digits, vocab_size, seq_len, shard_tokens, output_tokens, probe_items;
    double val_fraction, train_fraction;
    bool raw_tokens, mask_documents, skip_bad_images;

    Family family;
    Preset preset;
    StackConfig stack;
    PositionConfig position;
    bool tie;
    Tuning tuning;

    const char *image_size;
    int64_t patch;
    Fit fit;
    Pooling pooling;
    BlockKind block;
    double label_smoothing;
    Augmentation augmentation;
    Turning test_rotate;

    const char *channels;
    bool periodic;
    double noise;

    Integers stages;
    int64_t window;
    bool shift_windows;
    GroupConfig group;
    FrameConfig frame;

    Recipe recipe;
    double max_time;
    int64_t save_every, eval_every;

    const char *prompt, *prompt_file, *text, *sizes;
    Sampling sampling;
    Integers lengths;
    int64_t stride, problems, top, max_tokens;
    Task probe;
    const char *depths;
    int64_t trials, examples;
    const char *scrolls_task, *split, *predictions;
    bool rank_only;
    StoredType stored_type;
    double from, to, degrees;

    const char *study, *rates, *models;
    Strings changes, test_data;
    int64_t seeds, jobs, test_digits, rollout_steps;
    Measure measure;

    const char *system;
    Integers trajectories;
    Simulation simulation;
} Settings;

static inline bool on_grids(const Settings *settings) { return settings->family >= FAMILY_VIT; }

extern const Option OPTIONS[];
extern const int64_t OPTION_COUNT;

typedef struct {
    Arena *arena;
    Settings *settings;
    Options *options;
    Backend *backend; // NULL for commands that run no model
    double started;
    int stopped_by; // the signal, if one ended the command early
} Command;

static inline bool given(const Command *command, const char *name) {
    return options_given(command->options, name);
}

// Fails if one of these options, separated by spaces, was given: they do not apply `where`.
bool refuse_options(const Command *command, const char *names, const char *where, Error *error);

// The folder that MODEL names, downloaded first if need be.
const char *find_model(const Command *command, const char *name, Error *error);

bool command_train(Command *command, Error *error);
bool command_bench(Command *command, Error *error);
bool command_generate(Command *command, Error *error);
bool command_score(Command *command, Error *error);
bool command_classify(Command *command, Error *error);
bool command_addition(Command *command, Error *error);
bool command_perplexity(Command *command, Error *error);
bool command_accuracy(Command *command, Error *error);
bool command_symmetry(Command *command, Error *error);
bool command_rollout(Command *command, Error *error);
bool command_passkey(Command *command, Error *error);
bool command_scrolls(Command *command, Error *error);
bool command_simulate(Command *command, Error *error);
bool command_export(Command *command, Error *error);
bool command_prepare(Command *command, Error *error);
bool command_tokenizer_train(Command *command, Error *error);
bool command_encode(Command *command, Error *error);
bool command_decode(Command *command, Error *error);
bool command_compare(Command *command, Error *error);
bool command_report(Command *command, Error *error);
bool command_inspect(Command *command, Error *error);
bool command_encodings(Command *command, Error *error);
