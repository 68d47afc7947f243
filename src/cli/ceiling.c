// Counts a step's arithmetic, and measures the most that the back end can do.
#include "cli/ceiling.h"

#include "base/machine.h"
#include "nn/ops.h"

#include <math.h>
#include <string.h>

static double node_operations(const Node *node, const Batch *b) {
    const Slice all = {.sequences = b->sequences, .rows = b->rows, .targets = b->targets};
    Tensor *const *in = node->in;
    if (strcmp(node->op->name, "linear") == 0 || strcmp(node->op->name, "head and loss") == 0)
        return 2 * (double)(tensor_span(in[1], b, &all).count * in[2]->rows * in[2]->cols) *
               (1 + in[1]->needs_gradient + in[2]->needs_gradient);
    if (strcmp(node->op->name, "attention") != 0) return 0;
    int64_t pairs = ((const AttentionInputs *)node->settings)->window * tensor_span(in[0], b, &all).count;
    for (int64_t row = pairs ? b->rows : 0; row < b->rows; row++) pairs += b->before[row] + b->after[row] + 1;
    return 6 * (double)pairs *
           (double)(in[0]->cols + node->out[0]->cols + (node->out[1] ? node->out[1]->cols : 0));
}

double step_operations(const Trainer *t) {
    const Graph *graph = t->session.graph;
    double sum = 0;
    for (int64_t i = 0; i < graph->nodes.count; i++)
        sum += node_operations(graph->nodes.items[i], t->session.batch);
    return sum;
}

enum { PRODUCTS = 16, ROUNDS = 30 };

typedef struct {
    Matrix noise;
    Matmul *products; // by lane
} Trial;

static void prepare(const Worker *w, void *context) {
    const Trial *trial = context;
    const Matmul *m = trial->products + w->lane;
    w->kernels->add(w->team, m->a, (Matrix){0}, matrix_rows(trial->noise, 0, m->a.rows), (Dropout){0});
    w->kernels->pack(w->team, m->b_packed, m->b);
}

static void multiply(const Worker *w, void *trial) {
    for (int i = 0; i < PRODUCTS; i++) w->kernels->matmul(w->team, ((Trial *)trial)->products + w->lane);
}

// On a CPU, each thread has its own product, which stays in its cache. Zeros would flatter a GPU, which slows
// as it heats.
double measure_ceiling(Backend *backend) {
    SCOPED_ARENA(arena);
    const int lanes = backend->discrete ? 1 : backend->lanes;
    const int64_t side = backend->discrete ? 4096 : 384, rows = backend->discrete ? side : 96;
    const Type type = backend->kernels->operand;
    const Mirror noise = mirror_new(backend, &arena, 4 * side * side, false);
    Random random = random_named(0, "noise");
    for (int64_t i = 0; i < side * side; i++)
        ((float *)noise.host)[i] = (float)random_uniform(&random) - 0.5f;
    mirror_upload(backend, noise, false);
    Trial trial = {matrix_of((float *)noise.device, side, side), NEW(&arena, Matmul, lanes)};
    for (int lane = 0; lane < lanes; lane++) {
        Matrix both = {
            DEVICE_NEW(backend, &arena, float, 2 * rows * side), 2 * rows, side, side, type, false};
        Packed packed = {DEVICE_NEW(backend, &arena, char, backend->kernels->packed_bytes(trial.noise, true)),
                         NULL, backend->int8};
        trial.products[lane] = (Matmul){matrix_rows(both, 0, rows), matrix_rows(both, rows, rows),
                                        trial.noise, .b_transposed = true, .b_packed = packed};
    }
    backend_run(backend, lanes, prepare, &trial);
    double best = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double start = seconds_now();
        backend_run(backend, lanes, multiply, &trial);
        backend_finish(backend);
        best = fmin(best, seconds_now() - start);
    }
    return 2 * (double)(rows * side * side * PRODUCTS * lanes) / best;
}
