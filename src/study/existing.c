// Makes a study of runs that were trained one by one.
#include "study/internal.h"

#include "base/fields.h"
#include "base/files.h"
#include "nn/folder.h"
#include "train/run.h"
#include "vision/data/dataset.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#define ENCODING_OPTIONS                                                                                     \
    "pos|rope-base|rope-scaling|rope-factor|rope-original-length|yarn-beta-fast|yarn-beta-slow|pos-block|"   \
    "pos-places|coordinates|tape-variant|tape-inner"

static bool same(const json_t *a, const json_t *b, const char *key) {
    return json_member(a, key) == json_member(b, key) || json_equal(json_member(a, key), json_member(b, key));
}

// "lr 0.01, steps 200": the options, of the encoding or the others, in which the first differs from the
// second.
static const char *differences(Arena *arena, const json_t *a, const json_t *b, bool of_encoding) {
    const char *key, *text = "";
    json_t *value, *both = options_merge(arena, b, a);
    json_object_foreach (both, key, value) {
        if (same(a, b, key) || strcmp(key, "pos") == 0 ||
            (choice_index(ENCODING_OPTIONS, key) >= 0) != of_encoding)
            continue;
        value = json_member(a, key);
        const char *shown = value ? option_text(arena, value) : "unset";
        if (json_is_boolean(value)) shown = json_is_true(value) ? "on" : "off";
        text = arena_format(arena, "%s%s%s %s", text, *text ? ", " : "", key, shown);
    }
    return text;
}

static Domain *domain_for(Study *study, json_t *options, const Facts *facts) {
    Arena *arena = study->arena;
    Measure measure = measure_by_facts(measure_for(options), facts);
    static const char *const NAMES[] = {[MEASURE_PERPLEXITY] = "text",
                                        [MEASURE_SCROLLS] = "scrolls",
                                        [MEASURE_ACCURACY] = "images",
                                        [MEASURE_ROLLOUT] = "fields"};
    const char *name = NAMES[measure] ? NAMES[measure] : json_string_value(json_member(options, "task"));
    int64_t alike = 0;
    EACH (d, study->domains) {
        if (d->measure != measure || !same(d->train, options, "task")) continue;
        if (same(d->train, options, "data")) return d;
        alike++;
    }
    if (alike == 1)
        WARN(study, "the runs on %s differ in their data, so they are compared only where it is the same",
             name);
    if (alike) name = arena_format(arena, "%s %" PRId64, name, alike + 1);
    PUSH(arena, study->domains,
         (Domain){name, measure, .train = options_merge(arena, options, NULL), .facts = *facts});
    return &study->domains.items[study->domains.count - 1];
}

// As `compare --model` would name it, or by its encoding alone.
static const char *plain_name(Arena *arena, const json_t *options) {
    const char *name = json_string_value(json_member(options, json_member(options, "pos") ? "pos" : "model")),
               *rotate = json_string_value(json_member(options, "rotate"));
    return arena_format(arena, "%s%s", name, rotate && strcmp(rotate, "none") != 0 ? "+rotate" : "");
}

static Arm *arm_for(Study *study, Domain *d, json_t *options) {
    Arena *arena = study->arena;
    const char *pos = plain_name(arena, options), *name = pos;
    EACH (arm, d->arms)
        if (json_equal(arm->train, options)) return arm;
    const char *others = d->arms.count ? differences(arena, options, d->arms.items[0].train, false) : "";
    EACH (arm, d->arms) {
        if (name != pos || strcmp(plain_name(arena, arm->train), pos) != 0) continue;
        const char *own = differences(arena, options, arm->train, true),
                   *rest = differences(arena, options, arm->train, false);
        name = arena_format(arena, "%s (%s%s%s)", pos, own, *own && *rest ? ", " : "", rest);
        if (strlen(name) > 48) name = arena_format(arena, "%s (%" PRId64 ")", pos, d->arms.count + 1);
    }
    if (*others && same(options, d->arms.items[0].train, "model"))
        WARN(study, "%s: %s differs from %s in more than the encoding: %s, against %s", d->name, name,
             d->arms.items[0].name, others, differences(arena, d->arms.items[0].train, options, false));
    if (d->arms.count) PUSH(arena, d->pairs, (ArmPair){d->arms.count, 0});
    PUSH(arena, d->arms, (Arm){name, options, .eval = json_keep(arena, json_object())});
    return &d->arms.items[d->arms.count - 1];
}

