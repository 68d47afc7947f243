// Kernels with a thread for each pack of the output: sums, products, dropout, activations and maxima.
#include "kernels/cuda/spread.cuh"
#include "kernels/cuda/table.cuh"

namespace {

struct Add {
    Matrix out, base, in;
    Dropout dropout;
    uint32_t threshold;
    float boost;

    template <int N> METHOD void run(int64_t row, int64_t col) const {
        const Fetched<N> first = fetch<N>(typed<N>(base), row, col, base.data),
                         second = fetch<N>(typed<N>(in), row, col, in.data),
                         earlier = fetch_earlier<N>(typed<N>(out), row, col);
        Pack<N> x = second.values();
        if (threshold) {
            const integer key = dropout_row_key(dropout, row, 0);
            UNROLLED (i, N)
                x.at[i] = dropout_draw(dropout, key, (integer)col + i) >= threshold ? x.at[i] * boost : 0;
        }
        overwrite(typed<N>(out), row, col, first.values() + x + earlier.values());
    }
};

struct Multiply {
    Matrix out, a, b;

    template <int N> METHOD void run(int64_t row, int64_t col) const {
        const Fetched<N> x = fetch<N>(a, row, col), y = fetch<N>(b, row, col),
                         earlier = fetch_earlier<N>(out, row, col);
        overwrite(out, row, col, x.values() * y.values() + earlier.values());
    }
};

template <int N> struct Activated { Pack<N> value, slope; };

// The choice is made outside the loop, so that a pack's values overlap their latencies.
template <int N> DEVICE Activated<N> activated(Activation f, const Pack<N> &x) {
    Activated<N> y;
    const auto apply = [&](Activation kind) {
        UNROLLED (i, N) {
            const Sloped one = activation(kind, x.at[i]);
            y.value.at[i] = one.value, y.slope.at[i] = one.slope;
        }
    };
    f == SILU ? apply(SILU) : f == GELU_TANH ? apply(GELU_TANH) : apply(GELU_ERF);
    return y;
}

struct Activate {
    Matrix out, in;
    Activation f;

    template <int N> METHOD void run(int64_t row, int64_t col) const {
        const bool gated = in.cols > out.cols;
        const Fetched<N> x = fetch<N>(typed<N>(in), row, col),
                         up = fetch<N>(typed<N>(in), row, out.cols + col, gated);
        const Pack<N> y = activated(f, x.values()).value;
        store(typed<N>(out), row, col, gated ? y * up.values() : y);
    }
};

struct ActivateBackward {
    Matrix din, dout, in;
    Activation f;

    template <int N> METHOD void run(int64_t row, int64_t col) const {
        const bool gated = in.cols > dout.cols;
        const Fetched<N> x = fetch<N>(typed<N>(in), row, col),
                         up = fetch<N>(typed<N>(in), row, dout.cols + col, gated),
                         dy = fetch<N>(typed<N>(dout), row, col);
        const Activated<N> y = activated(f, x.values());
        Pack<N> g = dy.values();
        if (gated) {
            store(typed<N>(din), row, dout.cols + col, g * y.value);
            g = g * up.values();
        }
        store(typed<N>(din), row, col, g * y.slope);
    }
};

// Backward if there is a `din`, and then `out` is the output's gradient.
struct Maximum {
    Matrix out, in, din;
    int64_t length;

    template <int> METHOD void run(int64_t row, int64_t col) const {
        const int64_t first = col * length, end = first + length;
        float most = -INFINITY, ties = 0;
        for (int64_t c = first; c < end; c++) {
            const float x = load_one(in, row, c);
            ties = x > most ? 1 : ties + (float)(x == most);
            most = fmaxf(most, x);
        }
        if (!din.data) return store_one(out, row, col, most);
        const float share = load_one(out, row, col) / ties;
        for (int64_t c = first; c < end; c++)
            store_one(din, row, c, load_one(in, row, c) == most ? share : 0);
    }
};

} // namespace

void cuda_add(Team *team, Matrix out, Matrix base, Matrix in, Dropout dropout) {
    if (!out.data) return;
    const Add add = {out, base, in, dropout, (uint32_t)(dropout.rate * 0x1p32), 1 / (1 - dropout.rate)};
    spread<PACK>(team, add, out.rows, out.cols, pack_width({out, base, in}));
}

void cuda_multiply(Team *team, Matrix out, Matrix a, Matrix b) {
    if (out.data) spread<4>(team, Multiply{out, a, b}, out.rows, out.cols, pack_width({out, a, b}));
}

void cuda_activate(Team *team, Matrix out, Matrix in, Activation f) {
    spread<PACK>(team, Activate{out, in, f}, out.rows, out.cols, pack_width({out, in}));
}

void cuda_activate_backward(Team *team, Matrix din, Matrix dout, Matrix in, Activation f) {
    if (din.data)
        spread<PACK>(team, ActivateBackward{din, dout, in, f}, dout.rows, dout.cols,
                     pack_width({din, dout, in}));
}

void cuda_maximum(Team *team, Matrix out, Matrix in) {
    spread<1>(team, Maximum{out, in, {}, in.cols / out.cols}, out.rows, out.cols, 1);
}

void cuda_maximum_backward(Team *team, Matrix din, Matrix dout, Matrix in) {
    if (din.data) spread<1>(team, Maximum{dout, in, din, in.cols / dout.cols}, dout.rows, dout.cols, 1);
}
