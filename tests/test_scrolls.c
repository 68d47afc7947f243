// SCROLLS: its measures, the prompts, and the way from input/output rows to a score and a submission.
#include "base/random.h"
#include "eval/scrolls.h"
#include "eval/text_metrics.h"
#include "llm/sources.h"
#include "support.h"

#include <archive.h>
#include <archive_entry.h>
#include <math.h>
#include <unistd.h>

static Bytes bytes_of(const char *text) { return (Bytes){(const uint8_t *)text, (int64_t)strlen(text)}; }

static void answers_are_normalised_as_python_does(UNUSED void **state) {
    SCOPED_ARENA(arena);
    static const char *const CASES[][2] = {
        {"  The cat's, AN apple!\t", "cats apple"},
        {"t.h.e theme a-b", "theme ab"},
        {"“the” end—a—b", "“ ” end— —b"},
        {"ÉTÉ\u00a0aé\u2003a²", "été aé a²"},
        {"ΟΔΟΣ Σ ΑΣΑ", "οδος σ ασα"},
        {"İ", "i\u0307"},
    };
    for (int64_t i = 0; i < COUNT(CASES); i++)
        assert_string_equal((const char *)normalize_answer(&arena, bytes_of(CASES[i][0])).data, CASES[i][1]);
    assert_true(exact_match(bytes_of("the"), bytes_of("")) == 1 &&
                word_f1(bytes_of("the"), bytes_of("")) == 0);
    assert_true(word_f1(bytes_of("x x y"), bytes_of("x")) == 0.5);
}

static void rouge_l_agrees_with_the_plain_table(UNUSED void **state) {
    enum { MOST = 200 };
    Random random = random_named(0, "words");
    for (int trial = 0; trial < 60; trial++) {
        char text[2][2 * MOST + 1] = {{0}};
        int64_t count[2], row[MOST + 1] = {0};
        for (int side = 0; side < 2; side++) {
            count[side] = 1 + random_below(&random, MOST);
            for (int64_t i = 0; i < count[side]; i++)
                text[side][2 * i] = (char)('a' + random_below(&random, 1 + trial % 20)),
                               text[side][2 * i + 1] = '-';
        }
        for (int64_t i = 0; i < count[0]; i++)
            for (int64_t j = 0, diagonal = 0; j < count[1]; j++) {
                int64_t above = row[j + 1];
                row[j + 1] = text[0][2 * i] == text[1][2 * j] ? diagonal + 1 : max64(above, row[j]);
                diagonal = above;
            }
        double scores[3];
        rouge(scores, bytes_of(text[0]), bytes_of(text[1]));
        assert_int_equal(llround(scores[2] * (double)(count[0] + count[1]) / 2), row[count[1]]);
    }
}

static void assert_prompt(const char *input, int64_t room, const char *expected, Cut cut) {
    SCOPED_ARENA(arena);
    Error error;
    PairFormat format = {tokenizer_bytes(&arena), -1, room + 1};
    Prompt prompt;
    Ids ids = {0};
    assert_ok(prompt_encode(&prompt, &arena, &format, bytes_of(input), &error));
    prompt_write(&ids, &arena, &prompt, room);
    assert_string_equal((const char *)tokenizer_decode(format.tokenizer, &arena, ids.items, ids.count).data,
                        expected);
    assert_int_equal(prompt_cut(&prompt, room), cut);
}

static void truncation_keeps_the_question(UNUSED void **state) {
    assert_prompt("Who?\n\nA text.\n", 22, "Who?\n\nA text.\n\nAnswer:", CUT_NOTHING);
    assert_prompt("Who?\n\nA text.", 21, "Who?\n\nA text\n\nAnswer:", CUT_DOCUMENT);
    assert_prompt("Who?\n\nA text.", 12, "Who\n\nAnswer:", CUT_QUESTION);
    assert_prompt("A text that is rather long.\nWho?", 28, "A text that is\nWho?\n\nAnswer:", CUT_DOCUMENT);
}

static void assert_ids(const Tokenizer *tokenizer, Ids ids, const char *text) {
    SCOPED_ARENA(arena);
    Error error;
    Ids together = {0};
    assert_ok(tokenizer_encode(tokenizer, &together, &arena, text, (int64_t)strlen(text), &error));
    assert_int_equal(ids.count, together.count);
    assert_memory_equal(ids.items, together.items, ids.count * sizeof(int32_t));
}

