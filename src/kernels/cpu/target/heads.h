// Mixing across heads, for TAPE's state updates.
#pragma once

#include "kernels/cpu/target/rows.h"

static void blend(Team *team, const Blend *b) {
    const int64_t width = b->width, group = b->in.cols / b->out.cols;
    const Row gain = floats(b->gain.data);
    TEAM_ROWS (r, team, b->out.rows) {
        Row out = row_of(b->out, r), base = row_of(b->base, r), in = row_of(b->in, r);
        for (int64_t g = 0; g < b->out.cols; g += width)
            FOR_LANES (c, count, width) {
                vec sum = load(base, g + c, count);
                for (int64_t h = g * group; h < (g + width) * group; h += width)
                    sum += load(gain, h + c, count) * load(in, h + c, count);
                store(out, g + c, count, sum);
            }
    }
}

static void blend_backward(Team *team, const Blend *d, const Blend *b) {
    const int64_t width = b->width, group = b->in.cols / d->out.cols;
    const Row gain = floats(b->gain.data);
    float *dgain = new_partial(team, b->in.cols);
    TEAM_ROWS (r, team, b->in.rows) {
        Row dout = row_of(d->out, r), in = row_of(b->in, r), din = d->in.data ? row_of(d->in, r) : (Row){0};
        for (int64_t g = 0; g < d->out.cols; g += width)
            FOR_LANES (c, count, width) {
                vec dy = load(dout, g + c, count);
                for (int64_t h = g * group; h < (g + width) * group; h += width) {
                    store(adding(floats(dgain)), h + c, count, dy * load(in, h + c, count));
                    if (din.data) store(din, h + c, count, dy * load(gain, h + c, count));
                }
            }
    }
    sum_partials(team, d->gain, dgain);
}

// out[h] = in[h] + sum over j of mix[h along_out + j along_in] in[j]
INLINE void mix_row(Row out, const float *in, const float *mix, int64_t heads, int64_t width,
                    int64_t along_out, int64_t along_in) {
    for (int64_t h = 0; h < heads; h++)
        FOR_LANES (c, count, width) {
            vec sum = load(floats(in), h * width + c, count);
            for (int64_t j = 0; j < heads; j++)
                sum += mix[h * along_out + j * along_in] * load(floats(in), j * width + c, count);
            store(out, h * width + c, count, sum);
        }
}

static void mix_heads(Team *team, const MixHeads *m) {
    TEAM_ROWS (r, team, m->in.rows)
        mix_row(row_of(m->out, r), matrix_at(m->in, r, 0), matrix_at(m->mix, r, 0), m->heads,
                m->in.cols / m->heads, m->heads, 1);
}

static void mix_heads_backward(Team *team, const MixHeads *d, const MixHeads *m) {
    const int64_t heads = m->heads, width = m->in.cols / heads;
    TEAM_ROWS (r, team, m->in.rows) {
        const float *dout = matrix_at(d->out, r, 0), *in = matrix_at(m->in, r, 0);
        if (d->in.data) mix_row(row_of(d->in, r), dout, matrix_at(m->mix, r, 0), heads, width, 1, heads);
        if (!d->mix.data) continue;
        float *dmix = matrix_at(d->mix, r, 0);
        for (int64_t h = 0; h < heads; h++)
            for (int64_t j = 0; j < heads; j++, dmix++) {
                vec sum = {0};
                FOR_LANES (c, count, width)
                    sum += load(floats(dout), h * width + c, count) * load(floats(in), j * width + c, count);
                *dmix = lane_sum(sum) + (d->mix.accumulate ? *dmix : 0);
            }
    }
}
