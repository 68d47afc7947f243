// Runs a model on inputs and on their moved copies, and compares the logits.
#include "eval/symmetry.h"

#include <math.h>
#include <string.h>

static double defect(const float *logits, const float *moved, int64_t count) {
    double change = 0, size = 1e-30;
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(logits[i] - moved[i])) return INFINITY;
        change = fmax(change, fabsf(logits[i] - moved[i]));
        size = fmax(size, fabsf(logits[i]));
    }
    return change / size;
}

// Half the trained length at most, so that a shift stays within what every encoding reaches.
int64_t text_symmetry_length(const Llm *llm) { return clamp64(llm->config.length / 2, 1, 128); }

bool text_symmetry(Defects *defects, Llm *llm, const int32_t *tokens, int64_t sequences, Error *error) {
    SCOPED_ARENA(scratch);
    int64_t length = text_symmetry_length(llm), vocab = llm->config.vocab_size,
            far = llm->config.length - length;
    Session session;
    if (!model_start(&session, &llm->model, &scratch, (Capacity){1, length, .logits = vocab}, error))
        return false;
    float *unmoved = NEW(&scratch, float, length *vocab);
    Batch *batch = session.batch;
    batch->length = llm->config.length;
    *defects = (Defects){.shift_along = {0, NAN, NAN}, .rotation = NAN, .place_rotation = NAN};
    for (int64_t i = 0; i < 3 * sequences; i++) {
        batch_clear(batch);
        batch_add_sequence(
            batch, (Sequence){length, .shift = (int64_t[]){0, min64(1, far), far}[i % 3], .causal = true});
        memcpy(batch->token, tokens + i / 3 * length, length * sizeof *tokens);
        for (int64_t row = 0; row < length; row++) batch_add_target(batch, row, 0);
        graph_run(session.graph, batch);
        if (i % 3 == 0) memcpy(unmoved, batch->logits, length * vocab * sizeof(float));
        defects->shift_along[0] = defects->shift =
            fmax(defects->shift, defect(unmoved, batch->logits, length * vocab));
    }
    return true;
}

// Turns each plane of an image by quarter turns, in square cells that keep their own orientation.
static void turn(float *out, const float *in, ImageShape shape, int quarters, int64_t cell) {
    int64_t across = shape.width / cell, down = shape.height / cell;
    for (int64_t pixel = 0; pixel < image_pixel_count(shape); pixel++) {
        int64_t x = pixel % shape.width, y = pixel / shape.width % shape.height, i = x / cell, j = y / cell;
        int64_t to_i = (int64_t[]){i, j, across - 1 - i, down - 1 - j}[quarters],
                to_j = (int64_t[]){j, across - 1 - i, down - 1 - j, i}[quarters];
        int64_t to = pixel + (to_i - i) * cell + (to_j - j) * cell * shape.width;
        memcpy(out + to * shape.channels, in + pixel * shape.channels, shape.channels * sizeof(float));
    }
}

typedef struct {
    Vit *vit;
    const float *values;
    int64_t count;
    float *unmoved; // logits, once there are some
    Arena *arena;
} Probe;

// Raises `worst` to the defect of this move, with the grid where the model now has it.
static bool try_move(double *worst, Probe *probe, int quarters, int64_t cell, Error *error) {
    SCOPED_ARENA(scratch);
    Vit *vit = probe->vit;
    Capacity capacity = vit_capacity(vit);
    capacity.sequences = probe->count;
    capacity.logits = vit->config.classes.count;
    Session session;
    if (!model_start(&session, &vit->model, &scratch, capacity, error)) return false;
    int64_t values = image_value_count(vit->image), logits = probe->count * capacity.logits;
    float *turned = NEW(&scratch, float, values);
    for (int64_t i = 0; i < probe->count; i++) {
        turn(turned, probe->values + i * values, vit->image, quarters, cell);
        vit_add_image(vit, session.batch);
        vit_cut_patches(vit, session.batch, i, turned);
    }
    graph_run(session.graph, session.batch);
    if (!probe->unmoved)
        probe->unmoved =
            memcpy(NEW(probe->arena, float, logits), session.batch->logits, logits * sizeof(float));
    *worst = fmax(*worst, defect(probe->unmoved, session.batch->logits, logits));
    return true;
}

bool image_symmetry(Defects *defects, Vit *vit, const float *values, int64_t count, Error *error) {
    SCOPED_ARENA(scratch);
    Probe probe = {vit, values, count, .arena = &scratch};
    Grid *grid = &vit->positions.grid;
    *defects = (Defects){.shift_along = {NAN, NAN, NAN}};
    bool ok = try_move(&defects->shift, &probe, 0, 1, error);
    for (int i = 0; ok && i < 2 * grid->axes; i++) { // by one patch, and by three the other way
        grid->shift[i / 2] = i % 2 ? -3 : 1;
        ok = try_move(&defects->shift_along[i / 2], &probe, 0, 1, error);
        grid->shift[i / 2] = 0;
        defects->shift = fmax(defects->shift, defects->shift_along[i / 2]);
    }
    for (int step = vit->image.width == vit->image.height ? 1 : 2, quarters = step; ok && quarters < 4;
         quarters += step)
        ok = try_move(&defects->rotation, &probe, quarters, 1, error) &&
             try_move(&defects->place_rotation, &probe, quarters, vit->config.patch, error);
    return ok;
}
