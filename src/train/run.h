// A run's folder: train.json, metrics.jsonl, and the checkpoint.
//
// A checkpoint is optimizer-STEP.safetensors and model.safetensors. The second names the step, so its rename
// commits both. Every rank opens, resumes and saves a run, but only rank 0 touches its folder.
#pragma once

#include "train/log_file.h"
#include "train/trainer.h"

enum { RUN_FORMAT_VERSION = 1 };

typedef struct {
    Arena *arena;
    const char *folder;
    LogFile *metrics, *events; // rank 0's
    int64_t saved_step;        // -1 if there is no checkpoint
} Run;

bool run_was_started(const char *folder);
bool run_has_checkpoint(const char *folder);

// The contents of train.json.
json_t *run_record(Arena *arena, const char *folder, Error *error);

// Fails if the folder is a run that a later Phasor wrote. Any other folder passes.
bool run_is_readable(const char *folder, Error *error);

// Fails if a new run would replace anything.
bool run_folder_is_free(const char *folder, Error *error);

// Creates the folder if need be, and locks it until the arena is freed.
Run *run_open(Arena *arena, const char *folder, Error *error);

// For rank 0. Removes any earlier run, and writes the record.
bool run_begin(Run *run, json_t *record, Error *error);

// Takes the step and the optimiser's state from the checkpoint, and cuts the logs back to it. The record is
// written again if it has changed.
bool run_resume(Run *run, Trainer *trainer, const json_t *record, Error *error);

void run_log(Run *run, json_t *line); // takes the reference
bool run_save(Run *run, const Trainer *trainer, Error *error);
