// Fixed sinusoids added to the input (Vaswani et al. 2017). On a grid, each axis has a share of the channels.
#include "position/encoding.h"

typedef struct {
    const Positions *positions;
    int64_t dim;
} Sinusoids;

static void fill(float *out, const Batch *batch, void *context) {
    const Sinusoids *table = context;
    const Positions *p = table->positions;
    int64_t axes = p->grid.axes, pairs = table->dim / 2 / axes;
    // The original multiplies token embeddings by sqrt(D), so that the sinusoids do not swamp them.
    double size = on_text(p) ? 1 / sqrt((double)table->dim) : 1;
    for (int64_t m = 0; m < axes * pairs; m++) {
        // In radians a place, whatever unit a rotation beside it gives the coordinates.
        double frequency =
            pow(10000, -(double)(m % pairs) / (double)pairs) / axis_ladder(p, (int)(m / pairs), 0).spacing;
        for (int64_t place = p->grid.class_token; place < batch->places; place++) {
            double angle = frequency * batch->coordinates[place * axes + m / pairs];
            out[place * table->dim + 2 * m] = (float)(size * sin(angle));
            out[place * table->dim + 2 * m + 1] = (float)(size * cos(angle));
        }
    }
}

static Tensor *input(Stack *s) {
    Sinusoids *table = NEW(s->graph->arena, Sinusoids, 1);
    *table = (Sinusoids){s->positions, s->config->dim};
    return nn_lookup(s->graph, nn_input(s->graph, 0, table->dim, fill, table), BY_PLACE);
}

const Encoding ENCODING_SINUSOIDAL = {.name = "sinusoidal",
                                      .summary = "fixed waves added to the input",
                                      .parameters = "0",
                                      .guarantee = "none",
                                      .axes = ANY_AXES,
                                      .hooks.input = input};
