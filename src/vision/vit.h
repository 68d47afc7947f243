// The vision transformer: patches of a picture or a volume through the shared stack, to a class.
#pragma once

#include "nn/model.h"
#include "position/position.h"
#include "vision/image.h"

#define POOLING_NAMES "cls|mean"
typedef enum { POOL_CLASS_TOKEN, POOL_MEAN } Pooling;

#define FIT_NAMES "stretch|crop"

enum { MAX_CHANNELS = 256, MAX_PATCH_VALUES = 1 << 20 };

extern const BlockNames VIT_BLOCK, GATED_VIT_BLOCK;

typedef struct {
    StackConfig stack;
    PositionConfig position;
    ImageShape image; // that it was trained at
    int64_t patch;
    Pooling pooling;
    double label_smoothing;
    Strings classes;
    bool new_classes; // so a loaded model's head is of no use
    Fit fit;
    float mean[MAX_CHANNELS], deviation[MAX_CHANNELS];
} VitConfig;

typedef struct {
    Model model;
    VitConfig config;
    Positions positions;
    ImageShape image; // that graphs built from now on will take
} Vit;

// LayerNorm, GELU and biases; or RMSNorm, SwiGLU and none.
void vit_choose_block(StackConfig *stack, bool gated);

// The weights have no values yet.
Vit *vit_new(Arena *arena, Backend *backend, const VitConfig *config, Error *error);

// Fails, with the nearest sizes that work, unless the patch divides every side.
bool patches_check(ImageShape image, int64_t patch, Error *error);

bool vit_resize(Vit *vit, ImageShape image, Error *error); // fails likewise

Capacity vit_capacity(const Vit *vit);

// Adds a sequence with one target. Its features are left for vit_cut_patches.
void vit_add_image(const Vit *vit, Batch *batch);
void vit_cut_patches(const Vit *vit, Batch *batch, int64_t sequence, const float *values);

// "28", "28x56" (height by width) or "16x32x32" (depth first), as a shape with `like`'s axes and channels.
bool image_size_parse(ImageShape *shape, const char *text, ImageShape like, Error *error);
const char *image_size_text(Arena *arena, ImageShape shape);

// vit_folder.c

bool vit_config_read(VitConfig *config, Arena *arena, const char *folder, Error *error);
bool vit_load_weights(Vit *vit, const char *folder, bool adapting, Error *error);
Vit *vit_load(Arena *arena, Backend *backend, const char *folder, const Scaling *scaling, Error *error);
bool vit_describe(const Vit *vit, const char *folder, Error *error); // writes everything but the weights
