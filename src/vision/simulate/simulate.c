// Checks a simulation, gives each thread a trajectory at a time, and commits the files.
#include "base/fields.h"
#include "base/lock.h"
#include "base/machine.h"
#include "vision/data/trajectories.h"
#include "vision/simulate/job.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define MAX_STEPS 1e9 // of a trajectory

static const char *const FILES[SIMULATED_SPLITS] = {"train.npy", "validation.npy", "test.npy"};
static const char *const CHANNELS[] = {[SYSTEM_ADVECTION] = "density:scalar,wind:vector:input",
                                       [SYSTEM_KOLMOGOROV] = "velocity:vector,force:vector:input",
                                       [SYSTEM_FLOW3D] = "velocity:vector"};

static double usual_step(const Simulation *s) {
    return (s->system == SYSTEM_FLOW3D ? 0.8 : 0.64) / (double)s->solver_side;
}

static double steps_in(double time, double step) { return ceil(time / step * (1 - 1e-12)); }

static bool plan_flow(SimulationJob *job, Error *error) {
    Simulation *s = &job->s;
    if (!s->solver_side) s->solver_side = 2 * s->side;
    if (!s->step) s->step = usual_step(s);
    if (s->solver_side < s->side)
        return FAIL_USAGE(error,
                          "the solver's grid is coarser than the stored one; use --solver-size %" PRId64,
                          2 * s->side);
    int64_t finest = min64((s->solver_side - 1) / 3, (s->side - 1) / 2);
    if (s->wavenumber > finest)
        return FAIL_USAGE(error,
                          "the grids are too coarse for the force; use --wavenumber %" PRId64
                          " or less, or a larger --size",
                          finest);
    double between = steps_in(s->frame_step, s->step);
    s->step = s->frame_step / between;
    double before = steps_in(s->spin_up, s->step);
    if (before + between * (double)s->frames > MAX_STEPS)
        return FAIL_USAGE(error,
                          "a trajectory would be over the limit of %.0e steps; shorten it or lengthen "
                          "--time-step",
                          MAX_STEPS);
    job->steps_per_frame = (int64_t)between;
    job->spin_up_steps = (int64_t)before;
    return true;
}

static bool plan(SimulationJob *job, Error *error) {
    Simulation *s = &job->s;
    int64_t axes = s->system == SYSTEM_FLOW3D ? 3 : 2, trajectories = 0;
    for (int split = 0; split < SIMULATED_SPLITS; split++) trajectories += s->trajectories[split];
    if (!trajectories) return FAIL_USAGE(error, "there is nothing to simulate; give --trajectories a count");
    if (pow((double)s->side, (double)axes) > FIELD_MAX_CELLS)
        return FAIL_USAGE(error, "the grid is over the limit of %d cells; lower --size", FIELD_MAX_CELLS);
    if (s->system == SYSTEM_ADVECTION && s->side <= 2 * PATTERN_MODES)
        return FAIL_USAGE(error, "the grid is too coarse for the pattern; use --size %d or more",
                          2 * PATTERN_MODES + 1);
    if (!channels_parse(&job->channels, CHANNELS[s->system], axes, error) ||
        (s->system != SYSTEM_ADVECTION && !plan_flow(job, error)))
        return false;
    job->cells = s->side * s->side * (axes == 3 ? s->side : 1);
    job->bytes =
        sizeof(float) * (double)(trajectories * s->frames) * (double)(job->cells * job->channels.width);
    job->work = (double)trajectories *
                (double)(1 + s->frames + job->spin_up_steps + (s->frames - 1) * job->steps_per_frame);
    s->threads = min64(s->threads ? s->threads : usable_cores(), trajectories);
    const double bytes_per_cell = 160;
    return memory_check((double)s->threads * bytes_per_cell *
                            pow((double)max64(s->side, s->solver_side), (double)axes),
                        "the simulation", "use a smaller grid or fewer --threads", error);
}

