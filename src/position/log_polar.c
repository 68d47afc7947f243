// Log-polar RoPE: pairs turn by the log of the radius and by whole multiples of the angle; in 3-D also by z.
#include "position/encoding.h"

static void fill_phasors(float *out, const Batch *batch, void *positions) {
    const Positions *p = positions;
    const Scaling none = {0};
    Ladder ladder = axis_ladder(p, 0, 0);
    int64_t axes = p->grid.axes, pairs = axes * ladder.count;
    for (int64_t place = 0; place < batch->places; place++, out += 2 * pairs) {
        const double *at = batch->coordinates + place * axes;
        double radius = hypot(at[0], at[1]);
        const double along[] = {radius ? log(radius / ladder.spacing) : 0, atan2(at[1], at[0]), at[axes - 1]};
        for (int64_t m = 0; m < pairs; m++) {
            int64_t axis = m / ladder.count, j = m % ladder.count;
            double angle =
                along[axis] * (axis == 1 ? (double)(1 + j % 4) : scaled_frequency(&none, ladder, j));
            bool defined = axis != 1 || radius; // the centre has no angle
            out[m] = defined ? (float)cos(angle) : 0;
            out[pairs + m] = defined ? (float)sin(angle) : 0;
        }
    }
}

static Rotation rotation(Stack *s) {
    Positions *p = s->positions;
    if (s->layer > 0) return s->rotation;
    Blocks blocks = pairs_by_axis(p);
    return rotation_of(nn_input(s->graph, 0, blocks.width, fill_phasors, p), blocks);
}

static bool along_z(UNUSED const Positions *p, int axis) { return axis == 2; }

const Encoding ENCODING_LOG_POLAR = {.name = "log-polar",
                                     .summary = "rotary pairs over log radius and angle",
                                     .parameters = "0",
                                     .guarantee = "scores ignore turning the places about the centre",
                                     .axes = PLANE | VOLUME,
                                     .other_axes = "an angle needs two axes",
                                     .hooks.rotation = rotation,
                                     .relative = along_z,
                                     .least_width = pair_for_each_axis};
