// Reference kernels. Each reads its arguments into dense doubles, applies the definition, and writes back.
#include "reference.h"

#include <math.h>
#include <string.h>

#define UNUSED __attribute__((unused))

static const double STEP = 1e-6; // of central differences

static double rounded(double x, Type type) {
    if (type == F32) return (float)x;
    int exponent;
    double fraction = frexpf((float)x, &exponent);
    return ldexp(rint(fraction * 256), exponent - 8);
}

double reference_get(Matrix m, int64_t row, int64_t col) {
    float value = 0; // a bf16 is the high half of a float
    memcpy((char *)&value + 4 - type_size(m.type), matrix_at(m, row, col), type_size(m.type));
    return value;
}

void reference_set(Matrix m, int64_t row, int64_t col, double value) {
    float narrow = (float)rounded(value, m.type);
    memcpy(matrix_at(m, row, col), (char *)&narrow + 4 - type_size(m.type), type_size(m.type));
}

static double get(Matrix m, int64_t row, int64_t col) { return m.data ? reference_get(m, row, col) : 0; }

static void put(Matrix m, int64_t row, int64_t col, double value) {
    if (m.data) reference_set(m, row, col, value + (m.accumulate ? get(m, row, col) : 0));
}

static double *zeros_like(Arena *arena, Matrix m) { return NEW(arena, double, (m.rows * m.cols)); }

static double *get_all(Arena *arena, Matrix m) {
    double *values = zeros_like(arena, m);
    UP_TO (r, m.rows)
        UP_TO (c, m.cols) values[r * m.cols + c] = get(m, r, c);
    return values;
}

static void put_all(Matrix m, const double *values) {
    UP_TO (r, m.rows)
        UP_TO (c, m.cols) put(m, r, c, values[r * m.cols + c]);
}

static void pack(UNUSED Team *team, UNUSED Packed out, UNUSED Matrix weight) {}

static void matmul(const Matmul *m, Type operand) {
    SCOPED_ARENA(arena);
    double *a = get_all(&arena, m->a), *b = get_all(&arena, m->b);
    UP_TO (i, m->a.rows * m->a.cols) a[i] = rounded(a[i], operand);
    UP_TO (i, m->b.rows * m->b.cols) b[i] = rounded(b[i], operand);
    int64_t rows = m->out.rows, cols = m->out.cols, depth = m->a_transposed ? m->a.rows : m->a.cols;
    UP_TO (r, rows)
        UP_TO (c, cols) {
            double sum = m->bias ? m->bias[c] : 0;
            UP_TO (k, depth)
                sum += a[m->a_transposed ? k * rows + r : r * depth + k] *
                       b[m->b_transposed ? c * depth + k : k * cols + c];
            put(m->out, r, c, get(m->base, r, c) + (m->scale ? m->scale : 1) * sum);
        }
}

static void matmul_fp32(UNUSED Team *team, const Matmul *m) { matmul(m, F32); }
static void matmul_bf16(UNUSED Team *team, const Matmul *m) { matmul(m, BF16); }

static uint32_t scramble(uint32_t x) {
    x = (x ^ x >> 16) * 0x7feb352d;
    x = (x ^ x >> 15) * 0x846ca68b;
    return x ^ x >> 16;
}

static void add(UNUSED Team *team, Matrix out, Matrix base, Matrix in, Dropout d) {
    UP_TO (r, out.rows)
        UP_TO (c, out.cols) {
            uint32_t draw = scramble(scramble((d.first_row + r) / max64(d.sample_rows, 1)) ^ d.key);
            if (!d.sample_rows) draw = scramble(draw + (uint32_t)c * 0x9e3779b9);
            put(out, r, c, get(base, r, c) + (draw * 0x1p-32 < d.rate ? 0 : get(in, r, c) / (1 - d.rate)));
        }
}

static void multiply(UNUSED Team *team, Matrix out, Matrix a, Matrix b) {
    UP_TO (r, out.rows)
        UP_TO (c, out.cols) put(out, r, c, get(a, r, c) * get(b, r, c));
}

