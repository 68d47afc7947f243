// Reads, turns and cuts a batch's pairs of frames, on all threads.
#include "vision/transitions.h"

#include <math.h>

enum { STATISTICS_VALUES = 1 << 23 };

Transitions transitions_of(Arena *arena, const Trajectories *data, TrajectoryList list) {
    Transitions t = {data, list, .ends = NEW(arena, int64_t, list.count)};
    for (int64_t i = 0; i < list.count; i++) t.ends[i] = t.count += list.items[i].frames - 1;
    return t;
}

void transition_read(float *now, float *next, const Transitions *t, int64_t index) {
    int64_t low = 0;
    for (int64_t high = t->list.count - 1; low < high;) {
        int64_t middle = (low + high) / 2;
        if (t->ends[middle] > index)
            high = middle;
        else
            low = middle + 1;
    }
    int64_t frame = index - (low ? t->ends[low - 1] : 0);
    trajectory_frame(now, t->data, t->list.items + low, frame);
    trajectory_frame(next, t->data, t->list.items + low, frame + 1);
}

static int64_t frame_values(const Transitions *t) { return t->data->cells * t->data->channels.width; }

// Both frames, one after the other.
static void read_sample(float *pair, const Transitions *t, int64_t draw) {
    transition_read(pair, pair + frame_values(t), t,
                    random_permuted(random_named(0, "dataset sample"), draw, t->count));
}

uint64_t transitions_hash(uint64_t hash, const Transitions *t) {
    SCOPED_ARENA(scratch);
    float *frame = NEW(&scratch, float, frame_values(t));
    hash = hash_bytes(hash, t->ends, t->list.count * (int64_t)sizeof *t->ends);
    for (int64_t i = 0; i < t->list.count; i++)
        for (int64_t number = 0; number < t->list.items[i].frames; number++) {
            trajectory_frame(frame, t->data, t->list.items + i, number);
            hash = hash_bytes(hash, frame, frame_values(t) * (int64_t)sizeof *frame);
        }
    return hash;
}

// Sums over a quantity's channels. A scalar's are about its first value, lest a large offset cancel the
// variance.
typedef struct {
    double origin, sum, squares, changes;
} Moments;

static void add_moments(Moments *m, const Quantity *q, const float *pair, const Transitions *t) {
    const int64_t values = frame_values(t);
    for (int64_t cell = q->first; cell < values; cell += t->data->channels.width)
        for (int64_t at = cell; at < cell + q->width; at++) {
            double value = pair[at] - m->origin, change = (double)pair[values + at] - pair[at];
            *m = (Moments){m->origin, m->sum + value, m->squares + value * value,
                           m->changes + change * change};
        }
}

static const Quantity *first_unchanged(const Channels *channels, const Moments *moments) {
    for (int64_t i = 0; i < channels->count; i++)
        if (!channels->quantities[i].input_only && !moments[i].changes) return channels->quantities + i;
    return NULL;
}

// A scale must follow the data's units, so where there is no spread, the change or the value stands in.
static void set_scales(VitConfig *c, const Quantity *q, Moments m, double count) {
    double offset = q->type == CHANNEL_SCALAR ? m.sum / count : 0;
    float mean = (float)(m.origin + offset),
          deviation = (float)sqrt(fmax(m.squares / count - offset * offset, 0)),
          change = (float)sqrt(m.changes / count);
    if (!isnormal(deviation)) deviation = isnormal(change) ? change : isnormal(mean) ? fabsf(mean) : 1;
    for (int64_t channel = q->first; channel < q->first + q->width; channel++) {
        c->mean[channel] = mean;
        c->deviation[channel] = deviation;
        c->change[channel] = isnormal(change) ? change : deviation;
    }
}

