// Turns, crops, flips, colour jitter, MixUp and CutMix, for pictures and volumes.
#include "vision/data/augment.h"

#include <math.h>
#include <string.h>

static double between(Random *random, double low, double high) {
    return low + (high - low) * random_uniform(random);
}

// The logarithm of a Gamma(alpha) draw, which for a small alpha would underflow. Marsaglia and Tsang's method
// at alpha + 1, brought down to alpha by a uniform's power.
static double log_gamma_draw(Random *random, double alpha) {
    double d = alpha + 2.0 / 3;
    for (;;) {
        double x = random_normal(random), root = 1 + x / sqrt(9 * d), v = root * root * root;
        if (v > 0 && log(1 - random_uniform(random)) < x * x / 2 + d * (1 - v + log(v)))
            return log(d * v) + log(1 - random_uniform(random)) / alpha;
    }
}

static double beta_draw(Random *random, double alpha) {
    double first = log_gamma_draw(random, alpha);
    return 1 / (1 + exp(log_gamma_draw(random, alpha) - first));
}

// The share of each side in a box that holds this share of the image.
static double side_share(double share, ImageShape shape) {
    return shape.depth > 1 ? cbrt(share) : sqrt(share);
}

// Width to height changes by up to 4:3, or by less where the box would not fit.
static Box random_box(Random *random, ImageShape shape, double least_area) {
    double side = side_share(between(random, least_area, 1), shape);
    double most = fmin(log(4.0 / 3) / 2, -log(side)), stretch = exp(between(random, -most, most));
    Box box = {.width = shape.width * side * stretch,
               .height = shape.height * side / stretch,
               .depth = shape.depth > 1 ? shape.depth * side : 1};
    box.x = between(random, 0, shape.width - box.width);
    box.y = between(random, 0, shape.height - box.height);
    box.z = between(random, 0, shape.depth - box.depth);
    return box;
}

static int64_t random_shift(Random *random, int64_t most, int64_t size) {
    most = min64(most, size - 1);
    return random_below(random, 2 * most + 1) - most;
}

static void copy_mirrored(float *restrict out, const float *in, int64_t pixels, int64_t channels) {
    const float *last = in + (pixels - 1) * channels;
    if (channels == 1) {
#pragma omp simd
        for (int64_t x = 0; x < pixels; x++) out[x] = last[-x];
    } else if (channels == 3) {
        for (int64_t x = 0; x < pixels; x++) memcpy(out + 3 * x, last - 3 * x, 3 * sizeof *out);
    } else {
        for (int64_t x = 0; x < pixels; x++)
            memcpy(out + channels * x, last - channels * x, channels * sizeof *out);
    }
}

static void shift_and_flip(Image *out, const float *in, int64_t most, bool flip, Random *random) {
    ImageShape shape = out->shape;
    int64_t dx = random_shift(random, most, shape.width), dy = random_shift(random, most, shape.height);
    int64_t dz = random_shift(random, most, shape.depth);
    int64_t kept = shape.width - max64(dx, -dx), from_x = max64(flip ? dx : -dx, 0), to_x = max64(dx, 0);
    memset(out->values, 0, image_value_count(shape) * sizeof(float));
    for (int64_t z = max64(dz, 0); z < shape.depth + min64(dz, 0); z++)
        for (int64_t y = max64(dy, 0); y < shape.height + min64(dy, 0); y++) {
            float *to = out->values + ((z * shape.height + y) * shape.width + to_x) * shape.channels;
            const float *from =
                in + (((z - dz) * shape.height + y - dy) * shape.width + from_x) * shape.channels;
            if (flip)
                copy_mirrored(to, from, kept, shape.channels);
            else
                memcpy(to, from, kept * shape.channels * sizeof *to);
        }
}

// Saturation blends with the pixel's grey, contrast with the image's mean, brightness with black.
static void jitter(Image *image, double strength, bool clip, Random *random) {
    float factors[3], total = 0, *values = image->values;
    for (int i = 0; i < 3; i++) factors[i] = (float)between(random, fmax(1 - strength, 0), 1 + strength);
    float brightness = factors[0], contrast = factors[1], saturation = factors[2];
    int64_t count = image_value_count(image->shape);
    if (image->shape.channels == 3)
        for (float *rgb = values; rgb < values + count; rgb += 3) {
            float grey = (1 - saturation) * luma(rgb);
#pragma GCC unroll 3
            for (int c = 0; c < 3; c++) rgb[c] = saturation * rgb[c] + grey;
        }
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < count; i++) total += values[i];
    float scale = brightness * contrast, offset = brightness * (1 - contrast) * total / (float)count;
    float low = clip ? 0 : -INFINITY, high = clip ? 1 : INFINITY;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        float value = scale * values[i] + offset;
        value = value > low ? value : low;
        values[i] = value < high ? value : high;
    }
}

