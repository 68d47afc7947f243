// A training step: a batch from a source, its gradients, and the optimiser's update. Ranks each take a
// run of the batch's examples.
#pragma once

#include "nn/source.h"
#include "train/exchange.h"

#define SCHEDULE_NAMES "linear|cosine|constant"
typedef enum { SCHEDULE_LINEAR, SCHEDULE_COSINE, SCHEDULE_CONSTANT } Schedule;

typedef struct {
    OptimizerConfig optimizer;
    int64_t steps, batch_size, seed;
    double rate, clip;
    Schedule schedule;
    bool recompute;
    double warmup, decay; // shares of the steps, at their start and end
} Recipe;

double recipe_rate(const Recipe *recipe, int64_t step);

typedef struct {
    Recipe recipe;
    Model *model;
    const Source *source;
    Session session;
    Optimizer optimizer;
    Exchange *exchange; // NULL without a launcher
    Batch *next;        // a GPU is sent the next step's batch while it works on this one
    int64_t next_step;  // whose batch that is, or -1
    int64_t *numbers;   // of the batch's examples
    int64_t step;       // updates so far

    // Of the last batch, over all ranks.
    int64_t tokens;
    double loss, state_size;

    double update_seconds; // in all,
    int64_t first_timed;   // from this step on
} Trainer;

// Fails if training would not fit in memory. Allocates little.
Trainer *trainer_plan(Arena *arena, Model *model, const Source *source, const Recipe *recipe, Error *error);
double trainer_bytes(const Trainer *trainer);
bool trainer_allocate(Trainer *trainer, Error *error); // once the weights have their values

// Fails if the loss or a gradient is not finite.
bool trainer_gradients(Trainer *trainer, Error *error);
void trainer_update(Trainer *trainer);

// The median seconds of real steps, after the first: at least `steps` of them, and for at least `seconds`.
double trainer_time(Trainer *trainer, int64_t steps, double seconds, Error *error);
