// phasor report: compares finished runs, or shows how far a study has come.
#include "cli/compare.h"

#include "base/fields.h"
#include "base/files.h"
#include "base/lock.h"
#include "study/report.h"

#include <string.h>

static bool may_replace(const char *folder, const char *name, const char *start, Error *error) {
    SCOPED_ARENA(scratch);
    const char *path = path_join(&scratch, folder, name);
    Bytes file;
    if (!path_exists(path)) return true;
    if (!file_map(&file, &scratch, path, error)) return false;
    return (file.size >= (int64_t)strlen(start) && memcmp(file.data, start, strlen(start)) == 0) ||
           FAIL(error, "%s is not as Phasor wrote it, and would be replaced; choose another --out", path);
}

// For a report outside a study's own folder.
static bool check_destination(Arena *arena, const char *out, Error *error) {
    if (path_exists(path_join(arena, out, "study.json")))
        return FAIL(error, "%s holds a study; choose another --out", out);
    return may_replace(out, "results.csv", CSV_START, error) &&
           may_replace(out, "report.html", REPORT_START, error);
}

// As far as it has come, without running anything.
static bool report_study(Study *study, Command *command, const char *folder, Error *error) {
    Settings *s = command->settings;
    if (s->measure || json_object_size(test_options(command)))
        return FAIL_USAGE(
            error, "a study has its own tests; to change them, run `phasor compare %s` with these options",
            folder);
    const char *path = path_join(study->arena, folder, "study.json");
    const json_t *json = read_study_file(study->arena, path, error);
    if (!json || !(study->folder = absolute_path(study->arena, folder, error))) return false;
    if (!study_read(study, json, error)) return FAIL_AT(error, "%s", path);
    Runner runner = make_runner(command);
    runner.read_only = true;
    s->out = s->out ? s->out : folder;
    if (!path_is_same(s->out, folder) && !check_destination(study->arena, s->out, error)) return false;
    return run_study(study, command, json, &runner, error);
}

bool command_report(Command *command, Error *error) {
    Settings *s = command->settings;
    Arena *arena = command->arena;
    Study study = {.arena = arena};
    if (!s->files.count) return FAIL_USAGE(error, "name the runs: phasor report DIR...");
    if (s->files.count == 1 && path_exists(path_join(arena, s->files.items[0], "study.json")))
        return report_study(&study, command, s->files.items[0], error);
    Strings runs = {0};
    PUSH(arena, study.command, "report");
    EACH (name, s->files) {
        const char *folder = absolute_path(arena, *name, error);
        if (!folder || !study_find_runs(&runs, arena, folder, error)) return false;
        PUSH(arena, study.command, folder);
    }
    study.folder = s->out = s->out ? s->out : "runs/report";
    if (!check_destination(arena, s->out, error)) return false;
    Runner runner = make_runner(command);
    json_t *options = test_options(command);
    if (s->measure) {
        PUSH(arena, study.command, "--measure");
        PUSH(arena, study.command, choice_name(arena, MEASURE_NAMES, s->measure));
    }
    words_add_options(&study.command, arena, given_options(command, TEST_OPTIONS, false));
    return (study_of_runs(&study, runs, &(Retest){s->measure, options, runner.pool.threads}, error) &&
            folder_lock(arena, s->out, error) && study_evaluate(&study, &runner, error) &&
            present_study(&study, command, error)) ||
           was_stopped(command);
}
