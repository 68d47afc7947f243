// RMSNorm and LayerNorm. A run of threads takes a row, and holds it in registers as packs of four. The
// general form, with packs of one, reads the row again for each pass.
#include "kernels/cuda/sums.cuh"
#include "kernels/cuda/table.cuh"

namespace {

enum { HELD = 3, MOST_FORWARD = 1024, MOST_BACKWARD = 512 }; // packs of a thread; threads of a row

struct Normalising {
    Norm norm, gradients;
    Matrix partial;       // [blocks, cols for the gain and as many for the bias]
    float epsilon, share; // 1 / cols
    int thread_bits;      // of a row's threads
};

// The columns that one thread takes.
template <int N> struct Columns {
    int first, step, end;

    METHOD Columns(const Normalising &a, bool present)
        : first(((int)threadIdx.x & ((1 << a.thread_bits) - 1)) * N), step(N << a.thread_bits),
          end(present ? (int)a.norm.in.cols : 0) {}

    // Calls visit(k, col) for the thread's k-th pack.
    template <typename Visit> METHOD void each(Visit visit) const {
        if constexpr (N == 1) {
            for (int col = first; col < end; col += step) visit(0, col);
        } else {
            UNROLLED (k, HELD)
                if (first + k * step < end) visit(k, first + k * step);
        }
    }
};

// A thread's share of one row of a matrix; zeros unless it is present.
template <int N> struct Share {
    Matrix m;
    int64_t row;
    bool present;
    Fetched<N> held[HELD];

    METHOD Share(const Columns<N> &c, const Matrix &m, int64_t row, bool present = true)
        : m(m), row(row), present(present) {
        if constexpr (N > 1)
            UNROLLED (k, HELD)
                held[k] = fetch<N>(m, row, c.first + k * c.step, present && c.first + k * c.step < c.end);
    }

    METHOD Pack<N> operator()(int k, int col) const {
        return N > 1 ? held[k].values() : load<N>(m, row, col, present);
    }
};

template <int N> DEVICE float mean_of(const Normalising &a, const Columns<N> &columns, const Share<N> &x) {
    if (!a.norm.bias.data) return 0;
    float sum = 0;
    columns.each([&](int k, int col) { sum += total(x(k, col)); });
    return across(sum, 1 << a.thread_bits) * a.share;
}

template <int N> __global__ void __launch_bounds__(MOST_FORWARD) norm(const Normalising a) {
    const Norm &n = a.norm;
    const int64_t row = thread_in_grid() >> a.thread_bits;
    const Columns<N> columns(a, row < n.in.rows);
    const Share<N> x(columns, as_floats(n.in), row), gain(columns, as_floats(n.gain), 0),
        bias(columns, as_floats(n.bias), 0, n.bias.data);
    const float mean = mean_of(a, columns, x);
    float squares = 0;
    columns.each([&](int k, int col) { squares += total((x(k, col) - mean) * (x(k, col) - mean)); });
    const float scale = rsqrtf(across(squares, 1 << a.thread_bits) * a.share + a.epsilon);
    columns.each([&](int k, int col) {
        store(n.out, row, col, scale * (x(k, col) - mean) * gain(k, col) + bias(k, col));
    });
}

// With g = dout gain: dx = scale (g - mean(g) - x_hat mean(g x_hat)), and no mean(g) for RMSNorm. Each block
// leaves the sums of its rows' dout x_hat and dout in its row of `partial`. In the general form it has one
// row at a time, and sums there.
template <int N> __global__ void __launch_bounds__(MOST_BACKWARD) norm_backward(const Normalising a) {
    const Norm &n = a.norm, &d = a.gradients;
    const int threads = 1 << a.thread_bits, slots = (int)blockDim.x >> a.thread_bits,
              slot = (int)threadIdx.x >> a.thread_bits;
    const int cols = (int)n.in.cols, sets = n.bias.data ? 2 : 1;
    const Matrix partial = as_floats(a.partial);
    const Columns<N> all(a, true);
    const Share<N> gain(all, as_floats(n.gain), 0);
    Pack<N> sums[2][HELD] = {};
    for (int64_t first = (int64_t)blockIdx.x * slots; first < n.in.rows;
         first += (int64_t)gridDim.x * slots) {
        const int64_t row = first + slot;
        const Columns<N> columns(a, row < n.in.rows);
        const Share<N> x(columns, as_floats(n.in), row), dy(columns, d.out, row),
            earlier(columns, d.in, row, d.in.data && d.in.accumulate);
        const float mean = mean_of(a, columns, x);
        Pack<3> means = {};
        columns.each([&](int k, int col) {
            const Pack<N> centred = x(k, col) - mean, g = dy(k, col) * gain(k, col);
            means = means + Pack<3>{{total(centred * centred), total(g * centred), total(g)}};
        });
        means = a.share * across(means, threads);
        const float scale = rsqrtf(means.at[0] + a.epsilon), along = scale * means.at[1],
                    mean_g = sets == 2 ? means.at[2] : 0;
        columns.each([&](int k, int col) {
            const Pack<N> x_hat = scale * (x(k, col) - mean), g = dy(k, col), terms[] = {g * x_hat, g};
            UNROLLED (set, 2) {
                if (N > 1) sums[set][k] = sums[set][k] + terms[set];
                if (N == 1 && set < sets)
                    overwrite(partial, blockIdx.x, set * cols + col,
                              load<N>(partial, blockIdx.x, set * cols + col, first > blockIdx.x) +
                                  terms[set]);
            }
            if (d.in.data)
                overwrite(d.in, row, col,
                          scale * (g * gain(k, col) - mean_g + -along * x_hat) + earlier(k, col));
        });
    }
    if (N == 1) return;
    Pack<N> *of_slot = (Pack<N> *)(shared_memory() + ACROSS_BYTES); // [slots, packs]
    const int packs = sets * cols / N;
    UNROLLED (set, 2)
        if (set < sets)
            all.each([&](int k, int col) { of_slot[slot * packs + (set * cols + col) / N] = sums[set][k]; });
    __syncthreads();
    for (int pack = (int)threadIdx.x; pack < packs; pack += (int)blockDim.x) {
        Pack<N> sum = {};
        for (int other = 0; other < slots; other++) sum = sum + of_slot[other * packs + pack];
        overwrite(partial, blockIdx.x, pack * N, sum);
    }
}

// The blocks' sums, of which the first `cols` columns go to the gain's gradient and the rest to the bias's.
struct PartialSums : ScaledRows {
    Matrix bias;
    int64_t cols;

