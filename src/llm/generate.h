// Generation, with a cache of keys, values and position states.
#pragma once

#include "llm/llm.h"

enum { PREFILL_CHUNK = 1024 }; // tokens of one sequence that are added to the cache at a time

// Of reading prompts, which yields each one's first new token, and of decoding the others.
typedef struct {
    int64_t tokens;
    double seconds;
} Pace;

typedef struct {
    Pace prefill, decoding;
} Paces;

typedef struct {
    int64_t max_tokens;
    double temperature; // 0 for the likeliest token
    int64_t top_k;      // 0 for all
    double top_p;
    uint64_t seed;
    void (*emit)(void *context, const Ids *ids); // after each new token of any prompt; may be NULL
    void *context;
    Paces *paces;       // is added to; may be NULL
    int64_t scaled_for; // if it is more than a text needs, the length that a scaling is set for
} Sampling;

// Appends to each prompt until an EOS, which is left out, or until max_tokens. A prompt's result does not
// depend on the others, except by rounding.
bool llm_generate(Ids *prompts, int64_t count, Arena *arena, Llm *llm, const Sampling *sampling,
                  Error *error);

// -1 if a logit is not finite.
int32_t sample_token(const float *logits, int64_t count, const Sampling *sampling, Random random);
