// What a study can measure, and how large it may be.
#pragma once

#include <stdbool.h>

#define MEASURE_NAMES "auto|addition|passkey|perplexity|scrolls|accuracy|rollout"
typedef enum {
    MEASURE_AUTO,
    MEASURE_ADDITION,
    MEASURE_PASSKEY,
    MEASURE_PERPLEXITY,
    MEASURE_SCROLLS,
    MEASURE_ACCURACY,
    MEASURE_ROLLOUT
} Measure;

static inline bool measures_grids(Measure measure) { return measure >= MEASURE_ACCURACY; }

enum { MAX_DOMAINS = 32, MAX_ARMS = 32, MAX_SEEDS = 100, MAX_RATES = 32, MAX_POINTS = 32 };
