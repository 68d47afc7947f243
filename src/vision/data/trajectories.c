// Finds the arrays of a data set of fields, checks them, and copies frames out of them.
#include "base/fields.h"
#include "base/machine.h"
#include "vision/data/dataset_formats.h"
#include "vision/data/trajectories_layout.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// The FIELDS_FILE in the path; or beside it, if the path is a file or a split's folder; or NULL.
static const char *find_declaration(Arena *arena, const char *path) {
    char *own = arena_format(arena, "%s", path);
    while (path_has_ending(own, "/") && own[1]) own[strlen(own) - 1] = '\0';
    const char *name = basename(own), *inside = path_join(arena, own, FIELDS_FILE),
               *beside = arena_format(arena, "%.*s" FIELDS_FILE, (int)(name - own), own);
    if (path_exists(inside)) return inside;
    return path_exists(beside) && (!path_is_folder(path) || part_named(name) != PART_UNNAMED) ? beside : NULL;
}

bool trajectories_declared(const char *path) {
    SCOPED_ARENA(arena);
    return find_declaration(&arena, path);
}

static bool blame_declaration(const char *file, Error *error) {
    error->usage = false;
    return FAIL_AT(error, "%s", file);
}

// Fills in what the options leave open.
static bool read_declaration(TrajectoryOptions *options, bool *periodic, Arena *arena, const char *path,
                             Error *error) {
    const char *file = find_declaration(arena, path), *channels = NULL, *layout = NULL;
    if (file) {
        const json_t *object = json_read_object(arena, file, error);
        const Field fields[] = {{"channels", FIELD_TEXT, .value = &channels},
                                {"layout", FIELD_TEXT, .value = &layout},
                                {"periodic", FIELD_FLAG, .value = periodic}};
        if (!object) return false;
        if (!fields_known(object, "channels|layout|periodic|simulation", error) ||
            !fields_read(object, fields, COUNT(fields), error) ||
            (channels && !options->channels && !channels_parse(&(Channels){0}, channels, 2, error)))
            return blame_declaration(file, error);
    }
    if (!options->channels) options->channels = channels;
    if (!options->layout) options->layout = layout;
    return options->channels ||
           FAIL_USAGE(error,
                      "%s does not say how its channels turn; declare them, as in --channels "
                      "pressure:scalar,velocity:vector or in a " FIELDS_FILE " beside the arrays",
                      path);
}

static bool check_finite(const Array *array, Error *error) {
    int64_t at = array_first_not_finite(array), index[ARRAY_MAX_RANK];
    if (at < 0) return true;
    SCOPED_ARENA(arena);
    for (int64_t i = 0; i < array->rank; i++) index[i] = at / array->steps[i] % array->sizes[i];
    double value = array_at(array, at);
    return FAIL(error,
                "item %s is %s; drop that trajectory, or fill the cell and mark it in an input channel",
                npy_tuple(&arena, index, array->rank),
                isnan(value) ? "NaN" : arena_format(&arena, "%g, beyond float32", value));
}

static bool add_file(Trajectories *data, TrajectoryList *list, Arena *arena, const char *path,
                     TrajectoryOptions options, Error *error) {
    Bytes file;
    Array array;
    Reading r;
    if (!file_map(&file, arena, path, error)) return false;
    if (!npy_parse(&array, file, error) || !read_axes(&r, &array, options, error) ||
        !memory_check(2.0 * sizeof(Trajectory) * (double)(list->count + r.count), "the list of trajectories",
                      "use fewer", error) ||
        !check_finite(&array, error))
        return FAIL_AT(error, "%s", path);
    if (data->side && (r.side != data->side || !channels_match(&r.channels, &data->channels)))
        return FAIL(error,
                    "%s has %s on a grid of side %" PRId64 " in %" PRId64
                    "-D, but the arrays before it have %s "
                    "on one of side %" PRId64 " in %" PRId64 "-D; keep one kind in a data set",
                    path, channels_text(arena, &r.channels), r.side, r.channels.axes,
                    channels_text(arena, &data->channels), data->side, data->channels.axes);
    data->channels = r.channels;
    data->side = r.side;
    data->cells = r.side * r.side * (r.channels.axes == 3 ? r.side : 1);
    for (int64_t i = 0; i < r.count; i++, r.first.start += r.step) PUSH(arena, *list, r.first);
    return true;
}

// The split that the first name in a path to name one gives, unless `part` is one already.
static TrajectoryList *split_named(Trajectories *data, Part part, const char *path) {
    SCOPED_ARENA(arena);
    for (char *rest = arena_format(&arena, "%s", path); rest && part == PART_UNNAMED;)
        part = part_named(strsep(&rest, "/"));
    return part == PART_TEST ? &data->test : part == PART_VALIDATION ? &data->validation : &data->train;
}

static Part part_of_path(const char *path) {
    SCOPED_ARENA(arena);
    char *own = arena_format(&arena, "%s", path);
    while (path_has_ending(own, "/") && own[1]) own[strlen(own) - 1] = '\0';
    return part_named(basename(own));
}

