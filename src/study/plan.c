// Checks a study and fixes its budgets, with a rehearsal and dry runs.
#include "study/plan.h"

#include "base/files.h"
#include "base/machine.h"
#include "base/ranks.h"
#include "llm/pairs.h"
#include "tokenizer/tokenizer.h"
#include "vision/vit.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SET_ASIDE 0.05 // of the data, to validate or to test on when nothing else serves

const char *file_name_for(Arena *arena, const char *name) {
    char *safe = arena_format(arena, "%s", name);
    for (char *c = safe; *c; c++)
        *c = isalnum((unsigned char)*c) || (*c == '+' && c > safe) ? *c : c > safe ? '-' : '_';
    return safe;
}

double option_number(const json_t *object, const char *key) {
    const char *text = json_string_value(json_member(object, key));
    return text ? strtod(text, NULL) : json_number_value(json_member(object, key));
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

// For the commands that the rest of the study depends on.
static bool run_all(const Runner *runner, Children children, Error *error) {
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

// One step, of an encoding that suits any data and length, or of an arm that has its own model. It trains the
// tokenizer for all arms, and leaves a model on which to try the evaluations.
static Trial rehearse(Study *study, const Domain *d, const Arm *arm) {
    Arena *arena = study->arena;
    json_t *options = options_for_arm(study, d, arm);
    if (arm_vit_kind(d, arm) > VIT_PLAIN || arm_is_unlike_baseline(d, arm)) {
        json_object_update(options, arm->train);
    } else {
        json_object_set(options, "model", json_member(arm->train, "model"));
        if (!json_member(options, "init")) json_object_set_new(options, "pos", json_string("rope"));
        json_object_del(options, "rope-factor"); // it may rest on the arms' yarn, which is absent here
    }
    options = options_merge(arena, options, json_keep(arena, json_pack("{si sf}", "steps", 1, "lr", 1e-9)));
    const char *folder = folder_for(study, "checks", d, "rehearsal", options);
    Child *child = study_child(study, path_join(arena, folder, "study/train"),
                               (const char *[]){"train", "--overwrite", "--out", folder, NULL}, options);
    child->label = d->name;
    return (Trial){.folder = folder, .notes = path_join(arena, folder, "study"), .training = child};
}

// Given only the files of its training split, a run validates on their last rows.
static void keep_to_training_split(Domain *d, Arena *arena) {
    Strings paths = option_items(arena, json_member(d->train, "data"));
    json_t *files = json_array();
    EACH (path, paths) {
        const char *file = split_file(arena, *path, "train", &(Error){0});
        json_array_append_new(files, json_string_nocheck(file ? file : *path));
    }
    json_object_set_new(d->train, "data", files);
}

// A sweep chooses on the validation data, which must then be apart from the test's. Where the data has a
// split for the test, validation takes the end of the training split. Otherwise the test takes the stretch
// before it.
static void choose_test_data(Domain *d, Arena *arena) {
    json_t *data = json_member(d->train, "data"), *other = json_member(d->train, "val-data");
    double held = other ? 0 : option_number(d->facts.options, "val-fraction");
    bool sweep = d->rates.count, scrolls = d->measure == MEASURE_SCROLLS,
         test_split = d->measure == MEASURE_ACCURACY && !other && !held &&
                      json_member(d->rehearsal->result, "val_loss"),
         chosen = json_member(d->eval, "data") || !data || d->measure == MEASURE_PASSKEY;
    d->kept = 1;
    if (!chosen) json_object_set(d->eval, "data", other && !sweep ? other : data);
    if (sweep && test_split) json_object_set_new(d->train, "val-fraction", json_real(SET_ASIDE));
    if (sweep && scrolls && data && !other) keep_to_training_split(d, arena);
    if (chosen || scrolls || test_split || (other && !sweep)) return;
    double from = 1 - held, to = 1;
    if (sweep || !held) {
        to = from;
        from -= fmin(SET_ASIDE, to / 2);
        d->kept = from / to;
    }
    json_object_set_new(d->eval, "from", json_real(round(from * 1e12) / 1e12));
    json_object_set_new(d->eval, "to", json_real(round(to * 1e12) / 1e12));
}

// Fields come in splits or as one array, and only a rollout shows which.
static bool find_test_split(Study *study, Domain *d, const Trial *rehearsal, const Runner *runner,
                            Error *error) {
    if (json_member(d->eval, "data") || (json_member(d->train, "val-data") && !d->rates.count)) return true;
    Child *probe = trial_probe_split(rehearsal, study, d);
    if (!run_all(runner, (Children){&probe, 1, 1}, error)) return false;
    const char *split = json_string_value(json_member(probe->result, "split"));
    if (split && strcmp(split, "validation") == 0 && d->rates.count && !json_member(d->train, "val-data"))
        return FAIL_USAGE(error,
                          "%s: the validation split would both choose the rate and test it; give --test-data",
                          d->name);
    if (split) json_object_set(d->eval, "data", json_member(d->train, "data"));
    return true;
}

json_t *arm_options(const Study *study, const Domain *d, const Arm *arm) {
    json_t *options = options_merge(study->arena, options_for_arm(study, d, arm), arm->train);
    double share = json_member(options, "train-fraction") ? option_number(options, "train-fraction") : 1;
    if (d->kept < 1) json_object_set_new(options, "train-fraction", json_real(share * d->kept));
    return options;
}

static Child *dry_run(Study *study, const Domain *d, const Arm *arm, const char *stem,
                      const json_t *options) {
    Child *child = study_child(study, stem, (const char *[]){"train", "--dry-run", NULL},
                               ready_to_run(study->arena, d, options));
    child->label = arena_format(study->arena, "%s, %s", d->name, arm->name);
    return child;
}

// Runs of few threads side by side are faster than runs of many in turn, while memory lasts. Runs on
// one GPU would only take turns, and each plans as if all of its memory were its own.
static int64_t threads_of_a_run(const Study *study, const Runner *runner, const json_t *dry_run) {
    const double bytes = dry_run ? option_number(dry_run, "memory_bytes") : 1;
    int64_t runs = 0, cores = runner->pool.threads;
    EACH (d, study->domains) runs += d->arms.count * study->seeds;
    int64_t fit = (int64_t)fmin((double)ceil_div(runs, ranks.count), 0.8 * (double)usable_memory() / bytes);
    if (json_is_true(json_member(dry_run, "gpu"))) fit = 1;
    return max64(1, cores / (runner->jobs ? runner->jobs : max64(1, fit)));
}

// The baseline's dry run settles the budget and the threads. Its file is named by the domain's options and
// the baseline's model, so they stay settled as arms and seeds are added.
static bool fix_budget(Study *study, Domain *d, const Runner *runner, Error *error) {
    Arena *arena = study->arena;
    const Arm *baseline = &d->arms.items[d->baseline];
    json_t *key = options_merge(arena, d->train, NULL);
    json_object_set(key, "model", json_member(baseline->train, "model"));
    json_object_set(key, "group", json_member(baseline->train, "group"));
    const char *stem = folder_for(study, "checks", d, "budget", key),
               *path = arena_format(arena, "%s.json", stem);
    if (study->afresh || !path_exists(path)) {
        json_t *options = arm_options(study, d, baseline), *fixed = json_keep(arena, json_object());
        for (int64_t threads = threads_of_a_run(study, runner, NULL), tried = 0; threads > tried;) {
            if (!json_member(d->train, "threads"))
                json_object_set_new(options, "threads", json_integer(threads));
            d->sizing =
                dry_run(study, d, baseline, folder_for(study, "checks", d, "sizing", options), options);
            if (!run_all(runner, (Children){&d->sizing, 1, 1}, error)) return false;
            tried = threads;
            threads = threads_of_a_run(study, runner, d->sizing->result);
        }
        static const char *const KEYS[] = {"steps", "batch-size", "lr", "dim", "layers", "heads"};
        for (int64_t i = 0; d->sizing && i < (json_member(options, "init") ? 3 : COUNT(KEYS)); i++)
            if (!json_member(baseline->train, KEYS[i]) || !json_member(d->train, KEYS[i]))
                json_object_set(fixed, KEYS[i],
                                json_member(json_member(d->sizing->result, "options"), KEYS[i]));
        json_object_set(fixed, "threads", json_member(options, "threads"));
        if (!json_write(path, fixed, error)) return false;
    }
    const json_t *fixed = json_read_object(arena, path, error);
    d->asked = d->train;
    d->train = options_merge(arena, d->train, fixed);
    return fixed;
}

static Child *check_training(Study *study, const Domain *d, const Arm *arm, const json_t *scaling) {
    json_t *options = arm_options(study, d, arm);
    json_object_set_new(options, "lr", json_real(1e-9));
    json_object_set(options, "rope-scaling", (json_t *)scaling);
    return dry_run(study, d, arm, folder_for(study, "checks", d, "arm", options), options);
}

// An arm of another family rehearses for itself, and is then sized to the baseline's count of parameters.
static bool size_arm(Trial *rehearsal, Study *study, const Domain *d, Arm *arm, const Runner *runner,
                     Error *error) {
    Child *baseline = d->arms.items[d->baseline].check;
    *rehearsal = rehearse(study, d, arm);
    rehearsal->training->label = arena_format(study->arena, "%s, %s", d->name, arm->name);
    if (!run_all(runner, (Children){(Child *[]){baseline, rehearsal->training}, 2, 2}, error) ||
        !facts_read(&rehearsal->facts, study->arena, rehearsal->folder, error))
        return false;
    return arm_sets_its_width(arm) ||
           arm_match_parameters(arm, rehearsal->folder,
                                (int64_t)option_number(baseline->result, "parameters"), error);
}

// Dry runs of each arm's training, and its tests on a rehearsal's model.
static bool check_arms(Study *study, Domain *d, const Trial *rehearsal, const Runner *runner, Error *error) {
    Arena *arena = study->arena;
    Children checks = {0};
    EACH (arm, d->arms) {
        Trial trial = *rehearsal;
        if (arm->inapplicable) continue;
        if (arm_is_unlike_baseline(d, arm) && !size_arm(&trial, study, d, arm, runner, error)) return false;
        arm->check = check_training(study, d, arm, NULL);
        if (d->sizing) arm->check->bytes = option_number(d->sizing->result, "memory_bytes");
        PUSH(arena, checks, arm->check);
        if (json_member(arm->eval, "rope-scaling")) // its training would not notice one that does not suit it
            PUSH(arena, checks, check_training(study, d, arm, json_member(arm->eval, "rope-scaling")));
        trial_add_tests(&trial, study, d, arm, true);
        EACH (test, trial.tests) PUSH(arena, checks, *test);
    }
    return run_all(runner, checks, error);
}

static bool plan_domain(Study *study, Domain *d, const Runner *runner, Error *error) {
    Arena *arena = study->arena;
    Trial trial = rehearse(study, d, &d->arms.items[d->baseline]);
    d->rehearsal = trial.training;
    if (!run_all(runner, (Children){&d->rehearsal, 1, 1}, error) ||
        !facts_read(&d->facts, arena, trial.folder, error))
        return false;
    trial.facts = d->facts;
    const char *tokenizer = json_string_value(json_member(d->train, "tokenizer"));
    if (json_member(d->train, "data") && !json_member(d->train, "init") &&
        tokenizer_in_folder(trial.folder) && (!tokenizer || strcmp(tokenizer, "sentencepiece") == 0))
        d->tokenizer = trial.folder;
    if (!d->measure_given) d->measure = measure_by_facts(d->measure, &d->facts);
    EACH (arm, d->arms)
        if (arm_vit_kind(d, arm) == VIT_GROUP && (d->facts.fields || d->facts.image.depth > 1))
            arm->inapplicable = "group-vit only classifies pictures";
    if (d->rates.count && !json_member(d->rehearsal->result, "val_loss"))
        return FAIL_USAGE(error, "%s: a choice of rates needs validation data; raise --val-fraction",
                          d->name);
    if (d->facts.fields && !find_test_split(study, d, &trial, runner, error)) return false;
    choose_test_data(d, arena);
    if (!domain_check_test_data(d, error) || !domain_choose_points(d, arena, error))
        return FAIL_AT(error, "%s", d->name);
    return fix_budget(study, d, runner, error) && check_arms(study, d, &trial, runner, error);
}

bool study_plan(Study *study, const Runner *runner, Error *error) {
    if (!runner->read_only && !study_check_inputs(study, error)) return false;
    EACH (d, study->domains)
        if (!plan_domain(study, d, runner, error)) return false;
    study->afresh = false;
    return runner->read_only || study_save_inputs(study, error);
}
