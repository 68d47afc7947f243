// The evaluations of a study: where each domain is tested, and the commands that do it.
#include "study/study.h"

#include "base/fields.h"
#include "base/files.h"
#include "base/options_rows.h"
#include "llm/llm.h"
#include "llm/sources.h"
#include "nn/folder.h"
#include "train/run.h"
#include "vision/vit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define GRID_TESTS "sizes steps channels test-rotate"
#define READING_OPTIONS "threads raw-tokens skip-bad-images npy-layout channels"

static const struct {
    const char *points, *point; // the domain's option that lists them; the command's that takes one
    const char *size;           // the option that says how much is tested,
    int64_t usual;              // and its value here, if not the command's default
    const char *others;         // the options that only other measures take
} TESTS[] = {
    [MEASURE_ADDITION] = {"max-digits", "max-digits", "problems", 0,
                          "data lengths trials depths examples " GRID_TESTS},
    [MEASURE_PASSKEY] = {"lengths", "lengths", "trials", 0, "data max-digits problems examples " GRID_TESTS},
    [MEASURE_PERPLEXITY] = {"lengths", "lengths", "max-tokens", 250000,
                            "max-digits problems trials depths examples " GRID_TESTS},
    [MEASURE_SCROLLS] = {"lengths", "seq-len", "examples", 0,
                         "max-digits problems trials depths " GRID_TESTS},
    [MEASURE_ACCURACY] = {"sizes", "sizes", "examples", 0,
                          "max-digits lengths problems trials depths steps channels"},
    [MEASURE_ROLLOUT] = {NULL, NULL, "examples", 0, "max-digits lengths problems trials depths sizes"},
};

bool facts_read(Facts *facts, Arena *arena, const char *folder, Error *error) {
    SCOPED_ARENA(scratch);
    const json_t *record = run_record(arena, folder, error),
                 *config = record ? folder_config(&scratch, folder, error) : NULL;
    Backend *backend =
        config ? backend_open(&scratch, &(BackendConfig){.device = DEVICE_CPU, .threads = 1}, error) : NULL;
    if (!backend) return false;
    *facts = (Facts){json_member(record, "options"), json_string_value(json_member(record, "data_hash")),
                     .reach = MAX_LENGTH};
    if (json_member(config, "image_size")) {
        VitConfig c = {0};
        const Vit *vit =
            vit_config_read(&c, &scratch, folder, error) ? vit_new(&scratch, backend, &c, error) : NULL;
        if (!vit) return false;
        facts->parameters = vit->model.weights.count;
        facts->image = c.image;
        facts->patch = c.patch;
        facts->fields = predicts_fields(&c);
        facts->equivariant = c.kind != VIT_PLAIN;
        return true;
    }
    LlmFolder f = {0};
    const Llm *llm = llm_folder_open(&f, &scratch, folder, error)
                         ? llm_new(&scratch, backend, &f.config, f.tokenizer, error)
                         : NULL;
    if (!llm) return false;
    facts->parameters = llm->model.weights.count;
    facts->reach = positions_reach(&llm->positions);
    return true;
}

Measure measure_by_facts(Measure measure, const Facts *facts) {
    if (facts->patch) return facts->fields ? MEASURE_ROLLOUT : MEASURE_ACCURACY;
    return measure == MEASURE_PERPLEXITY && json_member(facts->options, "output-tokens") ? MEASURE_SCROLLS
                                                                                         : measure;
}

bool domain_check_test_data(const Domain *d, Error *error) {
    SCOPED_ARENA(scratch);
    const char *tested = option_text(&scratch, json_member(d->eval, "data"));
    return d->measure != MEASURE_SCROLLS || path_is_folder(tested) || path_has_ending(tested, ".zip") ||
           strcmp(tested, option_text(&scratch, json_member(d->train, "data"))) != 0 ||
           FAIL_USAGE(error,
                      "%s would be both trained and tested on; give the task's folder or zip, or --test-data",
                      tested);
}

