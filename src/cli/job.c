// Chooses the sizes and the recipe that the user has left open.
#include "cli/job.h"

#include "base/machine.h"
#include "cli/terminal.h"
#include "train/loop.h"

#include <math.h>

enum { DEFAULT_SECONDS = 300, FEWEST_STEPS = 100, SMALL_BATCH = 4096 /* tokens */ };

static const char *const TEXT_PRESETS[] = {
    [PRESET_AUTO] = "",
    [PRESET_TINY] = "--dim 128 --layers 4 --heads 4 --ffn 384",
    [PRESET_SMALL] = "--dim 384 --layers 6 --heads 6 --ffn 1024 --vocab-size 4096",
    [PRESET_PAPER] = "--dim 768 --layers 12 --heads 12 --ffn 3072 --vocab-size 32000 --seq-len 1024",
};

static const char *const IMAGE_PRESETS[] = {
    [PRESET_AUTO] = "",
    [PRESET_TINY] = "--dim 96 --layers 4 --heads 3",
    [PRESET_SMALL] = "--dim 192 --layers 9 --heads 3 --ffn 512 --batch-size 256 --crop-area 0.6 --flip 0.5 "
                     "--drop-path 0.1",
    [PRESET_PAPER] = "--dim 384 --layers 12 --heads 6 --ffn 1536 --block gelu --batch-size 256 "
                     "--crop-area 0.08 --flip 0.5 --color-jitter 0.3 --mixup 0.8 --cutmix 1 --drop-path 0.1 "
                     "--weight-decay 0.05",
};

// What a family does unless it is told otherwise. Its sizes are its own to choose.
static const char *const FAMILY_DEFAULTS[] = {
    [FAMILY_GROUP_VIT] = "--optimizer adamw --lr 3e-3 --weight-decay 0.01 --batch-size 64",
    [FAMILY_FRAME_VIT] = "--shift-windows --weight-decay 0.01",
};

static bool sizes_itself(const Settings *s) { return s->family > FAMILY_VIT; }

void apply_preset(const Command *command) {
    const Settings *s = command->settings;
    options_preset(command->options, sizes_itself(s)
                                         ? FAMILY_DEFAULTS[s->family]
                                         : (on_grids(s) ? IMAGE_PRESETS : TEXT_PRESETS)[s->preset]);
}

void override_positions(PositionConfig *config, const Command *command) {
    const PositionConfig *wanted = &command->settings->position;
    scaling_override(&config->scaling, &wanted->scaling);
    if (wanted->name) config->name = wanted->name;
    if (wanted->base) config->base = wanted->base;
    if (wanted->coordinates) config->coordinates = wanted->coordinates;
    if (wanted->block) config->block = wanted->block;
    if (wanted->places) config->places = wanted->places;
    if (wanted->tape) config->tape = wanted->tape;
    if (wanted->tape_inner) config->tape_inner = wanted->tape_inner;
}

// Muon's cost for a step grows faster with the width than a token's does, so wider models take more tokens.
static void fill_recipe(Recipe *recipe, const Job *job, int64_t length) {
    const Settings *s = job->command->settings;
    int64_t width = s->stack.dim,
            tokens = min64(round_up(width * width / 16, SMALL_BATCH), s->init ? 8192 : 65536);
    if (!recipe->batch_size)
        recipe->batch_size = max64(ranks.count, job->batch_size ? job->batch_size : tokens / length);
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
    if (job->weights_from) {
        weights_initialise_optional(&setup->model->weights, recipe->seed);
        if (!job->load(setup->model, job, error)) return NULL;
    } else {
        weights_initialise(&setup->model->weights, recipe->seed);
    }
    trainer->session.graph->profile = job->command->settings->profile;
    return trainer_allocate(trainer, error) ? trainer : NULL;
}

