// The list of cases that every back end must pass. Each draws its shapes, types, strides and optional
// arguments at random, and has a function that every thread of a team calls.
#pragma once

#include "kernel_trial.h"

typedef struct {
    const char *name;
    int64_t trials;
    void (*draw)(Trial *);
    TrialCall *call;
} Case;

extern const Case cases[];
extern const int64_t case_count;

typedef enum { CAUSAL, DOCUMENTS, WINDOW, CACHE, SOME_ROWS, FULL, BAND, MASK_KINDS } MaskKind;

// attention_cases.c
void draw_attention_with(Trial *t, BiasKind bias);
void draw_decoding(Trial *t);
void call_attention(const Worker *w, Trial *t);

void call_loss(const Worker *w, Trial *t);
