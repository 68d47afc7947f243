// The only code that calls MPI. It is built apart, as phasor-mpi.so, and loaded only under a launcher.
#include "base/ranks.h"

#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_ITEMS = 1 << 30, MOST_REQUESTS = 256 }; // in one call; under way at once
#define PATIENCE 3.0                                // seconds

// Exchanges and the end each have their own order of calls.
static MPI_Comm exchanges, ending;
static MPI_Request requests[MOST_REQUESTS];
static MPI_Status statuses[MOST_REQUESTS]; // unread; gcc takes MPICH's MPI_STATUSES_IGNORE for an empty array
static int me, all, under_way;
static bool met;

static void join(Ranks *r, int first_core) {
    MPI_Comm machine, cores;
    // Two ranks that spin on one busy core would pass a message only once in each time slice.
    setenv("OMPI_MCA_mpi_yield_when_idle", "1", false);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &(int){0});
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &all);
    MPI_Comm_dup(MPI_COMM_WORLD, &exchanges);
    MPI_Comm_dup(MPI_COMM_WORLD, &ending);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, me, MPI_INFO_NULL, &machine);
    MPI_Comm_split(machine, first_core, me, &cores);
    MPI_Comm_rank(machine, &r->local);
    MPI_Comm_size(machine, &r->on_machine);
    MPI_Comm_size(cores, &r->on_cores);
    MPI_Comm_free(&cores);
    MPI_Comm_free(&machine);
    r->rank = me;
    r->count = all;
}

static void combine(double *values, int count, Combination combination) {
    (combination == COMBINE_RUNNING_SUM ? MPI_Scan : MPI_Allreduce)(
        MPI_IN_PLACE, values, count, MPI_DOUBLE, combination == COMBINE_MAX ? MPI_MAX : MPI_SUM,
        MPI_COMM_WORLD);
}

static void broadcast(void *bytes, int size, int from) {
    MPI_Bcast(bytes, size, MPI_BYTE, from, MPI_COMM_WORLD);
}

static void nudge(void) {
    int done;
    if (under_way) MPI_Testall(under_way, requests, &done, statuses);
}

static void settle(void) {
    // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it does not follow requests between functions
    MPI_Waitall(under_way, requests, statuses);
    under_way = 0;
}

static void exchange(const Share *list, int64_t count, Direction direction) {
    for (const Share *s = list; s < list + count; s++)
        for (int64_t at = 0; at < s->count; at += MOST_ITEMS) {
            if (under_way == MOST_REQUESTS) settle();
            float *data = s->data + at;
            int size = (int)min64(MOST_ITEMS, s->count - at);
            if (direction == FROM_OWNER)
                MPI_Ibcast(data, size, MPI_FLOAT, s->owner, exchanges, requests + under_way++);
            else
                MPI_Ireduce(s->owner == me ? MPI_IN_PLACE : data, s->owner == me ? data : NULL, size,
                            MPI_FLOAT, MPI_SUM, s->owner, exchanges, requests + under_way++);
        }
}

static void send(const void *bytes, int64_t size, int to) {
    for (int64_t at = 0; at < size; at += MOST_ITEMS)
        MPI_Send((const char *)bytes + at, (int)min64(MOST_ITEMS, size - at), MPI_BYTE, to, 0,
                 MPI_COMM_WORLD);
}

static void receive(void *bytes, int64_t size, int from) {
    for (int64_t at = 0; at < size; at += MOST_ITEMS)
        MPI_Recv((char *)bytes + at, (int)min64(MOST_ITEMS, size - at), MPI_BYTE, from, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

static int64_t pending(int *from) {
    MPI_Status status;
    int found, size;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, &status);
    if (!found) return -1;
    MPI_Get_count(&status, MPI_BYTE, &size);
    *from = status.MPI_SOURCE;
    return size;
}

// Rank 0 has the least patience, so that a fault which many ranks meet is reported once.
static int meet_at_end(bool failed) {
    static int first;
    static MPI_Request request;
    first = failed ? me : all;
    MPI_Iallreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, ending, &request);
    for (double deadline = MPI_Wtime() + (me ? 2 : 1) * PATIENCE; !failed || MPI_Wtime() < deadline;) {
        int done;
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        if ((met = done)) return first;
        usleep(1000);
    }
    return me;
}

static void leave(int status) {
    if (met)
        MPI_Finalize();
    else
        MPI_Abort(MPI_COMM_WORLD, status);
}

const Mpi phasor_mpi = {join, combine, broadcast, exchange,    nudge, settle,
                        send, receive, pending,   meet_at_end, leave};
