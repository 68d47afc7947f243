// The simulators against exact solutions and conservation laws, and the files that `simulate` writes.
#include "support.h"
#include "vision/data/trajectories.h"
#include "vision/simulate/flow.h"

typedef double Formula(int axis, double x, double y, double z);

static double coordinate(const Grid *grid, int64_t cell, int axis) {
    while (axis--) cell /= grid->side;
    return ((double)(cell % grid->side) + 0.5) * 2 * M_PI / (double)grid->side;
}

static double formula_at(Formula *formula, const Grid *grid, int axis, int64_t cell) {
    return formula(axis, coordinate(grid, cell, 0), coordinate(grid, cell, 1), coordinate(grid, cell, 2));
}

static void set_field(Flow *flow, Complex *field, Formula *formula) {
    for (int axis = 0; axis < flow->config.axes; axis++) {
        for (int64_t cell = 0; cell < flow->grid.cells; cell++)
            flow->values[0][cell] = formula_at(formula, &flow->grid, axis, cell);
        grid_analyse(&flow->grid, field + axis * flow->modes.count, NULL, flow->values[0]);
    }
}

// The largest difference between one component and `scale` times the formula's.
static double distance(Flow *flow, const Complex *field, int axis, Formula *formula, double scale) {
    double largest = 0;
    grid_evaluate(&flow->grid, flow->values[0], field + axis * flow->modes.count, NULL);
    for (int64_t cell = 0; cell < flow->grid.cells; cell++) {
        double gap = cabs(flow->values[0][cell] - scale * formula_at(formula, &flow->grid, axis, cell));
        if (!(gap <= largest)) largest = gap;
    }
    return largest;
}

static void assert_field(Flow *flow, const Complex *field, Formula *formula, double scale, double tolerance) {
    for (int axis = 0; axis < flow->config.axes; axis++)
        assert_near(distance(flow, field, axis, formula, scale), 0, tolerance);
}

static void run_until(Flow *flow, double time) {
    for (long i = 0; i < lround(time / flow->config.step); i++)
        assert_true(flow_step(flow) >= flow->config.step);
}

static Complex *curl(Arena *arena, const Flow *flow, const Complex *u) {
    int64_t count = flow->modes.count;
    Complex *out = NEW(arena, Complex, 3 * count);
    for (int64_t m = 0; m < count; m++) {
        const double *k = flow->modes.items[m].k;
        Complex v[3] = {u[m], u[count + m], flow->config.axes == 3 ? u[2 * count + m] : 0};
        for (int i = 0; i < 3; i++)
            out[i * count + m] = I * (k[(i + 1) % 3] * v[(i + 2) % 3] - k[(i + 2) % 3] * v[(i + 1) % 3]);
    }
    return out;
}

static double enstrophy(const Flow *flow) { // mean |curl u|^2 / 2
    SCOPED_ARENA(arena);
    const Complex *w = curl(&arena, flow, flow->velocity);
    double sum = 0;
    for (int64_t i = 0; i < 3 * flow->modes.count; i++) sum += creal(w[i] * conj(w[i]));
    return sum;
}

static void assert_no_divergence(const Flow *flow) {
    for (int64_t m = 0; m < flow->modes.count; m++) {
        Complex sum = 0;
        for (int64_t i = 0; i < flow->config.axes; i++)
            sum += flow->modes.items[m].k[i] * flow->velocity[i * flow->modes.count + m];
        assert_near(cabs(sum), 0, 1e-14);
    }
}

static double vortices(int axis, double x, double y, UNUSED double z) {
    return axis == 0 ? sin(x) * cos(y) : axis == 1 ? -cos(x) * sin(y) : 0;
}
static double vortices_3d(int axis, double x, double y, double z) { return vortices(axis, x, y, z) * cos(z); }
static double vortices_3d_rate(UNUSED int axis, double x, double y, double z) {
    return (cos(2 * x) + cos(2 * y)) * sin(2 * z) / 8;
}
static double shear(int axis, UNUSED double x, double y, UNUSED double z) { return axis ? 0 : sin(4 * y); }
static double two_waves(int axis, double x, double y, UNUSED double z) {
    return axis ? sin(x) : -2 * sin(2 * y);
}
static double two_waves_rate(UNUSED int axis, double x, double y, UNUSED double z) {
    return 6 * sin(x) * sin(2 * y);
}
static double abc(int axis, double x, double y, double z) {
    return (double[]){sin(z) + 0.4 * cos(y), 0.7 * sin(x) + cos(z), 0.4 * sin(y) + 0.7 * cos(x)}[axis];
}
// It has no symmetry.
static double rough(int axis, double x, double y, double z) {
    return 0.6 * sin(x + 2 * y + axis * (z + 1)) + 0.5 * cos(2 * x - axis * y + z + 0.3) +
           0.4 * sin(y - 3 * x + 2 * axis);
}
// R f(R^T x), for a quarter turn about z; in 3-D then a mirror in z.
static double turned(Formula *formula, int axis, double x, double y, double z) {
    return (axis == 1 ? 1 : -1) * formula(axis == 2 ? 2 : 1 - axis, y, -x, -z);
}
static double rough_turned(int axis, double x, double y, double z) { return turned(rough, axis, x, y, z); }
static double shear_turned(int axis, double x, double y, double z) { return turned(shear, axis, x, y, z); }
static double rough_2d(int axis, double x, double y, UNUSED double z) { return rough(axis, x, y, 0); }
static double rough_2d_turned(int axis, double x, double y, UNUSED double z) {
    return rough_turned(axis, x, y, 0);
}

