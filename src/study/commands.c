// The commands of a study: their options, the folders that are named for those, and running each once.
#include "study/internal.h"

#include <ctype.h>

const char *file_name_for(Arena *arena, const char *name) {
    char *safe = arena_format(arena, "%s", name);
    for (char *c = safe; *c; c++)
        if (!isalnum((unsigned char)*c) && !(*c == '+' && c > safe)) *c = c > safe ? '-' : '_';
    return safe;
}

Child *study_child(Study *study, const char *stem, const char *const *command, const json_t *options) {
    Arena *arena = study->arena;
    if (!study->stems) study->stems = json_keep(arena, json_object());
    const json_t *place = json_object_get(study->stems, stem);
    if (place) return study->children.items[json_integer_value(place)];
    Child *child = NEW(arena, Child, 1);
    *child = (Child){.stem = stem, .threads = max64(1, (int64_t)option_number(options, "threads"))};
    for (; *command; command++) PUSH(arena, child->words, *command);
    words_add_options(&child->words, arena, options);
    if (!study->afresh) child_recall(child, arena);
    json_object_set_new_nocheck(study->stems, stem, json_integer(study->children.count));
    PUSH(arena, study->children, child);
    return child;
}

bool study_run(const Runner *runner, Children children, Error *error) {
    return runner->read_only ||
           (pool_run(&runner->pool, children, error) && (!*runner->pool.stop || FAIL(error, "stopped")));
}

bool study_require(const Runner *runner, Children children, Error *error) {
    Runner quiet = *runner;
    quiet.pool.report = NULL;
    if (!study_run(&quiet, children, error)) return false;
    EACH (child, children) {
        if ((*child)->state == CHILD_DONE) continue;
        error_set(error, (*child)->usage, "%s: %s", (*child)->label,
                  (*child)->fault ? (*child)->fault : "it has not begun; run `phasor compare` first");
        return false;
    }
    return true;
}

const char *folder_for(const Study *study, const char *kind, const Domain *d, const char *name,
                       const json_t *options) {
    Arena *arena = study->arena;
    return arena_format(arena, "%s/%s/%s/%s-%s", study->folder, kind, file_name_for(arena, d->name),
                        file_name_for(arena, name), options_digest(arena, options));
}

json_t *ready_to_run(Arena *arena, const Domain *d, const json_t *options) {
    json_t *all = options_merge(arena, options, NULL);
    if (d->tokenizer && json_equal(json_object_get(all, "data"), json_object_get(d->train, "data")) &&
        json_object_get(all, "tokenizer") == json_object_get(d->train, "tokenizer") &&
        json_object_get(all, "vocab-size") == json_object_get(d->train, "vocab-size")) {
        json_object_set_new(all, "tokenizer", json_string_nocheck(d->tokenizer));
        json_object_del(all, "vocab-size");
    }
    return all;
}

json_t *arm_options(const Study *study, const Domain *d, const Arm *arm) {
    json_t *options = options_merge(study->arena, options_for_arm(study, d, arm), arm->train);
    double share = json_member(options, "train-fraction") ? option_number(options, "train-fraction") : 1;
    if (d->kept < 1) json_object_set_new(options, "train-fraction", json_real(share * d->kept));
    return options;
}
