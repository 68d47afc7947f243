// Debian builds KissFFT's C library for floats only, so doubles come from its C++ template.
#include "vision/simulate/fft.h"

#include <kissfft/kissfft.hh>

struct Fft : kissfft<double> {
    using kissfft::kissfft;
};

Fft *fft_new(int64_t length, bool inverse) { return new Fft(length, inverse); }

void fft_free(void *fft) { delete static_cast<Fft *>(fft); }

void fft_run(const Fft *fft, void *out, const void *in, int64_t stride) {
    fft->transform(static_cast<const Fft::cpx_t *>(in), static_cast<Fft::cpx_t *>(out), 0, 1, stride);
}
