// Separable resampling: each output row is a weighted sum of source rows, then filtered along x.
#include "vision/data/image.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

Pixels pixels_packed(ImageShape shape, SampleType type, const void *data) {
    int64_t row = shape.width * shape.channels;
    return (Pixels){.shape = shape,
                    .type = type,
                    .data = data,
                    .x_step = shape.channels,
                    .y_step = row,
                    .z_step = row * shape.height,
                    .channel_step = 1};
}

// sum[i * sum_step] += weight * samples[i * step], with integers scaled to 0..1.
SPECIALISED void add_samples(float *sum, int64_t sum_step, const void *samples, int64_t step, SampleType type,
                             int64_t count, float weight) {
    if (type == SAMPLE_UINT8) {
        weight *= 1.0f / UINT8_MAX;
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            sum[i * sum_step] += weight * ((const uint8_t *)samples)[i * step];
    } else if (type == SAMPLE_FLOAT32) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++) sum[i * sum_step] += weight * ((const float *)samples)[i * step];
    } else if (type == SAMPLE_UINT16) {
        weight *= 1.0f / UINT16_MAX;
        for (int64_t i = 0; i < count; i++)
            sum[i * sum_step] += weight * ((const uint16_t *)samples)[i * step];
    } else {
        for (int64_t i = 0; i < count; i++) sum[i * sum_step] += weight * ((const double *)samples)[i * step];
    }
}

// Adds `count` pixels along x, from the sample at `offset` on, to sum (count, channels).
static void add_pixels(float *sum, const Pixels *source, int64_t offset, int64_t count, float weight) {
    int64_t channels = source->shape.channels, size = sample_size(source->type);
    const char *first = (const char *)source->data + offset * size;
    if (source->x_step == channels && (channels == 1 || source->channel_step == 1)) {
        add_samples(sum, 1, first, 1, source->type, count * channels, weight);
        return;
    }
    for (int64_t c = 0; c < channels; c++)
        add_samples(sum + c, channels, first + c * source->channel_step * size, source->x_step, source->type,
                    count, weight);
}

// The triangle filter along one axis.
typedef struct {
    double start, scale, radius;
    int64_t size, taps;
} Filter;

static Filter filter_for(double start, double length, int64_t source_size, int64_t out_size) {
    double scale = length / (double)out_size, radius = fmax(scale, 1);
    return (Filter){start, scale, radius, source_size, clamp64((int64_t)ceil(2 * radius), 1, source_size)};
}

// Writes the weights of output `index` and returns the first source position that they apply to.
static inline int64_t filter_weights(float *weights, const Filter *filter, int64_t index) {
    double centre = filter->start + ((double)index + 0.5) * filter->scale;
    int64_t first = clamp64((int64_t)(centre - filter->radius + 0.5), 0, filter->size - filter->taps);
    float total = 0;
    for (int64_t t = 0; t < filter->taps; t++) {
        float weight = (float)(filter->radius - fabs((double)(first + t) + 0.5 - centre));
        total += weights[t] = weight > 0 ? weight : 0;
    }
    for (int64_t t = 0; t < filter->taps; t++) weights[t] /= total;
    return first;
}

typedef struct {
    int64_t width, taps, channels;
    const int32_t *first; // (width)
    const float *weights; // (width, taps)
} Columns;

SPECIALISED void filter_row_as(float *restrict out, const float *line, const Columns *columns, int64_t taps,
                               int64_t channels) {
    for (int64_t x = 0; x < columns->width; x++) {
        const float *in = line + columns->first[x] * channels, *weights = columns->weights + x * taps;
#pragma GCC unroll 3
        for (int64_t c = 0; c < channels; c++) {
            float sum = 0;
            for (int64_t t = 0; t < taps; t++) sum += weights[t] * in[t * channels + c];
            out[x * channels + c] = sum;
        }
    }
}

