// A study: domains, each with arms, each trained once for each seed. The functions at the end of this file
// take it through its phases, in their order. report.h then presents it.
#pragma once

#include "base/statistics.h"
#include "study/children.h"
#include "study/choices.h"
#include "study/options.h"
#include "vision/data/image.h"

typedef enum { IN_RANGE, BEYOND, RANGES, BELOW = RANGES } Range;

// A number of digits, a length, an image size or a rollout's step at which every model is tested.
typedef struct {
    double x;
    const char *label;
    Range range;
} Point;

// What a run's folder says of its model.
typedef struct {
    const json_t *options;
    const char *data_hash;
    int64_t parameters, reach, patch;
    ImageShape image;
    bool fields, equivariant;
} Facts;

typedef LIST(double) Reals;
typedef struct {
    Reals x, y;
} Curve;

// One arm with one seed.
typedef struct {
    int64_t seed;
    const char *folder, *notes; // of the run; for the study's own files about it
    Child *training;            // arms may share it
    Children tests;             // one for each point within its reach; for addition and rollouts, one in all
    Child *symmetry, *inspection;
    Facts facts;

    // NAN where there is no result.
    double *values, score[RANGES]; // by point; by range
    double *grid;                  // [points, grid_rows]: by the other operand, or by depth
    double seconds;
    Curve loss, validation, by_angle; // the last is the error on turned inputs
} Trial;

typedef struct {
    const char *name;
    json_t *train, *eval;     // its own options
    const char *inapplicable; // why, or NULL
    Child *check;             // its dry run
    Trial *sweep;             // [rates], with the first seed
    double rate;              // the best of them
    LIST(Trial) trials;
} Arm;

typedef struct {
    int64_t arm, against;
} ArmPair;

// A paired test. Its p is corrected for the others of its domain and range.
typedef struct {
    ArmPair pair;
    Range range;
    Summary difference;
    bool identical; // the same model with the same scores, so there is nothing to test
    int sign;       // 1 if the arm is better, -1 if it is worse, 0 if that is not clear
} Verdict;

typedef struct {
    const char *name;
    Measure measure;
    bool measure_given;
    json_t *train, *eval;
    const json_t *asked; // `train` before its budget was fixed
    Reals rates;
    LIST(Arm) arms;
    LIST(ArmPair) pairs; // each arm against the baseline, and then those that the file adds
    int64_t baseline;

    Child *rehearsal, *sizing;
    const char *tokenizer; // the rehearsal's, if it trained one
    double kept;           // the share of its training data that is left after setting some aside to test on
    Facts facts;
    LIST(Point) points;
    Strings grid_rows;
    Reals persistence; // of rollouts, by point
    const char *unit;  // of its values
    bool lower_is_better;
    LIST(Verdict) verdicts;
} Domain;

typedef struct {
    Arena *arena;
    const char *title, *folder;
    int64_t seeds;
    const char *const *refused_options; // by each VitKind, separated by spaces
    LIST(Domain) domains;
    Strings warnings;
    Strings command;   // that makes it again
    Children children; // every command, once
    json_t *stems;     // to places in that list
    json_t *inputs;    // from paths to hashes of their contents
    bool afresh;       // earlier checks were of other data, and nothing has been trained
} Study;

// 1. Making one, from its file (file.c) or of finished runs (existing.c).

// Makes the paths in a study's JSON absolute, starting from this folder.
void study_anchor_paths(json_t *json, const char *folder);
bool study_read(Study *study, const json_t *json, Error *error);

// Appends the folder if it is a run, or else the runs in it.
bool study_find_runs(Strings *runs, Arena *arena, const char *folder, Error *error);

typedef struct {
    Measure measure;
    const json_t *options; // of the evaluation
    int64_t threads;
} Retest;

// Groups finished runs by their data, their options and their seed. They go straight to study_evaluate.
bool study_of_runs(Study *study, Strings runs, const Retest *retest, Error *error);

// 2. Running it: plan.c, training.c and evaluations.c.

typedef struct {
    Pool pool;
    int64_t jobs;   // runs side by side; 0 to choose
    bool read_only; // nothing is run, and what has not been stays waiting
} Runner;

// Tries every command of the study in miniature, and fixes the sizes, steps, batch and rate of each domain.
bool study_plan(Study *study, const Runner *runner, Error *error);

// The training that is still to do.
typedef struct {
    int64_t runs, side_by_side;
    double seconds;
} Estimate;
Estimate study_estimate(Study *study, const Runner *runner);

bool study_train(Study *study, const Runner *runner, Error *error);
bool study_evaluate(Study *study, const Runner *runner, Error *error);

// 3. Reading its results: collect.c and results.c.

bool study_collect(Study *study, Error *error);

double mean_in_range(const Domain *domain, const double *values, Range range); // given one for each point

// Over the arm's seeds.
Summary summary_in_range(const Arm *arm, Range range);
Summary summary_at_point(const Arm *arm, int64_t point);
Summary summary_of_seconds(const Arm *arm);
int64_t arm_parameters(const Arm *arm);

// Whether an earlier arm has the same runs.
bool shares_training(const Domain *domain, const Arm *arm);

// The arm's verdict against the baseline, or NULL.
const Verdict *verdict_of(const Domain *domain, const Arm *arm, Range range);
