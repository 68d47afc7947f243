// What the user chooses for frame-vit. 0 stands for the default.
#pragma once

#include "base/common.h"

// A frame's first axis follows the mean velocity, the strain's main axis, or the mean gradient. Where there
// is no velocity, the gradient's outer product stands for the strain.
#define FRAME_NAMES "auto|flow|strain|gradient"
typedef enum { FRAMES_AUTO, FRAMES_FLOW, FRAMES_STRAIN, FRAMES_GRADIENT } FrameKind;

#define TOKEN_POOL_NAMES "mean|attention"
typedef enum { TOKEN_POOL_MEAN, TOKEN_POOL_ATTENTION } TokenPool;

typedef struct {
    FrameKind kind;
    bool mirrors;   // equivariant to them too
    bool attention; // turns q, k and v by the tokens' frames
    TokenPool pool; // of a patch's pixels
} FrameConfig;
