// Operations that gather or scatter whole rows: tables, the targets' rows, and pooling.
#include "nn/ops.h"

// Where each row of the narrow side lies on the wide side: the table, the rows, or the pooled targets.
enum { BY_TARGET = BY_TABLE_ROW + 1, BY_SEQUENCE };

typedef struct {
    int by;
    float scale;
} Selection;

static Index index_of(const Call *c) {
    const Batch *b = c->resident;
    switch (((Selection *)c->node->settings)->by) {
    case BY_TOKEN: return (Index){b->token + c->slice.row, 0};
    case BY_PLACE:
        return (Index){b->place + c->slice.row, c->node->in[0]->extent == PER_PLACE ? b->first_place : 0};
    case BY_TABLE_ROW: return (Index){b->table_row + c->slice.row, 0};
    case BY_TARGET: return (Index){b->target_row + c->slice.target, c->slice.row};
    default: return (Index){b->sequence + c->slice.row, c->slice.target};
    }
}

static void gather(const Call *c, Matrix out, Matrix in) {
    c->kernels->gather(c->team, out, in, index_of(c), ((Selection *)c->node->settings)->scale);
}

static void scatter(const Call *c, Matrix out, Matrix in) {
    clear_unless_adding(c, &out);
    c->kernels->scatter(c->team, out, in, index_of(c), ((Selection *)c->node->settings)->scale);
}

static void lookup_forward(const Call *c) { gather(c, c->out[0], c->in[0]); }
static void lookup_backward(const Call *c) { scatter(c, c->din[0], c->dout[0]); }
static void pool_forward(const Call *c) { scatter(c, c->out[0], c->in[0]); }
static void pool_backward(const Call *c) { gather(c, c->din[0], c->dout[0]); }

static Tensor *select_rows(Graph *graph, Tensor *in, Extent extent, Type type, Selection selection) {
    static const Op lookup = {"lookup", lookup_forward, .backward = lookup_backward},
                    pool = {"pool", pool_forward, .backward = pool_backward};
    Tensor *out = graph_tensor(graph, extent, 0, in->cols, type);
    return graph_add(graph, (Node){selection.by == BY_SEQUENCE ? &pool : &lookup, {in}, .out = {out}},
                     &selection, sizeof selection);
}

Tensor *nn_lookup(Graph *graph, Tensor *table, Lookup by) {
    return select_rows(graph, table, PER_ROW, F32, (Selection){by, 1});
}

Tensor *nn_pick_targets(Graph *graph, Tensor *in) {
    return graph->capacity.targets ? select_rows(graph, in, PER_TARGET, in->type, (Selection){BY_TARGET, 1})
                                   : in;
}

Tensor *nn_pool(Graph *graph, Tensor *in) {
    return select_rows(graph, in, PER_TARGET, F32,
                       (Selection){BY_SEQUENCE, 1 / (float)graph->capacity.length});
}
