// Log-probabilities of given sequences.
#pragma once

#include "llm/llm.h"

typedef struct {
    Ids ids;
    int64_t first_target; // at least 1
    float *logprobs;      // the result: of each id from first_target on
} Scored;

// Neighbouring rows that begin alike compute what they share once.
bool llm_score(Scored *rows, int64_t count, Arena *arena, Llm *llm, Error *error);
