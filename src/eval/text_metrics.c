// Compares texts by their words. Case, word boundaries and white space follow Python's str and re.
#include "eval/text_metrics.h"

#include "base/random.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

typedef LIST(int32_t) Characters;
typedef LIST(uint64_t) Words; // hashed

static bool in_categories(int32_t c, const char *names) { return strstr(names, utf8proc_category_string(c)); }
static bool is_word_character(int32_t c) { return in_categories(c, "Lu Ll Lt Lm Lo Nd Nl No"); }

static bool is_space(int32_t c) {
    int class = utf8proc_get_property(c)->bidi_class;
    return class == UTF8PROC_BIDI_CLASS_WS || class == UTF8PROC_BIDI_CLASS_B ||
           class == UTF8PROC_BIDI_CLASS_S || in_categories(c, "Zs");
}

static bool is_case_ignorable(int32_t c) {
    static const int32_t WITHIN_WORDS[] = {'\'',   '.',    ':',    0xb7,   0x387,  0x55f,
                                           0x5f4,  0x2018, 0x2019, 0x2024, 0x2027, 0xfe13,
                                           0xfe52, 0xfe55, 0xff07, 0xff0e, 0xff1a};
    for (int64_t i = 0; i < COUNT(WITHIN_WORDS); i++)
        if (c == WITHIN_WORDS[i]) return true;
    return in_categories(c, "Mn Me Cf Lm Sk");
}

static bool cased_neighbour(Characters text, int64_t at, int step) {
    do at += step;
    while (at >= 0 && at < text.count && is_case_ignorable(text.items[at]));
    int32_t c = at >= 0 && at < text.count ? text.items[at] : ' ';
    return in_categories(c, "Lu Ll Lt") || utf8proc_tolower(c) != utf8proc_toupper(c);
}

static Characters lower_case(Arena *arena, Bytes bytes) {
    enum { DOTTED_I = 0x130, DOT_ABOVE = 0x307, SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2 };
    Characters text = {NEW(arena, int32_t, bytes.size), .count = 0},
               lower = {NEW(arena, int32_t, bytes.size), .count = 0};
    for (int64_t at = 0; at < bytes.size; text.count++)
        at += max64(1, utf8proc_iterate(bytes.data + at, bytes.size - at, text.items + text.count));
    for (int64_t i = 0; i < text.count; i++) {
        int32_t c = text.items[i];
        bool ends_word = c == SIGMA && cased_neighbour(text, i, -1) && !cased_neighbour(text, i, 1);
        lower.items[lower.count++] = ends_word ? FINAL_SIGMA : utf8proc_tolower(c);
        if (c == DOTTED_I) lower.items[lower.count++] = DOT_ABOVE;
    }
    return lower;
}

static bool is_article(const int32_t *word, int64_t size) {
    return (size == 1 && word[0] == 'a') || (size == 2 && word[0] == 'a' && word[1] == 'n') ||
           (size == 3 && word[0] == 't' && word[1] == 'h' && word[2] == 'e');
}

Bytes normalize_answer(Arena *arena, Bytes bytes) {
    SCOPED_ARENA(scratch);
    Characters text = lower_case(&scratch, bytes);
    int32_t *c = text.items;
    int64_t count = 0, size = 0;
    for (int64_t i = 0; i < text.count; i++)
        if (c[i] >= 128 || !ispunct(c[i])) c[count++] = c[i];
    for (int64_t start = 0, end; start < count; start = end + 1) {
        for (end = start; end < count && is_word_character(c[end]);) end++;
        if (!is_article(c + start, end - start)) continue;
        while (start < end) c[start++] = ' ';
    }
    uint8_t *out = NEW(arena, uint8_t, 4 * count + 1);
    for (int64_t i = 0; i < count; i++) {
        if (is_space(c[i])) continue;
        if (size && is_space(c[i - 1])) out[size++] = ' ';
        size += utf8proc_encode_char(c[i], out + size);
    }
    return (Bytes){out, size};
}