// Constants let the compiler unroll the cases that augmentation runs.
static void filter_row(float *out, const float *line, const Columns *columns) {
    if (columns->taps == 2 && columns->channels == 1)
        filter_row_as(out, line, columns, 2, 1);
    else if (columns->taps == 2 && columns->channels == 3)
        filter_row_as(out, line, columns, 2, 3);
    else
        filter_row_as(out, line, columns, columns->taps, columns->channels);
}

void image_resize(Image *out, const Pixels *source, Box box) {
    ImageShape from = source->shape, to = out->shape;
    Filter along_x = filter_for(box.x, box.width, from.width, to.width);
    Filter along_y = filter_for(box.y, box.height, from.height, to.height);
    Filter along_z = filter_for(box.z, box.depth, from.depth, to.depth);
    float x_weights[to.width * along_x.taps], y_weights[along_y.taps], z_weights[along_z.taps];
    int32_t first_x[to.width];
    for (int64_t x = 0; x < to.width; x++)
        first_x[x] = filter_weights(x_weights + x * along_x.taps, &along_x, x);
    Columns columns = {to.width, along_x.taps, from.channels, first_x, x_weights};

    float line[from.width * from.channels], unconverted[to.width * from.channels], *row = out->values;
    for (int64_t z = 0; z < to.depth; z++) {
        int64_t first_z = filter_weights(z_weights, &along_z, z);
        for (int64_t y = 0; y < to.height; y++, row += to.width * to.channels) {
            int64_t first_y = filter_weights(y_weights, &along_y, y);
            memset(line, 0, sizeof line);
            for (int64_t k = 0; k < along_z.taps; k++)
                for (int64_t j = 0; j < along_y.taps; j++)
                    add_pixels(line, source, (first_z + k) * source->z_step + (first_y + j) * source->y_step,
                               from.width, z_weights[k] * y_weights[j]);
            filter_row(from.channels == to.channels ? row : unconverted, line, &columns);
            if (from.channels == 3 && to.channels == 1)
                for (int64_t x = 0; x < to.width; x++) row[x] = luma(unconverted + 3 * x);
            if (from.channels == 1 && to.channels == 3)
                for (int64_t x = 0; x < to.width; x++)
                    row[3 * x] = row[3 * x + 1] = row[3 * x + 2] = unconverted[x];
        }
    }
}

static Box box_for(const Image *out, const Pixels *source) {
    ImageShape from = source->shape;
    Box box = source->extent.width > 0
                  ? source->extent
                  : (Box){.width = from.width, .height = from.height, .depth = from.depth};
    if (out->fit == FIT_STRETCH) return box;
    ImageShape to = out->shape;
    double scale = fmin(box.width / to.width, box.height / to.height);
    if (to.depth > 1) scale = fmin(scale, box.depth / to.depth);
    double width = scale * to.width, height = scale * to.height, depth = to.depth > 1 ? scale * to.depth : 1;
    return (Box){.x = box.x + (box.width - width) / 2,
                 .y = box.y + (box.height - height) / 2,
                 .z = (box.depth - depth) / 2,
                 .width = width,
                 .height = height,
                 .depth = depth};
}

bool image_fit(Image *out, const Pixels *source, Error *error) {
    ImageShape from = source->shape, to = out->shape;
    if (image_shape_equal(from, to) && source->y_step == from.width * source->x_step &&
        (from.depth == 1 || source->z_step == from.height * source->y_step)) { // one long row
        memset(out->values, 0, image_value_count(to) * sizeof(float));
        add_pixels(out->values, source, 0, image_pixel_count(to), 1);
        return true;
    }
    if (!image_shape_check(to, error)) return false;
    if ((from.depth > 1) != (to.depth > 1))
        return FAIL(error, "this is a %s; give a %s", from.depth > 1 ? "volume" : "flat picture",
                    to.depth > 1 ? "volume" : "flat picture");
    if (from.channels != to.channels && from.channels * to.channels != 3)
        return FAIL(error, "the image has %" PRId64 " channels; give one with %" PRId64, from.channels,
                    to.channels);
    image_resize(out, source, box_for(out, source));
    return true;
}
