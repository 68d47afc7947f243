// Summarises each arm over its seeds, and weighs the differences between arms.
#include "study/internal.h"

#include <math.h>

Summary summary_in_range(const Arm *arm, Range range) {
    double values[MAX_SEEDS];
    EACH (trial, arm->trials) values[trial - arm->trials.items] = trial->score[range];
    return summarise(values, arm->trials.count);
}

Summary summary_at_point(const Arm *arm, int64_t point) {
    double values[MAX_SEEDS];
    EACH (trial, arm->trials) values[trial - arm->trials.items] = trial->values[point];
    return summarise(values, arm->trials.count);
}

Summary summary_of_seconds(const Arm *arm) {
    double values[MAX_SEEDS];
    EACH (trial, arm->trials) values[trial - arm->trials.items] = trial->seconds;
    return summarise(values, arm->trials.count);
}

int64_t arm_parameters(const Arm *arm) {
    int64_t count = 0;
    EACH (trial, arm->trials) count = max64(count, trial->facts.parameters);
    return count;
}

bool shares_training(const Domain *d, const Arm *arm) {
    for (const Arm *other = d->arms.items; other < arm && arm->trials.count; other++)
        if (other->trials.count && other->trials.items[0].training == arm->trials.items[0].training)
            return true;
    return false;
}

void domain_judge(Domain *d, Arena *arena, Range range) {
    double p[2 * MAX_ARMS];
    int64_t first = d->verdicts.count;
    EACH (pair, d->pairs) {
        double differences[MAX_SEEDS];
        int64_t count = 0;
        EACH (trial, d->arms.items[pair->arm].trials)
            EACH (other, d->arms.items[pair->against].trials)
                if (trial->seed == other->seed)
                    differences[count++] = trial->score[range] - other->score[range];
        Summary difference = summarise(differences, count);
        if (!difference.count) continue;
        bool identical = d->arms.items[pair->arm].trials.items[0].training ==
                         d->arms.items[pair->against].trials.items[0].training;
        for (int64_t i = 0; i < count; i++) identical &= !(fabs(differences[i]) > 0);
        p[d->verdicts.count - first] = identical ? NAN : difference.p;
        PUSH(arena, d->verdicts, (Verdict){*pair, range, difference, .identical = identical});
    }
    holm_correct(p, d->verdicts.count - first);
    for (int64_t i = first; i < d->verdicts.count; i++) {
        Verdict *v = &d->verdicts.items[i];
        v->difference.p = p[i - first];
        if (v->difference.p < 0.05) v->sign = (v->difference.mean < 0) == d->lower_is_better ? 1 : -1;
    }
}

const Verdict *verdict_of(const Domain *d, const Arm *arm, Range range) {
    EACH (v, d->verdicts)
        if (v->range == range && v->pair.arm == arm - d->arms.items && v->pair.against == d->baseline)
            return v;
    return NULL;
}
