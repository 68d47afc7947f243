// Turns heads by their rows' states: pairs by complex numbers, larger blocks by matrices.
#include "kernels/cuda/sums.cuh"
#include "kernels/cuda/table.cuh"

namespace {

// Backward, `in` and `out` are the gradients of the output and of the input, and `out` may be absent.
struct Turn {
    Matrix out, in, state;
    Matrix dstate, forward_in;
    Index state_row;
    int dim, width, n, backward; // n blocks make up the width
    Divisor group;               // heads that share a state

    // Channels past the width. Thread `lane` of the head's `lanes` copies its share.
    METHOD void pass_through(int64_t row, int64_t head, int lane, int lanes) const {
        if (out.data == in.data) return;
#pragma unroll 1
        for (int c = width + lane; c < dim; c += lanes)
            store_one(out, row, head * dim + c, load_one(in, row, head * dim + c));
    }
};

// N complex numbers: their real parts, then their imaginary parts.
template <int N> struct FetchedPairs {
    Fetched<N> re, im;

    METHOD Pack<2 * N> values() const {
        Pack<2 * N> z;
        UNROLLED (i, N) z.at[i] = re.values().at[i], z.at[N + i] = im.values().at[i];
        return z;
    }
};

template <int N> DEVICE FetchedPairs<N> fetch_pairs(const Matrix &m, int64_t row, int64_t col, int half) {
    return {fetch<N>(m, row, col), fetch<N>(m, row, col + half)};
}

template <int N>
DEVICE void store_pairs(const Matrix &m, int64_t row, int64_t col, int half, const Pack<2 * N> &z) {
    Pack<N> re, im;
    UNROLLED (i, N) re.at[i] = z.at[i], im.at[i] = z.at[N + i];
    store(m, row, col, re);
    store(m, row, col + half, im);
}

template <int N> DEVICE Pack<2 * N> product(Pack<2 * N> a, const Pack<2 * N> &b, bool conjugate) {
    UNROLLED (i, N) {
        const Complex z = times({a.at[i], a.at[N + i]}, {b.at[i], conjugate ? -b.at[N + i] : b.at[N + i]});
        a.at[i] = z.re, a.at[N + i] = z.im;
    }
    return a;
}

// Columns count the pairs of all heads.
struct TurnPairs : Turn {
    Divisor pairs;

    template <int N> METHOD void run(int64_t row, int64_t col) const {
        const auto [head, pair] = divide(col, pairs);
        const FetchedPairs<N> x = fetch_pairs<N>(typed<N>(in), row, head * dim + pair, n),
                              z = fetch_pairs<N>(as_floats(state), index_at(state_row, row),
                                                 divide(head, group).whole * width + pair, n);
        store_pairs<N>(typed<N>(out), row, head * dim + pair, n,
                       product<N>(x.values(), z.values(), backward));
        pass_through(row, head, (int)pair / N, n / N);
    }
};

// Terms of the state's gradient, with the input's as a by-product. Columns count the pairs of all states.
struct PairTerms : Turn {
    static constexpr int DEPTH = 1;
    Divisor pairs;

    template <int N> struct Inputs { FetchedPairs<N> dy, x, z; };

    METHOD int64_t state_column(int64_t col) const { return col + divide(col, pairs).whole * n; }

    template <int N> METHOD Inputs<N> fetch(int64_t row, int64_t col, int64_t member = 0) const {
        const auto [which, pair] = divide(col, pairs);
        const int64_t at = (which * group.by + member) * dim + pair;
        return {fetch_pairs<N>(in, row, at, n), fetch_pairs<N>(forward_in, row, at, n),
                fetch_pairs<N>(as_floats(state), index_at(state_row, row), state_column(col), n)};
    }

    template <int N> METHOD Pack<2 * N> term(int64_t row, int64_t col, Inputs<N> inputs) const {
        const auto [which, pair] = divide(col, pairs);
        Pack<2 *N> sum = {};
        for (int64_t member = 0;; inputs = fetch<N>(row, col, member)) {
            const int64_t head = which * group.by + member;
            sum = sum + product<N>(inputs.dy.values(), inputs.x.values(), true);
            if (out.data) {
                store_pairs<N>(out, row, head * dim + pair, n,
                               product<N>(inputs.dy.values(), inputs.z.values(), true));
                pass_through(row, head, (int)pair / N, n / N);
            }
            if (++member == group.by) return sum;
        }
    }

    template <int N> METHOD Pack<2 * N> earlier(int64_t target, int64_t col) const {
        return fetch_pairs<N>(as_floats(dstate), target, state_column(col), n).values();
    }

