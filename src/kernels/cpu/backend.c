// The CPU back end: picks the kernels that suit the processor, and opens the parallel regions.
#include "kernels/backend.h"
#include "base/machine.h"
#include "kernels/cpu/team.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    bool present;
    Precision preferred;
    const Kernels *fp32, *bf16;
} Isa;

extern const Kernels kernels_portable_fp32, kernels_portable_bf16;

#if defined(__x86_64__)
#include <xmmintrin.h>

extern const Kernels kernels_avx2_fp32, kernels_avx2_bf16, kernels_avx512_fp32, kernels_avx512_bf16;

// Denormals are a hundred times slower on many processors, and too small to matter here.
static uint64_t float_mode(void) { return _mm_getcsr(); }
static void set_float_mode(uint64_t mode) { _mm_setcsr(mode); }
enum { FLUSH_DENORMALS = 0x8040 };
#else
static uint64_t float_mode(void) { return 0; }
static void set_float_mode(uint64_t mode) { (void)mode; }
enum { FLUSH_DENORMALS = 0 };
#endif

static const Kernels *choose_kernels(const char *name, Precision precision) {
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                  __builtin_cpu_supports("avx512dq");
#endif
    const Isa best_first[] = {
#if defined(__x86_64__)
        {"avx512-bf16",
         avx512 && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni"),
         PRECISION_BF16, &kernels_avx512_fp32, &kernels_avx512_bf16},
        {"avx512", avx512, PRECISION_FP32, &kernels_avx512_fp32, &kernels_avx2_bf16},
        {"avx2", avx2, PRECISION_FP32, &kernels_avx2_fp32, &kernels_avx2_bf16},
#endif
        {"portable", true, PRECISION_FP32, &kernels_portable_fp32, &kernels_portable_bf16},
    };
    for (const Isa *isa = best_first; isa < best_first + COUNT(best_first); isa++)
        if (isa->present && (!name || strcmp(name, isa->name) == 0))
            return (precision ? precision : isa->preferred) == PRECISION_FP32 ? isa->fp32 : isa->bf16;
    return NULL;
}

typedef struct {
    Backend backend;
    Team *members; // [threads]
} Cpu;

static void run(Backend *backend, int lanes, Work *work, void *context) {
    int size = backend->threads / lanes;
#pragma omp parallel num_threads(backend->threads)
    {
        int thread = omp_get_thread_num();
        Team *team = ((Cpu *)backend)->members + thread;
        team->rank = thread % size;
        team->size = size;
        uint64_t mode = float_mode();
        set_float_mode(mode | FLUSH_DENORMALS);
        work(&(Worker){backend->kernels, team, team, thread / size, team->rank == 0}, context);
        set_float_mode(mode);
    }
}

static void release_member(void *member) {
    Team *team = member;
    arena_free(&team->own.arena);
    arena_free(&team->common.arena);
}

static void *allocate(UNUSED Backend *backend, Arena *arena, UNUSED MemoryKind kind, int64_t bytes) {
    return arena_alloc(arena, bytes, 1);
}

static void exchange(UNUSED Backend *backend, const Share *list, int64_t count, Direction direction) {
    ranks.mpi->exchange(list, count, direction);
}

static void settle(UNUSED Backend *backend) { ranks.mpi->settle(); }

static bool connect_ranks(Backend *backend, UNUSED Error *error) {
    backend->exchange = exchange;
    backend->settle = settle;
    return true;
}

Backend *cpu_open(Arena *arena, const BackendConfig *config, Error *error) {
    const char *isa = config->isa ? config->isa : getenv("PHASOR_ISA");
    const Kernels *kernels = choose_kernels(isa && *isa ? isa : NULL, config->precision);
    if (!kernels) {
        error_set(error, true,
                  "this processor cannot run PHASOR_ISA=%s; unset it, or name one of avx512-bf16, avx512, "
                  "avx2 and portable that it has",
                  isa);
        return NULL;
    }
    if (config->precision == PRECISION_INT8 && !kernels->has_int8) {
        error_set(error, true, "--precision int8 needs a processor with AVX-512 BF16 and VNNI; leave it out");
        return NULL;
    }
    omp_set_dynamic(0); // teams count on every thread they ask for
    int threads = (int)min64(config->threads ? config->threads : usable_cores(), omp_get_thread_limit());
    Cpu *cpu = NEW(arena, Cpu, 1);
    *cpu = (Cpu){{.kernels = kernels,
                  .device = "CPU",
                  .threads = threads,
                  .lanes = threads,
                  .memory = usable_memory(),
                  .cache = config->precision == PRECISION_FP32 ? F32 : BF16,
                  .int8 = config->precision == PRECISION_INT8,
                  .allocate = allocate,
                  .run = run,
                  .connect = connect_ranks},
                 NEW(arena, Team, threads)};
    for (int i = 0; i < threads; i++) arena_defer(arena, release_member, cpu->members + i);
    return &cpu->backend;
}
