// Rotations from coordinates or from skew matrices: sines and cosines, matrix exponentials, Cayley
// transforms. Angles and matrices are formed in double.
#include "kernels/cuda/sums.cuh"
#include "kernels/cuda/table.cuh"

namespace {

// The sum over the axes of coordinate times generator.
DEVICE double exponent_of(const Rotations &p, int64_t row, int64_t col) {
    double sum = 0;
    for (int64_t axis = 0; axis < p.generators.rows; axis++)
        sum += p.coordinates[row * p.generators.rows + axis] * load_one(as_floats(p.generators), axis, col);
    return sum;
}

DEVICE Complex unit_phasor(double angle) {
    const double turns = angle * (0.5 * M_1_PI);
    Complex z;
    sincospif((float)(2 * (turns - rint(turns))), &z.im, &z.re);
    return z;
}

// Columns count the pairs of all heads.
struct Phasors {
    Rotations p;
    Divisor pairs;

    METHOD int64_t real_column(int64_t col) const { return col + divide(col, pairs).whole * pairs.by; }

    template <int> METHOD void run(int64_t row, int64_t col) const {
        const Complex z = unit_phasor(exponent_of(p, row, col));
        store_one(p.out, row, real_column(col), p.amplitude * z.re);
        store_one(p.out, row, real_column(col) + pairs.by, p.amplitude * z.im);
    }
};

// Terms of the generators' gradient. Columns count the generators of all axes. For pairs, p.out is the
// output's gradient dz, and an angle's is the imaginary part of dz conj(z). For larger blocks it is the
// exponents' gradient.
struct GeneratorTerms : Phasors {
    static constexpr int DEPTH = 2;
    Matrix dgenerators;
    Divisor cols;

    struct Inputs {
        Complex dz;
        double angle, coordinate;
    };

    template <int> METHOD Inputs fetch(int64_t row, int64_t at) const {
        const auto [axis, col] = divide(at, cols);
        const Matrix dout = as_floats(p.out);
        const double coordinate = p.coordinates[row * p.generators.rows + axis];
        if (p.blocks.size > 2) return {{0, load_one(dout, row, col)}, 0, coordinate};
        return {{load_one(dout, row, real_column(col)), load_one(dout, row, real_column(col) + pairs.by)},
                exponent_of(p, row, col),
                coordinate};
    }
    template <int> METHOD Pack<1> term(int64_t, int64_t, const Inputs &inputs) const {
        return {{p.amplitude * (float)inputs.coordinate *
                 times_conjugate(inputs.dz, unit_phasor(inputs.angle)).im}};
    }
    template <int> METHOD Pack<1> earlier(int64_t, int64_t at) const {
        return fetch_earlier<1>(dgenerators, divide(at, cols).whole, divide(at, cols).rest).values();
    }
    template <int> METHOD void put(int64_t, int64_t at, const Pack<1> &sum) const {
        overwrite(dgenerators, divide(at, cols).whole, divide(at, cols).rest, sum);
    }
};

// Each block's matrices: in shared memory if they fit, and otherwise in scratch memory.
struct Workspace {
    double *scratch;
    int64_t doubles; // of a block

