// The emulated device: its properties, its kernels, and the rules for a launch.
#include "internal.h"

#include <map>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

namespace {

struct Kernel {
    KernelCall *call;
    size_t argument_bytes, most_shared;
    const char *name;
    std::vector<char> members;
};

std::map<const void *, Kernel> kernels;

int64_t setting(const char *name, int64_t otherwise) {
    const char *text = getenv(name);
    return text ? atoll(text) : otherwise;
}

Kernel &kernel_at(const void *address) {
    EMULATOR_CHECK(kernels.count(address), "an unknown kernel");
    return kernels[address];
}

// Linux puts heaps and stacks above 2^46, where a pair of sizes is unlikely to point.
bool is_host_pointer(char *word) {
    return (uintptr_t)word >> 46 == 1 && !device_can_reach(word, 0) &&
           !msync(word - (uintptr_t)word % getpagesize(), 1, MS_ASYNC);
}

__attribute__((destructor)) void report() {
    if (setting("EMULATOR_REPORT", 0))
        printf("{\"graph_launches\": %ld, \"graph_updates\": %ld}\n", emulator()->graph_launches,
               emulator()->graph_updates);
}

} // namespace

Emulator *emulator() {
    static Emulator state = {setting("EMULATOR_DEVICES", 1), setting("EMULATOR_MAJOR", 8),
                             setting("EMULATOR_MEMORY", 4ll << 30), setting("EMULATOR_FAULT", 0),
                             setting("EMULATOR_REVERSED", 0) != 0};
    return &state;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorNoDevice ? "no CUDA-capable device is detected"
           : error                    ? "out of memory"
                                      : "no error";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int *count) {
    *count = (int)emulator()->devices;
    return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
    EMULATOR_CHECK(device >= 0 && device < emulator()->devices, "there is no device %d", device);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    // Few multiprocessors, so that small cases go more than once round a kernel's loops.
    *properties = {"emulated GPU", (size_t)emulator()->memory, MOST_SHARED, (int)emulator()->major, 0, 3};
    return cudaSetDevice(device);
}

void emulator_register(const void *kernel, KernelCall *call, size_t argument_bytes, const void *members,
                       const char *name) {
    if (!kernels.count(kernel))
        kernels[kernel] = {
            call, argument_bytes, 0, name, {(char *)members, (char *)members + argument_bytes}};
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute, int bytes) {
    EMULATOR_CHECK(bytes >= 0 && bytes <= MOST_SHARED, "%d bytes of shared memory", bytes);
    kernel_at(kernel).most_shared = bytes;
    return cudaSuccess;
}

Task kernel_task(const cudaKernelNodeParams &p) {
    const Kernel &kernel = kernel_at(p.func);
    const dim3 grid = p.gridDim, block = p.blockDim;
    const uint64_t threads = (uint64_t)block.x * block.y * block.z;
    EMULATOR_CHECK(grid.x - 1 < INT32_MAX && grid.y - 1 < 65535 && grid.z - 1 < 65535 &&
                       threads - 1 < MOST_THREADS,
                   "%u x %u blocks of %u threads %s", grid.x, grid.y, (unsigned)threads, kernel.name);
    EMULATOR_CHECK(p.sharedMemBytes <= (kernel.most_shared ? kernel.most_shared : (size_t)DEFAULT_SHARED),
                   "%u bytes of shared memory are not allowed %s", p.sharedMemBytes, kernel.name);
    const char *arguments = (const char *)p.kernelParams[0];
    for (size_t at = 0; at + 8 <= kernel.argument_bytes; at += 8) {
        char *word;
        memcpy(&word, arguments + at, 8);
        EMULATOR_CHECK(memchr(&kernel.members[at], 0, 8) || !is_host_pointer(word),
                       "byte %zu of the arguments points to the host %s", at, kernel.name);
    }
    const Launch launch = {
        kernel.name, kernel.call, p.func,           {arguments, arguments + kernel.argument_bytes},
        grid,        block,       p.sharedMemBytes, kernel.most_shared};
    return [launch] { run_grid(launch); };
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                             cudaStream_t stream) {
    enqueue(stream, kernel_task({(void *)kernel, grid, block, (unsigned)shared, arguments}));
    return cudaSuccess;
}
