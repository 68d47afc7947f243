// The loss on a text at one window length, in all and by position in the window.
#pragma once

#include "llm/llm.h"
#include "llm/sources.h"

enum { POSITION_BANDS = 25 }; // band b holds the targets that follow more than 2^(b-1) tokens, up to 2^b

typedef struct {
    Tally tally;
    double band_loss[POSITION_BANDS]; // summed
    int64_t band_targets[POSITION_BANDS];
} Perplexity;

// Every token but the first is a target exactly once, whatever the length and the stride.
bool eval_perplexity(Perplexity *result, Llm *llm, const Windows *windows, Error *error);
