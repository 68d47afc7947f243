// The commands that test each trained model.
#include "base/fields.h"
#include "base/options_rows.h"
#include "llm/sources.h"
#include "study/internal.h"

#include <string.h>

#define GRID_TESTS "sizes steps channels test-rotate"
#define READING_OPTIONS "threads raw-tokens skip-bad-images npy-layout channels"

static const struct {
    const char *point;  // the command's option that takes one
    const char *size;   // the option that says how much is tested,
    int64_t usual;      // and its value here, if not the command's default
    const char *others; // the options that only other measures take
} TESTS[] = {
    [MEASURE_ADDITION] = {"max-digits", "problems", 0, "data lengths trials depths examples " GRID_TESTS},
    [MEASURE_PASSKEY] = {"lengths", "trials", 0, "data max-digits problems examples " GRID_TESTS},
    [MEASURE_PERPLEXITY] = {"lengths", "max-tokens", 250000,
                            "max-digits problems trials depths examples " GRID_TESTS},
    [MEASURE_SCROLLS] = {"seq-len", "examples", 0, "max-digits problems trials depths " GRID_TESTS},
    [MEASURE_ACCURACY] = {"sizes", "examples", 0, "max-digits lengths problems trials depths steps channels"},
    [MEASURE_ROLLOUT] = {NULL, "examples", 0, "max-digits lengths problems trials depths sizes"},
};

static Child *add_test(Study *study, const Trial *trial, const char *label, const char *name,
                       const json_t *options) {
    Arena *arena = study->arena;
    const char *stem = arena_format(arena, "%s/%s-%s", trial->notes, name, options_digest(arena, options));
    bool scrolls = strcmp(name, "scrolls") == 0, writes = scrolls || strcmp(name, "rollout") == 0;
    Strings words = {0};
    if (strcmp(name, "inspect") != 0) PUSH(arena, words, "eval");
    PUSH(arena, words, name);
    PUSH(arena, words, trial->folder);
    if (writes) {
        PUSH(arena, words, "--out");
        PUSH(arena, words, stem);
        if (!scrolls || study->afresh) PUSH(arena, words, "--overwrite"); // else it continues
    }
    PUSH(arena, words, NULL);
    Child *child = study_child(study, stem, words.items, options);
    if (!child->label) child->label = arena_format(arena, "%s, %s", label, name);
    child->bytes = trial->training->bytes;
    return child;
}

static json_t *only(Arena *arena, const json_t *options, const char *names) {
    json_t *chosen = json_keep(arena, json_object());
    Strings words = split_words(arena, names, " ");
    EACH (name, words)
        if (!json_is_false(json_member(options, *name)))
            json_object_set(chosen, *name, json_member(options, *name));
    return chosen;
}

Child *trial_probe_split(const Trial *trial, Study *study, const Domain *d) {
    json_t *options = only(study->arena, d->train, READING_OPTIONS " device data");
    json_object_update_new(options, json_pack("{si si}", "steps", 1, "examples", 1));
    return add_test(study, trial, d->name, "rollout", options);
}

void trial_add_tests(Trial *trial, Study *study, const Domain *d, const Arm *arm, bool briefly) {
    Arena *arena = study->arena;
    const char *name = choice_name(arena, MEASURE_NAMES, d->measure), *size = TESTS[d->measure].size,
               *label = arena_format(arena, "%s, %s", d->name, arm->name);
    bool grids = measures_grids(d->measure);
    json_t *options =
        only(arena, d->train,
             grids ? READING_OPTIONS " device precision test-rotate" : READING_OPTIONS " device precision");
    options = options_merge(arena, options_merge(arena, options, d->eval), arm->eval);
    Strings others = split_words(arena, TESTS[d->measure].others, " ");
    EACH (other, others) // the command line gives its options to every domain
        if (study->domains.count > 1) json_object_del(options, *other);
    if (TESTS[d->measure].usual && !json_member(options, size))
        json_object_set_new(options, size, json_integer(TESTS[d->measure].usual));
    if (briefly && (!json_member(options, size) || json_integer_value(json_member(options, size)) > 0))
        json_object_set_new(options, size, json_integer(1));
    trial->tests = (Children){0};
    bool digits = d->measure == MEASURE_ADDITION;
    int64_t reached = 0;
    EACH (point, d->points)
        reached += (digits ? addition_length((int64_t)point->x) : (int64_t)point->x) <= trial->facts.reach;
    for (int64_t i = digits ? max64(0, reached - 1) : 0; i < reached; i++) {
        if (TESTS[d->measure].point)
            json_object_set_new(options, TESTS[d->measure].point, json_string(d->points.items[i].label));
        PUSH(arena, trial->tests, add_test(study, trial, label, name, options));
    }
    if (briefly) return;
    bool on_data = grids || d->measure == MEASURE_PERPLEXITY;
    if (!trial->facts.equivariant)
        trial->inspection =
            add_test(study, trial, label, "inspect",
                     only(arena, options, on_data ? READING_OPTIONS " data from to" : "threads"));
    options =
        only(arena, options, grids ? READING_OPTIONS " device data from to examples" : "threads device");
    trial->symmetry = add_test(study, trial, label, "symmetry", options);
}

bool study_evaluate(Study *study, const Runner *runner, Error *error) {
    Children children = {0};
    EACH (d, study->domains)
        EACH (arm, d->arms)
            EACH (trial, arm->trials) {
                if (trial->training->state != CHILD_DONE) continue;
                if (!facts_read(&trial->facts, study->arena, trial->folder, error)) return false;
                trial_add_tests(trial, study, d, arm, false);
                EACH (test, trial->tests) PUSH(study->arena, children, *test);
                PUSH(study->arena, children, trial->symmetry);
                if (trial->inspection) PUSH(study->arena, children, trial->inspection);
            }
    return study_run(runner, children, error);
}
