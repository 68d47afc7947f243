// Generated retrieval problems of an exact length in tokens: facts hidden in filler, a question, its answer.
// The byte tokenizer gets them in a compact notation, and any other in sentences.
#pragma once

#include "nn/source.h"
#include "tokenizer/tokenizer.h"

#define PROBE_NAMES "passkey|multikey|multivalue|tracking|copy"
typedef enum { PROBE_PASSKEY, PROBE_MULTIKEY, PROBE_MULTIVALUE, PROBE_TRACKING, PROBE_COPY } ProbeKind;

typedef struct {
    ProbeKind kind;
    const Tokenizer *tokenizer;
    int64_t bos;    // -1 for none
    int64_t length; // of prompt and answer together
    int64_t items;  // keys, values, variables or tokens to copy; 0 for the kind's default
    double depth;   // the share of the filler that comes before the fact asked for; negative to draw it
    bool varied;    // for training: the length and the items are upper bounds
    Random key;
} Probe;

// The loss is on the answer. Fails, naming the least length, if a problem might not fit.
Source *probe_source(Arena *arena, const Probe *probe, Error *error);