static Flow flow_from(Arena *arena, FlowConfig config, Formula *start) {
    Flow flow = flow_new(arena, config);
    set_field(&flow, flow.velocity, start);
    flow_project(&flow, flow.velocity);
    return flow;
}

static void taylor_green_vortices_decay_exactly(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Flow flow =
        flow_from(&arena, (FlowConfig){2, 16, .viscosity = 0.01, .drag = 0.1, .step = 0.01}, vortices);
    run_until(&flow, 1);
    assert_field(&flow, flow.velocity, vortices, exp(-0.12), 1e-10);
    assert_near(flow_energy(&flow), exp(-0.24) / 4, 1e-10);
}

static void a_force_drives_a_shear_from_rest(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Flow flow = flow_new(&arena, (FlowConfig){2, 16, .viscosity = 0.01, .drag = 0.1, .step = 0.01});
    set_field(&flow, flow.force, shear);
    run_until(&flow, 1);
    assert_field(&flow, flow.velocity, shear, (1 - exp(-0.26)) / 0.26, 1e-9);
}

static void the_nonlinear_term_has_its_closed_form(UNUSED void **state) {
    SCOPED_ARENA(arena);
    for (int64_t side = 15; side <= 18; side++) { // every kind of factor
        Flow flow = flow_from(&arena, (FlowConfig){2, side, .step = 0.01}, two_waves);
        flow_tendency(&flow, flow.slope, flow.velocity);
        assert_near(distance(&flow, curl(&arena, &flow, flow.slope), 2, two_waves_rate, 1), 0, 1e-12);
    }
}

static void an_ideal_flow_keeps_its_energy_and_enstrophy(UNUSED void **state) {
    SCOPED_ARENA(arena);
    double drifts[2][2];
    for (int fine = 0; fine < 2; fine++) {
        Flow flow = flow_from(&arena, (FlowConfig){2, 24, .step = fine ? 0.01 : 0.02}, rough_2d);
        double energy = flow_energy(&flow), spin = enstrophy(&flow);
        run_until(&flow, 1);
        drifts[fine][0] = fabs(flow_energy(&flow) / energy - 1);
        drifts[fine][1] = fabs(enstrophy(&flow) / spin - 1);
        assert_true(distance(&flow, flow.velocity, 0, rough_2d, 1) > 0.1);
        assert_no_divergence(&flow);
    }
    for (int i = 0; i < 2; i++) assert_true(drifts[0][i] < 1e-5 && drifts[1][i] < drifts[0][i] / 10);
}

static void steps_commute_with_turning_the_state_and_the_force(UNUSED void **state) {
    SCOPED_ARENA(arena);
    for (int axes = 2; axes <= 3; axes++) {
        const int64_t n = 16;
        FlowConfig config = {axes, n, .viscosity = 0.01, .drag = 0.1, .step = 0.02};
        Flow a = flow_from(&arena, config, axes == 2 ? rough_2d : rough);
        Flow b = flow_from(&arena, config, axes == 2 ? rough_2d_turned : rough_turned);
        set_field(&a, a.force, shear);
        set_field(&b, b.force, shear_turned);
        run_until(&a, 0.1);
        run_until(&b, 0.1);
        for (int axis = 0; axis < axes; axis++) {
            grid_evaluate(&a.grid, a.values[0], a.velocity + (axis == 2 ? 2 : 1 - axis) * a.modes.count,
                          NULL);
            grid_evaluate(&b.grid, b.values[0], b.velocity + axis * b.modes.count, NULL);
            for (int64_t cell = 0; cell < b.grid.cells; cell++) {
                int64_t x = cell % n, y = cell / n % n, z = axes == 3 ? n - 1 - cell / n / n : 0;
                Complex source = a.values[0][(z * n + n - 1 - x) * n + y];
                assert_near(cabs(b.values[0][cell] - (axis == 1 ? source : -source)), 0, 1e-13);
            }
        }
    }
}

