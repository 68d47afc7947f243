// Families that say they are not built, until their own files define them.
#include "vision/vit.h"

static bool refuse(VitConfig *config, Error *error) {
    (void)config;
    return FAIL(error, "this model is not built yet");
}

__attribute__((weak)) const VitFamily FRAME_VIT = {.settle = refuse};