static bool add_run(Study *study, const char *folder, Error *error) {
    Arena *arena = study->arena;
    Trial trial = {.folder = folder, .training = NEW(arena, Child, 1)};
    const json_t *record = run_record(arena, folder, error);
    if (!record) return false;
    json_int_t steps = json_integer_value(json_member(json_member(record, "options"), "steps"));
    struct stat weights;
    if (stat(path_join(arena, folder, "model.safetensors"), &weights) ||
        !path_exists(arena_format(arena, "%s/optimizer-%lld.safetensors", folder, steps))) {
        WARN(study, "%s has not finished training, and is left out", folder);
        return true;
    }
    if (!facts_read(&trial.facts, arena, folder, error)) return false;
    json_t *options = options_merge(arena, trial.facts.options, NULL),
           *config = folder_config(arena, folder, error),
           *pos = json_member(json_member(config, "phasor"), "pos");
    // Plain GPT-2 is saved just as transformers saves it.
    if (!pos && json_equal(json_member(config, "model_type"), json_keep(arena, json_string("gpt2"))))
        pos = json_keep(arena, json_string("learned"));
    if (!json_is_string(pos) && !trial.facts.equivariant)
        return FAIL(error, "%s/config.json names no encoding; restore it, or leave the run out", folder);
    trial.seed = json_integer_value(json_member(options, "seed"));
    if (!trial.facts.equivariant) json_object_set(options, "pos", pos);
    json_object_del(options, "seed");
    // Tests are kept by when the weights were written, so a run that is trained again is tested again.
    json_t *identity = json_keep(arena, json_pack("{so ss}", "folder", json_string_nocheck(folder), "written",
                                                  arena_format(arena, "%ld.%ld", (long)weights.st_mtim.tv_sec,
                                                               weights.st_mtim.tv_nsec)));
    trial.notes = arena_format(arena, "%s/tests/%s", study->folder, options_digest(arena, identity));
    trial.training->state = CHILD_DONE;

    Domain *d = domain_for(study, options, &trial.facts);
    Arm *arm = arm_for(study, d, options);
    EACH (other, arm->trials) {
        if (other->seed != trial.seed) continue;
        WARN(study, "%s repeats %s, and is left out", folder, other->folder);
        return true;
    }
    PUSH(arena, arm->trials, trial);
    study->seeds = max64(study->seeds, arm->trials.count);
    return (study->domains.count <= MAX_DOMAINS && d->arms.count <= MAX_ARMS && study->seeds <= MAX_SEEDS) ||
           FAIL(error, "a report holds %d domains of %d encodings and %d seeds at most; name fewer runs",
                MAX_DOMAINS, MAX_ARMS, MAX_SEEDS);
}

bool study_find_runs(Strings *runs, Arena *arena, const char *folder, Error *error) {
    Strings inside = {0};
    int64_t before = runs->count;
    if (run_was_started(folder))
        PUSH(arena, inside, folder);
    else if (!folder_list(&inside, arena, folder, error))
        return false;
    EACH (path, inside)
        if (run_was_started(*path)) PUSH(arena, *runs, *path);
    return runs->count > before ||
           FAIL(error, "%s holds no run; name the folders that `phasor train` wrote", folder);
}

static bool has_test_split(const Domain *d, const char *path) {
    SCOPED_ARENA(scratch);
    DatasetSource source = {path, json_is_true(json_member(d->train, "skip-bad-images")),
                            .layout = json_string_value(json_member(d->train, "npy-layout"))};
    const Dataset *data = dataset_open(&scratch, &source, &(Error){0});
    return !data || data->test.count; // the test reports data that does not open
}

// What none of the runs was trained on.
static bool choose_held_out(Domain *d, Arena *arena, Error *error) {
    json_t *data = json_member(d->train, "data"), *other = json_member(d->train, "val-data");
    if (json_member(d->eval, "data") || !data || d->measure == MEASURE_PASSKEY) return true;
    json_object_set(d->eval, "data", other ? other : data);
    if (other || d->measure == MEASURE_SCROLLS) return domain_check_test_data(d, error);
    double held = 1;
    EACH (arm, d->arms)
        held = json_member(arm->train, "val-data")
                   ? 0
                   : fmin(held, json_number_value(json_member(arm->train, "val-fraction")));
    if (held) json_object_set_new(d->eval, "from", json_real(1 - held));
    return held || (d->measure == MEASURE_ACCURACY && has_test_split(d, option_text(arena, data))) ||
           FAIL_USAGE(error, "no part of the data was held out of all the runs; give --test-data");
}

bool study_of_runs(Study *study, Strings runs, const Retest *retest, Error *error) {
    Arena *arena = study->arena;
    EACH (run, runs)
        if (!add_run(study, *run, error)) return false;
    if (!study->domains.count)
        return FAIL(error, "none of the runs has finished; continue them with `phasor train --resume`");
    EACH (d, study->domains) {
        d->eval = options_merge(arena, retest->options, NULL);
        d->measure = retest->measure ? retest->measure : d->measure;
        json_object_set_new(d->train, "threads", json_integer(max64(1, retest->threads / runs.count)));
        if (!choose_held_out(d, arena, error) || !domain_choose_points(d, arena, error))
            return FAIL_AT(error, "%s", d->name);
        json_t *inputs = json_keep(arena, json_object()); // so that changed data is tested again
        if (!inputs_add(inputs, study, d->eval, error)) return false;
        EACH (arm, d->arms)
            EACH (trial, arm->trials)
                trial->notes = arena_format(arena, "%s-%s", trial->notes, options_digest(arena, inputs));
    }
    return true;
}
