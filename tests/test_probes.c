// Probes: their lengths, their answers as a reader of the text would find them, and that they can be learned.
#include "llm/probes.h"
#include "llm/sources.h"
#include "support.h"

#include <ctype.h>

typedef struct {
    const char *prompt, *answer;
    Ids ids;
} Written;

static Written write_out(Arena *arena, const Probe *probe, int64_t number) {
    Error error;
    const Source *source = probe_source(arena, probe, &error);
    assert_ok(source);
    Capacity capacity = source->capacity;
    capacity.sequences = 1;
    Batch *b = batch_alone(arena, capacity);
    assert_ok(source->fill(source, b, &number, 1, &error));
    assert_in_range(b->targets, 1, capacity.targets);
    assert_int_equal(b->target_row[b->targets - 1], b->rows - 1);
    Bytes prompt = tokenizer_decode(probe->tokenizer, arena, b->token, b->target_row[0] + 1),
          answer = tokenizer_decode(probe->tokenizer, arena, b->target, b->targets);
    Written problem = {(const char *)prompt.data, (const char *)answer.data, .ids = {0}};
    ids_append(&problem.ids, arena, b->token, b->rows);
    PUSH(arena, problem.ids, b->target[b->targets - 1]);
    return problem;
}

static const Tokenizer *word_tokenizer(Arena *arena) {
    Error error;
    const char *path =
        scratch_text(arena, scratch_folder(arena), "words.txt",
                     "The secret code is in the river. The road is long, and the locker runs to the sea.");
    const Tokenizer *tokenizer =
        tokenizer_train(arena, &(TokenizerTraining){{&path, 1, 1}, .vocab_size = 400}, &error);
    assert_ok(tokenizer);
    return tokenizer;
}

static void problems_fit_exactly_from_the_named_minimum_on(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const Tokenizer *tokenizers[] = {tokenizer_bytes(&arena), word_tokenizer(&arena)};
    for (int i = 0; i < 2 * (PROBE_COPY + 1); i++) {
        Probe probe = {(ProbeKind)(i / 2), tokenizers[i % 2], tokenizers[i % 2]->bos, 3, .depth = -1};
        assert_fails(probe_source(&arena, &probe, &error), "at least ");
        int64_t least = strtol(strstr(error.message, "at least ") + 9, NULL, 10);
        probe.length = least - 1;
        assert_fails(probe_source(&arena, &probe, &error), "at least ");
        for (probe.length = least; probe.length < 4 * least; probe.length += 1 + (probe.length - least) / 2)
            assert_int_equal(write_out(&arena, &probe, probe.length).ids.count, probe.length);
    }
}

// The first tokenizer adds a space before whatever it is given.
static void a_question_and_its_answer_have_the_tokens_of_one_text(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const Tokenizer *tokenizers[] = {tokenizer_load(&arena, "tests/fixtures/tokenizer/llama.model", &error),
                                     tokenizer_load(&arena, "tests/fixtures/tokenizer/split.json", &error),
                                     word_tokenizer(&arena)};
    for (int i = 0; i < COUNT(tokenizers) * PROBE_COPY; i++) {
        const Tokenizer *tokenizer = tokenizers[i / PROBE_COPY];
        assert_ok(tokenizer);
        Ids ids = write_out(&arena, &(Probe){i % PROBE_COPY, tokenizer, -1, 400, .depth = 0.5}, i).ids,
            again = {0};
        const char *text = (const char *)tokenizer_decode(tokenizer, &arena, ids.items, ids.count).data;
        assert_null(strstr(text, "  "));
        assert_ok(tokenizer_encode(tokenizer, &again, &arena, text, (int64_t)strlen(text), &error));
        int64_t compared = 0; // from the end; the filler may begin within a word
        while (compared < min64(ids.count, again.count) &&
               ids.items[ids.count - 1 - compared] == again.items[again.count - 1 - compared])
            compared++;
        assert_contains(
            (const char *)tokenizer_decode(tokenizer, &arena, ids.items + ids.count - compared, compared)
                .data,
            "Which");
    }
}

static const char *solve(Arena *arena, ProbeKind kind, const char *prompt) {
    const char *question = strchr(prompt, '?'), *answer = "";
    if (kind == PROBE_PASSKEY || kind == PROBE_COPY) {
        const char *start = strchr(prompt, '#') + 1;
        for (; isdigit(*start) || isupper(*start); start++)
            answer = arena_format(arena, "%s%c", answer, *start);
        return answer;
    }
    char wanted = question[1];
    for (const char *at = prompt; at < question; at++) {
        if (islower(*at) || (isdigit(*at) && kind != PROBE_TRACKING)) continue;
        if (*at == wanted)
            answer = arena_format(arena, "%s%.*s", answer, kind == PROBE_TRACKING ? 1 : 2, at + 1);
        if (kind == PROBE_TRACKING && *at == wanted) wanted = at[1];
        at++;
    }
    return answer;
}

static void answers_follow_from_the_prompts(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Probe probe = {.tokenizer = tokenizer_bytes(&arena), .bos = -1, .length = 60, .depth = -1};
    for (int64_t number = 0; number < 100; number++) {
        probe.kind = (ProbeKind)(number % (PROBE_COPY + 1));
        probe.varied = number % 2;
        Written problem = write_out(&arena, &probe, number);
        assert_string_equal(problem.answer, solve(&arena, probe.kind, problem.prompt));
    }
}

static void depth_places_the_key(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Probe probe = {PROBE_PASSKEY, tokenizer_bytes(&arena), -1, .length = 112};
    for (int quarter = 0; quarter <= 4; quarter++) {
        probe.depth = quarter / 4.0;
        assert_int_equal(strcspn(write_out(&arena, &probe, 0).prompt, "#"), 25 * quarter);
    }
    probe = (Probe){PROBE_PASSKEY, word_tokenizer(&arena), -1, 500, .depth = 0.5};
    Written problem = write_out(&arena, &probe, 0);
    assert_contains(problem.prompt, arena_format(&arena, ". The secret code is%s. Keep", problem.answer));
}

static void a_small_model_learns_the_passkey(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *run = path_join(&arena, scratch_folder(&arena), "run");
    phasor_ok(&arena,
              "train --task passkey --seq-len 16 --dim 32 --heads 2 --layers 2 --batch-size 32 --steps 400 "
              "--lr 0.01 --out %s",
              run);
    const json_t *result =
        outcome_json(&arena, phasor_ok(&arena, "eval passkey %s --lengths 16,64 --depths 0,1 --json", run));
    const json_t *trained = json_array_get(json_object_get(result, "lengths"), 0);
    assert_true(number_at(trained, "accuracy") > 0.7);
    assert_int_equal(json_array_size(json_object_get(trained, "by_depth")), 2);
    assert_refused(phasor(&arena, "eval passkey %s --lengths 16,8", run), 2, "at least 13 tokens");
    assert_refused(phasor(&arena, "eval passkey %s --depths 0,50", run), 2, "from 0 to 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(problems_fit_exactly_from_the_named_minimum_on),
        cmocka_unit_test(a_question_and_its_answer_have_the_tokens_of_one_text),
        cmocka_unit_test(answers_follow_from_the_prompts),
        cmocka_unit_test(depth_places_the_key),
        cmocka_unit_test(a_small_model_learns_the_passkey),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