static void gather(UNUSED Team *team, Matrix out, Matrix in, Index from, float scale) {
    UP_TO (r, out.rows)
        UP_TO (c, out.cols) put(out, r, c, scale * get(in, index_at(from, r), c));
}

static void scatter(UNUSED Team *team, Matrix out, Matrix in, Index to, float scale) {
    UP_TO (r, in.rows)
        UP_TO (c, in.cols) put(out, index_at(to, r), c, scale * get(in, r, c));
}

static void remap(UNUSED Team *team, Matrix out, Matrix in, const Remap *map) {
    if (!out.data) return;
    SCOPED_ARENA(arena);
    double *x = get_all(&arena, in), *y = zeros_like(&arena, out);
    int64_t out_size = out.rows * out.cols / map->pieces, in_size = in.rows * in.cols / map->pieces;
    UP_TO (piece, map->pieces)
        UP_TO (i, out_size) {
            const int32_t *start = map->start + i / map->run;
            for (const Tap *t = map->taps + start[0]; t < map->taps + start[1]; t++)
                y[piece * out_size + i] +=
                    t->weight * x[piece * in_size + (t->from - map->origin) * map->run + i % map->run];
        }
    put_all(out, y);
}

static void sum_rows(UNUSED Team *team, Matrix out, Matrix in) {
    UP_TO (c, in.cols) {
        double sum = 0;
        UP_TO (r, in.rows) sum += get(in, r, c);
        put(out, 0, c, sum);
    }
}

static void largest(UNUSED Team *team, float *most, Matrix in) {
    UP_TO (r, in.rows)
        UP_TO (c, in.cols) *most = (float)fmax(*most, fabs(get(in, r, c)));
}

static double largest_of_run(Matrix in, int64_t row, int64_t first, int64_t run) {
    double most = -INFINITY;
    UP_TO (i, run) most = fmax(most, get(in, row, first + i));
    return most;
}

static void maximum(UNUSED Team *team, Matrix out, Matrix in) {
    int64_t run = in.cols / out.cols;
    UP_TO (r, out.rows)
        UP_TO (c, out.cols) put(out, r, c, largest_of_run(in, r, c * run, run));
}

static void maximum_backward(UNUSED Team *team, Matrix din, Matrix dout, Matrix in) {
    int64_t run = in.cols / dout.cols;
    UP_TO (r, dout.rows)
        UP_TO (c, dout.cols) {
            double most = largest_of_run(in, r, c * run, run), ties = 0;
            UP_TO (i, run) ties += get(in, r, c * run + i) == most;
            UP_TO (i, run)
                put(din, r, c * run + i, get(in, r, c * run + i) == most ? get(dout, r, c) / ties : 0);
        }
}

static void normalise(double *out, const double *x, const Norm *n, double epsilon) {
    double cols = (double)n->in.cols, mean = 0, variance = 0;
    if (n->bias.data)
        UP_TO (c, n->in.cols) mean += x[c] / cols;
    UP_TO (c, n->in.cols) variance += (x[c] - mean) * (x[c] - mean) / cols;
    UP_TO (c, n->in.cols) out[c] = (x[c] - mean) / sqrt(variance + epsilon);
}

static void norm(UNUSED Team *team, const Norm *n, float epsilon) {
    SCOPED_ARENA(arena);
    double *x = get_all(&arena, n->in), *y = zeros_like(&arena, n->gain);
    UP_TO (r, n->in.rows) {
        normalise(y, x + r * n->in.cols, n, epsilon);
        UP_TO (c, n->in.cols) put(n->out, r, c, y[c] * get(n->gain, 0, c) + get(n->bias, 0, c));
    }
}

// The Jacobian is symmetric, so the input's gradient is one central difference along dout gain.
static void norm_backward(Team *team, const Norm *d, const Norm *n, float epsilon) {
    SCOPED_ARENA(arena);
    double *dgain = zeros_like(&arena, n->gain), *y[3];
    UP_TO (side, 3) y[side] = zeros_like(&arena, n->gain);
    UP_TO (r, n->in.rows) {
        UP_TO (side, 3) {
            UP_TO (c, n->in.cols)
                y[side][c] =
                    get(n->in, r, c) + (double)(side - 1) * STEP * get(d->out, r, c) * get(n->gain, 0, c);
            normalise(y[side], y[side], n, epsilon);
        }
        UP_TO (c, n->in.cols) {
            dgain[c] += get(d->out, r, c) * y[1][c];
            put(d->in, r, c, (y[2][c] - y[0][c]) / (2 * STEP));
        }
    }
    put_all(d->gain, dgain);
    sum_rows(team, d->bias, d->out);
}

