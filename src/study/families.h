// Arms of several model families in one domain.
#pragma once

#include "study/study.h"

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
