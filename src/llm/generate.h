// Generation, with a cache of keys, values and position states.
#pragma once

#include "llm/llm.h"

typedef struct {
    int64_t max_tokens;
    double temperature; // 0 for the likeliest token
    int64_t top_k;      // 0 for all
    double top_p;
    uint64_t seed;
    void (*emit)(void *context, const Ids *ids); // after each new token; may be NULL
    void *context;
} Sampling;

// Appends to each prompt until an EOS, which is left out, or until max_tokens. A prompt's result does not
// depend on the others, except by rounding.
bool llm_generate(Ids *prompts, int64_t count, Arena *arena, Llm *llm, const Sampling *sampling,
                  Error *error);

// -1 if a logit is not finite.
int32_t sample_token(const float *logits, int64_t count, const Sampling *sampling, Random random);
