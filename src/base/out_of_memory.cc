// One end for every allocation that fails, in our own code, in Jansson and in C++ libraries.
#include "base/out_of_memory.h"

extern "C" {
#include "base/error.h"
}

#include <cstdlib>
#include <jansson.h>
#include <new>

void out_of_memory(void) {
    error_fatal("out of memory; close other programs, or choose a smaller model or length");
}

void *malloc_or_end(size_t size) {
    void *block = malloc(size);
    if (!block) out_of_memory();
    return block;
}

void guard_allocations(void) {
    json_set_alloc_funcs(malloc_or_end, free);
    std::set_new_handler(out_of_memory);
}
