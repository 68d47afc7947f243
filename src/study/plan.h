// What the files that plan and run a study share.
#pragma once

#include "study/study.h"

// commands.c

// Runs commands that the rest of the study depends on, and fails if one does.
bool study_require(const Runner *runner, Children children, Error *error);

double option_number(const json_t *options, const char *key); // which may be written as text

// STUDY/KIND/DOMAIN/NAME-DIGEST
const char *folder_for(const Study *study, const char *kind, const Domain *domain, const char *name,
                       const json_t *options);

json_t *arm_options(const Study *study, const Domain *domain, const Arm *arm);

// Adds what does not belong in a digest.
json_t *ready_to_run(Arena *arena, const Domain *domain, const json_t *options);

// test_data.c

bool domain_find_test_split(Study *study, Domain *domain, const Trial *rehearsal, const Runner *runner,
                            Error *error);
void domain_choose_test_data(Domain *domain, Arena *arena);
