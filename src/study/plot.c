// Draws lines, bands and marks on two axes, or on one axis and named rows.
#include "study/plot.h"

#include <math.h>

enum { HEIGHT = 200, ROW_HEIGHT = 22, LEGEND_ROW = 19, KEY_WIDTH = 27 };

static double along(const Axis *axis, double value) { return axis->log ? log10(fmax(value, 1e-30)) : value; }
static double share_of(const Scale *s, double value) {
    return fmax(-9, fmin(9, (along(s->axis, value) - s->low) / (s->high - s->low)));
}
static double bounded(const Axis *axis, double value) {
    return axis->least < axis->most ? fmax(axis->least, value) : value;
}
double scale_pixel(const Scale *s, double value) { return s->from + share_of(s, value) * (s->to - s->from); }

// Wide intervals must not flatten the means, so along y they may run off the plot.
static Scale fit(const Plot *plot, bool vertical) {
    const Axis *axis = vertical ? &plot->y : &plot->x;
    if (vertical && plot->rows.count) return (Scale){axis, (double)plot->rows.count - 0.5, .high = -0.5};
    double low = INFINITY, high = -INFINITY, lowest = low, highest = high, margins = 0, count = 0;
    EACH (s, plot->series)
        EACH (d, s->data) {
            double value = vertical ? d->y : d->x,
                   margin = (vertical || plot->rows.count) && !isnan(d->margin) ? d->margin : 0;
            margins += margin, count++;
            low = fmin(low, along(axis, value));
            high = fmax(high, along(axis, value));
            lowest = fmin(lowest, along(axis, axis->log && margin >= value ? value : value - margin));
            highest = fmax(highest, along(axis, value + margin));
        }
    double give = !vertical || high == low ? INFINITY : fmax(0.3 * (high - low), 1.2 * margins / count);
    low = fmax(lowest, low - give);
    high = fmin(highest, high + give);
    if (axis->from_zero || (plot->mark_zero && vertical == !plot->rows.count)) {
        low = fmin(low, 0);
        high = fmax(high, 0);
    }
    if (plot->shade && !vertical) {
        low = fmin(low, along(axis, plot->shade_to));
        high = fmax(high, along(axis, plot->shade_to));
    }
    for (int64_t i = 0; i < axis->labels.count; i++) {
        low = fmin(low, along(axis, axis->at[i]));
        high = fmax(high, along(axis, axis->at[i]));
    }
    if (!(low <= high)) low = high = 0;
    if (axis->least < axis->most) {
        low = fmax(low, along(axis, axis->least));
        high = fmax(low, fmin(high, along(axis, axis->most)));
    }
    if (high - low <= 1e-6 * fabs(high)) {
        double room = axis->whole ? 1 : fmax(0.05 * fabs(high), high ? 0 : 1);
        low -= axis->least < axis->most && low == axis->least ? 0 : room;
        high += axis->least < axis->most && high == axis->most ? 0 : room;
    }
    return (Scale){axis, axis->from_zero ? 0 : low - 0.05 * (high - low), .high = high + 0.05 * (high - low)};
}

static void add_tick(Scale *s, double at, const char *label) {
    if (s->ticks < MOST_TICKS && share_of(s, at) >= 0 && share_of(s, at) <= 1) {
        s->at[s->ticks] = at;
        s->labels[s->ticks++] = label;
    }
}

static const char *tick_text(Arena *arena, double value) {
    double size = fabs(value);
    if (size && size < 0.00099)
        return arena_format(arena, "%s%.3ge−%.0f", value < 0 ? "−" : "",
                            size / pow(10, floor(log10(size) + 1e-9)), -floor(log10(size) + 1e-9));
    return arena_format(arena, "%s%g%s", value < 0 ? "−" : "", size >= 1e4 ? size / 1e3 : size,
                        size >= 1e4 ? "k" : "");
}

static void choose_ticks(Scale *s, Arena *arena) {
    const Axis *axis = s->axis;
    double span = s->high - s->low;
    for (int64_t i = 0; i < axis->labels.count; i++) add_tick(s, axis->at[i], axis->labels.items[i]);
    if (axis->labels.count) return;
    if (axis->log && span > 0.9) {
        for (int every = (int)ceil(span / 6), power = (int)floor(s->low / every) * every; power <= s->high;
             power += every)
            for (int i = 0; i < (span < 2.2 ? 3 : 1); i++) {
                double at = (double[]){1, 2, 5}[i] * pow(10, power);
                add_tick(s, at, tick_text(arena, at));
            }
        return;
    }
    double low = axis->log ? pow(10, s->low) : s->low, high = axis->log ? pow(10, s->high) : s->high;
    double rough = fmax((high - low) / 6, axis->whole), unit = pow(10, floor(log10(rough))),
           step = unit * (rough <= unit       ? 1
                          : rough <= 2 * unit ? 2
                          : rough <= 5 * unit ? 5
                                              : 10);
    for (int64_t i = (int64_t)ceil(low / step); (double)i * step <= high; i++)
        add_tick(s, (double)i * step, tick_text(arena, (double)i * step));
}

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

