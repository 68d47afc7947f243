// Encodes text as it would be encoded in the middle of a document.
#include "llm/sources.h"

#include <string.h>

// Some tokenizers put a space before whatever they are given, so the text is encoded after a word, whose
// tokens are then dropped. If a token spans the join, the text is encoded alone.
bool encode_continuation(const Tokenizer *tokenizer, Ids *ids, Arena *arena, const char *text, int64_t size,
                         Error *error) {
    SCOPED_ARENA(scratch);
    char *joined = NEW(&scratch, char, size + 1);
    memcpy(mempcpy(joined, "a", 1), text, size);
    Ids word = {0}, both = {0};
    if (!tokenizer_encode(tokenizer, &word, &scratch, joined, 1, error) ||
        !tokenizer_encode(tokenizer, &both, &scratch, joined, size + 1, error))
        return false;
    for (int64_t i = 0; i < word.count; i++)
        if (i == both.count || both.items[i] != word.items[i])
            return tokenizer_encode(tokenizer, ids, arena, text, size, error);
    ids_append(ids, arena, both.items + word.count, both.count - word.count);
    return true;
}

void ids_append(Ids *ids, Arena *arena, const int32_t *tokens, int64_t count) {
    if (count <= 0) return;
    memcpy(RESERVE(arena, *ids, count) + ids->count, tokens, count * sizeof *tokens);
    ids->count += count;
}
