// Exact match, F1 and ROUGE of a prediction against a reference, as SCROLLS defines them. Text is UTF-8.
#pragma once

#include "base/files.h"

// In lower case, without ASCII punctuation or articles, and with single spaces. A NUL follows it.
Bytes normalize_answer(Arena *arena, Bytes text);

// Each is from 0 to 1.
double exact_match(Bytes prediction, Bytes reference);
double word_f1(Bytes prediction, Bytes reference);

// The F-measures of ROUGE-1, ROUGE-2 and ROUGE-L, without stemming.
void rouge(double scores[3], Bytes prediction, Bytes reference);
