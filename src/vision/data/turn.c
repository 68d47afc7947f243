// The grid's group, random rotations, and resampling by either.
#include "vision/data/turn.h"

#include <math.h>
#include <string.h>

static double determinant(Turn t) {
    double sum = 0;
    for (int i = 0; i < 3; i++)
        sum += t.m[0][i] *
               (t.m[1][(i + 1) % 3] * t.m[2][(i + 2) % 3] - t.m[1][(i + 2) % 3] * t.m[2][(i + 1) % 3]);
    return sum;
}

bool turn_is_mirror(Turn turn) { return determinant(turn) < 0; }

// The index picks an order of the axes and all signs but the first, which then sets the determinant.
Turn grid_turn(int axes, int64_t index) {
    static const int ORDERS[][3] = {{0, 1, 2}, {1, 0, 2}, {0, 2, 1}, {2, 1, 0}, {1, 2, 0}, {2, 0, 1}};
    int64_t rotations = grid_rotations(axes), choices = axes == 3 ? 4 : 2, signs = index % choices * 2;
    const int *order = ORDERS[index % rotations / choices];
    Turn turn = {0};
    for (int i = 0; i < 3; i++) turn.m[i][order[i]] = signs >> i & 1 ? -1 : 1;
    if (turn_is_mirror(turn) != (index >= rotations)) turn.m[0][order[0]] = -1;
    return turn;
}

Turn turn_by_degrees(double degrees) {
    double c = cos(degrees * M_PI / 180), s = sin(degrees * M_PI / 180);
    if (fmod(degrees, 90) == 0) {
        c = round(c);
        s = round(s);
    }
    return (Turn){{{c, -s, 0}, {s, c, 0}, {0, 0, 1}}};
}

Turn turn_at_random(Turning turning, int axes, Random *random) {
    if (turning != TURNING_ANY)
        return grid_turn(axes, turning ? random_below(random, grid_rotations(axes)) : 0);
    if (axes == 2) return turn_by_degrees(360 * random_uniform(random));
    double q[4], squares = 0; // a quaternion in a uniform direction, with its real part last
    for (int i = 0; i < 4; i++) {
        q[i] = random_normal(random);
        squares += q[i] * q[i];
    }
    Turn turn;
    for (int i = 0; i < 3; i++) {
        int j = (i + 1) % 3, k = (i + 2) % 3;
        turn.m[i][i] = 1 - 2 * (q[j] * q[j] + q[k] * q[k]) / squares;
        turn.m[i][j] = 2 * (q[i] * q[j] - q[k] * q[3]) / squares;
        turn.m[j][i] = 2 * (q[i] * q[j] + q[k] * q[3]) / squares;
    }
    return turn;
}

bool turn_keeps_shape(Turn turn, ImageShape shape) {
    const int64_t sides[] = {shape.width, shape.height, shape.depth};
    for (int i = 0; i < 9; i++)
        if (turn.m[i / 3][i % 3] && sides[i / 3] != sides[i % 3]) return false;
    return true;
}

// The cells along one axis that a sample reads.
typedef struct {
    int count;
    int64_t cell[4];
    float weight[4];
} Taps;

static double catmull_rom(double d) {
    return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : ((2.5 - 0.5 * d) * d - 4) * d + 2;
}

static void find_taps(Taps *taps, double at, int64_t side, const Canvas *canvas) {
    int64_t below = (int64_t)floor(at);
    double t = at - (double)below;
    int64_t reach = t == 0 ? 0 : canvas->channels ? 2 : 1;
    taps->count = 0;
    for (int64_t cell = below - max64(0, reach - 1); cell <= below + reach; cell++) {
        bool outside = cell < 0 || cell >= side;
        if (outside && !canvas->periodic) continue;
        double d = fabs(at - (double)cell);
        taps->cell[taps->count] = outside ? (cell % side + side) % side : cell;
        taps->weight[taps->count++] = (float)(reach < 2 ? 1 - d : catmull_rom(d));
    }
}

static void add_sample(float *out, const float *in, ImageShape shape, const Taps taps[3]) {
    for (int k = 0; k < taps[2].count; k++)
        for (int j = 0; j < taps[1].count; j++)
            for (int i = 0; i < taps[0].count; i++) {
                int64_t cell =
                    (taps[2].cell[k] * shape.height + taps[1].cell[j]) * shape.width + taps[0].cell[i];
                float weight = taps[2].weight[k] * taps[1].weight[j] * taps[0].weight[i];
                for (int64_t c = 0; c < shape.channels; c++) out[c] += weight * in[cell * shape.channels + c];
            }
}

static void turn_components(float *values, int64_t cells, const Channels *channels, Turn turn) {
    for (const Quantity *q = channels->quantities; q < channels->quantities + channels->count; q++) {
        double sign = channel_is_pseudo(q->type) && turn_is_mirror(turn) ? -1 : 1;
        Turn map = channel_is_vector(q->type) ? turn : grid_turn(2, 0);
        for (int64_t cell = 0; cell < cells; cell++) {
            float *v = values + cell * channels->width + q->first;
            double turned[3] = {0};
            for (int64_t i = 0; i < q->width; i++)
                for (int64_t j = 0; j < q->width; j++) turned[i] += map.m[i][j] * v[j];
            for (int64_t i = 0; i < q->width; i++) v[i] = (float)(sign * turned[i]);
        }
    }
}

// From the centre.
static void cell_position(double p[3], ImageShape shape, int64_t cell) {
    const int64_t sides[] = {shape.width, shape.height, shape.depth};
    for (int i = 0; i < 3; cell /= sides[i++]) p[i] = (double)(cell % sides[i]) - (double)(sides[i] - 1) / 2;
}

void turn_values(float *out, const float *in, Canvas canvas, Turn turn) {
    const ImageShape shape = canvas.shape;
    const int64_t sides[] = {shape.width, shape.height, shape.depth}, cells = image_pixel_count(shape);
    memset(out, 0, image_value_count(shape) * sizeof *out);
    for (int64_t line = 0; line < cells; line += shape.width) {
        double p[3];
        cell_position(p, shape, line);
        for (int64_t cell = line; cell < line + shape.width; cell++, p[0]++) {
            Taps taps[3];
            for (int i = 0; i < 3; i++)
                find_taps(taps + i,
                          turn.m[0][i] * p[0] + turn.m[1][i] * p[1] + turn.m[2][i] * p[2] +
                              (double)(sides[i] - 1) / 2,
                          sides[i], &canvas);
            add_sample(out + cell * shape.channels, in, shape, taps);
        }
    }
    if (canvas.channels) turn_components(out, cells, canvas.channels, turn);
}

bool in_central_ball(ImageShape shape, int64_t cell) {
    int64_t shortest = min64(shape.width, shape.height);
    if (shape.depth > 1) shortest = min64(shortest, shape.depth);
    double p[3], radius = (double)(shortest - 1) / 2;
    cell_position(p, shape, cell);
    return p[0] * p[0] + p[1] * p[1] + p[2] * p[2] <= fmax(radius * radius, 0.75); // on a side of 2, all
}
