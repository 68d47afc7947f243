// What the emulator's own files share.
#pragma once

#include "cuda_runtime.h"
#include "emulator.h"

#include <functional>
#include <vector>

#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

enum { POISON = 0xff }; // bytes of a NaN in every type

// The least that any supported GPU has.
enum { MOST_THREADS = 1024, DEFAULT_SHARED = 48 << 10, MOST_SHARED = 99 << 10 };

inline float fault_factor() { return emulator()->fault ? 1.25f : 1; }

// threads.cc
struct Launch {
    const char *name;
    KernelCall *call;
    const void *kernel;
    std::vector<char> arguments;
    dim3 grid, block;
    size_t shared, most_shared; // dynamic bytes: of this launch; that the kernel has asked for, or 0
};

void run_grid(const Launch &);
void check_shared(const void *pointer, const char *instruction); // 16 aligned bytes

// streams.cc
typedef std::function<void()> Task;
void enqueue(cudaStream_t, Task);
Task kernel_task(const cudaKernelNodeParams &); // device.cc
void check_not_capturing(const char *call);

// memory.cc
void expose_device_memory(bool);
bool device_can_reach(const void *pointer, size_t bytes);
