// Hopper's wgmma, a warp's 16 rows at a time. It sums in the order of mma_16x8x16, so both give the same
// bits.
#include "internal.h"

namespace {

struct Started {
    GroupProduct product;
    float (*c[warpSize])[4];
    float a[16][16];
    bool committed;
};

std::vector<Started> started[(int)MOST_THREADS / warpSize]; // blocks run one at a time

int warp_number() { return (int)threadIdx.x / warpSize; }

// Element (mn, k) of a described matrix, by the canonical layouts of the PTX ISA.
UNCHECKED float element(uint64_t descriptor, bool transposed, int mn, int k) {
    const auto field = [&](int bit) { return (int)(descriptor >> bit & 0x3fff) * 16; };
    const int bytes = 256 >> (descriptor >> 62), across = bytes / 2; // of a swizzled row
    const int leading = field(16), stride = field(32);
    int at = field(0) + (transposed ? mn % across * 2 + mn / across * leading + k % 8 * bytes + k / 8 * stride
                                    : mn % 8 * bytes + mn / 8 * stride + k * 2);
    at ^= at >> 3 & (bytes - 16);
    const uint32_t bits = (uint32_t) * (uint16_t *)(dynamic_shared + (at - shared_address(dynamic_shared)))
                          << 16;
    return __builtin_bit_cast(float, bits);
}

void start(void *const records[]) {
    Started s = {*(GroupProduct *)records[0]};
    for (int lane = 0; lane < warpSize; lane++) {
        const GroupProduct *own = (GroupProduct *)records[lane];
        EMULATOR_CHECK(own && own->a == s.product.a && own->b == s.product.b, "wgmma differs in lane %d",
                       lane);
        EMULATOR_CHECK(own->b >> 62 && (own->a_registers || own->a >> 62),
                       "wgmma without a swizzle is not emulated");
        s.c[lane] = own->c;
        for (int i = 0; own->a_registers && i < 4; i++) {
            float *pair = &s.a[lane / 4 + i % 2 * 8][lane % 4 * 2 + i / 2 * 8];
            pair[0] = __uint_as_float(own->a_registers[i] << 16);
            pair[1] = __uint_as_float(own->a_registers[i] & 0xffff0000);
        }
    }
    started[warp_number()].push_back(s);
}

UNCHECKED void multiply(Started &s) {
    const GroupProduct &p = s.product;
    const float factor = fault_factor();
    float b[16][64] = {}, c[16][64] = {};
    for (int k = 0; k < 16; k++) {
        for (int m = 0; m < 16 && !p.a_registers; m++)
            s.a[m][k] = element(p.a, false, warp_number() % 4 * 16 + m, k);
        for (int n = 0; n < p.columns; n++) b[k][n] = element(p.b, p.a_registers, n, k);
        for (int m = 0; m < 16; m++)
            for (int n = 0; n < 64; n++) c[m][n] += s.a[m][k] * b[k][n];
    }
    for (int lane = 0; lane < warpSize; lane++)
        for (int j = 0; j < p.columns / 8; j++)
            for (int i = 0; i < 4; i++) {
                float &sum = s.c[lane][j][i];
                sum = (p.add ? sum : 0) + factor * c[lane / 4 + i / 2 * 8][8 * j + lane % 4 * 2 + i % 2];
            }
}

} // namespace

bool emulator_has_group_products() { return emulator()->major == 9; }

void emulator_start_product(GroupProduct product, Site site) { emulator_meet(~0u, start, &product, site); }

void commit_products(Site site) {
    Combine *commit = [](void *const[]) {
        for (Started &s : started[warp_number()]) s.committed = true;
    };
    emulator_meet(~0u, commit, &site, site);
}

void await_products(Site site) {
    Combine *finish = [](void *const[]) {
        for (Started &s : started[warp_number()]) {
            EMULATOR_CHECK(s.committed, "a wait for a wgmma that was not committed");
            multiply(s);
        }
        started[warp_number()].clear();
    };
    emulator_meet(~0u, finish, &site, site);
}
