// Moves weights to and from safetensors files, under the files' names and in their layouts.
#include "nn/weights.h"

#include <math.h>
#include <string.h>

// One tensor of a file: some rows of a weight.
typedef struct {
    const char *name;
    const WeightSpec *spec;
    float *values;
    int64_t rows;
} Piece;
typedef LIST(Piece) Pieces;

static void add_pieces(Pieces *pieces, Arena *arena, const Weight *weight, float *values) {
    const WeightSpec *spec = &weight->spec;
    if (spec->adapter) return;
    EACH_PART (part, weight) {
        if (spec->file_name && part > spec->parts)
            pieces->items[pieces->count - 1].rows += part->rows;
        else
            PUSH(arena, *pieces,
                 (Piece){spec->file_name ? spec->file_name : part->name, spec, values, part->rows});
        values += part->rows * spec->cols;
    }
}

static Shape file_shape(const Piece *piece) {
    const WeightSpec *spec = piece->spec;
    if (spec->transposed) return (Shape){2, {spec->cols, piece->rows}};
    return spec->shape.rank ? spec->shape : (Shape){spec->cols > 1 ? 2 : 1, {piece->rows, spec->cols}};
}

static float *transpose(float *out, const float *in, int64_t rows, int64_t cols) {
    enum { BAND = 16 };
    for (int64_t band = 0; band < rows; band += BAND)
        for (int64_t c = 0; c < cols; c++)
            for (int64_t r = band; r < min64(rows, band + BAND); r++) out[c * rows + r] = in[r * cols + c];
    return out;
}

static bool all_finite(const float *values, int64_t count) {
    int broken = 0;
#pragma omp simd reduction(| : broken)
    for (int64_t i = 0; i < count; i++) broken |= !isfinite(values[i]);
    return !broken;
}

bool weights_load(Weights *weights, const Safetensors *files, bool adapting, Error *error) {
    SCOPED_ARENA(scratch);
    weights_allocate(weights);
    weights->sent = false;
    Pieces pieces = {0};
    for (int64_t i = 0; i < weights->list.count; i++)
        add_pieces(&pieces, &scratch, weights->list.items[i], weights->list.items[i]->value.data);
    EACH (piece, pieces) {
        SCOPED_ARENA(copy);
        const WeightSpec *spec = piece->spec;
        const StoredTensor *stored = safetensors_find(files, piece->name);
        if (!stored && adapting && spec->optional) continue;
        if (!stored)
            return FAIL(error, "%s lacks the tensor %s, which config.json calls for",
                        files->tensors.count ? files->tensors.items[0].path : "the file of weights",
                        piece->name);
        float *values = spec->transposed ? NEW(&copy, float, piece->rows * spec->cols) : piece->values;
        if (!safetensors_floats(values, stored, file_shape(piece), error)) return false;
        if (!all_finite(values, piece->rows * spec->cols))
            return FAIL(
                error,
                "%s: tensor %s holds NaN or infinity; get the file again, or use an earlier checkpoint",
                stored->path, stored->name);
        if (spec->transposed) transpose(piece->values, values, spec->cols, piece->rows);
    }
    return true;
}

static float *merged_values(Arena *arena, const Weight *weight) {
    if (!weight->up) return weight->value.data;
    int64_t cols = weight->value.cols, rank = weight->up->value.cols, count = weight->value.rows * cols;
    float *merged = memcpy(NEW(arena, float, count), weight->value.data, count * sizeof(float)),
          *row = merged;
    const float *up = weight->up->value.data, *down = weight->down->value.data;
    EACH_PART (part, weight) {
        for (int64_t r = 0; r < part->rows; r++, row += cols, up += rank)
            for (int64_t i = 0; i < rank; i++)
                for (int64_t c = 0; c < cols; c++) row[c] += LORA_SCALE * up[i] * down[i * cols + c];
        down += rank * cols;
    }
    return merged;
}

bool weights_save(const Weights *weights, const char *path, StoredType type, const json_t *metadata,
                  Error *error) {
    SCOPED_ARENA(scratch);
    weights_fetch(weights);
    Pieces pieces = {0};
    for (int64_t i = 0; i < weights->list.count; i++)
        add_pieces(&pieces, &scratch, weights->list.items[i],
                   merged_values(&scratch, weights->list.items[i]));
    StoredTensor *tensors = NEW(&scratch, StoredTensor, pieces.count);
    for (int64_t i = 0; i < pieces.count; i++) {
        const Piece *piece = pieces.items + i;
        int64_t rows = piece->rows, cols = piece->spec->cols;
        const float *values = piece->spec->transposed
                                  ? transpose(NEW(&scratch, float, (rows * cols)), piece->values, rows, cols)
                                  : piece->values;
        tensors[i] = (StoredTensor){piece->name, type, file_shape(piece), .data = values};
    }
    return safetensors_write(path, tensors, pieces.count, metadata, error);
}
