// Rotary frequencies, and the scalings that stretch them over a longer context or a larger grid.
#pragma once

#include "base/common.h"

#define SCALING_NAMES "auto|none|linear|ntk|dynamic|yarn|llama3|longrope"
typedef enum {
    SCALING_AUTO,
    SCALING_NONE,
    SCALING_LINEAR,
    SCALING_NTK,
    SCALING_DYNAMIC,
    SCALING_YARN,
    SCALING_LLAMA3,
    SCALING_LONGROPE
} ScalingKind;

// The names and defaults are those of transformers; 0 stands for the default.
typedef struct {
    ScalingKind kind;
    double factor;           // by default, whatever reaches the length in use
    int64_t original_length; // by default, the trained length
    double attention_factor, beta_fast, beta_slow, mscale, mscale_all_dim;
    bool untruncated;
    double low_freq_factor, high_freq_factor;
    const double *short_factor, *long_factor;
    int64_t factors; // in each of those
} Scaling;

// Takes what the user has given. Another kind starts afresh.
void scaling_override(Scaling *scaling, const Scaling *given);

// Frequency i is base^(-2i / width), for i below `count`, along one axis.
typedef struct {
    double base;
    int64_t width, count;
    double spacing;          // between neighbours, in the coordinates' unit
    int64_t trained, length; // places on the axis: in training, and now
} Ladder;

double scaling_factor(const Scaling *scaling, Ladder ladder);
double scaled_frequency(const Scaling *scaling, Ladder ladder, int64_t i);

// Multiplies the rotations of both q and k.
double scaled_amplitude(const Scaling *scaling, Ladder ladder);
