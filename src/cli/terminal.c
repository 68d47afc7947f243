// Notes, progress and number formats.
#include "cli/terminal.h"

#include "base/machine.h"
#include "base/ranks.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static bool bar_is_shown;
static double last_progress;

static bool can_redraw(void) {
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
}

void progress_clear(void) {
    if (bar_is_shown) fputs("\r\033[K", stderr);
    bar_is_shown = false;
}

static void print_line(const char *start, char *line) {
    for (char *c = line; *c; c++) // names from users' files stay one line of plain text
        if ((unsigned char)*c < ' ' || *c == 127) *c = '?';
    progress_clear();
    fprintf(stderr, "%s%s\n", start, line);
}

void note(const char *format, ...) {
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (!ranks.rank) print_line("", line);
}

void complain(const char *message) {
    Error error;
    error_set(&error, false, "%s", message);
    if (ranks.rank) error_locate(&error, "rank %d", ranks.rank);
    print_line("phasor: ", error.message);
}

bool progress_is_due(void) {
    if (!last_progress) last_progress = seconds_now();
    return !ranks.rank && seconds_now() - last_progress > (can_redraw() ? 0.1 : 10);
}

void progress(double share, const char *format, ...) {
    char line[256];
    enum { BAR = 16 };
    int used =
        share < 0 ? 0 : snprintf(line, sizeof line, "[%-*.*s] ", BAR, (int)(share * BAR), "################");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + used, sizeof line - used, format, arguments);
    va_end(arguments);
    struct winsize window = {0};
    last_progress = seconds_now();
    bar_is_shown = can_redraw();
    if (bar_is_shown) ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, bar_is_shown ? "\r%.*s\033[K" : "%.*s\n",
            window.ws_col ? window.ws_col - 1 : (int)sizeof line, line);
}

void print_json(json_t *value) {
    progress_clear();
    json_dumpf(value, stdout, JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(value);
}

json_t *json_real_or_null(double value) { return isfinite(value) ? json_real(value) : json_null(); }

json_t *ids_json(const int32_t *ids, int64_t count) {
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++) json_array_append_new(list, json_integer(ids[i]));
    return list;
}

const char *count_text(Arena *arena, double count) {
    int power = (int)fmin(4, log10(fmax(1, count * 1.0005)) / 3);
    return arena_format(arena, "%.3g%s", count / pow(1000, power),
                        (const char *[]){"", "k", "M", "B", "T"}[power]);
}

const char *bytes_text(Arena *arena, double bytes) {
    return bytes < 1e9 ? arena_format(arena, "%.0f MB", ceil(bytes / 1e6))
                       : arena_format(arena, "%.1f GB", bytes / 1e9);
}

const char *time_text(Arena *arena, double seconds) {
    seconds = ceil(seconds);
    if (seconds < 60) return arena_format(arena, "%.0fs", seconds);
    if (seconds < 3600) return arena_format(arena, "%.0fm %02.0fs", floor(seconds / 60), fmod(seconds, 60));
    return arena_format(arena, "%.0fh %02.0fm", floor(seconds / 3600), floor(fmod(seconds, 3600) / 60));
}

const char *workers_text(Arena *arena, const Backend *backend) {
    return arena_format(arena, "%s%d threads, %s",
                        ranks.count > 1 ? arena_format(arena, "%d ranks of ", ranks.count) : "",
                        backend->threads, backend->kernels->name);
}
