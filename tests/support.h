// What every test program includes: cmocka, scratch files, and assertions on errors.
#pragma once

#include "base/files.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

// Lets the static analyser know that a failed assertion does not return.
#define require(condition, ...)                                                                              \
    do {                                                                                                     \
        if (!(condition)) {                                                                                  \
            fail_msg(__VA_ARGS__);                                                                           \
            abort();                                                                                         \
        }                                                                                                    \
    } while (0)

// Both expect a variable `Error error` in scope.
#define assert_ok(call) require(call, "%s: %s", #call, error.message)
#define assert_fails(call, words)                                                                            \
    do {                                                                                                     \
        require(!(call), "%s succeeded", #call);                                                             \
        assert_contains(error.message, words);                                                               \
    } while (0)

#define assert_contains(text, words) require(strstr(text, words), "\"%s\" is not in \"%s\"", words, text)

// A new empty folder, removed with the arena.
const char *scratch_folder(Arena *arena);

// Writes FOLDER/NAME, creating folders on the way, and returns its path.
const char *scratch_file(Arena *arena, const char *folder, const char *name, const void *data, int64_t size);
const char *scratch_text(Arena *arena, const char *folder, const char *name, const char *text);
