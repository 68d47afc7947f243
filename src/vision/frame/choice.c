// Chooses frames from a cascade of cues. Each takes a share of the weight that is left, and that share falls
// smoothly to 0 before the cue's direction becomes ill-defined, so rounding can cause no jump.
#include "vision/frame/choice.h"

#include <math.h>
#include <string.h>

typedef struct {
    double x, y, z;
} Vector;

static Vector vector_of(const double v[3]) { return (Vector){v[0], v[1], v[2]}; }
static double dot(Vector a, Vector b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
static double length(Vector a) { return sqrt(dot(a, a)); }
static Vector scaled(Vector a, double s) { return (Vector){s * a.x, s * a.y, s * a.z}; }
static Vector unit(Vector a) { return scaled(a, 1 / length(a)); }

static Vector cross(Vector a, Vector b) {
    return (Vector){a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

static const Vector GRID_AXES[] = {{1, 0, 0}, {-1, 0, 0}, {0, 1, 0}, {0, -1, 0}, {0, 0, 1}, {0, 0, -1}};
static const Vector NORMAL = {0, 0, 1};

// 0 up to the threshold, and 1 from twice that. A NaN gives 0.
static double gate(double x) {
    const double threshold = 0.01, t = x / threshold - 1;
    return t >= 1 ? 1 : t > 0 ? t * t * (3 - 2 * t) : 0;
}

// The weight of `sign`, 1 or -1, given the evidence for 1.
static double sign_weight(int sign, double evidence) {
    return (1 + (sign * evidence < 0 ? -1 : 1) * gate(fabs(evidence))) / 2;
}

typedef struct {
    Frame *frames;
    int64_t count;
    const Flow *flow;
    int axes;
    double handed[2]; // the shares of right-handed and of left-handed frames
} Choice;

static void emit(Choice *c, Vector first, Vector third, double weight) {
    for (int mirrored = 0; mirrored < 2; mirrored++) {
        if (!(weight * c->handed[mirrored] > 0)) continue;
        const Vector second = mirrored ? cross(first, third) : cross(third, first);
        c->frames[c->count++] = (Frame){{{(float)first.x, (float)second.x, (float)third.x},
                                         {(float)first.y, (float)second.y, (float)third.y},
                                         {(float)first.z, (float)second.z, (float)third.z}},
                                        (float)(weight * c->handed[mirrored]),
                                        mirrored ? -1 : 1};
    }
}

// Jacobi's rotations. Leaves the eigenvalues on the diagonal, and their vectors in the rows of `vectors`.
static void diagonalise(double s[3][3], double vectors[3][3]) {
    for (int sweep = 0; sweep < 12; sweep++)
        for (int p = 0; p < 3; p++)
            for (int q = p + 1; q < 3; q++) {
                if (!(fabs(s[p][q]) > 1e-15)) continue;
                const double theta = (s[q][q] - s[p][p]) / (2 * s[p][q]),
                             tangent = copysign(1, theta) / (fabs(theta) + sqrt(theta * theta + 1)),
                             cosine = 1 / sqrt(tangent * tangent + 1), sine = tangent * cosine;
                const int r = 3 - p - q;
                const double rp = s[r][p], rq = s[r][q];
                s[p][p] -= tangent * s[p][q];
                s[q][q] += tangent * s[p][q];
                s[p][q] = s[q][p] = 0;
                s[r][p] = s[p][r] = cosine * rp - sine * rq;
                s[r][q] = s[q][r] = sine * rp + cosine * rq;
                for (int i = 0; i < 3; i++) {
                    const double along_p = vectors[p][i], along_q = vectors[q][i];
                    vectors[p][i] = cosine * along_p - sine * along_q;
                    vectors[q][i] = sine * along_p + cosine * along_q;
                }
            }
}

// These return the weight that they took. Eigenvectors have no sign, so the velocity lends them one.
static double follow_strain(Choice *c) {
    double s[3][3], vectors[3][3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}, gap = INFINITY;
    memcpy(s, c->flow->strain, sizeof s);
    diagonalise(s, vectors);
    int largest = 0, smallest = 0;
    for (int i = 1; i < c->axes; i++) {
        if (s[i][i] > s[largest][largest]) largest = i;
        if (s[i][i] < s[smallest][smallest]) smallest = i;
        for (int j = 0; j < i; j++)
            if (!(fabs(s[i][i] - s[j][j]) >= gap)) gap = fabs(s[i][i] - s[j][j]);
    }
    const double weight = gate(gap);
    const Vector v = vector_of(c->flow->velocity), first = vector_of(vectors[largest]),
                 third = vector_of(vectors[smallest]);
    for (int a = 1; a >= -1; a -= 2) {
        const double share = weight * sign_weight(a, dot(first, v));
        if (c->axes == 2) emit(c, scaled(first, a), NORMAL, share);
        for (int b = 1; c->axes == 3 && b >= -1; b -= 2)
            emit(c, scaled(first, a), scaled(third, b), share * sign_weight(b, dot(third, v)));
    }
    return weight;
}

// In 3-D the vorticity fixes the other axes. Where it lies along the velocity, the grid's axes share that
// job.
static double follow_velocity(Choice *c, Vector v, double left) {
    const double weight = left * gate(length(v));
    if (weight == 0) return 0;
    const Vector first = unit(v),
                 across = c->axes == 2 ? NORMAL : cross(first, vector_of(c->flow->vorticity));
    const double clear = gate(length(across));
    if (clear > 0) emit(c, first, unit(across), weight * clear);
    for (int i = 0; clear < 1 && i < COUNT(GRID_AXES); i++) {
        const Vector normal = cross(cross(first, GRID_AXES[i]), first); // the squares of all six sum to 4
        if (dot(normal, normal) > 1e-12)
            emit(c, first, unit(normal), weight * (1 - clear) * dot(normal, normal) / 4);
    }
    return weight;
}

static void follow_grid(Choice *c, double weight) {
    for (int i = 0; i < 2 * c->axes; i++) {
        if (c->axes == 2) emit(c, GRID_AXES[i], NORMAL, weight / 4);
        for (int j = 0; c->axes == 3 && j < COUNT(GRID_AXES); j++)
            if (i / 2 != j / 2) emit(c, GRID_AXES[i], GRID_AXES[j], weight / 24);
    }
}

int64_t most_frames(const FrameConfig *config, int axes) {
    const int64_t by_strain = axes == 2 ? 2 : 4, by_velocity = axes == 2 ? 1 : 7,
                  by_grid = axes == 2 ? 4 : 24;
    return ((config->kind == FRAMES_STRAIN ? by_strain : 0) + 2 * by_velocity + by_grid) *
           (config->mirrors ? 2 : 1);
}

int64_t choose_frames(Frame *frames, const Flow *flow, const FrameConfig *config, int axes) {
    Choice c = {frames, .flow = flow, .axes = axes, .handed = {1, 0}};
    const Vector v = vector_of(flow->velocity);
    // What a mirror negates: in 2-D the vorticity, in 3-D the helicity.
    const double chirality = dot(axes == 2 ? NORMAL : v, vector_of(flow->vorticity));
    for (int i = 0; config->mirrors && i < 2; i++) c.handed[i] = sign_weight(1 - 2 * i, chirality);
    double left = config->kind == FRAMES_STRAIN ? 1 - follow_strain(&c) : 1;
    left -= follow_velocity(&c, v, left);
    left -= follow_velocity(&c, vector_of(flow->nearby), left);
    if (left > 0) follow_grid(&c, left);
    return c.count;
}
