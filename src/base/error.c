// Formats error messages.
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void error_set(Error *error, bool usage, const char *format, ...) {
    enum { ROOM = sizeof error->message, END = ROOM / 3 };
    char *whole;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(error->message, ROOM, format, arguments);
    va_end(arguments);
    // One that quotes too much loses its middle, so that the file and the remedy both stay.
    va_start(arguments, format);
    if (length >= ROOM && vasprintf(&whole, format, arguments) == length) {
        memcpy(mempcpy(error->message + ROOM - END - 4, "...", 3), whole + length - END, END + 1);
        free(whole);
    }
    va_end(arguments);
    error->usage = usage;
    // Messages quote users' text, which must not add lines or steer the terminal.
    for (char *c = error->message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f) *c = '?';
}

void error_locate(Error *error, const char *format, ...) {
    Error cause = *error;
    char where[sizeof cause.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(where, sizeof where, format, arguments);
    va_end(arguments);
    error_set(error, cause.usage, "%s: %s", where, cause.message);
}

void (*on_fatal)(const char *message);

void error_fatal(const char *format, ...) {
    Error error;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    if (on_fatal)
        on_fatal(error.message);
    else
        fprintf(stderr, "%s\n", error.message);
    abort();
}