// Heads of about 64 channels, and of 32 or so in narrow models.
static void fill_shape(StackConfig *stack) {
    if (!stack->layers) stack->layers = clamp64(stack->dim / 64, 4, 12);
    if (stack->heads) return;
    int64_t group = max64(1, stack->kv_heads),
            wanted = stack->head_dim ? stack->dim / stack->head_dim
                                     : max64(stack->dim / 64, min64(4, stack->dim / 32));
    stack->heads = round_up(max64(1, wanted), group);
    while (!stack->head_dim && stack->heads > group && stack->dim % (2 * stack->heads)) stack->heads -= group;
}

void fill_shape_at(StackConfig *stack, int64_t width) {
    if (!stack->dim) stack->dim = round_up(width, 2 * max64(1, max64(stack->heads, stack->kv_heads)));
    fill_shape(stack);
}

bool check_model_options(const Settings *s, Error *error) {
    if (sizes_itself(s)) return true;
    StackConfig stack = s->stack;
    PositionConfig position = s->position;
    Positions positions;
    stack.names = &LLAMA_BLOCK;
    if (!stack.dim) stack.dim = 64 * max64(1, max64(stack.heads, stack.kv_heads));
    fill_shape(&stack);
    if (!position.name) position.name = "rope";
    Grid grid = {on_grids(s) ? 2 : 1, .trained = {max64(1, s->seq_len)}};
    if (!stack_check(&stack, error) || !positions_open(&positions, &position, grid, &stack, error)) {
        error->usage = true;
        return false;
    }
    // The least that any family needs: a value, a gradient and a momentum for each weight of the blocks.
    int64_t weights =
        2 * stack.dim * ((stack.heads + stack.kv_heads) * stack.head_dim + stack.ffn) * stack.layers;
    return memory_check(12 * (double)weights, "even a part of this model",
                        "choose a smaller --dim, --ffn or --layers", error);
}

// A large batch is timed on a part of it.
double estimate_step(Trainer *trainer, double seconds, Error *error) {
    const Graph *graph = trainer->session.graph;
    int64_t batch = trainer->recipe.batch_size, rows = graph->lanes * graph->slice_rows;
    double work = (double)trainer->model->weights.count * (double)graph->capacity.length; // of one sequence
    int64_t each = round_up((int64_t)(2e10 / work) + 1, max64(1, rows / graph->capacity.length)),
            part = min64(batch, ranks.count * (int64_t)ranks_max((double)each));
    trainer->recipe.batch_size = part;
    trainer->recipe.rate = 1e-6;
    double step = trainer_time(trainer, 1, seconds, error),
           update =
               fmin(step, trainer->update_seconds / (double)max64(1, trainer->step - trainer->first_timed));
    trainer->recipe.batch_size = batch;
    trainer->next_step = -1;
    return step ? ranks_max((step - update) * (double)batch / (double)part + update) : 0;
}

// What the current settings would achieve.
typedef struct {
    int64_t steps;
    double weights, data_tokens, passes;
    double tokens_in_time, most_tokens; // that the budget allows; that the data does
    double overrun;                     // seconds past the deadline
} Trial;

// `deadline` is 0 if the steps were given.
static bool try_settings(Trial *trial, const Job *job, double deadline, Error *error) {
    SCOPED_ARENA(scratch);
    const Settings *s = job->command->settings;
    Setup setup;
    Trainer *trainer = job_trainer(&setup, job, &scratch, deadline > 0, error);
    if (!trainer) return false;
    double batch = (double)s->recipe.batch_size, length = (double)setup.train->capacity.length;
    double examples = setup.train->examples ? (double)setup.train->examples : INFINITY;
    double steps = (double)s->recipe.steps, most = steps, overrun = 0;
    if (deadline > 0) {
        double step = estimate_step(trainer, fmin(2, (deadline - seconds_now()) / 100), error);
        if (!step) return false;
        double left = -ranks_max(seconds_now() - deadline), validation = 0;
        steps = 0.96 * left / step; // 4% is kept for validation along the way, and for noise
        trainer->recipe.steps = (int64_t)steps;
        if (setup.validation) // in steps: an example costs a third of what it does in training
            validation = (double)final_validation_examples(trainer, setup.validation) / batch / 3;
        steps = fmax(steps - validation, steps / 2); // rather late than untrained
        most = fmax(FEWEST_STEPS, job->most_passes * examples / batch);
        overrun = (fmax(1, fmin(steps, most)) + validation) * step - left;
    }
    *trial = (Trial){.steps = (int64_t)fmax(1, fmin(steps, most)),
                     .weights = (double)setup.model->weights.count,
                     .data_tokens = examples * length,
                     .passes = fmin(steps, most) * batch / examples,
                     .tokens_in_time = steps * batch * length,
                     .most_tokens = most * batch * length,
                     .overrun = overrun};
    return true;
}

