// Computes the rebased bias. With r the offset's length, e its direction and u = (1, B^T e), a head's bias is
// the mean over the frames B of
//
//     sum over a <= b of MLP_ab(r) u_a u_b.
//
// That is linear in a few moments of the frames, with factors that depend only on the weights and on the two
// places in the window. So the MLP runs once a batch, and a token costs one small product, whatever its
// frames.
#include "vision/frame/bias.h"

#include "nn/prepared.h"

#include <math.h>
#include <string.h>

enum { BIAS_UNITS = 32, UNIT_DISTANCE = 4 };

// The part of u_a u_b that goes with v_p v_q, where v = (1, e). The terms (a, b) are numbered.
typedef struct {
    int term, a, b, p, q;
} Moment;

typedef struct {
    int count, terms;
    Moment list[MAX_MOMENTS];
} Moments;

static Moments list_moments(int axes) {
    Moments all = {0};
    for (int a = 0; a <= axes; a++)
        for (int b = a; b <= axes; b++, all.terms++)
            for (int p = a > 0; p <= (a ? axes : 0); p++)
                for (int q = p ? p : b > 0; q <= (b ? axes : 0); q++)
                    all.list[all.count++] = (Moment){all.terms, a, b, p, q};
    return all;
}

Tiling tiling_new(Graph *graph, const VitConfig *c, Cube tokens, bool shifted) {
    const int64_t count = cube_cells(tokens);
    Tiling t = {tokens,
                {frame_window(c, tokens), tokens.axes},
                shifted && !c->periodic,
                NEW(graph->arena, int32_t, count),
                NEW(graph->arena, int32_t, count),
                .blocks = {c->stack.head_dim / 3 * 3, 3}};
    for (int32_t row = 0; row < count; row++) {
        Cell cell = tiled_cell(tokens, t.window.side, row);
        for (int a = 0; shifted && a < tokens.axes; a++) cell.at[a] += t.window.side / 2;
        t.cell[row] = (int32_t)cube_index(tokens, cell);
        t.row[t.cell[row]] = row;
    }
    // A mask takes one more moment for each axis: whether the window wraps along it.
    const int64_t moments = list_moments(tokens.axes).count + (t.masked ? tokens.axes : 0);
    t.moments = nn_prepared(graph, graph_tensor(graph, PER_SEQUENCE, count, moments, F32));
    if (!c->frame.attention) return t;
    t.to_global = nn_prepared(graph, tensor_like(graph, t.moments, state_width(t.blocks), F32));
    t.to_local = nn_prepared(graph, tensor_like(graph, t.moments, state_width(t.blocks), F32));
    return t;
}

static void write_moments(float *out, const Moments *moments, const Token *token) {
    memset(out, 0, moments->count * sizeof *out);
    for (const Frame *f = token->frames; f < token->frames + token->count; f++) {
        float h[4][4] = {{1}}; // u = h^T v
        for (int p = 0; p < 3; p++) memcpy(&h[p + 1][1], f->m[p], sizeof f->m[p]);
        for (int i = 0; i < moments->count; i++) {
            const Moment m = moments->list[i];
            out[i] += f->weight * (h[m.p][m.a] * h[m.q][m.b] + (m.p < m.q ? h[m.q][m.a] * h[m.p][m.b] : 0));
        }
    }
}

// Heads turn in triplets. In 2-D the third of each is a scalar.
static void write_state(float *out, const Frame *frame, Blocks blocks, bool transposed) {
    const int64_t n = blocks.width / 3;
    for (int row = 0; row < 3; row++)
        for (int col = 0; col < 3; col++)
            for (int64_t i = 0; i < n; i++)
                out[n * state_run(3, row, col) + i] = transposed ? frame->m[col][row] : frame->m[row][col];
}

