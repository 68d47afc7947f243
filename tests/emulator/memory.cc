// Device memory: one range of addresses, which faults when the host touches it. Also pinned memory and
// copies.
#include "internal.h"

#include <map>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <sys/mman.h>

namespace {

enum : size_t { RANGE = 16ull << 30, ALIGNMENT = 256, GAP = 256, PAGE = 64 << 10 };

typedef std::map<const char *, size_t> Blocks;
Blocks device_blocks, pinned_blocks;
size_t used;

char *device_range() {
    static void *range = mmap(nullptr, RANGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    EMULATOR_CHECK(range != MAP_FAILED, "no addresses for device memory");
    return (char *)range;
}

size_t device_top() {
    if (device_blocks.empty()) return 0;
    const auto &[start, bytes] = *device_blocks.rbegin();
    return start + bytes - device_range();
}

bool holds(const Blocks &blocks, const void *pointer, size_t bytes) {
    auto block = blocks.upper_bound((const char *)pointer);
    if (block == blocks.begin()) return false;
    --block;
    return (const char *)pointer + bytes <= block->first + block->second;
}

bool on_device(const void *pointer) { return (size_t)((const char *)pointer - device_range()) < RANGE; }

void check_range(const void *pointer, size_t bytes) {
    EMULATOR_CHECK(!on_device(pointer) || holds(device_blocks, pointer, bytes),
                   "a copy leaves its allocation");
}

// Pages that are given back cost nothing to protect. The library's large workspaces are never touched.
void clear(char *start, size_t bytes) {
    const size_t head = min(-(uintptr_t)start % PAGE, bytes), whole = (bytes - head) / PAGE * PAGE;
    memset(start, 0, head), memset(start + head + whole, 0, bytes - head - whole);
    if (whole) madvise(start + head, whole, MADV_DONTNEED);
}

} // namespace

void expose_device_memory(bool exposed) {
    mprotect(device_range(), device_top() + GAP, exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

bool device_can_reach(const void *pointer, size_t bytes) {
    return (!bytes && on_device(pointer)) || holds(device_blocks, pointer, bytes) ||
           holds(pinned_blocks, pointer, bytes);
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *total = emulator()->memory, *free = *total - used;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
    check_not_capturing("cudaMalloc");
    const size_t offset = (device_top() + GAP + ALIGNMENT - 1) & -ALIGNMENT;
    *pointer = nullptr;
    if (bytes > emulator()->memory - used || offset + bytes + GAP > RANGE) return cudaErrorMemoryAllocation;
    if (!bytes) return cudaSuccess;
    char *block = device_range() + offset;
    device_blocks[block] = bytes, used += bytes, *pointer = block;
    ASAN_POISON_MEMORY_REGION(block - GAP, bytes + 2 * GAP);
    ASAN_UNPOISON_MEMORY_REGION(block, bytes);
    return cudaSuccess;
}

cudaError_t cudaFree(void *pointer) {
    cudaDeviceSynchronize();
    if (!pointer) return cudaSuccess;
    const auto block = device_blocks.find((char *)pointer);
    EMULATOR_CHECK(block != device_blocks.end(), "cudaFree of something else");
    ASAN_POISON_MEMORY_REGION(pointer, block->second);
    used -= block->second, device_blocks.erase(block);
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **pointer, size_t bytes) {
    check_not_capturing("cudaMallocHost");
    if (posix_memalign(pointer, ALIGNMENT, bytes)) return cudaErrorMemoryAllocation;
    pinned_blocks[(char *)memset(*pointer, POISON, bytes)] = bytes;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *pointer) {
    cudaDeviceSynchronize();
    EMULATOR_CHECK(!pointer || pinned_blocks.erase((char *)pointer), "cudaFreeHost of something else");
    free(pointer);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *pointer, int value, size_t bytes, cudaStream_t stream) {
    if (!bytes) return cudaSuccess;
    EMULATOR_CHECK(device_can_reach(pointer, bytes), "cudaMemsetAsync outside device memory");
    enqueue(stream, [=] {
        value || !on_device(pointer) ? (void)memset(pointer, value, bytes) : clear((char *)pointer, bytes);
    });
    return cudaSuccess;
}

// Pageable memory is read before the call returns. A copy to it is only promised after a synchronisation.
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
    if (!bytes) return cudaSuccess;
    check_range(to, bytes), check_range(from, bytes);
    if (device_can_reach(from, bytes))
        enqueue(stream, [=] { memcpy(to, from, bytes); });
    else
        enqueue(stream, [to, staged = std::vector<char>((char *)from, (char *)from + bytes)] {
            memcpy(to, staged.data(), staged.size());
        });
    return cudaSuccess;
}