static double activation(Activation f, double x) {
    if (f == SILU) return x / (1 + exp(-x));
    return x / 2 *
           (1 + (f == GELU_ERF ? erf(x / sqrt(2)) : tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))));
}

static void activate(UNUSED Team *team, Matrix out, Matrix in, Activation f) {
    UP_TO (r, out.rows)
        UP_TO (c, out.cols)
            put(out, r, c,
                activation(f, get(in, r, c)) * (in.cols > out.cols ? get(in, r, out.cols + c) : 1));
}

static void activate_backward(UNUSED Team *team, Matrix din, Matrix dout, Matrix in, Activation f) {
    bool gated = in.cols > dout.cols;
    UP_TO (r, dout.rows)
        UP_TO (c, dout.cols) {
            double x = get(in, r, c), g = get(dout, r, c);
            double slope = (activation(f, x + STEP) - activation(f, x - STEP)) / (2 * STEP);
            put(din, r, c, g * slope * (gated ? get(in, r, dout.cols + c) : 1));
            if (gated) put(din, r, dout.cols + c, g * activation(f, x));
        }
}

static void cross_entropy(UNUSED Team *team, const CrossEntropy *e) {
    int64_t classes = e->logits.cols;
    UP_TO (r, e->logits.rows) {
        int64_t best = 0;
        UP_TO (c, classes)
            if (get(e->logits, r, c) > get(e->logits, r, best)) best = c;
        double top = get(e->logits, r, best), total = 0, loss = 0, share = e->other ? e->other_share[r] : 0;
        UP_TO (c, classes) total += exp(get(e->logits, r, c) - top);
        UP_TO (c, classes) {
            double label = (c == e->target[r]) * (1 - share) + (e->other && c == e->other[r]) * share;
            label = label * (1 - e->smoothing) + e->smoothing / (double)classes;
            double log_p = get(e->logits, r, c) - top - log(total);
            loss -= label * log_p;
            put(e->gradient, r, c, e->scale * (exp(log_p) - label));
        }
        e->loss[r] = (float)loss;
        e->predicted[r] = (int32_t)best;
    }
}

static double fire_input(double c, double threshold, double offset, double coordinate) {
    return log1p(fabs(c * offset)) / (log1p(fabs(c * fmax(coordinate, fabs(threshold)))) + 1e-6);
}

typedef struct {
    int64_t head, row, key;
} Score;

// Returns a score's bias. If there is a `dbias`, adds g times the bias's gradient to it.
static double bias_of(double *dbias, const double *bias, const Attention *a, Score s, double g) {
    int64_t offset = index_at(a->mask.self, s.row) - s.key, cols = a->data.bias.cols;
    if (a->bias_kind == BIAS_NONE) return 0;
    if (a->bias_kind != BIAS_FIRE) {
        int64_t at = a->bias_kind == BIAS_TABLE
                         ? s.head * cols + min64(offset, cols - 1)
                         : s.row * cols + s.head * (cols / a->heads) + a->mask.before[s.row] - offset;
        if (dbias) dbias[at] += g;
        return bias[at];
    }
    double c = bias[0], threshold = bias[1], x = (double)offset,
           m = a->coordinates[index_at(a->position, s.row)];
    double u = fire_input(c, threshold, x, m), sum = 0, du = 0;
    UP_TO (j, FIRE_UNITS) {
        int64_t w1 = 2 + j, b1 = w1 + FIRE_UNITS, w2 = b1 + (1 + s.head) * FIRE_UNITS;
        double hidden = bias[w1] * u + bias[b1];
        if (hidden <= 0) continue;
        sum += bias[w2] * hidden;
        du += g * bias[w2] * bias[w1];
        if (dbias) dbias[w1] += g * bias[w2] * u, dbias[b1] += g * bias[w2], dbias[w2] += g * hidden;
    }
    if (!dbias) return sum;
    dbias[0] +=
        du * (fire_input(c + STEP, threshold, x, m) - fire_input(c - STEP, threshold, x, m)) / (2 * STEP);
    dbias[1] +=
        du * (fire_input(c, threshold + STEP, x, m) - fire_input(c, threshold - STEP, x, m)) / (2 * STEP);
    return sum;
}

