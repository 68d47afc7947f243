// Runs a grid: one block at a time, each thread a fiber that goes on until it must wait for others.
#include "internal.h"

#include <sanitizer/asan_interface.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;
extern char static_shared_begin[], static_shared_end[]; // shared.ld

enum { SHARED_GUARD = 1024 };
alignas(1024) char dynamic_shared[MOST_SHARED + SHARED_GUARD];

namespace {

enum { STACK = 256 << 10, PAGE = 1 << 16, WARPS = MOST_THREADS / warpSize };

struct Copy {
    void *to;
    const void *from;
    int group;
};

struct Fiber {
    void *context[5]; // for __builtin_setjmp, which saves three words and no signal mask
    dim3 index;
    Site site; // where it waits, and in a warp's meeting, for whom and for what:
    unsigned mask;
    Combine *combine;
    int groups; // of copies, committed
    std::vector<Copy> copies;
};

struct Warp {
    unsigned alive, ready, meeting; // sets of lanes; the rest of the living are at the block's barrier
    void *records[warpSize];
};

Fiber host, fibers[MOST_THREADS], *current = &host;
Warp warps[WARPS];
unsigned ready_warps;
const Launch *running;
bool reversed;
int fibers_made, alive, arrived, votes, last_votes, naps;
Site barrier_site;

int thread_number() { return (int)(current - fibers); }
int first_of(unsigned set) { return reversed ? 31 - __builtin_clz(set) : __builtin_ctz(set); }
bool same_site(Site a, Site b) { return a.line == b.line && (a.file == b.file || !strcmp(a.file, b.file)); }

UNCHECKED __attribute__((noinline)) void resume(Fiber *fiber) { __builtin_longjmp(fiber->context, 1); }

UNCHECKED __attribute__((noinline)) void switch_to(Fiber *next) {
    Fiber *self = current;
    current = next, threadIdx = next->index;
    if (!__builtin_setjmp(self->context)) resume(next);
}

[[noreturn]] void report_deadlock() {
    for (int i = 0, line = -1; i < MOST_THREADS; i++)
        if (warps[i / warpSize].alive >> i % warpSize & 1 && fibers[i].site.line != line)
            fprintf(stderr, "thread %d waits at %s:%d\n", i, fibers[i].site.file, line = fibers[i].site.line);
    emulator_fail("deadlock");
}

// Always the first that can run, so that warps drift as far apart as the barriers let them.
void run_next() {
    if (!ready_warps && alive) report_deadlock();
    if (!ready_warps) return switch_to(&host);
    const int warp = first_of(ready_warps);
    switch_to(fibers + warp * warpSize + first_of(warps[warp].ready));
}

Warp &suspend() {
    const int warp = thread_number() / warpSize;
    if (!(warps[warp].ready &= ~(1u << emulator_lane()))) ready_warps &= ~(1u << warp);
    return warps[warp];
}

// As on a GPU, no barrier or meeting waits for threads that have returned.
void try_barrier() {
    if (!alive || arrived < alive) return;
    last_votes = votes, votes = arrived = 0;
    for (int i = 0; i < WARPS; i++)
        if ((warps[i].ready = warps[i].alive)) ready_warps |= 1u << i;
}

void try_meeting(Warp &warp, const Fiber &member) {
    const unsigned lanes = member.mask & warp.alive;
    if (lanes & ~warp.meeting) return;
    void *records[warpSize];
    for (int lane = 0; lane < warpSize; lane++) {
        const Fiber &other = fibers[(&warp - warps) * warpSize + lane];
        records[lane] = lanes >> lane & 1 ? warp.records[lane] : nullptr;
        if (!records[lane]) continue;
        if (other.mask != member.mask) return; // it is in another meeting first
        EMULATOR_CHECK(other.combine == member.combine && same_site(other.site, member.site),
                       "a warp diverges between %s:%d and %s:%d", member.site.file, member.site.line,
                       other.site.file, other.site.line);
    }
    if (member.combine) member.combine(records);
    warp.meeting &= ~lanes, warp.ready |= lanes, ready_warps |= 1u << (&warp - warps);
}

void finish_thread() {
    Warp &warp = suspend();
    current->copies.clear();
    warp.alive &= ~(1u << emulator_lane()), alive--;
    for (int lane = 0; warp.meeting && lane < warpSize; lane++)
        if (warp.meeting >> lane & 1) try_meeting(warp, current[lane - emulator_lane()]);
    try_barrier();
    run_next();
}

UNCHECKED void fiber_main() {
    switch_to(&host);
    for (;;) running->call(running->kernel, running->arguments.data()), finish_thread();
}

UNCHECKED __attribute__((noinline)) void start_fiber(ucontext_t *start) {
    if (!__builtin_setjmp(host.context)) setcontext(start);
}

void make_fiber() {
    char *stack = (char *)mmap(nullptr, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EMULATOR_CHECK(stack != MAP_FAILED && !mprotect(stack, PAGE, PROT_NONE), "no memory for a stack");
    static ucontext_t start;
    getcontext(&start);
    // Tops that differ within a page spread over the processor's cache.
    start.uc_stack.ss_sp = stack + PAGE, start.uc_stack.ss_size = STACK - PAGE - fibers_made % 64 * 320;
    makecontext(&start, fiber_main, 0);
    current = fibers + fibers_made++;
    start_fiber(&start);
}

// Returns how many bytes had been written.
UNCHECKED size_t poison_static_shared() {
    size_t written = 0;
    for (int32_t *at = (int32_t *)static_shared_begin; at + 1 <= (int32_t *)static_shared_end; at++)
        if (*at != -1) *at = -1, written += 4;
    return written;
}

dim3 place_in(dim3 size, uint64_t i) { return dim3(i % size.x, i / size.x % size.y, i / size.x / size.y); }

void run_block(int threads) {
    memset(dynamic_shared, POISON, running->shared);
    alive = threads, naps = 0;
    for (int i = 0; i < WARPS; i++) {
        const int lanes = min(max(threads - i * warpSize, 0), (int)warpSize);
        if ((warps[i].alive = warps[i].ready = (1ull << lanes) - 1)) ready_warps |= 1u << i;
    }
    run_next();
}

} // namespace

void emulator_fail(const char *format, ...) {
    fputs("CUDA emulator: ", stderr);
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    if (running)
        fprintf(stderr, "; thread %d of block (%u, %u), %s", thread_number(), blockIdx.x, blockIdx.y,
                running->name);
    fputc('\n', stderr);
    abort();
}

void run_grid(const Launch &launch) {
    const int threads = (int)(launch.block.x * launch.block.y * launch.block.z);
    const uint64_t blocks = (uint64_t)launch.grid.x * launch.grid.y * launch.grid.z;
    if (!fibers_made) poison_static_shared();
    while (fibers_made < threads) make_fiber();
    running = &launch, reversed = emulator()->reversed, gridDim = launch.grid, blockDim = launch.block;
    for (int i = 0; i < threads; i++) fibers[i].index = place_in(blockDim, i);
    char *guard = dynamic_shared + launch.shared;
    memset(guard, POISON, SHARED_GUARD);
    ASAN_POISON_MEMORY_REGION(guard, MOST_SHARED + SHARED_GUARD - launch.shared);
    for (uint64_t i = 0; i < blocks; i++) {
        blockIdx = place_in(gridDim, reversed ? blocks - 1 - i : i);
        run_block(threads);
    }
    ASAN_UNPOISON_MEMORY_REGION(dynamic_shared, sizeof dynamic_shared);
    for (int i = 0; i < SHARED_GUARD; i++)
        EMULATOR_CHECK(guard[i] == (char)POISON, "a write past the block's shared memory");
    const size_t fixed = poison_static_shared();
    EMULATOR_CHECK(launch.most_shared ? fixed + launch.most_shared <= MOST_SHARED
                                      : fixed + launch.shared <= DEFAULT_SHARED,
                   "%zu bytes of static shared memory do not fit beside the dynamic", fixed);
    running = nullptr;
}

void check_shared(const void *pointer, const char *instruction) {
    const char *at = (const char *)pointer;
    EMULATOR_CHECK((at >= dynamic_shared && at + 16 <= dynamic_shared + running->shared) ||
                       (at >= static_shared_begin && at + 16 <= static_shared_end),
                   "%s outside shared memory", instruction);
    EMULATOR_CHECK((uintptr_t)at % 16 == 0, "%s at a misaligned address", instruction);
}

int emulator_lane() { return thread_number() % warpSize; }

void __nanosleep(unsigned) { // NOLINT(bugprone-reserved-identifier)
    EMULATOR_CHECK(++naps < 1 << 20, "a wait for a block that may not have started");
}

int emulator_barrier(int predicate, Site site) {
    if (!arrived++) barrier_site = site;
    EMULATOR_CHECK(same_site(site, barrier_site), "a block diverges between the barriers at %s:%d and %s:%d",
                   site.file, site.line, barrier_site.file, barrier_site.line);
    current->site = site, votes += predicate != 0;
    suspend();
    try_barrier();
    run_next();
    return last_votes;
}

void emulator_meet(unsigned mask, Combine *combine, void *record, Site site) {
    const int lane = emulator_lane();
    EMULATOR_CHECK(mask >> lane & 1, "%s:%d: a lane is not in its own mask", site.file, site.line);
    current->site = site, current->mask = mask, current->combine = combine;
    Warp &warp = suspend();
    warp.records[lane] = record, warp.meeting |= 1u << lane;
    try_meeting(warp, *current);
    run_next();
}

void copy_async(void *to, const void *from, bool present) {
    check_shared(to, "cp.async");
    EMULATOR_CHECK((uintptr_t)from % 16 == 0, "cp.async from a misaligned address");
    memset(to, POISON, 16);
    current->copies.push_back({to, present ? from : nullptr, current->groups});
}

void commit_copies() { current->groups++; }

void emulator_await_copies(int pending) {
    auto copy = current->copies.begin();
    for (; copy != current->copies.end() && copy->group < current->groups - pending; ++copy)
        copy->from ? memcpy(copy->to, copy->from, 16) : memset(copy->to, 0, 16);
    current->copies.erase(current->copies.begin(), copy);
}
