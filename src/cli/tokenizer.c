// phasor tokenizer train, encode and decode, and phasor prepare.
#include "cli/job.h"
#include "cli/terminal.h"
#include "tokenizer/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const Tokenizer *named_tokenizer(const Command *command, Error *error) {
    const char *name = command->settings->tokenizer;
    if (!name) return error_set(error, true, "name the tokenizer: bytes, its file, or a run's folder"), NULL;
    return strcmp(name, "bytes") == 0 ? tokenizer_bytes(command->arena)
                                      : tokenizer_load(command->arena, name, error);
}

const Tokenizer *choose_tokenizer(const Command *command, double held_out, Error *error) {
    const Settings *s = command->settings;
    if (s->tokenizer && strcmp(s->tokenizer, "sentencepiece") != 0)
        return refuse_options(command, "vocab-size", "to a tokenizer that is not trained here", error)
                   ? named_tokenizer(command, error)
                   : NULL;
    // By default a token for every 500 bytes or so, since rarer ones would hardly be seen.
    int64_t bytes = text_size_on_disk(s->data, error), size = s->vocab_size ? s->vocab_size : 512;
    if (bytes < 0) return NULL;
    while (!s->vocab_size && size < 8192 && size * 1000 <= bytes) size *= 2;
    note("Training a tokenizer of up to %" PRId64 " tokens", size);
    return tokenizer_train(command->arena, &(TokenizerTraining){s->data, size, .held_out = held_out}, error);
}

bool command_tokenizer_train(Command *command, Error *error) {
    const Settings *s = command->settings;
    if (!s->data.count || !s->out) return FAIL_USAGE(error, "give --data PATH and --out DIR");
    if (tokenizer_in_folder(s->out) && !s->overwrite)
        return FAIL(error, "%s already holds a tokenizer; choose another --out, or pass --overwrite", s->out);
    const Tokenizer *tokenizer = choose_tokenizer(command, 0, error);
    if (!tokenizer || !folder_create(s->out, error) || !tokenizer_save(tokenizer, s->out, error))
        return false;
    printf("Saved a tokenizer of %" PRId64 " tokens in %s\n", tokenizer->vocab_size, s->out);
    if (s->json) print_json(json_pack("{sI}", "vocab_size", (json_int_t)tokenizer->vocab_size));
    return true;
}

typedef LIST(char) Text;

static bool encode_text(const Command *command, const Tokenizer *tokenizer, const char *text, int64_t size,
                        json_t *all, Error *error) {
    SCOPED_ARENA(scratch);
    Ids ids = {0};
    if (!tokenizer_encode(tokenizer, &ids, &scratch, text, size, error)) return false;
    if (command->settings->json)
        return json_array_extend(all, json_keep(&scratch, ids_json(ids.items, ids.count))), true;
    for (int64_t i = 0; i < ids.count; i++) printf(i ? " %d" : "%d", ids.items[i]);
    return putchar('\n'), true;
}

// A line of ids for each document.
bool command_encode(Command *command, Error *error) {
    Settings *s = command->settings;
    const Tokenizer *tokenizer = named_tokenizer(command, error);
    if (!tokenizer) return false;
    json_t *all = json_keep(command->arena, json_array());
    if (s->text && !encode_text(command, tokenizer, s->text, (int64_t)strlen(s->text), all, error))
        return false;
    if (!s->text && !s->data.count) PUSH(command->arena, s->data, "/dev/stdin");
    TextReader *reader = s->data.count ? text_open(command->arena, s->data, error) : NULL;
    if (s->data.count && !reader) return false;
    Text document = {0};
    for (int status = reader != NULL; status > 0;) {
        TextPart part = {0};
        if ((status = text_next(reader, &part, error)) < 0) return false;
        if (document.count && (!status || part.starts_document)) {
            if (!encode_text(command, tokenizer, document.items, document.count, all, error)) return false;
            document.count = 0;
        }
        if (status)
            memcpy(RESERVE(command->arena, document, part.size) + document.count, part.text, part.size);
        document.count += part.size;
    }
    if (s->json) print_json(json_pack("{sO}", "ids", all));
    return true;
}

bool command_decode(Command *command, Error *error) {
    const Tokenizer *tokenizer = named_tokenizer(command, error);
    if (!tokenizer) return false;
    Ids ids = {0};
    Strings given_ids = command->settings->files;
    char typed[32], *end;
    for (int64_t i = 0; given_ids.count ? i < given_ids.count : scanf("%31s", typed) == 1; i++) {
        const char *word = given_ids.count ? given_ids.items[i] : typed;
        int64_t id = strtoll(word, &end, 10);
        if (*end || end == word || id < 0 || id >= tokenizer->vocab_size)
            return FAIL(error,
                        "'%.30s' is not a token id; give numbers from 0 to %" PRId64 ", separated by spaces",
                        word, tokenizer->vocab_size - 1);
        PUSH(command->arena, ids, (int32_t)id);
    }
    Bytes text = tokenizer_decode(tokenizer, command->arena, ids.items, ids.count);
    if (command->settings->json)
        print_json(json_pack("{ss%}", "text", text.data, (size_t)text.size));
    else
        fwrite(text.data, 1, text.size, stdout);
    return true;
}

static void show_totals(void *context, const CorpusTotals *totals) {
    SCOPED_ARENA(scratch);
    if (progress_is_due())
        progress(-1, "%s of text, %s tokens", bytes_text(&scratch, (double)totals->text_bytes),
                 count_text(&scratch, (double)totals->tokens));
    (void)context;
}

bool command_prepare(Command *command, Error *error) {
    const Settings *s = command->settings;
    if (!s->data.count || !s->out) return FAIL_USAGE(error, "give --data PATH and --out DIR");
    const Tokenizer *tokenizer =
        corpus_folder_is_free(s->out, error) ? choose_tokenizer(command, 0, error) : NULL;
    CorpusTotals t;
    if (!tokenizer || !corpus_prepare(&t,
                                      &(CorpusPreparation){s->data, tokenizer, s->out, s->shard_tokens,
                                                           (int)s->backend.threads, .progress = show_totals},
                                      error))
        return false;
    progress_clear();
    printf("Wrote %" PRId64 " tokens from %" PRId64 " documents to %" PRId64 " shards in %s\n", t.tokens,
           t.documents, t.shards, s->out);
    if (s->json)
        print_json(json_pack("{sI sI sI sI sI}", "tokens", (json_int_t)t.tokens, "documents",
                             (json_int_t)t.documents, "text_bytes", (json_int_t)t.text_bytes, "shards",
                             (json_int_t)t.shards, "vocab_size", (json_int_t)tokenizer->vocab_size));
    return true;
}
