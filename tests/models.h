// What the tests of whole models share: weights by name, comparisons, and a look at what an encoding
// computes.
#pragma once

#include "llm/llm.h"
#include "support.h"

Backend *cpu_backend(Arena *arena, Precision precision, int threads);

// |a - expected| / |expected| in the Euclidean norm. Infinite if either is not finite.
double relative_error(const float *a, const float *expected, int64_t count);

#define assert_close(a, expected, count, tolerance, what)                                                    \
    require(relative_error(a, expected, count) <= (tolerance), "%s: %s is off by %.1e", what, #a,            \
            relative_error(a, expected, count))

// A tensor as files have it: a weight, or one part of a stacked one.
typedef struct {
    const char *name;
    float *values;
    int64_t count, offset; // offset: in a block of gradients
} Parameter;
typedef LIST(Parameter) Parameters;

Parameters parameters_of(Arena *arena, const Model *model);
Parameter parameter_named(const Model *model, const char *name);

// Gives every weight a value that matters, also those that start at zero. It depends only on the name.
void randomise(Model *model);

double mean_loss(const Batch *batch);

// Of a training session that has just run. Unless `may_be_idle`, every weight must also have an effect.
void assert_finite_differences(Model *model, Session session, const char *label, bool may_be_idle);

float *stored_floats(Arena *arena, const Safetensors *file, const char *name);

// The table that an encoding adds to the input, or else its bias, or else its rotations, in the first layer.
typedef struct {
    PositionConfig config;
    Grid grid;
    int64_t heads, width; // of a head and of the model
    Sequence sequence;
    const float *weight; // the values of its only weight, if it has one
} Probe;

Matrix probe_encoding(Arena *arena, Probe probe);

static inline float entry(Matrix m, int64_t row, int64_t col) { return *(float *)matrix_at(m, row, col); }
