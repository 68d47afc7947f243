// phasor eval rollout
#include "cli/inputs.h"
#include "cli/terminal.h"
#include "eval/rollout.h"
#include "study/chart.h"

#include <inttypes.h>
#include <math.h>

enum { USUAL_STEPS = 20, PICTURE_SIDE = 256 };

// Each predicted channel of the first rollout: in 3-D the middle slice, and of a fine grid every few cells.
typedef struct {
    const Trajectories *data;
    Strip strip;
    int64_t stride;
    float *truth, *predicted; // [channels][STRIP_COLUMNS][side][side]
    const char *paths[MAX_FIELD_CHANNELS], *names[MAX_FIELD_CHANNELS]; // NULL for those that are only inputs
} Pictures;

static bool plan_pictures(Pictures *p, const Command *command, const Rollout *r, Error *error) {
    const Settings *s = command->settings;
    Arena *arena = command->arena;
    const Channels *channels = &r->data->channels;
    *p = (Pictures){r->data, .stride = ceil_div(r->data->side, PICTURE_SIDE)};
    Strip *strip = &p->strip;
    strip->side = ceil_div(r->data->side, p->stride);
    const int64_t steps[STRIP_COLUMNS] = {1, r->steps / 4, r->steps / 2, r->steps};
    for (int i = 0; i < STRIP_COLUMNS; i++)
        if (!i || steps[i] > strip->steps[strip->count - 1]) strip->steps[strip->count++] = steps[i];
    p->truth = NEW(arena, float, (channels->width * STRIP_COLUMNS * strip->side * strip->side));
    p->predicted = NEW(arena, float, (channels->width * STRIP_COLUMNS * strip->side * strip->side));
    for (const Quantity *q = channels->quantities; q < channels->quantities + channels->count; q++)
        for (int64_t i = 0, c = q->first; i < q->width && !q->input_only; i++, c++) {
            p->names[c] = q->width > 1 ? arena_format(arena, "%s-%c", q->name, (int)('x' + i)) : q->name;
            p->paths[c] = path_join(arena, s->out, arena_format(arena, "%02d-%s.svg", (int)c, p->names[c]));
            if (!s->overwrite && path_exists(p->paths[c]))
                return FAIL(error, "%s exists; choose another --out, or pass --overwrite", p->paths[c]);
        }
    return folder_is_writable(s->out, error);
}

static void keep_frames(void *context, int64_t step, const float *truth, const float *predicted) {
    const Pictures *p = context;
    const int64_t side = p->data->side, width = p->data->channels.width, shown = p->strip.side,
                  slice = p->data->channels.axes == 3 ? side / 2 * side * side : 0;
    for (int64_t column = 0; column < p->strip.count; column++)
        for (int64_t c = 0; c < width && p->strip.steps[column] == step; c++)
            for (int64_t i = 0; i < shown * shown; i++) {
                int64_t from = (slice + (i / shown * side + i % shown) * p->stride) * width + c,
                        to = (c * STRIP_COLUMNS + column) * shown * shown + i;
                p->truth[to] = truth[from];
                p->predicted[to] = predicted[from];
            }
}

static bool write_pictures(const Pictures *p, const char *folder, Error *error) {
    SCOPED_ARENA(scratch);
    if (!folder_create(folder, error)) return false;
    for (int64_t c = 0; c < p->data->channels.width; c++) {
        if (!p->paths[c]) continue;
        Strip strip = p->strip;
        strip.heading = arena_format(&scratch, "%s%s", p->names[c],
                                     p->data->channels.axes == 3 ? ", midway along z" : "");
        strip.truth = p->truth + c * STRIP_COLUMNS * strip.side * strip.side;
        strip.predicted = p->predicted + c * STRIP_COLUMNS * strip.side * strip.side;
        Output *output = output_open(&scratch, p->paths[c], error);
        if (!output) return false;
        draw_strip(output->stream, &strip);
        if (!output_commit(output, error)) return false;
    }
    printf("Pictures of the first rollout are in %s\n", folder);
    return true;
}

static bool choose_steps(Rollout *r, const Settings *s, Error *error) {
    int64_t frames = INT64_MAX;
    for (int64_t i = 0; i < r->list.count; i++) frames = min64(frames, r->list.items[i].frames);
    r->steps = s->rollout_steps ? s->rollout_steps : min64(USUAL_STEPS, frames - 1);
    return r->steps < frames || FAIL(error,
                                     "a trajectory has only %" PRId64 " frames, too few for %" PRId64
                                     " steps; use --steps %" PRId64 " or fewer",
                                     frames, r->steps, frames - 1);
}

