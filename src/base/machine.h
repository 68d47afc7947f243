// What this process may use: cores, memory, and a clock. Ranks on one machine get equal shares.
#pragma once

#include "base/error.h"

#include <sched.h>

const char *program_path(void); // as it was given to exec; unlike /proc/self/exe, it works in any root

double seconds_now(void);
double core_seconds_now(void); // that all this process's threads have run for

// OMP_NUM_THREADS if set, else the physical cores that affinity and the cgroup's quota allow.
int usable_cores(void);

// Installed memory, or the cgroup's limit if lower. Not what is free now, so that plans repeat.
int64_t usable_memory(void);

// What those two read, from /sys and /proc under `root`.
int physical_cores(const char *root, const cpu_set_t *allowed);
int64_t cgroup_limit(const char *root, const char *name); // cpu.max in whole cores; INT64_MAX for none

// Fails with "<what> needs X GB, but ...; <remedy>" unless that many bytes fit.
bool memory_check(double bytes, const char *what, const char *remedy, Error *error);
