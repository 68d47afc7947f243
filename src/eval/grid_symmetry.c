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
} Subject;

static bool subject_open(Subject *subject, Arena *arena, Vit *vit, const Samples *samples, Error *error) {
    if (!predictor_open(&subject->predictor, arena, vit, samples->count, error)) return false;
    subject->samples = samples;
    subject->inputs = NEW(arena, float, samples->count * subject->predictor.inputs);
    subject->unmoved = NEW(arena, float, samples->count * subject->predictor.outputs);
    subject->moved = NEW(arena, float, samples->count * subject->predictor.outputs);
    predict(&subject->predictor, subject->unmoved, samples->values, samples->count);
    return true;
}

static TurnScore score_logits(const Subject *subject) {
    const Samples *s = subject->samples;
    int64_t classes = subject->predictor.outputs, correct = 0;
    for (int64_t i = 0; s->labels && i < s->count; i++) {
        const float *logits = subject->moved + i * classes;
        int64_t best = 0;
        for (int64_t c = 1; c < classes; c++)
            if (logits[c] > logits[best]) best = c;
        correct += best == s->labels[i];
    }
    return (TurnScore){logit_defect(subject->unmoved, subject->moved, s->count * classes), NAN,
                       s->labels ? (double)correct / (double)s->count : NAN, NAN};
}

static TurnScore score_fields(const Subject *subject, Turn turn, bool central) {
    const Samples *s = subject->samples;
    const Canvas canvas = vit_canvas(subject->predictor.vit);
    Misfit own = {0}, task = {0};
    for (int64_t at = 0; at < s->count * subject->predictor.outputs; at += subject->predictor.outputs) {
        turn_values(subject->inputs, subject->unmoved + at, canvas, turn);
        add_misfit(&own, subject->moved + at, subject->inputs, canvas, central,
                   &subject->predictor.vit->config);
        if (!s->next) continue;
        turn_values(subject->inputs, s->next + at, canvas, turn);
        add_misfit(&task, subject->moved + at, subject->inputs, canvas, central, NULL);
    }
    double spread = own.squares;
    for (int64_t c = 0; c < canvas.shape.channels; c++) spread -= own.sums[c] * own.sums[c] / own.cells;
    return (TurnScore){isfinite(own.errors) ? sqrt(own.errors / (own.squares + 1e-60)) : INFINITY,
                       spread > 1e-10 * own.squares ? 1 - own.errors / spread : NAN, NAN,
                       s->next ? task.errors / task.cells / (double)canvas.channels->predicted : NAN};
}

// Of the outputs in subject->moved, against the unmoved ones turned.
static TurnScore score(const Subject *subject, Turn turn, bool central) {
    return predicts_fields(&subject->predictor.vit->config) ? score_fields(subject, turn, central)
                                                            : score_logits(subject);
}

static TurnScore score_turn(const Subject *subject, Turn turn, bool central) {
    const Samples *s = subject->samples;
    for (int64_t at = 0; at < s->count * subject->predictor.inputs; at += subject->predictor.inputs)
        turn_values(subject->inputs + at, s->values + at, vit_canvas(subject->predictor.vit), turn);
    predict(&subject->predictor, subject->moved, subject->inputs, s->count);
    return score(subject, turn, central);
}

bool score_turns(TurnScore *scores, Vit *vit, const Samples *samples, Turns turns, Error *error) {
    SCOPED_ARENA(scratch);
    Subject subject;
    if (!subject_open(&subject, &scratch, vit, samples, error)) return false;
    for (int64_t i = 0; i < turns.count; i++) scores[i] = score_turn(&subject, turns.turns[i], turns.central);
    return true;
}

// The patches trade places as the cells of a coarser picture would, and keep their own orientation.
static double place_defect(const Subject *subject, Turn turn) {
    SCOPED_ARENA(scratch);
    const Vit *vit = subject->predictor.vit;
    const Grid *grid = &vit->positions.grid;
    const Capacity capacity = vit_capacity(vit);
    const Canvas places = {
        .shape = {grid->side[0], grid->side[1], max64(1, grid->side[2]), capacity.features}};
    Batch *batch = subject->predictor.session.batch;
    float *patches = batch->features + grid->class_token * capacity.features,
          *cut = NEW(&scratch, float, subject->predictor.inputs);
    for (int64_t i = 0; i < subject->samples->count; i++) {
        batch_clear(batch);
        vit_add_image(vit, batch);
        vit_cut_patches(vit, batch, 0, subject->samples->values + i * subject->predictor.inputs);
        turn_values(patches, memcpy(cut, patches, subject->predictor.inputs * sizeof *cut), places, turn);
        graph_run(subject->predictor.session.graph, batch);
        memcpy(subject->moved + i * subject->predictor.outputs, batch->logits,
               subject->predictor.outputs * sizeof *cut);
    }
    return score_logits(subject).defect;
}

// By one patch, and by three the other way. A graph keeps the positions that it was built with.
static bool measure_shifts(Defects *defects, Vit *vit, const Subject *subject, Error *error) {
    Grid *grid = &vit->positions.grid;
    for (int i = 0; i < 2 * grid->axes; i++) {
        SCOPED_ARENA(scratch);
        Predictor shifted;
        int axis = i / 2;
        grid->shift[axis] = i % 2 ? -3 : 1;
        bool opened = predictor_open(&shifted, &scratch, vit, subject->samples->count, error);
        grid->shift[axis] = 0;
        if (!opened) return false;
        predict(&shifted, subject->moved, subject->samples->values, subject->samples->count);
        double defect = score(subject, grid_turn(grid->axes, 0), false).defect;
        defects->shift_along[axis] = fmax(defects->shift_along[axis], defect);
        defects->shift = fmax(defects->shift, defect);
    }
    return true;
}

bool image_symmetry(Defects *defects, Vit *vit, const float *values, int64_t count, Error *error) {
    SCOPED_ARENA(scratch);
    const Samples samples = {count, .values = values};
    const int axes = image_axes(vit->image);
    const bool plain = vit->config.kind == VIT_PLAIN; // the others have no coordinates to move
    Subject subject;
    *defects = NO_DEFECTS;
    if (!subject_open(&subject, &scratch, vit, &samples, error)) return false;
    for (int64_t i = 1; i < 2 * grid_rotations(axes); i++) {
        Turn turn = grid_turn(axes, i);
        if (!turn_keeps_shape(turn, vit->image)) continue;
        double *worst = turn_is_mirror(turn) ? &defects->mirror : &defects->rotation;
        *worst = fmax(*worst, score_turn(&subject, turn, false).defect);
        if (plain && !predicts_fields(&vit->config) && !turn_is_mirror(turn) && turn.m[2][2] == 1)
            defects->place_rotation = fmax(defects->place_rotation, place_defect(&subject, turn));
    }
    return !plain || measure_shifts(defects, vit, &subject, error);
}

void smooth_noise(float *values, const Vit *vit, Random random) {
    enum { WAVES = 8, MOST_CYCLES = 3 };
    const ImageShape shape = vit->image;
    const int64_t sides[] = {shape.width, shape.height, shape.depth};
    for (int64_t c = 0; c < shape.channels; c++) {
        double waves[WAVES][4]; // cycles along each axis, and a phase
        for (int w = 0; w < WAVES; w++) {
            for (int axis = 0; axis < 3; axis++)
                waves[w][axis] = (double)(random_below(&random, 2 * MOST_CYCLES + 1) - MOST_CYCLES);
            waves[w][3] = random_uniform(&random);
        }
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
