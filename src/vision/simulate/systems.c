// Starts a trajectory of each system at random, and writes its frames as they come.
#include "base/random.h"
#include "vision/simulate/flow.h"
#include "vision/simulate/job.h"

#include <errno.h>
#include <math.h>

// One trajectory in the making.
typedef struct {
    SimulationJob *job;
    Arena *arena;
    int64_t split, number;
    Random random;
    Grid grid; // that frames are stored on
    Complex *values;
    float *frame; // [cells][channels]
} Maker;

// Returns whether to go on.
static bool count_work(SimulationJob *job) {
    bool going;
#pragma omp critical(simulate)
    {
        going = !job->stopped;
        job->work_done++;
        if (job->s.progress) job->s.progress(job->work_done / job->work);
    }
    return going;
}

// Evaluates `width` fields of `count` modes into the frame's channels from `first` on.
static void set_channels(const Maker *maker, int64_t first, int64_t width, const Complex *fields,
                         int64_t count) {
    int64_t channels = maker->job->channels.width;
    for (int64_t c = 0; c < width; c++) {
        grid_evaluate(&maker->grid, maker->values, fields + c * count, NULL);
        for (int64_t cell = 0; cell < maker->grid.cells; cell++)
            maker->frame[cell * channels + first + c] = (float)creal(maker->values[cell]);
    }
}

static bool write_frame(const Maker *maker, int64_t frame) {
    SimulationJob *job = maker->job;
    FILE *stream = job->outputs[maker->split]->stream;
    int64_t size = job->cells * job->channels.width * (int64_t)sizeof(float);
#pragma omp critical(simulate)
    {
        fseeko(stream, job->starts[maker->split] + (maker->number * job->s.frames + frame) * size, SEEK_SET);
        fwrite(maker->frame, 1, size, stream);
        if (fflush(stream) || ferror(stream)) {
            job->write_error = errno;
            job->stopped = true;
        }
    }
    return count_work(job);
}

// A mode's own stream, so that a finer solver starts from the same field.
static Random random_for(const Maker *maker, const Mode *mode) {
    return random_at(maker->random, hash_bytes(0, mode->k, sizeof mode->k));
}

// s_t + wind.grad s = viscosity lap s has an exact solution, mode by mode.
static void run_advection(Maker *maker) {
    const Simulation *s = &maker->job->s;
    Modes modes = modes_new(maker->arena, 2, PATTERN_MODES);
    maker->grid = grid_new(maker->arena, &modes, s->side);
    Complex *start = NEW(maker->arena, Complex, modes.count), *now = NEW(maker->arena, Complex, modes.count);
    double variance = 0;
    for (int64_t m = 0; m < modes.count; m++) {
        if (modes.items[m].squared > PATTERN_MODES * PATTERN_MODES) continue;
        Random random = random_for(maker, &modes.items[m]);
        double amplitude = random_normal(&random) / sqrt(modes.items[m].squared);
        start[m] = amplitude * cexp(2 * M_PI * I * random_uniform(&random));
        variance += 2 * amplitude * amplitude;
    }
    double spread = maker->split == SIMULATED_TEST ? M_PI : s->spread * M_PI / 180;
    double speed = 0.5 + 0.5 * random_uniform(&maker->random);
    double angle = spread * (2 * random_uniform(&maker->random) - 1);
    double wind[2] = {speed * cos(angle), speed * sin(angle)};
    for (int64_t cell = 0; cell < maker->grid.cells; cell++)
        for (int axis = 0; axis < 2; axis++) maker->frame[3 * cell + 1 + axis] = (float)wind[axis];
    for (int64_t frame = 0; frame < s->frames; frame++) {
        for (int64_t m = 0; m < modes.count; m++) {
            const Mode *mode = &modes.items[m];
            Complex rate =
                complex_of(s->viscosity * mode->squared, mode->k[0] * wind[0] + mode->k[1] * wind[1]);
            now[m] = start[m] / sqrt(variance) * cexp(-rate * s->frame_step * (double)frame);
        }
        set_channels(maker, 0, 1, now, modes.count);
        if (!write_frame(maker, frame)) return;
    }
}

// Filtered noise with no divergence, at a root mean square speed of 1.
static void stir(Flow *flow, const Maker *maker) {
    int64_t count = flow->modes.count, axes = flow->config.axes;
    for (int64_t m = 0; m < count; m++) {
        double squared = flow->modes.items[m].squared;
        double weight =
            axes == 2 ? squared <= STIRRED_MODES * STIRRED_MODES : sqrt(squared) * exp(-squared / 4);
        Random random = random_for(maker, &flow->modes.items[m]);
        for (int64_t i = 0; i < axes; i++) {
            double real = random_normal(&random);
            flow->velocity[i * count + m] = weight * complex_of(real, random_normal(&random));
        }
    }
    flow_project(flow, flow->velocity);
    double scale = sqrt(0.5 / flow_energy(flow));
    for (int64_t i = 0; i < axes * count; i++) flow->velocity[i] *= scale;
}

static bool advance(Flow *flow, SimulationJob *job, int64_t steps) {
    for (int64_t i = 0; i < steps; i++) {
        double stable_step = flow_step(flow);
        if (flow->config.step > stable_step) {
#pragma omp critical(simulate)
            {
                job->stable_step = stable_step;
                job->stopped = true;
            }
        }
        if (!count_work(job)) return false;
    }
    return true;
}

static void run_flow(Maker *maker) {
    SimulationJob *job = maker->job;
    const Simulation *s = &job->s;
    int64_t axes = job->channels.axes;
    Flow flow = flow_new(maker->arena, (FlowConfig){axes, s->solver_side, s->viscosity, s->drag, s->step});
    maker->grid = grid_new(maker->arena, &flow.modes, s->side);
    stir(&flow, maker);
    if (s->wavenumber) {
        flow.force[mode_index(&flow.modes, 0, s->wavenumber, 0)] = -0.5 * I;
        set_channels(maker, axes, axes, flow.force, flow.modes.count);
    }
    for (int64_t frame = 0; frame < s->frames; frame++) {
        if (!advance(&flow, job, frame ? job->steps_per_frame : job->spin_up_steps)) return;
        set_channels(maker, 0, axes, flow.velocity, flow.modes.count);
        if (!write_frame(maker, frame)) return;
    }
}

void simulate_trajectory(SimulationJob *job, int64_t split, int64_t number) {
    if (!count_work(job)) return;
    SCOPED_ARENA(arena);
    Maker maker = {.job = job,
                   .arena = &arena,
                   .split = split,
                   .number = number,
                   .random = random_at(random_at(random_named(job->s.seed, "fields"), split), number),
                   .values = NEW(&arena, Complex, job->cells),
                   .frame = NEW(&arena, float, job->cells * job->channels.width)};
    (job->s.system == SYSTEM_ADVECTION ? run_advection : run_flow)(&maker);
}
