// Reads the process's limits from Linux.
#include "base/machine.h"

#include "base/ranks.h"

#include <limits.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <time.h>
#include <unistd.h>

const char *program_path(void) {
    return (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
}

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

int physical_cores(const char *root, const cpu_set_t *allowed) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, allowed)) continue;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", root,
                 cpu);
        long first_sibling = cpu, unused;
        read_numbers(path, &first_sibling, &unused);
        CPU_SET(first_sibling, &cores);
    }
    return CPU_COUNT(&cores);
}

// A container's limits are at the top of what it sees. Those of Slurm and systemd are on the way down.
int64_t cgroup_limit(const char *root, const char *name) {
    char path[2 * PATH_MAX], line[PATH_MAX], group[PATH_MAX] = "";
    snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file) && sscanf(line, "0::%[^\n]", group) != 1) continue;
    if (file) fclose(file);
    int64_t least = INT64_MAX;
    for (char *end = strchr(group, 0); end; end = strrchr(group, '/')) {
        *end = 0;
        snprintf(path, sizeof path, "%s/sys/fs/cgroup%s/%s", root, group, name);
        long limit, period = 1;
        if (read_numbers(path, &limit, &period) > 0) least = min64(least, limit / period);
    }
    return least;
}

int usable_cores(void) {
    cpu_set_t allowed;
    if (getenv("OMP_NUM_THREADS") || sched_getaffinity(0, sizeof allowed, &allowed))
        return omp_get_max_threads();
    return (int)max64(1, min64(physical_cores("", &allowed) / ranks.on_cores,
                               cgroup_limit("", "cpu.max") / ranks.on_machine));
}

int64_t usable_memory(void) {
    int64_t installed = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return min64(installed, cgroup_limit("", "memory.max")) / ranks.on_machine;
}

bool memory_check(double bytes, const char *what, const char *remedy, Error *error) {
    double limit = (double)usable_memory();
    if (bytes <= 0.95 * limit) return true;
    return FAIL(error, "%s needs %.1f GB of memory, but this machine has %.1f GB%s; %s", what, bytes / 1e9,
                limit / 1e9, ranks.on_machine > 1 ? " for each rank" : "", remedy);
}
