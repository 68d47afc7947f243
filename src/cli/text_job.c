// Training on text: the tokenizer, the corpus and its split, and the language model.
#include "cli/text_job.h"

#include "cli/terminal.h"
#include "llm/pairs.h"
#include "llm/sources.h"
#include "nn/folder.h"
#include "train/run.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool create(Setup *setup, const Job *job, Arena *arena, Error *error) {
    const TextJob *t = (const TextJob *)job;
    Settings *s = job->command->settings;
    LlmConfig config = t->folder.config;
    if (!job->weights_from) {
        config = (LlmConfig){.stack = s->stack,
                             .vocab_size = t->vocab_size,
                             .length = s->seq_len,
                             .tied = s->tie,
                             .bos = t->separator};
        llm_choose_family(&config, s->family == FAMILY_GPT2);
        if (t->tokenizer && t->tokenizer->eos >= 0) PUSH(arena, config.eos, t->tokenizer->eos);
        if (t->tokenizer && t->separator >= 0 && t->separator != t->tokenizer->eos)
            PUSH(arena, config.eos, t->separator); // it begins the next document
    }
    if (!job->resuming) override_positions(&config.position, job->command);
    // A scaling stretches the length that the weights were first trained at.
    if (s->seq_len > config.length && !config.position.scaling.original_length)
        config.position.scaling.original_length = config.length;
    config.length = max64(config.length, s->seq_len);
    config.max_digits = max64(config.max_digits, s->max_digits);
    config.task = t->task;
    config.stack.dropout = s->stack.dropout;
    config.stack.tuning = s->tuning;
    s->stack.dim = config.stack.dim;
    Llm *llm = llm_new(arena, job->command->backend, &config, t->tokenizer, error);
    *setup = (Setup){llm ? &llm->model : NULL, t->train, t->validation};
    return llm;
}

static bool load(Model *model, const Job *job, Error *error) {
    return llm_load_weights((Llm *)model, &((const TextJob *)job)->folder, !job->resuming, error);
}
static bool describe(const Model *model, const char *folder, Error *error) {
    return llm_describe((const Llm *)model, folder, error);
}

static bool find_tokenizer(TextJob *t, const CorpusSource *source, Error *error) {
    const Command *command = t->job.command;
    const Settings *s = command->settings;
    CorpusKind kind;
    if (!corpus_kind(&kind, command->arena, source, error)) return false;
    if (t->job.weights_from)
        return t->tokenizer || kind.shards ||
               FAIL(error, "%s has no tokenizer, so it can only train on token shards", t->job.weights_from);
    if (kind.shards && !s->tokenizer)
        return !kind.tokenizer_folder ||
               (t->tokenizer = tokenizer_load(command->arena, kind.tokenizer_folder, error));
    if (kind.shards && strcmp(s->tokenizer, "sentencepiece") == 0)
        return FAIL_USAGE(error, "token shards are already encoded; leave out --tokenizer, or name its file");
    return (t->tokenizer = choose_tokenizer(command, s->val_data.count ? 0 : s->val_fraction, error));
}

