// Creates, locks, saves and resumes run folders.
#include "train/run.h"

#include "base/files.h"
#include "base/format.h"
#include "base/lock.h"
#include "train/tensorboard.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define OPTIMIZER_FILES "optimizer-[0-9]*.safetensors*"

// In the order of their removal: without the first two, a folder cannot be mistaken for a run or a model.
static const char *const RUN_FILES[] = {"train.json",
                                        "model.safetensors",
                                        "model.safetensors.index.json",
                                        "config.json",
                                        "preprocessor_config.json",
                                        "metrics.jsonl",
                                        "tokenizer.model",
                                        "tokenizer.json",
                                        "tokenizer_config.json",
                                        "generation_config.json"};

static bool has(const char *folder, const char *name) {
    SCOPED_ARENA(scratch);
    return path_exists(path_join(&scratch, folder, name));
}

bool run_was_started(const char *folder) { return has(folder, "train.json"); }
bool run_has_checkpoint(const char *folder) {
    return run_was_started(folder) && has(folder, "model.safetensors");
}

json_t *run_record(Arena *arena, const char *folder, Error *error) {
    const char *path = path_join(arena, folder, "train.json");
    json_t *record = json_read_object(arena, path, error);
    if (!record || !format_is_readable(record, RUN_FORMAT_VERSION, path, error)) return NULL;
    if (json_integer_value(json_member(record, FORMAT_VERSION_KEY)) == RUN_FORMAT_VERSION) return record;
    error_set(error, false, "%s has no " FORMAT_VERSION_KEY ", so it is not the record of a run; restore it",
              path);
    return NULL;
}

bool run_is_readable(const char *folder, Error *error) {
    SCOPED_ARENA(scratch);
    const char *path = path_join(&scratch, folder, "train.json");
    return format_is_readable(json_read_object(&scratch, path, &(Error){0}), RUN_FORMAT_VERSION, path, error);
}

bool run_folder_is_free(const char *folder, Error *error) {
    if (run_was_started(folder))
        return FAIL(
            error,
            "%s already holds a run; continue it with --resume, choose another --out, or pass --overwrite",
            folder);
    for (int64_t i = 0; i < COUNT(RUN_FILES); i++)
        if (has(folder, RUN_FILES[i]))
            return FAIL(error, "%s already holds a %s; choose another --out, or pass --overwrite", folder,
                        RUN_FILES[i]);
    return true;
}

Run *run_open(Arena *arena, const char *folder, Error *error) {
    Run *run = NEW(arena, Run, 1);
    *run = (Run){arena, folder, .saved_step = -1};
    return ranks.rank || folder_lock(arena, folder, error) ? run : NULL;
}

static const char *optimizer_path(Arena *arena, const Run *run, int64_t step) {
    return path_join(arena, run->folder, arena_format(arena, "optimizer-%" PRId64 ".safetensors", step));
}

// Removes the optimiser states that the checkpoint does not name.
static bool prune(const Run *run, Error *error) {
    SCOPED_ARENA(scratch);
    Strings paths = {0};
    const char *kept = optimizer_path(&scratch, run, run->saved_step);
    if (!folder_list(&paths, &scratch, run->folder, error)) return false;
    for (int64_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        if (fnmatch(OPTIMIZER_FILES, strrchr(path, '/') + 1, 0) == 0 && strcmp(path, kept) != 0 &&
            !file_remove(path, error))
            return false;
    }
    return true;
}

// The lengths of the logs at a checkpoint.
typedef struct {
    int64_t metrics, events;
} Lengths;

static bool open_logs(Run *run, Lengths kept, Error *error) {
    Arena *arena = run->arena;
    return (run->metrics =
                log_open(arena, path_join(arena, run->folder, "metrics.jsonl"), kept.metrics, error)) &&
           (run->events = log_open(arena, path_join(arena, run->folder, EVENTS_FILE), kept.events, error));
}

static bool write_record(const Run *run, const json_t *record, Error *error) {
    SCOPED_ARENA(scratch);
    return json_equal(record, run_record(&scratch, run->folder, &(Error){0})) ||
           json_write(path_join(&scratch, run->folder, "train.json"), record, error);
}

bool run_begin(Run *run, json_t *record, Error *error) {
    // A run that was started and never saved keeps its record, so that it can be resumed at any moment.
    for (int64_t i = !has(run->folder, "model.safetensors"); i < COUNT(RUN_FILES); i++)
        if (!file_remove(path_join(run->arena, run->folder, RUN_FILES[i]), error)) return false;
    json_object_set_new(record, FORMAT_VERSION_KEY, json_integer(RUN_FORMAT_VERSION));
    return write_record(run, record, error) && prune(run, error) && open_logs(run, (Lengths){0}, error);
}

static bool read_count(int64_t *count, const Safetensors *file, const char *path, const char *key,
                       Error *error) {
    const char *text = json_string_value(json_member(file->metadata, key));
    *count = text ? strtoll(text, NULL, 10) : -1;
    return *count >= 0 || FAIL(error, "%s is not a checkpoint of this run; start from it with --init", path);
}

bool run_resume(Run *run, Trainer *trainer, const json_t *record, Error *error) {
    SCOPED_ARENA(scratch);
    Safetensors model = {0}, state = {0};
    Lengths kept;
    const char *path = path_join(&scratch, run->folder, "model.safetensors");
    if (!safetensors_read(&model, &scratch, path, error) ||
        !read_count(&run->saved_step, &model, path, "step", error))
        return false;
    path = optimizer_path(&scratch, run, run->saved_step);
    if (!path_exists(path))
        return FAIL(error, "%s is missing; restore it, or start a new run with --init", path);
    trainer->step = run->saved_step;
    return safetensors_read(&state, &scratch, path, error) &&
           read_count(&kept.metrics, &state, path, "metrics_bytes", error) &&
           read_count(&kept.events, &state, path, "events_bytes", error) &&
           optimizer_load(&trainer->optimizer, &state, error) &&
           (ranks.rank ||
            (write_record(run, record, error) && open_logs(run, kept, error) && prune(run, error)));
}

void run_log(Run *run, json_t *line) {
    if (!ranks.rank) {
        char *text = json_dumps(line, JSON_REAL_PRECISION(7));
        size_t length = strlen(text);
        text[length] = '\n'; // in place of its NUL, so that the line is one write
        log_append(run->metrics, text, (int64_t)length + 1);
        free(text);
        events_add(run->events, line);
    }
    json_decref(line);
}

static json_t *count_json(int64_t count) { return json_sprintf("%" PRId64, count); } // metadata is text

bool run_save(Run *run, const Trainer *trainer, Error *error) {
    if (trainer->step == run->saved_step) return true;
    SCOPED_ARENA(scratch);
    if (!ranks_succeed(ranks.rank || (log_sync(run->metrics, error) && log_sync(run->events, error)), error))
        return false;
    const json_t *step = json_keep(&scratch, json_pack("{so}", "step", count_json(trainer->step))),
                 *lengths =
                     ranks.rank
                         ? NULL
                         : json_keep(&scratch,
                                     json_pack("{so so}", "metrics_bytes", count_json(run->metrics->size),
                                               "events_bytes", count_json(run->events->size)));
    bool saved =
        optimizer_save(&trainer->optimizer, optimizer_path(&scratch, run, trainer->step), lengths, error) &&
        (ranks.rank ||
         weights_save(&trainer->model->weights, path_join(&scratch, run->folder, "model.safetensors"),
                      STORED_F32, step, error));
    if (saved) run->saved_step = trainer->step;
    return ranks_succeed(saved && (ranks.rank || prune(run, error)), error);
}
