// Declares, initialises and packs weights.
#include "nn/weights.h"

#include <assert.h>

Weights weights_open(Arena *arena, Backend *backend) {
    return (Weights){arena, backend, .places = json_keep(arena, json_object())};
}

Weight *weights_declare(Weights *weights, const WeightSpec *spec) {
    const json_t *place = json_object_get(weights->places, spec->parts[0].name);
    if (place) return weights->list.items[json_integer_value(place)];
    Weight *weight = NEW(weights->arena, Weight, 1);
    *weight = (Weight){*spec, matrix_of(NULL, 0, spec->cols), .number = weights->list.count,
                       .offset = weights->capacity};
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
    bool wanted = transposed ? weight->wants_transposed : weight->wants_plain;
    return wanted ? weights->backend->kernels->packed_bytes(weight->value, transposed) : 0;
}

double weights_bytes(const Weights *weights) {
    double bytes = 4 * (double)weights->count;
    EACH (weight, weights->list)
        bytes += (double)(packed_bytes(weights, *weight, false) + packed_bytes(weights, *weight, true));
    return bytes;
}

void weights_allocate(Weights *weights) {
    if (weights->list.items[0]->value.data) return;
    weights->values =
        mirror_new(weights->backend, weights->arena, 4 * (weights->count + 16 * weights->list.count), false);
    float *values = (float *)weights->values.host;
    for (int64_t i = 0; i < weights->list.count; i++) {
        Weight *weight = weights->list.items[i];
        weight->value.data = values;
        weight->resident = weight->value;
        weight->resident.data = on_device(weights->values, values);
        values += round_up(weight->value.rows * weight->value.cols, 16);
    }
}

static void draw(float *values, int64_t count, const WeightSpec *spec, Random random) {
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(spec->offset + (spec->deviation ? spec->deviation * random_normal(&random) : 0) +
                            (spec->span ? spec->span * random_uniform(&random) : 0));
}

static void start(Weights *weights, uint64_t seed, bool only_optional) {
    enum { SPAN = 4096 };
    weights_allocate(weights);
    weights->sent = false;
#pragma omp parallel num_threads(weights->backend->threads)
    for (int64_t i = 0; i < weights->list.count; i++) {
        const Weight *weight = weights->list.items[i];
        if (only_optional && !weight->spec.optional) continue;
        float *values = weight->value.data;
        assert(values);
        EACH_PART (part, weight) {
            int64_t count = part->rows * weight->spec.cols;
            Random stream = random_named(seed, part->name);
#pragma omp for nowait
            for (int64_t at = 0; at < count; at += SPAN)
                draw(values + at, min64(SPAN, count - at), &weight->spec, random_at(stream, at / SPAN));
            values += count;
        }
    }
}

void weights_initialise(Weights *weights, uint64_t seed) { start(weights, seed, false); }
void weights_initialise_optional(Weights *weights, uint64_t seed) { start(weights, seed, true); }

typedef struct {
    const Weights *weights;
    Packed *stale; // of each weight
} Packing;

static void pack(const Worker *worker, void *context) {
    const Packing *job = context;
    for (int64_t i = 0; i < job->weights->list.count; i++)
        if (job->stale[i].transposed || job->stale[i].plain)
            worker->kernels->pack(worker->team, job->stale[i], job->weights->list.items[i]->resident);
}

static int64_t missing_bytes(const Weights *weights, const Weight *weight, bool transposed) {
    const void *copy = transposed ? weight->packed.transposed : weight->packed.plain;
    return copy ? 0 : round_up(packed_bytes(weights, weight, transposed), 256);
}

void weights_pack(Weights *weights, bool all) {
    SCOPED_ARENA(scratch);
    Weight **list = weights->list.items;
    int64_t bytes = 0;
    for (int64_t i = 0; i < weights->list.count; i++)
        bytes += missing_bytes(weights, list[i], false) + missing_bytes(weights, list[i], true);
    // One block for all, so that small weights get huge pages too.
    char *block = DEVICE_NEW(weights->backend, weights->arena, char, bytes);
    all |= !weights->sent;
    if (all) mirror_upload(weights->backend, weights->values, false);
    weights->sent = true;
    Packed *stale = NEW(&scratch, Packed, weights->list.count);
    for (int64_t i = 0; i < weights->list.count; i++) {
        int64_t plain = missing_bytes(weights, list[i], false),
                transposed = missing_bytes(weights, list[i], true);
        stale[i].int8 = list[i]->packed.int8;
        if (plain) list[i]->packed.plain = stale[i].plain = block;
        if (transposed) list[i]->packed.transposed = stale[i].transposed = block + plain;
        if (all) stale[i] = list[i]->packed;
        block += plain + transposed;
    }
    backend_run(weights->backend, 1, pack, &(Packing){weights, stale});
}

void weights_fetch(const Weights *weights) {
    if (weights->sent) mirror_download(weights->backend, weights->values);
    backend_finish(weights->backend);
}
