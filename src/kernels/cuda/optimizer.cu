// The optimisers' passes over memory. One launch updates many weights.
#include "kernels/cuda/table.cuh"
#include "kernels/cuda/together.cuh"

namespace {

// Dense values, as one row.
PORTABLE Matrix flat(const void *data, int64_t count, Type type = F32) {
    return {(void *)data, 1, count, 0, type, false};
}

// The first pass updates the mean and sums the direction's squares; the second writes the direction.
struct Momentum {
    Matrix out, mean, gradient;
    float scale, beta;
    GridSum squares;

    template <int N> METHOD Pack<N> direction(Pack<N> m, const Pack<N> &g) const {
        UNROLLED (i, N) m.at[i] = nesterov_direction(m.at[i], g.at[i], beta);
        return m;
    }

    template <int N> METHOD void run(int64_t row, int64_t col) const {
        const Pack<N> m = load<N>(as_floats(mean), row, col),
                      g = scale * load<N>(as_floats(gradient), row, col);
        store(out, row, col, 1 / (sqrtf((float)*squares.result) + 1e-7f) * direction(m, g));
    }
};

template <int N> __global__ void __launch_bounds__(BLOCK) update_mean(const Momentum a) {
    const Matrix mean = as_floats(a.mean), gradient = as_floats(a.gradient);
    double squares = 0;
    for (int64_t at = thread_in_grid() * N; at < mean.rows * mean.cols;
         at += (int64_t)gridDim.x * BLOCK * N) {
        const Pack<N> g = a.scale * load<N>(gradient, 0, at), m = a.beta * load<N>(mean, 0, at) + g,
                      u = a.direction(m, g);
        overwrite(mean, 0, at, m);
        squares += total(u * u);
    }
    grid_sum(a.squares, squares);
}

// An Update, cut down so that many fit in a kernel's parameters. Without a mean, `source` is the direction.
struct Entry {
    float *weight, *mean, *square;
    const void *source;
    void *packed;
    int64_t count;
    float keep, rate;
    Type source_type;
    bool in_packs;
};

enum { MOST_ENTRIES = 59, TILE = 4 * BLOCK }; // values of a block

struct Updates {
    int count, first_block[MOST_ENTRIES];
    Adam adam;
    float gradient_scale;
    Entry entries[MOST_ENTRIES];
};

template <int N> DEVICE void update_pack(const Updates &u, const Entry &e, int64_t at) {
    const Fetched<N> source = fetch<N>(flat(e.source, e.count, e.source_type), 0, at);
    const Matrix weights = flat(e.weight, e.count), means = flat(e.mean, e.count),
                 squares = flat(e.square, e.count);
    Pack<N> weight = load<N>(weights, 0, at), mean = load<N>(means, 0, at, e.mean),
            square = load<N>(squares, 0, at, e.mean);
    Pack<N> direction = source.values();
    if (e.mean) {
        UNROLLED (i, N)
            direction.at[i] =
                adam_direction(mean.at + i, square.at + i, u.gradient_scale * direction.at[i], u.adam);
        overwrite(means, 0, at, mean);
        overwrite(squares, 0, at, square);
    }
    weight = e.keep * weight + -e.rate * direction;
    overwrite(weights, 0, at, weight);
    if (e.packed) overwrite(flat(e.packed, e.count, BF16), 0, at, weight);
}

__global__ void __launch_bounds__(BLOCK) update(const __grid_constant__ Updates u) {
    int which = 0; // the last that starts at or before this block
    for (int step = 32; step; step /= 2)
        if (which + step < u.count && u.first_block[which + step] <= (int)blockIdx.x) which += step;
    const Entry e = u.entries[which];
    const int64_t first = (int64_t)((int)blockIdx.x - u.first_block[which]) * TILE,
                  end = min64(first + TILE, e.count);
    const int64_t packed = e.in_packs ? end / 4 * 4 : first;
    if (first + 4 * threadIdx.x < packed) update_pack<4>(u, e, first + 4 * threadIdx.x);
    for (int64_t at = packed + threadIdx.x; at < end; at += BLOCK) update_pack<1>(u, e, at);
}

Entry entry_of(const Team *team, const Update &u) {
    const bool adam = !u.direction.data;
    Entry e = {(float *)u.weight.data,
               adam ? u.mean : NULL,
               adam ? u.square : NULL,
               adam ? u.gradient : u.direction.data,
               team_operand(team) == BF16 ? u.packed.transposed : NULL,
               u.weight.rows * u.weight.cols,
               u.keep,
               u.rate,
               adam ? F32 : u.direction.type,
               false};
    e.in_packs = pack_width({flat(e.weight, 0), flat(e.mean, 0), flat(e.square, 0),
                             flat(e.source, 0, e.source_type), flat(e.packed, 0, BF16)}) > 1;
    return e;
}

bool same_settings(const Update &a, const Update &b) {
    return a.gradient_scale == b.gradient_scale && a.adam.beta1 == b.adam.beta1 &&
           a.adam.beta2 == b.adam.beta2 && a.adam.epsilon == b.adam.epsilon &&
           a.adam.correction1 == b.adam.correction1 && a.adam.correction2 == b.adam.correction2;
}

} // namespace

void cuda_momentum(Team *team, Matrix out, float *mean, const float *gradient, float scale, float beta) {
    Momentum m = {out,
                  matrix_of(mean, out.rows, out.cols),
                  matrix_of((float *)gradient, out.rows, out.cols),
                  scale,
                  beta,
                  {}};
    const int n = pack_width({m.mean, m.gradient, out});
    const Grid grid = striding_grid(team, out.rows * out.cols / n);
    m.squares = new_grid_sum(team, NULL, grid.x);
    launch(team, n == 1 ? update_mean<1> : update_mean<4>, grid, m);
    spread<4>(team, m, out.rows, out.cols, n);
}

void cuda_update(Team *team, const Update *list, int64_t count) {
    for (const Update *next = list, *end = list + count; next < end;) {
        const Update &first = *next;
        Updates u = {0, {}, first.adam, first.gradient_scale, {}};
        int64_t blocks = 0;
        do {
            u.first_block[u.count] = (int)blocks;
            u.entries[u.count] = entry_of(team, *next);
            blocks += ceil_div(u.entries[u.count++].count, TILE);
        } while (++next < end && u.count < MOST_ENTRIES && same_settings(first, *next));
        launch(team, update, {blocks, 1, BLOCK, 0}, u);
    }
}
