// Cuts a corpus into windows.
#include "llm/sources.h"

typedef struct {
    Source source;
    Windows windows;
    int32_t *tokens; // [length + 1]
    bool adds_space;
} WindowSource;

static int64_t window_start(const WindowSource *s, int64_t number) {
    const Windows *w = &s->windows;
    if (!w->shuffled) return w->start + number * w->stride;
    int64_t count = s->source.examples, spare = max64(0, w->end - w->start - 1 - count * w->length);
    Random pass = random_at(random_named(w->seed, "windows"), number / count), cuts = random_at(pass, 0);
    // Cuts may fall a little outside the range, so that its ends are seen in every pass.
    int64_t start = random_below(&cuts, spare + w->length) - w->length / 2 +
                    random_permuted(pass, number % count, count) * w->length;
    return w->start + clamp64(start, 0, max64(0, w->end - w->start - 1 - w->length));
}

static bool fill(const Source *source, Batch *batch, const int64_t *numbers, int64_t count,
                 UNUSED Error *error) {
    const WindowSource *s = (const WindowSource *)source;
    const Windows *w = &s->windows;
    batch->length = w->length;
    if (w->progress) w->progress(w->length, (double)numbers[0] / (double)source->examples);
    for (int64_t i = 0; i < count; i++) {
        int64_t start = window_start(s, numbers[i]), size = min64(w->length + 1, w->end - start);
        corpus_read(w->corpus, s->tokens, start, size);
        int64_t row = batch_add_tokens(batch, s->tokens, size, numbers[i] ? w->length - w->stride + 1 : 1);
        for (int64_t r = row + 1; w->mask_documents && r < batch->rows; r++)
            batch->place[r] = batch->before[r] =
                batch->token[r] == w->corpus->separator ? 0 : batch->before[r - 1] + 1;
    }
    return true;
}

static int64_t text_bytes(const Source *source, const Batch *batch) {
    const WindowSource *s = (const WindowSource *)source;
    const Windows *w = &s->windows;
    int64_t bytes = 0;
    for (int64_t t = 0; t < batch->targets; t++) {
        int64_t size = tokenizer_token_bytes(w->tokenizer, batch->target[t]);
        bool opens_document = batch->token[batch->target_row[t]] == w->corpus->separator;
        bytes += size && s->adds_space && opens_document ? size - 1 : size;
    }
    return bytes;
}

// Llama's, for one, puts a space before each document, which is no part of the text.
static bool adds_space(const Tokenizer *tokenizer) {
    SCOPED_ARENA(scratch);
    Ids ids = {0};
    int64_t bytes = 0;
    tokenizer_encode(tokenizer, &ids, &scratch, "0", 1, &(Error){0});
    for (int64_t i = 0; i < ids.count; i++) bytes += tokenizer_token_bytes(tokenizer, ids.items[i]);
    return bytes > 1;
}

Source *windows_source(Arena *arena, const Windows *windows) {
    WindowSource *s = NEW(arena, WindowSource, 1);
    s->windows = *windows;
    Windows *w = &s->windows;
    if (!w->stride) w->stride = w->length;
    int64_t targets = w->end - w->start - 1, length = min64(w->length, targets);
    int64_t examples =
        w->shuffled ? max64(1, targets / w->length) : 1 + ceil_div(max64(0, targets - w->length), w->stride);
    s->source =
        (Source){{.length = length, .targets = w->stride < w->length ? length : 0}, examples, .fill = fill};
    s->tokens = NEW(arena, int32_t, length + 1);
    if (!w->tokenizer) return &s->source;
    s->adds_space = adds_space(w->tokenizer);
    s->source.text_bytes = text_bytes;
    return &s->source;
}
