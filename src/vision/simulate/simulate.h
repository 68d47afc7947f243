// Makes data sets of trajectories: a pattern carried by a wind, forced 2-D flow, and decaying 3-D flow.
#pragma once

#include "base/error.h"

#define SYSTEM_NAMES "advection|kolmogorov|flow3d"
typedef enum { SYSTEM_ADVECTION, SYSTEM_KOLMOGOROV, SYSTEM_FLOW3D } System;

enum { SIMULATED_TRAIN, SIMULATED_VALIDATION, SIMULATED_TEST, SIMULATED_SPLITS };

typedef struct {
    System system;
    uint64_t seed;
    int64_t trajectories[SIMULATED_SPLITS], side, frames;
    double frame_step, viscosity; // which is advection's diffusivity

    double spread; // advection: degrees from +x of the winds, in all but the test split

    // The flows
    int64_t solver_side;        // 0 for twice the side
    int64_t wavenumber;         // of the force (sin(n y), 0); 0 for no force
    double drag, spin_up, step; // the step is at most this; 0 for one that suits the solver's side

    int64_t threads; // 0 for the usable cores
    bool overwrite;
    void (*progress)(double share); // called by one thread at a time
} Simulation;

// Writes train.npy, validation.npy, test.npy and then FIELDS_FILE. A trajectory depends on the seed, its
// split and its number, and not on the threads. On failure the folder keeps what it held.
bool simulate(const Simulation *simulation, const char *folder, Error *error);
