// Child processes of this same program, on any rank. Rank 0 gives the orders, and the others carry them out.
#pragma once

#include "base/arena.h"

#include <signal.h>

enum { MOST_PROCESSES = 1024 }; // at once, on a rank

typedef struct {
    int64_t number; // the caller's
    int rank;
    Strings words;   // after the program's name
    const char *log; // takes its output. The folder must exist
} Order;

// Takes hold of the program's file, so that a study keeps one program even if it is rebuilt or upgraded.
void processes_begin(void);

void process_start(const Order *order);

// The number of a process that has ended, with its status as wait gives it; or -1. Does not wait.
int64_t process_ended(int *status);

void processes_stop(void); // asks all to end; a training run saves first

// What the other ranks do until rank 0 dismisses them. Once `stop` is set, rank 0 gets that signal too.
void processes_serve(const volatile sig_atomic_t *stop);
void processes_dismiss(void);
