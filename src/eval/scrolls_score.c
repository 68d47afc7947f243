// Scores a task's predictions, and the guesses that ignore its inputs.
#include "eval/scrolls.h"
#include "eval/text_metrics.h"

#include <math.h>

static double rounded_percent(double share) { return round(share * 1e6) / 1e4; }

static ScrollsScore score_answers(const ScrollsSet *set, const Bytes *answers) {
    Metric metric = set->task->metric;
    double means[3] = {0};
    for (int64_t i = 0; i < set->examples.count; i++) {
        Texts references = set->examples.items[i].references;
        double best[3] = {0}, scores[3] = {0};
        for (int64_t r = 0; r < references.count; r++) {
            if (metric == METRIC_ROUGE)
                rouge(scores, answers[i], references.items[r]);
            else
                scores[0] = (metric == METRIC_F1 ? word_f1 : exact_match)(answers[i], references.items[r]);
            for (int m = 0; m < 3; m++) best[m] = fmax(best[m], scores[m]);
        }
        for (int m = 0; m < 3; m++) means[m] += best[m] / (double)set->examples.count;
    }
    return (ScrollsScore){
        rounded_percent(metric == METRIC_ROUGE ? cbrt(means[0] * means[1] * means[2]) : means[0]),
        {rounded_percent(means[0]), rounded_percent(means[1]), rounded_percent(means[2])}};
}

ScrollsScore scrolls_score(const ScrollsSet *set, bool ranked) {
    SCOPED_ARENA(scratch);
    Bytes *answers = NEW(&scratch, Bytes, set->examples.count);
    for (int64_t i = 0; i < set->examples.count; i++)
        answers[i] = ranked ? set->examples.items[i].ranked : set->examples.items[i].prediction;
    return score_answers(set, answers);
}

static Bytes commonest_reference(Arena *arena, const ScrollsSet *set) {
    json_t *counts = json_keep(arena, json_object());
    Bytes commonest = {0};
    for (int64_t i = 0, most = 0; i < set->examples.count; i++) {
        Texts references = set->examples.items[i].references;
        for (int64_t r = 0; r < references.count; r++) {
            const char *key = (const char *)normalize_answer(arena, references.items[r]).data;
            int64_t count = json_integer_value(json_object_get(counts, key)) + 1;
            json_object_set_new(counts, key, json_integer(count));
            if (count > most) {
                most = count;
                commonest = references.items[r];
            }
        }
    }
    return commonest;
}

// One option in four; the summary of another example; or else the commonest answer.
double scrolls_baseline(const char **kind, const ScrollsSet *set, uint64_t seed) {
    SCOPED_ARENA(scratch);
    int64_t count = set->examples.count;
    bool summaries = set->task->metric == METRIC_ROUGE, lettered = set->task->options == OPTIONS_LETTERED;
    *kind = summaries || lettered ? "chance" : "majority";
    if (lettered) return 25;
    if (summaries && count < 2) return NAN;
    Bytes *answers = NEW(&scratch, Bytes, count);
    Bytes commonest = summaries ? (Bytes){0} : commonest_reference(&scratch, set);
    Random random = random_named(seed, "baseline");
    for (int64_t i = 0; i < count; i++) {
        answers[i] = commonest;
        if (!summaries) continue;
        int64_t other = (i + 1 + random_below(&random, count - 1)) % count;
        answers[i] = set->examples.items[other].references.items[0];
    }
    return score_answers(set, answers).score;
}
