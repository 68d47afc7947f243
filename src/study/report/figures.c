// A domain's figures of quality, training and cost.
#include "study/report/page.h"

#include <math.h>

static Axis quality_axis(const Domain *d) {
    if (d->measure == MEASURE_ROLLOUT) return (Axis){d->unit, .log = true};
    return (Axis){d->unit, .most = d->lower_is_better ? INFINITY : 100};
}

static Axis points_axis(const Domain *d) {
    switch (d->measure) {
    case MEASURE_ADDITION: return (Axis){"digits of the longer operand", .whole = true};
    case MEASURE_ACCURACY: return (Axis){"image size, pixels", .whole = true};
    case MEASURE_ROLLOUT: return (Axis){"step of the rollout", .whole = true};
    default: return (Axis){"length, tokens", .log = true, .whole = true};
    }
}

static void add_quality(Page *page, const Domain *d) {
    bool digits = d->measure == MEASURE_ADDITION, steps = d->measure == MEASURE_ROLLOUT;
    Plot plot = {.x = points_axis(d), .y = quality_axis(d), .shade = "trained"};
    double *at = NEW(page->arena, double, d->points.count);
    plot.x.at = at;
    EACH (point, d->points) {
        if (point->range == IN_RANGE) plot.shade_to = point->x;
        if (!digits && !steps) {
            at[plot.x.labels.count] = point->x;
            PUSH(page->arena, plot.x.labels, point->label);
        }
    }
    EACH (arm, d->arms) {
        Series series = {arm->name, style_of(page, arm), .drawing = DRAW_MARKED_LINE};
        EACH (point, d->points) {
            Summary s = summary_at_point(arm, point - d->points.items);
            if (s.count) PUSH(page->arena, series.data, (Datum){point->x, s.mean, s.margin});
        }
        if (series.data.count) PUSH(page->arena, plot.series, series);
    }
    Series still = {"persistence", -1, .drawing = DRAW_LINE};
    for (int64_t i = 0; i < d->persistence.count; i++)
        PUSH(page->arena, still.data, (Datum){d->points.items[i].x, d->persistence.items[i], NAN});
    if (still.data.count) PUSH(page->arena, plot.series, still);
    const char *title = steps ? "Error against time" : "Quality against length";
    if (d->measure == MEASURE_ACCURACY) title = "Quality against resolution";
    const char *caption = arena_format(page->arena, "%s is better. The shaded part is the training range.",
                                       d->lower_is_better ? "Lower" : "Higher");
    if (d->points.count > 1) add_figure(page, d, (Figure){"quality", title, caption, .plot = &plot});
}

static void add_differences(Page *page, const Domain *d, Range range) {
    Arena *arena = page->arena;
    const char *baseline = d->arms.items[d->baseline].name;
    Plot plot = {.x.title = arena_format(arena, "difference in %s", d->unit), .mark_zero = true};
    EACH (v, d->verdicts) {
        if (v->range != range) continue;
        const Arm *arm = &d->arms.items[v->pair.arm];
        Series series = {NULL, style_of(page, arm), .drawing = DRAW_MARKS};
        PUSH(arena, series.data, (Datum){v->difference.mean, (double)plot.rows.count, v->difference.margin});
        PUSH(arena, plot.series, series);
        PUSH(arena, plot.rows,
             v->pair.against == d->baseline
                 ? arm->name
                 : arena_format(arena, "%s − %s", arm->name, d->arms.items[v->pair.against].name));
    }
    add_figure(page, d,
               (Figure){range == BEYOND ? "difference-beyond" : "difference",
                        arena_format(arena, "Differences at %s", range_text(arena, d, range)),
                        arena_format(arena, "From %s, seed by seed. %s of the line is better.", baseline,
                                     d->lower_is_better ? "Left" : "Right"),
                        .plot = &plot});
}

