// Positional encodings: the registry, and how a choice of them is attached to a stack.
#pragma once

#include "nn/stack.h"
#include "position/scaling.h"

#define COORDINATE_NAMES "auto|centered|paper|index|liere|unit|dino"
typedef enum {
    COORDINATES_AUTO,
    COORDINATES_CENTERED,
    COORDINATES_PAPER,
    COORDINATES_INDEX,
    COORDINATES_LIERE,
    COORDINATES_UNIT,
    COORDINATES_DINO
} Coordinates;

#define TAPE_NAMES "full|attention|mlp|non-equivariant|non-tensorial"
typedef enum { TAPE_FULL, TAPE_ATTENTION, TAPE_MLP, TAPE_NON_EQUIVARIANT, TAPE_NON_TENSORIAL } TapeVariant;

// What the user chooses. 0 stands for the default.
typedef struct {
    const char *name; // registered names, joined by +
    double base, rotary_share;
    Scaling scaling;
    Coordinates coordinates;
    int64_t block;        // of liere and comrope
    int64_t places;       // learned's rows, random-rope's pool, abacus's largest offset, or fire's threshold
    int64_t first_length; // of text, when the model was new: later training must not move those defaults
    TapeVariant tape;
    int64_t tape_inner;
} PositionConfig;

// Text has one axis, whose side is the length of the request. Places run along x first.
typedef struct {
    int axes;
    int64_t side[MAX_AXES], trained[MAX_AXES];
    int64_t shift[MAX_AXES]; // moves a grid, to measure its symmetry
    bool class_token;        // at place 0, with coordinates 0
} Grid;

typedef struct Positions Positions;

enum { TEXT = 1 << 1, PLANE = 1 << 2, VOLUME = 1 << 3, ANY_AXES = TEXT | PLANE | VOLUME };

// docs/encodings.md shows how to write one.
typedef struct {
    // `phasor encodings` prints these four.
    const char *name, *summary;
    const char *parameters; // L layers, H key heads of width d, D = width, M axes, T places, b = block
    const char *guarantee;
    int axes;
    const char *other_axes; // why it has no others; needed unless it has ANY_AXES
    Hooks hooks;

    // The rest may be left out.
    bool (*relative)(const Positions *, int axis); // do scores ignore a shift along it?
    int64_t (*least_width)(const Positions *);     // of a head
    int64_t (*reach)(const Positions *);           // the longest text
    // Refuses a model, or another part of the choice, that does not suit it.
    bool (*check)(const Positions *, const StackConfig *, Error *);
    Coordinates coordinates; // its default on a grid
    bool scalable;           // its frequencies come from scaled_frequency, so that every scaling applies
    bool draws_places;       // it replaces the coordinates, in a way that depends on the request's length
    bool reads_digits;       // of Positions
} Encoding;

extern const Encoding *const ENCODINGS[];
extern const int64_t ENCODING_COUNT;

struct Positions {
    PositionConfig config; // with its defaults filled in
    Grid grid;
    const Encoding *parts[8];                  // ends with NULL
    Hooks hooks;                               // of all the parts
    bool scalable, draws_places, reads_digits; // some part is or does
    int64_t width;                             // of the part of a head that may turn
    const bool *digits;                        // which tokens are digits, if a part reads that
};

bool positions_open(Positions *positions, const PositionConfig *config, Grid grid, const StackConfig *stack,
                    Error *error);
bool positions_have(const Positions *positions, const char *name);

// What the encodings claim, and the tests hold them to: that scores ignore a shift along this axis.
bool positions_relative(const Positions *positions, int axis);

// If so, requests of two lengths cannot share a batch.
bool positions_depend_on_length(const Positions *positions);

int64_t positions_reach(const Positions *positions); // the longest text
bool positions_check_length(const Positions *positions, int64_t length, Error *error);

// A stack whose batches get their coordinates, and whose hooks are set.
Stack positions_stack(const Positions *positions, Graph *graph, const StackConfig *config);

// config.c: the members of a model's config.json. Ours are in its object "phasor"; the others are
// transformers'.
bool position_config_read(PositionConfig *config, Arena *arena, const json_t *json, Error *error);
void position_config_write(json_t *json, const Positions *positions);

// Whether transformers computes the same from those members, as plain or scaled RoPE.
bool positions_are_rope(const Positions *positions);
