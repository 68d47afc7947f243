// Where each place lies. A learned frequency only means something together with its model's coordinates.
#include "position/encoding.h"

// Of index i among n, on an axis that had n0 in training.
static double coordinate(Coordinates mode, double i, double n, double n0) {
    double across = n > 1 ? i / (n - 1) : 0.5; // from 0 to 1
    switch (mode) {
    case COORDINATES_CENTERED: return 2 * M_PI / n0 * (i - (n - 1) / 2);
    case COORDINATES_PAPER: return n / n0 * M_PI * (2 * across - 1);
    case COORDINATES_LIERE: return n / n0 * across;
    case COORDINATES_UNIT: return (i + 0.5) / n - 0.5;
    case COORDINATES_DINO: return 2 * (i + 0.5) / n - 1;
    default: return i;
    }
}

Ladder axis_ladder(const Positions *p, int axis, int64_t length) {
    const Grid *grid = &p->grid;
    double n0 = (double)grid->trained[axis], n = fmax(2, n0);
    double spacing =
        coordinate(p->config.coordinates, 1, n, n0) - coordinate(p->config.coordinates, 0, n, n0);
    return (Ladder){.base = p->config.base,
                    .width = p->width,
                    .count = p->width / 2 / grid->axes,
                    .spacing = spacing,
                    .trained = grid->trained[axis],
                    .length = on_text(p) ? length : grid->side[axis]};
}

double linear_squeeze(const Positions *p, Ladder ladder) {
    return p->config.scaling.kind == SCALING_LINEAR ? scaling_factor(&p->config.scaling, ladder) : 1;
}

void fill_coordinates(Batch *batch, void *positions) {
    const Positions *p = positions;
    const Grid *grid = &p->grid;
    int64_t stride = 1; // places between neighbours along the axis
    for (int axis = 0; axis < grid->axes; axis++) {
        Ladder ladder = axis_ladder(p, axis, batch->length);
        double squeeze = linear_squeeze(p, ladder);
        for (int64_t i = 0; i < batch->places; i++) {
            int64_t place = batch->first_place + i - grid->class_token;
            int64_t index = on_text(p) ? place : place / stride % ladder.length + grid->shift[axis];
            double at = coordinate(p->config.coordinates, (double)index, (double)ladder.length,
                                   (double)ladder.trained);
            batch->coordinates[i * grid->axes + axis] = place < 0 ? 0 : at / squeeze;
        }
        stride *= grid->side[axis];
    }
}
