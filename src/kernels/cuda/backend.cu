// The CUDA back end: opens a GPU, owns its streams and memory, and fills in the table of kernels.
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/table.cuh"

extern "C" {
#include "base/machine.h"
}

#include <string.h>

enum { RESERVED_BYTES = 768 << 20 }; // for the kernels' scratch memory and the libraries

void check_cuda(cudaError_t status, const char *call) {
    if (status == cudaErrorMemoryAllocation)
        error_fatal("the GPU is out of memory; stop other programs on it, or choose a smaller model, length "
                    "or batch");
    if (status)
        error_fatal("the GPU failed: %s, in %.*s", cudaGetErrorString(status), (int)strcspn(call, "("), call);
}

void check_blas(cublasStatus_t status, const char *call) {
    if (status)
        error_fatal("the GPU failed: %s, in %.*s", blas.cublasLtGetStatusString(status),
                    (int)strcspn(call, "("), call);
}

static void finish(Backend *backend) {
    Cuda *cuda = (Cuda *)backend;
    if (cuda->communicator) collectives_wait(cuda);
    CUDA(cudaStreamSynchronize(cuda->teams->stream));
    replay_read_marks(cuda);
}

static void *allocate(Backend *backend, Arena *arena, MemoryKind kind, int64_t bytes) {
    void *memory;
    bytes = max64(bytes, 1);
    if (kind == MEMORY_STAGING) {
        if (cudaMallocHost(&memory, bytes))
            error_fatal("out of memory for the GPU's batches; choose a smaller --batch-size");
        arena_defer(
            arena, [](void *block) { CUDA(cudaDeviceSynchronize()), CUDA(cudaFreeHost(block)); }, memory);
        return memset(memory, 0, bytes);
    }
    cudaStream_t stream = ((Cuda *)backend)->uploads.stream;
    CUDA(cudaMalloc(&memory, bytes));
    arena_defer(
        arena, [](void *block) { CUDA(cudaDeviceSynchronize()), CUDA(cudaFree(block)); }, memory);
    CUDA(cudaMemsetAsync(memory, 0, bytes, stream));
    CUDA(cudaStreamSynchronize(stream));
    return memory;
}

static void copy(Backend *backend, void *to, const void *from, int64_t bytes, bool early) {
    Cuda *cuda = (Cuda *)backend;
    const Team *team = early ? &cuda->uploads : cuda->teams;
    CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, team->stream));
    if (!early) return;
    CUDA(cudaEventRecord(team->reached, team->stream));
    CUDA(cudaStreamWaitEvent(cuda->teams->stream, team->reached, 0));
}

static void run(Backend *backend, int lanes, Work *work, void *context) {
    Cuda *cuda = (Cuda *)backend;
    Team *teams = cuda->teams;
    for (int lane = 1; lane < lanes; lane++) record_wait(teams + lane, teams);
    for (int lane = 0; lane < lanes; lane++) {
        const Worker worker = {backend->kernels, teams + lane, teams + (lanes == 1 ? 1 : lane), lane, true};
        work(&worker, context);
    }
    replay_submit(cuda);
}

const Gpu *team_gpu(const Team *team) { return &team->cuda->gpu; }
Type team_operand(const Team *team) { return team->cuda->kernels.operand; }
unsigned *team_counters(Team *team) { return team->counters; }

// An outgrown block stays, since recorded commands point into it.
void *team_scratch_memory(Team *team, int64_t bytes) {
    if (bytes > team->scratch_bytes || !team->scratch) {
        team->scratch_bytes = max64(bytes, max64(2 * team->scratch_bytes, 1 << 20));
        team->scratch =
            allocate(&team->cuda->backend, &team->cuda->arena, MEMORY_DEVICE, team->scratch_bytes);
    }
    return team->scratch;
}

