// Training on input/output rows: their files, their split, and the room for prompts and answers.
#include "cli/terminal.h"
#include "cli/text_job.h"
#include "eval/scrolls.h"

#include <inttypes.h>
#include <math.h>

enum { DEFAULT_LENGTH = 1024 };

typedef struct {
    LIST(Pair) pairs;
    Integers group; // of each pair: rows with one id, numbered as they first appear
    int64_t groups;
} Rows;

typedef struct {
    TextJob *t;
    PairFormat format;
    int32_t eos;
    int64_t answer_tokens;
    json_t *trained_on; // each row's id and input
    int64_t repeated, answers_cut;
} Reading;

static bool add_pair(Rows *rows, Reading *r, const PairRow *row, Error *error) {
    Arena *arena = r->t->job.command->arena;
    Pair pair;
    if (!prompt_encode(&pair.prompt, arena, &r->format, row->input, error) ||
        !answer_encode(&pair.answer, arena, &r->format, row->output, r->answer_tokens, error))
        return false;
    if (pair.answer.count < r->answer_tokens)
        PUSH(arena, pair.answer, r->eos);
    else
        r->answers_cut++;
    PUSH(arena, rows->pairs, pair);
    return true;
}

static bool read_file(Rows *rows, json_t *groups, Reading *r, const char *path, bool held_out, Error *error) {
    SCOPED_ARENA(scratch);
    Job *job = &r->t->job;
    JsonLines *lines = json_lines_open(&scratch, path, error);
    PairRow row;
    int status = -1;
    while (lines && (status = pair_next(lines, &row, &scratch, error)) > 0) {
        if (!row.output.data)
            return FAIL(error, "%s, line %" PRId64 ": no \"output\" string; training needs one in every row",
                        path, row.line);
        uint64_t input = hash_bytes(0, row.input.data, row.input.size);
        const char *example = arena_format(&scratch, "%016" PRIx64 "%s", input, row.id ? row.id : ""),
                   *id = row.id ? row.id : example;
        job->data_hash =
            hash_bytes(hash_bytes(job->data_hash, &input, sizeof input), row.output.data, row.output.size);
        if (!held_out) json_object_set_new(r->trained_on, example, json_true());
        if (held_out && json_object_get(r->trained_on, example)) {
            r->repeated++;
            continue;
        }
        if (!json_object_get(groups, id)) json_object_set_new(groups, id, json_integer(rows->groups++));
        PUSH(job->command->arena, rows->group, json_integer_value(json_object_get(groups, id)));
        if (!add_pair(rows, r, &row, error)) return false;
        if (progress_is_due()) progress(-1, "%s: %" PRId64 " rows", path, row.line);
    }
    return status == 0;
}

static bool read_rows(Rows *rows, Reading *r, Strings files, bool held_out, Error *error) {
    SCOPED_ARENA(scratch);
    json_t *groups = json_keep(&scratch, json_object());
    for (int64_t i = 0; i < files.count; i++)
        if (!read_file(rows, groups, r, files.items[i], held_out, error)) return false;
    return true;
}

static bool find_files(Strings *train, Strings *validation, const Command *command, Error *error) {
    const Settings *s = command->settings;
    Arena *arena = command->arena;
    for (int64_t i = 0; i < s->data.count + s->val_data.count; i++) {
        bool training = i < s->data.count;
        const char *path = training ? s->data.items[i] : s->val_data.items[i - s->data.count],
                   *file = split_file(arena, path, training ? "train" : "validation", error);
        if (!file) return false;
        PUSH(arena, *(training ? train : validation), file);
        if (!training || file == path || s->val_data.count) continue;
        if ((file = split_file(arena, path, "validation", &(Error){0}))) PUSH(arena, *validation, file);
    }
    return !validation->count || s->val_data.count ||
           refuse_options(command, "val-fraction", "to data that has a validation split", error);
}

static bool find_format(Reading *r, Strings files, double held_out, Error *error) {
    TextJob *t = r->t;
    Settings *s = t->job.command->settings, settings = *s;
    Command on_files = *t->job.command;
    settings.data = files;
    on_files.settings = &settings;
    if (!t->job.weights_from && !(t->tokenizer = choose_tokenizer(&on_files, held_out, error))) return false;
    if (!t->tokenizer) return FAIL(error, "%s has no tokenizer; put one in its folder", t->job.weights_from);
    t->vocab_size = t->tokenizer->vocab_size;
    t->separator = tokenizer_separator(t->tokenizer);
    t->job.data_hash = tokenizer_hash(t->tokenizer);
    const LlmConfig *config = &t->folder.config;
    r->eos = config->eos.count ? config->eos.items[0] : t->tokenizer->eos;
    if (r->eos < 0 || r->eos >= max64(t->vocab_size, config->vocab_size))
        return FAIL(error, "there is no EOS token to end an output with; name one in tokenizer_config.json");
    int64_t length =
        s->seq_len ? s->seq_len : min64(t->job.weights_from ? config->length : INT64_MAX, DEFAULT_LENGTH);
    r->format = (PairFormat){t->tokenizer, job_bos(t), length};
    r->answer_tokens = s->output_tokens ? s->output_tokens : max64(1, length / 2);
    return true;
}

