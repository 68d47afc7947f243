// What the channels of a physical field mean, and so how they change when the field is turned or mirrored.
#pragma once

#include "base/arena.h"
#include "base/error.h"

#define CHANNEL_TYPE_NAMES "scalar|vector|pseudo-scalar|pseudo-vector"
typedef enum { CHANNEL_SCALAR, CHANNEL_VECTOR, CHANNEL_PSEUDO_SCALAR, CHANNEL_PSEUDO_VECTOR } ChannelType;

static inline bool channel_is_vector(ChannelType type) { return type & 1; } // with components x, y[, z]
static inline bool channel_is_pseudo(ChannelType type) { return type & 2; } // a mirror changes its sign too

enum { MAX_QUANTITIES = 16, MAX_QUANTITY_NAME = 31, MAX_FIELD_CHANNELS = 3 * MAX_QUANTITIES };

// Neighbouring channels that turn together, such as a velocity.
typedef struct {
    char name[MAX_QUANTITY_NAME + 1];
    ChannelType type;
    bool input_only;      // is given at every step and never predicted, as a force is
    int64_t first, width; // its channels
} Quantity;

typedef struct {
    int64_t axes;             // 2 or 3
    int64_t width, predicted; // channels: all, and those that are not input-only
    int64_t count;
    Quantity quantities[MAX_QUANTITIES];
    char order[4]; // of the grid's axes in the arrays, such as "xy"; empty for x last
} Channels;

// From "[NAME:]TYPE[:input],...", such as "scalar,wind:vector:input". Failures are usage errors.
bool channels_parse(Channels *channels, const char *text, int64_t axes, Error *error);
const char *channels_text(Arena *arena, const Channels *channels); // which parses to the same

bool channels_match(const Channels *a, const Channels *b); // in all but their names