static double dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
    UP_TO (i, count) sum += a[i] * b[i];
    return sum;
}

static void add_scaled(double *out, const double *in, double scale, int64_t count) {
    UP_TO (i, count) out[i] += scale * in[i];
}

// Forward if there is no `d`.
static void attention_backward(UNUSED Team *team, const AttentionData *d, const Attention *a) {
    SCOPED_ARENA(arena);
    const AttentionData *x = &a->data;
    int64_t dim = x->q.cols / a->heads, width[2];
    double *q = get_all(&arena, x->q), *k = get_all(&arena, x->k), *bias = get_all(&arena, x->bias);
    double *dq = zeros_like(&arena, x->q), *dk = zeros_like(&arena, x->k),
           *dbias = zeros_like(&arena, x->bias);
    double *p = NEW(&arena, double, x->k.rows), *dp = NEW(&arena, double, x->k.rows);
    double *v[2], *dv[2], *out[2], scale = 1 / sqrt((double)dim); // backward, `out` holds its gradient
    UP_TO (i, 2) {
        width[i] = x->values[i].cols / a->kv_heads;
        v[i] = get_all(&arena, x->values[i]), dv[i] = zeros_like(&arena, x->values[i]);
        out[i] = d ? get_all(&arena, d->out[i]) : zeros_like(&arena, x->out[i]);
    }
    UP_TO (r, x->q.rows)
        UP_TO (h, a->heads) {
            int64_t first = index_at(a->mask.self, r) - a->mask.before[r],
                    count = a->mask.before[r] + 1 + a->mask.after[r];
            int64_t query = r * a->heads + h, key = first * a->kv_heads + h / (a->heads / a->kv_heads);
            double total = 0, mean = 0;
            UP_TO (j, count) {
                double product = dot(q + query * dim, k + (key + j * a->kv_heads) * dim, dim);
                total += p[j] = exp(scale * product + bias_of(NULL, bias, a, (Score){h, r, first + j}, 0));
            }
            UP_TO (j, count) {
                p[j] /= total, dp[j] = 0;
                UP_TO (i, 2) {
                    int64_t to = query * width[i], from = (key + j * a->kv_heads) * width[i];
                    if (d) dp[j] += dot(out[i] + to, v[i] + from, width[i]);
                    add_scaled(d ? dv[i] + from : out[i] + to, d ? out[i] + to : v[i] + from, p[j], width[i]);
                }
                mean += p[j] * dp[j];
            }
            UP_TO (j, d ? count : 0) {
                double ds = p[j] * (dp[j] - mean);
                add_scaled(dq + query * dim, k + (key + j * a->kv_heads) * dim, scale * ds, dim);
                add_scaled(dk + (key + j * a->kv_heads) * dim, q + query * dim, scale * ds, dim);
                bias_of(dbias, bias, a, (Score){h, r, first + j}, ds);
            }
        }
    UP_TO (i, 2) put_all(d ? d->values[i] : x->out[i], d ? dv[i] : out[i]);
    if (d) put_all(d->q, dq), put_all(d->k, dk), put_all(d->bias, dbias);
}

static void attention(Team *team, const Attention *a) { attention_backward(team, NULL, a); }

static double *square_product(Arena *arena, const double *a, const double *b, int64_t n) {
    double *out = NEW(arena, double, (n * n));
    UP_TO (r, n)
        UP_TO (k, n) add_scaled(out + r * n, b + k * n, a[r * n + k], n);
    return out;
}

