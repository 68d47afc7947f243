// Arenas: everything allocated from one is freed with it. Start with `Arena arena = {0}`. Not thread-safe.
//
// Allocation never returns NULL. Code that sizes a block from users' input checks it first (memory_check in
// machine.h); if memory runs out all the same, the process ends (out_of_memory.h).
#pragma once

#include "base/common.h"

typedef struct {
    struct Cleanup *last;
} Arena;

// Zeroed and aligned to 64 bytes. Large blocks ask for huge pages and cost nothing until touched.
void *arena_alloc(Arena *arena, int64_t count, int64_t size) __attribute__((returns_nonnull));
#define NEW(arena, type, count) ((type *)arena_alloc(arena, count, sizeof(type)))

char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);

// Calls release(resource) when the arena is freed, latest first.
void arena_defer(Arena *arena, void (*release)(void *), void *resource);
void arena_free(Arena *arena);

// An arena that is freed when its variable goes out of scope.
#define SCOPED_ARENA(name) __attribute__((cleanup(arena_free))) Arena name = {0}

// A growing array: `LIST(int) ids = {0}; PUSH(arena, ids, 7);`. Growth moves the items.
#define LIST(type)                                                                                           \
    struct {                                                                                                 \
        type *items;                                                                                         \
        int64_t count, capacity;                                                                             \
    }
void *list_reserve(Arena *arena, void *items, int64_t count, int64_t *capacity, int64_t more, int64_t size)
    __attribute__((returns_nonnull));
#define RESERVE(arena, list, more)                                                                           \
    ((list).items =                                                                                          \
         list_reserve(arena, (list).items, (list).count, &(list).capacity, more, sizeof *(list).items))
#define PUSH(arena, list, ...) (RESERVE(arena, list, 1), (list).items[(list).count++] = (__VA_ARGS__))

// Points `item` at each of a LIST's items in turn.
#define EACH(item, list)                                                                                     \
    for (__typeof__ (&*(list).items)(item) = (list).items; (item) - (list).items < (list).count; (item)++)

typedef LIST(const char *) Strings;
