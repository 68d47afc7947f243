// Loads and stores of aligned words of global memory. They are PTX because, around a branch, the compiler
// splits a plain vector's store into single words, and waits for one plain load before it starts the next.
#pragma once

template <int WORDS> struct alignas(4 * WORDS) Words { uint32_t at[WORDS]; };

#ifdef __CUDACC__

// Four words if `wide`, and else two; none unless `present`.
DEVICE void load_words(uint32_t w[4], const void *from, bool wide, bool present) {
    asm volatile("{ .reg .pred wide, absent; setp.ne.b32 wide, %5, 0; setp.eq.b32 absent, %6, 0;\n"
                 "@absent bra done;\n"
                 "@wide ld.global.v4.b32 {%0,%1,%2,%3}, [%4];\n"
                 "@!wide ld.global.v2.b32 {%0,%1}, [%4];\n"
                 "done: }"
                 : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])
                 : "l"(from), "r"((int)wide), "r"((int)present)
                 : "memory");
}

DEVICE void store_words(void *to, const uint32_t *w, bool wide) {
    if (wide)
        asm volatile("st.global.v4.b32 [%0], {%1,%2,%3,%4};" ::"l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]),
                     "r"(w[3])
                     : "memory");
    else
        asm volatile("st.global.v2.b32 [%0], {%1,%2};" ::"l"(to), "r"(w[0]), "r"(w[1]) : "memory");
}

#else

DEVICE void load_words(uint32_t w[4], const void *from, bool wide, bool present) {
    for (int i = 0; present && i < (wide ? 4 : 2); i++)
        w[i] = wide ? ((const Words<4> *)from)->at[i] : ((const Words<2> *)from)->at[i];
}

DEVICE void store_words(void *to, const uint32_t *w, bool wide) {
    for (int i = 0; i < (wide ? 4 : 2); i++)
        (wide ? ((Words<4> *)to)->at[i] : ((Words<2> *)to)->at[i]) = w[i];
}

#endif
