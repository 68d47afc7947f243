// Exact match on a probe, at one length and several depths.
#pragma once

#include "llm/llm.h"
#include "llm/probes.h"

typedef struct {
    ProbeKind kind;
    int64_t length, items, trials;
    const double *depths;
    int64_t depth_count;
    uint64_t seed;
    void (*observe)(void *context, const Batch *batch); // may be NULL
    void *context;
} PasskeyTest;

// Fails at once if the problems or the model do not suit the length.
bool passkey_check(const Llm *llm, const PasskeyTest *test, Error *error);

// Fills tallies[depth_count].
bool eval_passkey(Tally *tallies, Llm *llm, const PasskeyTest *test, Error *error);
