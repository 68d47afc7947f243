// Holds every back end to the reference kernels. A case draws its shapes, types, strides and optional
// arguments at random, and then runs twice on each back end and team size.
#include "base/random.h"
#include "reference.h"
#include "support.h"

#include <math.h>

enum { GUARD = 40, GUARD_BITS = 0x7fc1 }; // elements around a matrix; a NaN in both types

static const double TOLERANCE = 1e-5; // as a share of an output's largest value

static Arena lasting;
static LIST(Backend *) backends;

typedef struct {
    Matrix all, view;
    bool written;
    double tolerance;
    void *initial, *expected, *first;
} Buffer;

// One draw of a case: its memory, and the arguments of its calls. Of a pair, the second is the gradients.
typedef struct {
    Arena arena;
    Random random;
    int64_t number;
    Type operand;
    double tolerance; // of the outputs made from now on
    LIST(Buffer) buffers;
    Matrix m[6];
    Index index;
    float scale;
    bool flag, decoding;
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

static int64_t below(Trial *t, int64_t limit) { return random_below(&t->random, limit); }
static bool coin(Trial *t) { return below(t, 2); }
static Type any_type(Trial *t) { return coin(t) ? t->operand : F32; }
static int64_t any_rows(Trial *t) { return PICK(t, 0, 1, 2, 7, 19, 37); }
static int64_t any_cols(Trial *t) { return PICK(t, 1, 3, 8, 16, 17, 47, 64, 131); }
static int64_t bytes_of(Matrix m) { return m.cols * type_size(m.type); }

enum { DENSE = 1, WRITTEN = 2, BLANK = 4 };

// Normal values, amid guards that taint whatever reads them.
static Matrix new_matrix(Trial *t, int64_t rows, int64_t cols, Type type, int flags) {
    int64_t stride = cols + (flags & DENSE ? 0 : PICK(t, 0, 1, 22));
    Matrix all = {.rows = 1, .cols = rows * stride + GUARD + GUARD + below(t, 3), .type = type};
    uint16_t *halves = all.data = arena_alloc(&t->arena, bytes_of(all), 1);
    for (EACH (i, bytes_of(all) / 2)) halves[i] = GUARD_BITS;
    Matrix view = {matrix_at(all, 0, all.cols - GUARD - rows * stride), rows, cols, stride, type, false};
    if (!(flags & BLANK))
        for (EACH (r, rows))
            for (EACH (c, cols)) reference_set(view, r, c, random_normal(&t->random));
    PUSH(&t->arena, t->buffers,
         (Buffer){.all = all, .view = view, .written = flags & WRITTEN, .tolerance = t->tolerance});
    return view;
}

static Matrix input(Trial *t, int64_t rows, int64_t cols, Type type) {
    return new_matrix(t, rows, cols, type, 0);
}
static Matrix output(Trial *t, int64_t rows, int64_t cols, Type type) {
    return new_matrix(t, rows, cols, type, WRITTEN | BLANK);
}

static Matrix sum_with(Trial *t, int64_t rows, int64_t cols, Type type, int flags) {
    bool accumulate = coin(t);
    Matrix m = new_matrix(t, rows, cols, type, flags | WRITTEN | (accumulate ? 0 : BLANK));
    m.accumulate = accumulate;
    return m;
}

// An output that may accumulate.
static Matrix sum(Trial *t, int64_t rows, int64_t cols, Type type) {
    return sum_with(t, rows, cols, type, 0);
}

static Matrix maybe(Trial *t, Matrix m) { return below(t, 5) ? m : (Matrix){0}; }

static Matrix gradient_of(Trial *t, Matrix m, Type type) {
    return m.data ? maybe(t, sum(t, m.rows, m.cols, type)) : m;
}

static void rescale(Matrix m, double scale, double shift) {
    for (EACH (r, m.rows))
        for (EACH (c, m.cols)) reference_set(m, r, c, scale * reference_get(m, r, c) + shift);
}

static Index any_index(Trial *t, int64_t count, int64_t limit, int64_t origin) {
    int32_t *at = NEW(&t->arena, int32_t, count);
    for (EACH (i, count)) at[i] = (int32_t)(origin + below(t, limit));
    return (Index){at, origin};
}

// Room for a weight in any back end's layouts.
static Packed new_packed(Trial *t, Matrix weight) {
    int64_t transposed = 0, plain = 0;
    for (EACH (i, backends.count)) {
        transposed = max64(transposed, backends.items[i]->kernels->packed_bytes(weight.cols, weight.rows));
        plain = max64(plain, backends.items[i]->kernels->packed_bytes(weight.rows, weight.cols));
    }
    return (Packed){arena_alloc(&t->arena, transposed, 1), arena_alloc(&t->arena, plain, 1)};
}

// The cases. Each has a function that draws its arguments, and one that every thread of a team calls.

static void draw_matmul(Trial *t) {
    int64_t rows = PICK(t, 0, 1, 5, 8, 14, 49, 101), cols = any_cols(t), depth = PICK(t, 0, 1, 2, 33, 64, 95);
    if (t->number % 6 == 0)
        depth = PICK(t, 769, 1601), rows = min64(rows, 49), cols = min64(cols, 64); // several chunks
    if (t->number % 12 == 1) rows = 1100, depth = 9;                                // several blocks
    Matmul *m = t->matmul;
    m->a_transposed = coin(t), m->b_transposed = coin(t), m->scale = coin(t) ? 0 : -0.75f;
    m->a = m->a_transposed ? input(t, depth, rows, any_type(t)) : input(t, rows, depth, any_type(t));
    m->b = m->b_transposed ? input(t, cols, depth, any_type(t)) : input(t, depth, cols, any_type(t));
    m->out = sum(t, rows, cols, any_type(t));
    if (!m->out.accumulate && coin(t)) m->base = input(t, rows, cols, any_type(t));
    if (coin(t)) m->bias = input(t, 1, cols, F32).data;
    if (coin(t)) m->b_packed = new_packed(t, m->b);
}

static void call_matmul(const Worker *w, Trial *t) {
    w->kernels->pack(w->team, t->matmul->b_packed, t->matmul->b);
    w->kernels->matmul(w->team, t->matmul);
}

static void draw_elementwise(Trial *t) {
    int64_t rows = any_rows(t), cols = any_cols(t);
    for (EACH (i, 2)) t->m[i] = input(t, rows, cols, any_type(t));
    for (EACH (i, 2)) t->m[2 + i] = maybe(t, sum(t, rows, cols, any_type(t)));
    t->m[4] = maybe(t, sum(t, 1, cols, F32));
    t->m[5] = output(t, 1, 1, F32);
    if (coin(t)) t->dropout = (Dropout){0.25f, 77, 5, PICK(t, 0, 3)};
}

static void call_elementwise(const Worker *w, Trial *t) {
    Matrix absent = {0};
    w->kernels->add(w->team, t->m[2], t->number % 3 ? t->m[0] : absent, t->number % 4 ? t->m[1] : absent,
                    t->dropout);
    w->kernels->multiply(w->team, t->m[3], t->m[0], t->m[1]);
    w->kernels->sum_rows(w->team, t->m[4], t->m[0]);
    float largest = w->kernels->largest(w->team, t->m[0]);
    if (w->leader) reference_set(t->m[5], 0, 0, largest);
}

static void draw_gather(Trial *t) {
    int64_t rows = any_rows(t), cols = any_cols(t), table = coin(t) ? 11 : rows;
    if (table != rows) t->index = any_index(t, rows, table, 5);
    t->scale = coin(t) ? 1 : 2;
    t->m[0] = sum(t, rows, cols, any_type(t)), t->m[1] = input(t, table, cols, any_type(t));
    t->m[2] = gradient_of(t, t->m[1], any_type(t)), t->m[3] = input(t, rows, cols, any_type(t));
}

static void call_gather(const Worker *w, Trial *t) {
    w->kernels->gather(w->team, t->m[0], t->m[1], t->index, t->scale);
    w->kernels->scatter(w->team, t->m[2], t->m[3], t->index, t->scale);
}

static void draw_remap(Trial *t) {
    int64_t run = PICK(t, 1, 3, 16, 21), pieces = PICK(t, 1, 2, 7), count = PICK(t, 0, 1, 30);
    Term *terms = NEW(&t->arena, Term, count);
    for (EACH (i, count)) terms[i] = (Term){below(t, 9), below(t, 5), (float)random_normal(&t->random)};
    t->remap = (Remap){terms, count, run, pieces};
    t->flag = coin(t);
    t->m[0] = maybe(t, sum_with(t, pieces, (t->flag ? 5 : 9) * run, F32, DENSE));
    t->m[1] = new_matrix(t, pieces * (t->flag ? 9 : 5), run, F32, DENSE);
}

static void call_remap(const Worker *w, Trial *t) {
    w->kernels->remap(w->team, t->m[0], t->m[1], &t->remap, t->flag);
}

static void draw_norm(Trial *t) {
    int64_t rows = any_rows(t), cols = 2 + any_cols(t);
    Norm *n = t->norm, *d = n + 1;
    n->in = input(t, rows, cols, F32), n->gain = input(t, 1, cols, F32),
    n->out = output(t, rows, cols, any_type(t));
    if (coin(t)) n->bias = input(t, 1, cols, F32);
    rescale(n->in, 2, 3);
    d->out = input(t, rows, cols, any_type(t)), d->in = gradient_of(t, n->in, any_type(t));
    d->gain = gradient_of(t, n->gain, F32), d->bias = gradient_of(t, n->bias, F32);
}

static void call_norm(const Worker *w, Trial *t) {
    w->kernels->norm(w->team, t->norm, 0.01f);
    w->kernels->norm_backward(w->team, t->norm + 1, t->norm, 0.01f);
}

static void draw_activate(Trial *t) {
    int64_t rows = any_rows(t), cols = any_cols(t), halves = PICK(t, 1, 2);
    t->m[0] = output(t, rows, cols, any_type(t)), t->m[1] = input(t, rows, halves * cols, any_type(t));
    rescale(matrix_cols(t->m[1], 0, cols), (double)PICK(t, 2, 2, 200), 0);
    t->m[2] = gradient_of(t, t->m[1], any_type(t)), t->m[3] = input(t, rows, cols, any_type(t));
}

static void call_activate(const Worker *w, Trial *t) {
    w->kernels->activate(w->team, t->m[0], t->m[1], t->number % 3);
    w->kernels->activate_backward(w->team, t->m[2], t->m[3], t->m[1], t->number % 3);
}

static void draw_loss(Trial *t) {
    int64_t rows = any_rows(t), classes = any_cols(t);
    CrossEntropy *e = &t->loss;
    e->logits = input(t, rows, classes, any_type(t));
    rescale(e->logits, (double)PICK(t, 0, 2, 2, 100), -300 * coin(t)); // ties, and odds that would overflow
    e->gradient = gradient_of(t, e->logits, any_type(t));
    e->target = any_index(t, rows, classes, 0).at;
    if (coin(t)) {
        Matrix share = input(t, 1, rows, F32);
        rescale(share, 0.1, 0.4);
        e->other = any_index(t, rows, classes, 0).at, e->other_share = share.data;
    }
    e->smoothing = coin(t) ? 0 : 0.1f, e->scale = 1.5f;
    e->loss = output(t, 1, rows, F32).data, e->predicted = NEW(&t->arena, int32_t, rows);
    t->m[0] = output(t, 1, rows, F32);
}

static void call_loss(const Worker *w, Trial *t) {
    w->kernels->cross_entropy(w->team, &t->loss);
    if (w->leader)
        for (EACH (r, t->m[0].cols)) reference_set(t->m[0], 0, r, t->loss.predicted[r]);
}

typedef enum { CAUSAL, DOCUMENTS, WINDOW, CACHE, SOME_ROWS, FULL, BAND, MASK_KINDS } MaskKind;

// Groups of uneven length; the third is empty. Returns the number of keys.
static int64_t draw_mask(Trial *t, MaskKind kind, int64_t groups, int64_t length) {
    int32_t *before = NEW(&t->arena, int32_t, groups * length),
            *after = NEW(&t->arena, int32_t, groups * length);
    int32_t *self = NEW(&t->arena, int32_t, groups * length), *start = NEW(&t->arena, int32_t, groups + 1);
    int32_t row = 0, key = 0, reach = (int32_t)PICK(t, 0, 5, 70),
            fresh = (int32_t)PICK(t, 1, 3, t->decoding ? 1 : 67);
    start[0] = 9;
    for (EACH (group, groups)) {
        int32_t count = group == 2 ? 0 : (int32_t)(length - group * length / 7), document = 0;
        for (int32_t i = 0; i < count; i++, key++) {
            if (kind == DOCUMENTS && below(t, 30) == 0) document = i;
            if ((kind == CACHE && i < count - fresh) || (kind == SOME_ROWS && i < count - 1 && coin(t)))
                continue;
            before[row] = kind == WINDOW || kind == BAND ? (int32_t)min64(i, reach) : i - document;
            after[row] = kind >= FULL ? (int32_t)min64(count - 1 - i, kind == BAND ? reach : count) : 0;
            self[row++] = 4 + key;
        }
        start[group + 1] = 9 + row;
    }
    t->attention.mask = (Mask){before, after, {row < key ? self : NULL, 4}, {start, 9}, groups};
    return key;
}

static Type cache_type(Trial *t) { return t->decoding && t->number % 5 ? BF16 : any_type(t); }

static void draw_attention_with(Trial *t, BiasKind bias) {
    static const struct {
        int64_t groups, length, heads, kv_heads, d, second;
    } shapes[] = {{1, 211, 1, 1, 16, 0},  {1, 131, 2, 1, 6, 48},  {4, 23, 4, 2, 32, 6},
                  {2, 66, 1, 1, 128, 0},  {1, 101, 1, 1, 64, 64}, {13, 9, 3, 3, 10, 0},
                  {1, 35, 3, 1, 24, 192}, {1, 1, 2, 2, 8, 2},     {2, 211, 4, 2, 32, 16}};
    Attention *a = &t->attention;
    AttentionData *x = &a->data, *d = &t->dattention;
    int64_t s = t->decoding && coin(t) ? COUNT(shapes) - 1 : t->number % (COUNT(shapes) - 1),
            dim = shapes[s].d, width[2] = {coin(t) ? dim : 18, shapes[s].second};
    int64_t keys = draw_mask(t, t->decoding ? CACHE : t->number % (bias ? FULL : MASK_KINDS),
                             shapes[s].groups, shapes[s].length);
    int64_t rows = index_at(a->mask.group_start, a->mask.groups);
    a->heads = shapes[s].heads, a->kv_heads = shapes[s].kv_heads, a->bias_kind = bias;
    t->tolerance = INFINITY; // the normaliser's units are the back end's own
    a->log_sum = output(t, rows, a->heads, F32);
    t->tolerance = t->operand == BF16 ? 0.03 : 2 * TOLERANCE;
    x->q = input(t, rows, a->heads * dim, any_type(t)),
    x->k = input(t, keys, a->kv_heads * dim, cache_type(t));
    d->q = gradient_of(t, x->q, any_type(t)), d->k = gradient_of(t, x->k, any_type(t));
    for (EACH (i, width[1] ? 2 : 1)) {
        x->values[i] = input(t, keys, a->kv_heads * width[i], cache_type(t));
        x->out[i] = output(t, rows, a->heads * width[i], any_type(t));
        d->values[i] = gradient_of(t, x->values[i], any_type(t));
        d->out[i] = input(t, rows, a->heads * width[i], any_type(t));
        rescale(d->out[i], 1 / sqrt((double)width[i]), 0);
    }
    if (bias == BIAS_TABLE) x->bias = input(t, a->heads, PICK(t, 1, 33, 300), F32);
    if (bias == BIAS_FIRE) {
        x->bias = input(t, 1, 2 + (2 + a->heads) * FIRE_UNITS, F32);
        rescale(x->bias, 0.5, 0);
        reference_set(x->bias, 0, 0, coin(t) ? 0.1 : -0.6);
        reference_set(x->bias, 0, 1, (double)PICK(t, -12, 4, 40) + 0.25);
        if (below(t, 4) == 0)
            rescale(matrix_cols(x->bias, 2 + FIRE_UNITS, FIRE_UNITS), 0, 0); // as training starts
        double *coordinates = NEW(&t->arena, double, 50);
        for (EACH (i, 50)) coordinates[i] = 1.5 * (double)i;
        a->coordinates = coordinates, a->position = any_index(t, rows, 50, 3);
    }
    d->bias = gradient_of(t, x->bias, F32);
}

static void draw_attention(Trial *t) { draw_attention_with(t, BIAS_NONE); }
static void draw_table_bias(Trial *t) { draw_attention_with(t, BIAS_TABLE); }
static void draw_fire_bias(Trial *t) { draw_attention_with(t, BIAS_FIRE); }

static void draw_decoding(Trial *t) {
    t->decoding = true;
    draw_attention_with(t, t->number % 3);
}

static void call_attention(const Worker *w, Trial *t) {
    w->kernels->attention(w->team, &t->attention);
    w->kernels->attention_backward(w->team, &t->dattention, &t->attention);
}

static Blocks blocks_for(const Trial *t) {
    static const Blocks all[] = {{2, 2},   {6, 2},  {32, 2}, {70, 2}, {3, 3},  {63, 3},
                                 {123, 3}, {20, 4}, {35, 5}, {64, 8}, {18, 9}, {32, 32}};
    return all[t->number % COUNT(all)];
}

static void draw_rotations(Trial *t) {
    Rotations *p = t->rotations, *d = p + 1;
    Blocks b = p->blocks = blocks_for(t);
    int64_t rows = b.size > 9 ? 2 : any_rows(t), axes = PICK(t, 1, 2, 3),
            heads = b.size > 5 ? PICK(t, 1, 2) : 3;
    int64_t n = b.width / b.size;
    p->generators = input(t, axes, heads * (b.size == 2 ? n : state_width(b)), F32);
    if (b.size > 2)
        for (EACH (axis, axes))
            for (EACH (head, heads))
                for (EACH (i, n))
                    for (EACH (row, b.size))
                        for (EACH (col, row + 1)) {
                            int64_t at = head * state_width(b) + i;
                            double upper =
                                reference_get(p->generators, axis, at + n * state_run(b.size, col, row));
                            reference_set(p->generators, axis, at + n * state_run(b.size, row, col),
                                          row == col ? 0 : -upper);
                        }
    double *coordinates = NEW(&t->arena, double, rows *axes), reach = (double)PICK(t, 1, 6, 5000);
    for (EACH (i, rows * axes)) coordinates[i] = i < axes ? 0 : reach * (random_uniform(&t->random) - 0.2);
    p->coordinates = coordinates, p->amplitude = coin(t) ? 1 : 1.25f;
    t->tolerance = 4e-7;
    p->out = output(t, rows, heads * state_width(b), F32);
    t->tolerance = TOLERANCE;
    d->out = input(t, rows, p->out.cols, F32), d->generators = gradient_of(t, p->generators, F32);
}

static void call_rotations(const Worker *w, Trial *t) {
    w->kernels->rotations(w->team, t->rotations);
    w->kernels->rotations_backward(w->team, t->rotations + 1, t->rotations);
}

static void draw_cayley(Trial *t) {
    int64_t n = t->number ? PICK(t, 1, 2, 7, 16, 35) : 130, rows = n * (t->number ? PICK(t, 0, 1, 5) : 1);
    Matrix s = t->m[1] = input(t, rows, n, F32);
    rescale(s, coin(t) ? 0.1 : 10, 0);
    for (EACH (r, rows))
        for (EACH (c, r % n + 1))
            reference_set(s, r, c, c == r % n ? 0 : -reference_get(s, r - r % n + c, r % n));
    t->m[0] = output(t, rows, n, F32), t->m[2] = gradient_of(t, s, F32), t->m[3] = input(t, rows, n, F32);
}

static void call_cayley(const Worker *w, Trial *t) {
    w->kernels->cayley(w->team, t->m[0], t->m[1]);
    w->kernels->cayley_backward(w->team, t->m[2], t->m[3], t->m[0]);
}

static void draw_rotate(Trial *t) {
    Rotate *x = t->rotate, *d = x + 1;
    x->blocks = blocks_for(t), x->head_dim = x->blocks.width + PICK(t, 0, 0, 1, 18);
    int64_t rows = any_rows(t), states = PICK(t, 1, 2), cols = states * PICK(t, 1, 3) * x->head_dim;
    if (coin(t)) x->state_row = any_index(t, rows, 5, 2);
    x->state = input(t, x->state_row.at ? 5 : rows, states * state_width(x->blocks), F32);
    bool in_place = below(t, 3) == 0;
    x->in = new_matrix(t, rows, cols, any_type(t), in_place ? WRITTEN : 0);
    x->out = in_place ? x->in : sum(t, rows, cols, any_type(t));
    if (!in_place) d->state = maybe(t, new_matrix(t, x->state.rows, x->state.cols, F32, WRITTEN));
    in_place = coin(t);
    d->out = new_matrix(t, rows, cols, any_type(t), in_place ? WRITTEN : 0);
    d->in = in_place ? d->out : gradient_of(t, x->in, any_type(t));
}

static void call_rotate(const Worker *w, Trial *t) {
    w->kernels->rotate(w->team, t->rotate);
    w->kernels->rotate_backward(w->team, t->rotate + 1, t->rotate);
}

static void draw_blend(Trial *t) {
    Blend *b = t->blend, *d = b + 1;
    b->width = any_cols(t);
    int64_t rows = any_rows(t), narrow = PICK(t, 1, 2) * b->width, wide = PICK(t, 1, 3) * narrow;
    b->out = output(t, rows, narrow, any_type(t)), b->base = input(t, rows, narrow, any_type(t));
    b->in = input(t, rows, wide, any_type(t)), b->gain = input(t, 1, wide, F32);
    d->out = input(t, rows, narrow, any_type(t));
    d->in = gradient_of(t, b->in, any_type(t)), d->gain = gradient_of(t, b->gain, F32);
}

static void call_blend(const Worker *w, Trial *t) {
    w->kernels->blend(w->team, t->blend);
    w->kernels->blend_backward(w->team, t->blend + 1, t->blend);
}

static void draw_mix_heads(Trial *t) {
    MixHeads *m = t->mix, *d = m + 1;
    m->heads = PICK(t, 1, 2, 5);
    int64_t rows = any_rows(t), cols = m->heads * any_cols(t);
    m->out = output(t, rows, cols, F32), m->in = input(t, rows, cols, F32),
    m->mix = input(t, rows, m->heads * m->heads, F32);
    d->out = input(t, rows, cols, F32), d->in = gradient_of(t, m->in, F32),
    d->mix = gradient_of(t, m->mix, F32);
}

static void call_mix_heads(const Worker *w, Trial *t) {
    w->kernels->mix_heads(w->team, t->mix);
    w->kernels->mix_heads_backward(w->team, t->mix + 1, t->mix);
}

static void draw_momentum(Trial *t) {
    int64_t rows = any_rows(t), cols = any_cols(t), copies = PICK(t, 1, 2, 3);
    t->m[0] = new_matrix(t, copies, PICK(t, 1, 47, 9001), F32, WRITTEN);
    t->m[1] = output(t, rows, cols, any_type(t));
    t->m[2] = new_matrix(t, rows, cols, F32, DENSE | WRITTEN),
    t->m[3] = new_matrix(t, rows, cols, F32, DENSE);
    for (EACH (i, 2)) t->m[4 + i] = output(t, 1, 1, F32);
}

static void call_momentum(const Worker *w, Trial *t) {
    double reduced = w->kernels->reduce(w->team, t->m[0]);
    double moved = w->kernels->momentum(w->team, t->m[1], t->m[2].data, t->m[3].data, 0.5f, 0.95f);
    if (w->leader) reference_set(t->m[4], 0, 0, reduced), reference_set(t->m[5], 0, 0, moved);
}

// Two products read the packed copies that the update leaves.
static void draw_update(Trial *t) {
    int64_t rows = any_cols(t), cols = any_cols(t);
    Update *u = &t->update;
    *u = (Update){
        .keep = 0.9f, .rate = 0.5f, .gradient_scale = 0.7f, .adam = {0.9f, 0.95f, 1e-3f, 1.5f, 2.5f}};
    u->weight = new_matrix(t, rows, cols, F32, DENSE | WRITTEN);
    if (coin(t)) u->packed = new_packed(t, u->weight);
    if (coin(t)) {
        u->direction = new_matrix(t, rows, cols, any_type(t), DENSE);
    } else {
        Matrix square = new_matrix(t, rows, cols, F32, DENSE | WRITTEN);
        rescale(square, 0.1, 1);
        u->square = square.data, u->mean = new_matrix(t, rows, cols, F32, DENSE | WRITTEN).data;
        u->gradient = new_matrix(t, rows, cols, F32, DENSE).data;
    }
    if (t->operand == BF16) t->tolerance = 0.01; // a weight may round the other way
    for (EACH (i, 2)) {
        t->matmul[i] = (Matmul){
            .a = input(t, 3, i ? cols : rows, F32), .b = u->weight, .b_transposed = i, .b_packed = u->packed};
        t->matmul[i].out = output(t, 3, i ? rows : cols, F32);
    }
}

static void call_update(const Worker *w, Trial *t) {
    w->kernels->update(w->team, &t->update);
    for (EACH (i, 2)) w->kernels->matmul(w->team, t->matmul + i);
}

typedef struct {
    const char *name;
    int64_t trials;
    void (*draw)(Trial *);
    void (*call)(const Worker *, Trial *);
} Case;

static const Case cases[] = {
    {"matmul", 96, draw_matmul, call_matmul},
    {"add, multiply, sum_rows, largest", 36, draw_elementwise, call_elementwise},
    {"gather, scatter", 30, draw_gather, call_gather},
    {"remap", 30, draw_remap, call_remap},
    {"norm", 30, draw_norm, call_norm},
    {"activate", 45, draw_activate, call_activate},
    {"cross_entropy", 45, draw_loss, call_loss},
    {"attention", 56, draw_attention, call_attention},
    {"attention with a table", 20, draw_table_bias, call_attention},
    {"attention with FIRE", 20, draw_fire_bias, call_attention},
    {"attention over a cache", 30, draw_decoding, call_attention},
    {"rotations", 36, draw_rotations, call_rotations},
    {"cayley", 16, draw_cayley, call_cayley},
    {"rotate", 72, draw_rotate, call_rotate},
    {"blend", 20, draw_blend, call_blend},
    {"mix_heads", 20, draw_mix_heads, call_mix_heads},
    {"reduce, momentum", 20, draw_momentum, call_momentum},
    {"update", 24, draw_update, call_update},
};

// The harness.

typedef struct {
    void (*call)(const Worker *, Trial *);
    Trial *trials; // one a lane
} Job;

static void work(const Worker *worker, void *context) {
    const Job *job = context;
    job->call(worker, job->trials + worker->lane);
}

static Trial new_trial(const char *name, int64_t number, Type operand) {
    return (Trial){.random = random_at(random_named(operand, name), number),
                   .number = number,
                   .operand = operand,
                   .tolerance = TOLERANCE};
}

static void *copy_of(Trial *t, Matrix all) {
    return memcpy(arena_alloc(&t->arena, bytes_of(all), 1), all.data, bytes_of(all));
}

static void restore(const Trial *t) {
    for (EACH (i, t->buffers.count)) {
        const Buffer *b = t->buffers.items + i;
        memcpy(b->all.data, b->initial, bytes_of(b->all));
    }
}

static void run_reference(const Case *c, Trial *t) {
    Kernels reference = reference_kernels(t->operand);
    for (EACH (i, t->buffers.count)) t->buffers.items[i].initial = copy_of(t, t->buffers.items[i].all);
    c->call(&(Worker){.kernels = &reference, .leader = true}, t);
    for (EACH (i, t->buffers.count)) t->buffers.items[i].expected = copy_of(t, t->buffers.items[i].all);
    restore(t);
}

// Outputs must be close to the reference's. Inputs and guards must keep their bits.
static void check(const Trial *t, const Backend *backend) {
    for (EACH (which, t->buffers.count)) {
        const Buffer *b = t->buffers.items + which;
        if (memcmp(b->all.data, b->expected, bytes_of(b->all)) == 0) continue;
        Matrix expected = b->all;
        expected.data = b->expected;
        double size = 1;
        for (EACH (i, expected.cols)) size = fmax(size, fabs(reference_get(expected, 0, i)));
        int64_t origin = ((char *)b->view.data - (char *)b->all.data) / type_size(expected.type);
        for (EACH (i, expected.cols)) {
            if (memcmp(matrix_at(b->all, 0, i), matrix_at(expected, 0, i), type_size(expected.type)) == 0)
                continue;
            int64_t row = (i - origin) / max64(b->view.stride, 1), col = i - origin - row * b->view.stride;
            double got = reference_get(b->all, 0, i), want = reference_get(expected, 0, i);
            bool inside = b->written && i >= origin && row < b->view.rows && col < b->view.cols;
            double allowed = b->tolerance * size + (expected.type == BF16 ? fabs(want) / 128 : 0);
            require(inside && (isinf(allowed) ? isfinite(got) : fabs(got - want) <= allowed),
                    "trial %d, %s, %d threads: matrix %d [%d, %d] is %.9g, not %.9g", (int)t->number,
                    backend->kernels->name, backend->threads, (int)which, (int)row, (int)col, got, want);
        }
    }
}

static void run_twice(const Case *c, Trial *t, Backend *backend) {
    for (EACH (pass, 2)) {
        restore(t);
        backend_run(backend, 1, work, &(Job){c->call, t});
        if (pass == 0) check(t, backend);
        for (EACH (i, t->buffers.count)) {
            Buffer *b = t->buffers.items + i;
            if (!b->first) b->first = copy_of(t, b->all);
            if (pass == 0)
                memcpy(b->first, b->all.data, bytes_of(b->all));
            else
                assert_memory_equal(b->first, b->all.data, bytes_of(b->all));
        }
    }
}

// Back ends are the outer loop, because OpenMP is slow to change its number of threads.
static void test_case(void **state) {
    const Case *c = *state;
    SCOPED_ARENA(arena);
    Trial *trials = NEW(&arena, Trial, 2 * c->trials);
    for (EACH (i, 2 * c->trials)) {
        trials[i] = new_trial(c->name, i / 2, i % 2 ? BF16 : F32);
        c->draw(trials + i);
        run_reference(c, trials + i);
    }
    for (EACH (b, backends.count))
        for (EACH (i, 2 * c->trials))
            if (backends.items[b]->kernels->operand == trials[i].operand)
                run_twice(c, trials + i, backends.items[b]);
    for (EACH (i, 2 * c->trials)) arena_free(&trials[i].arena);
}

static void test_two_teams_work_side_by_side(void **state) {
    (void)state;
    SCOPED_ARENA(arena);
    Error error;
    Backend *backend = backend_open(&arena, &(BackendConfig){.device = DEVICE_CPU, .threads = 4}, &error);
    assert_ok(backend);
    for (EACH (i, COUNT(cases))) {
        Trial t[2];
        for (EACH (lane, 2)) {
            t[lane] = new_trial(cases[i].name, 1 + lane, backend->kernels->operand);
            cases[i].draw(t + lane);
            run_reference(cases + i, t + lane);
        }
        backend_run(backend, 2, work, &(Job){cases[i].call, t});
        for (EACH (lane, 2)) check(t + lane, backend), arena_free(&t[lane].arena);
    }
}

// A key and its values are made huge; rows that do not see it must keep their bits, and their gradients too.
static void test_masked_keys_have_no_effect(void **state) {
    (void)state;
    int64_t compared = 0;
    for (EACH (i, backends.count))
        for (EACH (number, FULL)) {
            Trial t = new_trial("masked", number, backends.items[i]->kernels->operand);
            draw_attention_with(&t, (i + number) % 3);
            const Attention *a = &t.attention;
            Matrix out[2], dq[2];
            int64_t key = a->data.k.rows * 2 / 3;
            for (EACH (pass, 2)) {
                t.attention.data.out[0] = out[pass] = output(&t, a->data.q.rows, a->data.out[0].cols, F32);
                t.dattention.q = dq[pass] = output(&t, a->data.q.rows, a->data.q.cols, F32);
                backend_run(backends.items[i], 1, work, &(Job){call_attention, &t});
                rescale(matrix_rows(a->data.k, key, 1), 1e4, 0);
                for (EACH (set, 2)) rescale(matrix_rows(a->data.values[set], key, 1), 1e20, 0);
            }
            for (EACH (r, a->data.q.rows)) {
                int64_t offset = index_at(a->mask.self, r) - key;
                if (offset >= 0 && offset <= a->mask.before[r]) continue;
                for (EACH (c, out->cols))
                    assert_true(reference_get(out[0], r, c) == reference_get(out[1], r, c));
                for (EACH (c, dq->cols))
                    assert_true(reference_get(dq[0], r, c) == reference_get(dq[1], r, c));
                compared++;
            }
            arena_free(&t.arena);
        }
    assert_true(compared > 100 * backends.count);
}

static void test_a_nan_logit_gives_no_finite_loss(void **state) {
    (void)state;
    enum { CLASSES = 19 };
    for (EACH (i, backends.count)) {
        Trial t = new_trial("nan", i, backends.items[i]->kernels->operand);
        int32_t target[CLASSES + 1] = {0}, predicted[CLASSES + 1];
        float loss[CLASSES + 1];
        t.loss = (CrossEntropy){.logits = input(&t, CLASSES + 1, CLASSES, F32),
                                .target = target,
                                .loss = loss,
                                .predicted = predicted};
        for (EACH (c, CLASSES))
            reference_set(t.loss.logits, c, c, NAN), reference_set(t.loss.logits, CLASSES, c, NAN);
        backend_run(backends.items[i], 1, work, &(Job){call_loss, &t});
        for (EACH (r, CLASSES + 1))
            assert_true(!isfinite(loss[r]) && predicted[r] >= 0 && predicted[r] < CLASSES);
        arena_free(&t.arena);
    }
}

// The cases hold the back ends to the reference's draws; this holds those to the rate.
static void test_dropout_zeroes_its_share(void **state) {
    (void)state;
    Trial t = new_trial("dropout", 0, F32);
    Matrix out = output(&t, 200, 200, F32);
    reference_kernels(F32).add(NULL, out, (Matrix){0}, input(&t, 200, 200, F32),
                               (Dropout){.rate = 0.25f, .key = 1});
    int zeros = 0;
    for (EACH (r, 200))
        for (EACH (c, 200)) zeros += reference_get(out, r, c) == 0;
    assert_in_range(zeros, 10000 - 350, 10000 + 350); // four standard deviations
    arena_free(&t.arena);
}

static void test_an_unknown_instruction_set_is_refused(void **state) {
    (void)state;
    Error error;
    assert_fails(backend_open(&lasting, &(BackendConfig){.device = DEVICE_CPU, .isa = "mmx"}, &error),
                 "PHASOR_ISA=mmx");
}

// Every table of kernels that this machine can run, with teams of one, two and three.
static void open_backends(void) {
    static const char *const isas[] = {"portable", "avx2", "avx512", "avx512-bf16"};
    for (EACH (extra, 3))
        for (EACH (isa, COUNT(isas)))
            for (EACH (operand, 2)) {
                Error error;
                BackendConfig config = {DEVICE_CPU, operand == F32 ? PRECISION_FP32 : PRECISION_BF16,
                                        1 + extra, isas[isa]};
                Backend *backend = backend_open(&lasting, &config, &error);
                require(backend || isa > 0, "%s", error.message);
                bool fresh = backend;
                for (EACH (i, backends.count))
                    fresh = fresh && (backends.items[i]->kernels != backend->kernels ||
                                      backends.items[i]->threads != backend->threads);
                if (fresh) PUSH(&lasting, backends, backend);
            }
}

int main(void) {
    enum { OTHERS = 5 };
    struct CMUnitTest tests[OTHERS + COUNT(cases)] = {
        cmocka_unit_test(test_two_teams_work_side_by_side),
        cmocka_unit_test(test_masked_keys_have_no_effect),
        cmocka_unit_test(test_a_nan_logit_gives_no_finite_loss),
        cmocka_unit_test(test_dropout_zeroes_its_share),
        cmocka_unit_test(test_an_unknown_instruction_set_is_refused),
    };
    for (EACH (i, COUNT(cases)))
        tests[OTHERS + i] = (struct CMUnitTest){
            .name = cases[i].name, .test_func = test_case, .initial_state = (void *)(cases + i)};
    open_backends();
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&lasting);
    return failed;
}
