// Checks a study and fixes its budgets, with a rehearsal and dry runs.
#include "study/internal.h"

#include "base/files.h"
#include "base/machine.h"
#include "base/ranks.h"
#include "tokenizer/tokenizer.h"
#include "vision/vit.h"

#include <math.h>
#include <string.h>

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
            if (!study_require(runner, (Children){&d->sizing, 1, 1}, error)) return false;
            tried = threads;
            threads = threads_of_a_run(study, runner, d->sizing->result);
        }
        static const char *const KEYS[] = {"steps", "batch-size", "lr", "dim", "layers", "heads"};
        int64_t keys =
            json_member(options, "init") ? 3 : COUNT(KEYS); // a model that is adapted has its sizes
        for (int64_t i = 0; d->sizing && i < keys; i++)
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
    if (!study_require(runner, (Children){(Child *[]){baseline, rehearsal->training}, 2, 2}, error) ||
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
    return study_require(runner, checks, error);
}

static bool plan_domain(Study *study, Domain *d, const Runner *runner, Error *error) {
    Arena *arena = study->arena;
    Trial trial = rehearse(study, d, &d->arms.items[d->baseline]);
    d->rehearsal = trial.training;
    if (!study_require(runner, (Children){&d->rehearsal, 1, 1}, error) ||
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
    if (d->facts.fields && !domain_find_test_split(study, d, &trial, runner, error)) return false;
    domain_choose_test_data(d, arena);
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