static void an_abc_flow_only_decays(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Flow flow = flow_from(&arena, (FlowConfig){3, 8, .viscosity = 0.025, .step = 0.025}, abc);
    assert_field(&flow, curl(&arena, &flow, flow.velocity), abc, 1, 1e-13);
    run_until(&flow, 1);
    assert_field(&flow, flow.velocity, abc, exp(-0.025), 1e-10);
}

// dE/dt, from the parabola through the next two steps.
static double energy_rate(Flow *flow) {
    double energy[3];
    for (int i = 0; i < 3; i++) {
        energy[i] = flow_energy(flow);
        flow_step(flow);
    }
    return (4 * energy[1] - 3 * energy[0] - energy[2]) / (2 * flow->config.step);
}

static void taylor_green_vortices_in_3d_start_as_known(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Flow flow = flow_from(&arena, (FlowConfig){3, 8, .viscosity = 0.025, .step = 1e-4}, vortices_3d);
    assert_near(flow_energy(&flow), 1.0 / 8, 1e-14);
    assert_near(enstrophy(&flow), 3.0 / 8, 1e-14);
    flow_tendency(&flow, flow.slope, flow.velocity);
    assert_near(distance(&flow, flow.slope, 2, vortices_3d_rate, 1), 0, 1e-13);
    assert_near(energy_rate(&flow), -3 * 0.025 / 4, 1e-9);
}

static void only_viscosity_takes_energy_in_3d(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Flow flow = flow_from(&arena, (FlowConfig){3, 12, .viscosity = 0.025, .step = 0.025}, rough);
    run_until(&flow, 0.5);
    assert_no_divergence(&flow);
    Flow slow = flow_new(&arena, (FlowConfig){3, 12, .viscosity = 0.025, .step = 1e-4});
    slow.velocity = flow.velocity;
    double expected = -2 * 0.025 * enstrophy(&slow);
    assert_near(energy_rate(&slow), expected, 1e-8);
}

static Trajectories simulated(Arena *arena, const char *folder, const char *arguments) {
    phasor_ok(arena, "simulate %s --out %s", arguments, folder);
    Trajectories data;
    Error error;
    assert_ok(trajectories_open(&data, arena, (Strings){&folder, 1, 1}, (TrajectoryOptions){0}, &error));
    assert_true(data.periodic);
    return data;
}

static float *frame_of(Arena *arena, const Trajectories *data, const Trajectory *trajectory, int64_t frame) {
    float *values = NEW(arena, float, data->cells * data->channels.width);
    trajectory_frame(values, data, trajectory, frame);
    return values;
}

static double mean_power(const Trajectories *data, const float *values, int channel, int power) {
    double sum = 0;
    for (int64_t i = 0; i < data->cells; i++) sum += pow(values[i * data->channels.width + channel], power);
    return sum / (double)data->cells;
}

static void advection_carries_a_pattern_along_its_wind(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Trajectories data =
        simulated(&arena, scratch_folder(&arena), "advection --trajectories 20,0,20 --frames 3");
    int backwards = 0;
    for (int i = 0; i < 20; i++) {
        const float *train = frame_of(&arena, &data, &data.train.items[i], i % 3);
        assert_near(mean_power(&data, train, 0, 1), 0, 1e-7);
        assert_near(mean_power(&data, train, 0, 2), 1, 1e-6);
        assert_near(hypotf(train[1], train[2]), 0.75, 0.25);
        assert_near(atan2f(train[2], train[1]), 0, M_PI / 12);
        backwards += frame_of(&arena, &data, &data.test.items[i], 0)[1] < 0;
    }
    assert_in_range(backwards, 4, 16);

    // The frame step in which the first trajectory moves by one cell along x, with no spread; and with it,
    // the step in which it moves one along y, which shows in the mean over x.
    for (int axis = 0; axis < 2; axis++) {
        const char *options =
            arena_format(&arena, "advection --trajectories 1,0,0 --frames 2 --spread %d", 90 * axis);
        data = simulated(&arena, scratch_folder(&arena), options);
        double wind = frame_of(&arena, &data, data.train.items, 0)[1 + axis];
        data = simulated(&arena, scratch_folder(&arena),
                         arena_format(&arena, "%s --frame-step %.17g", options, 2 * M_PI / 32 / fabs(wind)));
        const float *before = frame_of(&arena, &data, data.train.items, 0);
        const float *after = frame_of(&arena, &data, data.train.items, 1);
        for (int y = 0; y < 32; y++) {
            double gap = 0;
            for (int x = 0; x < 32; x++) {
                int moved = axis ? (y + (wind > 0 ? 1 : 31)) % 32 * 32 + x : y * 32 + (x + 1) % 32;
                gap += after[3 * moved] - before[3 * (y * 32 + x)];
                if (!axis) assert_near(after[3 * moved], before[3 * (y * 32 + x)], 1e-6);
            }
            assert_near(gap / 32, 0, 1e-6);
        }
    }
}

