// cuBLASLt's product, D = alpha op(A) op(B) + beta C + bias, with the restrictions that its documents state.
#include "cublasLt.h"
#include "internal.h"
#include "nccl.h"

#include <array>

namespace {

typedef cublasLtMatrixLayoutOpaque_t Layout;
typedef cublasLtMatmulDescOpaque_t Description;
typedef std::array<Layout, 4> Layouts;
enum { A, B, C, D };

const cublasStatus_t OK = CUBLAS_STATUS_SUCCESS;

size_t size_of(cudaDataType type) { return type == CUDA_R_32F ? 4 : 2; }

float element(const void *data, cudaDataType type, int64_t at) {
    return type == CUDA_R_32F ? ((const float *)data)[at]
                              : __uint_as_float(((const uint16_t *)data)[at] << 16);
}

template <typename T> cublasStatus_t set(T &attribute, const void *value, size_t bytes) {
    EMULATOR_CHECK(bytes == sizeof attribute, "an attribute of cuBLASLt has the wrong size");
    memcpy(&attribute, value, bytes);
    return OK;
}

// Checks a problem, and returns what an algorithm for it may rely on: types, transposes, strides' alignment.
uint64_t kind_of(const Description &how, const Layouts &m) {
    const bool ta = how.transposed[A], tb = how.transposed[B];
    EMULATOR_CHECK((ta ? m[A].cols : m[A].rows) == m[D].rows && (tb ? m[B].rows : m[B].cols) == m[D].cols &&
                       (ta ? m[A].rows : m[A].cols) == (tb ? m[B].cols : m[B].rows) &&
                       m[C].rows == m[D].rows && m[C].cols == m[D].cols,
                   "cuBLASLt: the shapes do not agree");
    EMULATOR_CHECK(m[A].type == m[B].type && m[C].type == m[D].type &&
                       size_of(m[A].type) <= size_of(m[D].type),
                   "cuBLASLt has no product of these types");
    EMULATOR_CHECK(how.bias_type == -1 || how.bias_type == m[D].type,
                   "cuBLASLt: the bias must have D's type");
    EMULATOR_CHECK(how.epilogue != CUBLASLT_EPILOGUE_BIAS || (m[A].rows > 1 && m[A].cols > 1),
                   "cuBLASLt may refuse a bias where A has one row or one column");
    uint64_t kind = how.epilogue * 4 + ta * 2 + tb;
    for (const Layout &each : m) {
        EMULATOR_CHECK(each.rows > 0 && each.cols > 0 && each.stride >= each.rows, "cuBLASLt: a bad layout");
        kind = kind << 8 | each.type << 4 | __builtin_ctzll(each.stride * size_of(each.type) | 16);
    }
    return kind;
}

// op(M), dense and column by column.
std::vector<float> dense(const void *data, const Layout &m, bool transposed) {
    std::vector<float> values(m.rows * m.cols);
    for (int64_t c = 0; c < m.cols; c++)
        for (int64_t r = 0; r < m.rows; r++)
            values[transposed ? r * m.cols + c : c * m.rows + r] = element(data, m.type, c * m.stride + r);
    return values;
}

UNCHECKED void multiply(float *__restrict out, const float *a, const float *b, int64_t rows, int64_t cols,
                        int64_t depth) {
    for (int64_t c = 0; c < cols; c++)
        for (int64_t k = 0; k < depth; k++)
            for (int64_t r = 0; r < rows; r++) out[c * rows + r] += a[k * rows + r] * b[c * depth + k];
}

void product(const Description &how, const Layouts &m, std::array<const void *, 4> data, float alpha,
             float beta) {
    const int64_t rows = m[D].rows, cols = m[D].cols;
    const std::vector<float> a = dense(data[A], m[A], how.transposed[A]),
                             b = dense(data[B], m[B], how.transposed[B]);
    std::vector<float> sums(rows * cols);
    multiply(sums.data(), a.data(), b.data(), rows, cols, (int64_t)a.size() / rows);
    for (int64_t c = 0; c < cols; c++)
        for (int64_t r = 0; r < rows; r++) {
            float value = fault_factor() * alpha * sums[c * rows + r];
            if (beta != 0) value += beta * element(data[C], m[C].type, c * m[C].stride + r);
            if (how.epilogue == CUBLASLT_EPILOGUE_BIAS) value += element(how.bias, m[D].type, r);
            if (m[D].type == CUDA_R_32F)
                ((float *)data[D])[c * m[D].stride + r] = value;
            else
                ((uint16_t *)data[D])[c * m[D].stride + r] = to_bf16_pair(value, 0);
        }
}

} // namespace

const char *cublasLtGetStatusString(cublasStatus_t status) { return status ? "not supported" : "success"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) { return *handle = (cublasLtHandle_t) new char, OK; }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return delete (char *)handle, OK; }