    template <int N> METHOD void put(int64_t target, int64_t col, const Pack<2 * N> &sum) const {
        store_pairs<N>({dstate.data, dstate.rows, dstate.cols, dstate.stride, F32, false}, target,
                       state_column(col), n, sum);
    }
};

struct TurnBlocks : Turn {
    Divisor heads, lanes; // of a row; of a head
    int size, heads_each; // of a block of channels; of a block of threads
};

// out[c] = sum over j of diagonal_j[c] in[c + j n], and din[c] = sum over j of diagonal_j[c - j n] dout[c - j
// n], with channels that wrap at the width. A head is read before any of it is written.
template <int N> __global__ void __launch_bounds__(1024, 1) turn_blocks(const TurnBlocks t) {
    const auto [slot, lane] = divide(threadIdx.x, t.lanes);
    const auto [row, head] = divide((int64_t)blockIdx.x * t.heads_each + slot, t.heads);
    const bool inside = slot < t.heads_each && row < t.in.rows;
    const int c = (int)lane * N, step = t.backward ? t.width - t.n : t.n;
    Pack<N> sum = {};
    if (inside) {
        const Matrix state = matrix_block(as_floats(t.state), index_at(t.state_row, row), 1,
                                          divide(head, t.group).whole * t.size * t.width, t.size * t.width);
#pragma unroll 4
        for (int j = 0, from = c; j < t.size; j++, from += from + step < t.width ? step : step - t.width)
            sum = sum + load<N>(as_floats(state), 0, j * t.width + (t.backward ? from : c)) *
                            load<N>(t.in, row, head * t.dim + from);
    }
    __syncthreads();
    if (!inside) return;
    store(t.out, row, head * t.dim + c, sum);
    t.pass_through(row, head, (int)lane, (int)t.lanes.by);
}

// ddiagonal_j[c] += dout[c] in[c + j n]. Columns are the state's.
struct BlockTerms : SumsTo {
    static constexpr int DEPTH = 2;
    Turn t;
    Divisor width, size;

    template <int N> struct Inputs { Fetched<N> dy, x; };

    template <int N> METHOD Inputs<N> fetch(int64_t row, int64_t col, int64_t member = 0) const {
        const auto [diagonal, c] = divide(col, width);
        const auto [which, j] = divide(diagonal, size);
        const int64_t head = (which * t.group.by + member) * t.dim, from = c + j * t.n;
        return {::fetch<N>(t.in, row, head + c),
                ::fetch<N>(t.forward_in, row, head + (from < t.width ? from : from - t.width))};
    }

    template <int N> METHOD Pack<N> term(int64_t row, int64_t col, Inputs<N> inputs) const {
        Pack<N> sum = {};
        for (int64_t member = 0;; inputs = fetch<N>(row, col, member)) {
            sum = sum + inputs.dy.values() * inputs.x.values();
            if (++member == t.group.by) return sum;
        }
    }
};

// Forward if there is no `d`.
void turn(Team *team, const Rotate *d, const Rotate *r) {
    const Matrix in = d ? d->out : r->in, out = d ? d->in : r->out;
    Matrix dstate = d ? d->state : Matrix{};
    dstate.accumulate = true;
    if (!in.rows) return;
    const int dim = (int)r->head_dim, width = (int)r->blocks.width, size = (int)r->blocks.size,
              blocks = width / size;
    const int64_t heads = in.cols / dim, states = r->state.cols / state_width(r->blocks);
    const Turn t = {out, in,    r->state, dstate,    dstate.data ? r->in : Matrix{}, r->state_row,
                    dim, width, blocks,   d != NULL, divisor(heads / states)};
    const int runs = blocks | dim; // a power of two divides this if it divides both
    const int n = moves_in_packs(t.state, 4) ? pack_width({in, out, dstate, t.forward_in}, runs) : 1;
    const Targets targets = {r->state_row, dstate.rows, false};
    if (size == 2) {
        if (dstate.data)
            return sum_by_target(team, PairTerms{t, divisor(blocks)}, in.rows, states * blocks, n, targets);
        if (out.data) spread<PACK>(team, TurnPairs{t, divisor(blocks)}, in.rows, heads * blocks, n);
        return;
    }
    if (dstate.data)
        sum_by_target(team, BlockTerms{{dstate}, t, divisor(width), divisor(size)}, in.rows, dstate.cols, n,
                      targets);
    const int lanes = n == 1 ? width : width / 4, each = (int)max64(BLOCK / lanes, 1);
    if (out.data)
        launch(team, n == 1 ? turn_blocks<1> : turn_blocks<4>,
               {ceil_div(in.rows * heads, each), 1, (int)round_up(each * lanes, WARP), 0},
               TurnBlocks{t, divisor(heads), divisor(lanes), size, each});
}

} // namespace

void cuda_rotate(Team *team, const Rotate *r) { turn(team, NULL, r); }
void cuda_rotate_backward(Team *team, const Rotate *d, const Rotate *r) { turn(team, d, r); }
