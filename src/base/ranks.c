// Notices a launcher, loads the module that speaks MPI, and builds agreements on it.
#include "base/ranks.h"

#include "base/files.h"
#include "base/machine.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>

Ranks ranks = {.count = 1, .on_machine = 1, .on_cores = 1};

static int number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? (int)clamp64(strtol(text, NULL, 10), 0, INT_MAX) : 0;
}

// 0 without a launcher. Slurm comes last, since mpirun starts its own helpers with srun; and a lone task of
// Slurm's may well have no MPI.
static int launched_count(void) {
    int open_mpi = number_in("OMPI_COMM_WORLD_SIZE"), mpich = number_in("PMI_SIZE"),
        slurm = number_in("SLURM_STEP_NUM_TASKS");
    return open_mpi ? open_mpi : mpich ? mpich : slurm > 1 ? slurm : 0;
}

static const Mpi *load_module(Arena *arena) {
    const char *real = path_resolve(arena, program_path()); // what is on the PATH is a link
    char *program = arena_format(arena, "%s", real ? real : program_path());
    // MPI's own plug-ins need its symbols.
    void *module = dlopen(arena_format(arena, "%s/phasor-mpi.so", dirname(program)), RTLD_NOW | RTLD_GLOBAL);
    return module ? dlsym(module, "phasor_mpi") : NULL;
}

static int first_core(void) {
    cpu_set_t allowed;
    int core = 0;
    while (!sched_getaffinity(0, sizeof allowed, &allowed) && !CPU_ISSET(core, &allowed)) core++;
    return core;
}

bool ranks_join(Error *error) {
    SCOPED_ARENA(scratch);
    int count = number_in("PHASOR_ALONE") ? 0 : launched_count();
    ranks.local = number_in("PHASOR_LOCAL_RANK");
    if (!count) return true;
    if (!(ranks.mpi = load_module(&scratch)))
        return count == 1 || FAIL(error,
                                  "%d ranks need MPI (%s); build with mpicc on the PATH, and keep "
                                  "phasor-mpi.so beside the program",
                                  count, dlerror());
    ranks.mpi->join(&ranks, first_core());
    setenv("PHASOR_ALONE", "1", true);
    setenv("PHASOR_LOCAL_RANK", arena_format(&scratch, "%d", ranks.local), true);
    return ranks.count == count ||
           FAIL(error,
                "%d ranks were started, but MPI finds %d; use the mpirun of the MPI that Phasor was built "
                "with, or srun --mpi=pmix",
                count, ranks.count);
}

void ranks_combine(double *values, int count, Combination combination) {
    if (ranks.mpi) ranks.mpi->combine(values, count, combination);
}

double ranks_sum(double value) {
    ranks_combine(&value, 1, COMBINE_SUM);
    return value;
}

double ranks_max(double value) {
    ranks_combine(&value, 1, COMBINE_MAX);
    return value;
}

bool ranks_share_failure(bool failed, Error *error) {
    int first = -(int)ranks_max(failed ? -ranks.rank : -ranks.count);
    if (first < ranks.count && ranks.mpi) {
        if (first && first == ranks.rank) error_locate(error, "rank %d", first);
        ranks.mpi->broadcast(error, sizeof *error, first);
    }
    return first < ranks.count;
}

bool ranks_agree(uint64_t value) {
    double exact = (double)(value % (1ull << 53)), bounds[] = {exact, -exact};
    ranks_combine(bounds, 2, COMBINE_MAX);
    return bounds[0] == -bounds[1];
}
