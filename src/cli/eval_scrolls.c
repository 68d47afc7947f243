// phasor eval scrolls
#include "base/fields.h"
#include "base/machine.h"
#include "cli/terminal.h"
#include "cli/text_job.h"
#include "eval/scrolls.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { BATCH = 8 }; // examples that are answered, and saved, together

typedef struct {
    ScrollsSet set;
    Answering answering;
    Journal journal;
} TaskRun;

typedef struct {
    Command *command;
    Llm *llm; // NULL with --predictions
    LIST(TaskRun) parts;
} Evaluation;

static bool add_part(Evaluation *e, const ScrollsTask *task, const char *path, Error *error) {
    for (int64_t i = 0; i < e->parts.count; i++)
        if (e->parts.items[i].set.task == task)
            return FAIL_USAGE(error, "--data holds %s twice; give one path for each task", task->name);
    const char *file = split_file(e->command->arena, path, e->command->settings->split, error);
    if (file) PUSH(e->command->arena, e->parts, (TaskRun){.set = {task, .path = file}});
    return file;
}

// A folder of tasks, or else one task's data.
static bool add_path(Evaluation *e, const ScrollsTask *wanted, const char *path, Error *error) {
    Arena *arena = e->command->arena;
    int64_t before = e->parts.count;
    if (!path_exists(path)) return FAIL(error, "%s does not exist", path);
    for (const ScrollsTask *task = SCROLLS_TASKS; task < SCROLLS_TASKS + SCROLLS_TASK_COUNT; task++) {
        const char *inner = path_join(arena, path, task->name);
        if (!path_exists(inner)) inner = arena_format(arena, "%s.zip", inner);
        bool suits = wanted ? task == wanted : task->options || !e->command->settings->rank_only;
        if (suits && path_exists(inner) && !add_part(e, task, inner, error)) return false;
    }
    if (e->parts.count > before) return true;
    const ScrollsTask *task = wanted ? wanted : scrolls_task_in(path);
    if (!task) return FAIL_USAGE(error, "the name %s does not say which task it holds; give --task", path);
    if (e->command->settings->rank_only && !task->options)
        return FAIL_USAGE(error, "%s has no options to rank; leave out --rank-only", task->name);
    return add_part(e, task, path, error);
}

static bool find_parts(Evaluation *e, Error *error) {
    const Settings *s = e->command->settings;
    const ScrollsTask *wanted = NULL;
    const char *names = "";
    for (const ScrollsTask *task = SCROLLS_TASKS; task < SCROLLS_TASKS + SCROLLS_TASK_COUNT; task++) {
        if (s->scrolls_task && strcmp(s->scrolls_task, task->name) == 0) wanted = task;
        names = arena_format(e->command->arena, "%s%s, ", names, task->name);
    }
    if (s->scrolls_task && !wanted && strcmp(s->scrolls_task, "all") != 0)
        return FAIL_USAGE(error, "--task must be %sor all", names);
    if (choice_index("validation|test|train", s->split) < 0)
        return FAIL_USAGE(error, "--split must be validation, test or train");
    if (!s->data.count) return FAIL_USAGE(error, "give --data PATH");
    for (int64_t i = 0; i < s->data.count; i++)
        if (!add_path(e, wanted, s->data.items[i], error)) return false;
    return true;
}

static bool read_part(TaskRun *part, const Evaluation *e, const PairFormat *format, Error *error) {
    const Command *command = e->command;
    int64_t most = command->settings->examples;
    return scrolls_read(&part->set, command->arena, format, most ? most : INT64_MAX, error);
}

static bool take_predictions(Evaluation *e, Error *error) {
    const Settings *s = e->command->settings;
    Arena *arena = e->command->arena;
    if (s->model) return FAIL_USAGE(error, "give a MODEL or --predictions, not both");
    if (!refuse_options(e->command, "seq-len max-tokens rank-only", "with --predictions", error))
        return false;
    bool folder = path_is_folder(s->predictions);
    if (!folder && e->parts.count > 1)
        return FAIL_USAGE(error,
                          "one file holds one task's predictions; give --task, or a folder of such files");
    EACH (part, e->parts) {
        const ScrollsTask *task = part->set.task;
        const char *path = folder ? scrolls_predictions_path(arena, s->predictions, task, s->split)
                                  : s->predictions,
                   *copy = s->out ? scrolls_predictions_path(arena, s->out, task, s->split) : NULL;
        if (!read_part(part, e, NULL, error) || !scrolls_read_predictions(&part->set, arena, path, error))
            return false;
        if (copy && path_exists(copy) && !s->overwrite)
            return FAIL(error, "%s exists; choose another --out, or pass --overwrite", copy);
    }
    for (int64_t i = 0; s->out && i < e->parts.count; i++)
        if (!folder_create(s->out, error) || !scrolls_write(&e->parts.items[i].set, s->out, s->split, error))
            return false;
    return true;
}

