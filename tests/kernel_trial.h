// One random draw of a kernel's arguments, in guarded memory.
#pragma once

#include "base/random.h"
#include "kernels/backend.h"
#include "reference.h"

#include <math.h>
#include <string.h>

enum { GUARD = 40, GUARD_BITS = 0x7fc1 }; // elements around a matrix; a NaN in both types

static const double TOLERANCE = 1e-5; // as a share of an output's largest value

typedef LIST(Backend *) Backends;
extern Backends backends; // under test

typedef struct {
    Matrix all, view;
    bool written;
    double tolerance;
    void *initial, *expected, *first;
} Guarded;

// One draw of a case: its memory, and the arguments of its calls. Of a pair, the second is the gradients.
typedef struct {
    Arena arena;
    Random random;
    int64_t number;
    Type operand;
    double tolerance; // of the outputs made from now on
    LIST(Guarded) buffers;
    Matrix m[6];
    Index index;
    float scale;
    double *squares;
    bool decoding;
    Packed packed;
    Matmul matmul[2];
    Dropout dropout;
    Remap remap;
    Norm norm[2];
    CrossEntropy loss;
    Attention attention;
    AttentionData dattention;
    Rotations rotations[2];
    Rotate rotate[2];
    Blend blend[2];
    MixHeads mix[2];
    Update update;
} Trial;

#define PICK(t, ...) ((const int64_t[]){__VA_ARGS__}[below(t, COUNT(((const int64_t[]){__VA_ARGS__})))])

static inline int64_t below(Trial *t, int64_t limit) { return random_below(&t->random, limit); }
static inline bool coin(Trial *t) { return below(t, 2); }
static inline Type any_type(Trial *t) { return coin(t) ? t->operand : F32; }
static inline int64_t any_rows(Trial *t) { return PICK(t, 0, 1, 2, 7, 19, 37); }
static inline int64_t any_cols(Trial *t) { return PICK(t, 1, 3, 8, 16, 17, 47, 64, 131); }
static inline int64_t bytes_of(Matrix m) { return m.cols * type_size(m.type); }

enum { DENSE = 1, WRITTEN = 2, BLANK = 4 };

// Normal values, amid guards that taint whatever reads them.
static inline Matrix new_matrix(Trial *t, int64_t rows, int64_t cols, Type type, int flags) {
    int64_t stride = cols + (flags & DENSE ? 0 : PICK(t, 0, 1, 22));
    Matrix all = {.rows = 1, .cols = rows * stride + GUARD + GUARD + below(t, 3), .type = type};
    uint16_t *halves = all.data = arena_alloc(&t->arena, bytes_of(all), 1);
    for (EACH (i, bytes_of(all) / 2)) halves[i] = GUARD_BITS;
    Matrix view = {matrix_at(all, 0, all.cols - GUARD - rows * stride), rows, cols, stride, type, false};
    if (!(flags & BLANK))
        for (EACH (r, rows))
            for (EACH (c, cols)) reference_set(view, r, c, random_normal(&t->random));
    PUSH(&t->arena, t->buffers,
         (Guarded){.all = all, .view = view, .written = flags & WRITTEN, .tolerance = t->tolerance});
    return view;
}

static inline Matrix input(Trial *t, int64_t rows, int64_t cols, Type type) {
    return new_matrix(t, rows, cols, type, 0);
}
static inline Matrix output(Trial *t, int64_t rows, int64_t cols, Type type) {
    return new_matrix(t, rows, cols, type, WRITTEN | BLANK);
}

static inline Matrix sum_with(Trial *t, int64_t rows, int64_t cols, Type type, int flags) {
    bool accumulate = coin(t);
    Matrix m = new_matrix(t, rows, cols, type, flags | WRITTEN | (accumulate ? 0 : BLANK));
    m.accumulate = accumulate;
    return m;
}

// An output that may accumulate.
static inline Matrix sum(Trial *t, int64_t rows, int64_t cols, Type type) {
    return sum_with(t, rows, cols, type, 0);
}

static inline Matrix maybe(Trial *t, Matrix m) { return below(t, 5) ? m : (Matrix){0}; }

static inline Matrix gradient_of(Trial *t, Matrix m, Type type) {
    return m.data ? maybe(t, sum(t, m.rows, m.cols, type)) : m;
}

static inline void rescale(Matrix m, double scale, double shift) {
    for (EACH (r, m.rows))
        for (EACH (c, m.cols)) reference_set(m, r, c, scale * reference_get(m, r, c) + shift);
}

static inline Index any_index(Trial *t, int64_t count, int64_t limit, int64_t origin) {
    int32_t *at = NEW(&t->arena, int32_t, count);
    for (EACH (i, count)) at[i] = (int32_t)(origin + below(t, limit));
    return (Index){at, origin};
}

// Room for a weight in any back end's layouts.
static inline Packed new_packed(Trial *t, Matrix weight) {
    int64_t transposed = 0, plain = 0;
    for (EACH (i, backends.count)) {
        transposed = max64(transposed, backends.items[i]->kernels->packed_bytes(weight, true));
        plain = max64(plain, backends.items[i]->kernels->packed_bytes(weight, false));
    }
    return (Packed){arena_alloc(&t->arena, transposed, 1), arena_alloc(&t->arena, plain, 1)};
}
