// The training step and its schedule.
#include "train/trainer.h"

#include "base/machine.h"
#include "base/statistics.h"

#include <inttypes.h>
#include <math.h>

double recipe_rate(const Recipe *r, int64_t step) {
    double steps = (double)r->steps, rise = fmin(1, (double)(step + 1) / fmax(1, r->warmup * steps));
    double left =
        r->schedule == SCHEDULE_CONSTANT ? 1 : fmin(1, (steps - (double)step) / fmax(1, r->decay * steps));
    return r->rate * rise * (r->schedule == SCHEDULE_COSINE ? (1 - cos(M_PI * left)) / 2 : left);
}

Trainer *trainer_plan(Arena *arena, Model *model, const Source *source, const Recipe *recipe, Error *error) {
    if (recipe->batch_size < ranks.count) {
        error_set(error, true,
                  "a batch of %" PRId64
                  " cannot be shared among %d ranks; raise --batch-size, or start fewer",
                  recipe->batch_size, ranks.count);
        return NULL;
    }
    if (!backend_connect(model->weights.backend, error)) return NULL;
    Trainer *t = NEW(arena, Trainer, 1);
    *t = (Trainer){*recipe, model, source,
                   .optimizer = optimizer_plan(arena, &model->weights, &recipe->optimizer)};
    Capacity capacity = source->capacity;
    capacity.sequences = ceil_div(recipe->batch_size, ranks.count);
    capacity.training = true;
    capacity.recompute = recipe->recompute;
    t->session.graph = model_plan(model, arena, capacity, optimizer_bytes(&t->optimizer), error);
    return t->session.graph ? t : NULL;
}

double trainer_bytes(const Trainer *t) {
    return model_bytes(t->model, t->session.graph) + optimizer_bytes(&t->optimizer);
}

bool trainer_allocate(Trainer *t, Error *error) {
    Graph *graph = t->session.graph;
    if (!model_check(t->model, graph, error)) return false;
    graph_allocate(graph);
    optimizer_allocate(&t->optimizer, graph->arena);
    t->exchange = ranks.mpi ? exchange_open(graph, &t->optimizer) : NULL;
    t->session.batch = graph_batch(graph);
    t->next = graph->weights->backend->discrete ? graph_batch(graph) : NULL;
    if (t->next) t->model->held_bytes = trainer_bytes(t) - weights_bytes(graph->weights);
    t->next_step = -1;
    t->numbers = NEW(graph->arena, int64_t, graph->capacity.sequences);
    return true;
}

static bool prepare_batch(Trainer *t, Batch *batch, int64_t step, Error *error) {
    const int64_t all = t->recipe.batch_size, first = ranks_first(all, ranks.rank),
                  count = ranks_first(all, ranks.rank + 1) - first;
    for (int64_t i = 0; i < count; i++) t->numbers[i] = step * all + first + i;
    batch_clear(batch);
    batch->key = random_at(random_named(t->recipe.seed, "step"), step);
    if (!ranks_succeed(t->source->fill(t->source, batch, t->numbers, count, error), error)) return false;
    batch_join_ranks(batch);
    graph_prepare(t->session.graph, batch);
    return true;
}

bool trainer_gradients(Trainer *t, Error *error) {
    Graph *graph = t->session.graph;
    Batch *batch = t->session.batch;
    if (t->next_step == t->step) {
        t->session.batch = t->next;
        t->next = batch;
        batch = t->session.batch;
    } else if (!prepare_batch(t, batch, t->step, error)) {
        return false;
    }
    if (t->exchange)
        exchange_start(t->exchange, batch);
    else
        graph_start(graph, batch);
    // A failure comes again, and is reported, at its own step.
    t->next_step = t->next && prepare_batch(t, t->next, t->step + 1, &(Error){0}) ? t->step + 1 : -1;
    if (t->exchange)
        exchange_finish(t->exchange, batch);
    else
        graph_finish(graph, batch);
    t->loss = 0;
    for (int64_t i = 0; i < batch->targets; i++) t->loss += batch->loss[i];
    t->loss = ranks_sum(t->loss) / (double)max64(1, batch_all_targets(batch));
    t->tokens = batch->rows + batch->elsewhere.rows;
    t->state_size = graph->watched;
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
    if (t->exchange) exchange_weights(t->exchange);
    if (graph->profile) backend_finish(graph->weights->backend);
    t->step++;
    t->update_seconds += seconds_now() - start;
}

double trainer_time(Trainer *t, int64_t steps, double seconds, Error *error) {
    // Page faults would distort the first step's time, and on a GPU the making of graphs that of a few more.
    const Graph *graph = t->session.graph;
    for (int warm = graph->weights->backend->discrete ? 6 : 1; warm; warm--) {
        if (!trainer_gradients(t, error)) return 0;
        trainer_update(t);
    }
    t->first_timed = t->step;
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
    } while (times.count < steps || ranks_max(seconds_now() < end));
    sort_values(times.items, times.count);
    return ranks_max(times.items[times.count / 2]);
}