static bool add_folder(Trajectories *data, int64_t *opened, Arena *arena, const char *folder, Part part,
                       TrajectoryOptions options, Error *error) {
    Strings entries = {0};
    int64_t before = *opened;
    if (!folder_list(&entries, arena, folder, error)) return false;
    for (int64_t i = 0; i < entries.count; i++) {
        Strings files = {0};
        if (!folder_walk(&files, arena, entries.items[i], error)) return false;
        const int64_t name =
            basename(entries.items[i]) - entries.items[i]; // where it starts, in each file's path
        for (int64_t j = 0; j < files.count; j++) {
            if (!path_has_ending(files.items[j], ".npy")) continue;
            if (++*opened > FIELD_MAX_FILES)
                return FAIL(error, "%s is over the limit of %d files; stack their trajectories into fewer",
                            folder, FIELD_MAX_FILES);
            TrajectoryList *list = split_named(data, part, files.items[j] + name);
            if (!add_file(data, list, arena, files.items[j], options, error)) return false;
        }
    }
    return *opened > before ||
           FAIL(error, "%s holds no .npy file; write the trajectories with numpy.save", folder);
}

bool trajectories_open(Trajectories *data, Arena *arena, Strings paths, TrajectoryOptions options,
                       Error *error) {
    *data = (Trajectories){.periodic = true, .arena = arena};
    if (!paths.count)
        return FAIL_USAGE(error, "give --data PATH: trajectories, such as `phasor simulate` writes");
    int64_t opened = 0;
    for (int64_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        TrajectoryOptions own = options;
        bool periodic = false;
        const Part part = paths.count > 1 ? part_of_path(path) : PART_UNNAMED; // a lone split is all the data
        if (!path_exists(path)) return FAIL(error, "%s does not exist; check the path", path);
        if (!read_declaration(&own, &periodic, arena, path, error) ||
            !(path_is_folder(path) ? add_folder(data, &opened, arena, path, part, own, error)
                                   : add_file(data, split_named(data, part, ""), arena, path, own, error)))
            return error->usage && own.layout != options.layout && !options.channels &&
                   blame_declaration(find_declaration(arena, path), error);
        data->periodic &= periodic;
    }
    return true;
}

// How many of `count` lie before that share of the way: at least one, unless the share is 0.
static int64_t boundary(int64_t count, double share) {
    return share > 0 ? clamp64((int64_t)(share * (double)count + 1e-6), 1, count) : 0;
}

// What there is to share out: whole trajectories, or the steps of a lone one.
static int64_t units_in(TrajectoryList list) { return list.count == 1 ? list.items->frames - 1 : list.count; }

static TrajectoryList training_part(const Trajectories *data, int64_t first, int64_t end) {
    if (data->train.count != 1) return (TrajectoryList){data->train.items + first, end - first, end - first};
    Trajectory cut = *data->train.items;
    cut.start += first * cut.frame_step;
    cut.frames = end - first + 1;
    TrajectoryList part = {0};
    if (end > first) PUSH(data->arena, part, cut);
    return part;
}

void trajectories_hold_out(Trajectories *data, double share) {
    if (data->validation.count || !data->train.count) return;
    int64_t all = units_in(data->train), kept = boundary(all, 1 - share);
    data->validation = training_part(data, kept, all);
    data->train = training_part(data, 0, kept);
}

void trajectories_keep(Trajectories *data, double share) {
    data->train = training_part(data, 0, (int64_t)(share * (double)units_in(data->train)));
}

TrajectoryList trajectories_for_testing(const Trajectories *data) {
    return data->test.count ? data->test : data->validation.count ? data->validation : data->train;
}

// The start is a share of what lies before the end, as --train-fraction is of what is not held out.
bool trajectories_to_test(TrajectoryList *list, const Trajectories *data, double from, double to,
                          Error *error) {
    *list = trajectories_for_testing(data);
    if (data->test.count || data->validation.count) return true;
    int64_t end = boundary(units_in(*list), to);
    *list = training_part(data, from < to ? boundary(end, from / to) : end, end);
    return list->count ||
           FAIL(error,
                "none of the %" PRId64 " trajectories lies from --from to --to; widen them, or add data",
                data->train.count);
}

void trajectory_frame(float *values, const Trajectories *data, const Trajectory *t, int64_t frame) {
    const Array *array = &t->array;
    int64_t side = data->side, width = data->channels.width;
    bool floats = array->kind == 'f' && array->item_size == sizeof(float);
    for (int64_t row = 0; row < data->cells / side; row++) {
        int64_t first = t->start + frame * t->frame_step + row / side * t->z_step + row % side * t->y_step;
        for (int64_t x = 0; x < side; x++)
            for (int64_t c = 0; c < width; c++) {
                int64_t at = first + x * t->x_step + c * t->channel_step;
                *values++ = floats ? ((const float *)array->data)[at] : (float)array_at(array, at);
            }
    }
}
