// phasor tokenizer train, encode and decode.
#include "cli/inputs.h"
#include "cli/terminal.h"
#include "tokenizer/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool command_tokenizer_train(Command *command, Error *error) {
    const Settings *s = command->settings;
    if (!s->data.count || !s->out) return FAIL_USAGE(error, "give --data PATH and --out DIR");
    if (!folder_is_writable(s->out, error)) return false;
    if (tokenizer_in_folder(s->out) && !s->overwrite)
        return FAIL(error, "%s already holds a tokenizer; choose another --out, or pass --overwrite", s->out);
    const Tokenizer *tokenizer = choose_tokenizer(command, 0, error);
    if (!tokenizer || !tokenizer_save(tokenizer, s->out, error)) return false;
    printf("Saved a tokenizer of %" PRId64 " tokens in %s\n", tokenizer->vocab_size, s->out);
    if (s->json) print_json(json_pack("{sI}", "vocab_size", (json_int_t)tokenizer->vocab_size));
    return true;
}

static bool encode_text(const Command *command, const Tokenizer *tokenizer, const char *text, int64_t size,
                        json_t *all, Error *error) {
    SCOPED_ARENA(scratch);
    Ids ids = {0};
    if (!tokenizer_encode(tokenizer, &ids, &scratch, text, size, error)) return false;
    if (command->settings->json)
        return json_array_extend(all, json_keep(&scratch, ids_json(ids.items, ids.count))) == 0;
    for (int64_t i = 0; i < ids.count; i++) printf(i ? " %d" : "%d", ids.items[i]);
    putchar('\n');
    return true;
}

// A line of ids for each document.
static bool encode_files(const Command *command, const Tokenizer *tokenizer, json_t *all, Error *error) {
    TextReader *reader = text_open(command->arena, command->settings->data, error);
    if (!reader) return false;
    LIST(char) document = {0};
    TextPart part;
    for (int status; (status = text_next(reader, &part, error));) {
        if (status < 0) return false;
        if (document.count && part.starts_document) {
            if (!encode_text(command, tokenizer, document.items, document.count, all, error)) return false;
            document.count = 0;
        }
        memcpy(RESERVE(command->arena, document, part.size) + document.count, part.text, part.size);
        document.count += part.size;
    }
    return encode_text(command, tokenizer, document.items, document.count, all, error);
}

bool command_encode(Command *command, Error *error) {
    Settings *s = command->settings;
    const Tokenizer *tokenizer = named_tokenizer(command, error);
    if (!tokenizer) return false;
    json_t *all = json_keep(command->arena, json_array());
    if (!s->text && !s->data.count) PUSH(command->arena, s->data, "/dev/stdin");
    if (s->text && !encode_text(command, tokenizer, s->text, (int64_t)strlen(s->text), all, error))
        return false;
    if (s->data.count && !encode_files(command, tokenizer, all, error)) return false;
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
