// What happens when memory runs out: the process ends with one line (error_fatal).
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

void out_of_memory(void) __attribute__((noreturn));

// Makes Jansson and `new` end that way too. Jansson would leave the member out, and `new` would throw into C.
void guard_allocations(void);

#ifdef __cplusplus
}
#endif
