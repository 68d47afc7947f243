// Incompressible flow in a periodic square or cube, by Fourier modes.
//
//     u_t + u.grad u = -grad p + viscosity lap u - drag u + force,    div u = 0
#pragma once

#include "vision/simulate/grid.h"

typedef struct {
    int64_t axes, side; // of the grid on which products are formed
    double viscosity, drag, step;
} FlowConfig;

// Vector fields are [axes][modes.count].
typedef struct {
    FlowConfig config;
    Modes modes; // |k_i| < side / 3, so that products do not alias
    Grid grid;
    Complex *velocity, *force; // both start at 0

    double *decay;                 // [modes.count]: by viscosity and drag, over half a step
    Complex *stage, *slope, *next; // of Runge-Kutta
    Complex *values[3], *stresses; // [cells] each; [5][modes.count]
} Flow;

Flow flow_new(Arena *arena, FlowConfig config);

void flow_project(const Flow *flow, Complex *field); // removes its divergence

// u_t without the viscosity and the drag. Returns the largest |u| + |v| + |w|.
double flow_tendency(Flow *flow, Complex *out, const Complex *velocity);

// Returns the longest step that would have been stable.
double flow_step(Flow *flow);

double flow_energy(const Flow *flow); // mean |u|^2 / 2
