// What a study can measure, and how large it may be.
#pragma once

#define MEASURE_NAMES "auto|addition|passkey|perplexity|scrolls|accuracy"
typedef enum {
    MEASURE_AUTO,
    MEASURE_ADDITION,
    MEASURE_PASSKEY,
    MEASURE_PERPLEXITY,
    MEASURE_SCROLLS,
    MEASURE_ACCURACY
} Measure;

enum { MAX_DOMAINS = 32, MAX_ARMS = 32, MAX_SEEDS = 100, MAX_RATES = 32, MAX_POINTS = 32 };
