// The optimisers' steps. Muon (Jordan et al. 2024) is scaled to the size of AdamW's updates, so one rate
// serves both.
#include "train/optimizer.h"

#include <math.h>

static bool uses_muon(const Optimizer *o, const Weight *weight) {
    return o->config.kind == OPTIMIZER_MUON && weight->spec.role == ROLE_HIDDEN && !weight->spec.frozen;
}

// Each lane works on its own matrices, in its own cache. The next one goes to the lane with the least work.
Optimizer optimizer_plan(Arena *arena, Weights *weights, const OptimizerConfig *config) {
    Optimizer o = {*config, weights, .lanes = weights->backend->lanes,
                   .lane_of = NEW(arena, int, weights->list.count)};
    int64_t matrices = 0;
    for (int64_t i = 0; i < weights->list.count; i++) matrices += uses_muon(&o, weights->list.items[i]);
    while (o.lanes > 1 && (weights->backend->lanes % o.lanes ||
                           (weights->backend->discrete ? 1 : 4) * (int64_t)o.lanes > matrices))
        o.lanes--;
    int64_t *work = NEW(arena, int64_t, o.lanes);
    for (int64_t i = 0; i < weights->list.count; i++) {
        const Weight *weight = weights->list.items[i];
        if (!uses_muon(&o, weight)) continue;
        for (int lane = 0; lane < o.lanes; lane++)
            if (work[lane] < work[o.lane_of[i]]) o.lane_of[i] = lane;
        o.largest = max64(o.largest, round_up(weight->value.rows * weight->value.cols, 128));
        EACH_PART (part, weight) {
            int64_t side = min64(part->rows, weight->value.cols);
            work[o.lane_of[i]] += side * (2 * part->rows * weight->value.cols + side * side);
            o.side = max64(o.side, round_up(side, 8));
        }
    }
    return o;
}

static int64_t lane_bytes(const Optimizer *o) {
    return 2 * (o->largest + o->side * o->side) * type_size(o->weights->backend->kernels->operand);
}

double optimizer_bytes(const Optimizer *o) {
    double bytes = (double)o->lanes * (double)lane_bytes(o);
    for (int64_t i = 0; i < o->weights->list.count; i++) {
        const Weight *weight = o->weights->list.items[i];
        if (!weight->spec.frozen)
            bytes += (uses_muon(o, weight) && !o->weights->backend->discrete ? 4 : 8) *
                     (double)weight->value.rows * (double)weight->value.cols;
    }
    return bytes;
}

void optimizer_allocate(Optimizer *o, Arena *arena) {
    Backend *backend = o->weights->backend;
    o->means = mirror_new(backend, arena, 4 * o->weights->capacity, false);
    o->squares = mirror_new(backend, arena, 4 * o->weights->capacity, false);
    o->updates = NEW(arena, Update, o->weights->list.count);
    o->scratch = DEVICE_NEW(backend, arena, char, o->lanes *lane_bytes(o));
}

typedef struct {
    const Optimizer *optimizer;
    const OptimizerStep *step;
    int64_t updates;
} Job;

static Update update_of(const Job *job, const Weight *weight) {
    const Optimizer *o = job->optimizer;
    const OptimizerConfig *c = &o->config;
    double rate = job->step->rate, number = (double)job->step->number;
    Adam adam = {.beta1 = (float)c->beta1,
                 .beta2 = (float)c->beta2,
                 .epsilon = 1e-8f,
                 .correction1 = (float)(1 / (1 - pow(c->beta1, number))),
                 .correction2 = (float)(1 / (1 - pow(c->beta2, number)))};
    return (Update){weight->resident,
                    .packed = weight->packed,
                    .keep = weight->spec.role == ROLE_PLAIN ? 1 : (float)(1 - rate * c->weight_decay),
                    .rate = (float)rate,
                    .gradient = job->step->gradients + weight->offset,
                    .gradient_scale = (float)job->step->gradient_scale,
                    .mean = (float *)o->means.device + weight->offset,
                    .square = (float *)o->squares.device + weight->offset,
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
    for (int64_t i = 0; i < o->weights->list.count; i++) {
        const Weight *weight = o->weights->list.items[i];
        if (!uses_muon(o, weight) || o->lane_of[i] != w->lane) continue;
        Update update = update_of(job, weight);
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
    for (int64_t i = 0; i < o->weights->list.count; i++) {
        const Weight *weight = o->weights->list.items[i];
        if (!weight->spec.frozen && !uses_muon(o, weight))
            o->updates[job.updates++] = update_of(&job, weight);
    }
    if (o->largest) backend_run(o->weights->backend, o->lanes, muon, &job);
    backend_run(o->weights->backend, 1, adamw, &job);
}

typedef LIST(StoredTensor) Tensors;

static Tensors list_state(const Optimizer *o, Arena *arena) {
    Tensors state = {0};
    for (int64_t i = 0; i < o->weights->list.count; i++) {
        const Weight *weight = o->weights->list.items[i];
        Shape shape = {2, {weight->value.rows, weight->value.cols}};
        const char *name = weight->spec.parts[0].name;
        if (weight->up || weight->spec.adapter) // the model's file has only their sum
            PUSH(arena, state, (StoredTensor){name, STORED_F32, shape, .data = weight->value.data});
        if (weight->spec.frozen) continue;
        PUSH(arena, state,
             (StoredTensor){arena_format(arena, "mean.%s", name), STORED_F32, shape,
                            .data = (float *)o->means.host + weight->offset});
        if (!uses_muon(o, weight))
            PUSH(arena, state,
                 (StoredTensor){arena_format(arena, "square.%s", name), STORED_F32, shape,
                                .data = (float *)o->squares.host + weight->offset});
    }
    return state;
}

bool optimizer_save(const Optimizer *o, const char *path, const json_t *metadata, Error *error) {
    SCOPED_ARENA(scratch);
    mirror_download(o->weights->backend, o->means);
    mirror_download(o->weights->backend, o->squares);
    weights_fetch(o->weights);
    Tensors state = list_state(o, &scratch);
    return safetensors_write(path, state.items, state.count, metadata, error);
}

bool optimizer_load(Optimizer *o, const Safetensors *file, Error *error) {
    SCOPED_ARENA(scratch);
    Tensors state = list_state(o, &scratch);
    for (const StoredTensor *t = state.items; t < state.items + state.count; t++) {
        const StoredTensor *stored = safetensors_find(file, t->name);
        if (!stored) return FAIL(error, "the optimiser's state lacks %s", t->name);
        if (!safetensors_floats((float *)t->data, stored, t->shape, error)) return false;
    }
    mirror_upload(o->weights->backend, o->means, false);
    mirror_upload(o->weights->backend, o->squares, false);
    weights_pack(o->weights, true);
    return true;
}
