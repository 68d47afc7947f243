// Builds prompts and answers, for training and evaluation alike.
#include "llm/pairs.h"

#include "llm/sources.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

static const char CUE[] = "\n\nAnswer:";

enum { UNSETTLED = 64 }; // tokens before a cut in the text, which the rest of it might have changed

typedef bool Encode(const Tokenizer *, Ids *, Arena *, const char *, int64_t, Error *);

// Appends the first `most` tokens of a text, and reads little more of it than they take.
static bool encode_first(Ids *ids, Arena *arena, Encode *encode, const Tokenizer *tokenizer, Bytes text,
                         int64_t most, Error *error) {
    const char *characters = (const char *)text.data;
    for (int64_t wanted = 5 * (most + UNSETTLED);; wanted *= 2) {
        SCOPED_ARENA(scratch);
        Ids all = {0};
        int64_t size = min64(wanted, text.size);
        while (size > 0 && size < text.size && utf8_continues(characters[size])) size--;
        if (!encode(tokenizer, &all, &scratch, characters, size, error)) return false;
        if (size < text.size && all.count < most + UNSETTLED) continue;
        ids_append(ids, arena, all.items, min64(all.count, most));
        return true;
    }
}

static Bytes trimmed_end(Bytes text) {
    while (text.size && isspace(text.data[text.size - 1])) text.size--;
    return text;
}

bool prompt_encode(Prompt *p, Arena *arena, const PairFormat *format, Bytes input, Error *error) {
    SCOPED_ARENA(scratch);
    const Tokenizer *tokenizer = format->tokenizer;
    *p = (Prompt){0};
    input = trimmed_end(input);
    const uint8_t *end = input.data + input.size, *last_line = memrchr(input.data, '\n', input.size),
                  *blank = memmem(input.data, input.size, "\n\n", 2);
    if (format->bos >= 0) PUSH(arena, p->start, (int32_t)format->bos);
    Ids first = {0};
    uint8_t *cued = NEW(&scratch, uint8_t, input.size + sizeof CUE); // together, as a user's prompt would be
    Bytes whole = {cued, (uint8_t *)stpcpy(mempcpy(cued, input.data, input.size), CUE) - cued};
    if (!encode_first(&p->start, arena, tokenizer_encode, tokenizer, whole, format->length, error) ||
        (blank && !encode_first(&first, &scratch, tokenizer_encode, tokenizer,
                                (Bytes){input.data, blank - input.data}, format->length, error)) ||
        (last_line && end[-1] == '?' &&
         !encode_first(&p->ending, arena, encode_continuation, tokenizer, (Bytes){last_line, end - last_line},
                       format->length, error)))
        return false;
    p->question = first.count ? first.count + (format->bos >= 0) : 0;
    int64_t before = p->ending.count;
    if (!encode_continuation(tokenizer, &p->ending, arena, CUE, sizeof CUE - 1, error)) return false;
    p->cue = p->ending.count - before;
    return true;
}

bool answer_encode(Ids *answer, Arena *arena, const PairFormat *format, Bytes output, int64_t most,
                   Error *error) {
    SCOPED_ARENA(scratch);
    *answer = (Ids){0};
    if (!output.size) return true;
    uint8_t *spaced = NEW(&scratch, uint8_t, output.size + 1);
    spaced[0] = ' ';
    memcpy(spaced + 1, output.data, output.size);
    return encode_first(answer, arena, encode_continuation, format->tokenizer,
                        (Bytes){spaced, output.size + 1}, most, error);
}

bool prompt_check_room(const PairFormat *format, int64_t answer_tokens, Error *error) {
    SCOPED_ARENA(scratch);
    Prompt empty;
    if (!prompt_encode(&empty, &scratch, format, (Bytes){(const uint8_t *)"", 0}, error)) return false;
    int64_t least = (format->bos >= 0) + 1 + empty.cue + answer_tokens;
    return format->length >= least ||
           FAIL_USAGE(error,
                      "%" PRId64 " tokens leave no room for the input beside answers of %" PRId64
                      "; raise --seq-len to at least %" PRId64 ", or keep less of the answers",
                      format->length, answer_tokens, least);
}

// Of a prompt that is cut: a closing question is kept if it takes at most half of the room.
static int64_t kept_ending(const Prompt *p, int64_t room) {
    return 2 * p->ending.count <= room ? p->ending.count : p->cue;
}

Cut prompt_cut(const Prompt *p, int64_t room) {
    if (p->start.count <= room) return CUT_NOTHING;
    int64_t ending = kept_ending(p, room);
    bool closes = p->ending.count > p->cue;
    return (closes ? ending < p->ending.count : p->question > room - ending) ? CUT_QUESTION : CUT_DOCUMENT;
}

void prompt_write(Ids *ids, Arena *arena, const Prompt *p, int64_t room) {
    int64_t ending = prompt_cut(p, room) ? kept_ending(p, room) : 0;
    ids_append(ids, arena, p->start.items, min64(p->start.count, room - ending));
    ids_append(ids, arena, p->ending.items + p->ending.count - ending, ending);
}

typedef struct {
    Source source;
    Pairs pairs;
} PairSource;

static bool fill(const Source *source, Batch *batch, const int64_t *numbers, int64_t count,
                 UNUSED Error *error) {
    SCOPED_ARENA(scratch);
    const Pairs *p = &((const PairSource *)source)->pairs;
    Ids row = {0};
    batch->length = p->length;
    for (int64_t i = 0; i < count; i++, row.count = 0) {
        Random pass = random_at(random_named(p->seed, "pairs"), numbers[i] / p->count);
        int64_t index = numbers[i] % p->count;
        const Pair *pair = p->items + (p->shuffled ? random_permuted(pass, index, p->count) : index);
        prompt_write(&row, &scratch, &pair->prompt, p->length - p->answer_tokens);
        ids_append(&row, &scratch, pair->answer.items, pair->answer.count);
        batch_add_tokens(batch, row.items, row.count, row.count - pair->answer.count);
    }
    return true;
}

Source *pairs_source(Arena *arena, const Pairs *p) {
    PairSource *s = NEW(arena, PairSource, 1);
    *s = (PairSource){{{.length = p->length, .targets = p->answer_tokens}, p->count, .fill = fill}, *p};
    return &s->source;
}
