// Reads what the runs and their tests left behind.
#include "study/internal.h"

#include "base/files.h"

#include <math.h>
#include <string.h>

enum { CURVE_POINTS = 100, MOST_VALIDATIONS = 1000 };

static double number(const json_t *object, const char *key) {
    return json_is_number(json_member(object, key)) ? json_number_value(json_member(object, key)) : NAN;
}

static void add_to_curve(Curve *curve, Arena *arena, int64_t step, double value) {
    PUSH(arena, curve->x, (double)step);
    PUSH(arena, curve->y, value);
}

// The training loss is averaged over equal stretches of steps. The time is the median step's on the run's own
// cores, which other programs hardly change. A run that was trained apart has as many as it ever kept busy.
static bool read_metrics(Trial *t, Arena *arena, Error *error) {
    SCOPED_ARENA(scratch);
    Bytes file;
    if (!file_map(&file, &scratch, path_join(&scratch, t->folder, "metrics.jsonl"), error)) return false;
    int64_t steps = json_integer_value(json_member(t->facts.options, "steps")),
            stretch = max64(1, ceil_div(steps, CURVE_POINTS)), next_validation = 0;
    double sum = 0, count = 0, busy = 1;
    Reals times = {0};
    for (const uint8_t *at = file.data, *end; (end = memchr(at, '\n', file.data + file.size - at));
         at = end + 1) {
        json_t *line = json_loadb((const char *)at, end - at, 0, NULL);
        int64_t step = json_integer_value(json_member(line, "step"));
        double loss = number(line, "loss"), validation = number(line, "val_loss"),
               core_seconds = number(line, "core_seconds"), seconds = number(line, "seconds");
        json_decref(line);
        if (!isnan(validation) && (step >= next_validation || step == steps)) {
            add_to_curve(&t->validation, arena, step, validation);
            next_validation = step + steps / MOST_VALIDATIONS;
        }
        if (isnan(loss)) continue;
        if (isnan(core_seconds)) core_seconds = seconds * (double)max64(1, t->training->threads); // on a GPU
        PUSH(&scratch, times, core_seconds);
        busy = fmax(busy, round(core_seconds / seconds));
        sum += loss;
        count++;
        if (step % stretch && step != steps) continue;
        add_to_curve(&t->loss, arena, step, sum / count);
        sum = count = 0;
    }
    if (!times.count) return true;
    sort_values(times.items, times.count);
    double threads = t->training->threads ? (double)t->training->threads : busy;
    t->seconds = times.items[times.count / 2] * (double)times.count / threads;
    return true;
}

// A point is the mean of the cells whose longer operand has that many digits.
static void read_addition(Trial *t, Domain *d, Arena *arena) {
    const json_t *grid = t->tests.count ? json_member(t->tests.items[0]->result, "grid") : NULL;
    int64_t n = d->points.count, reached = min64(n, (int64_t)json_array_size(grid));
    t->grid = NEW(arena, double, (n * n));
    for (int64_t i = d->grid_rows.count; i < n; i++) PUSH(arena, d->grid_rows, d->points.items[i].label);
    for (int64_t i = 0; i < reached; i++) t->values[i] = 0;
    for (int64_t a = 0; a < n; a++)
        for (int64_t b = 0; b < n; b++) {
            int64_t longer = max64(a, b);
            t->grid[a * n + b] =
                longer < reached ? 100 * json_number_value(json_array_get(json_array_get(grid, a), b)) : NAN;
            t->values[longer] += t->grid[a * n + b] / (double)(2 * longer + 1);
        }
}

static void read_depths(Trial *t, Domain *d, Arena *arena, const json_t *result, int64_t point) {
    const json_t *depths = json_member(result, "depths"),
                 *shares = json_member(json_array_get(json_member(result, "lengths"), 0), "by_depth");
    for (size_t i = 0, fresh = !d->grid_rows.count; fresh && i < json_array_size(depths); i++)
        PUSH(arena, d->grid_rows, option_text(arena, json_array_get(depths, i)));
    int64_t rows = d->grid_rows.count;
    if (!t->grid) {
        t->grid = NEW(arena, double, (d->points.count * rows));
        for (int64_t i = 0; i < d->points.count * rows; i++) t->grid[i] = NAN;
    }
    for (int64_t i = 0; i < rows && (int64_t)json_array_size(shares) == rows; i++)
        t->grid[point * rows + i] = 100 * json_number_value(json_array_get(shares, i));
}