// Moves the last ids to `held_out`, and keeps the first of the others.
static void split_rows(Rows *train, Rows *held_out, Arena *arena, double val_fraction,
                       double train_fraction) {
    int64_t split = max64(1, train->groups - (int64_t)ceil(val_fraction * (double)train->groups)),
            used = max64(1, (int64_t)(train_fraction * (double)split)), kept = 0;
    for (int64_t i = 0; i < train->pairs.count; i++) {
        if (train->group.items[i] >= split) PUSH(arena, held_out->pairs, train->pairs.items[i]);
        if (train->group.items[i] < used) train->pairs.items[kept++] = train->pairs.items[i];
    }
    train->pairs.count = kept;
}

// Sets aside what the longest answer takes, and makes sequences no longer than the rows need.
static void settle_sizes(Settings *s, const Rows rows[2], int64_t length) {
    int64_t prompt = 0, answer = 0;
    for (int part = 0; part < 2; part++)
        for (int64_t i = 0; i < rows[part].pairs.count; i++) {
            const Pair *pair = rows[part].pairs.items + i;
            prompt = max64(prompt, max64(pair->prompt.start.count, 2 + pair->prompt.cue));
            answer = max64(answer, pair->answer.count);
        }
    if (!s->output_tokens) s->output_tokens = answer;
    if (!s->seq_len) s->seq_len = min64(length, prompt + s->output_tokens);
}

void note_cuts(const int64_t cuts[3], int64_t room) {
    double all = (double)(cuts[CUT_NOTHING] + cuts[CUT_DOCUMENT] + cuts[CUT_QUESTION]);
    note("%.1f%% of the inputs are truncated, to prompts of %" PRId64 " tokens",
         100 * (all - (double)cuts[CUT_NOTHING]) / all, room);
    if (cuts[CUT_QUESTION])
        note("%" PRId64
             " of them lose part of their question or first paragraph; a longer --seq-len keeps it",
             cuts[CUT_QUESTION]);
}

bool open_pairs(TextJob *t, Error *error) {
    Command *command = t->job.command;
    Settings *s = command->settings;
    Arena *arena = command->arena;
    Strings train_files = {0}, validation_files = {0};
    if (!refuse_pipes(s->data, "the kind of its rows is known", "run `prepare` on it", error) ||
        !refuse_options(command, "max-digits probe-items mask-documents raw-tokens", "to input/output rows",
                        error) ||
        !find_files(&train_files, &validation_files, command, error))
        return false;
    double val_fraction = validation_files.count ? 0 : s->val_fraction;
    Reading r = {t, .trained_on = json_keep(arena, json_object())};
    Rows rows[2] = {0}, *train = rows, *held_out = rows + 1;
    if (!find_format(&r, train_files, val_fraction, error) ||
        !read_rows(train, &r, train_files, false, error) ||
        !read_rows(held_out, &r, validation_files, true, error))
        return false;
    split_rows(train, held_out, arena, val_fraction, s->train_fraction);
    settle_sizes(s, rows, r.format.length);
    r.format.length = s->seq_len;
    if (!prompt_check_room(&r.format, s->output_tokens, error)) return false;

    Pairs pairs = {.items = train->pairs.items,
                   .count = train->pairs.count,
                   .length = s->seq_len,
                   .answer_tokens = s->output_tokens,
                   .shuffled = true,
                   .seed = s->recipe.seed};
    t->train = pairs_source(arena, &pairs);
    pairs.items = held_out->pairs.items;
    pairs.count = held_out->pairs.count;
    pairs.shuffled = false;
    if (pairs.count) t->validation = pairs_source(arena, &pairs);
    const ScrollsTask *task = s->data.count == 1 ? scrolls_task_in(s->data.items[0]) : NULL;
    t->task = task ? task->name : NULL;

    int64_t cuts[3] = {0}, room = s->seq_len - s->output_tokens;
    for (int64_t i = 0; i < train->pairs.count; i++) cuts[prompt_cut(&train->pairs.items[i].prompt, room)]++;
    note("Data: %" PRId64 " input/output rows to train on and %" PRId64 " to validate", train->pairs.count,
         pairs.count);
    note_cuts(cuts, room);
    if (r.answers_cut)
        note("%" PRId64 " outputs are truncated to %" PRId64 " tokens (--output-tokens)", r.answers_cut,
             s->output_tokens);
    if (r.repeated)
        note("%" PRId64 " validation rows repeat a training row's id and input, and are left out",
             r.repeated);
    return true;
}