static StepScore mean_over_steps(const StepScore *scores, int64_t steps) {
    StepScore mean = {0};
    for (int64_t i = 0; i < 2 * steps; i++) {
        FieldScore *sum = i % 2 ? &mean.persistence : &mean.model;
        const FieldScore *score = i % 2 ? &scores[i / 2].persistence : &scores[i / 2].model;
        sum->mse += score->mse / (double)steps;
        sum->r2 += score->r2 / (double)steps;
        for (int q = 0; q < MAX_QUANTITIES; q++)
            sum->quantity_mse[q] += score->quantity_mse[q] / (double)steps;
    }
    return mean;
}

static void print_score(FieldScore score) {
    if (!isfinite(score.mse))
        printf("%13s%11s", "not finite", "");
    else if (isnan(score.r2))
        printf("%13.3e%11s", score.mse, "undefined");
    else
        printf(score.r2 > -1e4 ? "%13.3e%11.4f" : "%13.3e%11.1e", score.mse, score.r2);
}

static void print_row(const char *label, StepScore score) {
    printf("%6s", label);
    print_score(score.model);
    print_score(score.persistence);
    putchar('\n');
}

static void print_scores(const StepScore *scores, StepScore mean, const Rollout *r) {
    SCOPED_ARENA(scratch);
    printf("%19s%24s\n%6s%13s%11s%13s%11s\n", "model", "persistence", "step", "MSE", "R^2", "MSE", "R^2");
    for (int64_t step = 1; step <= r->steps; step++)
        if (step <= 5 || step % (5 * ceil_div(r->steps, 50)) == 0 || step == r->steps)
            print_row(arena_format(&scratch, "%" PRId64, step), scores[step - 1]);
    print_row("mean", mean);
    if (isnan(mean.persistence.r2)) puts("R^2 is undefined where the truth is constant.");
    const Channels *channels = &r->data->channels;
    for (int64_t i = 0; i < channels->count; i++) {
        const Quantity *q = &channels->quantities[i];
        if (!q->input_only && q->width < channels->predicted)
            printf("Mean MSE of %s: %.3e; persistence %.3e\n", q->name, mean.model.quantity_mse[i],
                   mean.persistence.quantity_mse[i]);
    }
}

static json_t *score_json(StepScore s) {
    return json_pack("{so so so so}", "mse", json_real_or_null(s.model.mse), "r2",
                     json_real_or_null(s.model.r2), "persistence_mse", json_real_or_null(s.persistence.mse),
                     "persistence_r2", json_real_or_null(s.persistence.r2));
}

static json_t *result_json(const StepScore *scores, StepScore mean, const Rollout *r, const char *split) {
    json_t *result = score_json(mean), *steps = json_array(), *quantities = json_array();
    for (int64_t i = 0; i < r->steps; i++) json_array_append_new(steps, score_json(scores[i]));
    for (int64_t i = 0; i < r->data->channels.count; i++)
        if (!r->data->channels.quantities[i].input_only)
            json_array_append_new(quantities,
                                  json_pack("{ss so so}", "name", r->data->channels.quantities[i].name, "mse",
                                            json_real_or_null(mean.model.quantity_mse[i]), "persistence_mse",
                                            json_real_or_null(mean.persistence.quantity_mse[i])));
    json_object_update_new(result, json_pack("{ss? sI sI so so}", "split", split, "rollouts",
                                             (json_int_t)rollout_count(r), "steps", (json_int_t)r->steps,
                                             "by_step", steps, "quantities", quantities));
    return result;
}

bool command_rollout(Command *command, Error *error) {
    const Settings *s = command->settings;
    Arena *arena = command->arena;
    Vit *vit = vit_load(arena, command->backend, s->model, &s->position.scaling, error);
    if (!vit) return false;
    if (!predicts_fields(&vit->config))
        return FAIL(error, "%s predicts classes, not fields; measure it with `phasor eval accuracy`",
                    s->model);
    Trajectories data;
    Rollout rollout = {&data, .most = s->examples, .turned = s->test_rotate};
    Pictures pictures;
    if (!open_test_fields(&data, &rollout.list, command, vit, error) || !choose_steps(&rollout, s, error) ||
        (s->out && !plan_pictures(&pictures, command, &rollout, error)))
        return false;
    rollout.observe = s->out ? keep_frames : NULL;
    rollout.context = &pictures;
    StepScore *scores = NEW(arena, StepScore, rollout.steps);
    if (!rollout_run(scores, vit, &rollout, error)) return false;

    const char *split = data.test.count ? "test" : data.validation.count ? "validation" : NULL;
    StepScore mean = mean_over_steps(scores, rollout.steps);
    printf("Rollouts: %" PRId64 " of %" PRId64 " steps%s%s\n\n", rollout_count(&rollout), rollout.steps,
           split ? arena_format(arena, ", from the %s split", split) : "",
           rollout.turned ? ", turned at random" : "");
    print_scores(scores, mean, &rollout);
    if (s->out && !write_pictures(&pictures, s->out, error)) return false;
    if (s->json) print_json(result_json(scores, mean, &rollout, split));
    return true;
}
