// Arenas as a list of clean-ups, one a block, so that sanitizers see each block's bounds.
#include "base/arena.h"

#include "base/out_of_memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

typedef struct Cleanup {
    struct Cleanup *previous;
    void (*release)(void *); // NULL for mapped pages
    void *resource;
    size_t mapped_bytes;
} Cleanup;

void arena_defer(Arena *arena, void (*release)(void *), void *resource) {
    Cleanup *cleanup = malloc(sizeof *cleanup);
    if (!cleanup) out_of_memory();
    *cleanup = (Cleanup){arena->last, release, resource, 0};
    arena->last = cleanup;
}

static void *map_pages(Arena *arena, size_t bytes) {
    bytes += HUGE_PAGE; // room to start on a huge page
    char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) out_of_memory();
    madvise(pages, bytes, MADV_HUGEPAGE);
    arena_defer(arena, NULL, pages);
    arena->last->mapped_bytes = bytes;
    return pages + (-(uintptr_t)pages & (HUGE_PAGE - 1));
}

void *arena_alloc(Arena *arena, int64_t count, int64_t size) {
    int64_t bytes;
    if (count < 0 || __builtin_mul_overflow(count, size, &bytes)) out_of_memory();
    if (bytes >= HUGE_PAGE / 2) return map_pages(arena, bytes);
    void *block;
    if (posix_memalign(&block, 64, max64(bytes, 1))) out_of_memory();
    arena_defer(arena, free, block);
    return memset(block, 0, bytes);
}

char *arena_format(Arena *arena, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) out_of_memory();
    arena_defer(arena, free, text);
    return text;
}

void arena_free(Arena *arena) {
    while (arena->last) {
        Cleanup *cleanup = arena->last;
        arena->last = cleanup->previous;
        if (cleanup->release)
            cleanup->release(cleanup->resource);
        else
            munmap(cleanup->resource, cleanup->mapped_bytes);
        free(cleanup);
    }
}

void *list_reserve(Arena *arena, void *items, int64_t count, int64_t *capacity, int64_t more, int64_t size) {
    if (items && count + more <= *capacity) return items;
    *capacity = max64(2 * *capacity, count + max64(more, 8));
    void *larger = arena_alloc(arena, *capacity, size);
    return items ? memcpy(larger, items, count * size) : larger;
}
