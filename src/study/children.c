// Starts commands as there is room for them, and keeps what they answer.
#include "study/children.h"

#include "base/files.h"
#include "base/machine.h"
#include "base/ranks.h"
#include "study/processes.h"
#include "train/log_file.h"

#include <libgen.h>
#include <math.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char *file_of(const Child *child, Arena *arena, const char *ending) {
    return arena_format(arena, "%s.%s", child->stem, ending);
}

void child_recall(Child *child, Arena *arena) {
    Error absent;
    child->result = json_read_object(arena, file_of(child, arena, "json"), &absent);
    child->fault = json_string_value(json_member(child->result, "diverged"));
    child->state = child->fault ? CHILD_DIVERGED : child->result ? CHILD_DONE : CHILD_WAITING;
    if (child->fault) child->result = NULL;
}

static bool start(const Child *child, int64_t number, int rank, Error *error) {
    SCOPED_ARENA(scratch);
    Strings words = child->resumption.count ? child->resumption : child->words;
    Order order = {number, rank, .log = file_of(child, &scratch, "log")};
    EACH (word, words) PUSH(&scratch, order.words, *word);
    PUSH(&scratch, order.words, "--json");
    if (!folder_create(dirname(file_of(child, &scratch, "log")), error) ||
        !log_open(&scratch, order.log, 0, error))
        return false;
    process_start(&order);
    return true;
}

static bool note_in_log(const Child *child, int status, Error *error) {
    SCOPED_ARENA(scratch);
    const char *line = arena_format(&scratch, "\nended with status %d\n", WEXITSTATUS(status));
    LogFile *log = log_open(&scratch, file_of(child, &scratch, "log"), INT64_MAX, error);
    if (log) log_append(log, line, (int64_t)strlen(line));
    return log && log_sync(log, error);
}

// Divergence would only repeat, so it is kept like a result. Other failures are tried again next time.
static bool finish(Child *child, Arena *arena, int status, Error *error) {
    SCOPED_ARENA(scratch);
    Bytes log;
    if (!file_map(&log, &scratch, file_of(child, &scratch, "log"), error)) return false;
    const uint8_t *end = log.data + max64(0, log.size - 1);
    const uint8_t *newline = memrchr(log.data, '\n', end - log.data),
                  *last = newline ? newline + 1 : log.data;
    const char *line = arena_format(arena, "%.*s", (int)(end - last), last),
               *path = file_of(child, arena, "json");
    if (status == 0 && (child->result = json_keep(arena, json_loads(line, 0, NULL)))) {
        child->state = CHILD_DONE;
        return file_write(path, last, end - last + 1, error);
    }
    child->usage = WIFEXITED(status) && WEXITSTATUS(status) == 2;
    bool complained = strncmp(line, "phasor: ", 8) == 0;
    child->fault = complained ? line + 8 : arena_format(arena, "ended early; see %s.log", child->stem);
    if (WIFSIGNALED(status))
        child->fault = arena_format(arena, "ended by a signal (%s)", strsignal(WTERMSIG(status)));
    // A full disk keeps the child's own complaint out of its log.
    if (!WIFSIGNALED(status) && !complained && !note_in_log(child, status, error)) return false;
    child->state = strstr(child->fault, " not finite") ? CHILD_DIVERGED : CHILD_FAILED;
    return child->state == CHILD_FAILED ||
           json_write(path, json_keep(arena, json_pack("{ss}", "diverged", child->fault)), error);
}

// What a rank's children take.
typedef struct {
    int64_t children, threads;
    double bytes;
} Load;

static void add_load(Load *load, const Child *child, int64_t count) {
    load->children += count;
    load->threads += count * child->threads;
    load->bytes += (double)count * child->bytes;
}

// The least busy rank, or -1 if even that has no room. All ranks are taken to be like this one.
static int find_room(const Pool *pool, const Load *loads, const Child *child) {
    const Load *least = loads;
    for (const Load *load = loads; load < loads + ranks.count; load++)
        if (load->threads < least->threads) least = load;
    bool fits = least->children < MOST_PROCESSES && least->threads + child->threads <= pool->threads &&
                least->bytes + child->bytes <= 0.8 * (double)usable_memory();
    return fits || !least->children ? (int)(least - loads) : -1;
}

typedef struct {
    Child *child;
    int rank;
    double started; // 0 unless it is running
} Queued;

bool pool_run(const Pool *pool, Children children, Error *error) {
    SCOPED_ARENA(scratch);
    LIST(Queued) queue = {0};
    Load *loads = NEW(&scratch, Load, ranks.count);
    double total = 0, finished = 0;
    for (int64_t i = 0; i < children.count; i++) {
        bool queued = false; // arms may share a child
        for (int64_t j = 0; j < queue.count; j++) queued |= queue.items[j].child == children.items[i];
        if (queued || children.items[i]->state != CHILD_WAITING) continue;
        PUSH(&scratch, queue, (Queued){.child = children.items[i]});
        total += children.items[i]->seconds;
    }
    bool ok = true;
    for (int64_t next = 0, done = 0;;) {
        bool ending = !ok || *pool->stop;
        Queued *entry = !ending && next < queue.count ? queue.items + next : NULL;
        if (!entry && done == next) return ok;
        if (entry && (entry->rank = find_room(pool, loads, entry->child)) >= 0) {
            if (!(ok = start(entry->child, next, entry->rank, error))) continue;
            entry->started = seconds_now();
            add_load(loads + entry->rank, entry->child, 1);
            next++;
            continue;
        }
        if (ending) processes_stop();
        int status;
        int64_t number = process_ended(&status);
        Child *ended = number >= 0 && number < next ? queue.items[number].child : NULL;
        if (ended) {
            queue.items[number].started = 0;
            add_load(loads + queue.items[number].rank, ended, -1);
            done++;
            finished += ended->seconds;
            if (ok && (status == 0 || !*pool->stop)) ok = finish(ended, pool->arena, status, error);
        }
        double under_way = 0;
        for (entry = queue.items; entry < queue.items + next; entry++)
            if (entry->started) under_way += fmin(entry->child->seconds, seconds_now() - entry->started);
        if (pool->report)
            pool->report(pool->context, ended,
                         total ? (finished + under_way) / total : (double)done / (double)queue.count, done,
                         queue.count);
        if (!ended) usleep(5000);
    }
}
