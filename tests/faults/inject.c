// A library that is preloaded into the program, and makes one of its allocations or calls to the disk fail.
// It sees what goes through `write`, as all that the program stores does, but not standard output.
// The program runs on one thread, and its children one at a time.
#include "plan.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <unwind.h>

static Plan *plan; // NULL in other programs, such as the shell
static bool is_first_process, counts_allocations;

enum { MOST_FILES = 256 };
static char names[MOST_FILES][NAME_MAX + 1]; // by descriptor

// The C library's own function, or a sanitizer's.
#define REAL(name)                                                                                           \
    ({                                                                                                       \
        static __typeof__(name) *function;                                                                   \
        function ? function : (function = (__typeof__(name) *)dlsym(RTLD_NEXT, #name));                      \
    })

__attribute__((constructor)) static void read_plan(void) {
    const char *path = getenv("FAULT_PLAN");
    if (!path || strcmp(program_invocation_short_name, "phasor") != 0) return;
    int file = open(path, O_RDWR);
    Plan *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED) abort();
    close(file);
    plan = shared;
    is_first_process = plan->processes++ == 0;
}

typedef int Main(int, char **, char **);
static Main *program_main;

// Allocations count from here. Earlier ones are the libraries' own, with no file open yet, and CUDA's runtime
// does not check them.
static int counting_main(int count, char **words, char **environment) {
    counts_allocations = is_first_process;
    return program_main(count, words, environment);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): the C library's, which calls main
int __libc_start_main(Main *main, int count, char **words, void *init, void *fini, void *end, void *stack) {
    program_main = main;
    return REAL(__libc_start_main)(counting_main, count, words, init, fini, end, stack);
}

typedef struct {
    uint64_t hash;
    int callers_left;
} Chain;

static _Unwind_Reason_Code add_caller(struct _Unwind_Context *frame, void *context) {
    Chain *chain = context;
    chain->hash = (chain->hash ^ _Unwind_GetIP(frame)) * 0x9e3779b97f4a7c15;
    return --chain->callers_left ? _URC_NO_REASON : _URC_END_OF_STACK;
}

// Not by `backtrace`, which loads a library that LeakSanitizer then takes for a leak.
static void note_place(void) {
    enum { SLOTS = 2 * MOST_PLACES };
    static uint64_t seen[SLOTS];
    Chain chain = {.hash = 1, .callers_left = 8};
    _Unwind_Backtrace(add_caller, &chain);
    uint64_t hash = chain.hash;
    uint64_t slot = (hash >> 32) % SLOTS;
    while (seen[slot] && seen[slot] != hash) slot = (slot + 1) % SLOTS;
    if (seen[slot]) return;
    if (plan->place_count == MOST_PLACES) abort();
    seen[slot] = hash;
    plan->places[plan->place_count++] = plan->allocations;
}

// The loader and OpenMP's library end the process in words of their own, which to its files is a kill.
static bool is_runtime(const void *caller) {
    Dl_info found;
    const char *name = dladdr(caller, &found) ? basename(found.dli_fname) : "";
    return strstr(name, "omp.so") || strncmp(name, "ld-", 3) == 0;
}

static bool fails_for(const void *caller) {
    if (!counts_allocations) return false;
    plan->allocations++;
    if (plan->fault == FAULT_SURVEY) note_place();
    if (plan->fault != FAULT_MEMORY || plan->allocations != plan->at || is_runtime(caller)) return false;
    errno = ENOMEM;
    return plan->struck = true;
}

#define MEMORY_RUNS_OUT() fails_for(__builtin_return_address(0))

void *malloc(size_t size) { return MEMORY_RUNS_OUT() ? NULL : REAL(malloc)(size); }
void *realloc(void *block, size_t size) { return MEMORY_RUNS_OUT() ? NULL : REAL(realloc)(block, size); }

// dlsym may call it, and does without.
void *calloc(size_t count, size_t size) {
    static __typeof__(calloc) *real;
    static volatile bool looking;
    if (!real && !looking) {
        looking = true;
        real = REAL(calloc);
    }
    return !real || MEMORY_RUNS_OUT() ? NULL : real(count, size);
}

int posix_memalign(void **block, size_t alignment, size_t size) {
    return MEMORY_RUNS_OUT() ? ENOMEM : REAL(posix_memalign)(block, alignment, size);
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    return MEMORY_RUNS_OUT() ? MAP_FAILED : REAL(mmap)(address, size, protection, flags, file, offset);
}

static bool strikes_next(void) { return plan->fault <= FAULT_ONCE && plan->calls + 1 == plan->at; }

static bool call_fails(const char *call, const char *path) {
    if (!plan) return false;
    bool frees = strcmp(call, "remove") == 0 || strcmp(call, "cut") == 0, now = strikes_next();
    plan->calls++;
    plan->struck |= now;
    if (now && plan->fault == FAULT_KILL) raise(SIGKILL);
    if (now || (plan->struck && plan->fault == FAULT_FULL && !frees)) {
        errno = frees ? EIO : ENOSPC;
        return true;
    }
    // A stream that got no buffer writes each byte apart, which would fill the trace.
    if (plan->fault == FAULT_MEMORY && strcmp(call, "write") == 0) return false;
    size_t room = TRACE_BYTES - plan->trace_size,
           size = snprintf(plan->trace + plan->trace_size, room, "%s %s\n", call, basename(path));
    if (size >= room) abort();
    plan->trace_size += (int64_t)size;
    return false;
}

// The write that is to fail is first a short one, as on a real disk.
ssize_t write(int file, const void *bytes, size_t size) {
    static bool halved;
    if (!plan || file <= STDERR_FILENO) return REAL(write)(file, bytes, size);
    if (size > 1 && (plan->fault == FAULT_SHORT_WRITES || (strikes_next() && !halved))) {
        halved = true;
        return REAL(write)(file, bytes, size / 2);
    }
    return call_fails("write", names[file % MOST_FILES]) ? -1 : REAL(write)(file, bytes, size);
}

// Only a loss of power would show whether it was done, so the tests do not wait for it.
int fsync(int file) { return call_fails("sync", names[file % MOST_FILES]) ? -1 : 0; }

int rename(const char *from, const char *to) {
    return call_fails("rename", to) ? -1 : REAL(rename)(from, to);
}
int mkdir(const char *path, mode_t mode) { return call_fails("create", path) ? -1 : REAL(mkdir)(path, mode); }

int unlink(const char *path) {
    return access(path, F_OK) == 0 && call_fails("remove", path) ? -1 : REAL(unlink)(path);
}

int ftruncate(int file, off_t size) {
    return call_fails("cut", names[file % MOST_FILES]) ? -1 : REAL(ftruncate)(file, size);
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    int file = flags & O_CREAT && access(path, F_OK) && call_fails("create", path)
                   ? -1
                   : REAL(open)(path, flags, mode);
    if (file >= 0) snprintf(names[file % MOST_FILES], sizeof *names, "%s", basename(path));
    return file;
}
