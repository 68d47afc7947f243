// What every test program includes: cmocka, assertions, scratch files, and a way to run the program.
#pragma once

#include "base/files.h"
#include "base/json.h"
#include "nn/batch.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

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

#define assert_near(value, expected, tolerance)                                                              \
    require(fabs((double)(value) - (expected)) <= (tolerance), "%s is %g, not %g", #value, (double)(value),  \
            (double)(expected))

// A new empty folder, removed with the arena.
const char *scratch_folder(Arena *arena);

// Moves into one, from where the program can still be run, by default on one thread.
void enter_scratch_folder(Arena *arena);

// Writes FOLDER/NAME, creating folders on the way, and returns its path.
const char *scratch_file(Arena *arena, const char *folder, const char *name, const void *data, int64_t size);
const char *scratch_text(Arena *arena, const char *folder, const char *name, const char *text);

const char *file_text(Arena *arena, const char *path);
bool files_equal(const char *path, const char *other);

// How a run of the program ended. Death by a signal is 128 plus its number.
typedef struct {
    int status;
    const char *command, *out, *err;
} Outcome;

// These run the program that the environment variable PHASOR names, or build/phasor. The arguments are
// formatted and then read by sh, so they may quote and redirect; stdin is otherwise empty.
Outcome phasor(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
Outcome phasor_ok(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3); // requires status 0

// Starts it in the background, to be signalled and then waited for.
typedef struct {
    pid_t id;
    const char *command, *out_path, *err_path;
} Process;

Process phasor_start(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
Outcome phasor_wait(Arena *arena, Process process);

// Requires that status, an empty stdout, and one line on stderr that holds the words.
void assert_refused(Outcome outcome, int status, const char *words);
void assert_stopped(Outcome outcome, int status, const char *words); // likewise, after any notes on the data

// The object on the last line of stdout, and a number that it must hold.
json_t *outcome_json(Arena *arena, Outcome outcome);
double number_at(const json_t *object, const char *key);

Batch *batch_alone(Arena *arena, Capacity capacity); // for no graph
