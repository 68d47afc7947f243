// The kernel table: all the arithmetic that a back end supplies.
//
// Kernels run inside backend_run (backend.h). Every thread of a team makes the same call with the same
// arguments, and the team's next call sees the whole result. Results depend on the team's size, never on
// timing. Pointers to data, indices and results are to the back end's memory; the argument structs are the
// host's.
#pragma once

#include "base/common.h"

typedef enum { F32, BF16 } Type;

PORTABLE int64_t type_size(Type type) { return type == F32 ? 4 : 2; }

// A view of rows. Optional arguments are absent when `data` is NULL.
typedef struct {
    void *data;
    int64_t rows, cols, stride; // stride in elements
    Type type;
    bool accumulate; // as an output: add to what is there
} Matrix;

PORTABLE Matrix matrix_of(float *data, int64_t rows, int64_t cols) {
    return (Matrix){.data = data, .rows = rows, .cols = cols, .stride = cols};
}

PORTABLE void *matrix_at(Matrix m, int64_t row, int64_t col) {
    return (char *)m.data + (row * m.stride + col) * type_size(m.type);
}

PORTABLE Matrix matrix_block(Matrix m, int64_t row, int64_t rows, int64_t col, int64_t cols) {
    return m.data ? (Matrix){matrix_at(m, row, col), rows, cols, m.stride, m.type, m.accumulate}
                  : (Matrix){0};
}

PORTABLE Matrix matrix_rows(Matrix m, int64_t row, int64_t rows) {
    return matrix_block(m, row, rows, 0, m.cols);
}
PORTABLE Matrix matrix_cols(Matrix m, int64_t col, int64_t cols) {
    return matrix_block(m, 0, m.rows, col, cols);
}

// Row r stands for row at[r] - origin of another matrix; for row r itself if `at` is NULL.
typedef struct {
    const int32_t *at;
    int64_t origin;
} Index;

PORTABLE int64_t index_at(Index index, int64_t row) { return index.at ? index.at[row] - index.origin : row; }

// A weight W [out, in] in the layouts that the back end's products read fastest. Either may be NULL.
typedef struct {
    void *transposed; // for x W^T
    void *plain;      // for dy W
    bool int8; // the copies are block-scaled int8, and so are the operands of a product that is given this
} Packed;

// out [M, N] = base + scale (a [M, K] b [K, N] + bias), with operands rounded to the back end's type.
typedef struct {
    Matrix out, a, b;
    bool a_transposed, b_transposed; // stored as [K, M], as [N, K]
    Packed b_packed;
    Matrix base;       // not together with out.accumulate
    const float *bias; // this and `base` may be rounded to out's type first
    float scale;       // 0 stands for 1
} Matmul;

// Zeroes a share of the values and scales the rest up. The draw depends on the key and the place in the
// batch.
typedef struct {
    float rate;
    uint32_t key;
    int64_t first_row;
    int64_t sample_rows; // if not 0, one draw for each run of this many rows: stochastic depth
} Dropout;

// RMSNorm, or LayerNorm if there is a bias. The same struct holds the gradients.
typedef struct {
    Matrix out, in, gain, bias;
} Norm;

typedef enum { SILU, GELU_TANH, GELU_ERF } Activation;

// A head's first `width` channels form n = width / size blocks; block i is channels (i, i + n, i + 2n, ...).
// Pairs turn by complex numbers, stored as (real | imaginary). Larger blocks turn by matrices, stored by
// wrapped diagonals, so that turning is `size` element-wise products of whole heads.
typedef struct {
    int64_t width, size;
} Blocks;

PORTABLE int64_t state_width(Blocks b) { return b.size == 2 ? b.width : b.size * b.width; }

// Entry (row, col) of block i's matrix is at i + n state_run(size, row, col).
PORTABLE int64_t state_run(int64_t size, int64_t row, int64_t col) {
    return (col - row + size) % size * size + row;
}

