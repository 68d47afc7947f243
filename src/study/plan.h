// What the checks of a study share with its training.
#pragma once

#include "study/study.h"

double option_number(const json_t *options, const char *key); // which may be written as text

// STUDY/KIND/DOMAIN/NAME-DIGEST
const char *folder_for(const Study *study, const char *kind, const Domain *domain, const char *name,
                       const json_t *options);

json_t *arm_options(const Study *study, const Domain *domain, const Arm *arm);

// Adds what does not belong in a digest.
json_t *ready_to_run(Arena *arena, const Domain *domain, const json_t *options);
