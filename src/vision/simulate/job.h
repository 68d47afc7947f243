// What the threads of a simulation share.
#pragma once

#include "base/files.h"
#include "vision/data/channels.h"
#include "vision/simulate/simulate.h"

enum { PATTERN_MODES = 4, STIRRED_MODES = 6 }; // the largest |k| at the start of advection, and of 2-D flow

typedef struct {
    Simulation s; // with nothing left open
    Channels channels;
    int64_t cells, steps_per_frame, spin_up_steps;
    Output *outputs[SIMULATED_SPLITS];
    int64_t starts[SIMULATED_SPLITS];
    double bytes;           // of all the files
    double work, work_done; // in steps and frames
    bool stopped;
    int write_error;
    double stable_step; // 0 unless the step was found to be longer
} SimulationJob;

// Computes one trajectory and writes its frames, or stops the job.
void simulate_trajectory(SimulationJob *job, int64_t split, int64_t number);
