// Encodes with byte-level BPE: PCRE2 finds the words, and a heap orders each word's merges.
#include "tokenizer/bpe.h"

#include "base/random.h"
#include "tokenizer/text.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>
#include <utf8proc.h>

enum { MAX_PATTERNS = 16, MAX_PATTERN_BYTES = 4096, SHORT_WORD = 64 };

static int32_t *token_slot(const Vocabulary *vocabulary, Bytes spelling) {
    const Bpe *bpe = vocabulary->model;
    for (uint64_t i = hash_bytes(0, spelling.data, spelling.size);; i++) {
        int32_t *slot = &bpe->tokens[i & bpe->mask];
        if (!*slot) return slot;
        Bytes held = vocabulary->spellings[*slot - 1];
        if (held.size == spelling.size && memcmp(held.data, spelling.data, held.size) == 0) return slot;
    }
}

// -1 if there is none.
static int32_t find_token(const Vocabulary *vocabulary, Bytes spelling) {
    return *token_slot(vocabulary, spelling) - 1;
}

void bpe_add_token(Vocabulary *vocabulary, int32_t id, Bytes spelling) {
    vocabulary->spellings[id] = spelling;
    *token_slot(vocabulary, spelling) = id + 1;
    if (spelling.size == 1) ((Bpe *)vocabulary->model)->byte_ids[spelling.data[0]] = id;
}

static Merge *merge_slot(const Bpe *bpe, int32_t left, int32_t right) {
    for (uint64_t i = hash_bytes(0, (int32_t[]){left, right}, 8);; i++) {
        Merge *slot = &bpe->merges[i & bpe->mask];
        if (!slot->rank || (slot->left == left && slot->right == right)) return slot;
    }
}

void bpe_add_merge(Vocabulary *vocabulary, int32_t left, int32_t right, int32_t merged) {
    Bpe *bpe = vocabulary->model;
    Merge merge = *merge_slot(bpe, left, right) = (Merge){left, right, merged, ++bpe->merge_count};
    vocabulary->hash = hash_bytes(vocabulary->hash, &merge, sizeof merge);
}

static void free_pattern(void *code) { pcre2_code_free(code); }

bool bpe_add_pattern(Vocabulary *vocabulary, Arena *arena, const char *pattern, Error *error) {
    Bpe *bpe = vocabulary->model;
    if (bpe->patterns.count == MAX_PATTERNS || strlen(pattern) > MAX_PATTERN_BYTES)
        return FAIL(error,
                    "its patterns are over the limit of %d, or of %d bytes each; use another tokenizer",
                    MAX_PATTERNS, MAX_PATTERN_BYTES);
    int status;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                     PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                                     &status, &offset, NULL);
    if (!code)
        return FAIL(error, "the Split pattern is not supported at its byte %zu; use another tokenizer",
                    offset);
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); // without it, matching is only slower
    arena_defer(arena, free_pattern, code);
    PUSH(arena, bpe->patterns, code);
    vocabulary->hash = hash_bytes(vocabulary->hash, pattern, (int64_t)strlen(pattern));
    return true;
}

// A word is a linked list of symbols. The heap holds rank << 32 | position for each pair that may merge.
typedef struct {
    int32_t id, previous, next; // -1 for a symbol merged away, and past the ends
} Symbol;

typedef struct {
    int64_t *keys, count;
} Heap;

static void heap_push(Heap *heap, int64_t key) {
    int64_t at = heap->count++;
    for (; at && heap->keys[(at - 1) / 2] > key; at = (at - 1) / 2) heap->keys[at] = heap->keys[(at - 1) / 2];
    heap->keys[at] = key;
}

static int64_t heap_pop(Heap *heap) {
    int64_t *keys = heap->keys, top = keys[0], last = keys[--heap->count], at = 0;
    for (int64_t child; (child = 2 * at + 1) < heap->count; at = child) {
        child += child + 1 < heap->count && keys[child + 1] < keys[child];
        if (last <= keys[child]) break;
        keys[at] = keys[child];
    }
    keys[at] = last;
    return top;
}

static Merge merge_at(const Bpe *bpe, const Symbol *symbols, int32_t at) {
    if (at < 0 || symbols[at].next < 0) return (Merge){0};
    return *merge_slot(bpe, symbols[at].id, symbols[symbols[at].next].id);
}

static void offer_pair(Heap *heap, const Bpe *bpe, const Symbol *symbols, int32_t at) {
    int64_t rank = merge_at(bpe, symbols, at).rank;
    if (rank) heap_push(heap, rank << 32 | at);
}

