// Steps, validates, logs and saves.
#include "train/loop.h"

#include "base/machine.h"

#include <inttypes.h>
#include <math.h>

enum { SAVE_SECONDS = 600 };

// A few seconds' work, or a few percent of the run's if that is more.
int64_t final_validation_examples(const Trainer *t, const Source *validation) {
    double quick = 1e12 / ((double)t->model->weights.count * (double)validation->capacity.length);
    int64_t examples = max64(max64((int64_t)quick, 1), t->recipe.steps * t->recipe.batch_size / 8);
    return min64(examples, validation->examples);
}

static json_t *validate(Loop *loop, Arena *arena, Session session, int64_t examples, Error *error) {
    const Source *source = loop->validation;
    Tally tally;
    if (!measure(&tally, session, &(Measurement){source, .examples = examples}, error)) return NULL;
    if (!isfinite(tally.loss)) {
        error_set(error, false,
                  "the validation loss is not finite after step %" PRId64 "; train again with a lower --lr",
                  loop->trainer->step);
        return NULL;
    }
    json_t *result =
        json_pack("{sI sf sI}", "step", (json_int_t)loop->trainer->step, "val_loss",
                  tally.loss / (double)tally.targets, "val_examples", (json_int_t)tally.examples);
    if (tally.bytes)
        json_object_set_new(result, "val_bits_per_byte", json_real(tally.loss / M_LN2 / (double)tally.bytes));
    if (source->units)
        json_object_set_new(result, "val_mse", json_real(tally.squared_error / (double)tally.targets));
    else if (source->capacity.targets)
        json_object_set_new(result, "val_accuracy",
                            json_real((double)tally.correct / (double)tally.examples));
    if (loop->trainer->step != loop->run->saved_step) run_log(loop->run, json_incref(result));
    return json_keep(arena, result);
}

// Other programs on the machine add to a step's seconds, but hardly to its core seconds.
static void log_step(const Loop *loop, double seconds, double core_seconds) {
    const Trainer *t = loop->trainer;
    json_t *line =
        json_pack("{sI sf sf sf sI sf}", "step", (json_int_t)t->step, "loss", t->loss, "lr",
                  recipe_rate(&t->recipe, t->step - 1), "gradient_norm", t->session.graph->gradient_norm,
                  "tokens", (json_int_t)t->tokens, "seconds", seconds);
    if (!t->model->weights.backend->discrete)
        json_object_set_new(line, "core_seconds", json_real(core_seconds));
    if (t->state_size) json_object_set_new(line, "largest_state", json_real(t->state_size));
    for (int64_t i = 0; i < t->session.graph->statistics.count; i++) {
        const Statistic s = t->session.graph->statistics.items[i];
        json_object_set_new(line, s.name, json_real(*(double *)slot_in(t->session.batch, s.slot)));
    }
    run_log(loop->run, line);
}

static bool validation_is_due(const Loop *loop) {
    const Trainer *t = loop->trainer;
    return loop->validation && loop->validate_every && t->step % loop->validate_every == 0 &&
           t->step < t->recipe.steps;
}

bool train(Loop *loop, Error *error) {
    Trainer *t = loop->trainer;
    Session validation = {0};
    if (loop->validation && !measure_start(&validation, t->model, loop->run->arena, loop->validation, error))
        return false;
    for (double saved_at = seconds_now(); t->step < t->recipe.steps;) {
        double start = seconds_now(), core_start = core_seconds_now();
        if (!trainer_gradients(t, error)) return false;
        // Weights are saved only here, once they have given a finite loss.
        bool stopping = (loop->stopped_by = (int)ranks_max(*loop->stop));
        bool due = loop->save_every ? t->step && t->step % loop->save_every == 0
                                    : ranks_max(start - saved_at) > SAVE_SECONDS;
        if (stopping || due) {
            double before = seconds_now(), core_before = core_seconds_now();
            if (!run_save(loop->run, t, error)) return false;
            if (stopping) return true;
            saved_at = seconds_now();
            start += saved_at - before;
            core_start += core_seconds_now() - core_before;
        }
        trainer_update(t);
        double seconds = seconds_now() - start;
        loop->seconds += seconds;
        loop->tokens += t->tokens;
        log_step(loop, seconds, core_seconds_now() - core_start);
        SCOPED_ARENA(scratch);
        const json_t *result = NULL;
        if (validation_is_due(loop)) {
            int64_t examples = max64(1, loop->validate_every * t->recipe.batch_size / 16);
            if (!(result = validate(loop, &scratch, validation, examples, error))) return false;
        }
        loop->report(loop->context, t, result);
    }
    // The last weights too must give a finite loss.
    if (loop->validation) {
        loop->final = validate(loop, loop->run->arena, validation,
                               final_validation_examples(t, loop->validation), error);
        if (!loop->final) return false;
    } else if (!trainer_gradients(t, error)) {
        return false;
    }
    return run_save(loop->run, t, error);
}
