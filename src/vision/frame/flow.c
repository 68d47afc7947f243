// Central differences and patch means, in double, so that their rounding is far below what a frame can feel.
#include "vision/frame/flow.h"

#include <math.h>
#include <string.h>

#define UNROLL _Pragma("GCC unroll 3")

static bool is_true_scalar(const VitConfig *c, int64_t channel) {
    for (const Quantity *q = c->channels.quantities; q < c->channels.quantities + c->channels.count; q++)
        if (channel < q->first + q->width) return q->type == CHANNEL_SCALAR;
    return true;
}

static int64_t count_true_scalars(const VitConfig *c) {
    int64_t count = 0;
    for (int64_t channel = 0; channel < c->image.channels; channel++) count += is_true_scalar(c, channel);
    return count;
}

Survey survey_new(const VitConfig *c, ImageShape image) {
    const int axes = image_axes(image);
    const Cube whole = {image.width, axes};
    Survey s = {c,
                {image.width / c->patch, axes},
                {c->patch, axes},
                cube_cells(whole),
                .velocity = c->frame.kind == FRAMES_GRADIENT ? NULL : frame_velocity(c)};
    s.gradients = predicts_fields(c) ? c->channels.predicted : 1;
    return s;
}

// Unless the field is periodic, its edge repeats: zeros would draw a border round a normalised picture.
void survey_find_neighbours(Survey *s, Arena *arena) {
    SCOPED_ARENA(scratch);
    const Cube whole = {s->tokens.side * s->patch.side, s->tokens.axes};
    int32_t *pixel_at = NEW(&scratch, int32_t, s->pixels),
            *next = s->neighbours = NEW(arena, int32_t, s->pixels * whole.axes * 2);
    for (int32_t i = 0; i < s->pixels; i++)
        pixel_at[cube_index(whole, tiled_cell(whole, s->patch.side, i))] = i;
    for (int64_t i = 0; i < s->pixels; i++)
        for (int way = 0; way < 2 * whole.axes; way++) {
            Cell cell = tiled_cell(whole, s->patch.side, i);
            int64_t *at = cell.at + way / 2;
            *at += way % 2 ? 1 : -1;
            if (!s->config->periodic) *at = clamp64(*at, 0, whole.side - 1);
            *next++ = pixel_at[cube_index(whole, cell)];
        }
}

// plane += scale times the channel, or times its square.
static void add_channel(double *plane, const Survey *s, const float *features, int64_t channel, double scale,
                        bool square) {
    const int64_t area = cube_cells(s->patch), channels = s->config->image.channels;
    for (int64_t first = 0; first < s->pixels; first += area) {
        const float *values = features + first * channels + channel * area;
        for (int64_t k = 0; k < area; k++) plane[first + k] += scale * values[k] * (square ? values[k] : 1);
    }
}

SPECIALISED double slope(const double *plane, const Survey *s, int64_t pixel, int axis, const int axes) {
    const int32_t *around = s->neighbours + (pixel * axes + axis) * 2;
    return (plane[around[1]] - plane[around[0]]) / 2;
}

static void write_gradient(float *gradients, const double *plane, const Survey *s, int64_t number) {
    const int64_t area = cube_cells(s->patch);
    const int axes = s->tokens.axes;
    for (int64_t first = 0; first < s->pixels; first += area) {
        float *out = gradients + (first * s->gradients + number * area) * axes;
        for (int a = 0; a < axes; a++)
            for (int64_t k = 0; k < area; k++) *out++ = (float)slope(plane, s, first + k, a, axes);
    }
}

// Sums of squares over the sample.
typedef struct {
    double velocity, vorticity, strain;
} Sizes;

// These two leave sums in the flows.
SPECIALISED Sizes sum_gradient(Flow *flows, const double *plane, const Survey *s, const int axes) {
    const int64_t area = cube_cells(s->patch);
    Sizes sizes = {0};
    for (int64_t first = 0; first < s->pixels; first += area) {
        Flow sum = {0};
        for (int64_t k = 0; k < area; k++) {
            double g[3], square = 0;
            UNROLL for (int a = 0; a < axes; a++) {
                g[a] = slope(plane, s, first + k, a, axes);
                sum.velocity[a] += g[a];
                square += g[a] * g[a];
                UNROLL for (int b = 0; b <= a; b++) sum.strain[a][b] += g[a] * g[b];
            }
            // The floor keeps the rounding of a constant plane from passing for a gradient.
            square += 1e-18 * plane[first + k] * plane[first + k];
            sizes.velocity += square;
            sizes.strain += square * square;
        }
        *flows++ = sum;
    }
    return sizes;
}

