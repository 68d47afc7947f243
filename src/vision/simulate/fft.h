// KissFFT in double precision, for C.
#pragma once

#include "base/common.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct Fft Fft; // for one thread at a time

Fft *fft_new(int64_t length, bool inverse);
void fft_free(void *fft);

// out[k] = sum_j in[j * stride] exp(-2 pi i j k / length), with + if inverse. Both hold complex doubles.
void fft_run(const Fft *fft, void *out, const void *in, int64_t stride);

#ifdef __cplusplus
}
#endif
