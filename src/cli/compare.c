// phasor compare: claims a study's folder, and takes the study through its phases.
#include "cli/compare.h"

#include "base/files.h"
#include "base/format.h"
#include "base/lock.h"
#include "base/machine.h"
#include "base/ranks.h"
#include "cli/job.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "study/processes.h"
#include "train/run.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <string.h>

enum { STUDY_FORMAT_VERSION = 1 };

static void report(void *context, const Child *ended, double share, int64_t done, int64_t count) {
    SCOPED_ARENA(scratch);
    double *started = context;
    const json_t *loss = ended ? json_member(ended->result, "val_loss") : NULL;
    if (ended && ended->fault) note("%s: %s", ended->label, ended->fault);
    if (loss && ended->state == CHILD_DONE && !stop_signal)
        note("[%" PRId64 "/%" PRId64 "] %s: validation loss %.4f", done, count, ended->label,
             json_number_value(loss));
    if (!*started) *started = seconds_now();
    if (progress_is_due() && share > 0)
        progress(share, "%" PRId64 " of %" PRId64 " done, %s left", done, count,
                 time_text(&scratch, (seconds_now() - *started) / share * (1 - share)));
    if (done == count) {
        *started = 0;
        progress_clear();
    }
}

Runner make_runner(Command *command) {
    const Settings *s = command->settings;
    catch_stop_signals();
    processes_begin();
    return (Runner){.pool = {.arena = command->arena,
                             .threads = s->backend.threads ? s->backend.threads : usable_cores(),
                             .stop = &stop_signal,
                             .report = report,
                             .context = NEW(command->arena, double, 1)},
                    .jobs = s->jobs ? s->jobs : s->backend.device == DEVICE_CUDA};
}

bool was_stopped(Command *command) {
    if (stop_signal) note("Stopped, and nothing is lost. The same command continues the study.");
    return (command->stopped_by = stop_signal);
}

const char *absolute_path(Arena *arena, const char *path, Error *error) {
    const char *real = path_resolve(arena, path);
    if (!real) error_set(error, false, "cannot open %s: %s", path, strerror(errno));
    return real;
}

json_t *read_study_file(Arena *arena, const char *path, Error *error) {
    json_t *json = json_read_object(arena, path, error);
    if (!json || !format_is_readable(json, STUDY_FORMAT_VERSION, path, error)) return NULL;
    if (json_is_integer(json_member(json, FORMAT_VERSION_KEY))) json_object_del(json, FORMAT_VERSION_KEY);
    return json;
}

static bool write_study_file(const char *path, const json_t *json, Error *error) {
    SCOPED_ARENA(scratch);
    json_t *stored = json_keep(&scratch, json_pack("{si}", FORMAT_VERSION_KEY, STUDY_FORMAT_VERSION));
    json_object_update(stored, (json_t *)json);
    return json_write(path, stored, error);
}

// Finds the mistakes that need no data, before anything is written.
static bool check_training(const Domain *d, const Arm *arm, Error *error) {
    SCOPED_ARENA(scratch);
    Settings settings = {0};
    Options options = options_open(&scratch, OPTIONS, OPTION_COUNT, TRAIN, &settings);
    Strings words = {0};
    words_add_options(&words, &scratch, options_merge(&scratch, d->train, arm->train));
    if (!options_parse(&options, (int)words.count, (char *const *)words.items, error))
        return FAIL_AT(error, "%s, %s", d->name, arm->name);
    EACH (path, settings.data)
        if (!path_exists(*path))
            return FAIL(error, "cannot open %s: %s; put the data there, or pass --set %s.data=PATH", *path,
                        strerror(errno), d->name);
    return true;
}

static bool open_folder(Study *study, const Command *command, Error *error) {
    const char *out = command->settings->out;
    Arena *arena = command->arena;
    if (path_exists(out) && !path_is_folder(out))
        return FAIL(error, "%s is a file; give --out a folder", out);
    const char *stored = path_join(arena, out, "study.json");
    if (!format_is_readable(json_read_object(arena, stored, &(Error){0}), STUDY_FORMAT_VERSION, stored,
                            error))
        return false;
    bool other = run_was_started(out) || path_exists(path_join(arena, out, "report.html")) ||
                 path_exists(path_join(arena, out, "results.csv")) || path_exists(stored);
    if (other && !path_exists(path_join(arena, out, "checks")) &&
        !(command->settings->study && strcmp(command->settings->study, stored) == 0))
        return FAIL(error, "%s holds other results; choose another --out", out);
    return folder_lock(arena, out, error) && (study->folder = absolute_path(arena, out, error));
}

bool run_study(Study *study, Command *command, const json_t *json, const Runner *runner, Error *error) {
    Arena *arena = command->arena;
    const char *path = path_join(arena, study->folder, "study.json"),
               *again[] = {"compare", path, "--out", "again"};
    for (int64_t i = 0; i < COUNT(again); i++) PUSH(arena, study->command, again[i]);
    study->refused_options = FOREIGN_OPTIONS;
    if (!study_plan(study, runner, error)) return false;
    if (!runner->read_only) {
        Estimate e = study_estimate(study, runner);
        bool keep = command->settings->dry_run && path_exists(path) &&
                    path_exists(path_join(arena, study->folder, "runs"));
        if (!keep && !write_study_file(path, json, error)) return false;
        if (e.runs || command->settings->dry_run)
            note("%" PRId64 " run%s to train, %" PRId64 " at a time: about %s, and then the evaluation",
                 e.runs, e.runs == 1 ? "" : "s", e.side_by_side, time_text(arena, e.seconds));
        if (command->settings->dry_run && command->settings->json)
            print_json(json_pack("{sI sf}", "runs", (json_int_t)e.runs, "expected_seconds", e.seconds));
        if (command->settings->dry_run) return true;
    }
    return study_train(study, runner, error) && study_evaluate(study, runner, error) &&
           present_study(study, command, error);
}

static bool lead_study(Command *command, Error *error) {
    Settings *s = command->settings;
    Arena *arena = command->arena;
    if (!s->study && !s->position.name && !s->models)
        return FAIL_USAGE(error, "name the encodings, as in --pos rope,alibi,tape; or the models, as in "
                                 "--model vit,frame-vit; or a study's file");
    if (s->recipe.steps && s->max_time) return FAIL_USAGE(error, "give --steps or --max-time, not both");
    if (s->rates && s->recipe.rate) return FAIL_USAGE(error, "give --lr or --rates, not both");
    if (s->study && path_is_folder(s->study)) {
        s->out = s->out ? s->out : s->study;
        s->study = path_join(arena, s->study, "study.json");
    }
    if (!s->out) {
        const char *name = s->study ? basename(arena_format(arena, "%s", s->study)) : "study";
        s->out =
            arena_format(arena, "runs/%.*s", (int)strlen(name) - 5 * path_has_ending(name, ".json"), name);
    }
    Study study = {.arena = arena};
    const json_t *json = describe_study(command, error);
    if (!json) return false;
    if (!study_read(&study, json, error)) return s->study && FAIL_AT(error, "%s", s->study);
    EACH (d, study.domains)
        EACH (arm, d->arms)
            if (!check_training(d, arm, error)) return false;
    if (!open_folder(&study, command, error)) return false;
    Runner runner = make_runner(command);
    return run_study(&study, command, json, &runner, error) || was_stopped(command);
}

// The other ranks only run what rank 0 tells them to.
bool command_compare(Command *command, Error *error) {
    if (ranks.rank) {
        processes_serve(make_runner(command).pool.stop);
        return true;
    }
    bool ok = lead_study(command, error);
    processes_dismiss();
    return ok;
}
