// Matrix products on cuBLASLt. It stores matrices by columns, so it is asked for out^T = b^T a^T.
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/spread.cuh"
#include "kernels/cuda/table.cuh"

#include <map>
#include <string.h>

enum { B, A, BASE, OUT, MATRICES }; // in the library's order
enum { ALIGNED = 16 };              // bytes, which is all that its fastest kernels need

struct Shape {
    int64_t rows, cols, stride, type, alignment;
};

// All that the choice of an algorithm depends on.
struct Problem {
    Shape matrices[MATRICES];
    int64_t transposed[2], has_bias;
    bool operator<(const Problem &other) const { return memcmp(this, &other, sizeof other) < 0; }
};

struct Product {
    Problem problem;
    void *data[MATRICES];
    const void *bias;
    float alpha, beta;
};

struct Algorithms : std::map<Problem, cublasLtMatmulAlgo_t> {};

// The library's first suggestion. Timing several would be faster at times, but runs would no longer repeat.
static cublasLtMatmulAlgo_t choose(Cuda *cuda, const Problem &p, cublasLtMatmulDesc_t operation,
                                   const cublasLtMatrixLayout_t *layouts) {
    if (auto known = cuda->algorithms->find(p); known != cuda->algorithms->end()) return known->second;
    cublasLtMatmulPreference_t preference;
    BLAS(cublasLtMatmulPreferenceCreate(&preference));
    auto prefer = [&](int attribute, auto value) {
        BLAS(cublasLtMatmulPreferenceSetAttribute(preference, (cublasLtMatmulPreferenceAttributes_t)attribute,
                                                  &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, (uint64_t)BLAS_WORKSPACE);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           (uint32_t)CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE); // fp32 partial sums
    for (int i = 0; i < MATRICES; i++)
        prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, (uint32_t)p.matrices[i].alignment);
    cublasLtMatmulHeuristicResult_t best;
    int found;
    BLAS(cublasLtMatmulAlgoGetHeuristic(cuda->blas, operation, layouts[B], layouts[A], layouts[BASE],
                                        layouts[OUT], preference, 1, &best, &found));
    check_blas(found ? best.state : CUBLAS_STATUS_NOT_SUPPORTED, "cublasLtMatmulAlgoGetHeuristic");
    BLAS(cublasLtMatmulPreferenceDestroy(preference));
    if (cuda->algorithms->size() > 1 << 16) cuda->algorithms->clear();
    return (*cuda->algorithms)[p] = best.algo;
}

