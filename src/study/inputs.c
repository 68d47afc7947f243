// Notices when the files that a study reads have changed, since its results are known only by their options.
#include "study/internal.h"

#include "base/files.h"
#include "base/input.h"
#include "base/random.h"

#include <inttypes.h>
#include <string.h>

// A model's folder may hold others that do not matter to it.
static bool hash_path(uint64_t *hash, const char *path, bool is_model, Error *error) {
    SCOPED_ARENA(scratch);
    Strings files = {0};
    if (!(is_model && path_is_folder(path) ? folder_list : folder_walk)(&files, &scratch, path, error))
        return false;
    EACH (file, files) {
        SCOPED_ARENA(mapping);
        Bytes bytes;
        if (path_is_folder(*file) || !path_exists(*file)) continue;
        if (!file_map(&bytes, &mapping, *file, error)) return false;
        *hash = hash_bytes(random_named(*hash, *file + strlen(path)).state, bytes.data, bytes.size);
    }
    return true;
}

// A path that does not exist may be a name, and is for the commands to judge.
bool inputs_add(json_t *hashes, const Study *study, const json_t *options, Error *error) {
    static const char *const KEYS[] = {"data", "val-data", "tokenizer", "init"};
    SCOPED_ARENA(scratch);
    for (int64_t key = 0; key < COUNT(KEYS); key++) {
        Strings paths = option_items(&scratch, json_member(options, KEYS[key]));
        EACH (path, paths) {
            uint64_t hash = 0;
            if (!path_exists(*path) || json_member(hashes, *path)) continue;
            if (input_is_pipe(*path))
                return FAIL_USAGE(error, "%s is a pipe, which only one run could read; save it as a file",
                                  *path);
            bool is_data = path_has_ending(KEYS[key], "data");
            if (is_data && path_is_within(study->folder, *path))
                return FAIL_USAGE(
                    error,
                    "the results in %s would lie among their data, in %s; give --out a folder elsewhere",
                    study->folder, *path);
            if (!hash_path(&hash, *path, !is_data, error)) return false;
            json_object_set_new(hashes, *path, json_string(arena_format(&scratch, "%016" PRIx64, hash)));
        }
    }
    return true;
}

static const char *record_path(const Study *study) {
    return path_join(study->arena, study->folder, "checks/inputs.json");
}

bool study_check_inputs(Study *study, Error *error) {
    Arena *arena = study->arena;
    json_t *now = json_keep(arena, json_object()), *hash;
    EACH (d, study->domains) {
        if (!inputs_add(now, study, d->train, error) || !inputs_add(now, study, d->eval, error)) return false;
        EACH (arm, d->arms)
            if (!inputs_add(now, study, arm->train, error) || !inputs_add(now, study, arm->eval, error))
                return false;
    }
    const json_t *before = NULL;
    if (path_exists(record_path(study)) && !(before = json_read_object(arena, record_path(study), error)))
        return false;
    const char *path, *changed = NULL;
    json_object_foreach (now, path, hash)
        if (json_member(before, path) && !json_equal(json_member(before, path), hash)) changed = path;
    bool begun = path_exists(path_join(arena, study->folder, "runs"));
    study->afresh = !begun && (changed || !before);
    study->inputs = options_merge(arena, before, now);
    return !begun || !changed ||
           FAIL(error, "%s has changed since this study began; restore it, or choose another --out", changed);
}

bool study_save_inputs(const Study *study, Error *error) {
    return json_write(record_path(study), study->inputs, error);
}
