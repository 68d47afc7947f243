// Draws a grid of values in colour or in grey.
#include "study/chart.h"
#include "study/chart/svg.h"

#include <math.h>

enum { WIDTH = 240, WIDE_WIDTH = 400, BAR_STEPS = 32 };

static const char *colour_of(Arena *arena, double share, bool grey) {
    uint8_t rgb[3];
    viridis(rgb, share);
    if (grey) rgb[0] = rgb[1] = rgb[2] = (uint8_t)lround(255 * fmax(0, fmin(1, share)));
    return arena_format(arena, "#%02x%02x%02x", rgb[0], rgb[1], rgb[2]);
}

static double widest(Strings labels) {
    double width = 0;
    for (int64_t i = 0; i < labels.count; i++) width = fmax(width, text_width(labels.items[i]));
    return width;
}

// Every how many cells a label fits: 1, 2, 5, 10, 20 and so on.
static int64_t label_step(double room, double cell) {
    int64_t step = 1;
    for (int i = 0; (double)step * cell < room; i++) step = i % 3 == 1 ? step / 2 * 5 : step * 2;
    return step;
}

typedef struct {
    double x, y, width, height;
} Box;

static void draw_cells(FILE *out, const HeatMap *map, Box cell) {
    SCOPED_ARENA(scratch);
    double span = map->most > map->least ? map->most - map->least : 1;
    put(out, "<g shape-rendering='crispEdges' transform='translate(%f %f) scale(%r)'>", cell.x, cell.y,
        arena_format(&scratch, "%.4f %.4f", cell.width, cell.height));
    put(out, "<rect " SHADED " width='%d' height='%d'/>", (int)map->cols, (int)map->rows);
    for (int row = 0; row < map->rows; row++)
        for (int col = 0, end; col < map->cols; col = end) { // equal neighbours are one rectangle
            const double *values = map->values + row * map->cols;
            for (end = col + 1; end < map->cols && values[end] == values[col];) end++;
            if (!isnan(values[col]))
                put(out, "<path fill='%r' d='M%d %dH%dv1H%d'/>",
                    colour_of(&scratch, (values[col] - map->least) / span, map->grey), col, row, end, col);
        }
    put(out, "</g>\n");
    bool numbered = map->most == 100 && cell.width >= 22 && cell.height >= 15;
    for (int64_t i = 0; numbered && i < map->rows * map->cols; i++) {
        int64_t row = i / map->cols, col = i % map->cols;
        if (!isnan(map->values[i]))
            put(out, "<text font-size='10' text-anchor='middle' fill='%r' x='%f' y='%f'>%d</text>",
                map->values[i] > 55 ? "#111" : "#fff", cell.x + ((double)col + 0.5) * cell.width,
                cell.y + ((double)row + 0.5) * cell.height + 3.5, (int)floor(map->values[i] + 1e-9));
    }
    for (int pass = 0; map->boxed_cols && pass < 2; pass++)
        put(out, "<rect fill='none' %r x='%f' y='%f' width='%f' height='%f'/>",
            pass ? "stroke='#e5383b' stroke-width='1.6'" : "stroke='#fff' stroke-width='3'", cell.x, cell.y,
            (double)map->boxed_cols * cell.width, (double)map->boxed_rows * cell.height);
}

static void draw_bar(FILE *out, const HeatMap *map, Box bar) {
    SCOPED_ARENA(scratch);
    for (int i = 0; i < BAR_STEPS; i++)
        put(out, "<rect fill='%r' x='%f' y='%f' width='%f' height='%f'/>",
            colour_of(&scratch, (i + 0.5) / BAR_STEPS, false), bar.x + bar.width * i / BAR_STEPS, bar.y,
            bar.width * (BAR_STEPS - i) / BAR_STEPS, bar.height);
    svg_text(out, bar.x - 4, bar.y + 8, ANCHOR_END, false, arena_format(&scratch, "%.3g", map->least));
    svg_text(out, bar.x + bar.width + 4, bar.y + 8, ANCHOR_START, false,
             arena_format(&scratch, "%.3g%s", map->most, map->unit));
}

void draw_heat_map(FILE *out, const HeatMap *map) {
    double width = map->wide ? WIDE_WIDTH : WIDTH, left = widest(map->row_labels) + (map->y_title ? 26 : 4),
           inner = width - left - 8;
    int64_t down = map->col_labels.count ? map->rows : max64(map->rows, map->cols);
    Box cell = {left, 26, inner / (double)map->cols, map->wide ? 22 : inner / (double)down};
    if (!map->col_labels.count) cell.width = cell.height;
    bool upright = map->wide && widest(map->col_labels) > 12;
    double bottom = cell.y + cell.height * (double)map->rows, below = bottom;
    if (map->col_labels.count) below += upright ? widest(map->col_labels) + 8 : 18;
    if (map->x_title) below += 18;
    svg_begin(out, width, below + 26, map->heading);
    draw_cells(out, map, cell);
    for (int64_t step = label_step(15, cell.height), i = step - 1; i < map->row_labels.count; i += step)
        svg_text(out, left - 5, cell.y + ((double)i + 0.5) * cell.height + 4, ANCHOR_END, false,
                 map->row_labels.items[i]);
    for (int64_t step = map->wide ? 1 : label_step(widest(map->col_labels) + 4, cell.width), i = step - 1;
         i < map->col_labels.count; i += step) {
        const char *label = map->col_labels.items[i];
        double x = left + ((double)i + 0.5) * cell.width, half = text_width(label) / 2;
        svg_text(out, upright ? x + 4 : fmin(x, width - half), bottom + (upright ? 4 + half : 15),
                 upright ? ANCHOR_UPRIGHT : ANCHOR_MIDDLE, map->wide, label);
    }
    if (map->x_title) svg_text(out, left + inner / 2, below - 3, ANCHOR_MIDDLE, true, map->x_title);
    if (map->y_title) svg_text(out, 12, (cell.y + bottom) / 2, ANCHOR_UPRIGHT, true, map->y_title);
    if (!map->grey) draw_bar(out, map, (Box){left + inner / 2 - 45, below + 10, 90, 8});
    put(out, "</svg>\n");
}