cublasStatus_t cublasLtMatrixLayoutCreate(Layout **layout, cudaDataType type, uint64_t rows, uint64_t cols,
                                          int64_t stride) {
    return *layout = new Layout{(int64_t)rows, (int64_t)cols, stride, type}, OK;
}

cublasStatus_t cublasLtMatmulDescCreate(Description **how, cublasComputeType_t, cudaDataType scale) {
    EMULATOR_CHECK(scale == CUDA_R_32F, "cuBLASLt: sums in fp32 need scales in fp32");
    return *how = new Description{{}, CUBLASLT_EPILOGUE_DEFAULT, -1}, OK;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
    return *preference = new cublasLtMatmulPreferenceOpaque_t{0, 7, {256, 256, 256, 256}}, OK;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(Layout *layout) { return delete layout, OK; }
cublasStatus_t cublasLtMatmulDescDestroy(Description *how) { return delete how, OK; }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wishes) {
    return delete wishes, OK;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(Description *how, cublasLtMatmulDescAttributes_t which,
                                              const void *value, size_t bytes) {
    if (which == CUBLASLT_MATMUL_DESC_EPILOGUE) return set(how->epilogue, value, bytes);
    if (which == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return set(how->bias, value, bytes);
    if (which == CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE) return set(how->bias_type, value, bytes);
    return set(how->transposed[which - CUBLASLT_MATMUL_DESC_TRANSA], value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t which,
                                                    const void *value, size_t bytes) {
    if (which == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return set(preference->workspace, value, bytes);
    if (which == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return set(preference->reductions, value, bytes);
    return set(preference->alignment[which - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, Description *how, Layout *a, Layout *b,
                                              Layout *c, Layout *d, cublasLtMatmulPreference_t preference,
                                              int, cublasLtMatmulHeuristicResult_t *results, int *found) {
    *results = {{*preference, kind_of(*how, {*a, *b, *c, *d})}, preference->workspace, OK}, *found = 1;
    return OK;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, Description *how, const void *alpha, const void *a,
                              Layout *a_layout, const void *b, Layout *b_layout, const void *beta,
                              const void *c, Layout *c_layout, void *d, Layout *d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
    const Layouts m = {*a_layout, *b_layout, *c_layout, *d_layout};
    const std::array<const void *, 4> data = {a, b, c, d};
    const uint64_t kind = kind_of(*how, m);
    EMULATOR_CHECK(!algorithm || algorithm->kind == kind,
                   "cuBLASLt: an algorithm for another kind of problem");
    EMULATOR_CHECK((uintptr_t)workspace % 256 == 0 &&
                       (!workspace_bytes || device_can_reach(workspace, workspace_bytes)) &&
                       (!algorithm || workspace_bytes >= algorithm->preference.workspace),
                   "cuBLASLt: a bad workspace");
    for (int i = 0; i < 4; i++) {
        if (i == C && *(const float *)beta == 0) continue;
        EMULATOR_CHECK((uintptr_t)data[i] % (algorithm ? algorithm->preference.alignment[i] : 256) == 0,
                       "cuBLASLt: %c is not aligned as was promised", 'A' + i);
        EMULATOR_CHECK(
            device_can_reach(data[i], ((m[i].cols - 1) * m[i].stride + m[i].rows) * size_of(m[i].type)),
            "cuBLASLt: %c leaves its allocation", 'A' + i);
    }
    EMULATOR_CHECK(d != a && d != b && (d != c || m[C].stride == m[D].stride),
                   "cuBLASLt: D overlaps an input");
    EMULATOR_CHECK(how->epilogue != CUBLASLT_EPILOGUE_BIAS ||
                       device_can_reach(how->bias, m[D].rows * size_of(m[D].type)),
                   "cuBLASLt: the bias leaves its allocation");
    enqueue(stream, [how = *how, m, data, alpha = *(const float *)alpha, beta = *(const float *)beta] {
        product(how, m, data, alpha, beta);
    });
    return OK;
}

void *emulator_dlopen(const char *name, int) {
    return strstr(name, "libcublasLt.so") || strstr(name, "libnccl.so") ? emulator() : nullptr;
}

void *emulator_dlsym(void *, const char *name) {
#define OFFER(function)                                                                                      \
    if (!strcmp(name, "cublasLt" #function)) return (void *)cublasLt##function
    OFFER(GetStatusString);
    OFFER(Create);
    OFFER(Destroy);
    OFFER(MatrixLayoutCreate);
    OFFER(MatrixLayoutDestroy);
    OFFER(MatmulDescCreate);
    OFFER(MatmulDescDestroy);
    OFFER(MatmulDescSetAttribute);
    OFFER(MatmulPreferenceCreate);
    OFFER(MatmulPreferenceDestroy);
    OFFER(MatmulPreferenceSetAttribute);
    OFFER(MatmulAlgoGetHeuristic);
    OFFER(Matmul);
    return emulator_nccl_function(name);
}
