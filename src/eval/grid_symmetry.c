// Runs a vision transformer on inputs and on their moved copies, and compares what it says.
#include "eval/grid_symmetry.h"

#include <math.h>
#include <string.h>

// Sums over the predicted channels of the cells that count.
typedef struct {
    double cells, errors, squares, sums[MAX_FIELD_CHANNELS];
} Misfit;

// With `units`, as that model normalises its inputs, so that no offset or large unit hides a difference.
static void add_misfit(Misfit *m, const float *got, const float *wanted, Canvas canvas, bool central,
                       const VitConfig *units) {
    const Channels *channels = canvas.channels;
    for (int64_t cell = 0; cell < image_pixel_count(canvas.shape); cell++) {
        if (central && !in_central_ball(canvas.shape, cell)) continue;
        m->cells++;
        for (const Quantity *q = channels->quantities; q < channels->quantities + channels->count; q++)
            for (int64_t c = q->first; c < q->first + q->width && !q->input_only; c++) {
                double value = wanted[cell * channels->width + c],
                       error = got[cell * channels->width + c] - value;
                if (units) {
                    value = (value - units->mean[c]) / units->deviation[c];
                    error /= units->deviation[c];
                }
                m->errors += error * error;
                m->squares += value * value;
                m->sums[c] += value;
            }
    }
}

// A model with its outputs for the samples as they are.
typedef struct {
    Predictor predictor;
    const Samples *samples;
    float *unmoved, *inputs, *moved; // the last two are for each move
} Probe;

static bool probe_open(Probe *p, Arena *arena, Vit *vit, const Samples *samples, Error *error) {
    if (!predictor_open(&p->predictor, arena, vit, samples->count, error)) return false;
    p->samples = samples;
    p->inputs = NEW(arena, float, samples->count * p->predictor.inputs);
    p->unmoved = NEW(arena, float, samples->count * p->predictor.outputs);
    p->moved = NEW(arena, float, samples->count * p->predictor.outputs);
    predict(&p->predictor, p->unmoved, samples->values, samples->count);
    return true;
}

static TurnScore score_logits(const Probe *p) {
    const Samples *s = p->samples;
    int64_t classes = p->predictor.outputs, correct = 0;
    for (int64_t i = 0; s->labels && i < s->count; i++) {
        const float *logits = p->moved + i * classes;
        int64_t best = 0;
        for (int64_t c = 1; c < classes; c++)
            if (logits[c] > logits[best]) best = c;
        correct += best == s->labels[i];
    }
    return (TurnScore){logit_defect(p->unmoved, p->moved, s->count * classes), NAN,
                       s->labels ? (double)correct / (double)s->count : NAN, NAN};
}

static TurnScore score_fields(const Probe *p, Turn turn, bool central) {
    const Samples *s = p->samples;
    const Canvas canvas = vit_canvas(p->predictor.vit);
    Misfit own = {0}, task = {0};
    for (int64_t at = 0; at < s->count * p->predictor.outputs; at += p->predictor.outputs) {
        turn_values(p->inputs, p->unmoved + at, canvas, turn);
        add_misfit(&own, p->moved + at, p->inputs, canvas, central, &p->predictor.vit->config);
        if (!s->next) continue;
        turn_values(p->inputs, s->next + at, canvas, turn);
        add_misfit(&task, p->moved + at, p->inputs, canvas, central, NULL);
    }
    double spread = own.squares;
    for (int64_t c = 0; c < canvas.shape.channels; c++) spread -= own.sums[c] * own.sums[c] / own.cells;
    return (TurnScore){isfinite(own.errors) ? sqrt(own.errors / (own.squares + 1e-60)) : INFINITY,
                       spread > 1e-10 * own.squares ? 1 - own.errors / spread : NAN, NAN,
                       s->next ? task.errors / task.cells / (double)canvas.channels->predicted : NAN};
}

// Of the outputs in p->moved, against the unmoved ones turned.
static TurnScore score(const Probe *p, Turn turn, bool central) {
    return predicts_fields(&p->predictor.vit->config) ? score_fields(p, turn, central) : score_logits(p);
}

static TurnScore score_turn(const Probe *p, Turn turn, bool central) {
    const Samples *s = p->samples;
    for (int64_t at = 0; at < s->count * p->predictor.inputs; at += p->predictor.inputs)
        turn_values(p->inputs + at, s->values + at, vit_canvas(p->predictor.vit), turn);
    predict(&p->predictor, p->moved, p->inputs, s->count);
    return score(p, turn, central);
}

bool score_turns(TurnScore *scores, Vit *vit, const Samples *samples, Turns turns, Error *error) {
    SCOPED_ARENA(scratch);
    Probe probe;
    if (!probe_open(&probe, &scratch, vit, samples, error)) return false;
    for (int64_t i = 0; i < turns.count; i++) scores[i] = score_turn(&probe, turns.turns[i], turns.central);
    return true;
}