static void flows_start_at_unit_speed_and_carry_their_force(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Trajectories data = simulated(&arena, scratch_folder(&arena),
                                  "kolmogorov --trajectories 1,0,0 --frames 2 --size 16 --spin-up 0");
    const float *values = frame_of(&arena, &data, data.train.items, 0);
    assert_near(mean_power(&data, values, 0, 2) + mean_power(&data, values, 1, 2), 1, 1e-6);
    for (int y = 0; y < 16; y++)
        assert_near(values[4 * (16 * y + 3) + 2], sin(4 * (y + 0.5) * M_PI / 8), 1e-7);
    assert_near(mean_power(&data, values, 3, 2), 0, 0);

    data =
        simulated(&arena, scratch_folder(&arena), "flow3d --trajectories 1,0,0 --frames 2 --solver-size 16");
    double squares[2] = {0};
    for (int i = 0; i < 6; i++)
        squares[i / 3] += mean_power(&data, frame_of(&arena, &data, data.train.items, i / 3), i % 3, 2);
    assert_near(squares[0], 1, 1e-6);
    assert_near(squares[1], 0.96, 0.03);
}

static void files_repeat_and_are_never_lost(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *a = scratch_folder(&arena), *b = scratch_folder(&arena);
    const char *first = path_join(&arena, a, "train.npy"), *second = path_join(&arena, b, "train.npy");
    const char *small =
        "simulate kolmogorov --size 16 --frames 2 --spin-up 2 --frame-step 0.5 --trajectories";
    phasor_ok(&arena, "%s 3,1,1 --out %s --threads 1", small, a);
    phasor_ok(&arena, "%s 3,0,0 --out %s --threads 2", small, b);
    assert_true(files_equal(first, second));
    assert_refused(phasor(&arena, "%s 3,0,0 --out %s --seed 1", small, a), 1, "--overwrite");
    Outcome unstable = phasor(&arena, "%s 3,0,0 --out %s --overwrite --time-step 0.5", small, a);
    assert_refused(unstable, 1, "a step of 0.5 is unstable");
    assert_true(files_equal(first, second) && !path_exists(path_join(&arena, a, "train.npy.partial")));
    assert_refused(phasor(&arena, "%s 1,0,0 --out %s/new/flow --time-step 0.5", small, a), 1, "unstable");
    assert_false(path_exists(path_join(&arena, a, "new")));
    phasor_ok(&arena, "%s 3,0,0 --out %s --overwrite --seed 1 %s", small, a,
              strstr(unstable.err, "--time-step"));
    assert_false(files_equal(first, second) || path_exists(path_join(&arena, a, "test.npy")));

    assert_refused(phasor(&arena, "simulate waves --out %s", a), 2, "advection|kolmogorov|flow3d");
    assert_refused(phasor(&arena, "simulate advection --drag 1 --out %s", a), 2,
                   "does not apply to advection");
    assert_refused(phasor(&arena, "simulate advection --trajectories 5 --out %s", a), 2, "three counts");
    assert_refused(phasor(&arena, "simulate kolmogorov --size 8 --out %s", a), 2, "--wavenumber 3");
    assert_refused(
        phasor(&arena,
               "simulate advection --size 4096 --frames 1e5 --trajectories 1e6,0,0 --threads 1 --out %s/vast",
               a),
        1, "GB free");
    assert_refused(phasor(&arena, "simulate flow3d --size 512 --out %s", a), 2, "over the limit");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(taylor_green_vortices_decay_exactly),
        cmocka_unit_test(a_force_drives_a_shear_from_rest),
        cmocka_unit_test(the_nonlinear_term_has_its_closed_form),
        cmocka_unit_test(an_ideal_flow_keeps_its_energy_and_enstrophy),
        cmocka_unit_test(steps_commute_with_turning_the_state_and_the_force),
        cmocka_unit_test(an_abc_flow_only_decays),
        cmocka_unit_test(taylor_green_vortices_in_3d_start_as_known),
        cmocka_unit_test(only_viscosity_takes_energy_in_3d),
        cmocka_unit_test(advection_carries_a_pattern_along_its_wind),
        cmocka_unit_test(flows_start_at_unit_speed_and_carry_their_force),
        cmocka_unit_test(files_repeat_and_are_never_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
