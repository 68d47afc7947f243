// Encodes text as it would be encoded in the middle of a document.
#include "llm/sources.h"

#include <string.h>

// Some tokenizers put a space before whatever they are given, so the text is encoded after a lead, whose
// tokens are then dropped. Where a token spans the join, the next lead is tried.
bool encode_continuation(const Tokenizer *tokenizer, Ids *ids, Arena *arena, const char *text, int64_t size,
                         Error *error) {
    SCOPED_ARENA(scratch);
    char *joined = NEW(&scratch, char, size + 1);
    memcpy(joined + 1, text, size);
    for (const char *lead = "a0\n"; *lead; lead++) {
        joined[0] = *lead;
        Ids alone = {0}, both = {0};
        if (!tokenizer_encode(tokenizer, &alone, &scratch, joined, 1, error) ||
            !tokenizer_encode(tokenizer, &both, &scratch, joined, size + 1, error))
            return false;
        int64_t same = 0;
        while (same < min64(alone.count, both.count) && alone.items[same] == both.items[same]) same++;
        if (same < alone.count) continue;
        ids_append(ids, arena, both.items + same, both.count - same);
        return true;
    }
    return tokenizer_encode(tokenizer, ids, arena, text, size, error);
}

void ids_append(Ids *ids, Arena *arena, const int32_t *tokens, int64_t count) {
    if (count <= 0) return;
    memcpy(RESERVE(arena, *ids, count) + ids->count, tokens, count * sizeof *tokens);
    ids->count += count;
}
