// The files of a SCROLLS evaluation: predictions, the submission, and the journal that lets it resume.
#include "eval/scrolls.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static json_t *text_json(Bytes text) {
    return text.data ? json_stringn((const char *)text.data, text.size) : NULL;
}

static json_t *read_answers(Arena *arena, const char *path, Error *error) {
    json_t *answers = json_read_object(arena, path, error), *value;
    const char *id;
    json_object_foreach (answers, id, value) {
        if (json_is_string(value)) continue;
        error_set(error, false,
                  "%s: the prediction for id '%.100s' is not a string; give one object from ids to strings",
                  path, id);
        return NULL;
    }
    return answers;
}

bool scrolls_read_predictions(ScrollsSet *set, Arena *arena, const char *path, Error *error) {
    json_t *answers = read_answers(arena, path, error), *value;
    if (!answers) return false;
    const char *id, *first_missing = NULL, *first_extra = NULL;
    int64_t missing = 0, extra = 0;
    EACH (e, set->examples) {
        e->prediction = string_bytes(json_object_get(answers, e->id));
        if (e->prediction.size > MAX_ANSWER_BYTES)
            return FAIL(error, "%s: the prediction for id '%.100s' is over the limit of %d bytes; shorten it",
                        path, e->id, MAX_ANSWER_BYTES);
        if (!e->prediction.data && !missing++) first_missing = e->id;
    }
    json_object_foreach (answers, id, value) {
        if (!json_object_get(set->places, id) && !extra++) first_extra = id;
    }
    if (missing)
        return FAIL(error,
                    "%s is missing %" PRId64
                    " of the ids in %s, first '%.100s'; add them, or check --split and --examples",
                    path, missing, set->path, first_missing);
    return !extra || FAIL(error,
                          "%s has extra ids, %" PRId64
                          " that are not in %s, first '%.100s'; remove them, or check --split",
                          path, extra, set->path, first_extra);
}

const char *scrolls_predictions_path(Arena *arena, const char *folder, const ScrollsTask *task,
                                     const char *split) {
    return path_join(arena, folder, arena_format(arena, "%s.%s.json", task->name, split));
}

static void write_field(FILE *stream, Bytes text, char after) {
    const char *characters = (const char *)text.data;
    bool quoted = (int64_t)strcspn(characters, ",\"\r\n") < text.size;
    if (quoted) fputc('"', stream);
    for (int64_t i = 0; i < text.size; i++) {
        if (characters[i] == '"') fputc('"', stream);
        fputc(characters[i], stream);
    }
    if (quoted) fputc('"', stream);
    fputc(after, stream);
}

static bool write_submission(const char *folder, const char *split, Error *error) {
    SCOPED_ARENA(scratch);
    Output *output = output_open(&scratch, path_join(&scratch, folder, "scrolls_predictions.csv"), error);
    if (!output) return false;
    fputs("Task,ID,Prediction\n", output->stream);
    for (const ScrollsTask *task = SCROLLS_TASKS; task < SCROLLS_TASKS + SCROLLS_TASK_COUNT; task++) {
        const char *path = scrolls_predictions_path(&scratch, folder, task, split), *id;
        if (!path_exists(path)) continue;
        json_t *answers = read_answers(&scratch, path, error), *value;
        if (!answers) return false;
        json_object_foreach (answers, id, value) {
            fprintf(output->stream, "%s,", task->name);
            write_field(output->stream, (Bytes){(const uint8_t *)id, (int64_t)strlen(id)}, ',');
            write_field(output->stream, string_bytes(value), '\n');
        }
    }
    return output_commit(output, error);
}

bool scrolls_write(const ScrollsSet *set, const char *folder, const char *split, Error *error) {
    SCOPED_ARENA(scratch);
    json_t *answers = json_keep(&scratch, json_object());
    EACH (e, set->examples) json_object_set_new(answers, e->id, text_json(e->prediction));
    return json_write(scrolls_predictions_path(&scratch, folder, set->task, split), answers, error) &&
           write_submission(folder, split, error);
}

static bool write_failed(const Journal *journal, Error *error) {
    return FAIL(error, "cannot write %s: %s", journal->path, strerror(errno));
}

static bool write_line(Journal *journal, const json_t *line, Error *error) {
    return (!json_dumpf(line, journal->stream, JSON_COMPACT) && fputc('\n', journal->stream) != EOF &&
            !fflush(journal->stream)) ||
           write_failed(journal, error);
}

static bool check_origin(const Journal *journal, const json_t *saved, Error *error) {
    const char *key;
    json_t *value;
    json_object_foreach (journal->origin, key, value) {
        if (!json_equal(value, json_object_get(saved, key)))
            return FAIL(
                error, "%s holds answers made with a different %s; choose another --out, or pass --overwrite",
                journal->path, key);
    }
    return true;
}

static bool restore(Example *example, const json_t *line) {
    const char *id = json_string_value(json_object_get(line, "id"));
    example->prediction = string_bytes(json_object_get(line, "prediction"));
    example->ranked = string_bytes(json_object_get(line, "ranked"));
    return id && strcmp(id, example->id) == 0 && example->prediction.data &&
           (example->ranked.data || !example->options.count);
}

static void close_stream(void *stream) { fclose(stream); }

// Whatever follows the last good line, such as one that was cut short, is done again.
bool journal_open(Journal *journal, ScrollsSet *set, Arena *arena, Error *error) {
    SCOPED_ARENA(scratch);
    if (!(journal->stream = fopen(journal->path, "ab"))) return write_failed(journal, error);
    arena_defer(arena, close_stream, journal->stream);
    if (flock(fileno(journal->stream), LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
        return FAIL(error, "another evaluation is writing %s; wait for it, or choose another --out",
                    journal->path);
    Bytes file = {0};
    if (!journal->overwrite && !file_map(&file, &scratch, journal->path, error)) return false;
    int64_t kept = 0;
    for (const uint8_t *end; kept < file.size && journal->done < set->examples.count &&
                             (end = memchr(file.data + kept, '\n', file.size - kept));
         kept = end + 1 - file.data) {
        const json_t *line = json_keep(
            arena, json_loadb((const char *)file.data + kept, end - file.data - kept, JSON_ALLOW_NUL, NULL));
        if (!kept && !check_origin(journal, line, error)) return false;
        if (kept && !restore(set->examples.items + journal->done, line)) break;
        journal->done += kept > 0;
    }
    if (ftruncate(fileno(journal->stream), kept)) return write_failed(journal, error);
    return kept || write_line(journal, journal->origin, error);
}

bool journal_add(Journal *journal, const ScrollsSet *set, int64_t count, Error *error) {
    SCOPED_ARENA(scratch);
    for (; count--; journal->done++) {
        const Example *e = set->examples.items + journal->done;
        json_t *line = json_pack("{ss so so*}", "id", e->id, "prediction", text_json(e->prediction), "ranked",
                                 text_json(e->ranked));
        if (!write_line(journal, json_keep(&scratch, line), error)) return false;
    }
    return true;
}