SPECIALISED Sizes sum_velocity(Flow *flows, const double *planes, const Survey *s, const int axes) {
    const int64_t area = cube_cells(s->patch);
    Sizes sizes = {0};
    for (int64_t first = 0; first < s->pixels; first += area) {
        Flow sum = {0};
        for (int64_t pixel = first; pixel < first + area; pixel++) {
            UNROLL for (int a = 0; a < axes; a++) {
                const double *u = planes + a * s->pixels, stretch = slope(u, s, pixel, a, axes);
                sum.velocity[a] += u[pixel];
                sum.strain[a][a] += stretch;
                sizes.velocity += u[pixel] * u[pixel];
                sizes.strain += stretch * stretch;
                UNROLL for (int b = 0; b < a; b++) {
                    const double ab = slope(u, s, pixel, b, axes),
                                 ba = slope(planes + b * s->pixels, s, pixel, a, axes);
                    sum.strain[a][b] += (ab + ba) / 2;
                    sum.vorticity[3 - a - b] += a - b == 1 ? ab - ba : ba - ab;
                    sizes.strain += (ab + ba) * (ab + ba) / 2;
                    sizes.vorticity += (ab - ba) * (ab - ba);
                }
            }
        }
        *flows++ = sum;
    }
    return sizes;
}

static void normalise(Flow *flows, const Survey *s, Sizes sizes) {
    double by[] = {sizes.velocity, sizes.vorticity, sizes.strain};
    for (int i = 0; i < COUNT(by); i++)
        by[i] = 1 / ((double)cube_cells(s->patch) * (sqrt(by[i] / (double)s->pixels) + 1e-30));
    for (Flow *f = flows; f < flows + cube_cells(s->tokens); f++)
        for (int a = 0; a < 3; a++) {
            f->velocity[a] *= by[0];
            f->vorticity[a] *= by[1];
            for (int b = 0; b <= a; b++) f->strain[b][a] = f->strain[a][b] *= by[2];
        }
}

void survey_sample(Flow *flows, float *gradients, double *planes, const Survey *s, const float *features) {
    const VitConfig *c = s->config;
    const int axes = s->tokens.axes;
    int64_t number = 0;
    for (const Quantity *q = c->channels.quantities; q < c->channels.quantities + c->channels.count; q++)
        for (int64_t channel = q->first; channel < q->first + q->width && !q->input_only; channel++) {
            add_channel(memset(planes, 0, s->pixels * sizeof *planes), s, features, channel, 1, false);
            write_gradient(gradients, planes, s, number++);
        }
    memset(planes, 0, (s->velocity ? axes : 1) * s->pixels * sizeof *planes);
    if (s->velocity) {
        for (int a = 0; a < axes; a++)
            add_channel(planes + a * s->pixels, s, features, s->velocity->first + a, 1, false);
        normalise(flows, s,
                  axes == 2 ? sum_velocity(flows, planes, s, 2) : sum_velocity(flows, planes, s, 3));
        return;
    }
    const int64_t scalars = count_true_scalars(c);
    for (int64_t channel = 0; channel < c->image.channels; channel++)
        if (!scalars || is_true_scalar(c, channel))
            add_channel(planes, s, features, channel, 1 / (double)max64(scalars, 1), !scalars);
    if (!predicts_fields(c)) write_gradient(gradients, planes, s, 0);
    normalise(flows, s, axes == 2 ? sum_gradient(flows, planes, s, 2) : sum_gradient(flows, planes, s, 3));
}

// A parent's index is below those of all later parents' children.
void flows_coarsen(Flow *flows, Cube fine) {
    const int64_t children = cube_cells((Cube){2, fine.axes});
    const double share = 1 / (double)children;
    for (int64_t parent = 0; parent < cube_cells(fine) / children; parent++) {
        Flow mean = {0};
        for (int64_t k = 0; k < children; k++) {
            const Flow *child = flows + cube_index(fine, tiled_cell(fine, 2, parent * children + k));
            for (int a = 0; a < 3; a++) {
                mean.velocity[a] += share * child->velocity[a];
                mean.vorticity[a] += share * child->vorticity[a];
                for (int b = 0; b < 3; b++) mean.strain[a][b] += share * child->strain[a][b];
            }
        }
        flows[parent] = mean;
    }
}

// The mean of three along each axis in turn.
void flows_look_around(Flow *flows, Cube tokens, bool periodic) {
    const int64_t side = tokens.side, count = cube_cells(tokens);
    for (int64_t i = 0; i < count; i++) memcpy(flows[i].nearby, flows[i].velocity, sizeof flows->nearby);
    for (int64_t step = 1; step < count; step *= side)
        for (int64_t line = 0; line < count / side; line++)
            for (int a = 0; a < tokens.axes; a++) {
                Flow *f = flows + line / step * step * side + line % step;
                const double wrapped = periodic ? f->nearby[a] : 0;
                double before = periodic ? f[(side - 1) * step].nearby[a] : 0;
                for (int64_t i = 0; i < side; i++, f += step) {
                    const double here = f->nearby[a];
                    f->nearby[a] = (before + here + (i + 1 < side ? f[step].nearby[a] : wrapped)) / 3;
                    before = here;
                }
            }
}
