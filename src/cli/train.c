// phasor train: finds the run, opens its job, and hands the trainer to the loop.
#include "base/files.h"
#include "cli/compare.h"
#include "cli/profile.h"
#include "cli/record.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "nn/folder.h"
#include "tokenizer/corpus.h"
#include "train/loop.h"
#include "vision/data/trajectories.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *validation_text(Arena *arena, const json_t *result) {
    const json_t *bits = json_member(result, "val_bits_per_byte"),
                 *accuracy = json_member(result, "val_accuracy"), *mse = json_member(result, "val_mse");
    return arena_format(arena, "validation loss %.4f%s%s", json_real_value(json_member(result, "val_loss")),
                        bits ? arena_format(arena, ", %.4f bits per byte", json_real_value(bits)) : "",
                        accuracy ? arena_format(arena, ", accuracy %.2f%%", 100 * json_real_value(accuracy))
                        : mse    ? arena_format(arena, ", MSE %.3g", json_real_value(mse))
                                 : "");
}

typedef struct {
    const Loop *loop;
    int64_t steps;
    double loss; // smoothed
} Progress;

static void report(void *context, const Trainer *t, const json_t *validation) {
    SCOPED_ARENA(scratch);
    Progress *p = context;
    p->loss += (t->loss - p->loss) / (double)min64(++p->steps, 20);
    if (validation)
        note("step %" PRId64 ": loss %.4f, %s", t->step, p->loss, validation_text(&scratch, validation));
    if (progress_is_due())
        progress(
            (double)t->step / (double)t->recipe.steps,
            "step %" PRId64 "/%" PRId64 "  loss %.4f  %s tokens/s  %s left", t->step, t->recipe.steps,
            p->loss, count_text(&scratch, (double)p->loop->tokens / p->loop->seconds),
            time_text(&scratch, p->loop->seconds / (double)p->steps * (double)(t->recipe.steps - t->step)));
}

static bool dry_run(const Command *command, Trainer *t, Error *error) {
    Arena *arena = command->arena;
    // Quick steps are timed again, but for no longer than the run itself would take.
    double step = estimate_step(t, 0, error);
    if (step && step < 0.3) step = estimate_step(t, fmin(0.3, step * (double)t->recipe.steps), error);
    if (!step) return false;
    double seconds = step * (double)t->recipe.steps;
    const Batch *batch = t->session.batch;
    double speed = (double)batch->rows / (double)batch->sequences * (double)t->recipe.batch_size / step;
    printf("parameters     %" PRId64 "\nmemory         %s\nsteps          %" PRId64
           "\nexpected time  %s, at %s tokens/s\n",
           t->model->weights.count, bytes_text(arena, trainer_bytes(t)), t->recipe.steps,
           time_text(arena, seconds), count_text(arena, speed));
    if (command->settings->json)
        print_json(json_pack("{sI sI sI sf sf sb sO}", "parameters", (json_int_t)t->model->weights.count,
                             "memory_bytes", (json_int_t)trainer_bytes(t), "steps",
                             (json_int_t)t->recipe.steps, "expected_seconds", seconds, "tokens_per_s", speed,
                             "gpu", command->backend->discrete, "options", options_save(command->options)));
    return true;
}

static const char *unused_folder(Arena *arena) {
    for (int number = 1;; number++) {
        const char *folder = arena_format(arena, "runs/%d", number);
        if (!path_exists(folder)) return folder;
    }
}

// Settles the run's folder. `record` is set if the run was started before.
static bool find_run(json_t **record, Command *command, Error *error) {
    Settings *s = command->settings;
    if (s->recipe.steps && s->max_time) return FAIL_USAGE(error, "give --steps or --max-time, not both");
    if (s->resume && (s->overwrite || (s->out && !path_is_same(s->out, s->resume))))
        return FAIL_USAGE(error, "--resume continues a run in its own folder; leave out --out and "
                                 "--overwrite, or start a new run with --init");
    if (s->resume) s->out = s->resume;
    if (s->resume && run_was_started(s->resume)) return (*record = record_load(command, error));
    // With the rest of its command, a run that was killed before it began simply starts.
    if (s->resume && !s->data.count && !s->task)
        return FAIL(error, "%s holds no run to resume; start one with --out", s->resume);
    s->resume = NULL;
    if (!s->out) s->out = unused_folder(command->arena);
    if (s->init && path_is_same(s->init, s->out))
        return FAIL_USAGE(
            error,
            "%s is the model of --init, and would be lost if the run were killed; choose another --out",
            s->out);
    if (s->dry_run) return true;
    // Shards are useless without the tokenizer beside them, which a run would replace.
    return s->overwrite ? corpus_folder_is_free(s->out, error) : run_folder_is_free(s->out, error);
}