// Turns each head of `in` by its row's state. Heads share states in equal groups. The state's gradient needs
// `in` as it was.
typedef struct {
    Matrix out, in; // [rows, heads x head_dim]; may be the same memory
    Matrix state;   // [any, state heads x state_width]
    Index state_row;
    int64_t head_dim;
    Blocks blocks;
} Rotate;

// Row r is key self(r), and sees keys self(r) - before[r] to self(r) + after[r]. That covers causal, full,
// document and window masks. Rows come in groups; two groups share no keys. Within a group, neither the first
// nor the last key that a row sees comes before that of an earlier row.
typedef struct {
    const int32_t *before, *after;
    Index self;
    Index group_start; // [groups + 1]
    int64_t groups;
    int64_t most_rows, most_keys; // bounds that the host knows: for a group; for one row to see
} Mask;

// What is added to a score. The first two are for a key that lies `offset` = self(r) - key >= 0 rows back.
typedef enum {
    BIAS_NONE,
    BIAS_TABLE, // bias [heads, any]: bias[head, offset]; the last column serves all larger offsets
    BIAS_FIRE,  // bias [1, ...] is c, threshold, w1 [FIRE_UNITS], b1 [FIRE_UNITS], w2 [heads, FIRE_UNITS]:
                // w2[head] . relu(w1 u + b1), u = psi(offset) / (psi(max(coordinate, |threshold|)) + 1e-6),
                // psi(x) = ln(1 + |c x|)
    BIAS_ARRAY, // bias [rows, heads x window]: bias[r, head, key - the first key that r sees]. Its gradient
                // is 0 past the keys that r sees
} BiasKind;

enum { FIRE_UNITS = 32 };

// The same struct holds the gradients.
typedef struct {
    Matrix q;         // [rows, heads x d]
    Matrix k;         // [keys, kv_heads x d]
    Matrix values[2]; // [keys, kv_heads x any even width]; the second is optional
    Matrix out[2];    // [rows, heads x that width]
    Matrix bias;
} AttentionData;

typedef struct {
    AttentionData data;
    Matrix log_sum; // [rows, heads]: each softmax's normaliser, which the backward pass reads
    int64_t heads, kv_heads;
    Mask mask;
    BiasKind bias_kind;
    const double *coordinates; // FIRE: row r's is coordinates[position[r]]
    Index position;
} Attention;

// out[g] = base[g] + sum over the heads h of group g of gain[h] * in[h], channel by channel.
typedef struct {
    Matrix out, base; // [rows, groups x width]
    Matrix in, gain;  // [rows, heads x width], [1, heads x width]
    int64_t width;
} Blend;

// out[h] = in[h] + sum over j of mix[h, j] in[j], with one matrix a row.
typedef struct {
    Matrix out, in; // [rows, heads x width]
    Matrix mix;     // [rows, heads x heads]
    int64_t heads;
} MixHeads;

// out[p] = amplitude exp(sum over axes of coordinates[p, axis] generators[axis]) for each head, in double.
// A pair's generator is its frequency; a larger block's is a skew matrix, laid out as its state is.
typedef struct {
    Matrix out;                // [positions, heads x state_width]
    Matrix generators;         // [axes, heads x (width / 2 for pairs, else state_width)]
    const double *coordinates; // [positions, axes]
    Blocks blocks;
    float amplitude;
} Rotations;

typedef struct {
    int32_t from;
    float weight;
} Tap;

// A sparse linear map. `out` and `in` are dense, each cut into `pieces` equal pieces, and each piece into
// runs of `run` values. In every piece, run i of out is the sum over taps[start[i]] to taps[start[i + 1] - 1]
// of weight times run (from - origin) of in. That copies, pads, pools, cuts windows and lays out
// convolutions.
typedef struct {
    const int32_t *start;
    const Tap *taps;
    int64_t run, pieces, origin;
} Remap;

typedef struct {
    Matrix logits;   // [rows, classes]
    Matrix gradient; // optional: of scale times the summed loss
    const int32_t *target;
    const int32_t *other;     // optional: a second class, which takes `other_share` of the row's label
    const float *other_share; // [rows]
    float smoothing;          // the share of the label that is spread over all classes
    float scale;
    float *loss;        // [rows], in nats
    int32_t *predicted; // [rows]
} CrossEntropy;

