// Draws lines, bands and marks on two axes, or on one axis and named rows.
#include "study/chart/plot.h"

#include <math.h>

enum { HEIGHT = 200, ROW_HEIGHT = 22, LEGEND_ROW = 19, KEY_WIDTH = 27 };

static void begin_series(FILE *out, int style) {
    const char *colour = style < 0 ? "#5b6575" : PALETTE[style % PALETTE_SIZE];
    put(out, "<g class='series c%d' fill='%r' stroke='%r' stroke-linejoin='round'>",
        style < 0 ? PALETTE_SIZE : style % PALETTE_SIZE, colour, colour);
}

void draw_mark(FILE *out, double x, double y, int style) {
    static const char *const SHAPES[] = {"m-3.6 0a3.6 3.6 0 1 0 7.2 0a3.6 3.6 0 1 0-7.2 0",
                                         "m-3.2-3.2h6.4v6.4h-6.4z", "m0-4.4 4.2 7.4h-8.4z",
                                         "m0-4.6 4.4 4.6-4.4 4.6-4.4-4.6z", "m0 4.4 4.2-7.4h-8.4z"};
    put(out, "<path stroke='none' d='M%f %f%r'/>", x, y,
        SHAPES[style < 0 ? 2 * (-1 - style) : style % COUNT(SHAPES)]);
}

void begin_line(FILE *out, int style) {
    put(out, "<path fill='none' stroke-width='1.8' stroke-dasharray='%r' d='",
        (const char *[]){"none", "6 3", "2 2", "8 2 2 2"}[max64(0, style) / PALETTE_SIZE % 4]);
}

void draw_key(FILE *out, int style) {
    put(out, "<svg class='key' viewBox='-6 -6 12 12' aria-hidden='true'>");
    begin_series(out, style);
    draw_mark(out, 0, 0, style);
    put(out, "</g></svg>");
}

static double bounded(const Axis *axis, double value) {
    return axis->least < axis->most ? fmax(axis->least, value) : value;
}

// Along the upper ends of the intervals, and back along the lower.
static void draw_band(FILE *out, const Series *s, const Scale *x, const Scale *y, int opacity) {
    const int64_t count = s->data.count;
    put(out, "<path class='band' stroke='none' fill-opacity='%d%%' d='", opacity);
    for (int64_t i = 0; i < 2 * count; i++) {
        bool upper = i < count;
        Datum d = s->data.items[upper ? i : 2 * count - 1 - i];
        double margin = isnan(d.margin) ? 0 : d.margin, end = upper ? d.y + margin : d.y - margin;
        put(out, "%r%f %f", i ? "L" : "M", scale_pixel(x, d.x), scale_pixel(y, bounded(y->axis, end)));
    }
    put(out, "'/>");
}

static void draw_series(FILE *out, const Series *s, const Scale *x, const Scale *y, const Plot *plot) {
    bool rows = plot->rows.count;
    const Datum *first = s->data.items;
    put(out, "<svg x='%f' y='%f' width='%f' height='%f' viewBox='%f %f %f %f'>", x->from, y->to,
        x->to - x->from, y->from - y->to, x->from, y->to, x->to - x->from, y->from - y->to); // clips
    if (s->drawing <= DRAW_MARKED_LINE && s->data.count > 1) {
        draw_band(out, s, x, y, (int)clamp64(40 / plot->series.count, 4, 14));
        begin_line(out, s->style);
        EACH (d, s->data)
            put(out, "%r%f %f", d > first ? "L" : "M", scale_pixel(x, d->x), scale_pixel(y, d->y));
        put(out, "'/>");
    }
    bool alone = s->drawing == DRAW_MARKS || s->data.count == 1;
    EACH (d, s->data) {
        double across = rows ? d->margin : 0, up = rows ? 0 : d->margin;
        if (s->drawing == DRAW_TICKS) {
            put(out, "<path stroke-opacity='.75' stroke-width='1.4' d='M%f %fv14'/>", scale_pixel(x, d->x),
                scale_pixel(y, d->y) - 7);
            continue;
        }
        if (alone && !isnan(d->margin))
            put(out, "<path stroke-width='1.6' stroke-opacity='.7' d='M%f %fL%f %f'/>",
                scale_pixel(x, d->x - across), scale_pixel(y, bounded(y->axis, d->y - up)),
                scale_pixel(x, d->x + across), scale_pixel(y, d->y + up));
        if (alone || (s->drawing == DRAW_MARKED_LINE && (d - first) % ceil_div(s->data.count, 16) == 0))
            draw_mark(out, scale_pixel(x, d->x), scale_pixel(y, d->y), s->style);
    }
    put(out, "</svg>");
}

static void draw_rule(FILE *out, double x, double y, double across, double down, bool strong) {
    put(out, "<path %r d='M%f %fl%f %f'/>", strong ? AXIS_LINE : GRID_LINE, x, y, across, down);
}

