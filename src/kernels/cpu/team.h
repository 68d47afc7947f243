// A team of threads inside a parallel region: barriers, shares of work, and scratch memory.
#pragma once

#include "base/arena.h"
#include "kernels/kernels.h"

#include <stdatomic.h>

typedef struct {
    Arena arena;
    void *data;
    int64_t bytes;
} Scratch;

// One a thread; a team's members are adjacent.
struct Team {
    _Alignas(64) int rank, size;
    Scratch own, common;             // the leader holds the team's common scratch
    void *offer;                     // what this member shows the others
    _Alignas(64) atomic_long ticket; // the leader's counters serve the team
    _Alignas(64) atomic_int arrived;
    atomic_int generation;
};

void team_barrier(Team *team);

// Hands out 0..count-1 to whichever member asks next, then waits for the others and returns -1.
int64_t team_next(Team *team, int64_t count);
#define TEAM_FOR(task, team, count) for (int64_t task; ((task) = team_next(team, count)) >= 0;)

// Gives each member the same run of rows in every kernel, so that they stay in its cache; then waits.
#define TEAM_ROWS(row, team, count)                                                                          \
    for (int64_t row = (count) * (team)->rank / (team)->size,                                                \
                 end_ = (count) * ((team)->rank + 1) / (team)->size;                                         \
         (row) < end_ || (team_barrier(team), false); (row)++)

// Memory that lasts for one kernel. It only ever grows, so that steps after the first allocate nothing.
void *team_scratch(Team *team, int64_t bytes);
void *team_common_scratch(Team *team, int64_t bytes); // one block for all members

// Shows the others a pointer and waits for theirs. A barrier must follow before what it points to changes.
void team_offer(Team *team, void *pointer);
static inline void *team_offered(const Team *team, int rank) { return team[rank - team->rank].offer; }

// Over all members, in the order of their ranks.
double team_sum(Team *team, double value);
double team_max(Team *team, double value);
