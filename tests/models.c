// What the tests of whole models share.
#include "models.h"

Backend *cpu_backend(Arena *arena, Precision precision, int threads) {
    Error error;
    Backend *backend =
        backend_open(arena, &(BackendConfig){DEVICE_CPU, precision, .threads = threads}, &error);
    assert_ok(backend);
    return backend;
}

double relative_error(const float *a, const float *expected, int64_t count) {
    double error = 0, size = 1e-60;
    for (int64_t i = 0; i < count; i++) {
        error += pow((double)a[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    return isfinite(error) ? sqrt(error / size) : INFINITY;
}

Parameters parameters_of(Arena *arena, const Model *model) {
    Parameters all = {0};
    for (int64_t i = 0; i < model->weights.list.count; i++) {
        const Weight *weight = model->weights.list.items[i];
        int64_t at = 0;
        EACH_PART (part, weight) {
            int64_t count = part->rows * weight->spec.cols;
            PUSH(arena, all,
                 (Parameter){part->name, (float *)weight->value.data + at, count, weight->offset + at});
            at += count;
        }
    }
    return all;
}

Parameter parameter_named(const Model *model, const char *name) {
    SCOPED_ARENA(arena);
    Parameters all = parameters_of(&arena, model);
    for (int64_t i = 0; i < all.count; i++)
        if (strcmp(all.items[i].name, name) == 0) return all.items[i];
    require(false, "the model has no %s", name);
}

void randomise(Model *model) {
    SCOPED_ARENA(arena);
    weights_initialise(&model->weights, 1);
    Parameters all = parameters_of(&arena, model);
    for (const Parameter *p = all.items; p < all.items + all.count; p++) {
        Random random = random_named(2, p->name);
        for (int64_t i = 0; i < p->count; i++) {
            double value = p->values[i] + 0.2 * random_normal(&random);
            p->values[i] = (float)(value + copysign(0.05, value)); // clear of the kinks in ReLU and |x|
        }
    }
}

Batch *batch_alone(Arena *arena, Capacity capacity) {
    Batch *batch = NEW(arena, Batch, 1);
    batch_lay_out(batch, capacity, 0, NEW(arena, char, batch_lay_out(batch, capacity, 0, NULL)));
    return batch;
}

double mean_loss(const Batch *batch) {
    double sum = 0;
    for (int64_t i = 0; i < batch->targets; i++) sum += batch->loss[i];
    return sum / (double)batch->targets;
}

typedef struct {
    Model model;
    Positions positions;
    StackConfig config;
} EncodingAlone;

// The graph's last node reads the table.
static void build_encoding(const Model *model, Graph *graph) {
    const EncodingAlone *alone = (const EncodingAlone *)model;
    Stack stack = positions_stack(&alone->positions, graph, &alone->config);
    if (stack.hooks.input) {
        stack.hooks.input(&stack);
        return;
    }
    Tensor *table =
        stack.hooks.bias ? stack.hooks.bias(&stack, &(BiasKind){0}) : stack.hooks.rotation(&stack).query;
    nn_multiply(graph, table, table);
}

Matrix probe_encoding(Arena *arena, Probe probe) {
    Error error;
    EncodingAlone *alone = NEW(arena, EncodingAlone, 1);
    alone->config =
        (StackConfig){probe.width, 1, probe.heads, probe.heads, probe.width, .names = &LLAMA_BLOCK};
    assert_ok(positions_open(&alone->positions, &probe.config, probe.grid, &alone->config, &error));
    assert_ok(
        model_open(&alone->model, arena, cpu_backend(arena, PRECISION_FP32, 1), build_encoding, &error));
    Weights *weights = &alone->model.weights;
    if (probe.weight) {
        weights_initialise(weights, 0);
        memcpy(weights->list.items[0]->value.data, probe.weight, weights->count * sizeof(float));
    }
    Session session;
    assert_ok(
        model_start(&session, &alone->model, arena, (Capacity){1, .length = probe.sequence.rows}, &error));
    batch_add_sequence(session.batch, probe.sequence);
    session.batch->length = probe.sequence.shift + probe.sequence.rows;
    graph_run(session.graph, session.batch);
    const Graph *graph = session.graph;
    const Tensor *table = graph->nodes.items[graph->nodes.count - 1]->in[0];
    return matrix_of(table->fill ? slot_in(session.batch, table->slot) : graph->common + table->value.offset,
                     table->rows, table->cols);
}
