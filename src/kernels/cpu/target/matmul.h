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

static int64_t panel_words(int64_t depth) { return round_up(words_for(depth), 16) * TILE_COLS; }
static int64_t packed_bytes(Matrix b, bool transposed) {
    return 4 * panel_words(transposed ? b.cols : b.rows) * ceil_div(transposed ? b.rows : b.cols, TILE_COLS);
}

// Packs the rows from `row`, a multiple of LANES, of a matrix; at most LANES of them.
static void pack_band(Packed out, Matrix in, int64_t row) {
    Matrix band = matrix_rows(in, row, min64(LANES, in.rows - row));
    if (out.transposed)
        pack_transposed((word *)out.transposed + row / TILE_COLS * panel_words(in.cols) + row % TILE_COLS,
                        TILE_COLS, band);
    if (out.plain)
        pack_columns((word *)out.plain + row / DEPTH * TILE_COLS, TILE_COLS, panel_words(in.rows), band);
}

static void pack(Team *team, Packed out, Matrix weight) {
    TEAM_ROWS (band, team, ceil_div(weight.rows, LANES)) pack_band(out, weight, band * LANES);
}

typedef struct {
    const Matmul *matmul;
    const word *b;
    int64_t depth, chunk; // operands along the summed axis: in all, and at a time
    int64_t rows, cols;   // of a task's block of the output
} Blocking;

static Blocking plan_blocks(const Matmul *m, int threads) {
    int64_t depth = m->a_transposed ? m->a.rows : m->a.cols, steps = words_for(depth);
    steps =
        round_up(ceil_div(steps, ceil_div(steps, m->a_transposed ? MOST_STEPS_TRANSPOSED : MOST_STEPS)), 16);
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
                      steps * DEPTH,
                      round_up(ceil_div(m->out.rows, down), m->a_transposed ? LANES : TILE_ROWS),
                      round_up(ceil_div(m->out.cols, across), TILE_COLS)};
}

static void multiply_block(Team *team, const Blocking *plan, int64_t row, int64_t col) {
    const Matmul *m = plan->matmul;
    int64_t rows = min64(plan->rows, m->out.rows - row), cols = min64(plan->cols, m->out.cols - col);
    int64_t pitch = plan->chunk / DEPTH + 16, a_words = round_up(rows, STRIP) * pitch;
    Matrix out = matrix_block(m->out, row, rows, col, cols), partial = out;
    // Sums over several chunks stay in fp32 until the last.
    bool spill = out.type != F32 && plan->depth > plan->chunk;
    word *a = team_scratch(team, 4 * (a_words + (spill ? rows * cols : 0)));
    if (spill) partial = matrix_of((float *)a + a_words, rows, cols);
    Matrix base = out.accumulate ? out : matrix_block(m->base, row, rows, col, cols);
    // Whole rows of operands are laid out as the tile reads them already.
    const bool in_place = !m->a_transposed && m->a.type == OPERAND && m->a.stride == plan->depth &&
                          plan->depth <= plan->chunk && plan->depth % 32 == 0;
    if (in_place) a = matrix_at(m->a, row, 0), pitch = plan->depth / DEPTH;

    for (int64_t k = 0; k < plan->depth; k += plan->chunk, base = partial) {
        int64_t depth = min64(plan->chunk, plan->depth - k), stride = panel_words(plan->depth);
        bool final = k + depth == plan->depth;
        if (m->a_transposed)
            pack_columns(a, STRIP, STRIP * pitch, matrix_block(m->a, k, depth, row, rows));
        else if (!in_place)
            pack_rows(a, pitch, matrix_block(m->a, row, rows, k, depth));
        Product p = {.scale = m->scale ? m->scale : 1,
                     .a_row = m->a_transposed ? 1 : pitch,
                     .a_step = m->a_transposed ? STRIP : 1,
                     .b_step = TILE_COLS,
                     .steps = words_for(depth),
                     .ahead_step = ceil_div(4 * TILE_COLS, ceil_div(rows, TILE_ROWS))};
        const word *first = plan->b + col / TILE_COLS * stride + k / DEPTH * TILE_COLS;
        for (int64_t c = 0; c < cols; c += TILE_COLS) {
            int64_t width = min64(TILE_COLS, cols - c), strip = m->a_transposed ? STRIP : rows;
            p.b = first + c / TILE_COLS * stride;
            p.ahead = (const char *)(c + width < cols ? p.b + stride : first + p.steps * TILE_COLS);
            p.bias = m->bias && k == 0 ? m->bias + col + c : NULL;
            for (int64_t r = 0; r < rows; r += strip) {
                p.a = a + r * pitch;
                p.out = matrix_block(final ? out : partial, r, min64(strip, rows - r), c, width);
                p.base = matrix_block(base, r, p.out.rows, c, width);
                product(&p);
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
    const int64_t pitch = round_up(words_for(depth), LANES);
    word *a = team_scratch(team, 4 * m->out.rows * pitch);
    pack_rows(a, pitch, m->a);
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
                                  .b = b + panel * panel_words(depth),
                                  .b_step = TILE_COLS,
                                  .steps = words_for(depth)});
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
        pack(team, m->b_transposed ? (Packed){.transposed = b} : (Packed){.plain = b}, m->b);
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
