// Notices when the files that a study reads have changed, since its results are known only by their options.
#include "study/study.h"

#include "base/files.h"
#include "base/random.h"

#include <inttypes.h>
#include <string.h>

// A model's folder may hold others that do not matter to it. What cannot be read is for the commands to
// report.
static uint64_t hash_path(const char *path, bool is_model) {
    SCOPED_ARENA(scratch);
    Strings files = {0};
    Error ignored;
    uint64_t hash = 0;
    (is_model && path_is_folder(path) ? folder_list : folder_walk)(&files, &scratch, path, &ignored);
    EACH (file, files) {
        SCOPED_ARENA(mapping);
        Bytes bytes;
        if (!path_is_folder(*file) && file_map(&bytes, &mapping, *file, &ignored))
            hash = hash_bytes(random_named(hash, *file + strlen(path)).state, bytes.data, bytes.size);
    }
    return hash;
}

void inputs_add(json_t *hashes, const json_t *options) {
    static const char *const KEYS[] = {"data", "val-data", "tokenizer", "init"};
    SCOPED_ARENA(scratch);
    for (int64_t key = 0; key < COUNT(KEYS); key++) {
        Strings paths = option_items(&scratch, json_member(options, KEYS[key]));
        EACH (path, paths) {
            if (!path_exists(*path) || json_member(hashes, *path)) continue;
            uint64_t hash = hash_path(*path, !path_has_ending(KEYS[key], "data"));
            json_object_set_new(hashes, *path, json_string(arena_format(&scratch, "%016" PRIx64, hash)));
        }
    }
}

static const char *record_path(const Study *study) {
    return path_join(study->arena, study->folder, "checks/inputs.json");
}

bool study_check_inputs(Study *study, Error *error) {
    Arena *arena = study->arena;
    json_t *now = json_keep(arena, json_object()), *hash;
    EACH (d, study->domains) {
        inputs_add(now, d->train);
        inputs_add(now, d->eval);
        EACH (arm, d->arms) {
            inputs_add(now, arm->train);
            inputs_add(now, arm->eval);
        }
    }
    const json_t *before = json_read_object(arena, record_path(study), &(Error){0});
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
