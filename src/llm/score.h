// Log-probabilities of given sequences.
#pragma once

#include "llm/llm.h"

typedef struct {
    Ids ids;
    int64_t first_target; // at least 1
    int64_t scaled_for;   // if it is more than the row's inputs, the length that a scaling is set for
    float *logprobs;      // the result: of each id from first_target on
} Scored;

// Neighbouring rows that begin alike compute what they share once.
bool llm_score(Scored *rows, int64_t count, Arena *arena, Llm *llm, Error *error);
