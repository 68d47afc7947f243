// Fixed sparse linear maps. The kernel only gathers, so the backward pass has the terms sorted the other way.
#include "nn/ops.h"

typedef struct {
    const Constant *start[2], *taps[2]; // forward and backward
    int64_t run, pieces;
    enum { WHOLE, BY_ROW, BY_SEQUENCE } repeat;
} RemapSettings;

static void apply(const Call *c, Matrix out, Matrix in, bool backward) {
    const RemapSettings *s = c->node->settings;
    const int64_t times[] = {[WHOLE] = 1, [BY_ROW] = out.rows, [BY_SEQUENCE] = c->slice.sequences};
    c->kernels->remap(c->team, out, in,
                      &(Remap){s->start[backward]->resident, s->taps[backward]->resident, s->run,
                               s->pieces * times[s->repeat], 0});
}

static void remap_forward(const Call *c) { apply(c, c->out[0], c->in[0], false); }
static void remap_backward(const Call *c) { apply(c, c->din[0], c->dout[0], true); }

// A counting sort of the terms by the run that they write.
static void sort_terms(RemapSettings *s, Graph *graph, Terms terms, int64_t values, bool backward) {
    int64_t runs = values / s->pieces / s->run;
    int32_t *start = NEW(graph->arena, int32_t, runs + 2);
    Tap *taps = NEW(graph->arena, Tap, terms.count);
    EACH (t, terms) start[2 + (backward ? t->from : t->to)]++;
    for (int64_t i = 1; i <= runs; i++) start[i + 1] += start[i];
    EACH (t, terms)
        taps[start[1 + (backward ? t->from : t->to)]++] = (Tap){backward ? t->to : t->from, t->weight};
    s->start[backward] = graph_constant(graph, start, 4 * (runs + 1));
    s->taps[backward] = graph_constant(graph, taps, terms.count * (int64_t)sizeof(Tap));
}

static int64_t values_mapped(const Graph *graph, const Tensor *t, const RemapSettings *s) {
    const int64_t rows[] = {[WHOLE] = t->rows, [BY_ROW] = 1, [BY_SEQUENCE] = rows_per_sequence(graph, t)};
    return rows[s->repeat] * t->cols;
}

static Tensor *add(Graph *graph, Tensor *out, Tensor *in, Terms terms, RemapSettings s) {
    static const Op op = {"remap", remap_forward, .backward = remap_backward};
    sort_terms(&s, graph, terms, values_mapped(graph, out, &s), false);
    if (in->needs_gradient) sort_terms(&s, graph, terms, values_mapped(graph, in, &s), true);
    return graph_add(graph, (Node){&op, {in}, .out = {out}}, &s, sizeof s);
}

Tensor *nn_remap(Graph *graph, Tensor *in, int64_t rows, int64_t cols, Mapping map) {
    Tensor *out = rows ? graph_tensor(graph, FIXED, rows, cols, F32) : tensor_like(graph, in, cols, F32);
    return add(graph, out, in, map.terms,
               (RemapSettings){.run = map.run, .pieces = map.pieces, .repeat = rows ? WHOLE : BY_ROW});
}

Tensor *nn_remap_sequences(Graph *graph, Tensor *in, int64_t rows, int64_t cols, Type type, Mapping map) {
    return add(graph, graph_tensor(graph, PER_SEQUENCE, rows, cols, type), in, map.terms,
               (RemapSettings){.run = map.run, .pieces = map.pieces, .repeat = BY_SEQUENCE});
}