static void multiply(Team *team, cudaStream_t stream, const void *arguments) {
    const Product &product = *(const Product *)arguments;
    const Problem &p = product.problem;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[MATRICES];
    BLAS(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
        BLAS(cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, p.transposed[B] ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, p.transposed[A] ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (p.has_bias) {
        set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
        set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
    }
    for (int i = 0; i < MATRICES; i++) {
        const Shape s = p.matrices[i];
        BLAS(cublasLtMatrixLayoutCreate(layouts + i, s.type == F32 ? CUDA_R_32F : CUDA_R_16BF, s.cols, s.rows,
                                        s.stride));
    }
    const cublasLtMatmulAlgo_t algorithm = choose(team->cuda, p, operation, layouts);
    BLAS(cublasLtMatmul(team->cuda->blas, operation, &product.alpha, product.data[B], layouts[B],
                        product.data[A], layouts[A], &product.beta, product.data[BASE], layouts[BASE],
                        product.data[OUT], layouts[OUT], &algorithm, team->workspace, BLAS_WORKSPACE,
                        stream));
    for (cublasLtMatrixLayout_t layout : layouts) BLAS(cublasLtMatrixLayoutDestroy(layout));
    BLAS(cublasLtMatmulDescDestroy(operation));
}

static Matrix dense(void *data, Matrix like, Type type) {
    return Matrix{data, like.rows, like.cols, like.cols, type, false};
}

int64_t cuda_packed_bytes(Matrix weight, bool transposed) {
    return transposed ? 2 * weight.rows * weight.cols : 0;
}

void cuda_pack(Team *team, Packed out, Matrix weight) {
    if (out.transposed && team_operand(team) == BF16)
        cuda_add(team, dense(out.transposed, weight, BF16), {}, weight, {});
}

static int64_t alignment_of(Matrix m) {
    const uintptr_t bits = (uintptr_t)m.data | m.stride * type_size(m.type) | ALIGNED;
    return (int64_t)(bits & -bits);
}

// The library takes a and b as operands, and adds the bias after scaling, in the type of the result.
static void convert(Team *team, Matrix *a, Matrix *b, Matrix *bias, Type out_type, float scale) {
    Matrix *const all[] = {a, b, bias};
    const Type types[] = {team_operand(team), team_operand(team), out_type};
    int64_t ends[4] = {0};
    for (int i = 0; i < 3; i++) {
        const Matrix m = *all[i];
        bool copied =
            m.data && (m.type != types[i] || (all[i] == bias && (scale != 1 || alignment_of(m) < ALIGNED)));
        ends[i + 1] =
            ends[i] + (copied ? round_up(m.rows * round_up(m.cols, 8) * type_size(types[i]), 256) : 0);
    }
    char *scratch = (char *)team_scratch_memory(team, ends[3]);
    for (int i = 0; i < 3; i++) {
        if (ends[i + 1] == ends[i]) continue;
        const Matrix copy = {scratch + ends[i],         all[i]->rows, all[i]->cols,
                             round_up(all[i]->cols, 8), types[i],     false};
        cuda_gather(team, copy, *all[i], {}, all[i] == bias ? scale : 1);
        *all[i] = copy;
    }
}

// The library takes no empty product, and may refuse a bias where b has one row or one column.
struct ThinProduct {
    Matrix out, a, b, base, bias;
    int64_t depth;
    float scale;
    bool a_transposed, b_transposed;

    template <int> METHOD void run(int64_t row, int64_t col) const {
        float sum = 0;
        for (int64_t k = 0; k < depth; k++)
            sum += (a_transposed ? load_one(a, k, row) : load_one(a, row, k)) *
                   (b_transposed ? load_one(b, col, k) : load_one(b, k, col));
        overwrite(out, row, col,
                  load<1>(base, row, col, base.data) + load<1>(bias, 0, col, bias.data) +
                      Pack<1>{{scale * sum}});
    }
};

void cuda_matmul(Team *team, const Matmul *m) {
    Matrix out = m->out, a = m->a, b = m->b, base = m->out.accumulate ? m->out : m->base;
    if (!out.data || !out.rows || !out.cols) return;
    Matrix bias = {(void *)m->bias, 1, out.cols, 0, F32, false};
    const float scale = m->scale ? m->scale : 1;
    const int64_t depth = m->a_transposed ? a.rows : a.cols;
    if (base.data && base.type != out.type) {
        cuda_add(team, out, base, {}, {});
        base = out;
    }
    if (m->b_packed.transposed && team_operand(team) == BF16) b = dense(m->b_packed.transposed, b, BF16);
    convert(team, &a, &b, &bias, out.type, scale);
    if (!depth || (bias.data && (depth == 1 || out.cols == 1)))
        return spread<1>(team,
                         ThinProduct{out, a, b, base, bias, depth, scale, m->a_transposed, m->b_transposed},
                         out.rows, out.cols, 1);
    if (!team->workspace)
        team->workspace = DEVICE_NEW(&team->cuda->backend, &team->cuda->arena, char, BLAS_WORKSPACE);

    Product product = {{{}, {m->b_transposed, m->a_transposed}, bias.data != NULL},
                       {},
                       bias.data,
                       scale,
                       base.data ? 1.0f : 0.0f};
    const Matrix matrices[] = {b, a, base.data ? base : out, out};
    for (int i = 0; i < MATRICES; i++) {
        const Matrix x = matrices[i];
        product.problem.matrices[i] = {x.rows, x.cols, max64(x.stride, x.cols), x.type, alignment_of(x)};
        product.data[i] = x.data;
    }
    record_call(team, multiply, &product, sizeof product);
}

void matmul_open(Cuda *cuda) {
    BLAS(cublasLtCreate(&cuda->blas));
    cuda->algorithms = new Algorithms();
    arena_defer(
        &cuda->arena,
        [](void *resource) {
            BLAS(cublasLtDestroy(((Cuda *)resource)->blas));
            delete ((Cuda *)resource)->algorithms;
        },
        cuda);
}
