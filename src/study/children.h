// Commands of this same program, run side by side as child processes on all ranks. A result is kept as a
// file, so that no command runs twice.
#pragma once

#include "base/json.h"

#include <signal.h>

typedef enum { CHILD_WAITING, CHILD_DONE, CHILD_DIVERGED, CHILD_FAILED } ChildState;

typedef struct {
    const char *label;
    Strings words;      // after the program's name
    Strings resumption; // if not empty, these words run instead
    const char *stem;   // of its files, STEM.log and STEM.json
    int64_t threads;
    double bytes, seconds; // expected

    ChildState state;
    json_t *result;    // the last line of its output
    const char *fault; // or its complaint
    bool usage;        // which was about its command line
} Child;

typedef LIST(Child *) Children;

typedef struct {
    Arena *arena;
    int64_t threads; // for all of them together, on each rank
    const volatile sig_atomic_t *stop;
    // Called often, and with `ended` as each child ends. May be NULL.
    void (*report)(void *context, const Child *ended, double share_done, int64_t done, int64_t count);
    void *context;
} Pool;

// Takes its state from an earlier run's file, if there is one.
void child_recall(Child *child, Arena *arena);

// Runs those that are waiting. A child's own failure is left in its state. Once `stop` is set, the children
// are asked to end, and stay waiting.
bool pool_run(const Pool *pool, Children children, Error *error);
