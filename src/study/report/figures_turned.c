// A domain's figures of turned inputs and of predicted fields.
#include "base/files.h"
#include "study/report/page.h"

#include <math.h>

static Curve angle_curve(UNUSED Arena *arena, UNUSED const Domain *d, const Trial *t) { return t->by_angle; }

void add_angles(Page *page, const Domain *d) {
    bool fields = d->measure == MEASURE_ROLLOUT;
    Plot plot = {.y = {angle_unit(d), fields, .from_zero = !fields}, .polar = true};
    add_curves(&plot, page, d, angle_curve);
    EACH (series, plot.series) {
        series->drawing = DRAW_MARKED_LINE;
        EACH (datum, series->data) datum->margin = NAN;
    }
    add_figure(
        page, d,
        (Figure){
            "angles", "Error against angle",
            fields ? "Of one step, with the test fields turned, away from their corners. The mean over seeds."
                   : "On a sample of the test images, turned. The mean over seeds. Symmetry gives a circle.",
            .plot = &plot});
}

// The first of those that `eval rollout` drew for the arm's first seed, or nothing.
static Bytes picture_of(const Page *page, const Arm *arm) {
    EACH (t, arm->trials)
        EACH (test, t->tests) {
            Strings paths = {0};
            Bytes file;
            if ((*test)->result && folder_list(&paths, page->arena, (*test)->stem, &(Error){0}) &&
                paths.count && file_map(&file, page->arena, paths.items[0], &(Error){0}))
                return file;
        }
    return (Bytes){0};
}

void add_rollouts(Page *page, const Domain *d) {
    bool begun = false;
    EACH (arm, d->arms) {
        Bytes picture = picture_of(page, arm);
        if (!picture.size) continue;
        if (!begun)
            begin_panels(page, "One rollout",
                         "The first predicted channel, with the first seed. Each error has its own scale.",
                         false);
        begun = true;
        add_figure(page, d,
                   (Figure){arena_format(page->arena, "rollout-%s", arm->name), arm->name, .drawn = picture});
    }
    if (begun) end_panels(page);
}
