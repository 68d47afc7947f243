// Cross-entropy and its gradient. A run of threads takes a row in three passes, and keeps as much of it as
// fits in shared memory. A thread reads only the logits whose gradients it writes, so the two may share
// memory.
#include "kernels/cuda/table.cuh"
#include "kernels/cuda/together.cuh"

namespace {

enum { MOST_THREADS = 512, PACKS_EACH = 4 }; // of a row; of a thread, until there are that many threads

struct Scoring {
    CrossEntropy e;
    int thread_bits; // of a row's threads
    int kept;        // packs that a thread has in shared memory
};

// One thread's logits. A pack is 16 bytes, or one value of either type; the last few are taken singly.
template <int N> struct Logits {
    Matrix m;
    int64_t row;
    int lane, threads, end, kept;

    METHOD Logits(const Scoring &s, int64_t row)
        : m(N == 1 ? s.e.logits : as_type(N == 4 ? F32 : BF16, s.e.logits)), row(row),
          lane((int)threadIdx.x & ((1 << s.thread_bits) - 1)), threads(1 << s.thread_bits),
          end(row < m.rows ? (int)m.cols : 0), kept(N == 1 ? 0 : s.kept) {
        for (int k = 0; k < kept && column(k) + N <= end; k++)
            copy_async(copy(k), matrix_at(m, row, column(k)), true);
        commit_copies();
    }

    METHOD int column(int k) const { return (k * threads + lane) * N; }
    METHOD char *copy(int k) const {
        return shared_memory() + ACROSS_BYTES + 16 * (k * blockDim.x + threadIdx.x);
    }

    // Calls visit(col, pack), from left to right.
    template <typename Visit> METHOD void each(Visit visit) const {
        const int packs = (end / N - lane + threads - 1) >> (31 - __clz(threads));
#pragma unroll 1
        for (int k = 0; k < min(kept, packs); k++) {
            Fetched<N> x = {{}, m.type};
            const Words<4> words = *(const Words<4> *)copy(k);
            UNROLLED (i, min(N, 4)) x.words[i] = words.at[i];
            visit(column(k), x.values());
        }
#pragma unroll 2
        for (int k = kept; k < packs; k++) visit(column(k), load<N>(m, row, column(k)));
#pragma unroll 1
        for (int col = end / N * N + lane; N > 1 && col < end; col += threads)
            visit(col, load<1>(m, row, col));
    }
};

// The distribution that a row is to have.
struct Label {
    int classes[2];
    float weights[2], spread;

    // `pack` less the label's two classes, times the scale.
    template <int N> METHOD Pack<N> taken_from(Pack<N> pack, int col, float scale) const {
        if (min((unsigned)(classes[0] - col), (unsigned)(classes[1] - col)) >= N) return pack;
        UNROLLED (i, N)
            UNROLLED (which, 2) pack.at[i] -= col + i == classes[which] ? scale * weights[which] : 0;
        return pack;
    }
};

DEVICE Label label_of(const CrossEntropy &e, int64_t row) {
    const float share = e.other ? e.other_share[row] : 0, kept = 1 - e.smoothing;
    return {{e.target[row], (e.other ? e.other : e.target)[row]},
            {kept * (1 - share), kept * share},
            e.smoothing / (float)e.logits.cols};
}

template <int N> DEVICE float largest_of(const Pack<N> &x) {
    float most = x.at[0];
    UNROLLED (i, N - 1) most = fmaxf(most, x.at[i + 1]);
    return most;
}

template <int N> DEVICE Pack<N> exponentials(Pack<N> x) {
    UNROLLED (i, N) x.at[i] = fast_exp2(x.at[i] * LOG2_E);
    return x;
}

template <int N> DEVICE int first_zero(const Pack<N> &x) {
    int first = 0;
    UNROLLED (i, N) first = x.at[N - 1 - i] == 0 ? N - 1 - i : first;
    return first;
}

// Of logits less the largest: the sum of their exponentials, their mean under the label, and the first zero.
struct Tally {
    float odds, mean;
    int best;
};

DEVICE Tally exchange(Tally t, int step) {
    return {::exchange(t.odds, step), ::exchange(t.mean, step), ::exchange(t.best, step)};
}
DEVICE Tally operator+(Tally a, Tally b) { return {a.odds + b.odds, a.mean + b.mean, min(a.best, b.best)}; }

// The gradient is scale (softmax - label).
template <int N> __global__ void __launch_bounds__(MOST_THREADS, 2) cross_entropy(const Scoring s) {
    const CrossEntropy &e = s.e;
    const int64_t row = thread_in_grid() >> s.thread_bits;
    const Logits<N> logits(s, row);
    const Label label = label_of(e, min64(row, e.logits.rows - 1));
    const bool leader = logits.end && logits.lane == 0;
    Fetched<1> labelled[2];
    UNROLLED (which, 2) labelled[which] = fetch<1>(logits.m, row, label.classes[which], leader);
    await_copies<0>();

    float own_top = -INFINITY;
    logits.each([&](int, auto x) { own_top = fmaxf(own_top, largest_of(x)); });
    const float top = across(own_top, logits.threads, Larger{});

    Tally tally = {0, 0, (int)e.logits.cols - 1};
    UNROLLED (which, 2)
        tally.mean += leader ? label.weights[which] * (labelled[which].values().at[0] - top) : 0;
    logits.each([&](int col, auto x) {
        x = x - top;
        tally.odds += total(exponentials(x));
        if (own_top != top && !e.smoothing) return;
        tally.mean += e.smoothing ? label.spread * total(x) : 0;
        if (largest_of(x) == 0) tally.best = min(tally.best, col + first_zero(x));
    });
    tally = across(tally, logits.threads);
    if (leader) e.loss[row] = logf(tally.odds) - tally.mean, e.predicted[row] = tally.best;

    if (!e.gradient.data) return;
    const float factor = e.scale / tally.odds, shift = e.scale * label.spread;
    logits.each([&](int col, auto x) {
        store(typed<N>(e.gradient), row, col,
              label.taken_from(factor * exponentials(x - top) - shift, col, e.scale));
    });
}

} // namespace

void cuda_cross_entropy(Team *team, const CrossEntropy *e) {
    const int64_t classes = e->logits.cols, widest = 16 / type_size(e->logits.type),
                  whole = classes / widest * widest;
    const bool packed = (!e->gradient.data || e->gradient.type == BF16 || e->logits.type == F32) &&
                        moves_in_packs(matrix_cols(e->logits, 0, whole), (int)widest) &&
                        moves_in_packs(matrix_cols(e->gradient, 0, whole), (int)widest);
    const int n = packed ? (int)widest : 1,
              of_row = power_of_two(classes / (PACKS_EACH * n), 4, MOST_THREADS);
    const int threads = (int)max64(of_row, BLOCK);
    // Two blocks fit in a multiprocessor, where each takes 1 KiB more than it asks for.
    const int64_t room = ((team_gpu(team)->shared - 1024) / 2 - ACROSS_BYTES) / (16 * threads);
    const int kept = packed ? (int)min64(ceil_div(classes / n, of_row), room) : 0;
    launch(team,
           n == 1   ? cross_entropy<1>
           : n == 4 ? cross_entropy<4>
                    : cross_entropy<8>,
           {ceil_div(e->logits.rows * of_row, threads), 1, threads, ACROSS_BYTES + 16 * kept * threads},
           Scoring{*e, __builtin_ctz(of_row), kept});
}
