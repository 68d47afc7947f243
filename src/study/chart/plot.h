// What plots on straight axes and on a circle share.
#pragma once

#include "study/chart.h"
#include "study/chart/svg.h"

enum { PLOT_WIDTH = 400, MOST_TICKS = 64, POLAR_RADIUS = 105, POLAR_MARGIN = 22 };

// Values from `low` to `high` go to pixels from `from` to `to`. On a log axis they are logarithms.
typedef struct {
    const Axis *axis;
    double low, high, from, to;
    int64_t ticks;
    double at[MOST_TICKS];
    const char *labels[MOST_TICKS];
} Scale;

// scale.c

Scale scale_fit(const Plot *plot, bool vertical); // all but its pixels and its ticks
double scale_pixel(const Scale *scale, double value);
void scale_choose_ticks(Scale *scale, Arena *arena);
void scale_add_tick(Scale *scale, double at, const char *label); // if it lies on the axis

// plot.c

void begin_line(FILE *out, int style); // up to its path's data
void draw_mark(FILE *out, double x, double y, int style);

// polar.c. The scale runs from the centre outward, and `top` is where the circle begins.

void draw_polar_axes(FILE *out, const Scale *radius, double top);
void draw_polar_series(FILE *out, const Series *series, const Scale *radius, double top);