// The patches trade places as the cells of a coarser picture would, and keep their own orientation.
static double place_defect(const Probe *p, Turn turn) {
    SCOPED_ARENA(scratch);
    const Vit *vit = p->predictor.vit;
    const Grid *grid = &vit->positions.grid;
    const Capacity capacity = vit_capacity(vit);
    const Canvas places = {
        .shape = {grid->side[0], grid->side[1], max64(1, grid->side[2]), capacity.features}};
    Batch *batch = p->predictor.session.batch;
    float *patches = batch->features + grid->class_token * capacity.features,
          *cut = NEW(&scratch, float, p->predictor.inputs);
    for (int64_t i = 0; i < p->samples->count; i++) {
        batch_clear(batch);
        vit_add_image(vit, batch);
        vit_cut_patches(vit, batch, 0, p->samples->values + i * p->predictor.inputs);
        turn_values(patches, memcpy(cut, patches, p->predictor.inputs * sizeof *cut), places, turn);
        graph_run(p->predictor.session.graph, batch);
        memcpy(p->moved + i * p->predictor.outputs, batch->logits, p->predictor.outputs * sizeof *cut);
    }
    return score_logits(p).defect;
}

// By one patch, and by three the other way. A graph keeps the positions that it was built with.
static bool measure_shifts(Defects *defects, Vit *vit, const Probe *probe, Error *error) {
    Grid *grid = &vit->positions.grid;
    for (int i = 0; i < 2 * grid->axes; i++) {
        SCOPED_ARENA(scratch);
        Predictor shifted;
        grid->shift[i / 2] = i % 2 ? -3 : 1;
        bool opened = predictor_open(&shifted, &scratch, vit, probe->samples->count, error);
        grid->shift[i / 2] = 0;
        if (!opened) return false;
        predict(&shifted, probe->moved, probe->samples->values, probe->samples->count);
        double defect = score(probe, grid_turn(grid->axes, 0), false).defect;
        defects->shift_along[i / 2] = fmax(defects->shift_along[i / 2], defect);
        defects->shift = fmax(defects->shift, defect);
    }
    return true;
}

bool image_symmetry(Defects *defects, Vit *vit, const float *values, int64_t count, Error *error) {
    SCOPED_ARENA(scratch);
    const Samples samples = {count, .values = values};
    const int axes = image_axes(vit->image);
    const bool plain = vit->config.kind == VIT_PLAIN; // the others have no coordinates to move
    Probe probe;
    *defects = NO_DEFECTS;
    if (!probe_open(&probe, &scratch, vit, &samples, error)) return false;
    for (int64_t i = 1; i < 2 * grid_rotations(axes); i++) {
        Turn turn = grid_turn(axes, i);
        if (!turn_keeps_shape(turn, vit->image)) continue;
        double *worst = turn_is_mirror(turn) ? &defects->mirror : &defects->rotation;
        *worst = fmax(*worst, score_turn(&probe, turn, false).defect);
        if (plain && !predicts_fields(&vit->config) && !turn_is_mirror(turn) && turn.m[2][2] == 1)
            defects->place_rotation = fmax(defects->place_rotation, place_defect(&probe, turn));
    }
    return !plain || measure_shifts(defects, vit, &probe, error);
}

void smooth_noise(float *values, const Vit *vit, Random random) {
    enum { WAVES = 8, MOST_CYCLES = 3 };
    const ImageShape shape = vit->image;
    const int64_t sides[] = {shape.width, shape.height, shape.depth};
    for (int64_t c = 0; c < shape.channels; c++) {
        double waves[WAVES][4]; // cycles along each axis, and a phase
        for (int i = 0; i < 4 * WAVES; i++)
            waves[i / 4][i % 4] = i % 4 == 3
                                      ? random_uniform(&random)
                                      : (double)(random_below(&random, 2 * MOST_CYCLES + 1) - MOST_CYCLES);
        for (int64_t cell = 0; cell < image_pixel_count(shape); cell++) {
            double p[3], sum = 0; // from -1/2 to 1/2
            for (int64_t i = 0, rest = cell; i < 3; rest /= sides[i++])
                p[i] = ((double)(rest % sides[i]) + 0.5) / (double)sides[i] - 0.5;
            for (int w = 0; w < WAVES; w++)
                sum += cos(2 * M_PI *
                           (waves[w][0] * p[0] + waves[w][1] * p[1] + waves[w][2] * p[2] + waves[w][3]));
            double value = vit->config.mean[c] + vit->config.deviation[c] * sum * sqrt(2.0 / WAVES),
                   inside = fmax(0, 1 - 4 * (p[0] * p[0] + p[1] * p[1] + p[2] * p[2]));
            values[cell * shape.channels + c] =
                (float)(predicts_fields(&vit->config) ? value : value * inside);
        }
    }
}
