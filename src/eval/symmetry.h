// How far a model is from a symmetry: the largest change in any logit, over the largest logit.
#pragma once

#include "llm/llm.h"
#include "vision/images.h"

// NAN where a move does not apply.
typedef struct {
    double shift, shift_along[MAX_AXES]; // all positions move, and the content stays as it is
    double rotation;                     // the image makes quarter turns; half turns if it is not square
    double place_rotation;               // the patches trade places likewise, but their pixels do not turn
} Defects;

// `tokens` holds `sequences` runs of text_symmetry_length tokens.
int64_t text_symmetry_length(const Llm *llm);
bool text_symmetry(Defects *defects, Llm *llm, const int32_t *tokens, int64_t sequences, Error *error);

// `values` holds `count` images of the model's size.
bool image_symmetry(Defects *defects, Vit *vit, const float *values, int64_t count, Error *error);