static void draw_series(FILE *out, const Series *s, const Scale *x, const Scale *y, const Plot *plot) {
    bool rows = plot->rows.count;
    const Datum *first = s->data.items, *end = first + s->data.count;
    put(out, "<svg x='%f' y='%f' width='%f' height='%f' viewBox='%f %f %f %f'>", x->from, y->to,
        x->to - x->from, y->from - y->to, x->from, y->to, x->to - x->from, y->from - y->to); // clips
    if (s->drawing <= DRAW_MARKED_LINE && s->data.count > 1) {
        put(out, "<path class='band' stroke='none' fill-opacity='%d%%' d='",
            (int)clamp64(40 / plot->series.count, 4, 14));
        for (int64_t i = 0, n = s->data.count; i < 2 * n; i++) {
            Datum d = first[i < n ? i : 2 * n - 1 - i];
            put(out, "%r%f %f", i ? "L" : "M", scale_pixel(x, d.x),
                scale_pixel(y, bounded(y->axis, d.y + (isnan(d.margin) ? 0
                                                       : i < n         ? d.margin
                                                                       : -d.margin))));
        }
        put(out, "'/>");
        begin_line(out, s->style);
        for (const Datum *d = first; d < end; d++)
            put(out, "%r%f %f", d > first ? "L" : "M", scale_pixel(x, d->x), scale_pixel(y, d->y));
        put(out, "'/>");
    }
    bool alone = s->drawing == DRAW_MARKS || s->data.count == 1;
    for (const Datum *d = first; d < end; d++) {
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
    put(out, "<path %r d='M%f %fl%f %f'/>",
        strong ? "class='axis' stroke='#8a93a3'" : "class='grid' stroke='#e6e9ee'", x, y, across, down);
}

static void draw_axes(FILE *out, const Plot *plot, const Scale *x, const Scale *y) {
    SCOPED_ARENA(scratch);
    double width = x->to - x->from, height = y->from - y->to, taken = -INFINITY;
    if (plot->shade) {
        double edge = fmin(x->to, scale_pixel(x, plot->shade_to));
        put(out, "<rect class='shade' fill='#f0f3f8' x='%f' y='%f' width='%f' height='%f'/>", x->from, y->to,
            edge - x->from, height);
        put(out, "<path class='axis' stroke='#8a93a3' stroke-dasharray='3 3' d='M%f %fv%f'/>", edge,
            y->to - 4, height + 4);
        svg_text(out, fmax(x->from, edge - text_width(plot->shade)), y->to - 7, ANCHOR_START, false,
                 plot->shade);
    }
    for (int64_t i = 0; i < y->ticks; i++) {
        draw_rule(out, x->from, scale_pixel(y, y->at[i]), width, 0,
                  plot->mark_zero && !plot->rows.count && y->at[i] == 1);
        if (fabs(scale_pixel(y, y->at[i]) - taken) < 15) continue;
        svg_text(out, x->from - 7, (taken = scale_pixel(y, y->at[i])) + 4, ANCHOR_END, plot->rows.count,
                 y->labels[i]);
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
        if (x + width > PLOT_WIDTH) rows++, x = 6;
        places[i] = (Datum){x, (rows - 1) * LEGEND_ROW, 0};
        x += width + 8;
    }
    return rows;
}

void draw_plot(FILE *out, const Plot *plot) {
    SCOPED_ARENA(scratch);
    Scale x = fit(plot, false), y = fit(plot, true);
    if (plot->polar && plot->y.log) y.low -= fmax(0.3, 0.3 * (y.high - y.low)); // or the least would be a dot
    choose_ticks(&x, &scratch);
    if (!plot->rows.count) choose_ticks(&y, &scratch);
    for (int64_t i = 0; i < plot->rows.count; i++)
        add_tick(&y, (double)i, text_cut(&scratch, plot->rows.items[i], 0.48 * PLOT_WIDTH));
    for (int64_t i = 0; i < y.ticks; i++) x.from = fmax(x.from, text_width(y.labels[i]));
    x.from += plot->y.title ? 28 : 10;
    x.to = PLOT_WIDTH - 8;
    y.to = 8 + (plot->heading ? 18 : 0) + (plot->shade ? 14 : 0);
    y.from = y.to + (double)(plot->rows.count ? plot->rows.count * clamp64(HEIGHT / plot->rows.count,
                                                                           ROW_HEIGHT, 3 * ROW_HEIGHT)
                                              : HEIGHT);
    Scale radius = y;
    radius.from = 0, radius.to = POLAR_RADIUS;
    if (plot->polar) y.from = (y.to += POLAR_MARGIN) + 2 * POLAR_RADIUS - 15; // the legend hangs from this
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
        double left = places[i].x, middle = y.from + 55 + places[i].y;
        if (names[i] && s->drawing <= DRAW_MARKED_LINE) {
            begin_line(out, s->style);
            put(out, "M%f %fh22'/>", left, middle);
        }
        if (names[i] && s->drawing != DRAW_LINE) draw_mark(out, left + 11, middle, s->style);
        if (names[i])
            put(out, "<text class='ink' fill='#1c2330' stroke='none' x='%f' y='%f'>%s</text>",
                left + KEY_WIDTH, middle + 4, names[i]);
        put(out, "</g>\n");
    }
    put(out, "</svg>\n");
}