static bool folder_is_free(const char *folder, Error *error) {
    SCOPED_ARENA(arena);
    Strings paths = {0};
    if (path_exists(folder) && !folder_list(&paths, &arena, folder, error)) return false;
    for (int64_t i = 0; i < paths.count; i++)
        if (path_has_ending(paths.items[i], ".npy") || path_has_ending(paths.items[i], "/" FIELDS_FILE))
            return FAIL(error, "%s exists; choose another --out, or pass --overwrite", paths.items[i]);
    return true;
}

static bool check_space(const SimulationJob *job, const char *folder, Error *error) {
    struct statvfs disk;
    if (statvfs(folder, &disk)) return FAIL(error, "cannot write in %s: %s", folder, strerror(errno));
    double space = (double)disk.f_bavail * (double)disk.f_frsize;
    return job->bytes <= space ||
           FAIL(error,
                "the files need %.3g GB, but %s has %.3g GB free; lower --trajectories, --frames or --size",
                job->bytes / 1e9, folder, space / 1e9);
}

static bool open_arrays(SimulationJob *job, Arena *arena, const char *folder, Error *error) {
    const Simulation *s = &job->s;
    for (int split = 0; split < SIMULATED_SPLITS; split++) {
        if (!s->trajectories[split]) continue;
        int64_t sizes[] = {s->trajectories[split], s->frames, s->side, s->side, s->side, 0};
        int64_t rank = 3 + job->channels.axes;
        sizes[rank - 1] = job->channels.width;
        if (!(job->outputs[split] = output_open(arena, path_join(arena, folder, FILES[split]), error)))
            return false;
        job->starts[split] = npy_write_header(job->outputs[split]->stream, sizes, rank);
    }
    return true;
}

// What the reader needs, and the settings that made the data.
static json_t *declaration(Arena *arena, const Simulation *s) {
    json_t *made = json_pack("{ss sI sf sf}", "system", choice_name(arena, SYSTEM_NAMES, s->system), "seed",
                             (json_int_t)s->seed, "frame_step", s->frame_step, "viscosity", s->viscosity);
    json_object_update_new(made,
                           s->system == SYSTEM_ADVECTION
                               ? json_pack("{sf}", "spread", s->spread)
                               : json_pack("{sI sf sf sf sI}", "solver_size", (json_int_t)s->solver_side,
                                           "time_step", s->step, "spin_up", s->spin_up, "drag", s->drag,
                                           "wavenumber", (json_int_t)s->wavenumber));
    return json_keep(arena, json_pack("{ss ss sb so}", "channels", CHANNELS[s->system], "layout",
                                      s->system == SYSTEM_FLOW3D ? "ntzyxc" : "ntyxc", "periodic", true,
                                      "simulation", made));
}

bool simulate(const Simulation *simulation, const char *folder, Error *error) {
    SCOPED_ARENA(arena);
    SimulationJob job = {.s = *simulation};
    const Simulation *s = &job.s;
    if (!plan(&job, error) || !folder_is_writable(folder, error)) return false;
    if (!folder_lock(&arena, folder, error) || (!s->overwrite && !folder_is_free(folder, error)) ||
        !check_space(&job, folder, error) || !open_arrays(&job, &arena, folder, error))
        return false;

#pragma omp parallel num_threads(s->threads)
    for (int split = 0; split < SIMULATED_SPLITS; split++) {
#pragma omp for schedule(dynamic) nowait
        for (int64_t number = 0; number < s->trajectories[split]; number++)
            simulate_trajectory(&job, split, number);
    }

    if (job.write_error) return FAIL(error, "cannot write in %s: %s", folder, strerror(job.write_error));
    if (job.stopped) // the flow may yet speed up, so the advice leaves room
        return FAIL(error,
                    "a step of %.3g is unstable: the flow's speed allows at most %.3g; use --time-step %.2g",
                    s->step, job.stable_step, fmin(job.stable_step / 2, usual_step(s)));
    // The declaration goes first and comes back last, so that old and new arrays are never read together.
    const char *declared = path_join(&arena, folder, FIELDS_FILE);
    unlink(declared);
    for (int split = 0; split < SIMULATED_SPLITS; split++) {
        if (!job.outputs[split])
            unlink(path_join(&arena, folder, FILES[split]));
        else if (!output_commit(job.outputs[split], error))
            return false;
    }
    return json_write(declared, declaration(&arena, s), error);
}
