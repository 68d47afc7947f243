// What the lanes of a warp do together: shuffles, votes and the matrix instructions.
#include "internal.h"

namespace {

void check_whole_warp(void *const records[]) {
    for (int lane = 0; lane < warpSize; lane++)
        EMULATOR_CHECK(records[lane], "a matrix instruction without lane %d", lane);
}

struct MatrixLoad {
    uint32_t *out;
    const uint16_t *row;
};

// Lane l gets elements (l / 4, 2 (l % 4)) and (l / 4, 2 (l % 4) + 1) of each matrix, or of its transpose.
template <bool TRANSPOSED> void combine_loads(void *const records[]) {
    check_whole_warp(records);
    uint16_t rows[4][8][8];
    for (int lane = 0; lane < warpSize; lane++) {
        check_shared(((MatrixLoad *)records[lane])->row, "ldmatrix");
        memcpy(rows[lane / 8][lane % 8], ((MatrixLoad *)records[lane])->row, 16);
    }
    for (int lane = 0; lane < warpSize; lane++)
        for (int m = 0, r = lane / 4, c = lane % 4 * 2; m < 4; m++)
            ((MatrixLoad *)records[lane])->out[m] = TRANSPOSED
                                                        ? rows[m][c][r] | (uint32_t)rows[m][c + 1][r] << 16
                                                        : rows[m][r][c] | (uint32_t)rows[m][r][c + 1] << 16;
}

struct Fragments {
    float c[4];
    uint32_t a[4], b[2];
};

// With g = lane / 4 and t = 2 (lane % 4), a lane's registers hold the pairs that start at
// a: (g, t), (g + 8, t), (g, t + 8), (g + 8, t + 8); b: (t, g), (t + 8, g), downwards; c: (g, t), (g + 8, t).
UNCHECKED void combine_fragments(void *const records[]) {
    check_whole_warp(records);
    const float factor = fault_factor();
    float a[16][16], b[16][8], c[16][8] = {};
    for (int lane = 0; lane < warpSize; lane++) {
        const Fragments &f = *(Fragments *)records[lane];
        const int g = lane / 4, t = lane % 4 * 2;
        for (int i = 0; i < 4; i++) {
            const uint32_t pair[] = {f.a[i] << 16, f.a[i] & 0xffff0000};
            __builtin_memcpy(&a[g + i % 2 * 8][t + i / 2 * 8], pair, 8);
            const uint32_t bits = f.b[i / 2] >> i % 2 * 16 << 16;
            __builtin_memcpy(&b[t + i % 2 + i / 2 * 8][g], &bits, 4);
        }
    }
    for (int k = 0; k < 16; k++)
        for (int m = 0; m < 16; m++)
            for (int n = 0; n < 8; n++) c[m][n] += a[m][k] * b[k][n];
    for (int lane = 0; lane < warpSize; lane++)
        for (int i = 0; i < 4; i++)
            ((Fragments *)records[lane])->c[i] += factor * c[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
}

struct Exchange {
    uint64_t value, sought, result;
};

} // namespace

uint64_t emulator_shuffle(unsigned mask, uint64_t value, int lane, Site site) {
    Exchange own = {value, (uint64_t)lane, 0};
    Combine *combine = [](void *const records[]) {
        for (int i = 0; i < warpSize; i++)
            if (Exchange *e = (Exchange *)records[i])
                e->result = records[e->sought] ? ((Exchange *)records[e->sought])->value : ~0ull;
    };
    emulator_meet(mask, combine, &own, site);
    return own.result;
}

unsigned emulator_match(unsigned mask, uint64_t value, uint64_t sought, Site site) {
    Exchange own = {value, sought, 0};
    Combine *combine = [](void *const records[]) {
        const Exchange *last = nullptr;
        for (int i = 0; i < warpSize; i++) {
            Exchange *e = (Exchange *)records[i];
            if (!e) continue;
            if (last && last->sought == e->sought)
                e->result = last->result;
            else
                for (int j = 0; j < warpSize; j++)
                    if (records[j] && ((Exchange *)records[j])->value == e->sought) e->result |= 1u << j;
            last = e;
        }
    };
    emulator_meet(mask, combine, &own, site);
    return own.result;
}

void mma_16x8x16(float c[4], const uint32_t a[4], uint32_t b0, uint32_t b1, Site site) {
    Fragments own = {{c[0], c[1], c[2], c[3]}, {a[0], a[1], a[2], a[3]}, {b0, b1}};
    emulator_meet(~0u, combine_fragments, &own, site);
    memcpy(c, own.c, sizeof own.c);
}

void load_matrices(uint32_t out[4], const void *row, Site site) {
    MatrixLoad own = {out, (const uint16_t *)row};
    emulator_meet(~0u, combine_loads<false>, &own, site);
}

void load_matrices_transposed(uint32_t out[4], const void *row, Site site) {
    MatrixLoad own = {out, (const uint16_t *)row};
    emulator_meet(~0u, combine_loads<true>, &own, site);
}
