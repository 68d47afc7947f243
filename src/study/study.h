// A study: domains, each with arms, each trained once for each seed. study_read or study_of_runs makes one,
// study_plan to study_evaluate fill it in, and study_collect reads its results.
#pragma once

#include "base/statistics.h"
#include "study/children.h"
#include "study/choices.h"
#include "vision/image.h"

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

// file.c

// Makes the paths in a study's JSON absolute, starting from this folder.
void study_anchor_paths(json_t *json, const char *folder);
bool study_read(Study *study, const json_t *json, Error *error);

// Takes a copy of the first object's members, then of the second's.
json_t *options_merge(Arena *arena, const json_t *first, const json_t *second);
Measure measure_for(const json_t *train);

// families.c

// "vit+learned+rotate" or "group-vit+p8" as an arm's object. Words that are not known here name its encoding.
json_t *arm_from_words(Arena *arena, const char *text);

// A VitKind, or -1 for a language model.
int vit_kind_of(const json_t *options);
int arm_vit_kind(const Domain *domain, const Arm *arm);

// It has another family or group, so the baseline's sizes and rate would not suit it.
bool arm_is_unlike_baseline(const Domain *domain, const Arm *arm);
bool arm_sets_its_width(const Arm *arm);

// Those of the domain's training options that apply to the arm.
json_t *options_for_arm(const Study *study, const Domain *domain, const Arm *arm);

// Gives the arm the sizes at which the model in the folder has nearest to so many parameters.
bool arm_match_parameters(Arm *arm, const char *folder, int64_t wanted, Error *error);

// inputs.c

// Adds a hash for each file or folder that the options name.
bool inputs_add(json_t *hashes, const json_t *options, Error *error);

// Fails if what the study's runs have read has changed. The hashes are saved once it has passed its checks.
bool study_check_inputs(Study *study, Error *error);
bool study_save_inputs(const Study *study, Error *error);

// existing.c

// Appends the folder if it is a run, or else the runs in it.
bool study_find_runs(Strings *runs, Arena *arena, const char *folder, Error *error);

typedef struct {
    Measure measure;
    const json_t *options; // of the evaluation
    int64_t threads;
} Retest;

// Groups finished runs by their data, their options and their seed.
bool study_of_runs(Study *study, Strings runs, const Retest *retest, Error *error);

// plan.c

typedef struct {
    Pool pool;
    int64_t jobs;   // runs side by side; 0 to choose
    bool read_only; // nothing is run, and what has not been stays waiting
} Runner;

// Tries every command of the study in miniature, and fixes the sizes, steps, batch and rate of each domain.
bool study_plan(Study *study, const Runner *runner, Error *error);

// The study's child with this stem, which is added if it is new. `command` is a list of words ended by NULL.
Child *study_child(Study *study, const char *stem, const char *const *command, const json_t *options);
bool study_run(const Runner *runner, Children children, Error *error);
const char *file_name_for(Arena *arena, const char *name);

// training.c

// The training that is still to do.
typedef struct {
    int64_t runs, side_by_side;
    double seconds;
} Estimate;
Estimate study_estimate(Study *study, const Runner *runner);

bool study_train(Study *study, const Runner *runner, Error *error);

// facts.c, test_data.c, points.c and evaluations.c

bool facts_read(Facts *facts, Arena *arena, const char *folder, Error *error);

// What the model turned out to read decides, where its options would suggest text.
Measure measure_by_facts(Measure measure, const Facts *facts);

// Fails if a SCROLLS test would read the very file that is trained on.
bool domain_check_test_data(const Domain *domain, Error *error);

// From its facts and its options.
bool domain_choose_points(Domain *domain, Arena *arena, Error *error);

// Which split of the domain's test data a rollout takes. Its result has "split", unless there is none.
Child *trial_probe_split(const Trial *trial, Study *study, const Domain *domain);

// With `briefly`, they only show that they can run.
void trial_add_tests(Trial *trial, Study *study, const Domain *domain, const Arm *arm, bool briefly);
bool study_evaluate(Study *study, const Runner *runner, Error *error);

// collect.c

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

// warnings.c

void domain_add_warnings(Study *study, const Domain *domain);
