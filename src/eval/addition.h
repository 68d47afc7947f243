// Exact match on addition, for each pair of operand lengths.
#pragma once

#include "llm/llm.h"

typedef struct {
    int64_t max_digits, trained_digits, problems; // problems: in each cell
    uint64_t seed;
} AdditionTest;

typedef struct {
    double *grid;                  // [max_digits, max_digits]: by the first operand, then the second
    double in_range, out_of_range; // means over cells; NAN if there are none
} AdditionScores;

bool eval_addition(AdditionScores *scores, Arena *arena, Llm *llm, const AdditionTest *test, Error *error);
