// Labelled images as examples for a vision transformer.
#pragma once

#include "nn/source.h"
#include "vision/data/augment.h"
#include "vision/vit.h"

typedef struct {
    const Vit *vit; // at the size it has now
    const Dataset *dataset;
    Split split;
    bool shuffled; // for training, and then augmented too
    Augmentation augmentation;
    uint64_t seed;
} Images;

Source *images_source(Arena *arena, const Images *images);

// Items first..first+count-1 of the split in a fixed random order, since folders and many arrays are sorted
// by class.
Split split_part(Arena *arena, const Split *split, int64_t first, int64_t count);

// The test split, or all the data if there is none, labelled with the model's numbers for its class names.
bool split_for_testing(Split *split, Arena *arena, const Dataset *dataset, Strings classes, Error *error);
