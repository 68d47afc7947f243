// phasor simulate
#include "base/fields.h"
#include "base/machine.h"
#include "cli/settings.h"
#include "cli/terminal.h"

#include <inttypes.h>

static const struct {
    const char *defaults, *refused;
} SYSTEMS[] = {
    [SYSTEM_ADVECTION] = {"--trajectories 256,32,32 --size 32 --frames 21 --frame-step 0.2 --spread 15",
                          "solver-size time-step spin-up drag wavenumber"},
    [SYSTEM_KOLMOGOROV] = {"--trajectories 16,4,4 --size 32 --frames 100 --frame-step 0.1 --viscosity 0.01 "
                           "--drag 0.1 --wavenumber 4 --spin-up 20",
                           "spread"},
    [SYSTEM_FLOW3D] = {"--trajectories 12,2,2 --size 16 --frames 30 --frame-step 0.1 --viscosity 0.025",
                       "spread wavenumber"},
};

static void show_progress(double share) {
    if (progress_is_due()) progress(share, "simulating");
}

bool command_simulate(Command *command, Error *error) {
    const Settings *s = command->settings;
    int system = s->system ? choice_index(SYSTEM_NAMES, s->system) : -1;
    if (system < 0 || !s->out) return FAIL_USAGE(error, "write: phasor simulate " SYSTEM_NAMES " --out DIR");
    if (!refuse_options(command, SYSTEMS[system].refused, arena_format(command->arena, "to %s", s->system),
                        error))
        return false;
    options_preset(command->options, SYSTEMS[system].defaults);
    if (s->trajectories.count != SIMULATED_SPLITS)
        return FAIL_USAGE(error,
                          "--trajectories takes three counts, to train, validate and test on, as in 16,4,4");
    Simulation simulation = s->simulation;
    const int64_t *counts = s->trajectories.items;
    for (int split = 0; split < SIMULATED_SPLITS; split++) simulation.trajectories[split] = counts[split];
    simulation.system = system;
    simulation.seed = s->recipe.seed;
    simulation.threads = s->backend.threads;
    simulation.overwrite = s->overwrite;
    simulation.progress = show_progress;
    bool ok = simulate(&simulation, s->out, error);
    progress_clear();
    if (!ok) return false;
    double seconds = seconds_now() - command->started;
    printf("Wrote %" PRId64 " training, %" PRId64 " validation and %" PRId64 " test trajectories of %" PRId64
           " frames to %s in %s\n",
           counts[0], counts[1], counts[2], simulation.frames, s->out, time_text(command->arena, seconds));
    if (s->json)
        print_json(json_pack("{so? sI sI sI sI sI sf}", "out", json_string(s->out), "train",
                             (json_int_t)counts[0], "validation", (json_int_t)counts[1], "test",
                             (json_int_t)counts[2], "frames", (json_int_t)simulation.frames, "size",
                             (json_int_t)simulation.side, "seconds", seconds));
    return true;
}
