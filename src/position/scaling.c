// The scalings. Each divides frequency i by a number from 1 to the factor.
#include "position/scaling.h"

#include <math.h>

static double given_or(double value, double fallback) { return value ? value : fallback; }
static double clamp_unit(double x) { return fmin(1, fmax(0, x)); }
static double original(const Scaling *s, Ladder l) {
    return (double)(s->original_length ? s->original_length : l.trained);
}

void scaling_override(Scaling *s, const Scaling *given) {
    if (given->kind && given->kind != s->kind)
        *s = (Scaling){given->kind, .original_length = s->original_length};
    if (given->factor) s->factor = given->factor;
    if (given->original_length) s->original_length = given->original_length;
    if (given->beta_fast) s->beta_fast = given->beta_fast;
    if (given->beta_slow) s->beta_slow = given->beta_slow;
}

double scaling_factor(const Scaling *s, Ladder l) {
    double ratio = fmax(1, (double)l.length / original(s, l));
    if (s->kind != SCALING_DYNAMIC) return given_or(s->factor, ratio);
    return given_or(s->factor, 1) * (ratio - 1) + 1;
}

// The index, not a whole number, of the frequency that makes this many turns in the original length.
static double index_of_turns(const Scaling *s, Ladder l, double turns) {
    return (double)l.width * log(original(s, l) * l.spacing / (2 * M_PI * turns)) / (2 * log(l.base));
}

// The ramp is linear in the index, as in YaRN's code and transformers; its paper has it linear in turns.
static double yarn_share(const Scaling *s, Ladder l, int64_t i) {
    double low = index_of_turns(s, l, given_or(s->beta_fast, 32)),
           high = index_of_turns(s, l, given_or(s->beta_slow, 1));
    if (!s->untruncated) {
        low = floor(low);
        high = ceil(high);
    }
    low = fmax(low, 0);
    high = fmin(high, (double)l.width - 1);
    return clamp_unit(((double)i - low) / (high == low ? 0.001 : high - low));
}

double scaled_frequency(const Scaling *s, Ladder l, int64_t i) {
    double frequency = pow(l.base, -2 * (double)i / (double)l.width), factor = scaling_factor(s, l),
           stretched = 0;
    if (s->kind == SCALING_NTK || s->kind == SCALING_DYNAMIC)
        return frequency / pow(factor, (double)i / (double)max64(1, l.count - 1));
    if (s->kind == SCALING_LONGROPE)
        return frequency / ((double)l.length > original(s, l) ? s->long_factor : s->short_factor)[i];
    if (s->kind == SCALING_YARN) stretched = yarn_share(s, l, i);
    if (s->kind == SCALING_LLAMA3) {
        double turns = original(s, l) * l.spacing * frequency / (2 * M_PI),
               low = given_or(s->low_freq_factor, 1);
        stretched = 1 - clamp_unit((turns - low) / (given_or(s->high_freq_factor, 4) - low));
    }
    return frequency * (1 - stretched + stretched / factor); // linear scaling acts on the coordinates instead
}

double scaled_amplitude(const Scaling *s, Ladder l) {
    double stretch = log(fmax(1, scaling_factor(s, l)));
    if (s->kind == SCALING_LONGROPE)
        return given_or(s->attention_factor, sqrt(1 + stretch / log(original(s, l))));
    if (s->kind != SCALING_YARN) return 1;
    bool both = s->mscale && s->mscale_all_dim;
    return given_or(s->attention_factor,
                    both ? (1 + 0.1 * s->mscale * stretch) / (1 + 0.1 * s->mscale_all_dim * stretch)
                         : 1 + 0.1 * stretch);
}
