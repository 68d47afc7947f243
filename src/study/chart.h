// Charts as SVG. They carry colours for white paper; a page may override them through their classes.
#pragma once

#include "base/arena.h"

#include <stdio.h>

typedef enum { DRAW_LINE, DRAW_MARKED_LINE, DRAW_MARKS, DRAW_TICKS } Drawing;

typedef struct {
    double x, y, margin; // a NAN margin draws no interval; in a plot of rows it runs along x
} Datum;

typedef struct {
    const char *name; // for the legend, or NULL
    int style;        // a colour, a mark and a dash; -1 and -2 are grey
    Drawing drawing;
    LIST(Datum) data;
} Series;

typedef struct {
    const char *title;
    bool log, whole; // whole: ticks fall on whole numbers
    bool from_zero;
    double least, most; // if they differ, it does not run past them
    Strings labels;     // if any, the ticks are these,
    const double *at;   // at these places
} Axis;

typedef struct {
    const char *heading; // may be NULL
    Axis x, y;
    Strings rows; // if any, y counts these from the top
    LIST(Series) series;
    double shade_to;   // the plot is shaded up to this x,
    const char *shade; // and says this there, unless NULL
    bool mark_zero;    // with a rule at x = 0, or at y = 1 on a log scale
    bool polar;        // x is an angle in degrees, and y the radius
} Plot;

typedef struct {
    const char *heading, *x_title, *y_title, *unit;
    int64_t rows, cols;
    const double *values; // [rows, cols]; NAN where there is none
    Strings row_labels, col_labels;
    double least, most;
    int64_t boxed_rows, boxed_cols; // an outline around the first so many
    bool wide;                      // every column has its label, as for tokens
    bool grey;
} HeatMap;

// A field at a few steps of a rollout.
enum { STRIP_COLUMNS = 4 };
typedef struct {
    const char *heading;
    int64_t side, count, steps[STRIP_COLUMNS];
    const float *truth, *predicted; // [count][side][side]; y grows with the row
} Strip;

void draw_plot(FILE *out, const Plot *plot);
void draw_heat_map(FILE *out, const HeatMap *map);
void draw_strip(FILE *out, const Strip *strip);
void draw_key(FILE *out, int style); // a series' mark, to stand in a line of text