// A folder of text is read whole, so a run inside it would become part of its own data.
static bool check_outside(Strings data, const char *out, Error *error) {
    for (int64_t i = 0; i < data.count; i++)
        if (path_is_within(out, data.items[i]))
            return FAIL_USAGE(
                error, "the run's folder %s would lie among its data, in %s; give --out a folder elsewhere",
                out, data.items[i]);
    return true;
}

// The folder of the model that --init names, whose family and sizes the run takes.
static const char *find_source(Command *command, Error *error) {
    static const char OWN[] = "preset dim layers heads kv-heads head-dim ffn tie tokenizer vocab-size "
                              "patch pooling block";
    Settings *s = command->settings;
    const char *folder = ranks.rank ? NULL : find_model(command, s->init, error); // one download serves all
    if (!ranks_succeed(ranks.rank || folder, error)) return NULL;
    if (ranks.rank) folder = find_model(command, s->init, error);
    const json_t *config = folder ? folder_config(command->arena, folder, error) : NULL;
    if (!config || !refuse_options(command, OWN, "with --init, whose model has its own", error)) return NULL;
    bool adopted = config_is_vit(config) ? adopt_vit_family(command, folder, error)
                                         : adopt_text_family(command, folder, error);
    return adopted ? folder : NULL;
}

// Whatever can be refused without the data is refused before it is read.
static Job *open_job(Command *command, Error *error) {
    Settings *s = command->settings;
    Job base = {.command = command, .resuming = s->resume && run_has_checkpoint(s->resume)};
    if (base.resuming) base.weights_from = s->resume;
    if (s->init && !base.resuming && !(base.weights_from = find_source(command, error))) return NULL;
    if (s->tuning.kind != TUNE_ALL && !s->init) {
        error_set(error, true, "--tune needs a model to adapt; give --init MODEL");
        return NULL;
    }
    apply_preset(command);
    if (!s->resume && !s->dry_run && !on_grids(s) &&
        (!check_outside(s->data, s->out, error) || !check_outside(s->val_data, s->out, error)))
        return NULL;
    if (!s->resume && !s->init && !check_model_options(s, error)) return NULL;
    Job *job = (on_grids(s) ? image_job : text_job)(base, false, error);
    if (!job && base.resuming) // it opened when the run began
        error_set(error, false, "%s; check whether the data or the tokenizer has changed since %s began",
                  arena_format(command->arena, "%s", error->message), s->resume);
    else if (!job && !on_grids(s) && !s->init && s->data.count && trajectories_declared(s->data.items[0]))
        error_set(error, true, "%s holds fields; add --model frame-vit or --model vit", s->data.items[0]);
    else if (!job && !given(command, "model") && !s->init && strstr(error->message, "not UTF-8"))
        error_set(error, false, "%s; for images or fields, add --model vit",
                  arena_format(command->arena, "%s", error->message));
    return job;
}

// With the options that the run does not store.
static const char *resume_command(const Command *command) {
    const char *start[] = {"train", "--resume", command->settings->out};
    Strings words = {start, COUNT(start), COUNT(start)};
    words_add_options(&words, command->arena,
                      given_options(command, "threads|device|recompute|save-every|eval-every", false));
    return words_for_shell(command->arena, words);
}

static void print_result(const Command *command, const Loop *loop) {
    const Settings *s = command->settings;
    const Trainer *t = loop->trainer;
    double speed = loop->seconds ? (double)loop->tokens / loop->seconds : 0;
    const char *validation = loop->final ? validation_text(command->arena, loop->final) : "not validated";
    progress_clear();
    if (t->step < t->recipe.steps)
        note("Stopped and saved at step %" PRId64 ". To continue: %s", t->step, resume_command(command));
    else if (!loop->tokens)
        printf("%s had already finished its %" PRId64 " steps: %s\n", s->out, t->step, validation);
    else
        printf("Trained %" PRId64 " steps at %s tokens/s: %s. Saved in %s\n", t->step,
               count_text(command->arena, speed), validation, s->out);
    if (!s->json) return;
    json_t *result =
        json_pack("{sI sf sI sf so?}", "steps", (json_int_t)t->step, "tokens_per_s", speed, "parameters",
                  (json_int_t)t->model->weights.count, "seconds", loop->seconds, "out", json_string(s->out));
    json_object_update(result, loop->final);
    json_object_del(result, "step");
    print_json(result);
}