double exact_match(Bytes prediction, Bytes reference) {
    SCOPED_ARENA(scratch);
    Bytes a = normalize_answer(&scratch, prediction), b = normalize_answer(&scratch, reference);
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static Words split_at_spaces(Arena *arena, Bytes text) {
    Words words = {NEW(arena, uint64_t, text.size / 2 + 1), .count = 0};
    for (int64_t start = 0, end; start < text.size; start = end + 1) {
        for (end = start; end < text.size && text.data[end] != ' ';) end++;
        if (end > start) words.items[words.count++] = hash_bytes(0, text.data + start, end - start);
    }
    return words;
}

static int ascending(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static Words sorted_ngrams(Arena *arena, Words words, int64_t n) {
    Words grams = {NEW(arena, uint64_t, words.count + 1), .count = max64(0, words.count - n + 1)};
    for (int64_t i = 0; i < grams.count; i++)
        grams.items[i] =
            n == 1 ? words.items[i] : hash_bytes(0, words.items + i, n * (int64_t)sizeof *words.items);
    qsort(grams.items, grams.count, sizeof *grams.items, ascending);
    return grams;
}

static double f_measure(int64_t common, Words a, Words b) {
    return common ? 2 * (double)common / (double)(a.count + b.count) : 0;
}

static double ngram_overlap(Arena *arena, Words a, Words b, int64_t n) {
    a = sorted_ngrams(arena, a, n);
    b = sorted_ngrams(arena, b, n);
    int64_t common = 0;
    for (int64_t i = 0, j = 0; i < a.count && j < b.count;) {
        int order = ascending(a.items + i, b.items + j);
        common += order == 0;
        i += order <= 0;
        j += order >= 0;
    }
    return f_measure(common, a, b);
}

double word_f1(Bytes prediction, Bytes reference) {
    SCOPED_ARENA(scratch);
    return ngram_overlap(&scratch, split_at_spaces(&scratch, normalize_answer(&scratch, prediction)),
                         split_at_spaces(&scratch, normalize_answer(&scratch, reference)), 1);
}

// Numbers each word by a place of it in `sorted`, or by the place past the end.
static int64_t *number_words(Arena *arena, Words words, Words sorted) {
    int64_t *numbers = NEW(arena, int64_t, words.count);
    for (int64_t i = 0; i < words.count; i++) {
        const uint64_t *found =
            bsearch(words.items + i, sorted.items, sorted.count, sizeof *found, ascending);
        numbers[i] = found ? found - sorted.items : sorted.count;
    }
    return numbers;
}

// Bit-parallel (Crochemore et al., 2001): a zero in `row` marks a word of a at which the subsequence grows.
// Taking 64 words of a at a time, with a carry for each word of b, keeps the memory linear.
static int64_t longest_common_subsequence(Arena *arena, Words a, Words b) {
    Words sorted = sorted_ngrams(arena, a, 1);
    const int64_t *x = number_words(arena, a, sorted), *y = number_words(arena, b, sorted);
    uint64_t *places = NEW(arena, uint64_t, a.count + 1);
    uint8_t *carry = NEW(arena, uint8_t, b.count);
    int64_t length = 0;
    for (int64_t first = 0; first < a.count; first += 64) {
        int64_t size = min64(64, a.count - first);
        for (int64_t i = 0; i < size; i++) places[x[first + i]] |= (uint64_t)1 << i;
        uint64_t row = UINT64_MAX;
        for (int64_t j = 0; j < b.count; j++) {
            uint64_t matches = places[y[j]];
            unsigned __int128 sum = (unsigned __int128)row + (row & matches) + carry[j];
            carry[j] = (uint8_t)(sum >> 64);
            row = (uint64_t)sum | (row & ~matches);
        }
        length += __builtin_popcountll(~row);
        for (int64_t i = 0; i < size; i++) places[x[first + i]] = 0;
    }
    return length;
}

static Words rouge_words(Arena *arena, Bytes bytes) {
    Characters text = lower_case(arena, bytes);
    uint8_t *plain = NEW(arena, uint8_t, text.count);
    for (int64_t i = 0; i < text.count; i++)
        plain[i] = (uint8_t)(text.items[i] < 128 && isalnum(text.items[i]) ? text.items[i] : ' ');
    return split_at_spaces(arena, (Bytes){plain, text.count});
}

void rouge(double scores[3], Bytes prediction, Bytes reference) {
    SCOPED_ARENA(scratch);
    Words a = rouge_words(&scratch, prediction), b = rouge_words(&scratch, reference);
    scores[0] = ngram_overlap(&scratch, a, b, 1);
    scores[1] = ngram_overlap(&scratch, a, b, 2);
    scores[2] = f_measure(longest_common_subsequence(&scratch, a, b), a, b);
}