static bool open_text(TextJob *t, Error *error) {
    Command *command = t->job.command;
    Settings *s = command->settings;
    if (!s->data.count) return FAIL_USAGE(error, "give --data PATH or --task addition");
    if (holds_pairs(s->data.items[0])) return open_pairs(t, error);
    CorpusSource source = {s->data, .raw_tokens = s->raw_tokens, .threads = command->backend->threads};
    if (!refuse_options(command, "max-digits probe-items output-tokens", "to plain text", error) ||
        !find_tokenizer(t, &source, error))
        return false;
    source.tokenizer = t->tokenizer;
    source.vocab_size = t->job.weights_from ? t->folder.config.vocab_size : t->tokenizer ? 0 : s->vocab_size;
    const Corpus *corpus = corpus_open(command->arena, &source, error);
    if (!corpus) return false;
    t->vocab_size = source.vocab_size = corpus->vocab_size;
    t->separator = corpus->separator;
    t->job.data_hash = corpus_hash(corpus);
    if (s->mask_documents && t->separator < 0)
        return FAIL_USAGE(error, "--mask-documents needs a tokenizer, to know where documents begin");

    // The last training token is the input before the first held-out one, which is then a target too.
    int64_t split =
        corpus->count - (s->val_data.count ? 0 : (int64_t)ceil(s->val_fraction * (double)corpus->count));
    Windows train = {corpus,
                     .end = (int64_t)(s->train_fraction * (double)split),
                     .length = s->seq_len,
                     .shuffled = true,
                     .seed = s->recipe.seed,
                     .mask_documents = s->mask_documents};
    if (!train.length)
        s->seq_len = train.length =
            clamp64(train.end - 1, 1, t->job.weights_from ? min64(t->folder.config.length, 1024) : 256);
    if (train.end <= train.length)
        return FAIL(error,
                    "there are %" PRId64 " tokens to train on, but one sequence takes %" PRId64
                    "; add data or lower --seq-len",
                    train.end, train.length + 1);
    Windows held_out = {corpus,
                        .start = split - 1,
                        .end = corpus->count,
                        .length = s->seq_len,
                        .mask_documents = s->mask_documents,
                        .tokenizer = t->tokenizer};
    if (s->val_data.count) {
        source.paths = s->val_data;
        if (!(held_out.corpus = corpus_open(command->arena, &source, error))) return false;
        t->job.data_hash = hash_bytes(t->job.data_hash, &held_out.corpus->hash, sizeof(uint64_t));
        held_out.start = 0;
        held_out.end = held_out.corpus->count;
        if (held_out.end < 2) return FAIL(error, "--val-data has only one token, so nothing to predict");
    }
    t->train = windows_source(command->arena, &train);
    if (held_out.end - held_out.start > 1) t->validation = windows_source(command->arena, &held_out);
    note("Data: %s tokens to train on and %s to validate, from a vocabulary of %" PRId64,
         count_text(command->arena, (double)train.end),
         count_text(command->arena, (double)(held_out.end - held_out.start - 1)), t->vocab_size);
    return true;
}

static bool open_task(TextJob *t, Error *error) {
    switch (t->job.command->settings->task) {
    case TASK_NONE: return open_text(t, error);
    case TASK_ADDITION: return open_addition(t, error);
    default: return open_probe(t, error);
    }
}

bool adopt_text_family(const Command *command, const char *folder, Error *error) {
    LlmConfig source;
    const json_t *json = folder_config(command->arena, folder, error);
    if (!json) return false;
    if (!llm_config_read(&source, command->arena, json, error))
        return FAIL_AT(error, "%s", path_join(command->arena, folder, "config.json"));
    bool gpt2 = source.stack.names == &GPT2_BLOCK;
    Family family = gpt2 ? FAMILY_GPT2 : FAMILY_LLAMA;
    if (command->settings->family != family &&
        !refuse_options(command, "model", gpt2 ? "with --init of a gpt2" : "with --init of a llama", error))
        return false;
    command->settings->family = family;
    return true;
}

Job *text_job(Job base, bool synthetic, Error *error) {
    Command *command = base.command;
    TextJob *t = NEW(command->arena, TextJob, 1);
    *t = (TextJob){base, .separator = -1};
    t->job.most_passes = command->settings->stack.dropout ? 24 : 8;
    t->job.tokens_per_weight = 3;
    t->job.create = create;
    t->job.load = load;
    t->job.describe = describe;
    if (!refuse_vit_options(command, error)) return NULL;
    if (base.weights_from && !llm_folder_open(&t->folder, command->arena, base.weights_from, error))
        return NULL;
    t->tokenizer = t->folder.tokenizer;
    bool opened = synthetic ? open_noise(t) : open_task(t, error);
    if (opened && t->tokenizer) t->job.tokenizer_hash = tokenizer_hash(t->tokenizer);
    return opened ? &t->job : NULL;
}

int64_t trained_option(const Command *command, const char *name) {
    const char *folder = command->settings->model;
    const json_t *record = run_was_started(folder) ? run_record(command->arena, folder, &(Error){0}) : NULL;
    return clamp64(json_integer_value(json_member(json_member(record, "options"), name)), 0, MAX_LENGTH);
}
