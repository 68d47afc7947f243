// What happens when memory runs out: the process ends with one line (error_fatal).
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

void out_of_memory(void) __attribute__((noreturn));
void *malloc_or_end(size_t size); // for libraries that take an allocator

// Makes Jansson and `new` end that way too. Jansson would leave the member out, and `new` would throw into C.
void guard_allocations(void);

#ifdef __cplusplus
}
#endif
