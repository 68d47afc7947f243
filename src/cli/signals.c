// Lets work stop in good order, and keeps it going when its output has nowhere to go.
#include "cli/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void reset_streams_and_signals(void) {
    // A checkpoint could otherwise take the number of a closed stream, and get its messages.
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGCHLD, SIG_DFL); // if it were ignored, there would be no children to wait for
    signal(SIGXFSZ, SIG_IGN); // a limit on the size of files is then an error like a full disk
}

void outlive_readers(void) { signal(SIGPIPE, SIG_IGN); }

bool finish_output(Error *error) {
    if (!fflush(stdout) && !ferror(stdout)) return true;
    int cause = errno;
    struct pollfd output = {.fd = STDOUT_FILENO};
    return (poll(&output, 1, 0) > 0 && output.revents & (POLLERR | POLLHUP)) ||
           FAIL(error, "cannot write the output: %s", strerror(cause));
}

volatile sig_atomic_t stop_signal;

// A Ctrl-C that comes seconds after the first ends the process at once; the last checkpoint is safe either
// way. One that comes at once is only an echo, as from `timeout`, which signals the process and then its
// group.
static void ask_to_stop(int number) {
    static time_t first;
    if (!stop_signal) {
        first = time(NULL);
        stop_signal = number;
    }
    if (number == SIGINT && time(NULL) > first + 1) _exit(128 + SIGINT);
}

// A terminal that hangs up stops the work too, except under nohup. Launchers pass SIGUSR1 on without
// killing the job straight afterwards.
void catch_stop_signals(void) {
    struct sigaction action = {.sa_handler = ask_to_stop, .sa_flags = SA_RESTART}, before;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGHUP, NULL, &before);
    if (before.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, NULL);
}
