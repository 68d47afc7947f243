// The training step and its schedule.
#include "train/trainer.h"

#include "base/machine.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

double recipe_rate(const Recipe *r, int64_t step) {
    double steps = (double)r->steps, rise = fmin(1, (double)(step + 1) / fmax(1, r->warmup * steps));
    double left =
        r->schedule == SCHEDULE_CONSTANT ? 1 : fmin(1, (steps - (double)step) / fmax(1, r->decay * steps));
    return r->rate * rise * (r->schedule == SCHEDULE_COSINE ? (1 - cos(M_PI * left)) / 2 : left);
}

Trainer *trainer_plan(Arena *arena, Model *model, const Source *source, const Recipe *recipe, Error *error) {
    Trainer *t = NEW(arena, Trainer, 1);
    *t = (Trainer){*recipe, model, source,
                   .optimizer = optimizer_plan(arena, &model->weights, &recipe->optimizer)};
    Capacity capacity = source->capacity;
    capacity.sequences = recipe->batch_size;
    capacity.training = true;
    capacity.recompute = recipe->recompute;
    t->session.graph = model_plan(model, arena, capacity, optimizer_bytes(&t->optimizer), error);
    return t->session.graph ? t : NULL;
}

double trainer_bytes(const Trainer *t) {
    return model_bytes(t->model, t->session.graph) + optimizer_bytes(&t->optimizer);
}

void trainer_allocate(Trainer *t) {
    Graph *graph = t->session.graph;
    graph_allocate(graph);
    optimizer_allocate(&t->optimizer, graph->arena);
    t->session.batch = batch_new(graph->arena, graph->capacity);
    t->numbers = NEW(graph->arena, int64_t, t->recipe.batch_size);
}

bool trainer_gradients(Trainer *t, Error *error) {
    Batch *batch = t->session.batch;
    Graph *graph = t->session.graph;
    for (int64_t i = 0; i < t->recipe.batch_size; i++) t->numbers[i] = t->step * t->recipe.batch_size + i;
    batch_clear(batch);
    batch->key = random_at(random_named(t->recipe.seed, "step"), t->step);
    if (!t->source->fill(t->source, batch, t->numbers, t->recipe.batch_size, error)) return false;
    graph_run(graph, batch);
    t->loss = t->state_size = 0;
    for (int64_t i = 0; i < batch->targets; i++) t->loss += batch->loss[i] / (double)batch->targets;
    for (int lane = 0; lane < graph->lanes; lane++) t->state_size = fmax(t->state_size, graph->watched[lane]);
    if (isfinite(t->loss) && isfinite(graph->gradient_norm)) return true;
    return FAIL(error, "the %s is not finite at step %" PRId64 "; train again with a lower --lr",
                isfinite(t->loss) ? "gradient" : "loss", t->step + 1);
}

void trainer_update(Trainer *t) {
    const Graph *graph = t->session.graph;
    double start = seconds_now(),
           scale = t->recipe.clip ? fmin(1, t->recipe.clip / (graph->gradient_norm + 1e-6)) : 1;
    optimizer_step(&t->optimizer, &(OptimizerStep){.gradients = graph->gradients,
                                                   .gradient_scale = scale,
                                                   .rate = recipe_rate(&t->recipe, t->step),
                                                   .number = t->step + 1});
    t->step++;
    t->update_seconds += seconds_now() - start;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double trainer_time(Trainer *t, int64_t steps, double seconds, Error *error) {
    // The first step's page faults would distort the time and a profile.
    if (!trainer_gradients(t, error)) return 0;
    trainer_update(t);
    const Graph *graph = t->session.graph;
    for (int64_t i = 0; i < graph->nodes.count; i++)
        graph->nodes.items[i]->seconds[0] = graph->nodes.items[i]->seconds[1] = 0;
    t->update_seconds = 0;

    SCOPED_ARENA(scratch);
    LIST(double) times = {0};
    double end = seconds_now() + seconds;
    do {
        double start = seconds_now();
        if (!trainer_gradients(t, error)) return 0;
        trainer_update(t);
        PUSH(&scratch, times, seconds_now() - start);
    } while (times.count < steps || seconds_now() < end);
    qsort(times.items, times.count, sizeof(double), ascending);
    return times.items[times.count / 2];
}
