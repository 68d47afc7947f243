// Each step expands a layer's few weights into an ordinary matrix. The expansion is a fixed linear map, so
// the graph supplies its gradient.
#include "vision/group/layers.h"

#include <math.h>

// Smaller values are rounding error in an angle, or the far tail of a ring.
#define NEGLIGIBLE 1e-9

// Each of a row's runs, `times` over.
static Tensor *repeat_runs(Graph *graph, Tensor *row, int64_t run, int64_t times, int64_t rows) {
    SCOPED_ARENA(scratch);
    Terms terms = {0};
    for (int32_t i = 0; i < times; i++) PUSH(&scratch, terms, (Term){i, 0, 1});
    return nn_remap(graph, row, rows, row->cols * times / rows, (Mapping){terms, run, row->cols / run});
}

// One row of a lifting's product reads the cells around one cell, and writes all of that cell's positions.
typedef struct {
    int64_t cell, positions; // a side, in pixels and in positions
    int64_t pad, reach;      // in pixels and in cells
} Cells;

// [field, function, channel] to [position in the cell, field, h] x [cell around it, its pixel, channel].
static Tensor *expand_lifting(const GroupLayers *l, Tensor *weight, Filters f, Lifting lifting, Cells c) {
    SCOPED_ARENA(scratch);
    const int64_t size = l->group.size, fields = lifting.weight.rows, span = 2 * c.reach + 1,
                  area = c.cell * c.cell, taps = span * span * area, corner = c.pad - c.reach * c.cell;
    Terms terms = {0};
    for (int64_t at = 0; at < c.positions * c.positions * size * taps; at++) {
        const int64_t position = at / taps / size, h = at / taps % size, tap = at % taps;
        const int64_t y = corner + tap / area / span * c.cell + tap % area / c.cell - position / c.positions,
                      x = corner + tap / area % span * c.cell + tap % c.cell - position % c.positions;
        for (int64_t i = 0; i < f.count; i++) {
            const double value = filter_at(f, h, i, y, x);
            for (int64_t field = 0; field < fields && fabs(value) > NEGLIGIBLE; field++)
                PUSH(&scratch, terms,
                     (Term){(int32_t)(((position * fields + field) * size + h) * taps + tap),
                            (int32_t)(field * f.count + i), (float)value});
        }
    }
    return nn_remap(l->graph, weight, c.positions * c.positions * fields * size, taps * lifting.channels,
                    (Mapping){terms, lifting.channels, 1});
}

// Pictures have few channels, so at stride 1 a row for each pixel would be too short to multiply quickly.
Plane group_lift(const GroupLayers *l, Lifting lifting) {
    SCOPED_ARENA(scratch);
    Graph *graph = l->graph;
    const Filters f = l->filters(&scratch, l->group, lifting.kernel);
    const int64_t cell = lifting.stride == 1 && lifting.patch % 2 == 0 ? 2 : lifting.stride,
                  pad = (f.side + 1 - lifting.stride) / 2, cols = f.count * lifting.channels;
    const Cells c = {cell, cell / lifting.stride, pad, ceil_div(pad, cell)};
    Tensor *weight = nn_weight(
        graph, (WeightSpec){{lifting.weight}, cols, .role = ROLE_OUTER, .deviation = sqrtf(2 / (float)cols)});
    Plane in = plane_of_cells(graph, (Cutting){lifting.side, lifting.channels, lifting.patch, cell});
    in = plane_neighbourhoods(graph, in, (Squares){2 * c.reach + 1, 1, c.reach});
    Tensor *out =
        nn_linear(graph, (Linear){in.values, expand_lifting(l, weight, f, lifting, c), .exact = true});
    return plane_of(graph, nn_reshape(graph, out, lifting.weight.rows * l->group.size), in.side * c.positions,
                    c.positions);
}

