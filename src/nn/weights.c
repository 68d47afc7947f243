// Declares, initialises and packs weights.
#include "nn/weights.h"

Weights weights_open(Arena *arena, Backend *backend) {
    return (Weights){arena, backend, .places = json_keep(arena, json_object())};
}

Weight *weights_declare(Weights *weights, const WeightSpec *spec) {
    const json_t *place = json_object_get(weights->places, spec->parts[0].name);
    if (place) return weights->list.items[json_integer_value(place)];
    Weight *weight = NEW(weights->arena, Weight, 1);
    *weight = (Weight){*spec, matrix_of(NULL, 0, spec->cols), .offset = weights->capacity};
    EACH_PART (part, weight) {
        weight->spec.parts[part - weight->spec.parts].name = arena_format(weights->arena, "%s", part->name);
        weight->value.rows += part->rows;
    }
    int64_t count = weight->value.rows * spec->cols;
    if (spec->cols == 1 && !spec->shape.rank) weight->value = matrix_of(NULL, 1, count);
    weights->count += count;
    weights->capacity += spec->frozen ? 0 : round_up(count, 16);
    if (spec->file_name) weight->spec.file_name = arena_format(weights->arena, "%s", spec->file_name);
    json_object_set_new(weights->places, spec->parts[0].name, json_integer(weights->list.count));
    PUSH(weights->arena, weights->list, weight);
    return weight;
}

static int64_t packed_bytes(const Weights *weights, const Weight *weight, bool transposed) {
    const Kernels *kernels = weights->backend->kernels;
    Matrix m = weight->value;
    if (transposed) return weight->wants_transposed ? kernels->packed_bytes(m.cols, m.rows) : 0;
    return weight->wants_plain ? kernels->packed_bytes(m.rows, m.cols) : 0;
}

double weights_bytes(const Weights *weights) {
    double bytes = 4 * (double)weights->count;
    for (int64_t i = 0; i < 2 * weights->list.count; i++)
        bytes += (double)packed_bytes(weights, weights->list.items[i / 2], i % 2);
    return bytes;
}

void weights_allocate(Weights *weights) {
    if (weights->list.items[0]->value.data) return;
    float *values = NEW(weights->arena, float, weights->count + 16 * weights->list.count);
    for (int64_t i = 0; i < weights->list.count; i++) {
        Matrix *value = &weights->list.items[i]->value;
        value->data = values;
        values += round_up(value->rows * value->cols, 16);
    }
}

typedef struct {
    const Weights *weights;
    uint64_t seed;
    bool only_optional;
} Initialisation;

static void draw(float *values, int64_t count, const WeightSpec *spec, Random random) {
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(spec->offset + (spec->deviation ? spec->deviation * random_normal(&random) : 0) +
                            (spec->span ? spec->span * random_uniform(&random) : 0));
}

static void initialise(const Worker *worker, void *context) {
    enum { SPAN = 4096 };
    const Initialisation *job = context;
    for (int64_t i = 0; i < job->weights->list.count; i++) {
        const Weight *weight = job->weights->list.items[i];
        if (job->only_optional && !weight->spec.optional) continue;
        float *values = weight->value.data;
        EACH_PART (part, weight) {
            int64_t count = part->rows * weight->spec.cols;
            Random stream = random_named(job->seed, part->name);
            for (int64_t span = worker->lane; span * SPAN < count; span += job->weights->backend->threads)
                draw(values + span * SPAN, min64(SPAN, count - span * SPAN), &weight->spec,
                     random_at(stream, span));
            values += count;
        }
    }
}

void weights_initialise(Weights *weights, uint64_t seed) {
    weights_allocate(weights);
    backend_run(weights->backend, weights->backend->threads, initialise,
                &(Initialisation){weights, seed, false});
}

void weights_initialise_optional(Weights *weights, uint64_t seed) {
    weights_allocate(weights);
    backend_run(weights->backend, weights->backend->threads, initialise,
                &(Initialisation){weights, seed, true});
}

typedef struct {
    const Weights *weights;
    Packed *stale; // of each weight
} Packing;

static void pack(const Worker *worker, void *context) {
    const Packing *job = context;
    for (int64_t i = 0; i < job->weights->list.count; i++)
        if (job->stale[i].transposed || job->stale[i].plain)
            worker->kernels->pack(worker->team, job->stale[i], job->weights->list.items[i]->value);
}

void weights_pack(Weights *weights, bool all) {
    SCOPED_ARENA(scratch);
    Packed *stale = NEW(&scratch, Packed, weights->list.count);
    // One block for all, so that small weights get huge pages too.
    char *block = NULL;
    for (int64_t pass = 0, used = 0; pass < 2; pass++, used = 0) {
        for (int64_t i = 0; i < 2 * weights->list.count; i++) {
            Weight *weight = weights->list.items[i / 2];
            void **copy = i % 2 ? &weight->packed.transposed : &weight->packed.plain;
            int64_t bytes = *copy ? 0 : round_up(packed_bytes(weights, weight, i % 2), 64);
            if (block && bytes) *copy = block + used;
            if (all || bytes) *(i % 2 ? &stale[i / 2].transposed : &stale[i / 2].plain) = *copy;
            used += bytes;
        }
        if (!block) block = arena_alloc(weights->arena, used, 1);
    }
    backend_run(weights->backend, 1, pack, &(Packing){weights, stale});
}
