// Creates, locks, saves and resumes run folders.
#include "train/run.h"

#include "base/files.h"
#include "train/tensorboard.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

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
    if (!record || json_integer_value(json_member(record, "format_version")) == RUN_FORMAT_VERSION)
        return record;
    error_set(error, false, "%s is not in format version %d; it may come from a newer Phasor", path,
              RUN_FORMAT_VERSION);
    return NULL;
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

static void close_descriptor(void *descriptor) { close(*(int *)descriptor); }
static void close_stream(void *stream) { fclose(stream); }

Run *run_open(Arena *arena, const char *folder, Error *error) {
    Run *run = NEW(arena, Run, 1);
    *run = (Run){arena, folder, .saved_step = -1};
    if (ranks.rank) return run;
    if (!folder_create(folder, error)) return NULL;
    int *lock = NEW(arena, int, 1);
    if ((*lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0) {
        error_set(error, false, "cannot open %s: %s", folder, strerror(errno));
        return NULL;
    }
    arena_defer(arena, close_descriptor, lock);
    if (flock(*lock, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) { // some network file systems have no locks
        error_set(error, false, "another process is training in %s; stop it, or choose another folder",
                  folder);
        return NULL;
    }
    return run;
}

static bool remove_file(const char *path, Error *error) {
    return unlink(path) == 0 || errno == ENOENT || FAIL(error, "cannot remove %s: %s", path, strerror(errno));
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
            !remove_file(path, error))
            return false;
    }
    return true;
}

static bool open_metrics(Run *run, int64_t keep_bytes, Error *error) {
    const char *path = path_join(run->arena, run->folder, "metrics.jsonl");
    struct stat status;
    if ((run->metrics = fopen(path, "a"))) arena_defer(run->arena, close_stream, run->metrics);
    if (!run->metrics || fstat(fileno(run->metrics), &status) ||
        ftruncate(fileno(run->metrics), min64(keep_bytes, status.st_size)) ||
        fseek(run->metrics, 0, SEEK_END))
        return FAIL(error, "cannot write %s: %s", path, strerror(errno));
    SCOPED_ARENA(scratch);
    Bytes kept;
    return file_map(&kept, &scratch, path, error) &&
           (run->events = events_open(run->arena, run->folder, kept, error));
}

bool run_begin(Run *run, json_t *record, Error *error) {
    // A run that was started and never saved keeps its record, so that it can be resumed at any moment.
    for (int64_t i = !has(run->folder, "model.safetensors"); i < COUNT(RUN_FILES); i++)
        if (!remove_file(path_join(run->arena, run->folder, RUN_FILES[i]), error)) return false;
    json_object_set_new(record, "format_version", json_integer(RUN_FORMAT_VERSION));
    return json_write(path_join(run->arena, run->folder, "train.json"), record, error) && prune(run, error) &&
           open_metrics(run, 0, error);
}

static bool read_count(int64_t *count, Safetensors *file, Arena *arena, const char *path, const char *key,
                       Error *error) {
    if (!safetensors_read(file, arena, path, error)) return false;
    const char *text = json_string_value(json_member(file->metadata, key));
    *count = text ? strtoll(text, NULL, 10) : -1;
    return *count >= 0 || FAIL(error, "%s is not a checkpoint of this run; start from it with --init", path);
}

bool run_resume(Run *run, Trainer *trainer, Error *error) {
    SCOPED_ARENA(scratch);
    Safetensors model = {0}, state = {0};
    int64_t metrics_bytes;
    if (!read_count(&run->saved_step, &model, &scratch, path_join(&scratch, run->folder, "model.safetensors"),
                    "step", error))
        return false;
    const char *path = optimizer_path(&scratch, run, run->saved_step);
    if (!path_exists(path))
        return FAIL(error, "%s is missing; restore it, or start a new run with --init", path);
    if (!read_count(&metrics_bytes, &state, &scratch, path, "metrics_bytes", error)) return false;
    trainer->step = run->saved_step;
    return optimizer_load(&trainer->optimizer, &state, error) &&
           (ranks.rank || (open_metrics(run, metrics_bytes, error) && prune(run, error)));
}

void run_log(Run *run, json_t *line) {
    if (!ranks.rank) {
        json_dumpf(line, run->metrics, JSON_REAL_PRECISION(7));
        fputc('\n', run->metrics);
        fflush(run->metrics);
        events_add(run->events, line);
    }
    json_decref(line);
}

static const json_t *count_metadata(Arena *arena, const char *key, int64_t count) {
    return json_keep(arena, json_pack("{ss}", key, arena_format(arena, "%" PRId64, count)));
}

static bool sync_metrics(const Run *run, Error *error) {
    SCOPED_ARENA(scratch);
    return !(fflush(run->metrics) || ferror(run->metrics) || fsync(fileno(run->metrics))) ||
           FAIL(error, "cannot write %s: %s", path_join(&scratch, run->folder, "metrics.jsonl"),
                strerror(errno));
}

bool run_save(Run *run, const Trainer *trainer, Error *error) {
    if (trainer->step == run->saved_step) return true;
    SCOPED_ARENA(scratch);
    if (!ranks_succeed(ranks.rank || sync_metrics(run, error), error)) return false;
    const json_t *metrics = count_metadata(&scratch, "metrics_bytes", ranks.rank ? 0 : ftell(run->metrics));
    bool saved =
        optimizer_save(&trainer->optimizer, optimizer_path(&scratch, run, trainer->step), metrics, error) &&
        (ranks.rank ||
         weights_save(&trainer->model->weights, path_join(&scratch, run->folder, "model.safetensors"),
                      STORED_F32, count_metadata(&scratch, "step", trainer->step), error));
    if (saved) run->saved_step = trainer->step;
    return ranks_succeed(saved && (ranks.rank || prune(run, error)), error);
}
