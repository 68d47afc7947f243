// Runs a batch of rollouts step by step, so that memory does not grow with their length or their number.
#include "eval/rollout.h"

#include "base/machine.h"

#include <math.h>
#include <string.h>

enum { BATCH_VALUES = 1 << 21, MOST_IN_A_BATCH = 64 };

typedef struct {
    const Trajectory *trajectory;
    int64_t frame;
    Turn turn;
} Start;

// Of one channel at one step. The truth is summed about its first value, so a constant has no variance at
// all.
typedef struct {
    double model, persistence; // squared errors
    double origin, sum, squares, count;
} Sums;

static int64_t starts_in(const Trajectory *trajectory, int64_t steps) {
    return (trajectory->frames - 1) / steps;
}

static int64_t all_starts(const Rollout *r) {
    int64_t count = 0;
    for (int64_t i = 0; i < r->list.count; i++) count += starts_in(&r->list.items[i], r->steps);
    return count;
}

int64_t rollout_count(const Rollout *r) { return r->most ? min64(r->most, all_starts(r)) : all_starts(r); }

// Walks through the starts in order, taking `count` of them evenly.
typedef struct {
    int64_t all, count, taken;
    int64_t trajectory, passed; // the starts before that trajectory
} Cursor;

static Start next_start(Cursor *c, const Rollout *r) {
    int64_t index = (int64_t)((__int128)c->taken++ * c->all / c->count);
    while (index >= c->passed + starts_in(&r->list.items[c->trajectory], r->steps))
        c->passed += starts_in(&r->list.items[c->trajectory++], r->steps);
    Random random = random_at(random_named(0, "rollout"), index);
    return (Start){
        &r->list.items[c->trajectory], (index - c->passed) * r->steps,
        turn_at_random(r->turned ? TURNING_QUARTER : TURNING_NONE, (int)r->data->channels.axes, &random)};
}

static void read_frame(float *out, float *spare, const Rollout *r, Start start, int64_t step) {
    trajectory_frame(r->turned ? spare : out, r->data, start.trajectory, start.frame + step);
    Canvas canvas = {trajectories_shape(r->data), &r->data->channels, r->data->periodic};
    if (r->turned) turn_values(out, spare, canvas, start.turn);
}

// Scores the predicted channels of `state`, and gives it the truth's other channels for the next step.
static void compare(Sums *sums, float *state, const float *first, const float *truth,
                    const Trajectories *data) {
    const Channels *channels = &data->channels;
    const int64_t width = channels->width, end = data->cells * width;
    for (const Quantity *q = channels->quantities; q < channels->quantities + channels->count; q++)
        for (int64_t c = q->first; c < q->first + q->width; c++) {
            Sums s = sums[c];
            if (!s.count) s.origin = truth[c];
            for (int64_t i = c; i < end; i += width) {
                if (q->input_only) state[i] = truth[i];
                double y = truth[i];
                s.model += (state[i] - y) * (state[i] - y);
                s.persistence += (first[i] - y) * (first[i] - y);
                s.sum += y - s.origin;
                s.squares += (y - s.origin) * (y - s.origin);
            }
            s.count += (double)data->cells;
            sums[c] = s;
        }
}

static FieldScore score_of(const Sums *sums, const Channels *channels, bool persistence) {
    FieldScore score = {0};
    double variance = 0;
    for (int64_t i = 0; i < channels->count; i++) {
        const Quantity *q = &channels->quantities[i];
        for (const Sums *s = sums + q->first; s < sums + q->first + q->width && !q->input_only; s++) {
            double mse = (persistence ? s->persistence : s->model) / s->count;
            score.quantity_mse[i] += mse / (double)q->width;
            score.mse += mse / (double)channels->predicted;
            variance += (s->squares - s->sum * s->sum / s->count) / s->count / (double)channels->predicted;
        }
    }
    score.r2 = variance > 0 ? 1 - score.mse / variance : NAN;
    return score;
}

bool rollout_run(StepScore *scores, Vit *vit, const Rollout *r, Error *error) {
    SCOPED_ARENA(arena);
    const Channels *channels = &r->data->channels;
    Cursor cursor = {.all = all_starts(r), .count = rollout_count(r)};
    const int64_t values = r->data->cells * channels->width,
                  batch = clamp64(BATCH_VALUES / values, 1, min64(cursor.count, MOST_IN_A_BATCH));
    Predictor predictor;
    if (!memory_check(sizeof(float) * (double)((2 * batch + 2) * values), "a rollout", "use a smaller grid",
                      error) ||
        !predictor_open(&predictor, &arena, vit, batch, error))
        return false;
    float *first = NEW(&arena, float, (batch * values)), *state = NEW(&arena, float, (batch * values));
    float *truth = NEW(&arena, float, values), *spare = NEW(&arena, float, values);
    Sums *sums = NEW(&arena, Sums, r->steps * channels->width);
    for (int64_t done = 0; done < cursor.count; done += batch) {
        Start starts[MOST_IN_A_BATCH];
        int64_t size = min64(batch, cursor.count - done);
        for (int64_t i = 0; i < size; i++)
            read_frame(first + i * values, spare, r, starts[i] = next_start(&cursor, r), 0);
        memcpy(state, first, size * values * sizeof *state);
        for (int64_t step = 1; step <= r->steps; step++) {
            predict(&predictor, state, state, size);
            for (int64_t i = 0; i < size; i++) {
                read_frame(truth, spare, r, starts[i], step);
                compare(sums + (step - 1) * channels->width, state + i * values, first + i * values, truth,
                        r->data);
                if (r->observe && done + i == 0) r->observe(r->context, step, truth, state);
            }
        }
    }
    for (int64_t i = 0; i < r->steps; i++, sums += channels->width)
        scores[i] = (StepScore){score_of(sums, channels, false), score_of(sums, channels, true)};
    return true;
}
