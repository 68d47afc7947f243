// How far a model is from a symmetry: the largest change in any logit, over the largest logit.
#pragma once

#include "llm/llm.h"

#include <math.h>

// NAN where a move does not apply.
typedef struct {
    double shift, shift_along[MAX_AXES]; // all positions move, and the content stays as it is
    double rotation, mirror;             // the worst of the grid's group that keep its shape
    double place_rotation; // the patches trade places by turns about z, but their pixels do not turn
} Defects;

#define NO_DEFECTS ((Defects){NAN, {NAN, NAN, NAN}, NAN, NAN, NAN})

double logit_defect(const float *logits, const float *moved, int64_t count);

// `tokens` holds `sequences` runs of text_symmetry_length tokens.
int64_t text_symmetry_length(const Llm *llm);
bool text_symmetry(Defects *defects, Llm *llm, const int32_t *tokens, int64_t sequences, Error *error);
