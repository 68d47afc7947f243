// phasor prepare
#include "cli/inputs.h"
#include "cli/terminal.h"

#include <inttypes.h>

static void show_totals(UNUSED void *context, const CorpusTotals *totals) {
    SCOPED_ARENA(scratch);
    if (progress_is_due())
        progress(-1, "%s of text, %s tokens", bytes_text(&scratch, (double)totals->text_bytes),
                 count_text(&scratch, (double)totals->tokens));
}

bool command_prepare(Command *command, Error *error) {
    const Settings *s = command->settings;
    if (!s->data.count || !s->out) return FAIL_USAGE(error, "give --data PATH and --out DIR");
    if (!folder_is_writable(s->out, error) || !corpus_folder_is_free(s->out, error)) return false;
    const Tokenizer *tokenizer = choose_tokenizer(command, 0, error);
    CorpusPreparation preparation = {.paths = s->data,
                                     .tokenizer = tokenizer,
                                     .folder = s->out,
                                     .shard_tokens = s->shard_tokens,
                                     .threads = (int)s->backend.threads,
                                     .progress = show_totals};
    CorpusTotals t;
    if (!tokenizer || !corpus_prepare(&t, &preparation, error)) return false;
    progress_clear();
    printf("Wrote %" PRId64 " tokens from %" PRId64 " documents to %" PRId64 " shards in %s\n", t.tokens,
           t.documents, t.shards, s->out);
    if (s->json)
        print_json(json_pack("{sI sI sI sI sI}", "tokens", (json_int_t)t.tokens, "documents",
                             (json_int_t)t.documents, "text_bytes", (json_int_t)t.text_bytes, "shards",
                             (json_int_t)t.shards, "vocab_size", (json_int_t)tokenizer->vocab_size));
    return true;
}
