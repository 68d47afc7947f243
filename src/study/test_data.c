// Chooses a domain's test data, apart from what it trains on and from what chooses its rate.
#include "base/files.h"
#include "llm/pairs.h"
#include "study/internal.h"

#include <math.h>
#include <string.h>

#define SET_ASIDE 0.05 // of the data, to validate or to test on when nothing else serves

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
void domain_choose_test_data(Domain *d, Arena *arena) {
    json_t *data = json_member(d->train, "data"), *other = json_member(d->train, "val-data");
    double held = other ? 0 : option_number(d->facts.options, "val-fraction");
    bool sweep = d->rates.count, scrolls = d->measure == MEASURE_SCROLLS;
    bool test_split =
        d->measure == MEASURE_ACCURACY && !other && !held && json_member(d->rehearsal->result, "val_loss");
    bool chosen = json_member(d->eval, "data") || !data || d->measure == MEASURE_PASSKEY;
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
bool domain_find_test_split(Study *study, Domain *d, const Trial *rehearsal, const Runner *runner,
                            Error *error) {
    if (json_member(d->eval, "data") || (json_member(d->train, "val-data") && !d->rates.count)) return true;
    Child *probe = trial_probe_split(rehearsal, study, d);
    if (!study_require(runner, (Children){&probe, 1, 1}, error)) return false;
    const char *split = json_string_value(json_member(probe->result, "split"));
    if (split && strcmp(split, "validation") == 0 && d->rates.count && !json_member(d->train, "val-data"))
        return FAIL_USAGE(error,
                          "%s: the validation split would both choose the rate and test it; give --test-data",
                          d->name);
    if (split) json_object_set(d->eval, "data", json_member(d->train, "data"));
    return true;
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