typedef struct {
    float beta1, beta2, epsilon;
    float correction1, correction2; // 1 / (1 - beta^step)
} Adam;

// weight = keep weight - rate direction, and its packed copies. The direction is Adam's unless it is given.
typedef struct {
    Matrix weight, direction;
    Packed packed;
    float keep, rate;
    const float *gradient;
    float gradient_scale;
    float *mean, *square;
    Adam adam;
} Update;

typedef struct Team Team;

// Outputs come first. A backward kernel takes the gradients, then the forward call's arguments.
typedef struct {
    const char *name;
    Type operand;  // of products, and of the activations that feed them
    bool has_int8; // see Packed

    int64_t (*packed_bytes)(Matrix weight, bool transposed); // of one copy; 0 if it is not used
    void (*pack)(Team *, Packed out, Matrix weight);
    void (*matmul)(Team *, const Matmul *);

    void (*add)(Team *, Matrix out, Matrix base, Matrix in, Dropout dropout); // either term may be absent
    void (*multiply)(Team *, Matrix out, Matrix a, Matrix b);
    void (*gather)(Team *, Matrix out, Matrix in, Index from, float scale);
    void (*scatter)(Team *, Matrix out, Matrix in, Index to, float scale); // leaves the other rows alone
    void (*remap)(Team *, Matrix out, Matrix in, const Remap *);
    void (*sum_rows)(Team *, Matrix out, Matrix in);
    void (*largest)(Team *, float *most, Matrix in); // raises *most to the largest absolute value
    // out[r, c] = the largest of run c of in's row r, whose runs are in.cols / out.cols long. Ties share the
    // gradient equally.
    void (*maximum)(Team *, Matrix out, Matrix in);
    void (*maximum_backward)(Team *, Matrix din, Matrix dout, Matrix in);

    void (*norm)(Team *, const Norm *, float epsilon);
    void (*norm_backward)(Team *, const Norm *gradients, const Norm *, float epsilon);
    // out = f(in); or f(left half) * right half, if `in` is twice as wide.
    void (*activate)(Team *, Matrix out, Matrix in, Activation f);
    void (*activate_backward)(Team *, Matrix din, Matrix dout, Matrix in, Activation f);
    void (*cross_entropy)(Team *, const CrossEntropy *);

    void (*attention)(Team *, const Attention *);
    void (*attention_backward)(Team *, const AttentionData *gradients, const Attention *);

    void (*rotations)(Team *, const Rotations *);
    void (*rotations_backward)(Team *, const Rotations *gradients, const Rotations *);
    // out = (I - S)(I + S)^-1 for each d x d skew matrix S in a stack [any x d, d].
    void (*cayley)(Team *, Matrix out, Matrix skew);
    void (*cayley_backward)(Team *, Matrix dskew, Matrix dout, Matrix out);
    void (*rotate)(Team *, const Rotate *);
    void (*rotate_backward)(Team *, const Rotate *gradients,
                            const Rotate *); // adds to the state's, if present
    void (*blend)(Team *, const Blend *);
    void (*blend_backward)(Team *, const Blend *gradients, const Blend *); // of `in` and `gain`
    void (*mix_heads)(Team *, const MixHeads *);
    void (*mix_heads_backward)(Team *, const MixHeads *gradients, const MixHeads *);

    // Adds rows 1.. of `copies` to row 0. `squares`, unless NULL, gets the sum of that row's squares.
    void (*reduce)(Team *, double *squares, Matrix copies);
    // Nesterov momentum: mean = beta mean + scale gradient; u = scale gradient + beta mean;
    // out = u / (|u| + 1e-7). `mean` and `gradient` are dense, with out's shape.
    void (*momentum)(Team *, Matrix out, float *mean, const float *gradient, float scale, float beta);
    void (*update)(Team *, const Update *list, int64_t count);
} Kernels;
