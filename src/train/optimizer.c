// The optimisers' steps. Muon (Jordan et al. 2024) is scaled to the size of AdamW's updates, so one rate
// serves both.
#include "train/optimizer.h"

#include <math.h>

static int64_t lane_bytes(const Optimizer *o) {
    return 2 * (o->largest + o->side * o->side) * type_size(o->weights->backend->kernels->operand);
}

double optimizer_bytes(const Optimizer *o) {
    return (double)o->lanes * (double)lane_bytes(o) + 4 * (double)o->state_floats;
}

void optimizer_allocate(Optimizer *o, Arena *arena) {
    Backend *backend = o->weights->backend;
    o->state = mirror_new(backend, arena, 4 * o->state_floats, false);
    o->updates = NEW(arena, Update, o->pieces.count);
    o->scratch = DEVICE_NEW(backend, arena, char, (o->lanes * lane_bytes(o)));
}

typedef struct {
    const Optimizer *optimizer;
    const OptimizerStep *step;
    int64_t updates;
} Job;

static Update update_of(const Job *job, const Piece *piece) {
    const Weight *weight = piece->weight;
    const Optimizer *o = job->optimizer;
    const OptimizerConfig *c = &o->config;
    double rate = job->step->rate * (weight->spec.role == ROLE_OUTER && c->outer_rate ? c->outer_rate : 1),
           number = (double)job->step->number;
    Adam adam = {.beta1 = (float)c->beta1,
                 .beta2 = (float)c->beta2,
                 .epsilon = 1e-8f,
                 .correction1 = (float)(1 / (1 - pow(c->beta1, number))),
                 .correction2 = (float)(1 / (1 - pow(c->beta2, number)))};
    return (Update){
        matrix_rows(weight->resident, piece->row, piece->rows),
        .packed = piece_is_whole(piece) ? weight->packed : (Packed){0},
        .keep = weight->spec.role == ROLE_PLAIN ? 1 : (float)(1 - job->step->rate * c->weight_decay),
        .rate = (float)rate,
        .gradient = job->step->gradients + weight->offset + piece->row * weight->value.cols,
        .gradient_scale = (float)job->step->gradient_scale,
        .mean = (float *)o->state.device + piece->mean,
        .square = optimizer_uses_muon(o, weight) ? NULL : (float *)o->state.device + piece->square,
        .adam = adam};
}

// Five Newton-Schulz steps X = a X + (b A + c A A) X, with A = X X^T on the short side, bring all singular
// values near 1. X is kept as `size` times y, so that the scalars ride in the products. The result replaces
// y.
static void orthogonalise(const Worker *w, Matrix y, Matrix next, Matrix gram, Matrix series) {
    const double a = 3.4445, b = -4.7750, c = 2.0315;
    double size = 1;
    bool tall = y.rows > y.cols;
    for (int step = 0; step < 5; step++, size *= a) {
        w->kernels->matmul(w->team, &(Matmul){gram, y, y, tall, !tall, .scale = (float)(size * size)});
        w->kernels->matmul(w->team, &(Matmul){series, gram, gram, .base = gram, .scale = (float)(c / b)});
        w->kernels->matmul(w->team, &(Matmul){next, tall ? y : series, tall ? series : y, .base = y,
                                              .scale = (float)(b / a)});
        Matrix done = next;
        next = y;
        y = done;
    }
    w->kernels->gather(w->team, next, y, (Index){0},
                       (float)(size * 0.2 * sqrt((double)max64(y.rows, y.cols))));
}

static void muon(const Worker *w, void *context) {
    const Job *job = context;
    const Optimizer *o = job->optimizer;
    Type type = w->kernels->operand;
    char *first = o->scratch + w->lane * lane_bytes(o), *second = first + o->largest * type_size(type),
         *grams = second + o->largest * type_size(type);
    EACH (p, o->pieces) {
        const Weight *weight = p->weight;
        if (p->owner != ranks.rank || !optimizer_uses_muon(o, weight) || p->lane != w->lane) continue;
        Update update = update_of(job, p);
        int64_t cols = weight->value.cols, row = 0;
        update.direction = (Matrix){first, weight->value.rows, cols, cols, type, false};
        EACH_PART (part, weight) {
            Matrix y = matrix_rows(update.direction, row, part->rows);
            w->kernels->momentum(w->team, y, update.mean + row * cols, update.gradient + row * cols,
                                 update.gradient_scale, (float)o->config.momentum);
            int64_t side = min64(part->rows, cols);
            Matrix both = {grams, 2 * side, side, side, type, false};
            orthogonalise(w, y, (Matrix){second, y.rows, cols, cols, type, false}, matrix_rows(both, 0, side),
                          matrix_rows(both, side, side));
            row += part->rows;
        }
        w->kernels->update(w->team, &update, 1);
    }
}

static void adamw(const Worker *w, void *context) {
    const Job *job = context;
    w->kernels->update(w->team, job->optimizer->updates, job->updates);
}

void optimizer_step(Optimizer *o, const OptimizerStep *step) {
    Job job = {o, step, 0};
    EACH (p, o->pieces)
        if (p->owner == ranks.rank && !optimizer_uses_muon(o, p->weight))
            o->updates[job.updates++] = update_of(&job, p);
    if (o->largest) backend_run(o->weights->backend, o->lanes, muon, &job);
    backend_run(o->weights->backend, 1, adamw, &job);
}