static uint64_t hash_json(uint64_t hash, const json_t *value) {
    SCOPED_ARENA(scratch);
    size_t size = json_dumpb(value, NULL, 0, JSON_SORT_KEYS);
    char *text = NEW(&scratch, char, (int64_t)size);
    return hash_bytes(hash, text, (int64_t)json_dumpb(value, text, size, JSON_SORT_KEYS));
}

// Of the tokenizer, the configuration with its scaling, and the files of weights.
static bool hash_model(uint64_t *hash, const Llm *llm, const char *folder, Error *error) {
    SCOPED_ARENA(scratch);
    Strings files = {0};
    if (!folder_list(&files, &scratch, folder, error)) return false;
    *hash = hash_json(tokenizer_hash(llm->tokenizer), llm_config_json(&scratch, llm));
    for (int64_t i = 0; i < files.count; i++) {
        SCOPED_ARENA(mapping);
        Bytes bytes;
        if (!path_has_ending(files.items[i], ".safetensors") ||
            strstr(strrchr(files.items[i], '/'), "optimizer"))
            continue;
        if (!file_map(&bytes, &mapping, files.items[i], error)) return false;
        *hash = hash_bytes(*hash, bytes.data, bytes.size);
    }
    return true;
}

// A run that was trained on the task is given prompts of the sizes it saw, and the scaling it saw them with.
static bool prepare_part(TaskRun *part, const Evaluation *e, uint64_t model, Error *error) {
    const Settings *s = e->command->settings;
    Arena *arena = e->command->arena;
    const LlmConfig *config = &e->llm->config;
    const ScrollsTask *task = part->set.task;
    bool tuned = config->task && strcmp(config->task, task->name) == 0;
    int64_t length = s->seq_len ? s->seq_len
                     : tuned    ? trained_option(e->command, "seq-len")
                                : 0,
            answer = s->max_tokens ? s->max_tokens
                     : tuned       ? trained_option(e->command, "output-tokens")
                                   : 0;
    if (!length) length = config->length;
    if (!answer || (!s->max_tokens && s->seq_len && answer > length / 2))
        answer = clamp64(length / 2, 1, task->answer_tokens);
    part->answering = (Answering){.llm = e->llm,
                                  .format = {e->llm->tokenizer, config->bos, length},
                                  .answer_tokens = answer,
                                  .rank_only = s->rank_only};
    if (tuned && positions_depend_on_length(&e->llm->positions))
        part->answering.scaled_for = min64(length, trained_option(e->command, "seq-len"));
    const PairFormat *format = &part->answering.format;
    if (!positions_check_length(&e->llm->positions, length, error) ||
        !prompt_check_room(format, answer, error) || !read_part(part, e, format, error))
        return false;
    json_t *origin =
        json_pack("{ss ss sI sI sb si}", "model or scaling", arena_format(arena, "%016" PRIx64, model),
                  "set of examples", arena_format(arena, "%016" PRIx64, part->set.hash), "--seq-len",
                  (json_int_t)length, "--max-tokens", (json_int_t)answer, "--rank-only", s->rank_only,
                  "--precision", (int)s->backend.precision);
    part->journal = (Journal){.origin = json_keep(arena, origin), .overwrite = s->overwrite};
    return true;
}

static double truncated_share(int64_t cuts[3], const TaskRun *part) {
    const Answering *a = &part->answering;
    for (int64_t i = 0; i < part->set.examples.count; i++)
        cuts[prompt_cut(&part->set.examples.items[i].prompt, a->format.length - a->answer_tokens)]++;
    return 1 - (double)cuts[CUT_NOTHING] / (double)part->set.examples.count;
}

static bool answer_part(TaskRun *part, const Command *command, Error *error) {
    ScrollsSet *set = &part->set;
    Journal *journal = &part->journal;
    int64_t all = set->examples.count, restored = journal->done, cuts[3] = {0};
    note("%s: %" PRId64 " examples%s", set->task->name, all,
         restored ? arena_format(command->arena, ", resuming after %" PRId64, restored) : "");
    truncated_share(cuts, part);
    note_cuts(cuts, part->answering.format.length - part->answering.answer_tokens);
    for (double start = seconds_now(); journal->done < all;) {
        int64_t count = min64(BATCH - journal->done % BATCH, all - journal->done);
        if (!scrolls_predict(set->examples.items + journal->done, count, command->arena, &part->answering,
                             error) ||
            !journal_add(journal, set, count, error))
            return false;
        double each = (seconds_now() - start) / (double)(journal->done - restored);
        if (progress_is_due())
            progress((double)journal->done / (double)all, "%s %" PRId64 "/%" PRId64 "  %s left",
                     set->task->name, journal->done, all,
                     time_text(command->arena, each * (double)(all - journal->done)));
    }
    return scrolls_write(set, command->settings->out, command->settings->split, error);
}

