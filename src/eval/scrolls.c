// The tasks of SCROLLS, and reading one's examples.
#include "eval/scrolls.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

const ScrollsTask SCROLLS_TASKS[SCROLLS_TASK_COUNT] = {
    {"gov_report", 1000, METRIC_ROUGE, OPTIONS_NONE},
    {"summ_screen_fd", 1000, METRIC_ROUGE, OPTIONS_NONE},
    {"qmsum", 1000, METRIC_ROUGE, OPTIONS_NONE},
    {"qasper", 200, METRIC_F1, OPTIONS_NONE},
    {"narrative_qa", 200, METRIC_F1, OPTIONS_NONE},
    {"quality", 200, METRIC_EXACT_MATCH, OPTIONS_LETTERED},
    {"contract_nli", 16, METRIC_EXACT_MATCH, OPTIONS_LABELS},
};

const ScrollsTask *scrolls_task_in(const char *path) {
    for (int64_t at = (int64_t)strlen(path); at--;)
        for (const ScrollsTask *task = SCROLLS_TASKS; task < SCROLLS_TASKS + SCROLLS_TASK_COUNT; task++) {
            size_t size = strlen(task->name);
            if (strncmp(path + at, task->name, size) == 0 && !isalpha((uint8_t)path[at + size]) &&
                !(at && isalpha((uint8_t)path[at - 1])))
                return task;
        }
    return NULL;
}

static Bytes copy_text(Arena *arena, const void *text, int64_t size) {
    return (Bytes){memcpy(NEW(arena, uint8_t, size + 1), text, size), size};
}

// "(A)" begins a line, and "(D)" runs to a blank one.
static void find_lettered_options(Texts *options, Arena *arena, const char *input) {
    const char *line = strstr(input, "\n (A)"), *at = strstr(line ? line : input, "(A)");
    for (char next[] = "(B)"; at && next[1] <= 'E'; next[1]++) {
        const char *start = at + 3, *end = at = strstr(start, next[1] == 'E' ? "\n\n" : next);
        if (!end) end = start + strlen(start);
        while (start < end && isspace((uint8_t)*start)) start++;
        while (start < end && isspace((uint8_t)end[-1])) end--;
        PUSH(arena, *options, copy_text(arena, start, end - start));
    }
}

static bool add_example(ScrollsSet *set, Arena *arena, const PairFormat *format, const PairRow *row,
                        Error *error) {
    static const char *const LABELS[] = {"Entailment", "Contradiction", "Not mentioned"};
    Example example = {.id = arena_format(arena, "%s", row->id)};
    for (int64_t i = 0; i < COUNT(LABELS) && set->task->options == OPTIONS_LABELS; i++)
        PUSH(arena, example.options, (Bytes){(const uint8_t *)LABELS[i], (int64_t)strlen(LABELS[i])});
    if (set->task->options == OPTIONS_LETTERED && format) {
        find_lettered_options(&example.options, arena, (const char *)row->input.data);
        if (example.options.count != 4)
            return FAIL(error, "the input lacks the options (A) to (D); check --task");
    }
    if (format && !prompt_encode(&example.prompt, arena, format, row->input, error)) return false;
    set->hash = hash_bytes(hash_bytes(set->hash, row->id, (int64_t)strlen(row->id)), row->input.data,
                           row->input.size);
    PUSH(arena, set->examples, example);
    return true;
}

static bool add_row(ScrollsSet *set, Arena *arena, const PairFormat *format, int64_t most, const PairRow *row,
                    Error *error) {
    if (!row->id) return FAIL(error, "no \"id\"; give every row one");
    if (row->output.size > MAX_ANSWER_BYTES)
        return FAIL(error, "\"output\" is over the limit of %d bytes; shorten it", MAX_ANSWER_BYTES);
    int64_t known = (int64_t)json_object_size(set->places);
    if (!known) set->labelled = row->output.size > 0; // test splits have none, or empty ones
    if (set->labelled ? !row->output.data : row->output.size > 0)
        return FAIL(error, "%s; give every row one, or none",
                    set->labelled ? "no \"output\" string" : "an \"output\", which the first row lacks");
    const json_t *found = json_object_get(set->places, row->id);
    int64_t place = found ? json_integer_value(found) : known;
    if (!found) json_object_set_new(set->places, row->id, json_integer(place));
    if (place >= most) return true;
    if (!found && !add_example(set, arena, format, row, error)) return false;
    if (set->labelled)
        PUSH(arena, set->examples.items[place].references,
             copy_text(arena, row->output.data, row->output.size));
    return true;
}

bool scrolls_read(ScrollsSet *set, Arena *arena, const PairFormat *format, int64_t most, Error *error) {
    SCOPED_ARENA(scratch);
    set->places = json_keep(arena, json_object());
    JsonLines *lines = json_lines_open(&scratch, set->path, error);
    PairRow row;
    int status = -1;
    while (lines && (status = pair_next(lines, &row, &scratch, error)) > 0)
        if (!add_row(set, arena, format, most, &row, error))
            return FAIL_AT(error, "%s, line %" PRId64, row.path, row.line);
    return status == 0;
}
