// Returned errors. A function that can fail for an outside cause takes an Error last and returns false or
// NULL.
#pragma once

#include "base/common.h"

typedef struct {
    bool usage;         // the command line is at fault, not a file or the machine
    char message[1024]; // one line: the cause, then the remedy
} Error;

void error_set(Error *error, bool usage, const char *format, ...) PRINTF_LIKE(3, 4);

// Both are false, for `return FAIL(error, ...)`.
#define FAIL(error, ...) (error_set(error, false, __VA_ARGS__), false)
#define FAIL_USAGE(error, ...) (error_set(error, true, __VA_ARGS__), false)

// For what no caller could handle: memory that runs out, a device that fails. The program's handler ends the
// process.
extern void (*on_fatal)(const char *message);
void error_fatal(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((noreturn));

// Puts "where: " before the message.
void error_locate(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);
#define FAIL_AT(error, ...) (error_locate(error, __VA_ARGS__), false)
