// Team synchronisation. OpenMP's own barrier spans the whole region, and teams are parts of it.
#include "kernels/cpu/team.h"

#include <math.h>
#include <sched.h>

enum { SPINS_BEFORE_YIELD = 4000 };

void team_barrier(Team *team) {
    if (team->size == 1) return;
    Team *leader = team - team->rank;
    int generation = atomic_load(&leader->generation);
    if (atomic_fetch_add(&leader->arrived, 1) == team->size - 1) {
        atomic_store_explicit(&leader->arrived, 0, memory_order_relaxed);
        atomic_store_explicit(&leader->ticket, 0, memory_order_relaxed);
        atomic_fetch_add(&leader->generation, 1);
    }
    for (int64_t spins = 0; atomic_load(&leader->generation) == generation; spins++)
        if (spins > SPINS_BEFORE_YIELD) sched_yield();
}

int64_t team_next(Team *team, int64_t count) {
    int64_t task = atomic_fetch_add(&team[-team->rank].ticket, 1);
    if (task < count) return task;
    if (team->size == 1) atomic_store_explicit(&team->ticket, 0, memory_order_relaxed);
    team_barrier(team);
    return -1;
}

static void *reserve(Scratch *scratch, int64_t bytes) {
    if (bytes > scratch->bytes) {
        arena_free(&scratch->arena);
        scratch->bytes = bytes + bytes / 2;
        scratch->data = arena_alloc(&scratch->arena, scratch->bytes, 1);
    }
    return scratch->data;
}

void *team_scratch(Team *team, int64_t bytes) { return reserve(&team->own, bytes); }

void *team_common_scratch(Team *team, int64_t bytes) {
    if (team->rank == 0) reserve(&team->common, bytes);
    team_barrier(team);
    return team[-team->rank].common.data;
}

void team_offer(Team *team, void *pointer) {
    team->offer = pointer;
    team_barrier(team);
}

static double fold(Team *team, double value, bool maximum) {
    team_offer(team, &value);
    double result = *(double *)team_offered(team, 0);
    for (int rank = 1; rank < team->size; rank++) {
        double next = *(double *)team_offered(team, rank);
        result = maximum ? fmax(result, next) : result + next;
    }
    team_barrier(team);
    team->offer = NULL;
    return result;
}

double team_sum(Team *team, double value) { return fold(team, value, false); }
double team_max(Team *team, double value) { return fold(team, value, true); }
