// Private to this folder: what the phases of a study share.
#pragma once

#include "study/families.h"

#define WARN(study, ...) PUSH((study)->arena, (study)->warnings, arena_format((study)->arena, __VA_ARGS__))

// commands.c

// The study's child with this stem, which is added if it is new. `command` is a list of words ended by NULL.
Child *study_child(Study *study, const char *stem, const char *const *command, const json_t *options);
bool study_run(const Runner *runner, Children children, Error *error);
bool study_require(const Runner *runner, Children children, Error *error); // likewise, but fails if one does

const char *file_name_for(Arena *arena, const char *name);

// STUDY/KIND/DOMAIN/NAME-DIGEST
const char *folder_for(const Study *study, const char *kind, const Domain *domain, const char *name,
                       const json_t *options);

json_t *arm_options(const Study *study, const Domain *domain, const Arm *arm);

// Adds what does not belong in a digest.
json_t *ready_to_run(Arena *arena, const Domain *domain, const json_t *options);

// inputs.c

// Adds a hash for each file or folder that the options name.
bool inputs_add(json_t *hashes, const Study *study, const json_t *options, Error *error);

// Fails if what the study's runs have read has changed. The hashes are saved once it has passed its checks.
bool study_check_inputs(Study *study, Error *error);
bool study_save_inputs(const Study *study, Error *error);

// file.c and facts.c

Measure measure_for(const json_t *train);
bool facts_read(Facts *facts, Arena *arena, const char *folder, Error *error);

// What the model turned out to read decides, where its options would suggest text.
Measure measure_by_facts(Measure measure, const Facts *facts);

// test_data.c and points.c

bool domain_find_test_split(Study *study, Domain *domain, const Trial *rehearsal, const Runner *runner,
                            Error *error);
void domain_choose_test_data(Domain *domain, Arena *arena);

// Fails if a SCROLLS test would read the very file that is trained on.
bool domain_check_test_data(const Domain *domain, Error *error);

// From its facts and its options.
bool domain_choose_points(Domain *domain, Arena *arena, Error *error);

// evaluations.c

// Which split of the domain's test data a rollout takes. Its result has "split", unless there is none.
Child *trial_probe_split(const Trial *trial, Study *study, const Domain *domain);

// With `briefly`, they only show that they can run.
void trial_add_tests(Trial *trial, Study *study, const Domain *domain, const Arm *arm, bool briefly);

// results.c and warnings.c

void domain_judge(Domain *domain, Arena *arena, Range range); // adds its verdicts
void domain_add_warnings(Study *study, const Domain *domain);
