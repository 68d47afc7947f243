// A look inside a trained model: its rotary frequencies, where it attends, and how TAPE's state moves.
#pragma once

#include "base/json.h"
#include "nn/source.h"
#include "position/position.h"

enum { MAX_INSPECTED_LENGTH = 1024 }; // a longer input has only its frequencies read

typedef struct {
    Model *model;
    const Positions *positions;
    const Source *source; // without one, likewise
    int64_t samples;
} Inspection;

// An object with these members, where they apply:
//   frequencies  [layers, any]: radians a token or a patch; `learned` says whether training could move them
//   attention    [layers, distances]: the mean weight of a key that far away, over an even share
//   state        [layers - 1, places]: |z - z0| / |z0| entering each later layer, for the first sample
//   tokens       [places]: that sample
json_t *inspect(Arena *arena, const Inspection *inspection, Error *error);
