// What the files that write the report share.
#pragma once

#include "base/files.h"
#include "study/chart.h"
#include "study/chart/svg.h"
#include "study/internal.h"
#include "study/report.h"

typedef struct {
    const Study *study;
    Arena *arena;
    FILE *out;
    const char *folder; // of the figures' files
    Strings arms;       // every name, once,
    int *styles;        // and how it is drawn
    json_t *files;      // the names of the figures so far
    bool failed;
    Error *error;
} Page;

int style_named(const Page *page, const char *name);
static inline int style_of(const Page *page, const Arm *arm) { return style_named(page, arm->name); }

// Writes a figure into the page and into its own file. It has a plot, a map or a drawing; the title and
// the caption may be NULL.
typedef struct {
    const char *name, *title, *caption;
    const Plot *plot;
    const HeatMap *map;
    Bytes drawn; // an SVG file, which the page shows as a picture
} Figure;
void add_figure(Page *page, const Domain *domain, Figure figure);

// A titled run of small figures. `small` ones stand more to a row.
void begin_panels(Page *page, const char *title, const char *caption, bool small);
void end_panels(Page *page);

// tables.c

void put_verdicts(Page *page, const Domain *domain);
void put_overview(Page *page);
void put_domain(Page *page, const Domain *domain); // with its figures

// figures.c

void add_figures(Page *page, const Domain *domain);

// Each arm's mean and interval at each x of its trials' curves, which `curve_of` gives.
void add_curves(Plot *plot, const Page *page, const Domain *domain,
                Curve (*curve_of)(Arena *, const Domain *, const Trial *));

// figures_turned.c

void add_angles(Page *page, const Domain *domain);
void add_rollouts(Page *page, const Domain *domain);

// figures_inside.c

void add_attention(Page *page, const Domain *domain);
void add_frequencies(Page *page, const Domain *domain);
void add_states(Page *page, const Domain *domain);

extern const char PAGE_STYLE[]; // style.c