static double read_point(Trial *t, Domain *d, Arena *arena, int64_t point) {
    const json_t *result = t->tests.items[point]->result,
                 *first = json_array_get(json_member(result, "lengths"), 0);
    if (!result) return NAN;
    switch (d->measure) {
    case MEASURE_PERPLEXITY:
        if (json_member(first, "bits_per_byte")) return number(first, "bits_per_byte");
        d->unit = "nats per token";
        return number(first, "loss");
    case MEASURE_PASSKEY: read_depths(t, d, arena, result, point); return 100 * number(first, "accuracy");
    case MEASURE_SCROLLS: return number(result, "score");
    default: return 100 * number(result, "accuracy");
    }
}

// The first result says how many steps there are.
static void add_steps(Domain *d, Arena *arena) {
    EACH (arm, d->arms)
        EACH (t, arm->trials) {
            const json_t *steps = t->tests.count ? json_member(t->tests.items[0]->result, "by_step") : NULL;
            for (size_t i = 0; i < json_array_size(steps); i++) {
                if (i)
                    PUSH(arena, d->points, (Point){(double)i + 1, arena_format(arena, "%zu", i + 1), BEYOND});
                PUSH(arena, d->persistence, number(json_array_get(steps, i), "persistence_mse"));
            }
            if (steps) return;
        }
}

static void read_angles(Trial *t, Arena *arena) {
    const json_t *angles = t->symmetry ? json_member(t->symmetry->result, "angles") : NULL;
    for (size_t i = 0; i < json_array_size(angles); i++) {
        const json_t *angle = json_array_get(angles, i);
        double value = t->facts.fields ? number(angle, "mse") : 100 * (1 - number(angle, "accuracy"));
        if (!isnan(value)) add_to_curve(&t->by_angle, arena, llround(number(angle, "degrees")), value);
    }
}

// A range has a score only if all its points do. In addition, each pair of lengths counts alike.
double mean_in_range(const Domain *d, const double *values, Range range) {
    double sum = 0, weights = 0;
    EACH (point, d->points) {
        double weight = d->measure == MEASURE_ADDITION ? 2 * point->x - 1 : 1;
        if (point->range != range) continue;
        sum += weight * values[point - d->points.items];
        weights += weight;
    }
    return weights ? sum / weights : NAN;
}

static bool read_trial(Trial *t, Domain *d, Arena *arena, Error *error) {
    t->values = NEW(arena, double, d->points.count);
    for (int64_t i = 0; i < d->points.count; i++) t->values[i] = NAN;
    t->seconds = NAN;
    if (t->training->state == CHILD_DONE && !read_metrics(t, arena, error)) return false;
    if (d->measure == MEASURE_ADDITION)
        read_addition(t, d, arena);
    else if (d->measure == MEASURE_ROLLOUT)
        for (int64_t i = 0; t->tests.count && i < d->points.count; i++)
            t->values[i] =
                number(json_array_get(json_member(t->tests.items[0]->result, "by_step"), i), "mse");
    else
        for (int64_t i = 0; i < t->tests.count; i++) t->values[i] = read_point(t, d, arena, i);
    read_angles(t, arena);
    for (Range range = IN_RANGE; range < RANGES; range++)
        t->score[range] = mean_in_range(d, t->values, range);
    return true;
}

bool study_collect(Study *study, Error *error) {
    EACH (d, study->domains) {
        d->unit =
            (const char *[]){[MEASURE_ADDITION] = "exact match, %",  [MEASURE_PASSKEY] = "exact match, %",
                             [MEASURE_PERPLEXITY] = "bits per byte", [MEASURE_SCROLLS] = "SCROLLS score",
                             [MEASURE_ACCURACY] = "accuracy, %",     [MEASURE_ROLLOUT] = "MSE"}[d->measure];
        d->lower_is_better = d->measure == MEASURE_PERPLEXITY || d->measure == MEASURE_ROLLOUT;
        if (d->measure == MEASURE_ROLLOUT) add_steps(d, study->arena);
        EACH (arm, d->arms)
            EACH (trial, arm->trials)
                if (!read_trial(trial, d, study->arena, error)) return false;
        domain_judge(d, study->arena, IN_RANGE);
        domain_judge(d, study->arena, BEYOND);
        domain_add_warnings(study, d);
    }
    return true;
}
