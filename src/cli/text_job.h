// What the jobs of a language model share: text, generated problems, and input/output rows.
#pragma once

#include "cli/job.h"
#include "llm/probes.h"

typedef struct {
    Job job;
    LlmFolder folder; // if the weights come from one
    const Tokenizer *tokenizer;
    int64_t vocab_size;
    int32_t separator;
    const char *task; // for the model's config, or NULL
    const Source *train, *validation;
} TextJob;

static inline ProbeKind probe_of(Task task) { return (ProbeKind)(task - TASK_PASSKEY); }

// The token that the model's prompts begin with, or -1.
static inline int64_t job_bos(const TextJob *t) {
    return t->job.weights_from ? t->folder.config.bos : t->separator;
}

// A whole number among the options that MODEL was trained with; 0 if it is no run or has no such option.
int64_t trained_option(const Command *command, const char *name);

// generated_job.c

bool open_addition(TextJob *t, Error *error);
bool open_probe(TextJob *t, Error *error);
bool open_noise(TextJob *t);

// pairs_job.c

bool open_pairs(TextJob *t, Error *error);
void note_cuts(const int64_t cuts[3], int64_t room); // from how many prompts have each Cut