static Kernels table_for(Type operand) {
    return Kernels{.name = operand == BF16 ? "cuda_bf16" : "cuda_fp32",
                   .operand = operand,
                   .packed_bytes =
                       operand == BF16 ? cuda_packed_bytes : [](Matrix, bool) { return (int64_t)0; },
                   .pack = cuda_pack,
                   .matmul = cuda_matmul,
                   .add = cuda_add,
                   .multiply = cuda_multiply,
                   .gather = cuda_gather,
                   .scatter = cuda_scatter,
                   .remap = cuda_remap,
                   .sum_rows = cuda_sum_rows,
                   .largest = cuda_largest,
                   .maximum = cuda_maximum,
                   .maximum_backward = cuda_maximum_backward,
                   .norm = cuda_norm,
                   .norm_backward = cuda_norm_backward,
                   .activate = cuda_activate,
                   .activate_backward = cuda_activate_backward,
                   .cross_entropy = cuda_cross_entropy,
                   .attention = cuda_attention,
                   .attention_backward = cuda_attention_backward,
                   .rotations = cuda_rotations,
                   .rotations_backward = cuda_rotations_backward,
                   .cayley = cuda_cayley,
                   .cayley_backward = cuda_cayley_backward,
                   .rotate = cuda_rotate,
                   .rotate_backward = cuda_rotate_backward,
                   .blend = cuda_blend,
                   .blend_backward = cuda_blend_backward,
                   .mix_heads = cuda_mix_heads,
                   .mix_heads_backward = cuda_mix_heads_backward,
                   .reduce = cuda_reduce,
                   .momentum = cuda_momentum,
                   .update = cuda_update};
}

static void close_team(void *resource) {
    const Team *team = (Team *)resource;
    CUDA(cudaStreamSynchronize(team->stream));
    CUDA(cudaStreamDestroy(team->stream));
    CUDA(cudaEventDestroy(team->reached));
}

static void open_team(Team *team, Cuda *cuda) {
    team->cuda = cuda;
    CUDA(cudaStreamCreateWithFlags(&team->stream, cudaStreamNonBlocking));
    CUDA(cudaEventCreateWithFlags(&team->reached, cudaEventDisableTiming));
    arena_defer(&cuda->arena, close_team, team);
}

static bool find_gpu(cudaDeviceProp *gpu, int64_t number, Error *error) {
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary)
        return FAIL(error, "this machine has no NVIDIA driver for CUDA %d; install one, or use --device cpu",
                    CUDART_VERSION / 1000);
    if (status || !count)
        return FAIL(error, "found no NVIDIA GPU (%s); use --device cpu",
                    cudaGetErrorString(status ? status : cudaErrorNoDevice));
    CUDA(cudaGetDeviceProperties(gpu, (int)(number % count)));
    if (gpu->major < 8)
        return FAIL(error,
                    "the %s has compute capability %d.%d, and 8.0 is needed (A100, RTX 30 and later); use "
                    "--device cpu",
                    gpu->name, gpu->major, gpu->minor);
    CUDA(cudaSetDevice((int)(number % count)));
    return true;
}

Backend *cuda_open(Arena *arena, const BackendConfig *config, bool *absent, Error *error) {
    if ((*absent = config->precision == PRECISION_INT8)) {
        error_set(error, true, "--precision int8 is for the CPU; leave it out, or use --device cpu");
        return NULL;
    }
    cudaDeviceProp gpu;
    if ((*absent = !find_gpu(&gpu, config->gpu, error)) || !load_blas(error)) return NULL;
    size_t free, total;
    CUDA(cudaMemGetInfo(&free, &total));
    Cuda *cuda = NEW(arena, Cuda, 1);
    arena_defer(
        arena, [](void *own) { arena_free((Arena *)own); }, &cuda->arena);
    cuda->kernels = table_for(config->precision == PRECISION_FP32 ? F32 : BF16);
    cuda->gpu = Gpu{gpu.multiProcessorCount, (int)gpu.sharedMemPerBlockOptin, gpu.major};
    cuda->backend = Backend{.kernels = &cuda->kernels,
                            .device = arena_format(arena, "%s", gpu.name),
                            .threads = (int)(config->threads ? config->threads : usable_cores()),
                            .lanes = LANES,
                            .discrete = true,
                            .memory = (int64_t)free - min64(RESERVED_BYTES, (int64_t)free / 4),
                            .cache = cuda->kernels.operand,
                            .allocate = allocate,
                            .run = run,
                            .wait = record_wait,
                            .copy = copy,
                            .finish = finish,
                            .mark = record_mark,
                            .connect = collectives_connect};
    open_team(&cuda->uploads, cuda);
    open_team(&cuda->exchanges, cuda);
    unsigned *counters = DEVICE_NEW(&cuda->backend, &cuda->arena, unsigned, (int64_t)LANES *TEAM_COUNTERS);
    for (int64_t lane = 0; lane < LANES; lane++) {
        open_team(cuda->teams + lane, cuda);
        cuda->teams[lane].counters = counters + lane * TEAM_COUNTERS;
    }
    matmul_open(cuda);
    replay_open(cuda);
    return &cuda->backend;
}
