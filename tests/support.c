// Scratch files for tests, and runs of the program.
#include "support.h"

#include <ftw.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_tree(void *path) { nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS); }

const char *scratch_folder(Arena *arena) {
    char *path = path_join(arena, P_tmpdir, "phasor-test-XXXXXX");
    assert_non_null(mkdtemp(path));
    arena_defer(arena, remove_tree, path);
    return path;
}

const char *scratch_file(Arena *arena, const char *folder, const char *name, const void *data, int64_t size) {
    Error error;
    assert_ok(folder_create(dirname(path_join(arena, folder, name)), &error));
    const char *path = path_join(arena, folder, name);
    assert_ok(file_write(path, data, size, &error));
    return path;
}

const char *scratch_text(Arena *arena, const char *folder, const char *name, const char *text) {
    return scratch_file(arena, folder, name, text, (int64_t)strlen(text));
}

const char *file_text(Arena *arena, const char *path) {
    Error error;
    Bytes bytes;
    assert_ok(file_map(&bytes, arena, path, &error));
    return bytes.size ? arena_format(arena, "%.*s", (int)bytes.size, (const char *)bytes.data) : "";
}

bool files_equal(const char *path, const char *other) {
    SCOPED_ARENA(arena);
    Error error;
    Bytes a, b;
    assert_ok(file_map(&a, &arena, path, &error) && file_map(&b, &arena, other, &error));
    return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

// No test may reach the real hub, even by naming a missing folder as OWNER/MODEL.
__attribute__((constructor)) static void stay_offline(void) { setenv("HF_HUB_OFFLINE", "1", 1); }

static Process start(Arena *arena, const char *format, va_list values) {
    char *arguments;
    require(vasprintf(&arguments, format, values) >= 0, "out of memory");
    arena_defer(arena, free, arguments);
    const char *folder = scratch_folder(arena);
    Process process = {.command = arguments,
                       .out_path = scratch_text(arena, folder, "out", ""),
                       .err_path = scratch_text(arena, folder, "err", "")};
    char *line = arena_format(arena, "exec \"${PHASOR:-build/phasor}\" </dev/null >%s 2>%s %s",
                              process.out_path, process.err_path, arguments);
    // A shell's background jobs ignore SIGINT, and the program would inherit that.
    signal(SIGINT, SIG_DFL);
    assert_int_equal(posix_spawnp(&process.id, "sh", NULL, NULL, (char *[]){"sh", "-c", line, NULL}, environ),
                     0);
    return process;
}

#define START(process, arena, format)                                                                        \
    va_list values;                                                                                          \
    va_start(values, format);                                                                                \
    Process process = start(arena, format, values);                                                          \
    va_end(values)

Process phasor_start(Arena *arena, const char *format, ...) {
    START(process, arena, format);
    return process;
}

Outcome phasor_wait(Arena *arena, Process process) {
    int status;
    assert_int_equal(waitpid(process.id, &status, 0), process.id);
    return (Outcome){.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                     .command = process.command,
                     .out = file_text(arena, process.out_path),
                     .err = file_text(arena, process.err_path)};
}

Outcome phasor(Arena *arena, const char *format, ...) {
    START(process, arena, format);
    return phasor_wait(arena, process);
}

Outcome phasor_ok(Arena *arena, const char *format, ...) {
    START(process, arena, format);
    Outcome outcome = phasor_wait(arena, process);
    require(outcome.status == 0, "phasor %s: status %d\n%s", outcome.command, outcome.status, outcome.err);
    return outcome;
}

void assert_refused(Outcome outcome, int status, const char *words) {
    const char *newline = strchr(outcome.err, '\n');
    require(outcome.status == status && !*outcome.out && newline && !newline[1] && strstr(outcome.err, words),
            "phasor %s: expected status %d and one line with \"%s\", got status %d and\n%s%s",
            outcome.command, status, words, outcome.status, outcome.out, outcome.err);
}

json_t *outcome_json(Arena *arena, Outcome outcome) {
    const char *newline = *outcome.out ? memrchr(outcome.out, '\n', strlen(outcome.out) - 1) : NULL;
    json_t *object = json_keep(arena, json_loads(newline ? newline + 1 : outcome.out, JSON_ALLOW_NUL, NULL));
    require(json_is_object(object), "phasor %s: no JSON object ends\n%s", outcome.command, outcome.out);
    return object;
}

double number_at(const json_t *object, const char *key) {
    require(json_is_number(json_object_get(object, key)), "no number at \"%s\"", key);
    return json_number_value(json_object_get(object, key));
}

void enter_scratch_folder(Arena *arena) {
    char *program = realpath(getenv("PHASOR") ? getenv("PHASOR") : "build/phasor", NULL);
    require(program, "build the program first, or set PHASOR");
    setenv("PHASOR", program, 1);
    free(program);
    setenv("OMP_NUM_THREADS", "1", 1);
    assert_int_equal(chdir(scratch_folder(arena)), 0);
}

void assert_stopped(Outcome outcome, int status, const char *words) {
    const char *message = strstr(outcome.err, "phasor: ");
    if (message) outcome.err = message;
    assert_refused(outcome, status, words);
}

Batch *batch_alone(Arena *arena, Capacity capacity) {
    Batch *batch = NEW(arena, Batch, 1);
    batch_lay_out(batch, capacity, 0, NEW(arena, char, batch_lay_out(batch, capacity, 0, NULL)));
    return batch;
}
