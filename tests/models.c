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
    EACH (p, all) {
        Random random = random_named(2, p->name);
        for (int64_t i = 0; i < p->count; i++) {
            double value = p->values[i] + 0.2 * random_normal(&random);
            p->values[i] = (float)(value + copysign(0.05, value)); // clear of the kinks in ReLU and |x|
        }
    }
}

double mean_loss(const Batch *batch) {
    double sum = 0;
    for (int64_t i = 0; i < batch->targets; i++) sum += batch->loss[i];
    return sum / (double)batch->targets;
}

// Each tensor moves along its gradient plus noise, so that both a wrong size and a missing term show.
void assert_finite_differences(Model *model, Session session, const char *label, bool may_be_idle) {
    SCOPED_ARENA(arena);
    int64_t floats = model->weights.capacity;
    float *gradients = memcpy(NEW(&arena, float, floats), session.graph->gradients, floats * sizeof(float));
    Parameters all = parameters_of(&arena, model);
    EACH (p, all) {
        const float *gradient = gradients + p->offset;
        float *saved = memcpy(NEW(&arena, float, p->count), p->values, p->count * sizeof(float));
        double *direction = NEW(&arena, double, p->count), size = 1e-30, slope = 0, off = INFINITY;
        for (int64_t i = 0; i < p->count; i++) size = hypot(size, gradient[i]);
        Random random = random_named(0, p->name);
        for (int64_t i = 0; i < p->count; i++) {
            direction[i] = gradient[i] / size + random_normal(&random) / sqrt((double)p->count);
            slope += direction[i] * gradient[i];
        }
        // A long step suffers from curvature and a short one from rounding; one of them must agree. The
        // constant is the last bit of an fp32 loss, over the first step.
        const double steps[] = {4e-3, 1.2e-2, 1.3e-3, 3.6e-2, 4e-4}, allowed = 3e-3 * size + 5e-5;
        for (int64_t trial = 0; trial < COUNT(steps) && !(off <= allowed); trial++) {
            double loss[5]; // at -2 to 2 steps
            for (int k = 0; k < 5; k += k == 1 ? 2 : 1) {
                for (int64_t i = 0; i < p->count; i++)
                    p->values[i] = (float)(saved[i] + (k - 2) * steps[trial] * direction[i]);
                weights_pack(&model->weights, true);
                graph_run(session.graph, session.batch);
                loss[k] = mean_loss(session.batch);
            }
            // Five points cancel curvature; three cross fewer kinks of FIRE's ReLU.
            double narrow = (loss[3] - loss[1]) / (2 * steps[trial]),
                   wide = (loss[4] - loss[0]) / (4 * steps[trial]);
            off = fmin(off, fmin(fabs(narrow - slope), fabs((4 * narrow - wide) / 3 - slope)));
        }
        require(off <= allowed, "%s: %s, whose gradient has size %.1e, is off by %.1e", label, p->name, size,
                off);
        // Only a key's bias can cancel in the softmax.
        require(size > 1e-4 || strstr(p->name, "key.bias") || strstr(p->name, "k_proj.bias") || may_be_idle,
                "%s: %s has no effect", label, p->name);
        memcpy(p->values, saved, p->count * sizeof(float));
    }
    weights_pack(&model->weights, true);
}

float *stored_floats(Arena *arena, const Safetensors *file, const char *name) {
    Error error;
    const StoredTensor *tensor = safetensors_find(file, name);
    require(tensor, "%s is not among the expected results", name);
    float *values = NEW(arena, float, shape_count(tensor->shape));
    assert_ok(safetensors_floats(values, tensor, tensor->shape, &error));
    return values;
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
