// A model's answers to SCROLLS examples.
#include "eval/scrolls.h"
#include "llm/generate.h"
#include "llm/score.h"
#include "llm/sources.h"

#include <ctype.h>
#include <math.h>

static bool generate(Example *examples, int64_t count, Arena *arena, const Answering *a, Error *error) {
    SCOPED_ARENA(scratch);
    Ids *rows = NEW(&scratch, Ids, count);
    int64_t *starts = NEW(&scratch, int64_t, count);
    for (int64_t i = 0; i < count; i++) {
        prompt_write(rows + i, &scratch, &examples[i].prompt, a->format.length - a->answer_tokens);
        starts[i] = rows[i].count;
    }
    if (!llm_generate(rows, count, &scratch, a->llm,
                      &(Sampling){a->answer_tokens, .top_p = 1, .scaled_for = a->scaled_for}, error))
        return false;
    for (int64_t i = 0; i < count; i++) {
        Bytes text = tokenizer_decode(a->format.tokenizer, arena, rows[i].items + starts[i],
                                      rows[i].count - starts[i]);
        while (text.size && isspace(text.data[0])) text = (Bytes){text.data + 1, text.size - 1};
        while (text.size && isspace(text.data[text.size - 1])) text.size--;
        examples[i].prediction = text;
    }
    return true;
}

// By the summed log-probability of each option's tokens, all under one scaling. An empty one is never chosen.
static bool rank(Example *example, const Answering *a, Error *error) {
    SCOPED_ARENA(scratch);
    Texts options = example->options;
    Scored *rows = NEW(&scratch, Scored, options.count);
    int64_t length = a->scaled_for;
    for (int64_t i = 0; i < options.count; i++) {
        Ids answer;
        if (!answer_encode(&answer, &scratch, &a->format, options.items[i], a->answer_tokens, error))
            return false;
        prompt_write(&rows[i].ids, &scratch, &example->prompt, a->format.length - a->answer_tokens);
        rows[i].first_target = rows[i].ids.count;
        ids_append(&rows[i].ids, &scratch, answer.items, answer.count);
        length = max64(length, rows[i].ids.count - 1);
    }
    for (int64_t i = 0; i < options.count; i++) rows[i].scaled_for = length;
    if (!llm_score(rows, options.count, &scratch, a->llm, error)) return false;
    double best = -INFINITY;
    example->ranked = options.items[0];
    for (int64_t i = 0; i < options.count; i++) {
        int64_t size = rows[i].ids.count - rows[i].first_target;
        double sum = 0;
        for (int64_t t = 0; t < size; t++) sum += rows[i].logprobs[t];
        if (size && sum > best) {
            best = sum;
            example->ranked = options.items[i];
        }
    }
    return true;
}

bool scrolls_predict(Example *examples, int64_t count, Arena *arena, const Answering *a, Error *error) {
    for (Example *example = examples; example < examples + count; example++) {
        if (example->options.count && !rank(example, a, error)) return false;
        example->prediction = example->ranked;
    }
    return a->rank_only || generate(examples, count, arena, a, error);
}
