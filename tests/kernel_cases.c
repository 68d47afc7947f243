// The arguments and the calls of each kernel's case.
#include "kernel_cases.h"

Backends backends;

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
    if (coin(t)) {
        Matrix bias = input(t, 1, cols, F32), rounded = input(t, 1, cols, m->out.type);
        for (EACH (c, cols)) reference_set(bias, 0, c, reference_get(rounded, 0, c));
        m->bias = bias.data;
    }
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
    t->m[5] = new_matrix(t, 1, 1, F32, WRITTEN);
    rescale(t->m[5], 0, 2.5 * coin(t));
    if (coin(t)) t->dropout = (Dropout){0.25f, 77, 5, PICK(t, 0, 3)};
}

static void call_elementwise(const Worker *w, Trial *t) {
    Matrix absent = {0};
    w->kernels->add(w->team, t->m[2], t->number % 3 ? t->m[0] : absent, t->number % 4 ? t->m[1] : absent,
                    t->dropout);
    w->kernels->multiply(w->team, t->m[3], t->m[0], t->m[1]);
    w->kernels->sum_rows(w->team, t->m[4], t->m[0]);
    w->kernels->largest(w->team, t->m[5].data, t->m[0]);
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
    enum { OUT_RUNS = 9, IN_RUNS = 5, ORIGIN = 3 };
    int64_t run = PICK(t, 1, 3, 16, 21), pieces = PICK(t, 1, 2, 7), most = PICK(t, 0, 1, 6, 70);
    int32_t *start = NEW(&t->arena, int32_t, OUT_RUNS + 1);
    start[0] = 2;
    for (EACH (i, OUT_RUNS)) start[i + 1] = start[i] + (int32_t)below(t, most + 1);
    Tap *taps = NEW(&t->arena, Tap, start[OUT_RUNS]);
    for (EACH (i, start[OUT_RUNS]))
        taps[i] = (Tap){ORIGIN + below(t, IN_RUNS), (float)random_normal(&t->random)};
    t->remap = (Remap){start, taps, run, pieces, ORIGIN};
    t->m[0] = maybe(t, sum_with(t, pieces, OUT_RUNS * run, any_type(t), DENSE));
    t->m[1] = new_matrix(t, pieces * IN_RUNS, run, any_type(t), DENSE);
}

static void call_remap(const Worker *w, Trial *t) { w->kernels->remap(w->team, t->m[0], t->m[1], &t->remap); }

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

void call_loss(const Worker *w, Trial *t) {
    w->kernels->cross_entropy(w->team, &t->loss);
    if (w->leader)
        for (EACH (r, t->m[0].cols)) reference_set(t->m[0], 0, r, t->loss.predicted[r]);
}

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
    t->attention.mask =
        (Mask){before, after, {row < key ? self : NULL, 4}, {start, 9}, groups, length, length};
    return key;
}

static Type cache_type(Trial *t) { return t->decoding && t->number % 5 ? BF16 : any_type(t); }

void draw_attention_with(Trial *t, BiasKind bias) {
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

void call_attention(const Worker *w, Trial *t) {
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
    t->squares = NEW(&t->arena, double, 1), t->m[4] = output(t, 1, 1, F32);
}

static void call_momentum(const Worker *w, Trial *t) {
    w->kernels->reduce(w->team, t->squares, t->m[0]);
    w->kernels->momentum(w->team, t->m[1], t->m[2].data, t->m[3].data, 0.5f, 0.95f);
    if (w->leader) reference_set(t->m[4], 0, 0, *t->squares);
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
    w->kernels->update(w->team, &t->update, 1);
    for (EACH (i, 2)) w->kernels->matmul(w->team, t->matmul + i);
}

const Case cases[] = {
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
const int64_t case_count = COUNT(cases);