// Merges in place, and returns how many ids are left.
static int64_t merge_ids(const Bpe *bpe, int32_t *ids, int32_t count) {
    SCOPED_ARENA(scratch);
    Symbol few_symbols[SHORT_WORD];
    int64_t few_keys[2 * SHORT_WORD]; // a merge takes one key out and puts at most two in
    Symbol *symbols = count <= SHORT_WORD ? few_symbols : NEW(&scratch, Symbol, count);
    Heap heap = {count <= SHORT_WORD ? few_keys : NEW(&scratch, int64_t, 2 * (int64_t)count), 0};
    for (int32_t i = 0; i < count; i++) symbols[i] = (Symbol){ids[i], i - 1, i + 1 < count ? i + 1 : -1};
    for (int32_t i = 0; i < count; i++) offer_pair(&heap, bpe, symbols, i);
    while (heap.count) {
        int64_t key = heap_pop(&heap);
        int32_t at = (int32_t)key;
        Merge merge = merge_at(bpe, symbols, at);
        if (merge.rank != key >> 32) continue; // the pair has changed since
        Symbol *left = &symbols[at], *right = &symbols[left->next];
        *left = (Symbol){merge.merged, left->previous, right->next};
        right->id = -1;
        if (left->next >= 0) symbols[left->next].previous = at;
        offer_pair(&heap, bpe, symbols, left->previous);
        offer_pair(&heap, bpe, symbols, at);
    }
    int64_t kept = 0;
    for (int32_t i = 0; i < count; i++)
        if (symbols[i].id >= 0) ids[kept++] = symbols[i].id;
    return kept;
}

static int32_t character_around(const char *text, int64_t at, int64_t size) {
    while (utf8_continues(text[at])) at--;
    int32_t character;
    utf8proc_iterate((const uint8_t *)text + at, size - at, &character);
    return character;
}

static bool refuse_character(int32_t character, Error *error) {
    uint8_t shown[5] = {0};
    utf8proc_encode_char(character < ' ' ? '?' : character, shown);
    return FAIL(error, "the tokenizer has no token for '%s' (U+%04X); leave it out", shown, character);
}

static bool encode_word(Encoder *encoder, const char *word, int64_t size) {
    const Bpe *bpe = encoder->vocabulary->model;
    RESERVE(encoder->arena, *encoder->ids, size);
    int32_t *ids = encoder->ids->items + encoder->ids->count, count = 0;
    int32_t whole =
        bpe->whole_words ? find_token(encoder->vocabulary, (Bytes){(const uint8_t *)word, size}) : -1;
    if (whole >= 0) ids[count++] = whole;
    for (int64_t i = 0; whole < 0 && i < size; i++) {
        ids[count] = bpe->byte_ids[(uint8_t)word[i]];
        if (ids[count] >= 0)
            count++;
        else if (!bpe->drops_unknown)
            return refuse_character(character_around(word, i, size), encoder->error);
    }
    encoder->ids->count += bpe->merge_count ? merge_ids(bpe, ids, count) : count;
    return true;
}

// The matches of one pattern, and the text between them, each go on to the next pattern.
static bool split(Encoder *encoder, pcre2_match_data *match, int level, const char *text, int64_t size) {
    const Bpe *bpe = encoder->vocabulary->model;
    if (size == 0) return true;
    if (level == bpe->patterns.count) return encode_cached(encoder, encode_word, text, size);
    for (int64_t at = 0, end; at < size; at = end) {
        int status = pcre2_match(bpe->patterns.items[level], (PCRE2_SPTR)text, size, at,
                                 PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match, NULL);
        if (status < PCRE2_ERROR_NOMATCH)
            return FAIL(encoder->error,
                        "the tokenizer's Split pattern backtracks too far in this text (PCRE2 error %d); use "
                        "another tokenizer",
                        status);
        const PCRE2_SIZE *found = pcre2_get_ovector_pointer(match);
        int64_t start = status < 0 ? size : (int64_t)found[0];
        end = status < 0 ? size : (int64_t)found[1];
        if (!split(encoder, match, level + 1, text + at, start - at) ||
            !split(encoder, match, level + 1, text + start, end - start))
            return false;
    }
    return true;
}

static bool encode(Encoder *encoder, const char *text, int64_t size, UNUSED bool starts_document) {
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    bool done = split(encoder, match, 0, text, size);
    pcre2_match_data_free(match);
    return done;
}

// The patterns of GPT-2, Llama 3 and their kin all end a word where a letter meets a space, a newline or
// non-ASCII punctuation.
static bool can_cut(const Vocabulary *vocabulary, const char *text, int64_t at, int64_t size) {
    const Bpe *bpe = vocabulary->model;
    if (vocabulary->joined[(uint8_t)text[at - 1]][(uint8_t)text[at]]) return false;
    if (bpe->patterns.count == 0) return bpe->merge_count == 0;
    utf8proc_category_t before = utf8proc_category(character_around(text, at - 1, size));
    int32_t after = character_around(text, at, size);
    return before >= UTF8PROC_CATEGORY_LU && before <= UTF8PROC_CATEGORY_LO &&
           (after == ' ' || after == '\n' ||
            (after > 127 && utf8proc_category(after) == UTF8PROC_CATEGORY_PO));
}

Bpe *bpe_new(Arena *arena, Vocabulary *vocabulary, int64_t most) {
    Bpe *bpe = vocabulary->model = NEW(arena, Bpe, 1);
    while (bpe->mask < 2 * most) bpe->mask = 2 * bpe->mask + 1;
    bpe->merges = NEW(arena, Merge, bpe->mask + 1);
    bpe->tokens = NEW(arena, int32_t, bpe->mask + 1);
    memset(bpe->byte_ids, -1, sizeof bpe->byte_ids);
    vocabulary->encode = encode;
    vocabulary->can_cut = can_cut;
    return bpe;
}
