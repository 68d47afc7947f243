// The registry. An encoding is one file and one line here.
#include "position/position.h"

// clang-format off
#define EACH_ENCODING(X) \
    X(NONE) \
    X(LEARNED) \
    X(SINUSOIDAL) \
    X(ROPE) \
    X(YARN) \
    X(XPOS) \
    X(ALIBI) \
    X(T5) \
    X(FIRE) \
    X(RANDOM_ROPE) \
    X(ABACUS) \
    X(TAPE) \
    X(AXIAL) \
    X(AXIAL_LEARNED) \
    X(UNIFORM) \
    X(MIXED) \
    X(SPHERICAL) \
    X(SPHERICAL_LEARNED) \
    X(LIERE) \
    X(COMROPE) \
    X(STRING) \
    X(LOG_POLAR)
// clang-format on

#define DECLARE(name) extern const Encoding ENCODING_##name;
#define ADDRESS(name) &ENCODING_##name,

EACH_ENCODING(DECLARE)
const Encoding *const ENCODINGS[] = {EACH_ENCODING(ADDRESS)};
const int64_t ENCODING_COUNT = COUNT(ENCODINGS);
