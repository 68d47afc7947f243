// Declares, initialises, stores and packs weights.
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
    if (spec->cols == 1) weight->value = matrix_of(NULL, 1, count);
    weights->count += count;
    weights->capacity += round_up(count, 16);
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
    double bytes = 4 * (double)weights->capacity;
    for (int64_t i = 0; i < 2 * weights->list.count; i++)
        bytes += (double)packed_bytes(weights, weights->list.items[i / 2], i % 2);
    return bytes;
}

// Every part of every weight, as files hold them.
typedef struct {
    StoredTensor tensor;
    const WeightSpec *spec;
} Piece;
typedef LIST(Piece) Pieces;

static Pieces list_pieces(const Weights *weights, Arena *arena) {
    Pieces pieces = {0};
    for (int64_t i = 0; i < weights->list.count; i++) {
        const Weight *weight = weights->list.items[i];
        const WeightSpec *spec = &weight->spec;
        const float *values = weight->value.data;
        EACH_PART (part, weight) {
            Shape shape =
                spec->shape.rank ? spec->shape : (Shape){spec->cols > 1 ? 2 : 1, {part->rows, spec->cols}};
            PUSH(arena, pieces, (Piece){{part->name, STORED_F32, shape, values, NULL}, spec});
            values += part->rows * spec->cols;
        }
    }
    return pieces;
}

static void allocate(Weights *weights) {
    if (weights->list.items[0]->value.data) return;
    float *values = NEW(weights->arena, float, weights->capacity);
    for (int64_t i = 0; i < weights->list.count; i++)
        weights->list.items[i]->value.data = values + weights->list.items[i]->offset;
}

typedef struct {
    Pieces pieces;
    uint64_t seed;
    int lanes;
} Initialisation;

static void initialise(const Worker *worker, void *context) {
    enum { SPAN = 4096 };
    const Initialisation *job = context;
    for (const Piece *piece = job->pieces.items; piece < job->pieces.items + job->pieces.count; piece++) {
        const WeightSpec *spec = piece->spec;
        float *values = (float *)piece->tensor.data;
        int64_t count = shape_count(piece->tensor.shape);
        for (int64_t span = worker->lane; span * SPAN < count; span += job->lanes) {
            Random random = random_at(random_named(job->seed, piece->tensor.name), span);
            for (int64_t i = span * SPAN; i < min64(count, (span + 1) * SPAN); i++)
                values[i] =
                    (float)(spec->offset + (spec->deviation ? spec->deviation * random_normal(&random) : 0) +
                            (spec->span ? spec->span * random_uniform(&random) : 0));
        }
    }
}

void weights_initialise(Weights *weights, uint64_t seed) {
    SCOPED_ARENA(scratch);
    allocate(weights);
    int lanes = weights->backend->threads;
    backend_run(weights->backend, lanes, initialise,
                &(Initialisation){list_pieces(weights, &scratch), seed, lanes});
}

bool weights_load(Weights *weights, const Safetensors *files, bool adapting, Error *error) {
    SCOPED_ARENA(scratch);
    allocate(weights);
    Pieces pieces = list_pieces(weights, &scratch);
    for (const Piece *piece = pieces.items; piece < pieces.items + pieces.count; piece++) {
        const StoredTensor *stored = safetensors_find(files, piece->tensor.name);
        if (!stored && adapting && piece->spec->optional) continue;
        if (!stored)
            return FAIL(error, "%s lacks the tensor %s, which config.json calls for",
                        files->tensors.count ? files->tensors.items[0].path : "the file of weights",
                        piece->tensor.name);
        if (!safetensors_floats((float *)piece->tensor.data, stored, piece->tensor.shape, error))
            return false;
    }
    return true;
}

bool weights_save(const Weights *weights, const char *path, StoredType type, const json_t *metadata,
                  Error *error) {
    SCOPED_ARENA(scratch);
    Pieces pieces = list_pieces(weights, &scratch);
    StoredTensor *tensors = NEW(&scratch, StoredTensor, pieces.count);
    for (int64_t i = 0; i < pieces.count; i++) {
        tensors[i] = pieces.items[i].tensor;
        tensors[i].type = type;
    }
    return safetensors_write(path, tensors, pieces.count, metadata, error);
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