static double *exponential(Arena *arena, const double *a, int64_t n) {
    int squarings = (int)ceil(log2(1 + 16 * sqrt(dot(a, a, n * n))));
    double *sum = NEW(arena, double, (n * n));
    for (int k = 9; k > 0; k--) {
        sum = square_product(arena, sum, a, n);
        UP_TO (i, n * n) sum[i] = ldexp(sum[i], -squarings) / k + (i % (n + 1) == 0);
    }
    while (squarings--) sum = square_product(arena, sum, sum, n);
    return sum;
}

// Where entry (row, col) of a head's block i is in a row of states. A pair's is ((re, -im), (im, re)).
typedef struct {
    int64_t at;
    double sign;
} Entry;

static Entry entry_of(Blocks b, int64_t head, int64_t i, int64_t row, int64_t col) {
    int64_t run = b.size == 2 ? row != col : state_run(b.size, row, col);
    return (Entry){head * state_width(b) + i + b.width / b.size * run, b.size == 2 && row < col ? -1 : 1};
}

static void phasors(double *dgenerators, const Rotations *d, const Rotations *p) {
    int64_t axes = p->generators.rows, cols = p->generators.cols, pairs = p->blocks.width / 2;
    UP_TO (r, p->out.rows)
        UP_TO (c, cols) {
            int64_t re = c + c / pairs * pairs, im = re + pairs;
            double angle = 0;
            UP_TO (axis, axes) angle += p->coordinates[r * axes + axis] * get(p->generators, axis, c);
            double x = p->amplitude * cos(angle), y = p->amplitude * sin(angle);
            if (!d)
                put(p->out, r, re, x), put(p->out, r, im, y);
            else
                UP_TO (axis, axes)
                    dgenerators[axis * cols + c] +=
                        p->coordinates[r * axes + axis] * (get(d->out, r, im) * x - get(d->out, r, re) * y);
        }
}

// With G the gradient of exp(A), that of A is the upper right block of exp((A^T, G), (0, A^T)).
static void exponentials(double *dgenerators, const Rotations *d, const Rotations *p) {
    int64_t axes = p->generators.rows, cols = p->generators.cols, size = p->blocks.size,
            n = d ? 2 * size : size;
    UP_TO (r, p->out.rows)
        UP_TO (head, cols / state_width(p->blocks))
            UP_TO (i, p->blocks.width / size) {
                SCOPED_ARENA(arena);
                const double *coordinates = p->coordinates + r * axes;
                double *a = NEW(&arena, double, (n * n));
                UP_TO (row, size)
                    UP_TO (col, size) {
                        int64_t at = entry_of(p->blocks, head, i, row, col).at;
                        UP_TO (axis, axes)
                            a[d ? col * n + row : row * n + col] +=
                                coordinates[axis] * get(p->generators, axis, at);
                        if (!d) continue;
                        a[(size + col) * n + size + row] = a[col * n + row];
                        a[row * n + size + col] = get(d->out, r, at);
                    }
                a = exponential(&arena, a, n);
                UP_TO (row, size)
                    UP_TO (col, size) {
                        int64_t at = entry_of(p->blocks, head, i, row, col).at;
                        if (!d)
                            put(p->out, r, at, p->amplitude * a[row * n + col]);
                        else
                            UP_TO (axis, axes)
                                dgenerators[axis * cols + at] +=
                                    p->amplitude * coordinates[axis] * a[row * n + size + col];
                    }
            }
}

// Forward if there is no `d`.
static void rotations_backward(UNUSED Team *team, const Rotations *d, const Rotations *p) {
    SCOPED_ARENA(arena);
    double *dgenerators = zeros_like(&arena, p->generators);
    (p->blocks.size == 2 ? phasors : exponentials)(dgenerators, d, p);
    if (d) put_all(d->generators, dgenerators);
}

static void rotations(Team *team, const Rotations *p) { rotations_backward(team, NULL, p); }

