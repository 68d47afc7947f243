// Starts and reaps child processes, and carries the orders and the news between ranks.
#include "study/processes.h"

#include "base/machine.h"
#include "base/ranks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    enum { START, STOP, DISMISS, ENDED, SIGNALLED } kind; // the last two go to rank 0
    int status;
    int64_t number;
    char text[]; // to start: the log's path and the words, each ended by a NUL
} Message;

static struct {
    pid_t id; // -1 if it could not be started
    int64_t number;
} running[MOST_PROCESSES];
static int running_count;

static int program = -1;

void processes_begin(void) {
    const char *path = program_path();
    if (program < 0 && (program = open(path, O_PATH | O_CLOEXEC)) < 0)
        error_fatal("cannot open the program itself, %s: %s", path, strerror(errno));
}

// posix_spawn cannot tie a child's life to its parent's. A failure is left in the log, as the child's own is.
static void start_here(const Message *order, int64_t size) {
    SCOPED_ARENA(scratch);
    Strings vector = {0};
    PUSH(&scratch, vector, "phasor");
    for (const char *word = order->text; (word += strlen(word) + 1) < (const char *)order + size;)
        PUSH(&scratch, vector, word);
    PUSH(&scratch, vector, NULL);
    int output = open(order->text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    pid_t parent = getpid(), id = output < 0 ? -1 : fork();
    if (id == 0) {
        signal(SIGTERM, SIG_DFL);
        if (!prctl(PR_SET_PDEATHSIG, SIGTERM) && getppid() == parent && dup2(output, STDOUT_FILENO) >= 0 &&
            dup2(output, STDERR_FILENO) >= 0)
            fexecve(program, (char *const *)vector.items, environ);
        _exit(127);
    }
    if (output >= 0 && id < 0) dprintf(output, "phasor: cannot start a process: %s\n", strerror(errno));
    if (output >= 0) close(output);
    running[running_count].id = id;
    running[running_count++].number = order->number;
}

static int64_t ended_here(int *status) {
    for (int i = 0; i < running_count; i++) {
        int64_t number = running[i].number;
        *status = W_EXITCODE(1, 0);
        if (running[i].id > 0 && waitpid(running[i].id, status, WNOHANG) != running[i].id) continue;
        running[i] = running[--running_count];
        return number;
    }
    return -1;
}

static void stop_here(void) {
    for (int i = 0; i < running_count; i++)
        if (running[i].id > 0) kill(running[i].id, SIGTERM);
}

static void tell(int rank, const Message *message) { ranks.mpi->send(message, sizeof *message, rank); }

static const Message *hear(Arena *arena, int64_t *size) {
    int from;
    if (!ranks.mpi || (*size = ranks.mpi->pending(&from)) < 0) return NULL;
    Message *message = arena_alloc(arena, *size, 1);
    ranks.mpi->receive(message, *size, from);
    return message;
}

void process_start(const Order *order) {
    SCOPED_ARENA(scratch);
    int64_t size = (int64_t)(sizeof(Message) + strlen(order->log) + 1);
    for (int64_t i = 0; i < order->words.count; i++) size += (int64_t)strlen(order->words.items[i]) + 1;
    Message *message = arena_alloc(&scratch, size, 1);
    *message = (Message){START, .number = order->number};
    char *end = stpcpy(message->text, order->log);
    for (int64_t i = 0; i < order->words.count; i++) end = stpcpy(end + 1, order->words.items[i]);
    if (order->rank)
        ranks.mpi->send(message, size, order->rank);
    else
        start_here(message, size);
}

int64_t process_ended(int *status) {
    SCOPED_ARENA(scratch);
    const Message *news;
    while ((news = hear(&scratch, &(int64_t){0})) && news->kind == SIGNALLED) raise(SIGTERM);
    if (!news) return ended_here(status);
    *status = news->status;
    return news->number;
}

void processes_stop(void) {
    stop_here();
    for (int rank = 1; rank < ranks.count; rank++) tell(rank, &(Message){.kind = STOP});
}

void processes_dismiss(void) {
    for (int rank = 1; rank < ranks.count; rank++) tell(rank, &(Message){.kind = DISMISS});
}

void processes_serve(const volatile sig_atomic_t *stop) {
    for (bool signalled = false;;) {
        SCOPED_ARENA(scratch);
        int status;
        int64_t size, number = ended_here(&status);
        if (*stop && !signalled) {
            tell(0, &(Message){.kind = SIGNALLED});
            signalled = true;
        }
        if (number >= 0) tell(0, &(Message){ENDED, status, number});
        const Message *order = hear(&scratch, &size);
        if (!order)
            usleep(5000);
        else if (order->kind == START)
            start_here(order, size);
        else if (order->kind == STOP)
            stop_here();
        else
            return;
    }
}
