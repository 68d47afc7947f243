// The arguments and the calls of each kernel's case.
#include "kernel_cases.h"

// A back end may round it to the product's type first, so it has values that this does not change.
static Matrix addend(Trial *t, int64_t rows, Type type, Matrix out) {
    Matrix m = input(t, rows, out.cols, type), rounded = input(t, rows, out.cols, out.type);
    UP_TO (r, rows)
        UP_TO (c, m.cols) reference_set(m, r, c, reference_get(rounded, r, c));
    return m;
}

static void draw_matmul(Trial *t) {
    int64_t rows = PICK(t, 0, 1, 5, 8, 14, 49, 101), cols = any_cols(t), depth = PICK(t, 0, 1, 2, 33, 64, 95);
    if (t->number % 6 == 0)
        depth = PICK(t, 769, 1601), rows = min64(rows, 49), cols = min64(cols, 64); // several chunks
    if (t->number % 12 == 1) rows = 1100, depth = 9;                                // several blocks
    if (t->large) {
        rows = any_rows(t), cols = any_cols(t), depth = PICK(t, 127, 384);
        if (t->number % 3 == 0) rows = 192, cols = min64(cols, 384), depth = 4096; // a weight's gradient
        t->tolerance = 4 * TOLERANCE; // tensor cores truncate as they add
    }
    if (t->aligned) depth = round_up(depth, 8), rows = coin(t) ? rows : round_up(rows, 8);
    Matmul *m = t->matmul;
    m->a_transposed = coin(t), m->b_transposed = coin(t), m->scale = coin(t) ? 0 : -0.75f;
    m->a = m->a_transposed ? input(t, depth, rows, usual_type(t)) : input(t, rows, depth, usual_type(t));
    m->b = m->b_transposed ? input(t, cols, depth, any_type(t)) : input(t, depth, cols, any_type(t));
    m->out = sum(t, rows, cols, any_type(t));
    if (!m->out.accumulate && coin(t)) m->base = addend(t, rows, any_type(t), m->out);
    if (coin(t)) m->bias = addend(t, 1, F32, m->out).data;
    if (m->bias && m->scale && m->out.type == BF16) m->scale = -0.5f; // which keeps it so
    if (coin(t)) m->b_packed = new_packed(t, m->b);
}

static void call_matmul(const Worker *w, Trial *t) {
    w->kernels->pack(w->team, t->matmul->b_packed, t->matmul->b);
    w->kernels->matmul(w->team, t->matmul);
}

