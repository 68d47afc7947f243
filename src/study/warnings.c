// What a reader should know before trusting a domain's results.
#include "study/internal.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void warn_of_rates(Study *study, const Domain *d) {
    const char *names = "";
    EACH (arm, d->arms)
        if (d->rates.count > 2 && arm->trials.count &&
            (arm->rate == d->rates.items[0] || arm->rate == d->rates.items[d->rates.count - 1]))
            names = arena_format(study->arena, "%s%s%s", names, *names ? ", " : "", arm->name);
    if (*names)
        WARN(study, "%s: the best rate lies at an end of the sweep for %s; try a wider one", d->name, names);
}

static void warn_of_faults(Study *study, const Domain *d, const Arm *arm) {
    const Child *first = NULL;
    int64_t count = 0;
    EACH (t, arm->trials) {
        const Child *faulty = t->training->fault ? t->training : NULL;
        EACH (test, t->tests)
            if (!faulty && (*test)->fault) faulty = *test;
        count += faulty != NULL;
        if (!first) first = faulty;
    }
    if (first)
        WARN(study, "%s: %s %s in %" PRId64 " of %" PRId64 " seeds, which its means leave out: %s", d->name,
             arm->name, first->state == CHILD_DIVERGED ? "diverged" : "failed", count, arm->trials.count,
             first->fault);
}

static void warn_of_short_text(Study *study, const Domain *d) {
    EACH (arm, d->arms)
        EACH (t, arm->trials)
            EACH (test, t->tests) {
                const json_t *row = json_array_get(json_member((*test)->result, "lengths"), 0);
                double targets = json_number_value(json_member(row, "targets")),
                       length = json_number_value(json_member(row, "length"));
                if (!json_member(row, "targets") || targets >= length) continue;
                WARN(study,
                     "%s: the test has only %.0f tokens, so it does not reach %.0f; give more "
                     "with --test-data",
                     d->name, targets, length);
                return;
            }
}

static void warn_of_overflow(Study *study, const Domain *d, const Arm *arm) {
    int64_t count = 0;
    EACH (t, arm->trials)
        EACH (test, t->tests)
            count += json_member((*test)->result, "by_step") && !json_member((*test)->result, "mse");
    if (count)
        WARN(study,
             "%s: the rollouts of %s overflowed in %" PRId64 " of %" PRId64
             " seeds, which its means leave out",
             d->name, arm->name, count, arm->trials.count);
}

static void warn_of_size(Study *study, const Domain *d, const Arm *arm) {
    const Arm *baseline = &d->arms.items[d->baseline];
    double ratio = (double)arm_parameters(arm) / (double)arm_parameters(baseline);
    if (arm_is_unlike_baseline(d, arm) && isnormal(ratio) && fabs(ratio - 1) > 0.1)
        WARN(study, "%s: %s has %.2f times the parameters of %s", d->name, arm->name, ratio, baseline->name);
}

void domain_add_warnings(Study *study, const Domain *d) {
    const char *data = NULL;
    bool changed = false;
    warn_of_rates(study, d);
    warn_of_short_text(study, d);
    EACH (arm, d->arms) {
        warn_of_faults(study, d, arm);
        warn_of_overflow(study, d, arm);
        warn_of_size(study, d, arm);
        EACH (t, arm->trials) {
            changed |= data && t->facts.data_hash && strcmp(data, t->facts.data_hash) != 0;
            if (!data) data = t->facts.data_hash;
        }
    }
    if (changed) WARN(study, "%s: the runs did not all have the same data and tokenizer", d->name);
}
