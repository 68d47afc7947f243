// How the table's functions start kernels. A team is a stream. Launches are first recorded, and then either
// made one by one or replayed as a CUDA graph (replay.cu), so these functions never touch the device
// themselves.
#pragma once

extern "C" {
#include "kernels/backend.h"
}

#include <cuda_runtime.h>

typedef struct {
    int64_t x, y; // blocks; nothing is launched if either is 0. At most 2^31 - 1 and 65535
    int threads;  // of a block: whole warps
    int shared;   // bytes of dynamic shared memory, at most Gpu.shared
} Grid;

typedef struct {
    int multiprocessors;
    int shared; // bytes that one block may have: 99 KiB or more
    int major;  // of the compute capability: 8 or more
} Gpu;

const Gpu *team_gpu(const Team *team);
Type team_operand(const Team *team);

// Memory that lasts until this function is next called for the team. Aligned to 256 bytes, and not cleared.
void *team_scratch_memory(Team *team, int64_t bytes);

// Zeros, which a kernel must leave as zeros: to find the block that finishes last.
enum { TEAM_COUNTERS = 4096 };
unsigned *team_counters(Team *team);

enum { MAX_ARGUMENT_BYTES = 4096 };
void record_launch(Team *team, const void *kernel, Grid grid, const void *arguments, int64_t bytes);

// Every kernel takes one struct. Replay compares its bytes, so padding can cause a needless patch.
// __builtin_clear_padding is no cure: in gcc 12 it also clears members that follow an array of structs.
template <typename Arguments>
static void launch(Team *team, void (*kernel)(Arguments), Grid grid, Arguments arguments) {
    static_assert(sizeof arguments <= MAX_ARGUMENT_BYTES, "too large for a kernel's parameters");
#ifndef __CUDACC__
    emulator_register(kernel);
#endif
    record_launch(team, (const void *)kernel, grid, &arguments, sizeof arguments);
}

// A library's call, which `call` makes later with a copy of the arguments. They must have no padding.
typedef void LibraryCall(Team *team, cudaStream_t stream, const void *arguments);
void record_call(Team *team, LibraryCall *call, const void *arguments, int64_t bytes);