static bool read_augmented(Image *out, const Augmenter *augmenter, int64_t index, Random *random,
                           Error *error) {
    const Augmentation *options = &augmenter->augmentation;
    bool resize = options->crop_area > 0 && options->crop_area < 1;
    bool flip = random_uniform(random) < options->flip, move = flip || options->crop > 0;
    // Turning, resizing and moving each copy to the other buffer. Start in the one that ends in `out`.
    Image spare = {out->shape, augmenter->scratch, out->fit}, *buffers[] = {out, &spare};
    int at = ((options->rotate != TURNING_NONE) + resize + move) % 2;
    if (!dataset_read(augmenter->dataset, augmenter->split, index, buffers[at], error)) return false;
    if (options->rotate) {
        Turn turn = turn_at_random(options->rotate, image_axes(out->shape), random);
        turn_values(buffers[!at]->values, buffers[at]->values, (Canvas){.shape = out->shape}, turn);
        at = !at;
    }
    if (resize) {
        Pixels pixels = pixels_packed(out->shape, SAMPLE_FLOAT32, buffers[at]->values);
        at = !at;
        image_resize(buffers[at], &pixels, random_box(random, out->shape, options->crop_area));
    }
    if (options->color_jitter > 0) // before the shift, so that padding stays 0
        jitter(buffers[at], options->color_jitter, augmenter->split->format.type < SAMPLE_FLOAT32, random);
    if (move) shift_and_flip(out, spare.values, options->crop, flip, random);
    return true;
}

static float blend(Image *out, const float *other, float share) {
    float *values = out->values;
    int64_t count = image_value_count(out->shape);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) values[i] += share * (other[i] - values[i]);
    return share;
}

typedef struct {
    int64_t start, end;
} Span;

// Centred anywhere, and cut off at the edges.
static Span random_span(Random *random, int64_t size, double share) {
    double centre = between(random, 0, (double)size), half = share * (double)size / 2;
    return (Span){max64(llround(centre - half), 0), min64(llround(centre + half), size)};
}

static float paste(Image *out, const float *other, double share, Random *random) {
    ImageShape shape = out->shape;
    double side = side_share(share, shape);
    Span xs = random_span(random, shape.width, side), ys = random_span(random, shape.height, side);
    Span zs = shape.depth > 1 ? random_span(random, shape.depth, side) : (Span){0, 1};
    for (int64_t z = zs.start; z < zs.end; z++)
        for (int64_t y = ys.start; y < ys.end; y++) {
            int64_t at = ((z * shape.height + y) * shape.width + xs.start) * shape.channels;
            memcpy(out->values + at, other + at, (xs.end - xs.start) * shape.channels * sizeof *other);
        }
    return (float)((xs.end - xs.start) * (ys.end - ys.start) * (zs.end - zs.start)) /
           (float)image_pixel_count(shape);
}

bool augment_example(Image *out, MixedLabel *label, const Augmenter *augmenter, int64_t index, Random key,
                     Error *error) {
    const Augmentation *options = &augmenter->augmentation;
    const int32_t *labels = augmenter->split->labels;
    *label = (MixedLabel){labels[index], labels[index], 0};
    if (!read_augmented(out, augmenter, index, &key, error)) return false;
    if (options->mixup <= 0 && options->cutmix <= 0) return true;

    int64_t partner = random_below(&key, augmenter->split->count);
    Image other = {out->shape, augmenter->scratch + image_value_count(out->shape), out->fit};
    if (!read_augmented(&other, augmenter, partner, &key, error)) return false;
    bool cut = options->cutmix > 0 && (options->mixup <= 0 || random_below(&key, 2));
    double share = beta_draw(&key, cut ? options->cutmix : options->mixup);
    label->other_label = labels[partner];
    label->other_share = cut ? paste(out, other.values, share, &key) : blend(out, other.values, (float)share);
    return true;
}
