// The arguments of attention's cases: masks, shapes and biases.
#include "kernel_cases.h"

// Groups of uneven length; the third is empty. Returns the number of keys.
static int64_t draw_mask(Trial *t, MaskKind kind, int64_t groups, int64_t length) {
    int32_t *before = ARRAY(t, int32_t, groups * length), *after = ARRAY(t, int32_t, groups * length);
    int32_t *self = ARRAY(t, int32_t, groups * length), *start = ARRAY(t, int32_t, groups + 1);
    int32_t row = 0, key = 0, reach = (int32_t)PICK(t, 0, t->large ? 300 : 5, 70),
            fresh = (int32_t)PICK(t, 1, 3, t->decoding ? 1 : 67);
    start[0] = 9;
    UP_TO (group, groups) {
        int32_t count = group == 2 ? 0 : (int32_t)(length - group % 7 * length / 7), document = 0;
        for (int32_t i = 0; i < count; i++, key++) {
            if (kind == DOCUMENTS && below(t, t->large ? 200 : 30) == 0) document = i;
            if ((kind == CACHE && i < count - fresh) || (kind == SOME_ROWS && i < count - 1 && coin(t)))
                continue;
            before[row] = kind == WINDOW || kind == BAND ? (int32_t)min64(i, reach) : i - document;
            after[row] = kind >= FULL ? (int32_t)min64(count - 1 - i, kind == BAND ? reach : count) : 0;
            self[row++] = 4 + key;
        }
        start[group + 1] = 9 + row;
    }
    Mask *mask = &t->attention.mask;
    *mask = (Mask){before, after, {row < key ? self : NULL, 4}, {start, 9}, groups, length, length};
    if (coin(t)) { // the tightest bounds
        mask->most_rows = mask->most_keys = 1;
        UP_TO (g, groups) mask->most_rows = max64(mask->most_rows, start[g + 1] - start[g]);
        UP_TO (r, row) mask->most_keys = max64(mask->most_keys, before[r] + 1 + after[r]);
    }
    return key;
}

static Type cache_type(Trial *t) { return t->decoding && t->number % 5 ? BF16 : usual_type(t); }

typedef struct {
    int64_t groups, length, heads, kv_heads, d, second;
} Shape;

static Shape attention_shape(Trial *t) {
    static const Shape odd[] = {{1, 211, 1, 1, 16, 0},  {1, 131, 2, 1, 6, 48},  {4, 23, 4, 2, 32, 6},
                                {2, 66, 1, 1, 128, 0},  {1, 101, 1, 1, 64, 64}, {13, 9, 3, 3, 10, 0},
                                {1, 35, 3, 1, 24, 192}, {1, 1, 2, 2, 8, 2}};
    static const Shape aligned[] = {{2, 70, 2, 1, 64, 0},    {1, 150, 1, 1, 64, 64}, {4, 33, 2, 2, 32, 32},
                                    {1, 131, 1, 1, 128, 0},  {5, 17, 4, 2, 32, 0},   {1, 200, 1, 1, 16, 16},
                                    {1, 66, 1, 1, 128, 128}, {1, 270, 1, 1, 48, 0}};
    static const Shape large[] = {{1, 1300, 2, 1, 64, 64},  {4, 500, 4, 2, 64, 0}, {64, 64, 4, 4, 32, 32},
                                  {1, 1024, 2, 2, 128, 0},  {32, 65, 3, 3, 64, 0}, {5, 256, 6, 6, 64, 64},
                                  {1, 700, 2, 1, 128, 128}, {2, 600, 3, 1, 96, 0}};
    if (t->aligned && !t->large && t->operand == BF16 && t->number % 5 == 4)
        return (Shape){1, 330, 1, 1, 64, 0}; // long enough for a GPU's widest blocks
    if (t->decoding && coin(t))              // caches long enough for a GPU's blocks to share
        return t->large ? (Shape){2, 3000, 8, 2, 64, 64 * coin(t)} : (Shape){2, 460, 2, 1, 32, 16 * coin(t)};
    return (t->large     ? large
            : t->aligned ? aligned
                         : odd)[(t->number + 3 * t->attention.bias_kind) % COUNT(odd)];
}

void draw_attention_with(Trial *t, BiasKind bias) {
    Attention *a = &t->attention;
    AttentionData *x = &a->data, *d = &t->dattention;
    a->bias_kind = bias;
    Shape shape = attention_shape(t);
    int64_t dim = shape.d, width[2] = {t->aligned || coin(t) ? dim : 18, shape.second};
    bool one_sided = bias == BIAS_TABLE || bias == BIAS_FIRE;
    int64_t keys = draw_mask(t, t->decoding ? CACHE : t->number % (one_sided ? FULL : MASK_KINDS),
                             shape.groups, shape.length);
    int64_t rows = index_at(a->mask.group_start, a->mask.groups);
    a->heads = shape.heads, a->kv_heads = shape.kv_heads;
    t->tolerance = INFINITY; // the normaliser's units are the back end's own
    a->log_sum = output(t, rows, a->heads, F32);
    t->tolerance = t->operand == BF16 ? 0.03 : 2 * TOLERANCE;
    x->q = input(t, rows, a->heads * dim, usual_type(t)),
    x->k = input(t, keys, a->kv_heads * dim, cache_type(t));
    d->q = gradient_of(t, x->q, usual_type(t)), d->k = gradient_of(t, x->k, usual_type(t));
    UP_TO (i, width[1] ? 2 : 1) {
        Type (*type)(Trial *) = i ? any_type : usual_type; // a position state may be kept in fp32
        x->values[i] = input(t, keys, a->kv_heads * width[i], t->decoding ? cache_type(t) : type(t));
        x->out[i] = output(t, rows, a->heads * width[i], type(t));
        d->values[i] = gradient_of(t, x->values[i], type(t));
        d->out[i] = input(t, rows, a->heads * width[i], type(t));
        rescale(d->out[i], 1 / sqrt((double)width[i]), 0);
    }
    if (bias == BIAS_TABLE) x->bias = input(t, a->heads, PICK(t, 1, 33, 300), F32);
    if (bias == BIAS_ARRAY) x->bias = input(t, rows, a->heads * a->mask.most_keys, F32);
    if (bias == BIAS_FIRE) {
        x->bias = input(t, 1, 2 + (2 + a->heads) * FIRE_UNITS, F32);
        rescale(x->bias, 0.5, 0);
        reference_set(x->bias, 0, 0, coin(t) ? 0.1 : -0.6);
        reference_set(x->bias, 0, 1, (double)PICK(t, -12, 4, 40) + 0.25);
        if (below(t, 4) == 0)
            rescale(matrix_cols(x->bias, 2 + FIRE_UNITS, FIRE_UNITS), 0, 0); // as training starts
        double *coordinates = ARRAY(t, double, 50);
        UP_TO (i, 50) coordinates[i] = 1.5 * (double)i;
        a->coordinates = coordinates, a->position = any_index(t, rows, 50, 3);
    }
    // A shared bias's gradient may cancel to nothing, while the rounding errors of all rows add up.
    if (one_sided) t->least_size = fmax(1, sqrt((double)(rows * a->heads)) / 8);
    d->bias = gradient_of(t, x->bias, F32);
}

void draw_decoding(Trial *t) {
    t->decoding = true;
    draw_attention_with(t, t->number % 3);
}

void call_attention(const Worker *w, Trial *t) {
    w->kernels->attention(w->team, &t->attention);
    w->kernels->attention_backward(w->team, &t->dattention, &t->attention);
}