void add_curves(Plot *plot, const Page *page, const Domain *d,
                Curve (*curve_of)(Arena *, const Domain *, const Trial *)) {
    EACH (arm, d->arms) {
        Curve curves[MAX_SEEDS] = {0}, *longest = curves;
        if (shares_training(d, arm)) continue; // its line would hide the other's
        for (int64_t i = 0; i < arm->trials.count; i++) {
            curves[i] = curve_of(page->arena, d, &arm->trials.items[i]);
            if (curves[i].x.count > longest->x.count) longest = &curves[i];
        }
        Series series = {arm->name, style_of(page, arm), .drawing = DRAW_LINE};
        for (int64_t j = 0; j < longest->x.count; j++) {
            double values[MAX_SEEDS];
            for (int64_t i = 0; i < arm->trials.count; i++)
                values[i] = j < curves[i].x.count && curves[i].x.items[j] == longest->x.items[j]
                                ? curves[i].y.items[j]
                                : NAN;
            Summary s = summarise(values, arm->trials.count);
            PUSH(page->arena, series.data, (Datum){longest->x.items[j], s.mean, s.margin});
        }
        if (series.data.count) PUSH(page->arena, plot->series, series);
    }
}

static Curve training_curve(UNUSED Arena *arena, UNUSED const Domain *d, const Trial *t) { return t->loss; }
static Curve validation_curve(UNUSED Arena *arena, UNUSED const Domain *d, const Trial *t) {
    return t->validation;
}

static Axis loss_axis(const Page *page, const Domain *d, const char *kind) {
    bool fields = d->measure == MEASURE_ROLLOUT;
    return (Axis){arena_format(page->arena, "%s loss, %s", kind, fields ? "over persistence's" : "nats"),
                  .log = fields};
}

// The first steps' losses would flatten the rest, so they run off the top.
static void add_loss(Page *page, const Domain *d, bool validation) {
    Plot plot = {.x = {"step", .whole = true},
                 .y = loss_axis(page, d, validation ? "validation" : "training")};
    add_curves(&plot, page, d, validation ? validation_curve : training_curve);
    EACH (s, plot.series)
        for (int64_t i = s->data.count / 25; s->data.count > 1 && i < s->data.count; i++)
            plot.y.most = fmax(plot.y.most, s->data.items[i].y);
    if (plot.y.log) plot.y.least = 1e-30;
    if (plot.y.most)
        add_figure(page, d,
                   validation ? (Figure){"validation-loss", "Validation loss",
                                         "On data that is not trained on.", .plot = &plot}
                              : (Figure){"loss", "Training loss",
                                         "Arms that share their training are drawn once.", .plot = &plot});
}

static void add_cost(Page *page, const Domain *d) {
    Plot plot = {.x = {"training time, seconds", .from_zero = true}, .y = quality_axis(d)};
    EACH (arm, d->arms) {
        Summary s = summary_in_range(arm, IN_RANGE);
        Series series = {arm->name, style_of(page, arm), .drawing = DRAW_MARKS};
        PUSH(page->arena, series.data, (Datum){summary_of_seconds(arm).mean, s.mean, s.margin});
        if (s.count) PUSH(page->arena, plot.series, series);
    }
    add_figure(page, d,
               (Figure){"cost", "Quality against cost",
                        "In the training range. The time is the median step's, times the steps.",
                        .plot = &plot});
}

static void add_sweep(Page *page, const Domain *d) {
    Plot plot = {.x = {"learning rate", .log = true}, .y = loss_axis(page, d, "validation")};
    EACH (arm, d->arms) {
        Series series = {arm->name, style_of(page, arm), .drawing = DRAW_MARKED_LINE};
        for (int64_t i = 0; arm->sweep && i < d->rates.count; i++) {
            const json_t *loss = json_member(arm->sweep[i].training->result, "val_loss");
            if (loss)
                PUSH(page->arena, series.data, (Datum){d->rates.items[i], json_number_value(loss), NAN});
        }
        if (series.data.count) PUSH(page->arena, plot.series, series);
    }
    add_figure(page, d,
               (Figure){"rates", "The choice of rate",
                        "With the first seed. A rate that diverged has no mark.", .plot = &plot});
}

