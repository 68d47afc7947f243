// Gathers text into batches of spans, and encodes each batch in parallel. Where spans are cut depends only on
// the text, so the ids do not depend on the number of threads.
#include "tokenizer/stream.h"

#include "base/machine.h"
#include "tokenizer/text.h"
#include "tokenizer/vocabulary.h"

#include <omp.h>
#include <string.h>

enum { SPAN_BYTES = 1 << 15, MAX_SPAN_BYTES = 1 << 22, BATCH_BYTES_A_THREAD = 1 << 20 };

typedef struct {
    _Alignas(64) Arena arena;
    Ids ids;
    Encoder encoder;
    Error error;
    int64_t failed_span; // the first; -1 if none
} Worker;

typedef struct {
    int64_t start, size; // in the batch's text
    bool starts_document;
    const char *path;
    const Worker *worker; // holds the result
    int64_t first_id, id_count;
} Span;

typedef struct {
    const TokenStream *stream;
    CorpusTotals *totals;
    Arena *arena;
    int threads;
    Worker *workers;
    LIST(char) text;
    LIST(Span) spans;
    Span open; // the end of the text, which the next part may continue
    LIST(uint8_t) tokens;
} Batch;

static void close_span(Batch *batch, int64_t size) {
    Span span = batch->open;
    if (size == 0) return;
    batch->open = (Span){.start = span.start + size, .size = span.size - size, .path = span.path};
    span.size = size;
    PUSH(batch->arena, batch->spans, span);
}

static void add_part(Batch *batch, const TextPart *part) {
    Span *open = &batch->open;
    if (part->starts_document) {
        close_span(batch, open->size);
        *open = (Span){.start = batch->text.count, .starts_document = true, .path = part->path};
    }
    RESERVE(batch->arena, batch->text, part->size);
    memcpy(batch->text.items + batch->text.count, part->text, part->size);
    batch->text.count += part->size;
    open->size += part->size;
    if (open->size < SPAN_BYTES) return;
    const Vocabulary *vocabulary = batch->stream->tokenizer->vocabulary;
    const char *text = batch->text.items + open->start;
    for (int64_t at = open->size - 1; at > open->size - part->size; at--)
        if (!utf8_continues(text[at]) && vocabulary->can_cut(vocabulary, text, at, open->size)) {
            close_span(batch, at);
            return;
        }
    if (open->size >= MAX_SPAN_BYTES) close_span(batch, open->size);
}

static void encode_one(Batch *batch, Worker *worker, int64_t index) {
    Span *span = &batch->spans.items[index];
    int32_t separator = tokenizer_separator(batch->stream->tokenizer);
    span->worker = worker;
    span->first_id = worker->ids.count;
    if (span->starts_document && separator >= 0) PUSH(&worker->arena, worker->ids, separator);
    if (worker->failed_span < 0 &&
        !encode_span(&worker->encoder, batch->text.items + span->start, span->size, span->starts_document))
        worker->failed_span = index;
    span->id_count = worker->ids.count - span->first_id;
}

// Encodes and hands over the closed spans, and moves the open one to the front.
static bool flush(Batch *batch, Error *error) {
#pragma omp parallel for num_threads(batch->threads) schedule(monotonic : dynamic)
    for (int64_t i = 0; i < batch->spans.count; i++)
        encode_one(batch, &batch->workers[omp_get_thread_num()], i);

    int width = token_width(batch->stream->tokenizer);
    batch->tokens.count = 0;
    for (int64_t i = 0; i < batch->spans.count; i++) {
        const Span *span = &batch->spans.items[i];
        if (span->worker->failed_span == i)
            return FAIL(error, "%s: %s", span->path, span->worker->error.message);
        RESERVE(batch->arena, batch->tokens, span->id_count * width);
        void *out = batch->tokens.items + batch->tokens.count;
        for (int64_t j = 0; j < span->id_count; j++) {
            int32_t id = span->worker->ids.items[span->first_id + j];
            if (width == 2)
                ((uint16_t *)out)[j] = id;
            else
                ((int32_t *)out)[j] = id;
        }
        batch->tokens.count += span->id_count * width;
        batch->totals->documents += span->starts_document;
        batch->totals->text_bytes += span->size;
        batch->totals->tokens += span->id_count;
    }
    for (int i = 0; i < batch->threads; i++) batch->workers[i].ids.count = 0;
    memmove(batch->text.items, batch->text.items + batch->open.start, batch->open.size);
    batch->text.count = batch->open.size;
    batch->open.start = batch->spans.count = 0;
    return batch->stream->take(batch->stream->context, batch->tokens.items, batch->tokens.count / width,
                               error);
}

static void free_arena(void *arena) { arena_free(arena); }

bool stream_tokens(CorpusTotals *totals, const TokenStream *stream, Error *error) {
    SCOPED_ARENA(arena);
    TextReader *reader = text_open(&arena, stream->paths, error);
    if (!reader) return false;
    Batch batch = {stream, totals, &arena, .threads = stream->threads > 0 ? stream->threads : usable_cores()};
    RESERVE(&arena, batch.text, TEXT_PART_BYTES);
    batch.workers = NEW(&arena, Worker, batch.threads);
    for (Worker *worker = batch.workers; worker < batch.workers + batch.threads; worker++) {
        arena_defer(&arena, free_arena, &worker->arena);
        worker->failed_span = -1;
        worker->encoder =
            (Encoder){stream->tokenizer->vocabulary, &worker->arena, &worker->ids, .error = &worker->error};
        encoder_add_cache(&worker->encoder, &worker->arena, INT64_MAX);
    }
    TextPart part;
    for (int status; (status = text_next(reader, &part, error));) {
        if (status < 0) return false;
        add_part(&batch, &part);
        int64_t held = batch.open.start + batch.spans.count * (int64_t)sizeof(Span);
        if (held >= (int64_t)batch.threads * BATCH_BYTES_A_THREAD && !flush(&batch, error)) return false;
    }
    close_span(&batch, batch.open.size);
    return flush(&batch, error);
}
