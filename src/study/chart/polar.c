// Draws values against an angle, in degrees anticlockwise from the right.
#include "study/chart/plot.h"

#include <math.h>

static Datum place(double degrees, double radius, double top) {
    double angle = degrees * M_PI / 180, r = fmax(0, radius);
    return (Datum){PLOT_WIDTH / 2.0 + r * cos(angle), top + POLAR_RADIUS - r * sin(angle), 0};
}

static void draw_ring(FILE *out, Datum centre, double radius, bool strong) {
    put(out, "<circle fill='none' %r cx='%f' cy='%f' r='%f'/>", strong ? AXIS_LINE : GRID_LINE, centre.x,
        centre.y, radius);
}

// The rings' labels stand to the left, at the ends of their tangents, where no curve crosses them.
void draw_polar_axes(FILE *out, const Scale *radius, double top) {
    SCOPED_ARENA(scratch);
    const Datum centre = place(0, 0, top);
    const double left = centre.x - POLAR_RADIUS - 38;
    double taken = 0;
    for (int64_t i = 0; i < radius->ticks; i++) {
        double r = scale_pixel(radius, radius->at[i]);
        if (r - taken < 15) continue;
        taken = r;
        draw_ring(out, centre, r, false);
        put(out, "<path " GRID_LINE " stroke-dasharray='2 3' d='M%f %fH%f'/>", left + 3, centre.y - r,
            centre.x);
        svg_text(out, left, centre.y - r + 4, ANCHOR_END, false, radius->labels[i]);
    }
    for (int degrees = 0; degrees < 360; degrees += 45) {
        Datum end = place(degrees, POLAR_RADIUS, top),
              label = place(degrees, POLAR_RADIUS + (degrees % 180 == 90 ? 11 : 18), top);
        put(out, "<path " GRID_LINE " d='M%f %fL%f %f'/>", centre.x, centre.y, end.x, end.y);
        svg_text(out, label.x, label.y + 4, ANCHOR_MIDDLE, false, arena_format(&scratch, "%d°", degrees));
    }
    draw_ring(out, centre, POLAR_RADIUS, true);
    svg_text(out, 13, centre.y - POLAR_RADIUS / 2.0, ANCHOR_UPRIGHT, true, radius->axis->title);
}

void draw_polar_series(FILE *out, const Series *s, const Scale *radius, double top) {
    begin_line(out, s->style);
    for (int64_t i = 0; i < s->data.count; i++) {
        Datum at = place(s->data.items[i].x, scale_pixel(radius, s->data.items[i].y), top);
        put(out, "%r%f %f", i ? "L" : "M", at.x, at.y);
    }
    put(out, "z'/>");
    EACH (d, s->data) {
        Datum at = place(d->x, scale_pixel(radius, d->y), top);
        if (fmod(d->x, 90) == 0) draw_mark(out, at.x, at.y, s->style);
    }
}
