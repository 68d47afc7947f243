// Training on generated data: addition, the probes, and noise for timing.
#include "base/fields.h"
#include "cli/text_job.h"
#include "llm/sources.h"

#include <string.h>

bool open_addition(TextJob *t, Error *error) {
    Command *command = t->job.command;
    Settings *s = command->settings;
    if (!refuse_options(command,
                        "data val-data val-fraction train-fraction tokenizer vocab-size seq-len "
                        "mask-documents raw-tokens probe-items output-tokens",
                        "to --task addition", error))
        return false;
    if (!s->max_digits) s->max_digits = 5;
    if (!s->recipe.steps && !s->max_time) s->recipe.steps = 300 * max64(2, s->max_digits);
    if (!s->stack.dim && !t->job.weights_from) s->stack.dim = round_up(128, 2 * max64(1, s->stack.heads));
    const Tokenizer *alphabet = tokenizer_arithmetic(command->arena);
    if (t->job.weights_from && (!t->tokenizer || tokenizer_hash(t->tokenizer) != tokenizer_hash(alphabet)))
        return FAIL(error, "%s does not have the arithmetic alphabet, so it cannot learn addition",
                    t->job.weights_from);
    t->tokenizer = alphabet;
    t->vocab_size = alphabet->vocab_size;
    t->job.batch_size = 128;
    s->seq_len = addition_length(s->max_digits);
    Additions additions = {{1, 1}, {s->max_digits, s->max_digits}, random_named(s->recipe.seed, "training")};
    t->train = addition_source(command->arena, &additions);
    additions.key = random_named(0, "validation");
    Source *validation = addition_source(command->arena, &additions);
    validation->examples = 2048;
    t->validation = validation;
    return true;
}

bool open_probe(TextJob *t, Error *error) {
    static const int64_t STEPS[] = {[PROBE_PASSKEY] = 600,
                                    [PROBE_MULTIKEY] = 2000,
                                    [PROBE_MULTIVALUE] = 2000,
                                    [PROBE_TRACKING] = 2000,
                                    [PROBE_COPY] = 1000};
    Command *command = t->job.command;
    Settings *s = command->settings;
    ProbeKind kind = probe_of(s->task);
    t->task = choice_name(command->arena, PROBE_NAMES, kind);
    if (!refuse_options(command,
                        "data val-data val-fraction train-fraction vocab-size mask-documents raw-tokens "
                        "max-digits output-tokens",
                        "to a probe", error))
        return false;
    if (!t->job.weights_from) {
        if (!s->tokenizer) s->tokenizer = "bytes";
        if (strcmp(s->tokenizer, "sentencepiece") == 0)
            return FAIL_USAGE(error,
                              "a probe has no text to train a tokenizer on; use bytes, or name a file");
        if (!(t->tokenizer = choose_tokenizer(command, 0, error))) return false;
        t->vocab_size = t->tokenizer->vocab_size;
        t->separator = tokenizer_separator(t->tokenizer);
        if (!s->stack.dim) s->stack.dim = round_up(64, 2 * max64(1, s->stack.heads));
    }
    if (!s->seq_len && t->job.weights_from) s->seq_len = min64(t->folder.config.length, 1024);
    if (!s->seq_len) s->seq_len = strcmp(s->tokenizer, "bytes") == 0 ? 64 : 256;
    if (!s->recipe.steps && !s->max_time && !s->init) s->recipe.steps = STEPS[kind];
    Probe probe = {.kind = kind,
                   .tokenizer = t->tokenizer,
                   .bos = job_bos(t),
                   .length = s->seq_len,
                   .items = s->probe_items,
                   .depth = -1,
                   .varied = true,
                   .key = random_named(s->recipe.seed, "training")};
    if (!(t->train = probe_source(command->arena, &probe, error))) return false;
    probe.varied = false;
    probe.key = random_named(0, "validation");
    Source *validation = probe_source(command->arena, &probe, error);
    if (!validation) return false;
    validation->examples = 512;
    t->validation = validation;
    return true;
}

bool open_noise(TextJob *t) {
    Arena *arena = t->job.command->arena;
    const Settings *s = t->job.command->settings;
    int64_t count = max64(1 << 20, 2 * s->seq_len);
    uint32_t *tokens = NEW(arena, uint32_t, count);
    Random random = random_named(0, "noise");
    for (int64_t i = 0; i < count; i++) tokens[i] = (uint32_t)random_below(&random, s->vocab_size);
    Corpus *corpus = NEW(arena, Corpus, 1);
    corpus->count = count;
    PUSH(arena, corpus->pieces, (CorpusPiece){(const uint8_t *)tokens, 0, count, .width = 4});
    t->vocab_size = s->vocab_size;
    t->train = windows_source(arena, &(Windows){corpus, 0, count, s->seq_len, .shuffled = true});
    return true;
}
