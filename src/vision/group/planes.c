// Lists the terms of the maps between planes.
#include "vision/group/planes.h"

#include <string.h>

typedef LIST(int32_t) Sizes;

// Numbers the positions square by square. The first square along an axis lacks `shift` of them.
static int32_t *tiled_order(Arena *arena, Sizes *sizes, int64_t side, int64_t tile, int64_t shift) {
    int32_t *row = NEW(arena, int32_t, side * side), next = 0;
    for (int64_t top = -shift; top < side; top += tile)
        for (int64_t left = -shift; left < side; left += tile) {
            const int32_t first = next;
            for (int64_t y = max64(top, 0); y < min64(top + tile, side); y++)
                for (int64_t x = max64(left, 0); x < min64(left + tile, side); x++)
                    row[y * side + x] = next++;
            if (sizes) PUSH(arena, *sizes, next - first);
        }
    return row;
}

Plane plane_of(Graph *graph, Tensor *values, int64_t side, int64_t tile) {
    return (Plane){values, side, tiled_order(graph->arena, NULL, side, tile, 0)};
}

// A patch's values are in the order (channel, y, x).
Plane plane_of_cells(Graph *graph, Cutting c) {
    SCOPED_ARENA(scratch);
    const int32_t *in_cells = tiled_order(&scratch, NULL, c.side, c.cell, 0),
                  *in_patches = tiled_order(&scratch, NULL, c.side, c.patch, 0);
    const int64_t area = c.patch * c.patch, cells = c.side / c.cell;
    Terms terms = {0};
    for (int64_t pixel = 0; pixel < c.side * c.side; pixel++)
        for (int64_t channel = 0, at = in_patches[pixel]; channel < c.channels; channel++)
            PUSH(&scratch, terms,
                 (Term){(int32_t)(in_cells[pixel] * c.channels + channel),
                        (int32_t)((at / area * c.channels + channel) * area + at % area), 1});
    Tensor *values = nn_remap_sequences(graph, nn_features(graph, area * c.channels), cells * cells,
                                        c.cell * c.cell * c.channels, graph->operand, (Mapping){terms, 1, 1});
    return plane_of(graph, values, cells, 1);
}

// The result has a position for each square. It keeps the order of the rows if it can.
static Plane map_squares(Graph *graph, Plane in, Squares s, bool mean, Type type) {
    SCOPED_ARENA(scratch);
    const int64_t side = (in.side + 2 * s.pad - s.span) / s.stride + 1, area = s.span * s.span;
    const Plane out = side == in.side ? in : plane_of(graph, NULL, side, 1);
    Terms terms = {0};
    for (int64_t at = 0; at < side * side; at++)
        for (int64_t tap = 0; tap < area; tap++) {
            const int64_t y = at / side * s.stride - s.pad + tap / s.span,
                          x = at % side * s.stride - s.pad + tap % s.span;
            if (y >= 0 && y < in.side && x >= 0 && x < in.side)
                PUSH(&scratch, terms,
                     (Term){mean ? out.row[at] : (int32_t)(out.row[at] * area + tap), in.row[y * in.side + x],
                            mean ? 1 / (float)area : 1});
        }
    const int64_t width = in.values->cols;
    return plane_with(out, nn_remap_sequences(graph, in.values, side * side, mean ? width : area * width,
                                              type, (Mapping){terms, width, 1}));
}

Plane plane_neighbourhoods(Graph *graph, Plane in, Squares squares) {
    if (squares.span == 1 && squares.stride == 1) return in;
    return map_squares(graph, in, squares, false, graph->operand);
}

Plane plane_pool(Graph *graph, Plane in, int64_t span, Type type) {
    return map_squares(graph, in, (Squares){span, span, 0}, true, type);
}

Plane plane_windows(Graph *graph, AttentionInputs *attention, Plane in, int64_t window, bool shifted) {
    SCOPED_ARENA(scratch);
    const int64_t count = in.side * in.side, width = in.values->cols;
    attention->window = min64(window * window, count);
    if (window >= in.side) return in;
    Sizes sizes = {0};
    const int32_t *row = tiled_order(graph->arena, &sizes, in.side, window, shifted ? window / 2 : 0);
    attention->window_rows = sizes.items;
    if (memcmp(row, in.row, count * sizeof *row) == 0) return in;
    Terms terms = {0};
    for (int64_t at = 0; at < count; at++) PUSH(&scratch, terms, (Term){row[at], in.row[at], 1});
    return (Plane){
        nn_remap_sequences(graph, in.values, count, width, in.values->type, (Mapping){terms, width, 1}),
        in.side, row};
}