void tiling_prepare(const Tiling *t, const Batch *batch, int64_t sequence, const Token *by_cell) {
    const Moments moments = list_moments(t->tokens.axes);
    float *out = prepared_rows(batch, t->moments, sequence);
    for (int64_t row = 0; row < cube_cells(t->tokens); row++, out += t->moments->cols) {
        const Token *token = by_cell + t->cell[row];
        write_moments(out, &moments, token);
        for (int a = 0; t->masked && a < t->tokens.axes; a++)
            out[moments.count + a] =
                tiled_cell(t->tokens, t->window.side, row).at[a] >= t->tokens.side - t->window.side;
        for (int back = 0; t->to_global && back < 2; back++) {
            const Tensor *states = back ? t->to_local : t->to_global;
            write_state(prepared_rows(batch, states, sequence) + row * states->cols, &token->mean, t->blocks,
                        back);
        }
    }
}

// The tables are [query's place, moment, head, key's place].
static void add_constants(Tiling *t, Graph *graph, int64_t heads) {
    const Moments moments = list_moments(t->window.axes);
    const int64_t places = cube_cells(t->window), depth = t->moments->cols, cols = heads * places,
                  half = t->window.side / 2;
    const float shut = -30000; // a score that the softmax gives a weight of exactly 0
    float *distances = NEW(graph->arena, float, 2 * places * places),
          *directions = NEW(graph->arena, float, (places * depth * cols)),
          *mask = NEW(graph->arena, float, t->masked ? (places * depth * cols) : 0);
    for (int64_t i = 0; i < places; i++)
        for (int64_t j = 0; j < places; j++) {
            const Cell query = cube_cell(t->window, i), key = cube_cell(t->window, j);
            double v[4] = {1}, square = 0;
            for (int a = 0; a < 3; a++) {
                v[a + 1] = (double)(key.at[a] - query.at[a]);
                square += v[a + 1] * v[a + 1];
            }
            for (int a = 0; i != j && a < 3; a++) v[a + 1] /= sqrt(square);
            distances[2 * (i * places + j)] = (float)sqrt(square) / UNIT_DISTANCE;
            distances[2 * (i * places + j) + 1] = 1;
            for (int64_t at = i * depth * cols + j; at < (i * depth + 1) * cols; at += places) {
                for (int m = 0; m < moments.count; m++)
                    directions[at + m * cols] = (float)(v[moments.list[m].p] * v[moments.list[m].q]);
                for (int a = 0; t->masked && a < t->window.axes; a++)
                    mask[at + (moments.count + a) * cols] =
                        (query.at[a] < half) == (key.at[a] < half) ? 0 : shut;
            }
        }
    t->distances = nn_constant(graph, distances, places * places, 2);
    t->directions = nn_constant(graph, directions, places * depth, cols);
    if (t->masked) t->mask = nn_constant(graph, mask, places * depth, cols);
}

Tensor *tiling_bias(Tiling *t, Stack *s) {
    Graph *graph = s->graph;
    const Moments moments = list_moments(t->window.axes);
    const int64_t heads = s->config->heads, places = cube_cells(t->window), depth = t->moments->cols;
    if (!t->distances) add_constants(t, graph, heads);
    Tensor *hidden = nn_weight(
        graph,
        (WeightSpec){{{stack_name(s, "attention.bias.hidden.weight"), BIAS_UNITS}}, 2, .deviation = 1.5f});
    Tensor *units =
        nn_activate(graph, nn_linear(graph, (Linear){t->distances, .weight = hidden}), GELU_ERF, false);
    Tensor *out =
        nn_weight(graph, (WeightSpec){{{stack_name(s, "attention.bias.out.weight"), moments.terms * heads}},
                                      BIAS_UNITS,
                                      .deviation = 0.1f});
    // With its operands swapped, the layer gives [term, head, query's place, key's place].
    Tensor *radial = nn_linear(graph, (Linear){out, units, .exact = true});
    Terms terms = {0};
    for (int64_t i = 0; i < places; i++)
        for (int m = 0; m < moments.count; m++)
            for (int64_t head = 0; head < heads; head++)
                PUSH(graph->arena, terms,
                     (Term){(int32_t)((i * depth + m) * heads + head),
                            (int32_t)((moments.list[m].term * heads + head) * places + i), 1});
    Tensor *table = nn_multiply(
        graph, nn_remap(graph, radial, places * depth, heads * places, (Mapping){terms, places, 1}),
        t->directions);
    return nn_product_by_place(graph, t->moments, nn_add(graph, t->mask, table, 0, false));
}
