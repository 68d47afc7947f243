// Training examples: an image read, augmented, and perhaps mixed with another.
#pragma once

#include "vision/data/dataset.h"
#include "vision/data/turn.h"

// Zero turns each one off.
typedef struct {
    int64_t crop;         // shift by up to this many pixels along each axis, padding with 0
    double crop_area;     // resize a random box that holds at least this share of the image
    double flip;          // the chance of a left-right mirror
    double color_jitter;  // brightness, contrast and saturation each scale by 1 +- up to this
    double mixup, cutmix; // alpha of the Beta distribution; with both, each takes half of the examples
    Turning rotate;       // about the centre, before all else
} Augmentation;

typedef struct {
    const Dataset *dataset;
    const Split *split; // of the image, and of the partner that it is mixed with
    Augmentation augmentation;
    float *scratch; // AUGMENT_SCRATCH_IMAGES images of the output's shape, one such block a thread
} Augmenter;

enum { AUGMENT_SCRATCH_IMAGES = 2 };

typedef struct {
    int32_t label, other_label;
    float other_share; // of the partner in the image: its weight, or the area really pasted
} MixedLabel;

// The result depends only on the arguments. Allocates nothing beyond what dataset_read does.
bool augment_example(Image *out, MixedLabel *label, const Augmenter *augmenter, int64_t index, Random key,
                     Error *error);