// Everything is read and checked before the slow work begins.
static bool run_model(Evaluation *e, Error *error) {
    Command *command = e->command;
    Settings *s = command->settings;
    Arena *arena = command->arena;
    if (!(e->llm = llm_load(arena, command->backend, s->model, &s->position.scaling, error))) return false;
    if (!e->llm->tokenizer) return FAIL(error, "%s has no tokenizer; put one in its folder", s->model);
    uint64_t model, origins = 0;
    if (!hash_model(&model, e->llm, s->model, error)) return false;
    TaskRun *end = e->parts.items + e->parts.count;
    for (TaskRun *part = e->parts.items; part < end; part++) {
        if (!prepare_part(part, e, model, error)) return false;
        origins = hash_json(origins, part->journal.origin);
    }
    if (!s->out) s->out = arena_format(arena, "runs/scrolls-%08" PRIx64, origins >> 32);
    if (!folder_create(s->out, error)) return false;
    for (TaskRun *part = e->parts.items; part < end; part++) {
        const char *predictions = scrolls_predictions_path(arena, s->out, part->set.task, s->split);
        part->journal.path = arena_format(arena, "%s.journal", predictions);
        if (path_exists(predictions) && !path_exists(part->journal.path) && !s->overwrite)
            return FAIL(error, "%s exists; choose another --out, or pass --overwrite", predictions);
        if (!journal_open(&part->journal, &part->set, arena, error)) return false;
    }
    for (TaskRun *part = e->parts.items; part < end; part++)
        if (!answer_part(part, command, error)) return false;
    return true;
}

// Prints a task's row and fills in its JSON. Returns the score, or NAN if the data has no outputs.
static double report_part(json_t *result, const TaskRun *part, const Evaluation *e) {
    static const char *const METRICS[] = {
        [METRIC_EXACT_MATCH] = "EM", [METRIC_F1] = "F1", [METRIC_ROUGE] = "ROUGE"};
    const ScrollsSet *set = &part->set;
    const char *metric = METRICS[set->task->metric], *kind;
    json_object_update_new(result, json_pack("{sI ss sn}", "examples", (json_int_t)set->examples.count,
                                             "metric", metric, "score"));
    double truncated = e->llm ? truncated_share((int64_t[3]){0}, part) : NAN;
    if (e->llm) json_object_set_new(result, "truncated", json_real(truncated));
    printf("%-15s%9" PRId64 "%11s%8s", set->task->name, set->examples.count,
           e->llm ? arena_format(e->command->arena, "%.1f%%", 100 * truncated) : "-", metric);
    if (!set->labelled) {
        puts("  not scored: the data has no outputs");
        return NAN;
    }
    ScrollsScore score = scrolls_score(set, false);
    double baseline = scrolls_baseline(&kind, set, e->command->settings->recipe.seed);
    json_object_update_new(result, json_pack("{sf so ss}", "score", score.score, "baseline",
                                             json_real_or_null(baseline), "baseline_kind", kind));
    printf("%10.4f", score.score);
    if (isfinite(baseline)) printf("  %-8s %5.2f", kind, baseline);
    if (set->task->metric == METRIC_ROUGE) {
        const double *r = score.rouge;
        printf("  ROUGE-1/2/L %.4f/%.4f/%.4f", r[0], r[1], r[2]);
        json_object_update_new(result,
                               json_pack("{sf sf sf}", "rouge1", r[0], "rouge2", r[1], "rougeL", r[2]));
    }
    if (e->llm && set->task->options) {
        double ranked = scrolls_score(set, true).score;
        printf("  options ranked %.4f", ranked);
        json_object_set_new(result, "ranked", json_real(ranked));
    }
    putchar('\n');
    return score.score;
}

bool command_scrolls(Command *command, Error *error) {
    const Settings *s = command->settings;
    Evaluation e = {.command = command};
    if (!find_parts(&e, error) || !(s->predictions ? take_predictions : run_model)(&e, error)) return false;
    progress_clear();
    printf("%-15s%9s%11s%8s%10s  %s\n", "task", "examples", "truncated", "metric", "score", "baseline");
    json_t *tasks = json_keep(command->arena, json_object());
    double sum = 0;
    EACH (part, e.parts) {
        json_t *result = json_object();
        sum += report_part(result, part, &e);
        json_object_set_new(tasks, part->set.task->name, result);
    }
    double mean = round(1e4 * sum / (double)e.parts.count) / 1e4;
    if (e.parts.count > 1 && isfinite(mean))
        printf("%-43s%10.4f\n",
               e.parts.count == SCROLLS_TASK_COUNT ? "SCROLLS score"
                                                   : "mean (the SCROLLS score takes all seven)",
               mean);
    if (s->out) printf("\nPredictions and scrolls_predictions.csv are in %s\n", s->out);
    if (s->json)
        print_json(json_pack("{so sO so?}", "score", json_real_or_null(mean), "tasks", tasks, "out",
                             json_string(s->out)));
    return true;
}
