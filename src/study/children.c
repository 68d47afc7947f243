// Spells out commands, starts them, and keeps what they answer.
#include "study/children.h"

#include "base/files.h"
#include "base/machine.h"
#include "base/random.h"
#include "base/ranks.h"
#include "study/processes.h"
#include "train/log_file.h"

#include <inttypes.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

const char *option_text(Arena *arena, const json_t *value) {
    if (json_is_string(value)) return json_string_value(value);
    const char *text = "";
    for (size_t i = 0; i < json_array_size(value); i++)
        text =
            arena_format(arena, "%s%s%s", text, i ? "," : "", option_text(arena, json_array_get(value, i)));
    for (int digits = 15;
         json_is_number(value) && (!*text || strtod(text, NULL) != json_number_value(value));)
        text = arena_format(arena, "%.*g", digits++, json_number_value(value));
    return text;
}

Strings option_items(Arena *arena, const json_t *value) {
    Strings items = {0};
    if (value && !json_is_array(value)) PUSH(arena, items, option_text(arena, value));
    for (size_t i = 0; i < json_array_size(value); i++)
        PUSH(arena, items, option_text(arena, json_array_get(value, i)));
    return items;
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void words_add_options(Strings *words, Arena *arena, const json_t *options) {
    Strings names = {0};
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)options, name, value) PUSH(arena, names, arena_format(arena, "%s", name));
    if (names.count) qsort((void *)names.items, names.count, sizeof *names.items, by_text);
    for (int64_t i = 0; i < names.count; i++) {
        value = json_object_get(options, names.items[i]);
        PUSH(arena, *words, arena_format(arena, "--%s%s", json_is_false(value) ? "no-" : "", names.items[i]));
        bool paths = json_is_array(value) && path_has_ending(names.items[i], "data");
        for (size_t j = 0; j < (paths ? json_array_size(value) : !json_is_boolean(value)); j++)
            PUSH(arena, *words,
                 arena_format(arena, "%s", option_text(arena, paths ? json_array_get(value, j) : value)));
    }
}

const char *words_for_shell(Arena *arena, Strings words) {
    static const char PLAIN[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
    LIST(char) line = {0};
    for (int64_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        bool quoted = !*word || word[strspn(word, PLAIN)];
        RESERVE(arena, line, 4 * (int64_t)strlen(word) + 4);
        char *end = stpcpy(line.items + line.count, quoted ? " '" : " ");
        for (; *word; word++) end = stpcpy(end, *word == '\'' ? "'\\''" : (char[]){*word, 0});
        line.count = stpcpy(end, quoted ? "'" : "") - line.items;
    }
    return arena_format(arena, "phasor%s", line.items ? line.items : "");
}

const char *options_digest(Arena *arena, const json_t *options) {
    Strings words = {0};
    words_add_options(&words, arena, options);
    Random random = random_named(0, words_for_shell(arena, words));
    return arena_format(arena, "%010" PRIx64, random_bits(&random) >> 24);
}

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
    for (int64_t i = 0; i <= words.count; i++)
        PUSH(&scratch, order.words, i < words.count ? words.items[i] : "--json");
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
    const uint8_t *end = log.data + max64(0, log.size - 1),
                  *newline = memrchr(log.data, '\n', end - log.data),
                  *last = newline ? newline + 1 : log.data;
    const char *line = arena_format(arena, "%.*s", (int)(end - last), last),
               *path = file_of(child, arena, "json");
    if (status == 0 && (child->result = json_keep(arena, json_loads(line, 0, NULL)))) {
        child->state = CHILD_DONE;
        return file_write(path, last, end - last + 1, error);
    }
    child->usage = WIFEXITED(status) && WEXITSTATUS(status) == 2;
    bool complained = strncmp(line, "phasor: ", 8) == 0;
    child->fault = WIFSIGNALED(status)
                       ? arena_format(arena, "ended by a signal (%s)", strsignal(WTERMSIG(status)))
                   : complained ? line + 8
                                : arena_format(arena, "ended early; see %s.log", child->stem);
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
} Turn;

bool pool_run(const Pool *pool, Children children, Error *error) {
    SCOPED_ARENA(scratch);
    LIST(Turn) queue = {0};
    Load *loads = NEW(&scratch, Load, ranks.count);
    double total = 0, finished = 0;
    for (int64_t i = 0; i < children.count; i++) {
        bool queued = false; // arms may share a child
        for (int64_t j = 0; j < queue.count; j++) queued |= queue.items[j].child == children.items[i];
        if (queued || children.items[i]->state != CHILD_WAITING) continue;
        PUSH(&scratch, queue, (Turn){.child = children.items[i]});
        total += children.items[i]->seconds;
    }
    bool ok = true;
    for (int64_t next = 0, done = 0;;) {
        bool ending = !ok || *pool->stop;
        Turn *turn = !ending && next < queue.count ? queue.items + next : NULL;
        if (!turn && done == next) return ok;
        if (turn && (turn->rank = find_room(pool, loads, turn->child)) >= 0) {
            if (!(ok = start(turn->child, next, turn->rank, error))) continue;
            turn->started = seconds_now();
            add_load(loads + turn->rank, turn->child, 1);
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
        for (turn = queue.items; turn < queue.items + next; turn++)
            if (turn->started) under_way += fmin(turn->child->seconds, seconds_now() - turn->started);
        if (pool->report)
            pool->report(pool->context, ended,
                         total ? (finished + under_way) / total : (double)done / (double)queue.count, done,
                         queue.count);
        if (!ended) usleep(5000);
    }
}
