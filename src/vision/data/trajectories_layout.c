// Matches an array's sizes against layouts such as "ntyxc": trajectory, time, y, x, channel.
#include "vision/data/trajectories_layout.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const char *const USUAL[] = {"ntyxc",  "ntcyx",  "ntyx",  "tyxc",  "tcyx",  "tyx",
                                    "ntzyxc", "ntczyx", "ntzyx", "tzyxc", "tczyx", "tzyx"};

static bool names_axes(const char *layout, int64_t rank) {
    int64_t named = 0;
    for (const char *axis = "ntzyxc"; *axis; axis++) named += !!strchr(layout, *axis);
    return strchr(layout, 't') && strchr(layout, 'y') && strchr(layout, 'x') && named == rank &&
           (int64_t)strlen(layout) == rank;
}

static int64_t of_axis(const int64_t *values, const char *layout, char axis, int64_t absent) {
    const char *at = strchr(layout, axis);
    return at ? values[at - layout] : absent;
}

// Counts what is wrong with reading the array so, and leaves the last of it in the error.
static int count_faults(Reading *r, const Array *array, TrajectoryOptions options, Error *error) {
    const int64_t *sizes = array->sizes, *steps = array->steps;
    const char *layout = options.layout;
    int64_t side = of_axis(sizes, layout, 'x', 0), width = of_axis(sizes, layout, 'c', 1);
    *r = (Reading){.layout = layout,
                   .side = side,
                   .count = of_axis(sizes, layout, 'n', 1),
                   .step = of_axis(steps, layout, 'n', 0),
                   .first = {.array = *array,
                             .frames = of_axis(sizes, layout, 't', 0),
                             .frame_step = of_axis(steps, layout, 't', 0),
                             .z_step = of_axis(steps, layout, 'z', 0),
                             .y_step = of_axis(steps, layout, 'y', 0),
                             .x_step = of_axis(steps, layout, 'x', 0),
                             .channel_step = of_axis(steps, layout, 'c', 0)}};
    int64_t axes = strchr(layout, 'z') ? 3 : 2, frames = max64(options.min_frames, 2);
    channels_parse(&r->channels, options.channels, axes, error); // read_axes has checked the text
    for (int64_t i = 0, n = 0; layout[i]; i++)
        if (strchr("zyx", layout[i])) r->channels.order[n++] = layout[i];
    if (strcmp(r->channels.order, axes == 3 ? "zyx" : "yx") == 0) r->channels.order[0] = '\0';
    int faults = 0;
    if (r->first.frames < frames && ++faults)
        error_set(error, false, "a trajectory has %" PRId64 " frames but needs %" PRId64 "; give longer ones",
                  r->first.frames, frames);
    if ((of_axis(sizes, layout, 'y', 0) != side || of_axis(sizes, layout, 'z', side) != side) && ++faults)
        error_set(
            error, false,
            "the grid is not %s, so a quarter turn would not fit it; crop or resample it to equal sides",
            axes == 2 ? "square" : "cubic");
    if (width != r->channels.width && ++faults)
        error_set(error, false,
                  "it has %" PRId64 " channels, but '%s' declares %" PRId64 " in %" PRId64
                  "-D; declare every channel, with one entry for a whole vector",
                  width, options.channels, r->channels.width, axes);
    if (!faults && (side < 2 || pow((double)side, (double)axes) > FIELD_MAX_CELLS) && ++faults)
        error_set(error, false, "the grid's side is outside the limits of 2 to %d; resample it",
                  axes == 2 ? 4096 : 256);
    return faults;
}

static const char *in_order(Arena *arena, const char *usual, const char *order) {
    char *layout = arena_format(arena, "%s", usual), *grid = strpbrk(layout, "zy");
    if (order && strlen(order) == strspn(grid, "zyx")) memcpy(grid, order, strspn(grid, "zyx"));
    return layout;
}

bool read_axes(Reading *reading, const Array *array, TrajectoryOptions options, Error *error) {
    SCOPED_ARENA(arena);
    const char *shape = npy_tuple(&arena, array->sizes, array->rank);
    if (!channels_parse(&reading->channels, options.channels, 2, error)) return false;
    if (options.layout && !names_axes(options.layout, array->rank))
        return FAIL_USAGE(error,
                          "the layout '%s' does not name the axes of %s; give t, y, x and any of n, z and c, "
                          "in their order",
                          options.layout, shape);
    if (options.layout)
        return !count_faults(reading, array, options, error) ||
               FAIL_AT(error, "reading %s as %s", shape, options.layout);
    int fewest = INT32_MAX;
    for (int64_t i = 0; i < COUNT(USUAL); i++) {
        if ((int64_t)strlen(options.layout = in_order(&arena, USUAL[i], options.order)) != array->rank)
            continue;
        Reading other;
        Error fault;
        int faults = count_faults(&other, array, options, &fault);
        if (!faults && !fewest)
            return FAIL(error, "the axes of %s could be %s or %s; say which with --npy-layout", shape,
                        reading->layout, other.layout);
        if (faults >= fewest) continue;
        fewest = faults;
        *reading = other;
        if (faults) *error = fault;
    }
    if (fewest == INT32_MAX)
        return FAIL(error, "%s is no trajectory; reshape it to ([trajectories,] time, [z,] y, x[, channels])",
                    shape);
    return !fewest ||
           FAIL_AT(error, "reading %s as %s (--npy-layout can say otherwise)", shape, reading->layout);
}
