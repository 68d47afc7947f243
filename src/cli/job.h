// A training job: what `train` and `bench` need from a domain, text or images.
#pragma once

#include "cli/inputs.h"

typedef struct {
    Model *model;
    const Source *train, *validation; // validation may be NULL
} Setup;

typedef struct Job Job;
struct Job {
    Command *command;
    const char *weights_from;           // a checkpoint, --init, or NULL
    bool resuming;                      // from a checkpoint
    uint64_t data_hash, tokenizer_hash; // the first covers the validation data too

    // For choosing what the user has not.
    int64_t batch_size;       // 0 to choose by tokens
    double most_passes;       // over the data, before a longer run only learns it by heart
    double tokens_per_weight; // that a run should see at least

    // A model for the current settings, without values, and its examples.
    bool (*create)(Setup *setup, const Job *job, Arena *arena, Error *error);
    bool (*load)(Model *model, const Job *job, Error *error);
    bool (*describe)(const Model *model, const char *folder, Error *error);
};

// With `synthetic`, the data is noise of the sizes in the settings.
Job *text_job(Job base, bool synthetic, Error *error);
Job *image_job(Job base, bool synthetic, Error *error); // or a field job, if the data or the model says so
Job *field_job(Job base, const VitConfig *config, Error *error);

// Takes the family of the language model that --init names.
bool adopt_text_family(const Command *command, const char *folder, Error *error);

// vit_options.c: what the jobs for images and for fields share.

bool refuse_vit_options(const Command *command, Error *error); // for a language model

// Takes the family of the image model that --init names.
bool adopt_vit_family(const Command *command, const char *folder, Error *error);

// The job's starting model, or a new one of the family. Refuses the options that do not apply to it.
extern const char *const FOREIGN_OPTIONS[]; // that each VitKind refuses
bool open_vit_config(VitConfig *config, const Job *job, Error *error);

Vit *create_vit(Arena *arena, VitConfig config, const Job *job, Error *error); // for the current settings
bool load_vit(Model *model, const Job *job, Error *error);
bool describe_vit(const Model *model, const char *folder, Error *error);

// job.c

// Takes the encoding's options that were given; a model that is adapted keeps its others.
void override_positions(PositionConfig *config, const Command *command);

// Sets what --preset fixes and the user has not.
void apply_preset(const Command *command);

// Fills in the sizes that the user has left open, for about that width unless it was given.
enum { NARROWEST_WIDTH = 64 };
void fill_shape_at(StackConfig *stack, int64_t width);

// Finds what is wrong with a new model's options before any data is read.
bool check_model_options(const Settings *settings, Error *error);

// The seconds that a step takes, measured for about that long; 0 on failure. Spoils the trainer's weights.
double estimate_step(Trainer *trainer, double seconds, Error *error);

// Fills in the sizes, the rate and the steps. Measures the speed if a time budget calls for it.
bool job_choose_sizes(const Job *job, Error *error);

// Plans a trainer, and gives its model starting values if `start` is set.
Trainer *job_trainer(Setup *setup, const Job *job, Arena *arena, bool start, Error *error);