// The first tokenizer has a token for a full stop with its newlines. The second adds a space before a text.
static void a_row_has_the_tokens_of_its_text_in_one_piece(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *row = "Go home.\n\nAnswer: the lamp",
               *path = scratch_text(&arena, scratch_folder(&arena), "a.txt", row);
    const Tokenizer *tokenizers[] = {
        tokenizer_train(&arena, &(TokenizerTraining){{&path, 1, 1}, .vocab_size = 400}, &error),
        tokenizer_load(&arena, "tests/fixtures/tokenizer/llama.model", &error),
        tokenizer_load(&arena, "tests/fixtures/tokenizer/split.json", &error)};
    for (int64_t i = 0; i < COUNT(tokenizers); i++) {
        assert_ok(tokenizers[i]);
        PairFormat format = {tokenizers[i], -1, .length = 64};
        Prompt prompt;
        Ids ids = {0}, answer;
        assert_ok(prompt_encode(&prompt, &arena, &format, bytes_of("Go home."), &error) &&
                  answer_encode(&answer, &arena, &format, bytes_of("the lamp"), 16, &error));
        prompt_write(&ids, &arena, &prompt, 48);
        assert_ids(tokenizers[i], ids, "Go home.\n\nAnswer:");
        ids_append(&ids, &arena, answer.items, answer.count);
        assert_ids(tokenizers[i], ids, row);

        // Where one token would span the join, the text stays the same and its second part has tokens.
        const char *joins[][2] = {{"Ans", "wer"}, {"the l", "amp"}, {"the la", "mp"}, {"a", "nd"}};
        for (int64_t j = 0; j < COUNT(joins); j++) {
            ids.count = 0;
            assert_ok(tokenizer_encode(tokenizers[i], &ids, &arena, joins[j][0], (int64_t)strlen(joins[j][0]),
                                       &error));
            int64_t before = ids.count;
            assert_ok(encode_continuation(tokenizers[i], &ids, &arena, joins[j][1],
                                          (int64_t)strlen(joins[j][1]), &error));
            assert_true(ids.count > before);
            assert_string_equal(
                (const char *)tokenizer_decode(tokenizers[i], &arena, ids.items, ids.count).data,
                arena_format(&arena, "%s%s", joins[j][0], joins[j][1]));
        }
    }
}

static const char REFERENCES[] = "{\"id\": \"1\", \"input\": \"\", \"output\": \"exact match example\"}\n"
                                 "{\"id\": \"2\", \"input\": \"\", \"output\": \"hello\"}\n"
                                 "{\"id\": 3, \"input\": \"\", \"output\": \"commander kenobi\"}\n"
                                 "{\"id\": \"2\", \"input\": \"\", \"output\": \"hi there\"}\n";

// The example in the documentation of the benchmark's own metric.
static void all_seven_tasks_give_the_known_scores(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *folder = scratch_folder(&arena);
    for (const ScrollsTask *task = SCROLLS_TASKS; task < SCROLLS_TASKS + SCROLLS_TASK_COUNT; task++) {
        scratch_text(&arena, path_join(&arena, folder, task->name), "validation.jsonl", REFERENCES);
        scratch_text(&arena, folder, arena_format(&arena, "%s.validation.json", task->name),
                     "{\"1\": \" exact match example\", \"2\": \"hello there\", \"3\": "
                     "\"general,\\n\\\"kenobi\\\"\"}");
    }
    Outcome outcome = phasor_ok(&arena, "eval scrolls --data %s --predictions %s --out %s/out --json", folder,
                                folder, folder);
    const json_t *result = outcome_json(&arena, outcome), *tasks = json_object_get(result, "tasks");
    assert_true(number_at(json_object_get(tasks, "quality"), "score") == 33.3333);
    assert_true(number_at(json_object_get(tasks, "qasper"), "score") == 72.2222);
    assert_true(number_at(json_object_get(tasks, "qmsum"), "score") == 55.8136);
    assert_true(number_at(result, "score") == 54.0788);
    const char *csv = file_text(&arena, path_join(&arena, folder, "out/scrolls_predictions.csv"));
    assert_contains(csv, "Task,ID,Prediction\ngov_report,1, exact match example\n");
    assert_contains(csv, "\ncontract_nli,3,\"general,\n\"\"kenobi\"\"\"\n");
}