// Newton's iteration for the inverse K of M = I + S, from M^T / |M|^2; the result is (I - S) K.
static void cayley(UNUSED Team *team, Matrix out, Matrix skew) {
    int64_t n = skew.cols;
    UP_TO (which, skew.rows / n) {
        SCOPED_ARENA(arena);
        Matrix s = matrix_rows(skew, which * n, n);
        double *plus = get_all(&arena, s), *minus = zeros_like(&arena, s), *k = zeros_like(&arena, s);
        UP_TO (i, n * n) minus[i] = (i % (n + 1) == 0) - plus[i], plus[i] += i % (n + 1) == 0;
        add_scaled(k, minus, 1 / dot(plus, plus, n * n), n * n);
        for (double error = 1; error > 1e-20;) {
            double *rest = square_product(&arena, plus, k, n);
            UP_TO (i, n * n) rest[i] = (i % (n + 1) == 0) - rest[i];
            add_scaled(k, square_product(&arena, k, rest, n), 1, n * n);
            error = dot(rest, rest, n * n);
        }
        put_all(matrix_rows(out, which * n, n), square_product(&arena, minus, k, n));
    }
}

static void cayley_backward(UNUSED Team *team, Matrix dskew, Matrix dout, Matrix out) {
    int64_t n = out.cols;
    UP_TO (which, out.rows / n) {
        SCOPED_ARENA(arena);
        double *k = NEW(&arena, double, (n * n)), *g = get_all(&arena, matrix_rows(dout, which * n, n));
        UP_TO (r, n)
            UP_TO (c, n) k[c * n + r] = (get(out, which * n + r, c) + (r == c)) / 2, g[r * n + c] *= -2;
        put_all(matrix_rows(dskew, which * n, n),
                square_product(&arena, square_product(&arena, k, g, n), k, n));
    }
}

// Forward if there is no `d`.
static void rotate_backward(UNUSED Team *team, const Rotate *d, const Rotate *t) {
    SCOPED_ARENA(arena);
    Blocks b = t->blocks;
    int64_t heads = t->in.cols / t->head_dim, group = heads / (t->state.cols / state_width(b)),
            n = b.width / b.size;
    double *in = get_all(&arena, t->in), *from = d ? get_all(&arena, d->out) : in,
           *to = zeros_like(&arena, t->in);
    double *dstate = zeros_like(&arena, t->state);
    UP_TO (r, t->in.rows)
        UP_TO (h, heads) {
            int64_t first = (r * heads + h) * t->head_dim, at = index_at(t->state_row, r);
            for (int64_t c = first + b.width; c < first + t->head_dim; c++) to[c] = from[c];
            UP_TO (i, n)
                UP_TO (row, b.size)
                    UP_TO (col, b.size) {
                        Entry e = entry_of(b, h / group, i, row, col);
                        int64_t y = first + i + n * row, x = first + i + n * col;
                        to[d ? x : y] += e.sign * get(t->state, at, e.at) * from[d ? y : x];
                        dstate[at * t->state.cols + e.at] += e.sign * from[y] * in[x];
                    }
        }
    put_all(d ? d->in : t->out, to);
    if (!d) return;
    Matrix sums = d->state;
    sums.accumulate = true;
    put_all(sums, dstate);
}

static void rotate(Team *team, const Rotate *t) { rotate_backward(team, NULL, t); }

static int64_t blended_column(const Blend *b, int64_t c) {
    return c / b->width / (b->in.cols / b->out.cols) * b->width + c % b->width;
}

static void blend(UNUSED Team *team, const Blend *b) {
    SCOPED_ARENA(arena);
    double *out = get_all(&arena, b->base);
    UP_TO (r, b->in.rows)
        UP_TO (c, b->in.cols)
            out[r * b->out.cols + blended_column(b, c)] += get(b->gain, 0, c) * get(b->in, r, c);
    put_all(b->out, out);
}

static void blend_backward(UNUSED Team *team, const Blend *d, const Blend *b) {
    UP_TO (c, b->in.cols) {
        double dgain = 0;
        UP_TO (r, b->in.rows) {
            dgain += get(d->out, r, blended_column(b, c)) * get(b->in, r, c);
            put(d->in, r, c, get(d->out, r, blended_column(b, c)) * get(b->gain, 0, c));
        }
        put(d->gain, 0, c, dgain);
    }
}

