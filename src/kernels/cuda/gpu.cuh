// What the CUDA back end's host side shares: streams, recorded commands, and the libraries.
#pragma once

#include "kernels/cuda/launch.cuh"

#include <cublasLt.h>

// Both end the process on failure.
void check_cuda(cudaError_t status, const char *call);
void check_blas(cublasStatus_t status, const char *call);
#define CUDA(call) check_cuda(call, #call)
#define BLAS(call) check_blas(blas.call, #call)

enum { LANES = 8, BLAS_WORKSPACE = 32 << 20 }; // streams; the bytes that cuBLAS's manual advises for Hopper

typedef struct Cuda Cuda;

struct Team {
    Cuda *cuda;
    cudaStream_t stream;
    cudaEvent_t reached;
    bool active; // it has joined the run that is being recorded
    void *scratch, *workspace;
    int64_t scratch_bytes;
    unsigned *counters;
};

struct Cuda {
    Backend backend;
    Kernels kernels;
    Gpu gpu;
    Arena arena;
    Team teams[LANES]; // runs begin and end on the first
    Team uploads, exchanges;
    void *communicator; // NCCL's, under a launcher
    cublasLtHandle_t blas;
    struct Replayer *replayer;
    struct Algorithms *algorithms;
};

// replay.cu

void replay_open(Cuda *cuda);
void record_wait(Team *team, Team *other);
void record_mark(Team *team, double *seconds);
void replay_submit(Cuda *cuda);     // queues what has been recorded
void replay_read_marks(Cuda *cuda); // once the GPU is idle

// matmul.cu

void matmul_open(Cuda *cuda);
int64_t cuda_packed_bytes(Matrix weight, bool transposed);
void cuda_pack(Team *team, Packed out, Matrix weight);

// collectives.cu

bool collectives_connect(Backend *backend, Error *error);
void collectives_wait(Cuda *cuda);

// libraries.cu. They are loaded at run time, so that the program starts on a machine without them.

#define BLAS_FUNCTIONS(X)                                                                                    \
    X(cublasLtCreate)                                                                                        \
    X(cublasLtDestroy)                                                                                       \
    X(cublasLtGetStatusString)                                                                               \
    X(cublasLtMatrixLayoutCreate)                                                                            \
    X(cublasLtMatrixLayoutDestroy)                                                                           \
    X(cublasLtMatmulDescCreate)                                                                              \
    X(cublasLtMatmulDescDestroy)                                                                             \
    X(cublasLtMatmulDescSetAttribute)                                                                        \
    X(cublasLtMatmulPreferenceCreate)                                                                        \
    X(cublasLtMatmulPreferenceDestroy)                                                                       \
    X(cublasLtMatmulPreferenceSetAttribute)                                                                  \
    X(cublasLtMatmulAlgoGetHeuristic)                                                                        \
    X(cublasLtMatmul)
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member
#define FUNCTION_POINTER(name) decltype(&::name) name;

extern struct Blas { BLAS_FUNCTIONS(FUNCTION_POINTER) } blas;

bool load_blas(Error *error);