bool transitions_statistics(VitConfig *c, const Transitions *t, Error *error) {
    SCOPED_ARENA(scratch);
    const Channels *channels = &t->data->channels;
    int64_t samples = 0, least = max64(8, STATISTICS_VALUES / frame_values(t));
    float *pair = NEW(&scratch, float, 2 * frame_values(t));
    Moments moments[MAX_QUANTITIES] = {0};
    for (; samples < t->count && (samples < least || first_unchanged(channels, moments)); samples++) {
        read_sample(pair, t, samples);
        for (int64_t i = 0; i < channels->count; i++) {
            const Quantity *q = channels->quantities + i;
            if (samples == 0 && q->type == CHANNEL_SCALAR) moments[i].origin = pair[q->first];
            add_moments(moments + i, q, pair, t);
        }
    }
    for (const Quantity *q = channels->quantities; q < channels->quantities + channels->count; q++)
        set_scales(c, q, moments[q - channels->quantities], (double)(samples * t->data->cells * q->width));
    const Quantity *still = first_unchanged(channels, moments);
    return !still || FAIL(error,
                          "the channel %s never changes from one frame to the next, so there is nothing to "
                          "predict; declare it in --channels as %s:%s:input, or check --npy-layout",
                          still->name, still->name, choice_name(&scratch, CHANNEL_TYPE_NAMES, still->type));
}

typedef struct {
    Source source;
    Forecasts forecasts;
    int lanes;
    float *scratch; // for each lane: two frames, and both turned
} ForecastSource;

// The target stays as it was, so the model learns to damp errors such as its own predictions will have.
static void add_noise(float *frame, const Forecasts *f, Random *random) {
    const Channels *channels = &f->vit->config.channels;
    for (const Quantity *q = channels->quantities; q < channels->quantities + channels->count; q++) {
        double deviation = f->noise * f->vit->config.change[q->first];
        for (int64_t cell = 0; cell < f->transitions.data->cells && !q->input_only; cell++)
            for (int64_t c = q->first; c < q->first + q->width; c++)
                frame[cell * channels->width + c] += (float)(deviation * random_normal(random));
    }
}

static void load_transitions(const ForecastSource *s, Batch *batch, const int64_t *numbers, int lane) {
    const Forecasts *f = &s->forecasts;
    int64_t values = frame_values(&f->transitions);
    float *read = s->scratch + values * 4 * lane, *pair = f->turned ? read + 2 * values : read;
    for (int64_t i = batch->sequences * lane / s->lanes; i < batch->sequences * (lane + 1) / s->lanes; i++) {
        transition_read(read, read + values, &f->transitions,
                        f->shuffled ? shuffled_example(f->seed, numbers[i], f->transitions.count)
                                    : numbers[i]);
        Random random = random_at(random_named(f->seed, "augment"), numbers[i]);
        Turn turn = turn_at_random(TURNING_QUARTER, image_axes(f->vit->image), &random);
        for (int64_t at = 0; f->turned && at < 2 * values; at += values)
            turn_values(pair + at, read + at, vit_canvas(f->vit), turn);
        if (f->noise) add_noise(pair, f, &random);
        vit_cut_patches(f->vit, batch, i, pair);
        vit_cut_change(f->vit, batch->truth + i * s->source.capacity.values, pair, pair + values);
    }
}

static bool fill(const Source *source, Batch *batch, const int64_t *numbers, int64_t count,
                 UNUSED Error *error) {
    const ForecastSource *s = (const ForecastSource *)source;
    for (int64_t i = 0; i < count; i++) vit_add_image(s->forecasts.vit, batch);
#pragma omp parallel for num_threads(s->lanes)
    for (int lane = 0; lane < s->lanes; lane++) load_transitions(s, batch, numbers, lane);
    return true;
}

// What an output of 1 stands for is the inverse of the output for a change of 1.
static const float *output_units(Arena *arena, const Vit *vit) {
    SCOPED_ARENA(scratch);
    int64_t values = image_value_count(vit->image), outputs = vit_capacity(vit).values;
    float *ones = NEW(&scratch, float, values), *units = NEW(arena, float, outputs);
    for (int64_t i = 0; i < values; i++) ones[i] = 1;
    vit_cut_change(vit, units, NEW(&scratch, float, values), ones);
    for (int64_t i = 0; i < outputs; i++) units[i] = 1 / units[i];
    return units;
}

Source *forecasts_source(Arena *arena, const Forecasts *f) {
    ForecastSource *s = NEW(arena, ForecastSource, 1);
    int lanes = f->vit->model.weights.backend->threads;
    *s = (ForecastSource){
        {vit_capacity(f->vit), f->transitions.count, .fill = fill, .units = output_units(arena, f->vit)},
        *f,
        lanes,
        NEW(arena, float, frame_values(&f->transitions) * 4 * lanes)};
    return &s->source;
}
