// Chooses the sizes and the recipe that the user has left open.
#include "cli/job.h"

#include "base/machine.h"
#include "cli/terminal.h"
#include "train/loop.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_SECONDS = 300, FEWEST_STEPS = 100, SMALL_BATCH = 4096 /* tokens */ };

bool refuse_options(const Command *command, const char *names, const char *where, Error *error) {
    if (command->settings->resume) return true; // a saved run has them all
    for (char *rest = arena_format(command->arena, "%s", names); rest;) {
        const char *name = strsep(&rest, " ");
        if (given(command, name))
            return FAIL_USAGE(error, "--%s does not apply %s; leave it out", name, where);
    }
    return true;
}

void override_positions(PositionConfig *config, const Command *command) {
    const PositionConfig *wanted = &command->settings->position;
    scaling_override(&config->scaling, &wanted->scaling);
#define TAKE(field) config->field = wanted->field ? wanted->field : config->field
    TAKE(name), TAKE(base), TAKE(coordinates), TAKE(block), TAKE(places), TAKE(tape), TAKE(tape_inner);
}

// Muon's cost for a step grows faster with the width than a token's does, so wider models take more tokens.
static void fill_recipe(Recipe *recipe, const Job *job, int64_t length) {
    const Settings *s = job->command->settings;
    int64_t width = s->stack.dim,
            tokens = min64(round_up(width * width / 16, SMALL_BATCH), s->init ? 8192 : 65536);
    if (!recipe->batch_size)
        recipe->batch_size = job->batch_size ? job->batch_size : max64(1, tokens / length);
    if (recipe->rate) return;
    if (s->init)
        recipe->rate = s->tuning.kind == TUNE_ALL ? 1e-4 : 5e-4;
    else
        recipe->rate =
            (recipe->optimizer.kind == OPTIMIZER_MUON ? 5e-3 : 2e-3) * sqrt(128 / (double)max64(width, 128));
}

Trainer *job_trainer(Setup *setup, const Job *job, Arena *arena, bool start, Error *error) {
    Recipe *recipe = &job->command->settings->recipe;
    if (!job->create(setup, job, arena, error)) return NULL;
    fill_recipe(recipe, job, setup->train->capacity.length);
    Trainer *trainer = trainer_plan(arena, setup->model, setup->train, recipe, error);
    if (!trainer || !start) return trainer;
    (job->weights_from ? weights_initialise_optional : weights_initialise)(&setup->model->weights,
                                                                           recipe->seed);
    if (job->weights_from && !job->load(setup->model, job, error)) return NULL;
    trainer_allocate(trainer);
    return trainer;
}

// Heads of about 64 channels, and of 32 or so in narrow models.
static void fill_shape(StackConfig *stack) {
    if (!stack->layers) stack->layers = clamp64(stack->dim / 64, 4, 12);
    if (stack->heads) return;
    int64_t group = max64(1, stack->kv_heads),
            wanted = stack->head_dim ? stack->dim / stack->head_dim
                                     : max64(stack->dim / 64, min64(4, stack->dim / 32));
    for (stack->heads = round_up(max64(1, wanted), group);
         stack->heads > group && !stack->head_dim && stack->dim % (2 * stack->heads);)
        stack->heads -= group;
}

bool check_model_options(const Settings *s, Error *error) {
    StackConfig stack = s->stack;
    PositionConfig position = s->position;
    Positions positions;
    stack.names = &LLAMA_BLOCK;
    if (!stack.dim) stack.dim = 64 * max64(1, max64(stack.heads, stack.kv_heads));
    fill_shape(&stack);
    if (!position.name) position.name = "rope";
    Grid grid = {s->family == FAMILY_VIT ? 2 : 1, .trained = {max64(1, s->seq_len)}};
    if (stack_check(&stack, error) && positions_open(&positions, &position, grid, &stack, error)) return true;
    error->usage = true;
    return false;
}

// A large batch is timed on a part of it.
double estimate_step(Trainer *trainer, double seconds, Error *error) {
    const Graph *graph = trainer->session.graph;
    int64_t batch = trainer->recipe.batch_size, rows = graph->lanes * graph->slice_rows;
    double work = (double)trainer->model->weights.count * (double)graph->capacity.length; // of one sequence
    int64_t part =
        min64(batch, round_up((int64_t)(2e10 / work) + 1, max64(1, rows / graph->capacity.length)));
    trainer->recipe.batch_size = part;
    trainer->recipe.rate = 1e-6;
    double step = trainer_time(trainer, 1, seconds, error),
           update = fmin(step, trainer->update_seconds / (double)max64(1, trainer->step - 1));
    trainer->recipe.batch_size = batch;
    return (step - update) * (double)batch / (double)part + update;
}

