// The one training loop.
#pragma once

#include "train/run.h"

#include <signal.h>

typedef struct {
    Trainer *trainer;
    Run *run;
    const Source *validation;          // may be NULL
    int64_t validate_every;            // steps; 0 for only at the end
    int64_t save_every;                // steps; 0 for every ten minutes
    const volatile sig_atomic_t *stop; // once a signal sets it on any rank, the loop saves and returns

    // After each step, and with `validation` after each of those.
    void (*report)(void *context, const Trainer *trainer, const json_t *validation);
    void *context;

    // Results.
    int64_t tokens; // trained on in this call,
    double seconds; // in steps that took this long
    int stopped_by; // that signal, or 0
    json_t *final;  // the last validation, in the run's arena
} Loop;

// How many examples the last validation takes, at most.
int64_t final_validation_examples(const Trainer *trainer, const Source *validation);

bool train(Loop *loop, Error *error);
