// Matrix products: blocking loops around the register tile.
//
// b is packed whole, as [panel of TILE_COLS columns][word][column]; weights are packed so beforehand. Each
// task copies a block of `a` that fits in L2 and streams the panels past it, prefetching the next one.
#pragma once

#include "kernels/cpu/target/pack.h"
#include "kernels/cpu/target/tile.h"
#include "kernels/cpu/team.h"

enum {
    STRIP = 48,              // columns of a transposed `a` packed together: whole tiles and whole vectors
    BLOCK_WORDS = 96 * 1024, // of `a`
    FEW_ROWS = 3 * TILE_ROWS,
    MOST_STEPS = 384,
    MOST_STEPS_TRANSPOSED = 256,
};

INLINE bool is_int8(Packed packed) { return HAS_INT8 && packed.int8; }
INLINE int64_t steps_for(int64_t depth, bool int8) { return int8 ? ceil_div(depth, 4) : words_for(depth); }

// Of a packed row of a, or column of b.
INLINE int64_t line_words(int64_t depth, bool int8) {
    return int8 ? ceil_div(depth, COARSE_DEPTH) * COARSE_WORDS : round_up(words_for(depth), 16);
}

static int64_t packed_bytes(Matrix b, bool transposed) {
    const int64_t depth = transposed ? b.cols : b.rows;
    return 4 * max64(line_words(depth, false), line_words(depth, HAS_INT8)) *
           round_up(transposed ? b.rows : b.cols, TILE_COLS);
}

// How many rows of a matrix are packed together.
INLINE int64_t packed_rows(Packed out) { return is_int8(out) && out.plain ? COARSE_DEPTH : LANES; }

static void pack_band(Packed out, Matrix in, int64_t first) {
    const bool int8 = is_int8(out);
    const Matrix band = matrix_rows(in, first, min64(packed_rows(out), in.rows - first));
    for (int64_t row = first; out.transposed && row < first + band.rows; row += LANES) {
        word *to = (word *)out.transposed + row / TILE_COLS * line_words(in.cols, int8) * TILE_COLS +
                   row % TILE_COLS;
        if (int8)
            quantise_transposed(to, TILE_COLS, matrix_rows(in, row, min64(LANES, in.rows - row)));
        else
            pack_transposed(to, TILE_COLS, band);
    }
    if (!out.plain) return;
    const int64_t panel = line_words(in.rows, int8) * TILE_COLS;
    if (int8)
        quantise_columns((word *)out.plain + line_words(first, true) * TILE_COLS, TILE_COLS, panel, band,
                         false);
    else
        pack_columns((word *)out.plain + first / DEPTH * TILE_COLS, TILE_COLS, panel, band);
}

static void pack(Team *team, Packed out, Matrix weight) {
    TEAM_ROWS (band, team, ceil_div(weight.rows, packed_rows(out)))
        pack_band(out, weight, band * packed_rows(out));
}

static void pack_a(word *out, int64_t pitch, Matrix a, bool transposed, bool int8) {
    if (int8 && transposed)
        quantise_columns(out, STRIP, STRIP * pitch, a, true);
    else if (int8)
        quantise_rows(out, pitch, a);
    else if (transposed)
        pack_columns(out, STRIP, STRIP * pitch, a);
    else
        pack_rows(out, pitch, a);
}

typedef struct {
    const Matmul *matmul;
    const word *b;
    int64_t depth, chunk; // operands along the summed axis: in all, and at a time
    int64_t rows, cols;   // of a task's block of the output
} Blocking;

static Blocking plan_blocks(const Matmul *m, int threads) {
    const bool int8 = is_int8(m->b_packed);
    int64_t depth = m->a_transposed ? m->a.rows : m->a.cols, steps = steps_for(depth, int8);
    steps = round_up(ceil_div(steps, ceil_div(steps, m->a_transposed ? MOST_STEPS_TRANSPOSED : MOST_STEPS)),
                     int8 ? COARSE_STEPS : 16);
    int64_t down = ceil_div(m->out.rows, min64(BLOCK_WORDS / steps, 512)), across = 1;
    // Make the tasks a multiple of the threads: by rows while blocks stay tall, else by columns too.
    if (m->out.rows / round_up(down, threads) >= 2 * STRIP)
        down = round_up(down, threads);
    else if (down % threads) {
        across = min64(threads, ceil_div(m->out.cols, TILE_COLS));
        down = round_up(down, ceil_div(threads, across));
    }
    return (Blocking){m,
                      NULL,
                      depth,
                      steps * (int8 ? 4 : DEPTH),
                      round_up(ceil_div(m->out.rows, down), m->a_transposed ? LANES : TILE_ROWS),
                      round_up(ceil_div(m->out.cols, across), TILE_COLS)};
}

