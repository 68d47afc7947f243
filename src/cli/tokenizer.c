// phasor tokenizer train, encode and decode.
#include "base/lock.h"
#include "base/text_file.h"
#include "cli/inputs.h"
#include "cli/terminal.h"
#include "train/run.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ID_BYTES = 1 << 28 }; // on standard input

static bool may_save(const Settings *s, Error *error) {
    SCOPED_ARENA(scratch);
    if (run_was_started(s->out) || path_exists(path_join(&scratch, s->out, "config.json")))
        return FAIL(error, "%s holds a run or a model, which needs its own tokenizer; choose another --out",
                    s->out);
    if (!corpus_folder_is_free(s->out, error)) return false;
    return s->overwrite || !tokenizer_in_folder(s->out) ||
           FAIL(error, "%s already holds a tokenizer; choose another --out, or pass --overwrite", s->out);
}

bool command_tokenizer_train(Command *command, Error *error) {
    const Settings *s = command->settings;
    if (!s->data.count || !s->out) return FAIL_USAGE(error, "give --data PATH and --out DIR");
    if (!folder_is_writable(s->out, error) || !may_save(s, error)) return false;
    const Tokenizer *tokenizer = choose_tokenizer(command, 0, error);
    if (!tokenizer || !folder_lock(command->arena, s->out, error) || !may_save(s, error) ||
        !tokenizer_save(tokenizer, s->out, error))
        return false;
    printf("Saved a tokenizer of %" PRId64 " tokens in %s\n", tokenizer->vocab_size, s->out);
    if (s->json) print_json(json_pack("{sI}", "vocab_size", (json_int_t)tokenizer->vocab_size));
    return true;
}

// Prints ids as they come: a line for each document, or one JSON list.
typedef struct {
    bool json, begun;
    const char *before; // the next id
} Printer;

static void print_id(void *context, int32_t id) {
    Printer *p = context;
    if (id == DOCUMENT_START) {
        if (!p->begun && p->json) fputs("{\"ids\": [", stdout);
        if (p->begun && !p->json) p->before = "\n";
        p->begun = true;
        return;
    }
    printf("%s%d", p->before, id);
    p->before = p->json ? ", " : " ";
}

static bool encode_option(Printer *printer, const Command *command, const Tokenizer *tokenizer,
                          Error *error) {
    const char *text = command->settings->text;
    Ids ids = {0};
    if (!refuse_options(command, "data", "with --text", error) ||
        !tokenizer_encode(tokenizer, &ids, command->arena, text, (int64_t)strlen(text), error))
        return false;
    print_id(printer, DOCUMENT_START);
    for (int64_t i = 0; i < ids.count; i++) print_id(printer, ids.items[i]);
    return true;
}

bool command_encode(Command *command, Error *error) {
    const Settings *s = command->settings;
    CorpusSource source = {s->data, .tokenizer = named_tokenizer(command, error)};
    if (!source.tokenizer) return false;
    if (!s->data.count) PUSH(command->arena, source.paths, STANDARD_INPUT);
    Printer printer = {s->json, .before = ""};
    if (!(s->text ? encode_option(&printer, command, source.tokenizer, error)
                  : corpus_each_token(&source, print_id, &printer, error)))
        return false;
    puts(s->json ? "]}" : "");
    return true;
}

// `line` counts the lines that it passes.
static bool read_ids(Ids *ids, int64_t *line, Arena *arena, const char *text, int64_t vocab_size,
                     Error *error) {
    static const char SPACE[] = " \t\r\n";
    while (*text) {
        int64_t length = (int64_t)strcspn(text, SPACE);
        if (!length) {
            *line += *text++ == '\n';
            continue;
        }
        char *end;
        int64_t id = strtoll(text, &end, 10);
        if (end != text + length || id < 0 || id >= vocab_size)
            return FAIL(error,
                        "'%.*s' is not a token id; give numbers from 0 to %" PRId64 ", separated by spaces",
                        (int)min64(length, 30), text, vocab_size - 1);
        PUSH(arena, *ids, (int32_t)id);
        text = end;
    }
    return true;
}

bool command_decode(Command *command, Error *error) {
    const Tokenizer *tokenizer = named_tokenizer(command, error);
    if (!tokenizer) return false;
    const Strings words = command->settings->files;
    Ids ids = {0};
    int64_t line = 1;
    EACH (word, words)
        if (!read_ids(&ids, &line, command->arena, *word, tokenizer->vocab_size, error))
            return error->usage = true, false;
    if (!words.count) {
        Bytes typed;
        if (!text_file_read(&typed, command->arena, STANDARD_INPUT, MAX_ID_BYTES, error)) return false;
        if (!read_ids(&ids, &line, command->arena, (const char *)typed.data, tokenizer->vocab_size, error))
            return FAIL_AT(error, STANDARD_INPUT ", line %" PRId64, line);
    }
    Bytes text = tokenizer_decode(tokenizer, command->arena, ids.items, ids.count);
    if (command->settings->json)
        print_json(json_pack("{ss%}", "text", text.data, (size_t)text.size));
    else
        fwrite(text.data, 1, text.size, stdout);
    return true;
}
