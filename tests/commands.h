// For a test program that runs commands in one scratch folder, which lasts as long as its arena.
#pragma once

#include "support.h"

#include <glob.h>

static Arena arena;

#define OK(...) phasor_ok(&arena, __VA_ARGS__)
#define JSON(...) outcome_json(&arena, OK(__VA_ARGS__))
#define READ(path) file_text(&arena, path)

static inline int tear_down(UNUSED void **state) {
    arena_free(&arena);
    return 0;
}

static inline Strings matches(const char *pattern) {
    glob_t found = {0};
    Strings paths = {0};
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        PUSH(&arena, paths, arena_format(&arena, "%s", found.gl_pathv[i]));
    globfree(&found);
    return paths;
}

static inline const char *only_match(const char *pattern) {
    Strings paths = matches(pattern);
    require(paths.count == 1, "%s matches %d files", pattern, (int)paths.count);
    return paths.items[0];
}

// Lines such as "9 times 2 is 18."
static inline const char *times_table(int lines) {
    const char *text = "";
    for (int i = 0; i < lines; i++)
        text = arena_format(&arena, "%s%d times %d is %d.\n", text, i, i % 7, i * (i % 7));
    return text;
}

static inline int64_t occurrences(const char *text, const char *words) {
    int64_t count = 0;
    for (; (text = strstr(text, words)); text++) count++;
    return count;
}
