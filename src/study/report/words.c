// Results as text, the same in the terminal and in the report.
#include "study/families.h"
#include "study/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// "28" for "28x28".
static const char *brief(Arena *arena, const Point *point) {
    const char *side = arena_format(arena, "%.0f", point->x);
    return strcmp(point->label, arena_format(arena, "%sx%s", side, side)) == 0 ? side : point->label;
}

static const char *unit_of_points(const Domain *d, bool several) {
    switch (d->measure) {
    case MEASURE_ADDITION: return several ? "digits" : "digit";
    case MEASURE_ROLLOUT: return several ? "steps" : "step";
    case MEASURE_ACCURACY: return "px";
    default: return "tokens";
    }
}

const char *range_text(Arena *arena, const Domain *d, Range range) {
    const Point *first = NULL, *last = NULL;
    EACH (point, d->points)
        if (point->range == range) {
            if (!first) first = point;
            last = point;
        }
    if (!first) return NULL;
    const char *unit = unit_of_points(d, last->x > 1);
    if (first == last) return arena_format(arena, "%s %s", brief(arena, first), unit);
    return arena_format(arena, "%s–%s %s", brief(arena, first), brief(arena, last), unit);
}

const char *value_text(Arena *arena, const Domain *d, double value) {
    if (d->measure == MEASURE_ROLLOUT) return arena_format(arena, "%#.3g", value);
    return arena_format(arena, "%.*f", d->lower_is_better ? 3 : 1, value);
}

static const char *margin_text(Arena *arena, const Domain *d, Summary s) {
    return isnan(s.margin) ? "" : arena_format(arena, " ± %s", value_text(arena, d, s.margin));
}

const char *score_text(Arena *arena, const Domain *d, const Arm *arm, Range range) {
    Summary s = summary_in_range(arm, range);
    if (s.count) {
        const char *score =
            arena_format(arena, "%s%s", value_text(arena, d, s.mean), margin_text(arena, d, s));
        if (s.count == arm->trials.count) return score;
        return arena_format(arena, "%s (%" PRId64 " of %" PRId64 ")", score, s.count, arm->trials.count);
    }
    ChildState worst = arm->trials.count || arm->inapplicable ? CHILD_DONE : CHILD_WAITING;
    EACH (trial, arm->trials) {
        if (trial->training->state != CHILD_DONE) worst = trial->training->state;
        EACH (test, trial->tests)
            if ((*test)->state != CHILD_DONE) worst = (*test)->state;
    }
    return (const char *[]){[CHILD_WAITING] = "not finished",
                            [CHILD_DONE] = "not applicable",
                            [CHILD_DIVERGED] = "diverged",
                            [CHILD_FAILED] = "failed"}[worst];
}

const char *difference_text(Arena *arena, const Domain *d, const Verdict *v) {
    double mean = strtod(value_text(arena, d, v->difference.mean), NULL); // so that 0.0 has no sign
    const char *sign = mean < 0 ? "−" : mean > 0 ? "+" : "";
    return arena_format(arena, "%s%s%s", sign, value_text(arena, d, fabs(mean)),
                        margin_text(arena, d, v->difference));
}

const char *verdict_text(const Verdict *v) {
    if (v->identical) return "identical";
    if (v->difference.count < 2) return "one seed, no verdict";
    return v->sign > 0 ? "better" : v->sign < 0 ? "worse" : "no clear difference";
}

const char *p_text(Arena *arena, double p) {
    return isnan(p) ? "" : p < 0.001 ? "p < 0.001" : arena_format(arena, "p = %.*f", p < 0.1 ? 3 : 2, p);
}

const char *persistence_text(Arena *arena, const Domain *d) {
    if (!d->persistence.count) return NULL;
    const char *text = "Persistence, which keeps the first frame, has";
    for (Range range = IN_RANGE; range < RANGES && range_text(arena, d, range); range++)
        text = arena_format(arena, "%s%s %s at %s", text, range ? " and" : "",
                            value_text(arena, d, mean_in_range(d, d->persistence.items, range)),
                            range_text(arena, d, range));
    return text;
}

const char *angle_unit(const Domain *d) { return d->measure == MEASURE_ROLLOUT ? "MSE" : "error, %"; }

const char *arm_noun(const Study *study) {
    EACH (d, study->domains)
        EACH (arm, d->arms)
            if (!json_member(arm->train, "pos") || arm_vit_kind(d, arm) != arm_vit_kind(d, d->arms.items))
                return "model";
    return "encoding";
}