static void an_answer_is_trimmed_and_meets_its_best_reference(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *folder = scratch_folder(&arena),
               *data = scratch_text(&arena, folder, "d.jsonl",
                                    "{\"id\": 1, \"input\": \"\", \"output\": \"x\"}\n"
                                    "{\"id\": 1, \"input\": \"\", \"output\": \"y\"}\n");
    for (int i = 0; i < 4; i++) {
        Outcome outcome =
            phasor_ok(&arena, "eval scrolls --task %s --data %s --predictions %s --json",
                      i / 2 ? "qasper" : "contract_nli", data,
                      scratch_text(&arena, folder, "p.json", i % 2 ? "{\"1\": \" x\"}" : "{\"1\": \" y\"}"));
        assert_near(number_at(outcome_json(&arena, outcome), "score"), 100, 0);
    }
}

// Having no tokens, it would have the highest log-probability of all.
static void an_empty_option_is_never_the_likeliest(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *folder = scratch_folder(&arena),
               *data = scratch_text(
                   &arena, folder, "quality.jsonl",
                   "{\"id\": 1, \"input\": \"Which?\\n\\n (A) \\n (B) x\\n (C) \\n (D) \\n\\nA text.\", "
                   "\"output\": \"x\"}\n");
    phasor_ok(&arena,
              "train --data %s --tokenizer bytes --dim 16 --layers 1 --heads 2 --steps 1 --batch-size 1 "
              "--threads 1 --out %s/run",
              data, folder);
    Outcome outcome =
        phasor_ok(&arena, "eval scrolls %s/run --data %s --rank-only --threads 1 --out %s/out --json", folder,
                  data, folder);
    assert_near(number_at(outcome_json(&arena, outcome), "score"), 100, 0);
}

static void bad_files_are_named(UNUSED void **state) {
    SCOPED_ARENA(arena);
    static const char *const CASES[][3] = {
        {REFERENCES, "{\"1\": \"\", \"3\": \"\"}", "p.json is missing 1 of the ids"},
        {REFERENCES, "{\"1\": \"\", \"2\": \"\", \"3\": \"\", \"4\": \"\"}", "p.json has extra ids"},
        {REFERENCES, "{\"1\": 7}", "id '1' is not a string"},
        {"{\"id\": 1, \"input\": \"\"}\n{\"id\": 2}", "{}", "d.jsonl, line 2: no \"input\""},
        {"{\"input\": \"\"}", "{}", "d.jsonl, line 1: no \"id\""},
        {"{\"id\": 1, \"input\": \"\", \"output\": \"x\"}\n{\"id\": 2, \"input\": \"\"}", "{}",
         "line 2: no \"output\""},
    };
    const char *folder = scratch_folder(&arena);
    for (int64_t i = 0; i < COUNT(CASES); i++)
        assert_refused(phasor(&arena, "eval scrolls --task qasper --data %s --predictions %s",
                              scratch_text(&arena, folder, "d.jsonl", CASES[i][0]),
                              scratch_text(&arena, folder, "p.json", CASES[i][1])),
                       1, CASES[i][2]);
}

// The label follows from the first letter, and the document never fits.
static const char *labelled_rows(Arena *arena, const char *prefix, int count, bool outputs) {
    const char *rows = "";
    for (int i = 0; i < count; i++)
        rows = arena_format(arena, "%s{\"id\": \"%s%d\", \"input\": \"%c\\n\\n%0100d\", \"output\": %s}\n",
                            rows, prefix, i, "ec"[i % 2], i,
                            !outputs ? "null"
                            : i % 2  ? "\"Contradiction\""
                                     : "\"Entailment\"");
    return rows;
}

static const char *task_zip(Arena *arena, const char *folder) {
    static const char *const SPLITS[] = {"train", "validation", "test"};
    const char *path = path_join(arena, folder, "contract_nli.zip");
    struct archive *zip = archive_write_new();
    archive_write_set_format_zip(zip);
    assert_int_equal(archive_write_open_filename(zip, path), ARCHIVE_OK);
    for (int i = 0; i < 3; i++) {
        const char *rows = labelled_rows(arena, SPLITS[i], 20, i < 2);
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, arena_format(arena, "contract_nli/%s.jsonl", SPLITS[i]));
        archive_entry_set_filetype(entry, AE_IFREG);
        archive_write_header(zip, entry);
        archive_write_data(zip, rows, strlen(rows));
        archive_entry_free(entry);
    }
    assert_int_equal(archive_write_free(zip), ARCHIVE_OK);
    return path;
}

