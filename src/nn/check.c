// Checks a GPU against the CPU on the very model that it is about to run.
#include "nn/model.h"

#include <math.h>

enum { CHECKED_LENGTH = 520 }; // enough for attention to take the form that it has for long rows

typedef struct {
    const float *loss, *gradients;
    int64_t targets;
} Outcome;

typedef struct {
    Model *model;
    Capacity capacity;
    uint64_t seed;
} Check;

static void fill_noise(Batch *b, const Graph *graph, uint64_t seed) {
    const Capacity c = graph->capacity;
    Random random = b->key = random_named(seed, "check");
    b->length = c.length;
    batch_add_sequence(b, (Sequence){c.length, .causal = !c.features});
    for (int64_t i = 0; i < c.length * c.features; i++) b->features[i] = (float)random_normal(&random);
    for (int64_t i = 0; i < c.values; i++) b->truth[i] = (float)random_normal(&random);
    for (int64_t row = 0; row < (c.features ? 1 : c.length); row++) {
        b->token[row] = (int32_t)random_below(&random, max64(1, graph->classes));
        batch_add_target(b, row, (int32_t)random_below(&random, max64(1, graph->classes)));
    }
}

static Outcome run_on(Weights *weights, Arena *arena, Check check) {
    const Model *model = check.model;
    const Capacity capacity = check.capacity;
    Graph *graph = graph_new(arena, weights, capacity);
    model->build(model, graph);
    graph_plan(graph);
    if (weights != &model->weights) { // it reads the model's own values
        weights->values = model->weights.values;
        for (int64_t i = 0; i < weights->list.count; i++)
            weights->list.items[i]->resident = model->weights.list.items[i]->value;
    }
    graph_allocate(graph);
    Batch *batch = graph_batch(graph);
    fill_noise(batch, graph, check.seed);
    graph_run(graph, batch);
    Mirror gradients = {(char *)graph->gradients, (char *)graph->gradients,
                        capacity.training ? 4 * weights->capacity : 0};
    if (weights->backend->discrete) gradients.host = NEW(arena, char, gradients.bytes);
    mirror_download(weights->backend, gradients);
    backend_finish(weights->backend);
    return (Outcome){batch->loss, capacity.training ? (float *)gradients.host : NULL, batch->targets};
}

static Outcome run_on_cpu(Arena *arena, Check check, Precision precision) {
    const BackendConfig config = {DEVICE_CPU, precision, check.model->weights.backend->threads, .isa = ""};
    Weights *weights = NEW(arena, Weights, 1);
    *weights = weights_open(arena, cpu_open(arena, &config, &(Error){0}));
    return run_on(weights, arena, check);
}

static double distance(const float *a, const float *b, int64_t count) {
    double squares = 0;
    for (int64_t i = 0; i < count; i++) squares += pow((double)a[i] - (b ? b[i] : 0), 2);
    return sqrt(squares);
}

typedef struct {
    double size;
    const char *where;
} Difference;

// The largest relative difference. A gradient that is tiny beside the others counts for less.
static Difference compare(Outcome got, Outcome expected, const Weights *weights) {
    Difference worst = {distance(got.loss, expected.loss, got.targets) /
                            (distance(expected.loss, NULL, got.targets) + 1),
                        "the loss"};
    if (!got.gradients || !expected.gradients) return worst;
    double least = 0.03 * distance(expected.gradients, NULL, weights->capacity) + 1e-30;
    for (int64_t i = 0; i < weights->list.count && !isnan(worst.size); i++) {
        const Weight *w = weights->list.items[i];
        if (w->spec.frozen) continue;
        const float *wanted = expected.gradients + w->offset;
        int64_t count = w->value.rows * w->value.cols;
        double size =
            distance(got.gradients + w->offset, wanted, count) / (distance(wanted, NULL, count) + least);
        if (!(size <= worst.size)) worst = (Difference){size, w->spec.parts[0].name};
    }
    return worst;
}

static bool agrees(Difference *off, Check check) {
    SCOPED_ARENA(scratch);
    Weights *weights = &check.model->weights;
    const Outcome exact = run_on_cpu(&scratch, check, PRECISION_FP32);
    if (isnan(compare(exact, exact, weights).size)) return true; // damaged weights, which the run reports
    *off = compare(run_on(weights, &scratch, check), exact, weights);
    const bool rounds = weights->backend->kernels->operand == BF16;
    if (off->size <= (!rounds ? 2e-3 : check.capacity.training ? 0.05 : 0.01)) return true;
    // Some trained models magnify rounding, on the CPU too.
    return off->size <=
           compare(run_on_cpu(&scratch, check, PRECISION_BF16), exact, weights).size * (rounds ? 4 : 0.05);
}

bool model_check(Model *model, const Graph *like, Error *error) {
    const Backend *backend = model->weights.backend;
    const Capacity c = like->capacity;
    if (!backend->discrete || model->checked >= (c.training ? BACKWARD_CHECKED : FORWARD_CHECKED))
        return true;
    model->checked = c.training ? BACKWARD_CHECKED : FORWARD_CHECKED;
    const Capacity small = {1,
                            c.features ? c.length : min64(c.length, CHECKED_LENGTH),
                            .targets = c.features > 0,
                            .features = c.features,
                            .values = c.values,
                            .training = c.training,
                            .recompute = c.recompute};
    weights_fetch(&model->weights);
    Difference off;
    // Rounding can change which value a maximum takes. That spoils one batch, while a wrong kernel spoils
    // all.
    for (uint64_t seed = 0; seed < 3; seed++)
        if (agrees(&off, (Check){model, small, seed})) return true;
    return FAIL(error,
                "the %s and the CPU differ on test batches, by %.2g%% for %s; use --device cpu, and please "
                "report this",
                backend->device, 100 * off.size, off.where);
}
