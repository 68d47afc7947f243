// Fits an axis to its data, and chooses its ticks.
#include "study/chart/plot.h"

#include <math.h>

static double along(const Axis *axis, double value) { return axis->log ? log10(fmax(value, 1e-30)) : value; }
static double share_of(const Scale *s, double value) {
    return fmax(-9, fmin(9, (along(s->axis, value) - s->low) / (s->high - s->low)));
}
double scale_pixel(const Scale *s, double value) { return s->from + share_of(s, value) * (s->to - s->from); }

typedef struct {
    double low, high;
} Interval;

static void widen(Interval *interval, double value) {
    interval->low = fmin(interval->low, value);
    interval->high = fmax(interval->high, value);
}

// Of the data and their margins. Wide margins must not flatten the means, so along y they may run off the
// plot.
static Interval span_of_data(const Plot *plot, const Axis *axis, bool vertical) {
    Interval means = {INFINITY, -INFINITY}, all = means;
    double margins = 0, count = 0;
    EACH (s, plot->series)
        EACH (d, s->data) {
            double value = vertical ? d->y : d->x;
            double margin = (vertical || plot->rows.count) && !isnan(d->margin) ? d->margin : 0;
            margins += margin;
            count++;
            widen(&means, along(axis, value));
            widen(&all, along(axis, axis->log && margin >= value ? value : value - margin));
            widen(&all, along(axis, value + margin));
        }
    double spread = means.high - means.low;
    double give = !vertical || means.high == means.low ? INFINITY : fmax(0.3 * spread, 1.2 * margins / count);
    return (Interval){fmax(all.low, means.low - give), fmin(all.high, means.high + give)};
}

Scale scale_fit(const Plot *plot, bool vertical) {
    const Axis *axis = vertical ? &plot->y : &plot->x;
    if (vertical && plot->rows.count) return (Scale){axis, (double)plot->rows.count - 0.5, .high = -0.5};
    Interval shown = span_of_data(plot, axis, vertical);
    if (axis->from_zero || (plot->mark_zero && vertical == !plot->rows.count)) widen(&shown, 0);
    if (plot->shade && !vertical) widen(&shown, along(axis, plot->shade_to));
    for (int64_t i = 0; i < axis->labels.count; i++) widen(&shown, along(axis, axis->at[i]));

    double low = shown.low, high = shown.high;
    bool limited = axis->least < axis->most;
    if (!(low <= high)) low = high = 0;
    if (limited) {
        low = fmax(low, along(axis, axis->least));
        high = fmax(low, fmin(high, along(axis, axis->most)));
    }
    if (high - low <= 1e-6 * fabs(high)) { // one value: make room around it
        double room = axis->whole ? 1 : fmax(0.05 * fabs(high), high ? 0 : 1);
        if (!limited || low != axis->least) low -= room;
        if (!limited || high != axis->most) high += room;
    }
    return (Scale){axis, axis->from_zero ? 0 : low - 0.05 * (high - low), .high = high + 0.05 * (high - low)};
}

void scale_add_tick(Scale *s, double at, const char *label) {
    if (s->ticks < MOST_TICKS && share_of(s, at) >= 0 && share_of(s, at) <= 1) {
        s->at[s->ticks] = at;
        s->labels[s->ticks++] = label;
    }
}

static const char *tick_text(Arena *arena, double value) {
    double size = fabs(value);
    const char *sign = value < 0 ? "−" : "";
    if (size && size < 0.00099) {
        double power = floor(log10(size) + 1e-9);
        return arena_format(arena, "%s%.3ge−%.0f", sign, size / pow(10, power), -power);
    }
    return size >= 1e4 ? arena_format(arena, "%s%gk", sign, size / 1e3)
                       : arena_format(arena, "%s%g", sign, size);
}

// The least of 1, 2 and 5 times a power of ten that is at least this.
static double round_step(double rough) {
    double unit = pow(10, floor(log10(rough)));
    if (rough <= unit) return unit;
    if (rough <= 2 * unit) return 2 * unit;
    return rough <= 5 * unit ? 5 * unit : 10 * unit;
}

void scale_choose_ticks(Scale *s, Arena *arena) {
    const Axis *axis = s->axis;
    double span = s->high - s->low;
    for (int64_t i = 0; i < axis->labels.count; i++) scale_add_tick(s, axis->at[i], axis->labels.items[i]);
    if (axis->labels.count) return;
    if (axis->log && span > 0.9) {
        int every = (int)ceil(span / 6);
        for (int power = (int)floor(s->low / every) * every; power <= s->high; power += every)
            for (int i = 0; i < (span < 2.2 ? 3 : 1); i++) {
                double at = (double[]){1, 2, 5}[i] * pow(10, power);
                scale_add_tick(s, at, tick_text(arena, at));
            }
        return;
    }
    double low = axis->log ? pow(10, s->low) : s->low, high = axis->log ? pow(10, s->high) : s->high;
    double step = round_step(fmax((high - low) / 6, axis->whole));
    for (int64_t i = (int64_t)ceil(low / step); (double)i * step <= high; i++)
        scale_add_tick(s, (double)i * step, tick_text(arena, (double)i * step));
}
