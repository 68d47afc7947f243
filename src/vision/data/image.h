// Pictures and volumes in memory, and resampling between sizes and channel counts.
#pragma once

#include "base/arena.h"
#include "base/error.h"

enum {
    IMAGE_MAX_PIXELS = 1 << 27,
    IMAGE_MAX_SIDE = 1 << 15,
    IMAGE_MAX_ROW = 1 << 17, // width * channels; resampling keeps a row on the stack
};

typedef struct {
    int64_t width, height, depth, channels; // depth is 1 for a picture
} ImageShape;

// What becomes of a source whose sides are in another ratio.
typedef enum { FIT_STRETCH, FIT_CENTRE_CROP } Fit;

typedef struct {
    ImageShape shape;
    float *values; // (depth, height, width, channels); 0..1 if the source held integers
    Fit fit;
} Image;

typedef enum { SAMPLE_UINT8, SAMPLE_UINT16, SAMPLE_FLOAT32, SAMPLE_FLOAT64 } SampleType;

// In pixels, with edges at whole numbers.
typedef struct {
    double x, y, z, width, height, depth;
} Box;

// An image as it is stored. Steps count samples, so planes, turns and mirrors need no copy.
typedef struct {
    ImageShape shape;
    SampleType type;
    const void *data; // channel 0 of the top left pixel
    int64_t x_step, y_step, z_step, channel_step;
    Box extent; // what the picture covers, if not all: a reduced JPEG ends partway through its last pixels
} Pixels;

static inline int image_axes(ImageShape image) { return image.depth > 1 ? 3 : 2; }
static inline int64_t image_pixel_count(ImageShape shape) { return shape.width * shape.height * shape.depth; }
static inline int64_t image_value_count(ImageShape shape) {
    return image_pixel_count(shape) * shape.channels;
}
static inline int64_t sample_size(SampleType type) { return (int64_t)1 << type; }
static inline float luma(const float *rgb) { return 0.299f * rgb[0] + 0.587f * rgb[1] + 0.114f * rgb[2]; }

// image_size.c

bool image_shape_equal(ImageShape a, ImageShape b);

// Fails if the shape is empty or over the limits.
bool image_shape_check(ImageShape shape, Error *error);

// "28", "28x56" (height by width) or "16x32x32" (depth first), as a shape with `like`'s axes and channels.
bool image_size_parse(ImageShape *shape, const char *text, ImageShape like, Error *error);
const char *image_size_text(Arena *arena, ImageShape shape);

// image.c

// Samples in the order of an Image's values.
Pixels pixels_packed(ImageShape shape, SampleType type, const void *data);

// Resamples a box of the source as Pillow's BILINEAR does: the triangle widens when shrinking. Channel counts
// must be equal, or 1 and 3; shapes must be within the limits. Allocates nothing.
void image_resize(Image *out, const Pixels *source, Box box);

// The same for the box that out->fit asks for, with those conditions checked.
bool image_fit(Image *out, const Pixels *source, Error *error);
