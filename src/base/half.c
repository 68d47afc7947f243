// 16-bit floats without branches, so that any target vectorises them. Flushing denormals changes nothing.
#include "base/half.h"

#include <string.h>

typedef uint16_t Unaligned16 __attribute__((aligned(1), may_alias));

// Bit patterns of floats. REBIAS is the difference between the exponent biases of fp32 and fp16.
enum { REBIAS = 112 << 23, F16_LEAST_NORMAL = 113 << 23, F16_LIMIT = 143 << 23, INFINITE = 255 << 23 };

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t pick(bool first, uint32_t a, uint32_t b) { return b ^ ((a ^ b) & -(uint32_t)first); }

// bits / 2^dropped, to nearest even.
static inline uint32_t shift_rounding(uint32_t bits, int dropped) {
    return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

void floats_from_f16(float *out, const void *in, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        uint32_t half = ((const Unaligned16 *)in)[i], size = ((half & 0x7fff) << 13) + REBIAS;
        uint32_t tiny = bits_of(float_of(size | F16_LEAST_NORMAL) - float_of(F16_LEAST_NORMAL));
        size = pick(size < F16_LEAST_NORMAL, tiny, pick(size >= F16_LIMIT, size | INFINITE, size));
        out[i] = float_of((half & 0x8000) << 16 | size);
    }
}

void floats_from_bf16(float *out, const void *in, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) out[i] = float_of((uint32_t)((const Unaligned16 *)in)[i] << 16);
}

void f16_from_floats(uint16_t *out, const float *in, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits = bits_of(in[i]), size = bits & INT32_MAX;
        // Floats above 0.5 are spaced as fp16's denormals are, so the addition does the rounding.
        uint32_t tiny = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
        uint32_t half = pick(size < F16_LEAST_NORMAL, tiny, shift_rounding(size - REBIAS, 13));
        out[i] = (bits >> 16 & 0x8000) | pick(size >= F16_LIMIT, pick(size > INFINITE, 0x7e00, 0x7c00), half);
    }
}

void bf16_from_floats(uint16_t *out, const float *in, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits = bits_of(in[i]);
        out[i] = pick((bits & INT32_MAX) > INFINITE, 0x7fc0, shift_rounding(bits, 16));
    }
}