    METHOD Matrix out_for(int64_t col) const { return as_floats(col < cols ? out : bias); }
    template <int N> METHOD Pack<N> earlier(int64_t, int64_t col) const {
        const Matrix m = out_for(col);
        return load<N>(m, 0, col < cols ? col : col - cols, m.data && m.accumulate);
    }
    template <int N> METHOD void put(int64_t, int64_t col, const Pack<N> &sum) const {
        const Matrix m = out_for(col);
        if (m.data) overwrite(m, 0, col < cols ? col : col - cols, sum);
    }
};

struct Plan {
    Normalising arguments;
    int n, threads, slots; // of a block: its threads, and the rows that it takes at once
};

Plan plan_for(const Norm &norm, const Norm &d, float epsilon, int most_threads) {
    const int64_t cols = norm.in.cols;
    const int n =
        cols <= most_threads * HELD * 4
            ? pack_width({norm.in, d.out.data ? d.out : norm.out, norm.gain, norm.bias, d.in, d.gain, d.bias})
            : 1;
    const int of_row = power_of_two(ceil_div(cols, HELD * n), n == 1 ? WARP : 1, most_threads);
    const int threads = n == 1 ? of_row : (int)max64(of_row, BLOCK);
    return {{norm, d, {}, epsilon, 1 / (float)cols, __builtin_ctz(of_row)}, n, threads, threads / of_row};
}

} // namespace

void cuda_norm(Team *team, const Norm *n, float epsilon) {
    const Plan p = plan_for(*n, {}, epsilon, MOST_FORWARD);
    launch(team, p.n == 1 ? norm<1> : norm<4>, {ceil_div(n->in.rows, p.slots), 1, p.threads, ACROSS_BYTES},
           p.arguments);
}

void cuda_norm_backward(Team *team, const Norm *d, const Norm *n, float epsilon) {
    Plan p = plan_for(*n, *d, epsilon, MOST_BACKWARD);
    const int64_t groups = ceil_div(n->in.rows, p.slots), width = n->in.cols * (n->bias.data ? 2 : 1);
    const int64_t resident = (int64_t)team_gpu(team)->multiprocessors * MOST_BACKWARD / p.threads;
    const int64_t blocks = groups ? ceil_div(groups, ceil_div(groups, resident)) : 0;
    const Matrix partial = p.arguments.partial =
        matrix_of((float *)team_scratch_memory(team, 4 * blocks * width), blocks, width);
    launch(team, p.n == 1 ? norm_backward<1> : norm_backward<4>,
           {blocks, 1, p.threads, ACROSS_BYTES + (p.n == 1 ? 0 : 4 * p.slots * (int)width)}, p.arguments);
    if (d->gain.data || d->bias.data)
        sum_columns<4>(team, PartialSums{{{d->gain}, partial, 1}, d->bias, n->in.cols}, blocks, width, p.n,
                       false);
}
