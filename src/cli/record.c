// Makes a run's record, and checks a resumed run against it.
#include "cli/record.h"

#include "base/files.h"
#include "train/run.h"

#include <inttypes.h>
#include <string.h>

// Data may be named anew, since its hash says whether it is the same. Nothing vouches for a tokenizer or a
// first model in that way, so they may only if they have gone from their old place.
static bool may_move(const Option *option, const json_t *saved) {
    const char *path = json_string_value(saved);
    return option->path && (option->kind == OPTION_TEXTS || (path && *path == '/' && !path_exists(path)));
}

static bool find_data(Strings paths, const char *option, const char *folder, Error *error) {
    for (int64_t i = 0; i < paths.count; i++)
        if (!path_exists(paths.items[i]))
            return FAIL(error, "%s, which %s reads, does not exist; if it has moved, give its path with --%s",
                        paths.items[i], folder, option);
    return true;
}

json_t *record_load(Command *command, Error *error) {
    const Settings *s = command->settings;
    json_t *record = run_record(command->arena, s->resume, error);
    if (!record) return NULL;
    json_t *saved = json_member(record, "options"), *typed = options_save(command->options);
    for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++) {
        if (!option->saved || !(option->commands & TRAIN) || !given(command, option->name)) continue;
        if (!json_member(saved, option->name)) {
            error_set(error, true,
                      "%s was started without --%s; leave it out, or start a new run with --init", s->resume,
                      option->name);
            return NULL;
        }
        if (may_move(option, json_member(saved, option->name)))
            json_object_set(saved, option->name, json_member(typed, option->name));
    }
    bool loaded = options_load(command->options, saved, error) || FAIL_AT(error, "resuming %s", s->resume);
    return loaded && find_data(s->data, "data", s->resume, error) &&
                   find_data(s->val_data, "val-data", s->resume, error)
               ? record
               : NULL;
}

static const char *hash_text(const Job *job, uint64_t hash) {
    return arena_format(job->command->arena, "%016" PRIx64, hash);
}

static bool has_hash(const json_t *record, const char *key, const char *hash) {
    const char *saved = json_string_value(json_member(record, key));
    return saved && strcmp(saved, hash) == 0;
}

bool record_matches(const json_t *record, const Job *job, Error *error) {
    const Settings *s = job->command->settings;
    bool same_tokenizer = has_hash(record, "tokenizer_hash", hash_text(job, job->tokenizer_hash));
    if (same_tokenizer && has_hash(record, "data_hash", hash_text(job, job->data_hash))) return true;
    // Until the first checkpoint the tokenizer is read or trained anew; from then on it is the run's own
    // copy.
    const char *what = !same_tokenizer && job->resuming ? "the tokenizer in the run's folder"
                       : !same_tokenizer                ? "the data or the tokenizer"
                       : s->val_data.count              ? "the data or the validation data"
                                                        : "the data";
    return FAIL(error, "%s has changed since %s began; restore it, or start a new run with --init", what,
                s->resume);
}

json_t *record_new(const Job *job) {
    return json_keep(job->command->arena,
                     json_pack("{sO ss ss}", "options", options_save(job->command->options), "data_hash",
                               hash_text(job, job->data_hash), "tokenizer_hash",
                               hash_text(job, job->tokenizer_hash)));
}
