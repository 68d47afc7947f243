// Reads the process's limits from Linux.
#include "base/machine.h"

#include "base/ranks.h"

#include <omp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double seconds_now(void) { return read_clock(CLOCK_MONOTONIC); }
double core_seconds_now(void) { return read_clock(CLOCK_PROCESS_CPUTIME_ID); }

// How many of two leading numbers the file holds. "max", for no limit, is none.
static int read_numbers(const char *path, long *first, long *second) {
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    int count = fscanf(file, "%ld %ld", first, second);
    fclose(file);
    return count;
}

int usable_cores(void) {
    cpu_set_t allowed, cores;
    if (getenv("OMP_NUM_THREADS") || sched_getaffinity(0, sizeof allowed, &allowed))
        return omp_get_max_threads();
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        char path[96];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
        long first_sibling = cpu, unused;
        read_numbers(path, &first_sibling, &unused);
        CPU_SET(first_sibling, &cores);
    }
    long quota, period;
    int64_t share = max64(1, CPU_COUNT(&cores) / ranks.on_cores);
    if (read_numbers("/sys/fs/cgroup/cpu.max", &quota, &period) != 2) return (int)share;
    return (int)clamp64(quota / period / ranks.on_machine, 1, share);
}

int64_t usable_memory(void) {
    int64_t installed = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    long limit, unused;
    if (read_numbers("/sys/fs/cgroup/memory.max", &limit, &unused) != 1) limit = installed;
    return min64(limit, installed) / ranks.on_machine;
}

bool memory_check(double bytes, const char *what, const char *remedy, Error *error) {
    double limit = (double)usable_memory();
    if (bytes <= 0.95 * limit) return true;
    return FAIL(error, "%s needs %.1f GB of memory, but this machine has %.1f GB%s; %s", what, bytes / 1e9,
                limit / 1e9, ranks.on_machine > 1 ? " for each rank" : "", remedy);
}
