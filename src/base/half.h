// Converts arrays between floats and the two 16-bit formats, rounding to nearest even. NaNs stay NaNs.
#pragma once

#include "base/common.h"

// `in` may be unaligned.
void floats_from_f16(float *out, const void *in, int64_t count);
void floats_from_bf16(float *out, const void *in, int64_t count);

void f16_from_floats(uint16_t *out, const float *in, int64_t count);
void bf16_from_floats(uint16_t *out, const float *in, int64_t count);
