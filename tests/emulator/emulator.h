// What a test may ask of the CUDA emulator. In a program that is linked without it, `emulator` is NULL.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// The first five start from the environment: EMULATOR_DEVICES and so on.
typedef struct {
    int64_t devices, major; // of the compute capability
    int64_t memory;         // bytes
    int64_t fault;          // if not 0, the matrix instruction and cuBLASLt give results that are too large
    // Threads, blocks and streams take their turns in one of two opposite orders, so that a result which
    // lacks a barrier or a wait differs between the two.
    bool reversed;
    int64_t graph_launches, graph_updates; // so far; printed at exit as JSON, if EMULATOR_REPORT=1
} Emulator;

__attribute__((weak)) Emulator *emulator(void);

#ifdef __cplusplus
}
#endif
