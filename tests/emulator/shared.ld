/* Gathers the kernels' __shared__ variables, which intrinsics.h tags, so that they can be poisoned. */
SECTIONS {
    .shared (NOLOAD) : {
        static_shared_begin = .;
        *(.bss.*B6shared*)
        static_shared_end = .;
    }
}
INSERT BEFORE .bss;