// For each output field, [any, h^-1 h'] to [h] x [any, h'].
static Tensor *turn_fields(const GroupLayers *l, Tensor *weight) {
    SCOPED_ARENA(scratch);
    const int64_t size = l->group.size, cols = weight->cols;
    if (size == 1) return weight;
    Terms terms = {0};
    for (int64_t h = 0; h < size; h++)
        for (int64_t col = 0; col < cols; col++)
            PUSH(&scratch, terms,
                 (Term){(int32_t)(h * cols + col),
                        (int32_t)(col - col % size + group_between(l->group, h, col % size)), 1});
    return nn_remap(l->graph, weight, weight->rows * size, cols, (Mapping){terms, 1, weight->rows});
}

// For each output field, [h] x [function, channel] to [h] x [offset, channel].
static Tensor *turn_offsets(const GroupLayers *l, Tensor *weight, Filters f) {
    SCOPED_ARENA(scratch);
    const int64_t size = l->group.size, taps = f.side * f.side, width = weight->cols / f.count;
    if (taps == 1) return weight;
    Terms terms = {0};
    for (int64_t h = 0; h < size; h++)
        for (int64_t tap = 0; tap < taps; tap++)
            for (int64_t i = 0; i < f.count; i++) {
                const double value = filter_at(f, h, i, tap / f.side, tap % f.side);
                if (fabs(value) > NEGLIGIBLE)
                    PUSH(&scratch, terms,
                         (Term){(int32_t)(h * taps + tap), (int32_t)(h * f.count + i), (float)value});
            }
    return nn_remap(l->graph, weight, weight->rows, taps * width,
                    (Mapping){terms, width, weight->rows / size});
}

// A mean of neighbouring results is the result of a wider filter.
Plane group_convolve(const GroupLayers *l, Plane in, Convolution c) {
    SCOPED_ARENA(scratch);
    Graph *graph = l->graph;
    const Filters f = averaged_filters(&scratch, l->group, l->filters(&scratch, l->group, max64(c.kernel, 1)),
                                       max64(c.mean, 1));
    const int64_t cols = f.count * in.values->cols, stride = max64(c.stride, 1);
    Tensor *weight = nn_weight(graph, (WeightSpec){{c.weight[0], c.weight[1], c.weight[2]},
                                                   cols,
                                                   .role = ROLE_HIDDEN,
                                                   .deviation = 1 / sqrtf((float)cols)});
    if (c.scale) {
        Tensor *row = repeat_runs(graph, c.scale, 1, cols, 1);
        weight = nn_multiply(graph, weight, repeat_runs(graph, row, cols, weight->rows, weight->rows));
    }
    weight = turn_offsets(l, turn_fields(l, weight), f);
    in = plane_neighbourhoods(graph, in, (Squares){f.side, stride, (f.side + 1 - stride) / 2});
    return plane_with(in, nn_linear(graph, (Linear){in.values, weight, .base = c.base, .exact = c.exact}));
}

static Tensor *for_each_field(const GroupLayers *l, const char *name, int64_t width, float start) {
    const WeightSpec spec = {{{name, width / l->group.size}}, 1, .offset = start};
    return repeat_runs(l->graph, nn_weight(l->graph, spec), 1, l->group.size, 1);
}

Tensor *group_norm(const GroupLayers *l, Tensor *in, const char *name, double epsilon) {
    Tensor *gain = for_each_field(l, arena_format(l->graph->arena, "%s.weight", name), in->cols, 1);
    Tensor *bias = for_each_field(l, arena_format(l->graph->arena, "%s.bias", name), in->cols, 0);
    return nn_norm(l->graph, in, gain, bias, (float)epsilon);
}

Tensor *group_mean(const GroupLayers *l, Tensor *in) {
    SCOPED_ARENA(scratch);
    const int64_t size = l->group.size, fields = in->cols / size;
    Terms terms = {0};
    for (int32_t h = 0; h < size; h++) PUSH(&scratch, terms, (Term){0, h, 1 / (float)size});
    return nn_remap(l->graph, in, 0, fields, (Mapping){terms, 1, fields});
}
