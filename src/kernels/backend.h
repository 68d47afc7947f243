// A back end: a table of kernels, the memory that they work on, and the way to run them.
//
// A run on the CPU is over when backend_run returns. On a GPU it is only queued, behind the earlier runs and
// copies, until backend_finish. A device that fails after it was opened ends the process (error_fatal).
#pragma once

#include "base/arena.h"
#include "base/ranks.h"
#include "kernels/kernels.h"

// One thread's view of a run. The threads form equal teams, one for each lane of work. On a GPU a team is a
// stream, and one host thread queues each lane in turn.
typedef struct {
    const Kernels *kernels;
    Team *team;
    Team *aside; // whose work may overlap the team's; on the CPU, the team itself
    int lane;
    bool leader; // of its team: the one to write results that all members hold
} Worker;

typedef void Work(const Worker *, void *context);

// The same bytes on the host and in the back end's memory. On the CPU they are one block.
typedef struct {
    char *host, *device;
    int64_t bytes;
} Mirror;

typedef enum {
    MEMORY_DEVICE,
    MEMORY_STAGING, // the host's, for copies that the host does not wait for
} MemoryKind;

typedef struct Backend Backend;
struct Backend {
    const Kernels *kernels;
    const char *device; // its name
    int threads;        // of the host
    int lanes;          // the most that a run may have
    bool discrete;      // has its own memory, and works while the host goes on
    int64_t memory;     // bytes
    Type cache;         // of keys and values kept for decoding: bf16, unless fp32 was asked for

    bool int8; // for the products of large layers

    void *(*allocate)(Backend *, Arena *, MemoryKind, int64_t bytes); // zeroed
    void (*run)(Backend *, int lanes, Work *, void *context);

    // These are NULL unless it is discrete.
    void (*wait)(Team *, Team *other); // the team's next kernels see what the other's so far have done
    // An `early` copy need not wait for what is queued, because none of that touches its bytes.
    void (*copy)(Backend *, void *to, const void *from, int64_t bytes, bool early);
    void (*finish)(Backend *);
    // By backend_finish, adds the team's time since its last mark to *seconds, unless that is NULL. Slows the
    // run.
    void (*mark)(Team *, double *seconds);

    // Between ranks. An exchange starts after the runs so far and overlaps the next ones; those that follow
    // `settle` see its result.
    bool (*connect)(Backend *, Error *); // sets the other two
    void (*exchange)(Backend *, const Share *list, int64_t count, Direction);
    void (*settle)(Backend *);
};

typedef enum { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA } Device;
typedef enum { PRECISION_AUTO, PRECISION_FP32, PRECISION_BF16, PRECISION_INT8 } Precision;

typedef struct {
    Device device;
    Precision precision;
    int64_t threads; // 0: the usable cores
    const char *isa; // NULL: PHASOR_ISA, or else the best that the processor has
    int64_t gpu;     // which of this machine's, counted round
} BackendConfig;

Backend *backend_open(Arena *arena, const BackendConfig *config, Error *error);

// Under a launcher, joins the ranks' back ends, unless they are joined. All ranks must call it.
bool backend_connect(Backend *backend, Error *error);

// `lanes` divides backend->lanes.
static inline void backend_run(Backend *backend, int lanes, Work *work, void *context) {
    backend->run(backend, lanes, work, context);
}

static inline void backend_finish(Backend *backend) {
    if (backend->discrete) backend->finish(backend);
}

// Fails with "<what> needs X GB, but ...; <remedy>" unless that many bytes fit in the back end's memory.
bool backend_check_memory(const Backend *backend, double bytes, const char *what, const char *remedy,
                          Error *error);

#define DEVICE_NEW(backend, arena, type, count)                                                              \
    ((type *)(backend)->allocate(backend, arena, MEMORY_DEVICE, (count) * (int64_t)sizeof(type)))

// With `staged`, the host must leave a part that it is copying alone until backend_finish.
Mirror mirror_new(Backend *backend, Arena *arena, int64_t bytes, bool staged);

static inline void *on_device(Mirror mirror, const void *host) {
    return host ? mirror.device + ((const char *)host - mirror.host) : NULL;
}

static inline Mirror mirror_part(Mirror mirror, const void *host, int64_t bytes) {
    return (Mirror){(char *)host, (char *)on_device(mirror, host), bytes};
}

void mirror_upload(Backend *backend, Mirror mirror, bool early);
void mirror_download(Backend *backend, Mirror mirror); // the host has the bytes after backend_finish

// For backend_open. `absent` says that there is no usable GPU, as opposed to one that failed.
Backend *cpu_open(Arena *arena, const BackendConfig *config, Error *error);
Backend *cuda_open(Arena *arena, const BackendConfig *config, bool *absent, Error *error);