static void draw_elementwise(Trial *t) {
    int64_t rows = any_rows(t), cols = any_cols(t);
    UP_TO (i, 2) t->m[i] = input(t, rows, cols, any_type(t));
    UP_TO (i, 2) t->m[2 + i] = maybe(t, sum(t, rows, cols, any_type(t)));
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

static void draw_maximum(Trial *t) {
    int64_t rows = any_rows(t), cols = ceil_div(any_cols(t), 4), run = PICK(t, 1, 2, 4, 9, t->large ? 8 : 49);
    t->m[0] = output(t, rows, cols, any_type(t)), t->m[1] = input(t, rows, cols * run, any_type(t));
    if (coin(t))
        UP_TO (r, rows) // ties, and runs that are all negative
            UP_TO (c, cols * run) reference_set(t->m[1], r, c, (double)below(t, 4) - 2);
    t->m[2] = gradient_of(t, t->m[1], any_type(t)), t->m[3] = input(t, rows, cols, any_type(t));
}

static void call_maximum(const Worker *w, Trial *t) {
    w->kernels->maximum(w->team, t->m[0], t->m[1]);
    w->kernels->maximum_backward(w->team, t->m[2], t->m[3], t->m[1]);
}

static void draw_gather(Trial *t) {
    int64_t rows = any_rows(t), cols = any_cols(t),
            table = coin(t) ? PICK(t, 11, t->large ? 3000 : 70) : rows;
    if (t->number % 10 == 4)
        rows = 4500, cols = PICK(t, 3, 8), table = t->large ? 5000 : 11; // several chunks
    if (table != rows) t->index = any_index(t, rows, table, 5);
    t->scale = coin(t) ? 1 : 2;
    t->m[0] = sum(t, rows, cols, any_type(t)), t->m[1] = input(t, table, cols, any_type(t));
    t->m[2] = gradient_of(t, t->m[1], rows > 100 ? F32 : any_type(t)),
    t->m[3] = input(t, rows, cols, any_type(t));
}

static void call_gather(const Worker *w, Trial *t) {
    w->kernels->gather(w->team, t->m[0], t->m[1], t->index, t->scale);
    w->kernels->scatter(w->team, t->m[2], t->m[3], t->index, t->scale);
}

static void draw_remap(Trial *t) {
    enum { OUT_RUNS = 9, ORIGIN = 3 };
    int64_t run = coin(t) ? PICK(t, 1, 3) : any_cols(t), pieces = t->large ? 64 : PICK(t, 1, 2, 7),
            most = PICK(t, 0, 1, 6, 70), in_runs = PICK(t, 5, 20, 150);
    int32_t *start = ARRAY(t, int32_t, OUT_RUNS + 1);
    start[0] = 2;
    UP_TO (i, OUT_RUNS) start[i + 1] = start[i] + (int32_t)below(t, most + 1);
    Tap *taps = ARRAY(t, Tap, start[OUT_RUNS]);
    UP_TO (i, start[OUT_RUNS]) taps[i] = (Tap){ORIGIN + below(t, in_runs), (float)random_normal(&t->random)};
    t->remap = (Remap){start, taps, run, pieces, ORIGIN};
    t->m[0] = maybe(t, sum_with(t, pieces, OUT_RUNS * run, any_type(t), DENSE));
    t->m[1] = new_matrix(t, pieces * in_runs, run, any_type(t), DENSE);
}

static void call_remap(const Worker *w, Trial *t) { w->kernels->remap(w->team, t->m[0], t->m[1], &t->remap); }

static void draw_norm(Trial *t) {
    int64_t rows = any_rows(t), cols = any_cols(t) + (t->aligned ? 0 : 2);
    if (t->number % 10 == 3) rows = min64(rows, t->large ? 300 : 2), cols += PICK(t, 1024, 4096, 8192);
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

static void collect_predictions(Trial *t) {
    UP_TO (r, t->m[0].cols) reference_set(t->m[0], 0, r, t->loss.predicted[r]);
}

static void draw_loss(Trial *t) {
    int64_t rows = any_rows(t), classes = any_cols(t);
    if (t->number % (t->large ? 2 : 9) == 1)
        rows = min64(rows, t->large ? 40 : 2),
        classes = PICK(t, 4096, 32000, t->large ? 128256 : 9001, 50257);
    else if (coin(t))
        classes += 3; // in padded rows, if they are aligned
    CrossEntropy *e = &t->loss;
    bool in_place = below(t, 3) == 0;
    e->logits = new_matrix(t, rows, classes, any_type(t), in_place ? WRITTEN : 0);
    rescale(e->logits, (double)PICK(t, 0, 2, 2, 100), -300 * coin(t)); // ties, and odds that would overflow
    e->gradient = in_place ? e->logits : gradient_of(t, e->logits, any_type(t));
    e->target = any_index(t, rows, classes, 0).at;
    if (coin(t)) {
        Matrix share = input(t, 1, rows, F32);
        rescale(share, 0.1, 0.4);
        e->other = any_index(t, rows, classes, 0).at, e->other_share = share.data;
    }
    e->smoothing = coin(t) ? 0 : 0.1f, e->scale = 1.5f;
    e->loss = output(t, 1, rows, F32).data, e->predicted = ARRAY(t, int32_t, rows);
    t->tolerance = 0;
    t->m[0] = output(t, 1, rows, F32), t->collect = collect_predictions;
}

void call_loss(const Worker *w, Trial *t) { w->kernels->cross_entropy(w->team, &t->loss); }

static void draw_attention(Trial *t) { draw_attention_with(t, BIAS_NONE); }
static void draw_table_bias(Trial *t) { draw_attention_with(t, BIAS_TABLE); }
static void draw_fire_bias(Trial *t) { draw_attention_with(t, BIAS_FIRE); }
static void draw_array_bias(Trial *t) { draw_attention_with(t, BIAS_ARRAY); }

static Blocks blocks_for(const Trial *t) {
    static const Blocks all[] = {{2, 2},   {6, 2},  {32, 2}, {70, 2}, {3, 3},  {63, 3},
                                 {123, 3}, {20, 4}, {35, 5}, {64, 8}, {18, 9}, {32, 32}};
    static const Blocks aligned[] = {{64, 2}, {32, 2}, {64, 8}, {128, 2}, {32, 4}, {16, 2}, {48, 3}};
    return t->aligned ? aligned[t->number % COUNT(aligned)] : all[t->number % COUNT(all)];
}

static void draw_rotations(Trial *t) {
    Rotations *p = t->rotations, *d = p + 1;
    Blocks b = p->blocks =
        t->large && t->number == 1 ? (Blocks){72, 72} : blocks_for(t); // past shared memory
    int64_t rows = b.size > 9               ? 2
                   : b.size > 2 && t->large ? 197
                                            : any_rows(t),
            axes = PICK(t, 1, 2, 3), heads = b.size > 5 ? PICK(t, 1, 2) : 3;
    int64_t n = b.width / b.size;
    p->generators = input(t, axes, heads * (b.size == 2 ? n : state_width(b)), F32);
    if (b.size > 2)
        UP_TO (axis, axes)
            UP_TO (head, heads)
                UP_TO (i, n)
                    UP_TO (row, b.size)
                        UP_TO (col, row + 1) {
                            int64_t at = head * state_width(b) + i;
                            double upper =
                                reference_get(p->generators, axis, at + n * state_run(b.size, col, row));
                            reference_set(p->generators, axis, at + n * state_run(b.size, row, col),
                                          row == col ? 0 : -upper);
                        }
    double *coordinates = ARRAY(t, double, rows *axes), reach = (double)PICK(t, 1, 6, 5000);
    UP_TO (i, rows * axes) coordinates[i] = i < axes ? 0 : reach * (random_uniform(&t->random) - 0.2);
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
    int64_t n = !t->number ? 130 : t->large ? PICK(t, 32, 64) : PICK(t, 1, 2, 7, 16, 35);
    int64_t rows = n * (!t->number ? 1 : t->large ? 24 : PICK(t, 0, 1, 5));
    Matrix s = t->m[1] = input(t, rows, n, F32);
    rescale(s, coin(t) ? 0.1 : 10, 0);
    UP_TO (r, rows)
        UP_TO (c, r % n + 1) reference_set(s, r, c, c == r % n ? 0 : -reference_get(s, r - r % n + c, r % n));
    t->m[0] = output(t, rows, n, F32), t->m[2] = gradient_of(t, s, F32), t->m[3] = input(t, rows, n, F32);
}

static void call_cayley(const Worker *w, Trial *t) {
    w->kernels->cayley(w->team, t->m[0], t->m[1]);
    w->kernels->cayley_backward(w->team, t->m[2], t->m[3], t->m[0]);
}

static void draw_rotate(Trial *t) {
    Rotate *x = t->rotate, *d = x + 1;
    x->blocks = blocks_for(t),
    x->head_dim = x->blocks.width + (t->aligned ? PICK(t, 0, 0, 16) : PICK(t, 0, 0, 1, 18));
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
    b->width = t->large ? PICK(t, 32, 64, 128) : any_cols(t);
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
    m->heads = PICK(t, t->large ? 12 : 1, 2, 5);
    int64_t rows = any_rows(t), cols = m->heads * (t->large ? PICK(t, 32, 64) : any_cols(t));
    m->out = output(t, rows, cols, F32), m->in = input(t, rows, cols, F32),
    m->mix = input(t, rows, m->heads * m->heads, F32);
    d->out = input(t, rows, cols, F32), d->in = gradient_of(t, m->in, F32),
    d->mix = gradient_of(t, m->mix, F32);
}

static void call_mix_heads(const Worker *w, Trial *t) {
    w->kernels->mix_heads(w->team, t->mix);
    w->kernels->mix_heads_backward(w->team, t->mix + 1, t->mix);
}

static void collect_squares(Trial *t) { reference_set(t->m[4], 0, 0, *t->squares); }

static void draw_momentum(Trial *t) {
    int64_t rows = any_rows(t), cols = any_cols(t), copies = PICK(t, 1, 2, 3);
    t->m[0] =
        new_matrix(t, copies, t->large ? 1000000 + below(t, 2) : PICK(t, 1, 47, 9001, 4096), F32, WRITTEN);
    t->m[1] = output(t, rows, cols, any_type(t));
    t->m[2] = new_matrix(t, rows, cols, F32, DENSE | WRITTEN),
    t->m[3] = new_matrix(t, rows, cols, F32, DENSE);
    t->squares = ARRAY(t, double, 1), t->m[4] = output(t, 1, 1, F32), t->collect = collect_squares;
}

static void call_momentum(const Worker *w, Trial *t) {
    w->kernels->reduce(w->team, t->squares, t->m[0]);
    w->kernels->momentum(w->team, t->m[1], t->m[2].data, t->m[3].data, 0.5f, 0.95f);
}

static void draw_one_update(Trial *t, Update *u, int64_t rows, int64_t cols) {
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
}

// Two products read the packed copies that the last update leaves.
static void draw_update(Trial *t) {
    t->update_count = t->number % 12 == 2 ? MOST_UPDATES : PICK(t, 1, 3);
    int64_t rows = any_cols(t), cols = any_cols(t);
    Update *u = t->updates + t->update_count - 1;
    for (Update *other = t->updates; other < u; other++)
        draw_one_update(t, other, PICK(t, 1, 5), any_cols(t));
    draw_one_update(t, u, rows, cols);
    if (t->operand == BF16) t->tolerance = 0.01; // a weight may round the other way
    UP_TO (i, 2) {
        t->matmul[i] = (Matmul){
            .a = input(t, 3, i ? cols : rows, F32), .b = u->weight, .b_transposed = i, .b_packed = u->packed};
        t->matmul[i].out = output(t, 3, i ? rows : cols, F32);
    }
}

static void call_update(const Worker *w, Trial *t) {
    w->kernels->update(w->team, t->updates, t->update_count);
    UP_TO (i, 2) w->kernels->matmul(w->team, t->matmul + i);
}

const Case cases[] = {
    {"matmul", 96, draw_matmul, call_matmul},
    {"add, multiply, sum_rows, largest", 36, draw_elementwise, call_elementwise},
    {"maximum", 20, draw_maximum, call_maximum},
    {"gather, scatter", 30, draw_gather, call_gather},
    {"remap", 30, draw_remap, call_remap},
    {"norm", 30, draw_norm, call_norm},
    {"activate", 45, draw_activate, call_activate},
    {"cross_entropy", 45, draw_loss, call_loss},
    {"attention", 56, draw_attention, call_attention},
    {"attention with a table", 20, draw_table_bias, call_attention},
    {"attention with FIRE", 20, draw_fire_bias, call_attention},
    {"attention with an array", 21, draw_array_bias, call_attention},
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
