// Spherical RoPE (van de Geijn et al. 2025): triplets turn by X(tx) Y(ty) Z(tz), which do not commute.
//
// A turn in a plane is G0 + e^it G + e^-it conj(G), so each entry of the product is a sum of cosines and
// sines of the angles +-tx +-ty +-tz. Those are pairs' phasors, and one linear map takes them to the
// matrices.
#include "position/encoding.h"

#include <complex.h>

// Combinations of signs are numbers in balanced ternary, a digit an axis. The negative ones are conjugates.
static int sign_of(int64_t combination, int axis) {
    int64_t digits = combination + 13; // 111 in ternary, which makes each digit 0, 1 or 2
    while (axis--) digits /= 3;
    return (int)(digits % 3) - 1;
}

static double complex turn_entry(int axis, int sign, int row, int col) {
    int still = axis; // X turns the plane (1, 2), Y (0, 2) and Z (0, 1)
    if (row == still || col == still || !sign) return !sign && row == still && col == still;
    return row == col ? 0.5 : (row < col ? 0.5 : -0.5) * sign * I;
}

// Entry (row, col) of the coefficient of one combination, in the product of the turns from `axis` on.
static double complex coefficient(int64_t combination, int axis, int axes, int row, int col) {
    if (axis == axes) return row == col;
    double complex sum = 0;
    for (int k = 0; k < 3; k++)
        sum += turn_entry(axis, sign_of(combination, axis), row, k) *
               coefficient(combination, axis + 1, axes, k, col);
    return sum;
}

// `frequencies` is [axes, heads x triplets].
static Rotation turn_triplets(Stack *s, Tensor *frequencies, int64_t heads, bool learned) {
    const Positions *p = s->positions;
    int axes = p->grid.axes;
    int64_t n = p->width / 3, combinations = (int64_t[]){2, 5, 14}[axes - 1], cols = heads * combinations * n;
    Terms spread = {0}, entries = {0};
    for (int64_t c = 0; c < combinations; c++) {
        for (int64_t i = 0; i < axes * heads * n; i++)
            add_term(s, &spread, (i / n * combinations + c) * n + i % n, i,
                     (double)sign_of(c, (int)(i / n / heads)) * (learned ? learned_scale(p, i % n, n) : 1));
        for (int entry = 0; entry < 9; entry++) {
            double complex weight = (c ? 2 : 1) * coefficient(c, 0, axes, entry / 3, entry % 3);
            if (creal(weight)) add_term(s, &entries, state_run(3, entry / 3, entry % 3), c, creal(weight));
            if (cimag(weight))
                add_term(s, &entries, state_run(3, entry / 3, entry % 3), combinations + c, -cimag(weight));
        }
    }
    Tensor *phasors = nn_rotations(s->graph, map_values(s, frequencies, axes, cols, spread),
                                   (Blocks){2 * combinations * n, 2}, NULL);
    return rotation_of(nn_remap(s->graph, phasors, 0, heads * 9 * n, (Mapping){entries, n, heads}),
                       (Blocks){3 * n, 3});
}

static void fill_frequencies(float *out, const Batch *batch, void *positions) {
    const Positions *p = positions;
    for (int64_t n = p->width / 3, i = 0; i < p->grid.axes * n; i++)
        out[i] = (float)scaled_frequency(&p->config.scaling, axis_ladder(p, 0, batch->length), i % n);
}

static Rotation fixed_rotation(Stack *s) {
    Positions *p = s->positions;
    if (s->layer > 0) return s->rotation;
    return turn_triplets(s, nn_input(s->graph, p->grid.axes, p->width / 3, fill_frequencies, p), 1, false);
}

static Rotation learned_rotation(Stack *s) {
    const Positions *p = s->positions;
    int64_t heads = rotation_heads(s);
    return turn_triplets(
        s, layer_weight(s, "frequencies", p->grid.axes, heads * (p->width / 3), learned_frequencies(p)),
        heads, true);
}

// The outermost turns of q and k meet, and cancel.
static bool along_x(UNUSED const Positions *p, int axis) { return axis == 0; }
static int64_t triplet(UNUSED const Positions *p) { return 3; }

#define SPHERICAL(hook)                                                                                      \
    .guarantee = "shift-invariant along x only", .axes = ANY_AXES, .hooks.rotation = (hook),                 \
    .relative = along_x, .least_width = triplet

const Encoding ENCODING_SPHERICAL = {.name = "spherical",
                                     .summary = "triplets turned about one axis after another",
                                     .parameters = "0",
                                     SPHERICAL(fixed_rotation)};
const Encoding ENCODING_SPHERICAL_LEARNED = {.name = "spherical-learned",
                                             .summary = "spherical, with learned frequencies",
                                             .parameters = "L H M d/3",
                                             SPHERICAL(learned_rotation)};
