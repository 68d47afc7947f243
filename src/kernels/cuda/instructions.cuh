// The PTX instructions that kernels use, one function each. The tests' emulator has its own form of this
// file. Fragment layouts are those of the PTX ISA's "Warp Level Matrix Multiply-Accumulate Instructions".
#pragma once

DEVICE char *shared_memory(void) {
    extern __shared__ __align__(1024) char dynamic_shared[];
    return dynamic_shared;
}

DEVICE float fast_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

// Rounds to nearest even.
DEVICE uint32_t to_bf16_pair(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE uint32_t shared_address(const void *pointer) { return (uint32_t)__cvta_generic_to_shared(pointer); }

// c [16, 8] += a [16, 16] b [16, 8], by a whole warp.
DEVICE void mma_16x8x16(float c[4], const uint32_t a[4], uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Four 8 x 8 matrices of bf16 from shared memory. Lane l points to row l % 8 of matrix l / 8.
DEVICE void load_matrices(uint32_t out[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

DEVICE void load_matrices_transposed(uint32_t out[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// Starts a copy of 16 aligned bytes to shared memory; of zeros, unless `present`.
DEVICE void copy_async(void *to, const void *from, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(present ? 16 : 0)
                 : "memory");
}

DEVICE void commit_copies(void) { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until at most PENDING of this thread's committed groups of copies are unfinished.
template <int PENDING> DEVICE void await_copies(void) {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Hopper's products, which four warps make together and do not wait for. They need the target sm_90a. Each
// warp holds 16 rows of c, and of an `a` in registers, in the fragments of mma_16x8x16.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool GROUP_PRODUCTS = true;
#else
constexpr bool GROUP_PRODUCTS = false;
#endif

// Lets the products see what this thread has written to shared memory.
DEVICE void publish_to_products(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Before products that use registers which other instructions have touched.
DEVICE void open_products(void) { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products(void) { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
DEVICE void await_products(void) { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

// Keeps the compiler from moving a register's uses across the instructions above.
DEVICE void pin(float &x) { asm volatile("" : "+f"(x)::"memory"); }
DEVICE void pin(uint32_t &x) { asm volatile("" : "+r"(x)::"memory"); }

#define FRAGMENT(c) "+f"((c)[0]), "+f"((c)[1]), "+f"((c)[2]), "+f"((c)[3])
#define FOUR_FRAGMENTS(c) FRAGMENT((c)[0]), FRAGMENT((c)[1]), FRAGMENT((c)[2]), FRAGMENT((c)[3])
#define FIRST_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define FIRST_32 FIRST_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"

// c [64, 64] = a [64, 16] b [64, 16]^T, plus c if ADD.
template <bool ADD> DEVICE void group_dots(float c[8][4], uint64_t a, uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" FIRST_32
                 "}, %32, %33, %34, 1, 1, 0, 0;"
                 : FOUR_FRAGMENTS(c), FOUR_FRAGMENTS(c + 4)
                 : "l"(a), "l"(b), "n"((int)ADD));
}

// c [64, N] += a [64, 16] b [16, N], for N = 32 or 64.
template <int N> DEVICE void group_mma(float c[][4], const uint32_t a[4], uint64_t b) {
    if constexpr (N == 32)
        asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 {" FIRST_16 "}, "
                     "{%16,%17,%18,%19}, %20, 1, 1, 1, 1;"
                     : FOUR_FRAGMENTS(c)
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
    else
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" FIRST_32 "}, "
                     "{%32,%33,%34,%35}, %36, 1, 1, 1, 1;"
                     : FOUR_FRAGMENTS(c), FOUR_FRAGMENTS(c + 4)
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}