static void mix_heads(UNUSED Team *team, const MixHeads *m) {
    int64_t width = m->in.cols / m->heads;
    UP_TO (r, m->in.rows)
        UP_TO (c, m->in.cols) {
            double sum = get(m->in, r, c);
            UP_TO (j, m->heads)
                sum += get(m->mix, r, c / width * m->heads + j) * get(m->in, r, j * width + c % width);
            put(m->out, r, c, sum);
        }
}

static void mix_heads_backward(UNUSED Team *team, const MixHeads *d, const MixHeads *m) {
    SCOPED_ARENA(arena);
    int64_t heads = m->heads, width = m->in.cols / heads;
    double *din = get_all(&arena, d->out), *dmix = zeros_like(&arena, m->mix);
    UP_TO (r, m->in.rows)
        UP_TO (h, heads)
            UP_TO (j, heads)
                UP_TO (c, width) {
                    double g = get(d->out, r, h * width + c);
                    din[(r * heads + j) * width + c] += g * get(m->mix, r, h * heads + j);
                    dmix[(r * heads + h) * heads + j] += g * get(m->in, r, j * width + c);
                }
    put_all(d->in, din);
    put_all(d->mix, dmix);
}

static void reduce(Team *team, double *squares, Matrix copies) {
    sum_rows(team, matrix_rows(copies, 0, 1), copies);
    if (!squares) return;
    *squares = 0;
    UP_TO (c, copies.cols) *squares += pow(get(copies, 0, c), 2);
}

static void momentum(UNUSED Team *team, Matrix out, float *mean, const float *gradient, float scale,
                     float beta) {
    SCOPED_ARENA(arena);
    const int64_t count = out.rows * out.cols;
    double *u = zeros_like(&arena, out), *unit = zeros_like(&arena, out);
    UP_TO (i, count) {
        double g = (double)scale * gradient[i], m = (double)beta * mean[i] + g;
        mean[i] = (float)m, u[i] = g + beta * m;
    }
    add_scaled(unit, u, 1 / (sqrt(dot(u, u, count)) + 1e-7), count);
    put_all(out, unit);
}

static void update_one(const Update *u) {
    UP_TO (r, u->weight.rows)
        UP_TO (c, u->weight.cols) {
            double direction = get(u->direction, r, c);
            if (!u->direction.data) {
                int64_t i = r * u->weight.cols + c;
                double g = (double)u->gradient_scale * u->gradient[i];
                double m = g + u->adam.beta1 * (u->mean[i] - g),
                       s = g * g + u->adam.beta2 * (u->square[i] - g * g);
                u->mean[i] = (float)m, u->square[i] = (float)s;
                direction = m * u->adam.correction1 / (sqrt(s * u->adam.correction2) + u->adam.epsilon);
            }
            put(u->weight, r, c, u->keep * get(u->weight, r, c) - u->rate * direction);
        }
}

static void update(UNUSED Team *team, const Update *list, int64_t count) {
    UP_TO (i, count) update_one(list + i);
}

Kernels reference_kernels(Type operand) {
    return (Kernels){
        .name = "reference",
        .operand = operand,
        .pack = pack,
        .matmul = operand == F32 ? matmul_fp32 : matmul_bf16,
        .add = add,
        .multiply = multiply,
        .gather = gather,
        .scatter = scatter,
        .remap = remap,
        .sum_rows = sum_rows,
        .largest = largest,
        .maximum = maximum,
        .maximum_backward = maximum_backward,
        .norm = norm,
        .norm_backward = norm_backward,
        .activate = activate,
        .activate_backward = activate_backward,
        .cross_entropy = cross_entropy,
        .attention = attention,
        .attention_backward = attention_backward,
        .rotations = rotations,
        .rotations_backward = rotations_backward,
        .cayley = cayley,
        .cayley_backward = cayley_backward,
        .rotate = rotate,
        .rotate_backward = rotate_backward,
        .blend = blend,
        .blend_backward = blend_backward,
        .mix_heads = mix_heads,
        .mix_heads_backward = mix_heads_backward,
        .reduce = reduce,
        .momentum = momentum,
        .update = update,
    };
}