static bool train_and_report(Command *command, Run *run, Trainer *trainer, const Source *validation,
                             Error *error) {
    const Settings *s = command->settings;
    Progress progress = {0};
    Loop loop = {.trainer = trainer,
                 .run = run,
                 .validation = validation,
                 .validate_every =
                     given(command, "eval-every") ? s->eval_every : max64(50, s->recipe.steps / 10),
                 .save_every = s->save_every,
                 .stop = &stop_signal,
                 .report = report,
                 .context = &progress};
    progress.loop = &loop;
    if (!train(&loop, error)) {
        if (run->saved_step >= 0)
            note("The checkpoint of step %" PRId64 " is kept in %s", run->saved_step, s->out);
        return false;
    }
    if (s->profile) print_profile(trainer, progress.steps);
    print_result(command, &loop);
    command->stopped_by = loop.stopped_by;
    return true;
}

// Ranks find their data, their tokenizer and their checkpoint each by themselves. `progress` stands for how
// far they find the run.
static bool check_ranks(const Job *job, int64_t progress, Error *error) {
    char *options = json_dumps(options_save(job->command->options), JSON_SORT_KEYS);
    uint64_t hash = hash_bytes(job->data_hash + job->tokenizer_hash + progress, options,
                               options ? (int64_t)strlen(options) : 0);
    free(options);
    return ranks_agree(hash) ||
           FAIL(error, "the ranks differ in their data, their options or their checkpoint; give all the same "
                       "command, on a file system that they share");
}

// A folder that exists is locked now. A new one is made only once nothing is left to refuse.
static bool claim_folder(Run **run, const Command *command, Error *error) {
    const Settings *s = command->settings;
    return s->dry_run || ranks.rank ||
           (folder_is_writable(s->out, error) &&
            (!path_exists(s->out) || (*run = run_open(command->arena, s->out, error))));
}

static bool begin_run(Run *run, const Job *job, const Model *model, json_t *record, Error *error) {
    return ranks.rank || (run_begin(run, record, error) && job->describe(model, run->folder, error));
}

bool command_train(Command *command, Error *error) {
    Settings *s = command->settings;
    Arena *arena = command->arena;
    json_t *record = NULL;
    Run *run = NULL;
    bool named = s->out || s->resume;
    bool ready = find_run(&record, command, error) &&
                 (command->backend = backend_open(arena, &s->backend, error)) &&
                 claim_folder(&run, command, error);
    if (!ranks_succeed(ready, error)) return false;
    const Job *job = open_job(command, error);
    if (!ranks_succeed(job, error) || !check_ranks(job, record ? job->resuming : -1, error)) return false;
    if (record && !record_matches(record, job, error)) return false;
    if (record && s->max_time) note("--max-time is ignored, since the run's steps were fixed when it began");
    if (!record && !job_choose_sizes(job, error)) return false;
    Setup setup;
    Trainer *trainer = job_trainer(&setup, job, arena, true, error);
    if (!trainer) return false;
    note("Model: %s parameters, width %" PRId64 "; %" PRId64 " steps of %" PRId64 " x %" PRId64 " tokens; %s",
         count_text(arena, (double)setup.model->weights.count), s->stack.dim, s->recipe.steps,
         s->recipe.batch_size, setup.train->capacity.length, workers_text(arena, command->backend));
    if (s->dry_run) return dry_run(command, trainer, error);

    catch_stop_signals();
    // Another process may have begun a run there while the data was being read.
    if (!run && !named) s->out = unused_folder(arena);
    if (!run && !(run = run_open(arena, s->out, error))) return false;
    if (!record && !s->overwrite && !ranks.rank && !run_folder_is_free(s->out, error)) return false;
    if (!record) record = record_new(job);
    ready = job->resuming ? run_resume(run, trainer, record, error)
                          : begin_run(run, job, setup.model, record, error);
    return ranks_succeed(ready, error) && check_ranks(job, trainer->step, error) &&
           train_and_report(command, run, trainer, setup.validation, error);
}