static void draw_axes(FILE *out, const Plot *plot, const Scale *x, const Scale *y) {
    SCOPED_ARENA(scratch);
    double width = x->to - x->from, height = y->from - y->to, taken = -INFINITY;
    if (plot->shade) {
        double edge = fmin(x->to, scale_pixel(x, plot->shade_to));
        put(out, "<rect " SHADED " x='%f' y='%f' width='%f' height='%f'/>", x->from, y->to, edge - x->from,
            height);
        put(out, "<path " AXIS_LINE " stroke-dasharray='3 3' d='M%f %fv%f'/>", edge, y->to - 4, height + 4);
        svg_text(out, fmax(x->from, edge - text_width(plot->shade)), y->to - 7, ANCHOR_START, false,
                 plot->shade);
    }
    for (int64_t i = 0; i < y->ticks; i++) {
        double at = scale_pixel(y, y->at[i]);
        draw_rule(out, x->from, at, width, 0, plot->mark_zero && !plot->rows.count && y->at[i] == 1);
        if (fabs(at - taken) < 15) continue;
        svg_text(out, x->from - 7, at + 4, ANCHOR_END, plot->rows.count, y->labels[i]);
        taken = at;
    }
    taken = -INFINITY;
    for (int64_t i = 0; i < x->ticks; i++) {
        double at = scale_pixel(x, x->at[i]), half = text_width(x->labels[i]) / 2,
               centre = fmin(at, PLOT_WIDTH - 1 - half);
        draw_rule(out, at, y->from, 0, 4, true);
        if (centre - half < taken + 6) continue;
        svg_text(out, centre, y->from + 17, ANCHOR_MIDDLE, false, x->labels[i]);
        taken = centre + half;
    }
    draw_rule(out, x->from, y->from, width, 0, true);
    if (plot->mark_zero && plot->rows.count) draw_rule(out, scale_pixel(x, 0), y->to, 0, height, true);
    const char *title = text_cut(&scratch, plot->x.title, PLOT_WIDTH - 4);
    svg_text(out, fmin(x->from + width / 2, PLOT_WIDTH - 2 - text_width(title) / 2), y->from + 35,
             ANCHOR_MIDDLE, true, title);
    if (plot->y.title) svg_text(out, 13, y->to + height / 2, ANCHOR_UPRIGHT, true, plot->y.title);
}

// Returns the number of rows.
static int lay_out_legend(Datum *places, const char **names, Arena *arena, const Plot *plot) {
    int rows = 0;
    double x = PLOT_WIDTH;
    for (int64_t i = 0; i < plot->series.count; i++) {
        if (!plot->series.items[i].name) continue;
        names[i] = text_cut(arena, plot->series.items[i].name, PLOT_WIDTH - 2 * KEY_WIDTH);
        double width = KEY_WIDTH + text_width(names[i]);
        if (x + width > PLOT_WIDTH) {
            rows++;
            x = 6;
        }
        places[i] = (Datum){x, (rows - 1) * LEGEND_ROW, 0};
        x += width + 8;
    }
    return rows;
}

static void draw_legend_entry(FILE *out, const Series *s, const char *name, double left, double middle) {
    if (s->drawing <= DRAW_MARKED_LINE) {
        begin_line(out, s->style);
        put(out, "M%f %fh22'/>", left, middle);
    }
    if (s->drawing != DRAW_LINE) draw_mark(out, left + 11, middle, s->style);
    put(out, "<text " INK_TEXT " stroke='none' x='%f' y='%f'>%s</text>", left + KEY_WIDTH, middle + 4, name);
}

void draw_plot(FILE *out, const Plot *plot) {
    SCOPED_ARENA(scratch);
    Scale x = scale_fit(plot, false), y = scale_fit(plot, true);
    if (plot->polar && plot->y.log) y.low -= fmax(0.3, 0.3 * (y.high - y.low)); // or the least would be a dot
    scale_choose_ticks(&x, &scratch);
    if (!plot->rows.count) scale_choose_ticks(&y, &scratch);
    for (int64_t i = 0; i < plot->rows.count; i++)
        scale_add_tick(&y, (double)i, text_cut(&scratch, plot->rows.items[i], 0.48 * PLOT_WIDTH));
    for (int64_t i = 0; i < y.ticks; i++) x.from = fmax(x.from, text_width(y.labels[i]));
    x.from += plot->y.title ? 28 : 10;
    x.to = PLOT_WIDTH - 8;
    y.to = 8 + (plot->heading ? 18 : 0) + (plot->shade ? 14 : 0);
    int64_t rows = plot->rows.count;
    y.from = y.to + (double)(rows ? rows * clamp64(HEIGHT / rows, ROW_HEIGHT, 3 * ROW_HEIGHT) : HEIGHT);
    Scale radius = y;
    radius.from = 0;
    radius.to = POLAR_RADIUS;
    if (plot->polar) {
        y.to += POLAR_MARGIN;
        y.from = y.to + 2 * POLAR_RADIUS - 15; // the legend hangs from this
    }
    Datum *places = NEW(&scratch, Datum, plot->series.count);
    const char **names = NEW(&scratch, const char *, plot->series.count);
    int legend_rows = lay_out_legend(places, names, &scratch, plot);

    svg_begin(out, PLOT_WIDTH, y.from + 43 + (legend_rows ? 4 + legend_rows * LEGEND_ROW : 0), plot->heading);
    if (plot->polar)
        draw_polar_axes(out, &radius, y.to);
    else
        draw_axes(out, plot, &x, &y);
    for (int64_t i = 0; i < plot->series.count; i++) {
        const Series *s = &plot->series.items[i];
        begin_series(out, s->style);
        if (plot->polar)
            draw_polar_series(out, s, &radius, y.to);
        else
            draw_series(out, s, &x, &y, plot);
        if (names[i]) draw_legend_entry(out, s, names[i], places[i].x, y.from + 55 + places[i].y);
        put(out, "</g>\n");
    }
    put(out, "</svg>\n");
}