static void add_point(Domain *d, Arena *arena, int64_t x, int64_t trained, const char *label) {
    label = label ? label : arena_format(arena, "%" PRId64, x);
    EACH (point, d->points)
        if (strcmp(point->label, label) == 0) return;
    bool within =
        d->measure == MEASURE_ADDITION || !d->points.count; // otherwise the first is the trained one
    Point point = {(double)x, label, x > trained ? BEYOND : within ? IN_RANGE : BELOW};
    int64_t place = d->points.count;
    PUSH(arena, d->points, point);
    for (; place && d->points.items[place - 1].x > point.x; place--)
        d->points.items[place] = d->points.items[place - 1];
    d->points.items[place] = point;
}

static bool choose_sizes(Domain *d, Arena *arena, Strings listed, Error *error) {
    ImageShape own = d->facts.image, size;
    int64_t patch = d->facts.patch, most = listed.count ? 2 : 4;
    EACH (arm, d->arms) // their windows and stages suit few sizes
        if (arm_vit_kind(d, arm) > VIT_PLAIN) most = 2;
    for (int64_t halves = 2; halves <= most; halves++) {
        size = own;
        size.width = own.width / patch * halves / 2 * patch;
        size.height = own.height / patch * halves / 2 * patch;
        if (own.depth > 1) size.depth = own.depth / patch * halves / 2 * patch;
        add_point(d, arena, size.width, own.width, image_size_text(arena, size));
    }
    EACH (text, listed) {
        if (!image_size_parse(&size, *text, own, error)) return false;
        add_point(d, arena, size.width, own.width, image_size_text(arena, size));
    }
    return true;
}

bool domain_choose_points(Domain *d, Arena *arena, Error *error) {
    if (d->measure == MEASURE_ROLLOUT) { // the later steps are added as their results are read
        add_point(d, arena, 1, 1, NULL);
        return d->facts.fields || FAIL_USAGE(error, "rollouts are for fields; choose another measure");
    }
    const char *key = TESTS[d->measure].points;
    Strings listed = json_member(d->eval, key)
                         ? split_words(arena, option_text(arena, json_member(d->eval, key)), ",")
                         : (Strings){0};
    if (listed.count > MAX_POINTS) return FAIL_USAGE(error, "%s may list %d at most", key, MAX_POINTS);
    json_object_del(d->eval, key);
    if (d->measure == MEASURE_ACCURACY)
        return d->facts.patch && !d->facts.fields
                   ? choose_sizes(d, arena, listed, error)
                   : FAIL_USAGE(error, "accuracy is for images; choose another measure");
    bool digits = d->measure == MEASURE_ADDITION;
    int64_t trained = json_integer_value(json_member(d->facts.options, digits ? "max-digits" : "seq-len")),
            x = 0;
    if (!trained) return FAIL_USAGE(error, "that measure does not suit what is trained; leave it out");
    const Option option = {key, .low = digits ? (double)trained : 2, .high = digits ? MAX_DIGITS : MAX_LENGTH,
                           .kind = OPTION_INTEGER};
    if (!digits) add_point(d, arena, trained, trained, NULL);
    EACH (text, listed) {
        if (!option_set(&x, arena, &option, *text, error)) return FAIL_AT(error, "to test");
        if (!digits) add_point(d, arena, x, trained, NULL);
    }
    for (int64_t i = 1; digits && i <= (x ? x : min64(MAX_DIGITS, 2 * trained)); i++)
        add_point(d, arena, i, trained, NULL);
    for (int64_t times = 2; !digits && !x && times <= 4; times *= 2)
        add_point(d, arena, times * trained, trained, NULL);
    return true;
}

static Child *add_test(Study *study, const Trial *trial, const char *label, const char *name,
                       const json_t *options) {
    Arena *arena = study->arena;
    const char *stem = arena_format(arena, "%s/%s-%s", trial->notes, name, options_digest(arena, options));
    const char *words[] = {"eval", name, trial->folder, "--out", stem, "--overwrite", NULL};
    if (choice_index("scrolls|rollout", name) < 0) words[3] = NULL;      // the others write nothing
    if (!study->afresh && strcmp(name, "scrolls") == 0) words[5] = NULL; // it continues
    Child *child = study_child(study, stem, words + (strcmp(name, "inspect") == 0), options);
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
