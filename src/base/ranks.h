// The processes that mpirun or srun has started together, and how they agree. A process that runs alone is
// rank 0 of 1: it never loads MPI, and these functions return at once.
//
// Every rank must make the same calls in the same order, from its main thread.
#pragma once

#include "base/error.h"

// Floats that every rank has a copy of, and that one rank looks after.
typedef struct {
    float *data;
    int64_t count;
    int owner;
} Share;

typedef enum {
    TO_OWNER,   // the owner's copy becomes the sum of all
    FROM_OWNER, // all copies become the owner's
} Direction;

typedef enum { COMBINE_SUM, COMBINE_MAX, COMBINE_RUNNING_SUM } Combination;

typedef struct Mpi Mpi;

typedef struct {
    int rank, count;
    int local, on_machine; // the same, among those on this machine
    int on_cores;          // how many are bound to this one's cores
    const Mpi *mpi;        // NULL without a launcher
} Ranks;

extern Ranks ranks;

// What mpi/module.c offers. An error of MPI's own ends the job.
struct Mpi {
    void (*join)(Ranks *, int first_core);
    void (*combine)(double *values, int count, Combination);
    void (*broadcast)(void *bytes, int size, int from);

    // An exchange goes on only during calls to MPI, such as `nudge`, and is over after `settle`.
    void (*exchange)(const Share *list, int64_t count, Direction);
    void (*nudge)(void);
    void (*settle)(void);

    // Between two ranks. `pending` gives the size and the sender of a message that has come, or -1.
    void (*send)(const void *bytes, int64_t size, int to);
    void (*receive)(void *bytes, int64_t size, int from);
    int64_t (*pending)(int *from);

    // Waits for all to end, and returns the first that failed, or their count. One that has failed waits only
    // for some seconds, since the others may never know, and then returns itself.
    int (*meet_at_end)(bool failed);
    void (*leave)(int status); // unless all have met, ends the whole job with that status
};

// Joins the other ranks, if there is a launcher. The programs that this one starts will run alone.
bool ranks_join(Error *error);

void ranks_combine(double *values, int count, Combination combination); // in place
double ranks_sum(double value);
double ranks_max(double value);

// Returns whether any rank has failed. If so, all get the error of the first.
bool ranks_share_failure(bool failed, Error *error);

static inline bool ranks_succeed(bool ok, Error *error) { return !ranks_share_failure(!ok, error) && ok; }

bool ranks_agree(uint64_t value); // whether all have the same

// A rank's first item, when they are dealt out in equal runs.
static inline int64_t ranks_first(int64_t items, int rank) { return items * rank / ranks.count; }