static void multiply_block(Team *team, const Blocking *plan, int64_t row, int64_t col) {
    const Matmul *m = plan->matmul;
    int64_t rows = min64(plan->rows, m->out.rows - row), cols = min64(plan->cols, m->out.cols - col);
    const bool int8 = is_int8(m->b_packed);
    int64_t pitch = line_words(plan->chunk, int8) + (int8 ? 0 : 16), a_words = round_up(rows, STRIP) * pitch;
    Matrix out = matrix_block(m->out, row, rows, col, cols), partial = out;
    // Sums over several chunks stay in fp32 until the last.
    bool spill = out.type != F32 && plan->depth > plan->chunk;
    word *a = team_scratch(team, 4 * (a_words + (spill ? rows * cols : 0)));
    if (spill) partial = matrix_of((float *)a + a_words, rows, cols);
    Matrix base = out.accumulate ? out : matrix_block(m->base, row, rows, col, cols);
    // Whole rows of operands are laid out as the tile reads them already.
    const bool in_place = !int8 && !m->a_transposed && m->a.type == OPERAND && m->a.stride == plan->depth &&
                          plan->depth <= plan->chunk && plan->depth % 32 == 0;
    if (in_place) {
        a = matrix_at(m->a, row, 0);
        pitch = plan->depth / DEPTH;
    }

    for (int64_t k = 0; k < plan->depth; k += plan->chunk, base = partial) {
        int64_t depth = min64(plan->chunk, plan->depth - k),
                stride = line_words(plan->depth, int8) * TILE_COLS;
        bool final = k + depth == plan->depth;
        if (!in_place)
            pack_a(a, pitch,
                   m->a_transposed ? matrix_block(m->a, k, depth, row, rows)
                                   : matrix_block(m->a, row, rows, k, depth),
                   m->a_transposed, int8);
        Product p = {.scale = m->scale ? m->scale : 1,
                     .a_row = m->a_transposed ? 1 : pitch,
                     .a_step = m->a_transposed ? STRIP : 1,
                     .b_step = TILE_COLS,
                     .steps = steps_for(depth, int8),
                     .ahead_step = ceil_div(4 * TILE_COLS, ceil_div(rows, TILE_ROWS))};
        const word *first = plan->b + col / TILE_COLS * stride + line_words(k, int8) * TILE_COLS;
        for (int64_t c = 0; c < cols; c += TILE_COLS) {
            int64_t width = min64(TILE_COLS, cols - c), strip = m->a_transposed ? STRIP : rows;
            p.b = first + c / TILE_COLS * stride;
            p.ahead = (const char *)(c + width < cols ? p.b + stride : first + p.steps * TILE_COLS);
            p.bias = m->bias && k == 0 ? m->bias + col + c : NULL;
            for (int64_t r = 0; r < rows; r += strip) {
                p.a = a + r * pitch;
                p.out = matrix_block(final ? out : partial, r, min64(strip, rows - r), c, width);
                p.base = matrix_block(base, r, p.out.rows, c, width);
                (int8 ? int8_product : product)(&p);
            }
        }
    }
}

// The sum over an empty axis is 0.
static void multiply_nothing(Team *team, const Matmul *m) {
    TEAM_ROWS (r, team, m->out.rows)
        FOR_LANES (c, count, m->out.cols) {
            vec x = m->bias ? (m->scale ? m->scale : 1) * load(floats(m->bias), c, count) : splat(0);
            store(row_of(m->out, r), c, count, m->base.data ? x + load(row_of(m->base, r), c, count) : x);
        }
}

// With few rows, the time is that of reading b from memory: each member streams one run of its panels.
static void multiply_few(Team *team, const Matmul *m, const word *b, int64_t depth) {
    const bool int8 = is_int8(m->b_packed);
    const int64_t pitch = line_words(depth, int8);
    word *a = team_scratch(team, 4 * m->out.rows * pitch);
    pack_a(a, pitch, m->a, false, int8);
    TEAM_ROWS (panel, team, ceil_div(m->out.cols, TILE_COLS)) {
        const int64_t col = panel * TILE_COLS;
        const Matrix out = matrix_cols(m->out, col, min64(TILE_COLS, m->out.cols - col));
        stream_product(&(Product){.out = out,
                                  .base = out.accumulate ? out : matrix_cols(m->base, col, out.cols),
                                  .bias = m->bias ? m->bias + col : NULL,
                                  .scale = m->scale ? m->scale : 1,
                                  .a = a,
                                  .a_row = pitch,
                                  .a_step = 1,
                                  .b = b + panel * pitch * TILE_COLS,
                                  .b_step = TILE_COLS,
                                  .steps = steps_for(depth, int8)},
                       int8);
    }
}

static void matmul(Team *team, const Matmul *m) {
    if (!m->out.data || m->out.rows == 0 || m->out.cols == 0) return;
    if ((m->a_transposed ? m->a.rows : m->a.cols) == 0) {
        multiply_nothing(team, m);
        return;
    }
    Blocking plan = plan_blocks(m, team->size);
    plan.b = m->b_transposed ? m->b_packed.transposed : m->b_packed.plain;
    if (!plan.b) {
        void *b = team_common_scratch(team, packed_bytes(m->b, m->b_transposed));
        pack(team, (Packed){m->b_transposed ? b : NULL, m->b_transposed ? NULL : b, m->b_packed.int8}, m->b);
        plan.b = b;
    }
    if (m->out.rows <= FEW_ROWS && !m->a_transposed) {
        multiply_few(team, m, plan.b, plan.depth);
        return;
    }
    int64_t across = ceil_div(m->out.cols, plan.cols);
    TEAM_FOR (task, team, ceil_div(m->out.rows, plan.rows) * across)
        multiply_block(team, &plan, task / across * plan.rows, task % across * plan.cols);
}