// If time allows few steps and the batch is ours to choose, takes more and smaller ones.
static bool fit_steps(Trial *trial, const Job *job, double deadline, Error *error) {
    Settings *s = job->command->settings;
    bool may_shrink = deadline > 0 && !s->recipe.batch_size && !job->batch_size;
    if (!try_settings(trial, job, deadline, error)) return false;
    if (may_shrink && trial->steps < FEWEST_STEPS) {
        int64_t batch = s->recipe.batch_size,
                least = min64(batch, max64(ranks.count, ceil_div(SMALL_BATCH, s->seq_len)));
        s->recipe.batch_size = max64(least, batch * trial->steps / FEWEST_STEPS);
        if (s->recipe.batch_size < batch && !try_settings(trial, job, deadline, error)) return false;
    }
    s->recipe.steps = trial->steps;
    return true;
}

// Whether the run could feed a model with `growth` times the weights: enough tokens for them, from data that
// is not much smaller.
static bool could_feed(const Trial *trial, const Job *job, double growth, bool timed) {
    double weights = trial->weights * growth;
    double tokens = fmin(trial->tokens_in_time / (timed ? pow(growth, 0.8) : 1), trial->most_tokens);
    return tokens >= job->tokens_per_weight * weights && weights <= 2 * trial->data_tokens;
}

// Takes the widest model that the run can feed.
bool job_choose_sizes(const Job *job, Error *error) {
    static const int64_t WIDTHS[] = {NARROWEST_WIDTH, 96, 128, 192, 256, 384, 512, 768, 1024};
    Settings *s = job->command->settings;
    const Settings open = *s;
    double budget = s->max_time ? s->max_time : DEFAULT_SECONDS;
    double started = job->command->started;
    // However long the data took to read, half of the budget is left.
    double deadline = s->recipe.steps ? 0 : fmax(started + budget, seconds_now() + budget / 2);
    bool own_sizes = job->weights_from || sizes_itself(s), sized = s->stack.dim || own_sizes;
    Trial trial;
    for (int64_t rung = 0;; rung++) {
        *s = open;
        if (!own_sizes) fill_shape_at(&s->stack, WIDTHS[rung]);
        if (!fit_steps(&trial, job, deadline, error)) return false;
        if (sized || rung + 1 == COUNT(WIDTHS)) break;
        StackConfig next = {.dim = WIDTHS[rung + 1], .layers = open.stack.layers};
        fill_shape(&next);
        double growth =
            pow((double)next.dim / (double)WIDTHS[rung], 2) * (double)next.layers / (double)s->stack.layers;
        if (!could_feed(&trial, job, growth, deadline > 0)) break;
    }
    // This learns faster, and so also learns by heart a text that it passes over often.
    if (!on_grids(s) && !s->init && s->recipe.optimizer.kind == OPTIMIZER_MUON && trial.passes <= 4)
        options_preset(job->command->options, "--embedding-rate 3 --momentum 0.9 --warmup 0.02");
    double expected = deadline + trial.overrun - started;
    if (deadline > 0 && expected > budget + 1)
        note("%g seconds is too little for this model and data, so the run will take about %s; raise "
             "--max-time",
             budget, time_text(job->command->arena, expected));
    return true;
}
