// Addition problems, as McLeish et al. (2024) write them. Every pair of operand lengths is equally likely.
#include "llm/sources.h"

enum { EOS = 3, ZERO = 4, PLUS = 14, EQUALS = 17 }; // in tokenizer_arithmetic

typedef struct {
    Source source;
    Additions additions;
} AdditionSource;

static void add_problem(Batch *batch, const Additions *a, Random random) {
    int32_t tokens[3 * MAX_DIGITS + 4], column[MAX_DIGITS + 1];
    int64_t count = 0, columns = 0;
    for (int operand = 0; operand < 2; operand++) {
        int64_t digits = a->least[operand] + random_below(&random, a->most[operand] - a->least[operand] + 1);
        for (int64_t i = 0; i < digits; i++) {
            int32_t digit =
                (int32_t)(i == digits - 1 ? 1 + random_below(&random, 9) : random_below(&random, 10));
            column[i] = digit + (i < columns ? column[i] : 0);
            tokens[count++] = ZERO + digit;
        }
        columns = max64(columns, digits);
        tokens[count++] = operand ? EQUALS : PLUS;
    }
    int64_t answer = count;
    for (int32_t i = 0, carry = 0; i < columns || carry; i++, carry /= 10) {
        carry += i < columns ? column[i] : 0;
        tokens[count++] = ZERO + carry % 10;
    }
    tokens[count++] = EOS;
    batch_add_tokens(batch, tokens, count, answer);
}

static bool fill(const Source *source, Batch *batch, const int64_t *numbers, int64_t count,
                 UNUSED Error *error) {
    const Additions *a = &((const AdditionSource *)source)->additions;
    batch->length = source->capacity.length;
    for (int64_t i = 0; i < count; i++) add_problem(batch, a, random_at(a->key, numbers[i]));
    return true;
}

Source *addition_source(Arena *arena, const Additions *a) {
    AdditionSource *s = NEW(arena, AdditionSource, 1);
    int64_t longer = max64(a->most[0], a->most[1]);
    *s = (AdditionSource){
        {{.length = a->most[0] + a->most[1] + longer + 3, .targets = longer + 2}, .fill = fill}, *a};
    return &s->source;
}
