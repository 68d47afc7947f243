// Evaluates filter bases at turned offsets.
#include "vision/group/basis.h"

#include <math.h>

int64_t group_between(Group g, int64_t a, int64_t b) {
    const int64_t n = g.rotations, turn = a < n ? b % n - a % n : a % n - b % n;
    return ((a < n) != (b < n)) * n + (turn + n) % n;
}

// From the filter's centre, with y upwards.
typedef struct {
    double x, y;
} Offset;

static Offset offset_of(int64_t tap, int64_t side) {
    const int64_t row = tap / side, col = tap % side;
    return (Offset){(double)col - (double)(side - 1) / 2, (double)(side - 1) / 2 - (double)row};
}

static Offset turned_back(Group g, int64_t element, Offset e) {
    const double angle = 2 * M_PI * (double)(element % g.rotations) / (double)g.rotations;
    const double y = cos(angle) * e.y - sin(angle) * e.x;
    return (Offset){cos(angle) * e.x + sin(angle) * e.y, element < g.rotations ? y : -y};
}

// Corners would leave the square at oblique angles, so groups that have those keep to a disc.
static bool in_support(Group g, int64_t side, Offset e) {
    return g.rotations <= 4 || hypot(e.x, e.y) <= (double)side / 2;
}

static Filters new_filters(Arena *arena, Group g, int64_t count, int64_t side) {
    return (Filters){count, side, NEW(arena, double, (g.size * count * side * side))};
}

static double *function_of(Filters f, int64_t element, int64_t function) {
    return f.values + (element * f.count + function) * f.side * f.side;
}

double filter_at(Filters f, int64_t element, int64_t function, int64_t row, int64_t col) {
    const bool inside = row >= 0 && row < f.side && col >= 0 && col < f.side;
    return inside ? function_of(f, element, function)[row * f.side + col] : 0;
}

Filters averaged_filters(Arena *arena, Group g, Filters f, int64_t mean) {
    Filters wide = new_filters(arena, g, f.count, f.side + mean - 1);
    for (int64_t i = 0; i < g.size * f.count; i++)
        for (int64_t tap = 0; tap < f.side * f.side; tap++)
            for (int64_t shift = 0; shift < mean * mean; shift++) {
                const int64_t row = tap / f.side + shift / mean, col = tap % f.side + shift % mean;
                function_of(wide, 0, i)[row * wide.side + col] +=
                    function_of(f, 0, i)[tap] / (double)(mean * mean);
            }
    return wide;
}

Filters pixel_filters(Arena *arena, Group g, int64_t side) {
    Offset *support = NEW(arena, Offset, side * side);
    int64_t count = 0;
    for (int64_t tap = 0; tap < side * side; tap++)
        if (in_support(g, side, offset_of(tap, side))) support[count++] = offset_of(tap, side);
    Filters f = new_filters(arena, g, count, side);
    for (int64_t h = 0; h < g.size; h++)
        for (int64_t tap = 0; tap < side * side; tap++) {
            const Offset e = turned_back(g, h, offset_of(tap, side));
            for (int64_t i = 0; i < count && in_support(g, side, e); i++)
                function_of(f, h, i)[tap] =
                    fmax(0, 1 - fabs(e.x - support[i].x)) * fmax(0, 1 - fabs(e.y - support[i].y));
        }
    return f;
}

// The ring's profile times cos(frequency angle), or the sine.
typedef struct {
    double radius, width;
    int frequency;
    bool sine;
} Harmonic;

static double ring_profile(Harmonic h, Offset e) {
    const double distance = hypot(e.x, e.y);
    return h.frequency && distance == 0 ? 0 : exp(-0.5 * pow((distance - h.radius) / h.width, 2));
}

// A cosine and its sine share the factor, so that their span turns without distortion.
static double unit_scale(Harmonic h, int64_t side) {
    double squares = 0;
    for (int64_t tap = 0; tap < side * side; tap++) squares += pow(ring_profile(h, offset_of(tap, side)), 2);
    return 1 / sqrt(h.frequency ? squares / 2 : squares);
}

// Up to a side of 9, the widths and the highest frequencies are escnn's defaults. An even square has no
// centre for the rings, so it takes the mean of four.
Filters ring_filters(Arena *arena, Group g, int64_t side) {
    if (side % 2 == 0) return averaged_filters(arena, g, ring_filters(arena, g, side - 1), 2);
    LIST(Harmonic) list = {0};
    for (int ring = 0; ring <= side / 2; ring++) {
        const bool outermost = ring > 0 && ring == side / 2;
        const double width = ring == 0 ? 0.005 : outermost ? 0.4 : 0.6;
        const int highest = outermost ? 2 : ring == 2 ? 3 : 2 * ring;
        for (int i = 0; i <= 2 * highest; i++)
            PUSH(arena, list, (Harmonic){ring, width, (i + 1) / 2, i > 0 && i % 2 == 0});
    }
    Filters f = new_filters(arena, g, list.count, side);
    for (int64_t i = 0; i < list.count; i++) {
        const Harmonic harmonic = list.items[i];
        const double scale = unit_scale(harmonic, side);
        for (int64_t h = 0; h < g.size; h++)
            for (int64_t tap = 0; tap < side * side; tap++) {
                const Offset e = turned_back(g, h, offset_of(tap, side));
                const double angle = harmonic.frequency * atan2(e.y, e.x);
                function_of(f, h, i)[tap] =
                    scale * ring_profile(harmonic, e) * (harmonic.sine ? sin(angle) : cos(angle));
            }
    }
    return f;
}
