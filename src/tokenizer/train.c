// Trains a SentencePiece model on an even sample of the text.
#include "tokenizer/spm.h"
#include "tokenizer/text.h"
#include "tokenizer/vocabulary.h"

#include <inttypes.h>
#include <string.h>
#include <utf8proc.h>

enum {
    BLOCK_BYTES = 2048, // one sentence to the library, which skips those over 4192 bytes
    FIXED_PIECES = 3 + 256,
    MIN_PIECES = 300,
    MAX_PIECES = 1 << 20,
    CHARACTERS = 0x110000,
};

// Block k holds the characters that start at bytes k * BLOCK_BYTES and onward of all the text.
typedef struct {
    int64_t size;
    char text[BLOCK_BYTES + 4];
} Block;

typedef struct {
    Block *blocks; // blocks 0, stride, 2 * stride, ...
    int64_t count, capacity, stride;
    int64_t offset; // bytes seen
} Sample;

// The size of the text is not known beforehand, so a full sample drops every other block.
static void sample_add(Sample *sample, const char *text, int64_t size) {
    for (int64_t at = 0, end; at < size; sample->offset += end - at, at = end) {
        end = min64(size, at + BLOCK_BYTES - sample->offset % BLOCK_BYTES);
        while (end < size && utf8_continues(text[end])) end++;
        int64_t index = sample->offset / BLOCK_BYTES;
        if (index == sample->capacity * sample->stride) {
            sample->count /= 2;
            sample->stride *= 2;
            for (int64_t i = 1; i < sample->count; i++) sample->blocks[i] = sample->blocks[2 * i];
        }
        if (index % sample->stride) continue;
        Block *block = &sample->blocks[index / sample->stride];
        if (block == sample->blocks + sample->count) sample->blocks[sample->count++].size = 0;
        memcpy(block->text + block->size, text + at, end - at);
        block->size += end - at;
    }
}

// Joins the blocks before `limit` with NULs, after one space, which must have a piece whatever the text.
static int64_t join_blocks(char *sentences, const Sample *sample, int64_t limit) {
    char *end = stpcpy(sentences, " ") + 1;
    for (int64_t i = 0; i < sample->count; i++) {
        const Block *block = &sample->blocks[i];
        int64_t size = clamp64(limit - i * sample->stride * BLOCK_BYTES, 0, block->size);
        end = (char *)mempcpy(end, block->text, utf8_valid_prefix(block->text, size)) + 1;
    }
    return end - sentences;
}

// Every character that the library sees takes a piece. Rare ones, and the space mark, are left to the byte
// pieces instead: they become tabs, which it reads as boundaries.
static void hide_rare_characters(char *text, int64_t size, int64_t most_characters) {
    SCOPED_ARENA(arena);
    int32_t *counts = NEW(&arena, int32_t, CHARACTERS), character;
    LIST(int32_t) seen = {0};
    for (int64_t at = 0; at < size;) {
        at += utf8proc_iterate((uint8_t *)text + at, size - at, &character);
        if (counts[character]++ == 0) PUSH(&arena, seen, character);
    }
    counts[0x2581] = 0;
    counts[0] = counts[' '] = INT32_MAX;
    int64_t least = 0;
    for (int64_t kept = INT64_MAX; kept > most_characters;) {
        least += 1 + least / 16;
        kept = 0;
        for (int64_t i = 0; i < seen.count; i++) kept += counts[seen.items[i]] >= least;
    }
    for (int64_t at = 0, length; at < size; at += length) {
        length = utf8proc_iterate((uint8_t *)text + at, size - at, &character);
        if (counts[character] < least) memset(text + at, '\t', length);
    }
}

typedef struct {
    Arena *arena;
    Bytes bytes;
} Result;

static void take_result(void *context, const char *data, int64_t size) {
    Result *result = context;
    result->bytes = (Bytes){memcpy(NEW(result->arena, char, size + 1), data, size), size};
}

// A token for every 500 bytes or so, since rarer ones would hardly be seen.
static int64_t usual_vocab_size(int64_t text_bytes) {
    int64_t size = 512;
    while (size < 8192 && size * 1000 <= text_bytes) size *= 2;
    return size;
}

static bool train_model(Result *result, const TokenizerTraining *training, Error *error) {
    if (training->vocab_size && (training->vocab_size < MIN_PIECES || training->vocab_size > MAX_PIECES))
        return FAIL_USAGE(error,
                          "a SentencePiece vocabulary has %d to %d tokens, not %" PRId64
                          "; change --vocab-size, or use --tokenizer bytes",
                          MIN_PIECES, MAX_PIECES, training->vocab_size);
    Arena *arena = result->arena;
    int64_t budget = training->sample_bytes ? min64(training->sample_bytes, 1 << 30) : 8 << 20;
    Sample sample = {.capacity = 2 * max64(budget / BLOCK_BYTES / 2, 1), .stride = 1};
    sample.blocks = NEW(arena, Block, sample.capacity);
    TextReader *reader = text_open(arena, training->paths, error);
    if (!reader) return false;
    TextPart part;
    for (int status; (status = text_next(reader, &part, error));) {
        if (status < 0) return false;
        if (part.starts_document) sample_add(&sample, "", 1); // a NUL ends the sentence
        sample_add(&sample, part.text, part.size);
    }
    char *sentences = NEW(arena, char, sample.count * sizeof(Block) + 2);
    int64_t size =
        join_blocks(sentences, &sample, (int64_t)((double)sample.offset * (1 - training->held_out)));
    const int64_t vocab_size = training->vocab_size ? training->vocab_size : usual_vocab_size(sample.offset);
    hide_rare_characters(sentences, size, (vocab_size - FIXED_PIECES) * 3 / 4);
    const char *options =
        arena_format(arena,
                     "model_type bpe vocab_size %" PRId64 " hard_vocab_limit false byte_fallback true "
                     "character_coverage 1 normalization_rule_name identity add_dummy_prefix false "
                     "remove_extra_whitespaces false allow_whitespace_only_pieces true split_digits true "
                     "num_threads 1 minloglevel 2",
                     vocab_size);
    return spm_train(options, sentences, size, take_result, result) ||
           FAIL(error, "SentencePiece cannot learn from this text (%s); use --tokenizer bytes",
                (const char *)result->bytes.data);
}

Tokenizer *tokenizer_train(Arena *arena, const TokenizerTraining *training, Error *error) {
    SCOPED_ARENA(scratch);
    Result result = {.arena = &scratch};
    return train_model(&result, training, error) ? sentencepiece_tokenizer(arena, result.bytes, NULL, error)
                                                 : NULL;
}