#define TINY "--dim 32 --heads 2 --layers 2 --batch-size 8 --seq-len 32 --lr 0.01"

static void a_zip_goes_from_training_to_a_score_and_resumes(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *folder = scratch_folder(&arena), *zip = task_zip(&arena, folder);
    Outcome trained =
        phasor_ok(&arena, "train --data %s " TINY " --steps 200 --out %s/run --json", zip, folder);
    assert_contains(trained.err, "20 input/output rows to train on and 20 to validate");
    assert_true(number_at(outcome_json(&arena, trained), "val_accuracy") == 1);

    const char *eval =
        arena_format(&arena, "eval scrolls %s/run --data %s --out %s/out --json", folder, zip, folder);
    Outcome whole = phasor_ok(&arena, "%s", eval);
    const json_t *task =
        json_object_get(json_object_get(outcome_json(&arena, whole), "tasks"), "contract_nli");
    assert_true(number_at(task, "score") == 100 && number_at(task, "ranked") == 100);
    assert_true(number_at(task, "baseline") == 50 && number_at(task, "truncated") == 1);

    const char *journal = path_join(&arena, folder, "out/contract_nli.validation.json.journal"),
               *before = file_text(&arena, journal);
    assert_int_equal(truncate(journal, strstr(before, "validation11") - before), 0);
    Outcome resumed = phasor_ok(&arena, "%s", eval);
    assert_contains(resumed.err, "resuming after 11");
    assert_string_equal(resumed.out, whole.out);
    assert_refused(phasor(&arena, "%s --max-tokens 5", eval), 1, "different --max-tokens");
    assert_refused(phasor(&arena, "%s --rope-scaling linear --rope-factor 2", eval), 1, "different model");
    assert_contains(phasor_ok(&arena, "%s --split test", eval).out, "\"score\": null");
    assert_contains(file_text(&arena, path_join(&arena, folder, "out/scrolls_predictions.csv")),
                    "test1,Contradiction\n");
    phasor_ok(&arena, "train --data %s --init %s/run --steps 1 --out %s/run2", zip, folder, folder);
    assert_refused(phasor(&arena, "eval scrolls %s/run2 --data %s --out %s/out", folder, zip, folder), 1,
                   "different model");
    assert_string_equal(file_text(&arena, journal), before);

    assert_int_equal(truncate(zip, 500), 0);
    assert_refused(phasor(&arena, "%s", eval), 1, "download it again");
}

static void held_out_rows_share_no_id_with_training(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *folder = scratch_folder(&arena), *rows = labelled_rows(&arena, "", 10, true),
               *twice = scratch_text(&arena, folder, "twice.jsonl", arena_format(&arena, "%s%s", rows, rows)),
               *more = scratch_text(&arena, folder, "more.jsonl", labelled_rows(&arena, "", 13, true));
    const char *train =
        arena_format(&arena, "train --data %s --tokenizer bytes " TINY " --steps 1 --overwrite --out %s/run",
                     twice, folder);
    assert_contains(phasor_ok(&arena, "%s", train).err, "18 input/output rows to train on and 2 to validate");
    assert_contains(phasor_ok(&arena, "%s --val-data %s", train, more).err, "to train on and 3 to validate");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(answers_are_normalised_as_python_does),
        cmocka_unit_test(rouge_l_agrees_with_the_plain_table),
        cmocka_unit_test(truncation_keeps_the_question),
        cmocka_unit_test(a_row_has_the_tokens_of_its_text_in_one_piece),
        cmocka_unit_test(all_seven_tasks_give_the_known_scores),
        cmocka_unit_test(an_answer_is_trimmed_and_meets_its_best_reference),
        cmocka_unit_test(an_empty_option_is_never_the_likeliest),
        cmocka_unit_test(bad_files_are_named),
        cmocka_unit_test(a_zip_goes_from_training_to_a_score_and_resumes),
        cmocka_unit_test(held_out_rows_share_no_id_with_training),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