// What the current settings would achieve.
typedef struct {
    int64_t steps;
    double weights, data_tokens;
    double tokens_in_time, most_tokens; // that the budget allows; that the data does
} Trial;

static bool try_settings(Trial *trial, const Job *job, double deadline, Error *error) {
    SCOPED_ARENA(scratch);
    const Settings *s = job->command->settings;
    Setup setup;
    Trainer *trainer = job_trainer(&setup, job, &scratch, deadline > 0, error);
    if (!trainer) return false;
    double batch = (double)s->recipe.batch_size,
           examples = setup.train->examples ? (double)setup.train->examples : INFINITY,
           steps = (double)s->recipe.steps;
    if (deadline > 0) {
        double step = estimate_step(trainer, fmin(2, (deadline - seconds_now()) / 100), error);
        if (!step) return false;
        // Validation costs a third of training, an example; 4% is kept for it along the way, and for noise.
        steps = 0.96 * (deadline - seconds_now()) / step;
        trainer->recipe.steps = (int64_t)steps;
        if (setup.validation)
            steps -= (double)final_validation_examples(trainer, setup.validation) / batch / 3;
    }
    double most = deadline > 0 ? fmax(FEWEST_STEPS, job->most_passes * examples / batch) : steps;
    double length = (double)setup.train->capacity.length;
    *trial = (Trial){(int64_t)fmax(1, fmin(steps, most)), (double)setup.model->weights.count,
                     examples * length, steps * batch * length, most * batch * length};
    return true;
}

// The widest model that the run can feed: enough tokens for its weights, from data that is not much smaller.
bool job_choose_sizes(const Job *job, Error *error) {
    static const int64_t WIDTHS[] = {64, 96, 128, 192, 256, 384, 512, 768, 1024};
    Settings *s = job->command->settings;
    const Settings open = *s;
    double deadline =
        s->recipe.steps ? 0 : job->command->started + (s->max_time ? s->max_time : DEFAULT_SECONDS);
    bool sized = s->stack.dim || job->weights_from;
    for (int64_t rung = 0;; rung++) {
        *s = open;
        if (!sized)
            s->stack.dim = round_up(WIDTHS[rung], 2 * max64(1, max64(s->stack.heads, s->stack.kv_heads)));
        if (!job->weights_from) fill_shape(&s->stack);
        Trial trial;
        if (!try_settings(&trial, job, deadline, error)) return false;
        s->recipe.steps = trial.steps;
        if (deadline > 0 && !open.recipe.batch_size && !job->batch_size &&
            trial.steps < FEWEST_STEPS) { // more, smaller steps
            int64_t batch = s->recipe.batch_size, least = min64(batch, ceil_div(SMALL_BATCH, s->seq_len));
            s->recipe.batch_size = max64(least, batch * trial.steps / FEWEST_STEPS);
            if (s->recipe.batch_size < batch && !try_settings(&trial, job, deadline, error)) return false;
            s->recipe.steps = trial.steps;
        }
        if (sized || rung + 1 == COUNT(WIDTHS)) return true;
        StackConfig next = {WIDTHS[rung + 1], .layers = open.stack.layers};
        fill_shape(&next);
        double growth = pow((double)next.dim / (double)WIDTHS[rung], 2) * (double)next.layers /
                        (double)s->stack.layers,
               weights = trial.weights * growth;
        double tokens = fmin(trial.tokens_in_time / (deadline > 0 ? pow(growth, 0.8) : 1), trial.most_tokens);
        if (tokens < job->tokens_per_weight * weights || weights > 2 * trial.data_tokens) return true;
    }
}

void print_profile(const Trainer *trainer, int64_t steps) {
    const Graph *graph = trainer->session.graph;
    double scale = 1e3 / (double)max64(1, steps);
    note("%-16s%10s%10s  (ms a step, in the first of %d lanes)", "operation", "forward", "backward",
         graph->lanes);
    for (int64_t i = 0; i < graph->nodes.count; i++) {
        const Op *op = graph->nodes.items[i]->op;
        double seconds[2] = {0};
        bool first = true;
        for (int64_t j = 0; j < graph->nodes.count && first; j++) {
            const Node *node = graph->nodes.items[j];
            if (node->op != op) continue;
            first = j >= i;
            seconds[0] += node->seconds[0], seconds[1] += node->seconds[1];
        }
        if (first) note("%-16s%10.2f%10.2f", op->name, seconds[0] * scale, seconds[1] * scale);
    }
    note("%-16s%20.2f", "optimiser", trainer->update_seconds * scale);
}
