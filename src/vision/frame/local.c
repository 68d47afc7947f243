// The loops over pixels here are most of the host's work for frame-vit.
#include "vision/frame/local.h"

#include <math.h>
#include <string.h>

typedef float Lanes __attribute__((vector_size(16))); // one for each of a frame's axes

Offsets offsets_new(Arena *arena, Cube cube) {
    Offsets offsets = {arena_alloc(arena, cube_cells(cube), sizeof *offsets.at), cube_cells(cube), cube.axes};
    for (int64_t i = 0; i < offsets.count; i++)
        for (int a = 0; a < cube.axes; a++)
            offsets.at[i][a] = (float)(2 * cube_cell(cube, i).at[a] + 1 - cube.side) / (float)cube.side;
    return offsets;
}

// B^T v is the sum of v[a] rows[a].
typedef struct {
    Lanes rows[3];
} Basis;

static Basis basis_of(const Frame *f, float scale) {
    Basis basis;
    for (int a = 0; a < 3; a++) basis.rows[a] = scale * (Lanes){f->m[a][0], f->m[a][1], f->m[a][2], 0};
    return basis;
}

SPECIALISED Lanes seen_in(Basis basis, const float *v, int64_t step, const int axes) {
    const Lanes plane = v[0] * basis.rows[0] + v[step] * basis.rows[1];
    return axes == 3 ? plane + v[2 * step] * basis.rows[2] : plane;
}

SPECIALISED float *put(float *out, Lanes x, const int axes) {
    memcpy(out, &x, axes * sizeof *out);
    return out + axes;
}

// |y| < sqrt 3, so Taylor's series at a quarter of the angle, doubled twice, is good to 2e-6.
SPECIALISED void encode(Matrix rows, const Frame *frame, Offsets offsets, const int axes) {
    const Basis basis = basis_of(frame, 1);
    for (int64_t k = 0; k < offsets.count; k++) {
        const Lanes y = seen_in(basis, offsets.at[k], 1, axes), t = y * (float)M_PI_4, tt = t * t;
        Lanes sine =
            t *
            (1 + tt * (-1.f / 6 +
                       tt * (1.f / 120 + tt * (-1.f / 5040 + tt * (1.f / 362880 + tt * (-1.f / 39916800))))));
        Lanes cosine =
            1 + tt * (-1.f / 2 +
                      tt * (1.f / 24 + tt * (-1.f / 720 + tt * (1.f / 40320 + tt * (-1.f / 3628800)))));
        float *row = (float *)rows.data + k * rows.stride, *out = put(row, y, axes);
#pragma GCC unroll 3
        for (int doubling = 0; doubling < 3; doubling++) {
            const Lanes twice = sine + sine;
            const Lanes next = twice * cosine;
            cosine = 1 - twice * sine;
            sine = next;
            if (doubling > 0) out = put(put(out, sine, axes), cosine, axes);
        }
        row[rows.cols - 1] = 1;
    }
}

void localise_offsets(Matrix rows, const Frame *frame, Offsets offsets) {
    if (offsets.axes == 2)
        encode(rows, frame, offsets, 2);
    else
        encode(rows, frame, offsets, 3);
}

// These fill all columns of `out` from values [columns, rows].
static void localise_scalars(Matrix out, const float *values, float sign) {
    for (int64_t col = 0; col < out.cols; col++)
        for (int64_t k = 0; k < out.rows; k++) ((float *)out.data)[k * out.stride + col] = sign * *values++;
}

static void localise_vectors(Matrix out, const float *values, Basis basis) {
    float *row = out.data;
    for (int64_t k = 0; k < out.rows; k++, row += out.stride)
        if (out.cols == 2)
            put(row, seen_in(basis, values + k, out.rows, 2), 2);
        else
            put(row, seen_in(basis, values + k, out.rows, 3), 3);
}

// The gradients of a vector's components: both of their indices turn.
SPECIALISED void localise_tensors(Matrix out, const float *values, Basis basis, float sign, const int axes) {
    for (int64_t k = 0; k < out.rows; k++) {
        Lanes turned[3] = {0};
        for (int component = 0; component < axes; component++) {
            const Lanes gradient =
                sign * seen_in(basis, values + component * axes * out.rows + k, out.rows, axes);
#pragma GCC unroll 3
            for (int a = 0; a < axes; a++) turned[a] += basis.rows[component][a] * gradient;
        }
        float *row = (float *)out.data + k * out.stride;
#pragma GCC unroll 3
        for (int a = 0; a < axes; a++) row = put(row, turned[a], axes);
    }
}

static void localise_gradients(Matrix out, const float *values, const Frame *frame, float sign, int axes) {
    if (out.cols == axes)
        localise_vectors(out, values, basis_of(frame, sign));
    else if (axes == 2)
        localise_tensors(out, values, basis_of(frame, 1), sign, 2);
    else
        localise_tensors(out, values, basis_of(frame, 1), sign, 3);
}

void localise_patch(Matrix rows, const Frame *frame, Patch patch, Offsets offsets) {
    const Channels *typed = &patch.config->channels;
    const int axes = offsets.axes;
    const int64_t first = OFFSET_FEATURES * axes, channels = patch.config->image.channels;
    localise_offsets(rows, frame, offsets);
    if (!typed->count) {
        localise_scalars(matrix_cols(rows, first, channels), patch.values, 1);
        localise_gradients(matrix_cols(rows, first + channels, axes), patch.gradients, frame, 1, axes);
    }
    int64_t done = 0; // columns of gradients
    for (const Quantity *q = typed->quantities; q < typed->quantities + typed->count; q++) {
        const Matrix out = matrix_cols(rows, first + q->first, q->width);
        const float *values = patch.values + q->first * rows.rows,
                    sign = channel_is_pseudo(q->type) ? frame->sign : 1;
        if (channel_is_vector(q->type))
            localise_vectors(out, values, basis_of(frame, sign));
        else
            localise_scalars(out, values, sign);
        if (q->input_only) continue;
        localise_gradients(matrix_cols(rows, first + channels + done, q->width * axes),
                           patch.gradients + done * rows.rows, frame, sign, axes);
        done += q->width * axes;
    }
}

void output_turn(float *mix, const Frame *frame, const Channels *channels) {
    const int64_t size = channels->predicted;
    memset(mix, 0, size * size * sizeof *mix);
    for (const Quantity *q = channels->quantities; q < channels->quantities + channels->count; q++) {
        if (q->input_only) continue;
        const float sign = channel_is_pseudo(q->type) ? frame->sign : 1;
        for (int64_t row = 0; row < q->width; row++)
            for (int64_t col = 0; col < q->width; col++)
                mix[row * size + col] =
                    sign * (channel_is_vector(q->type) ? frame->m[row][col] : 1) - (float)(row == col);
        mix += q->width * (size + 1);
    }
}

void relative_turn(float *mix, const Frame *to, const Frame *from, int axes) {
    for (int row = 0; row < axes; row++)
        for (int col = 0; col < axes; col++) {
            float sum = 0;
            for (int a = 0; a < axes; a++) sum += to->m[a][row] * from->m[a][col];
            *mix++ = sum - (float)(row == col);
        }
}