    METHOD double *begin() const {
        return scratch ? scratch + blockIdx.x * doubles : (double *)(shared_memory() + ACROSS_BYTES);
    }
};

// For blocks that stride over their tasks. `extra` is further scratch memory, if any was asked for.
struct Plan {
    Grid grid;
    Workspace workspace;
    void *extra;
};

Plan plan_for(Team *team, int64_t tasks, int threads, int64_t doubles, int64_t extra_bytes = 0) {
    enum { MOST_SCRATCH = 1 << 28 };
    const bool fits = ACROSS_BYTES + 8 * doubles <= team_gpu(team)->shared;
    const int64_t blocks =
        fits ? tasks
             : min64(tasks, clamp64(MOST_SCRATCH / (8 * doubles), 1, team_gpu(team)->multiprocessors));
    const int64_t spilled = fits ? 0 : blocks * doubles;
    double *scratch = (double *)team_scratch_memory(team, 8 * spilled + extra_bytes);
    return {{blocks, 1, threads, ACROSS_BYTES + (fits ? 8 * (int)doubles : 0)},
            {fits ? NULL : scratch, doubles},
            scratch + spilled};
}

enum { STRIP = 4, MOST_THREADS = 512 }; // entries of a column that a thread multiplies together

// A square matrix, and its derivative if one is wanted.
struct Dual {
    double *value, *slope;
};

// out = scale a b + diagonal I, by threads of which this is number `lane`.
DEVICE void dual_product(Dual out, Dual a, Dual b, double scale, double diagonal, int size, int lane,
                         int lanes) {
    for (int task = lane; task < (size + STRIP - 1) / STRIP * size; task += lanes) {
        const int first = task / size * STRIP, col = task % size;
        double values[STRIP] = {}, slopes[STRIP] = {};
        for (int k = 0; k < size; k++) {
            const double right = b.value[k * size + col],
                         right_slope = out.slope ? b.slope[k * size + col] : 0;
            UNROLLED (i, STRIP) {
                const int at = min(first + i, size - 1) * size + k;
                values[i] += a.value[at] * right;
                if (out.slope) slopes[i] += a.value[at] * right_slope + a.slope[at] * right;
            }
        }
        UNROLLED (i, STRIP) {
            if (first + i >= size) break;
            out.value[(first + i) * size + col] = scale * values[i] + (first + i == col ? diagonal : 0);
            if (out.slope) out.slope[(first + i) * size + col] = scale * slopes[i];
        }
    }
    __syncthreads();
}

struct Exponentials {
    Rotations p;
    Matrix dout; // backward; and p.out then receives the exponents' gradient
    Workspace workspace;
    Divisor of_row, of_head; // matrices
    int lanes;               // threads of a matrix
};

// Taylor's series by Horner's rule, then squarings. With G the gradient of exp(A), that of A is the
// derivative of exp at A^T in the direction G.
__global__ void __launch_bounds__(MOST_THREADS) exponentials(const Exponentials e) {
    const bool backward = e.dout.data;
    const int size = (int)e.p.blocks.size, area = size * size, pitch = backward ? 2 * area : area;
    const int slots = (int)blockDim.x / e.lanes, slot = (int)threadIdx.x / e.lanes,
              lane = (int)threadIdx.x % e.lanes;
    const auto dual = [&](int which) {
        double *value = e.workspace.begin() + (3 * slot + which) * pitch;
        return Dual{value, backward ? value + area : NULL};
    };
    const int64_t count = e.p.out.rows * e.of_row.by;
    for (int64_t first = (int64_t)blockIdx.x * slots; first < count; first += (int64_t)gridDim.x * slots) {
        const Quotient place = divide(min64(first + slot, count - 1), e.of_row),
                       block = divide(place.rest, e.of_head);
        const auto column = [&](int at) { // the entry is in run state_run(size, row, col)
            const int row = at / size, col = at % size;
            return (block.whole * area + (col < row ? col - row + size : col - row) * size + row) *
                       e.of_head.by +
                   block.rest;
        };
        Dual x = dual(0), sum = dual(1), next = dual(2);
        double squares = 0;
        for (int at = lane; at < area; at += e.lanes) {
            const double a = exponent_of(e.p, place.whole, column(at));
            x.value[backward ? at % size * size + at / size : at] = a, sum.value[at] = at / size == at % size;
            if (backward) x.slope[at] = load_one(e.dout, place.whole, column(at)), sum.slope[at] = 0;
            squares += a * a;
        }
        const int squarings =
            squarings_for(across((float)across(squares, e.lanes), (int)blockDim.x, Larger{}));
        __syncthreads();
        for (int step = -SERIES_DEGREE; step < squarings; step++) {
            dual_product(next, step < 0 ? x : sum, sum, step < 0 ? ldexp(-1.0 / step, -squarings) : 1,
                         step < 0, size, lane, e.lanes);
            const Dual done = next;
            next = sum, sum = done;
        }
        for (int at = lane; at < area && first + slot < count; at += e.lanes)
            store_one(e.p.out, place.whole, column(at),
                      (float)(backward ? sum.slope[at] : e.p.amplitude * sum.value[at]));
        __syncthreads();
    }
}

// Returns where it wrote: p.out; or if there is a `dout`, scratch memory.
Matrix exponentiate(Team *team, Rotations p, Matrix dout) {
    const int64_t size = p.blocks.size, cols = p.generators.cols, rows = dout.data ? dout.rows : p.out.rows;
    const int lanes = power_of_two(size * ceil_div(size, STRIP), 1, MOST_THREADS),
              threads = (int)max64(lanes, 2 * WARP), slots = threads / lanes;
    const Plan plan = plan_for(team, ceil_div(rows * (cols / (size * size)), slots), threads,
                               slots * size * size * (dout.data ? 6 : 3), dout.data ? 4 * rows * cols : 0);
    if (dout.data) p.out = matrix_of((float *)plan.extra, rows, cols);
    launch(team, exponentials, plan.grid,
           Exponentials{p, dout, plan.workspace, divisor(cols / (size * size)),
                        divisor(p.blocks.width / size), lanes});
    return p.out;
}

struct Cayley {
    Matrix out, in,
        dout; // backward: the skew matrices' gradient, the forward call's output, and its gradient
    Workspace workspace;
};

// With K = (I + S)^-1 the transform is 2K - I. Gauss-Jordan elimination needs no pivoting: the symmetric part
// of I + S is I, so no pivot is below 1. Backward, dS = -2 K^T dout K^T.
__global__ void __launch_bounds__(MOST_THREADS) cayley(const Cayley c) {
    const int n = (int)c.in.cols;
    const auto each_entry = [&](auto visit) {
        for (int row = (int)threadIdx.x / WARP; row < n; row += (int)blockDim.x / WARP)
            for (int col = (int)threadIdx.x % WARP; col < n; col += WARP) visit(row, col, row * n + col);
        __syncthreads();
    };
    for (int64_t first = (int64_t)blockIdx.x * n; first < c.in.rows; first += (int64_t)gridDim.x * n) {
        double *k = c.workspace.begin(), *next = k + (int64_t)n * n;
        each_entry([&](int row, int col, int at) {
            k[c.dout.data ? col * n + row : at] = (double)load_one(c.in, first + row, col) + (row == col);
        });
        if (c.dout.data) { // k is 2 K^T
            each_entry([&](int row, int col, int at) {
                double sum = 0;
                for (int i = 0; i < n; i++) sum += load_one(c.dout, first + row, i) * k[i * n + col];
                next[at] = sum;
            });
            each_entry([&](int row, int col, int) {
                double sum = 0;
                for (int i = 0; i < n; i++) sum += k[row * n + i] * next[i * n + col];
                store_one(c.out, first + row, col, (float)(-0.5 * sum));
            });
            continue;
        }
        for (int i = 0; i < n; i++) {
            const double inverse = 1 / k[i * n + i];
            each_entry([&](int row, int col, int at) { // column i is cleared, and takes the inverse's column
                const double pivot = col == i ? inverse : k[i * n + col] * inverse;
                next[at] = row == i ? pivot : (col == i ? 0 : k[at]) - k[row * n + i] * pivot;
            });
            double *done = next;
            next = k, k = done;
        }
        each_entry([&](int row, int col, int at) {
            store_one(c.out, first + row, col, (float)(2 * k[at] - (row == col)));
        });
    }
}

void start_cayley(Team *team, Matrix out, Matrix in, Matrix dout) {
    const int64_t n = in.cols;
    const Plan plan = plan_for(team, in.rows / n, (int)min64(n * WARP, MOST_THREADS), 2 * n * n);
    launch(team, cayley, plan.grid, Cayley{out, in, dout, plan.workspace});
}

} // namespace

void cuda_rotations(Team *team, const Rotations *p) {
    if (p->blocks.size > 2)
        exponentiate(team, *p, {});
    else
        spread<1>(team, Phasors{*p, divisor(p->blocks.width / 2)}, p->out.rows, p->generators.cols, 1);
}

void cuda_rotations_backward(Team *team, const Rotations *d, const Rotations *p) {
    if (!d->generators.data) return;
    const bool pairs = p->blocks.size == 2;
    GeneratorTerms terms = {{*p, divisor(p->blocks.width / 2)}, d->generators, divisor(p->generators.cols)};
    terms.p.out = pairs || !d->out.rows ? d->out : exponentiate(team, *p, d->out);
    sum_columns<1>(team, terms, d->out.rows, p->generators.rows * p->generators.cols, 1, pairs);
}

void cuda_cayley(Team *team, Matrix out, Matrix skew) { start_cayley(team, out, skew, {}); }

void cuda_cayley_backward(Team *team, Matrix dskew, Matrix dout, Matrix out) {
    if (dskew.data) start_cayley(team, dskew, out, dout);
}
