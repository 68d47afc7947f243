// Vision transformers: from the patches of a picture, a volume or a field to a class or the field's next
// frame. The families share all of this, and differ only in their VitFamily.
#pragma once

#include "base/fields.h"
#include "nn/model.h"
#include "position/position.h"
#include "vision/data/channels.h"
#include "vision/data/image.h"
#include "vision/frame/config.h"
#include "vision/group/config.h"

#define POOLING_NAMES "cls|mean"
typedef enum { POOL_CLASS_TOKEN, POOL_MEAN } Pooling;

#define FIT_NAMES "stretch|crop"

#define VIT_KIND_NAMES "vit|group-vit|frame-vit"
typedef enum { VIT_PLAIN, VIT_GROUP, VIT_FRAME } VitKind;

enum { MAX_CHANNELS = 256, MAX_PATCH_VALUES = 1 << 20, MAX_STAGES = 9, MAX_FAMILY_FIELDS = 16 };

extern const BlockNames VIT_BLOCK;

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

    // A model that predicts fields has these, and no classes. The channels of a picture are all scalars.
    Channels channels;
    bool periodic;
    float change[MAX_FIELD_CHANNELS]; // what an output of 1 adds to each channel

    // What its encoding was laid out for, before any tuning at another size; 0 for `image`.
    ImageShape first_image;
    VitKind kind;
    // For the equivariant families.
    int64_t stages, depths[MAX_STAGES]; // blocks at each resolution, in the order they run
    int64_t window;                     // its side, in tokens
    bool shift_windows;
    GroupConfig group;
    FrameConfig frame;
} VitConfig;

static inline bool predicts_fields(const VitConfig *config) { return config->channels.count > 0; }

typedef struct {
    Model model;
    VitConfig config;
    Positions positions;
    ImageShape image; // that graphs built from now on will take
} Vit;

typedef struct {
    // Fills in what is 0, the patch and every size of the stack included, and refuses what it cannot compute
    // at config->image. Runs again on its own result, and for each other size that the model is given.
    bool (*settle)(VitConfig *config, Error *error);
    // From the batch's features alone, at vit->image, to nn_loss or nn_squared_error. See vit_capacity.
    void (*build)(const Model *vit, Graph *graph);
    // Points at its own settings, for config.json, and returns how many there are. May be NULL.
    int64_t (*fields)(Field fields[MAX_FAMILY_FIELDS], VitConfig *config);
} VitFamily;

extern const VitFamily PLAIN_VIT, GROUP_VIT, FRAME_VIT;
const VitFamily *vit_family(VitKind kind);

// Ends a family's graph with the head and the loss, on one row for each image.
void vit_add_classifier(Stack *stack, const VitConfig *config, Tensor *pooled);

// LayerNorm, GELU and biases; or RMSNorm, SwiGLU and none.
void vit_choose_block(StackConfig *stack, bool gated);

// The weights have no values yet.
Vit *vit_new(Arena *arena, Backend *backend, const VitConfig *config, Error *error);

// Fails, with the nearest sizes that work, unless the patch divides every side.
bool patches_check(ImageShape image, int64_t patch, Error *error);

bool vit_resize(Vit *vit, ImageShape image, Error *error); // fails likewise

// A row for each patch, x first, holding its values in the order (channel, z, y, x). What a field model
// predicts is laid out alike, but without the channels that are only inputs.
Capacity vit_capacity(const Vit *vit);

// Adds a sequence with one target. Its features are left for vit_cut_patches.
void vit_add_image(const Vit *vit, Batch *batch);
void vit_cut_patches(const Vit *vit, Batch *batch, int64_t sequence, const float *values);

// folder.c

bool vit_config_read(VitConfig *config, Arena *arena, const char *folder, Error *error);
bool vit_load_weights(Vit *vit, const char *folder, bool adapting, Error *error);
Vit *vit_load(Arena *arena, Backend *backend, const char *folder, const Scaling *scaling, Error *error);
bool vit_describe(const Vit *vit, const char *folder, Error *error); // writes everything but the weights
