// Exchanges between GPUs, through NCCL, on a stream of their own.
//
// They are queued between runs, and so are never part of a CUDA graph. NCCL requires that all ranks capture a
// call or none, and ranks whose batches differ in shape would not choose alike.
#include "kernels/cuda/gpu.cuh"

#if __has_include(<nccl.h>)

#include <dlfcn.h>
#include <nccl.h>
#include <sched.h>

enum { NCCL_BYTES = 1 << 30 }; // set aside for the buffers that it allocates at its first calls

// clang-format off
#define NCCL_FUNCTIONS(X) \
    X(ncclGetUniqueId) X(ncclCommInitRank) X(ncclCommDestroy) X(ncclGetErrorString) X(ncclCommGetAsyncError) \
    X(ncclGroupStart) X(ncclGroupEnd) X(ncclReduce) X(ncclBroadcast)
// clang-format on

static struct { NCCL_FUNCTIONS(FUNCTION_POINTER) } nccl;

static bool load_nccl(Error *error) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    bool found = library;
#define FIND(name) found = found && (nccl.name = (decltype(nccl.name))dlsym(library, #name));
    NCCL_FUNCTIONS(FIND)
    return found || FAIL(error, "%s; add NCCL's folder to LD_LIBRARY_PATH, or use --device cpu", dlerror());
}

static void check_nccl(ncclResult_t status) {
    if (status)
        error_fatal("the GPUs cannot exchange data: %s; NCCL_DEBUG=WARN shows why",
                    nccl.ncclGetErrorString(status));
}

static void follow(const Team *team, const Team *other) {
    CUDA(cudaEventRecord(other->reached, other->stream));
    CUDA(cudaStreamWaitEvent(team->stream, other->reached, 0));
}

static void exchange(Backend *backend, const Share *list, int64_t count, Direction direction) {
    Cuda *cuda = (Cuda *)backend;
    ncclComm_t all = (ncclComm_t)cuda->communicator;
    cudaStream_t stream = cuda->exchanges.stream;
    follow(&cuda->exchanges, cuda->teams);
    check_nccl(nccl.ncclGroupStart());
    for (const Share *s = list; s < list + count; s++)
        check_nccl(
            direction == TO_OWNER
                ? nccl.ncclReduce(s->data, s->data, s->count, ncclFloat32, ncclSum, s->owner, all, stream)
                : nccl.ncclBroadcast(s->data, s->data, s->count, ncclFloat32, s->owner, all, stream));
    check_nccl(nccl.ncclGroupEnd());
}

static void settle(Backend *backend) { follow(((Cuda *)backend)->teams, &((Cuda *)backend)->exchanges); }

// An exchange that the network has broken never ends, so a plain wait for the stream would hang.
void collectives_wait(Cuda *cuda) {
    cudaError_t status;
    while ((status = cudaStreamQuery(cuda->exchanges.stream)) == cudaErrorNotReady) {
        ncclResult_t fault;
        check_nccl(nccl.ncclCommGetAsyncError((ncclComm_t)cuda->communicator, &fault));
        check_nccl(fault);
        sched_yield();
    }
    check_cuda(status, "cudaStreamQuery");
}

bool collectives_connect(Backend *backend, Error *error) {
    Cuda *cuda = (Cuda *)backend;
    if (!ranks_succeed(load_nccl(error), error)) return false;
    ncclUniqueId id = {};
    if (!ranks.rank) check_nccl(nccl.ncclGetUniqueId(&id));
    ranks.mpi->broadcast(&id, sizeof id, 0);
    ncclComm_t all;
    if (ncclResult_t status = nccl.ncclCommInitRank(&all, ranks.count, id, ranks.rank))
        return FAIL(error,
                    "the GPUs cannot connect: %s; start at most one rank for each GPU, or use --device cpu "
                    "(NCCL_DEBUG=WARN shows more)",
                    nccl.ncclGetErrorString(status));
    arena_defer(
        &cuda->arena,
        [](void *communicator) {
            CUDA(cudaDeviceSynchronize()), nccl.ncclCommDestroy((ncclComm_t)communicator);
        },
        cuda->communicator = all);
    backend->memory -= min64(NCCL_BYTES, backend->memory / 4);
    backend->exchange = exchange;
    backend->settle = settle;
    return true;
}

#else

void collectives_wait(Cuda *) {}

bool collectives_connect(Backend *, Error *error) {
    return FAIL(error, "this build has no NCCL, which ranks on GPUs need; install it and build again, or use "
                       "--device cpu");
}

#endif
