// The Navier-Stokes equations: derivatives in Fourier space, products on the grid, and fourth-order
// Runge-Kutta steps in which viscosity and drag act exactly.
#include "vision/simulate/flow.h"

#include <math.h>

Flow flow_new(Arena *arena, FlowConfig config) {
    Flow flow = {.config = config, .modes = modes_new(arena, config.axes, (config.side - 1) / 3)};
    int64_t count = flow.modes.count;
    flow.grid = grid_new(arena, &flow.modes, config.side);
    Complex **fields[] = {&flow.velocity, &flow.force, &flow.stage, &flow.slope, &flow.next};
    for (int64_t i = 0; i < COUNT(fields); i++) *fields[i] = NEW(arena, Complex, config.axes * count);
    for (int64_t i = 0; i < COUNT(flow.values); i++) flow.values[i] = NEW(arena, Complex, flow.grid.cells);
    flow.stresses = NEW(arena, Complex, 5 * count);
    flow.decay = NEW(arena, double, count);
    for (int64_t m = 0; m < count; m++)
        flow.decay[m] =
            exp(-(config.viscosity * flow.modes.items[m].squared + config.drag) * config.step / 2);
    return flow;
}

void flow_project(const Flow *flow, Complex *field) {
    int64_t count = flow->modes.count, axes = flow->config.axes;
    for (int64_t m = 0; m < count; m++) {
        const Mode *mode = &flow->modes.items[m];
        Complex along = 0;
        for (int64_t i = 0; i < axes; i++) along += mode->k[i] * field[i * count + m];
        along /= mode->squared;
        for (int64_t i = 0; i < axes; i++) field[i * count + m] -= mode->k[i] * along;
    }
}

// u.grad u = div(u u^T). Taking the last diagonal entry off that matrix only changes the pressure, and leaves
// two entries to transform in 2-D and five in 3-D (Basdevant's form): uu - last, uv, vv - last, uw, vw.
static double find_stresses(Flow *flow, const Complex *velocity) {
    const Grid *grid = &flow->grid;
    int64_t count = flow->modes.count;
    bool cube = grid->axes == 3;
    Complex *const *values = flow->values, *s = flow->stresses;
    grid_evaluate(grid, values[0], velocity, velocity + count);
    if (cube) grid_evaluate(grid, values[1], velocity + 2 * count, NULL);
    double fastest = 0;
    for (int64_t cell = 0; cell < grid->cells; cell++) {
        double u = creal(values[0][cell]), v = cimag(values[0][cell]), w = cube ? creal(values[1][cell]) : 0;
        double speed = fabs(u) + fabs(v) + fabs(w), last = cube ? w * w : v * v;
        if (speed > fastest) fastest = speed;
        values[0][cell] = complex_of(u * u - last, u * v);
        if (!cube) continue;
        values[1][cell] = complex_of(v * v - last, u * w);
        values[2][cell] = v * w;
    }
    grid_analyse(grid, s, s + count, values[0]);
    if (!cube) return fastest;
    grid_analyse(grid, s + 2 * count, s + 3 * count, values[1]);
    grid_analyse(grid, s + 4 * count, NULL, values[2]);
    return fastest;
}

double flow_tendency(Flow *flow, Complex *out, const Complex *velocity) {
    int64_t count = flow->modes.count;
    double speed = find_stresses(flow, velocity);
    for (int64_t m = 0; m < count; m++) {
        const double *k = flow->modes.items[m].k;
        const Complex *s = flow->stresses + m; // the last three stay 0 in 2-D
        Complex xx = s[0], xy = s[count], yy = s[2 * count], xz = s[3 * count], yz = s[4 * count];
        Complex divergence[3] = {k[0] * xx + k[1] * xy + k[2] * xz, k[0] * xy + k[1] * yy + k[2] * yz,
                                 k[0] * xz + k[1] * yz};
        for (int64_t i = 0; i < flow->config.axes && i < 3; i++)
            out[i * count + m] = flow->force[i * count + m] - times_i(divergence[i]);
    }
    flow_project(flow, out);
    return speed;
}

// With N the tendency and E the decay:
//     a = N(u);  b = N(E (u + dt a/2));  c = N(E u + dt b/2);  d = N(E^2 u + dt E c)
//     u <- E^2 u + dt (E^2 a + 2 E (b + c) + d) / 6
double flow_step(Flow *flow) {
    int64_t count = flow->modes.count;
    double dt = flow->config.step;
    Complex *u = flow->velocity, *stage = flow->stage, *next = flow->next;
    double speed = flow_tendency(flow, flow->slope, u);
    for (int round = 0; round < 4; round++) {
        if (round) flow_tendency(flow, flow->slope, stage);
        for (int64_t axis = 0, i = 0; axis < flow->config.axes; axis++)
            for (int64_t m = 0; m < count; m++, i++) {
                double e = flow->decay[m];
                Complex change = dt * flow->slope[i];
                if (round == 0) {
                    stage[i] = e * (u[i] + change / 2);
                    next[i] = e * e * (u[i] + change / 6);
                } else if (round < 3) {
                    stage[i] = round == 1 ? e * u[i] + change / 2 : e * (e * u[i] + change);
                    next[i] += e / 3 * change;
                } else
                    u[i] = next[i] + change / 6;
            }
    }
    // Runge-Kutta is stable while a step turns no mode by more than 2.83 radians. This keeps a margin.
    return 2.5 / ((double)flow->config.side / 3 * speed);
}

double flow_energy(const Flow *flow) {
    double energy = 0;
    for (int64_t i = 0; i < flow->config.axes * flow->modes.count; i++)
        energy += creal(flow->velocity[i] * conj(flow->velocity[i]));
    return energy;
}
