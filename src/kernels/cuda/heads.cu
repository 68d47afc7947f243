// Mixing across heads, for TAPE's state updates.
#include "kernels/cuda/sums.cuh"
#include "kernels/cuda/table.cuh"

namespace {

struct Blending {
    Blend b;
    Divisor width;
    int64_t group;

    template <int N> METHOD void run(int64_t row, int64_t col) const {
        const auto [which, c] = divide(col, width);
        const Fetched<N> base = fetch<N>(b.base, row, col, b.base.data);
        Pack<N> sum = {};
        for (int64_t at = which * group * b.width + c; at < (which + 1) * group * b.width; at += b.width) {
            const Fetched<N> x = fetch<N>(b.in, row, at);
            sum = sum + load<N>(as_floats(b.gain), 0, at) * x.values();
        }
        store(b.out, row, col, base.values() + sum);
    }
};

// Terms of the gain's gradient, with the input's as a by-product.
struct BlendTerms {
    static constexpr int DEPTH = 4;
    Blend d, b;
    Divisor width, group;

    template <int N> struct Inputs { Fetched<N> dy, x; };

    template <int N> METHOD Inputs<N> fetch(int64_t row, int64_t col) const {
        const auto [head, c] = divide(col, width);
        return {::fetch<N>(d.out, row, divide(head, group).whole * b.width + c), ::fetch<N>(b.in, row, col)};
    }
    template <int N> METHOD Pack<N> term(int64_t row, int64_t col, const Inputs<N> &inputs) const {
        if (d.in.data) store(d.in, row, col, inputs.dy.values() * load<N>(as_floats(b.gain), 0, col));
        return inputs.dy.values() * inputs.x.values();
    }
    template <int N> METHOD Pack<N> earlier(int64_t, int64_t col) const {
        return load<N>(as_floats(d.gain), 0, col, d.gain.data && d.gain.accumulate);
    }
    template <int N> METHOD void put(int64_t, int64_t col, const Pack<N> &sum) const {
        if (d.gain.data) overwrite(as_floats(d.gain), 0, col, sum);
    }
};

enum { TILE = 4, DOT_LANES = 8 }; // heads that a thread takes together; threads that share a tile of products

// Backward, `in` and `out` are the gradients of the output and of the input. All matrices are fp32.
struct Mixing {
    Matrix out, in, mix;
    Matrix dmix, forward_in;
    int heads, width, along_out, along_in;
    Divisor threads, packs, tiles; // of a row; of a head; of the heads
};

// out[h] = in[h] + sum over j of mix[h along_out + j along_in] in[j], for a tile of heads. Those past the
// last repeat it.
template <int N> DEVICE void mix_tile(const Mixing &m, int64_t row, int first, int c) {
    const Matrix in = as_floats(m.in), out = as_floats(m.out);
    const float *mix = (const float *)m.mix.data + row * m.mix.stride;
    Pack<N> sums[TILE];
    int heads[TILE];
    UNROLLED (k, TILE) {
        heads[k] = min(first + k, m.heads - 1);
        sums[k] = load<N>(in, row, heads[k] * m.width + c) +
                  load<N>(out, row, heads[k] * m.width + c, out.accumulate && first + k < m.heads);
    }
#pragma unroll 4
    for (int j = 0; j < m.heads; j++) {
        const Pack<N> x = load<N>(in, row, j * m.width + c);
        UNROLLED (k, TILE) sums[k] = sums[k] + mix[heads[k] * m.along_out + j * m.along_in] * x;
    }
    UNROLLED (k, TILE)
        if (first + k < m.heads) overwrite(out, row, heads[k] * m.width + c, sums[k]);
}

// dmix[h, j] = dout[h] . in[j], for a square tile. The whole warp calls.
template <int N> DEVICE void dot_tile(const Mixing &m, int64_t row, Quotient tile, bool present) {
    const int lane = (int)threadIdx.x % DOT_LANES, top = (int)tile.whole * TILE, left = (int)tile.rest * TILE;
    Pack<TILE *TILE> dots = {};
    for (int c = lane * N; present && c < m.width; c += DOT_LANES * N) {
        Pack<N> dy[TILE], x[TILE];
        UNROLLED (k, TILE) {
            dy[k] = load<N>(as_floats(m.in), row, min(top + k, m.heads - 1) * m.width + c);
            x[k] = load<N>(as_floats(m.forward_in), row, min(left + k, m.heads - 1) * m.width + c);
        }
        UNROLLED (k, TILE * TILE)
            UNROLLED (i, N) dots.at[k] += dy[k / TILE].at[i] * x[k % TILE].at[i];
    }
    // Each exchange halves the sums that a lane has, until lane l has sums 2l and 2l + 1.
    UNROLLED (round, 3) {
        const int step = DOT_LANES / 2 >> round;
        UNROLLED (k, 2 * step) {
            const float low = dots.at[k], high = dots.at[k + 2 * step];
            dots.at[k] = (lane & step ? high : low) + exchange(lane & step ? low : high, step);
        }
    }
    UNROLLED (k, 2) {
        const int h = top + lane / 2, j = left + lane % 2 * 2 + k;
        if (present && h < m.heads && j < m.heads)
            store_one(as_floats(m.dmix), row, h * m.heads + j, dots.at[k]);
    }
}

template <int N> __global__ void __launch_bounds__(BLOCK, 2) mix_heads(const Mixing m) {
    const auto [row, thread] = divide(thread_in_grid(), m.threads);
    const bool inside = row < m.in.rows;
    if (m.dmix.data) {
        const Quotient tile = divide(thread / DOT_LANES, m.tiles);
        dot_tile<N>(m, row, tile, inside && tile.whole < m.tiles.by);
    }
    const auto [tile, pack] = divide(thread, m.packs);
    if (inside && m.out.data && tile < m.tiles.by) mix_tile<N>(m, row, (int)tile * TILE, (int)pack * N);
}

// Forward if there is no `d`.
void mix(Team *team, const MixHeads *d, const MixHeads *m) {
    const Matrix in = d ? d->out : m->in, out = d ? d->in : m->out, dmix = d ? d->mix : Matrix{};
    const int heads = (int)m->heads, width = (int)(in.cols / heads), n = pack_width({in, out, m->in}, width);
    const int64_t tiles = ceil_div(heads, TILE), to_mix = out.data ? tiles * (width / n) : 0;
    const int64_t threads =
        dmix.data ? max64(round_up(to_mix, DOT_LANES), tiles * tiles * DOT_LANES) : to_mix;
    launch(team, n == 1 ? mix_heads<1> : mix_heads<4>, grid_of(in.rows * threads),
           Mixing{out, in, m->mix, dmix, m->in, heads, width, d ? 1 : heads, d ? heads : 1, divisor(threads),
                  divisor(width / n), divisor(tiles)});
}

} // namespace

void cuda_blend(Team *team, const Blend *b) {
    spread<4>(team, Blending{*b, divisor(b->width), b->in.cols / b->out.cols}, b->out.rows, b->out.cols,
              pack_width({b->out, b->base, b->in, b->gain}, b->width));
}

void cuda_blend_backward(Team *team, const Blend *d, const Blend *b) {
    sum_columns<4>(team, BlendTerms{*d, *b, divisor(b->width), divisor(b->in.cols / d->out.cols)}, b->in.rows,
                   b->in.cols, pack_width({b->gain, b->in, d->out, d->in, d->gain}, b->width));
}

void cuda_mix_heads(Team *team, const MixHeads *m) { mix(team, NULL, m); }
void cuda_mix_heads_backward(Team *team, const MixHeads *d, const MixHeads *m) { mix(team, d, m); }
