// xPos (Sun et al. 2022): RoPE whose pair i fades as ((2i + 0.4 d) / 1.4 d)^(distance / 2048).
#include "position/encoding.h"

// q and k are scaled apart from the middle of the request, which keeps both within range.
static void fill(float *out, const Batch *batch, const Positions *p, double sign) {
    int64_t pairs = p->width / 2;
    for (int64_t i = 0; i < pairs; i++) {
        double rate = sign * log((2 * (double)i / (double)p->width + 0.4) / 1.4) / 2048;
        for (int64_t place = 0; place < batch->places; place++)
            out[place * p->width + i] = out[place * p->width + pairs + i] =
                expf((float)(rate * (batch->coordinates[place] - (double)batch->length / 2)));
    }
}

static void fill_queries(float *out, const Batch *batch, void *positions) { fill(out, batch, positions, 1); }
static void fill_keys(float *out, const Batch *batch, void *positions) { fill(out, batch, positions, -1); }

static Rotation rotation(Stack *s) {
    if (s->layer > 0) return s->rotation;
    Rotation r = rope_rotation(s);
    r.query =
        nn_multiply(s->graph, r.query, nn_input(s->graph, 0, r.blocks.width, fill_queries, s->positions));
    r.key = nn_multiply(s->graph, r.key, nn_input(s->graph, 0, r.blocks.width, fill_keys, s->positions));
    return r;
}

static int64_t reach(UNUSED const Positions *p) { return 1 << 17; } // the scales reach 3e17

static bool check(const Positions *p, UNUSED const StackConfig *stack, Error *error) {
    if (!p->hooks.values) return true;
    return FAIL_USAGE(
        error,
        "tape needs one orthogonal rotation for q and k, and xpos scales them apart; choose another start");
}

const Encoding ENCODING_XPOS = {.name = "xpos",
                                .summary = "rope that fades with distance",
                                .parameters = "0",
                                .guarantee = "shift-invariant",
                                .axes = TEXT,
                                .other_axes = "it would grow towards later places, so it needs a causal mask",
                                .hooks.rotation = rotation,
                                .relative = always_relative,
                                .reach = reach,
                                .check = check};