static void add_symmetry(Page *page, const Domain *d) {
    static const char *const KEYS[] = {"shift_defect", "rotation_defect"};
    static const char *const NAMES[] = {"shifted", "turned"};
    int moves = measures_grids(d->measure) ? 2 : 1;
    Plot plot = {.x = {d->measure == MEASURE_ROLLOUT ? "change in the next frame" : "change in the logits",
                       .log = true},
                 .shade_to = 1e-4,
                 .shade = "rounding"};
    for (int move = 0; move < moves && moves > 1; move++)
        PUSH(page->arena, plot.series, (Series){NAMES[move], -1 - move, .drawing = DRAW_MARKS});
    EACH (arm, d->arms) {
        bool any = false;
        for (int move = 0; move < moves; move++) {
            double worst = NAN;
            EACH (t, arm->trials)
                if (t->symmetry && json_member(t->symmetry->result, KEYS[move]))
                    worst = fmax(worst, json_number_value(json_member(t->symmetry->result, KEYS[move])));
            Series series = {NULL, -1 - move, .drawing = DRAW_MARKS};
            PUSH(page->arena, series.data, (Datum){fmax(worst, 1e-8), (double)plot.rows.count, NAN});
            if (!isnan(worst)) PUSH(page->arena, plot.series, series);
            any |= !isnan(worst);
        }
        if (any) PUSH(page->arena, plot.rows, arm->name);
    }
    const char *caption = moves > 1 ? "How far the output moves, for its size, when the positions shift or "
                                      "the input turns. The worst seed."
                                    : "How far the output moves, for its size, when all positions shift. The "
                                      "worst seed; 0 is drawn at 1e−8.";
    if (plot.rows.count)
        add_figure(page, d, (Figure){"symmetry", "Symmetry defects", caption, .plot = &plot});
}

static void add_heat_maps(Page *page, const Domain *d) {
    bool digits = d->measure == MEASURE_ADDITION;
    int64_t rows = d->grid_rows.count, cols = d->points.count;
    HeatMap map = {.x_title = digits ? "digits of the first" : "length",
                   .y_title = digits ? "digits of the second" : "depth",
                   .unit = "%",
                   .rows = rows,
                   .cols = cols,
                   .row_labels = d->grid_rows,
                   .most = 100};
    EACH (point, d->points) {
        PUSH(page->arena, map.col_labels, point->label);
        map.boxed_cols += point->range != BEYOND;
    }
    map.boxed_rows = digits ? map.boxed_cols : rows;
    begin_panels(page, digits ? "Exact match by the operands' lengths" : "Exact match by length and depth",
                 "The mean over seeds. The outline is the training range; blank cells are out of the "
                 "encoding's reach.",
                 true);
    EACH (arm, d->arms) {
        double *means = NEW(page->arena, double, (rows * cols)), values[MAX_SEEDS];
        for (int64_t i = 0; i < rows * cols; i++) {
            EACH (t, arm->trials)
                values[t - arm->trials.items] = t->grid ? t->grid[i % cols * rows + i / cols] : NAN;
            means[i] = summarise(values, arm->trials.count).mean;
        }
        map.heading = arm->name;
        map.values = means;
        if (summary_in_range(arm, IN_RANGE).count)
            add_figure(page, d, (Figure){arena_format(page->arena, "grid-%s", arm->name), .map = &map});
    }
    end_panels(page);
}

void add_figures(Page *page, const Domain *d) {
    begin_panels(page, NULL, NULL, false);
    add_quality(page, d);
    add_angles(page, d);
    add_differences(page, d, IN_RANGE);
    add_differences(page, d, BEYOND);
    add_loss(page, d, false);
    add_loss(page, d, true);
    add_cost(page, d);
    add_sweep(page, d);
    add_symmetry(page, d);
    add_attention(page, d);
    end_panels(page);
    if (d->grid_rows.count) add_heat_maps(page, d);
    if (d->measure == MEASURE_ROLLOUT) add_rollouts(page, d);
    add_frequencies(page, d);
    add_states(page, d);
}
