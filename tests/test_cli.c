// The program as users run it: each command on tiny inputs, and the usual mistakes.
#include "commands.h"
#include "sample_data.h"

#include <sys/stat.h>

// Everything runs in one scratch folder, with a model of each kind in it.
static int set_up(UNUSED void **state) {
    enter_scratch_folder(&arena);
    scratch_text(&arena, ".", "text.txt", times_table(200));
    write_images(&arena, "images", 2);
    scratch_text(&arena, ".", "rows.jsonl", "{\"text\": \"hi!\"}\n{\"ids\": [5, 6]}\n");
    OK("train " TEXT TINY "--pos tape+yarn --steps 40 --out lm");
    OK("train " IMAGES TINY "--pos axial --pooling mean --steps 40 --out vit");
    return 0;
}

static const json_t *item(const json_t *object, const char *key, size_t i) {
    const json_t *found = json_array_get(json_member(object, key), i);
    require(found, "%s has no item %zu", key, i);
    return found;
}

static void text_commands_agree(UNUSED void **state) {
    scratch_text(&arena, ".", "held.txt", times_table(20));
    const json_t *trained =
        JSON("train " TEXT TINY "--val-data held.txt --steps 60 --lr 0.02 --out text --json");
    assert_true(number_at(trained, "steps") == 60 && number_at(trained, "tokens_per_s") > 0 &&
                number_at(trained, "val_bits_per_byte") < 4);
    const json_t *perplexity = JSON("eval perplexity text --data held.txt --lengths 16,40 --json");
    assert_near(number_at(item(perplexity, "lengths", 0), "loss"), number_at(trained, "val_loss"), 1e-3);
    assert_near(number_at(item(perplexity, "lengths", 1), "targets"),
                number_at(item(perplexity, "lengths", 0), "targets"), 0);

    const char *greedy =
        text_at(JSON("generate text --prompt '12 ti' --max-tokens 9 --temperature 0 --json"), "text");
    assert_int_equal(strlen(greedy), 9);
    assert_string_equal(OK("generate text --prompt '12 ti' --max-tokens 9 --top-k 1").out,
                        arena_format(&arena, "%s\n", greedy));
    assert_string_equal(
        text_at(JSON("generate text --prompt '12 ti' --max-tokens 9 --top-p 0 --json"), "text"), greedy);

    Outcome scores = OK("score text --data rows.jsonl");
    assert_int_equal(
        json_array_size(
            json_member(json_keep(&arena, json_loads(scores.out, JSON_DISABLE_EOF_CHECK, NULL)), "logprobs")),
        3);
    assert_true(json_real_value(item(outcome_json(&arena, scores), "logprobs", 0)) < 0);

    const json_t *symmetry = JSON("eval symmetry lm --data text.txt --json");
    assert_true(number_at(symmetry, "shift_defect") < 1e-4 &&
                json_is_null(json_object_get(symmetry, "rotation_defect")));
}

static void tokenizers_and_shards_feed_training(UNUSED void **state) {
    OK("tokenizer train --data text.txt --vocab-size 300 --out pieces");
    assert_contains(OK("tokenizer decode pieces %s",
                       strtok((char *)OK("tokenizer encode pieces --text 'a  times é'").out, "\n"))
                        .out,
                    "a  times é");
    OK("prepare --data text.txt --tokenizer pieces --shard-tokens 500 --out shards");
    OK("train --data shards --seq-len 16 " TINY "--steps 3 --out from-shards");
    OK("train --data text.txt --tokenizer pieces --seq-len 16 " TINY "--steps 3 --out from-text");
    assert_true(files_equal("from-shards/model.safetensors", "from-text/model.safetensors"));
}

static void addition_is_learned_and_scored(UNUSED void **state) {
    const json_t *trained = JSON("train --task addition --max-digits 1 --pos tape --dim 32 --layers 2 "
                                 "--batch-size 32 --steps 300 --lr 0.01 --out sums --json");
    const json_t *scores = JSON("eval addition sums --max-digits 3 --json");
    assert_true(number_at(trained, "val_accuracy") > 0.9 && number_at(scores, "in_range") > 0.9 &&
                number_at(scores, "out_of_range") < 0.5);
    assert_int_equal(json_array_size(item(scores, "grid", 2)), 3);
    assert_near(json_number_value(json_array_get(item(scores, "grid", 0), 0)), number_at(scores, "in_range"),
                0);
    assert_string_equal(OK("generate sums --prompt 7+8=").out, "51\n");
}

static void image_commands_agree(UNUSED void **state) {
    assert_int_equal(
        json_integer_value(item(json_read_object(&arena, "vit/config.json", &(Error){0}), "image_size", 0)),
        4);
    const json_t *plain = JSON("eval accuracy vit --data images --sizes 4x8,12,8x16 --json"),
                 *scaled =
                     JSON("eval accuracy vit --data images --sizes 4x8,12,8x16 --rope-scaling linear --json");
    assert_near(number_at(plain, "accuracy"), 1, 0);
    assert_string_equal(text_at(item(plain, "sizes", 1), "size"), "12x12");
    for (int i = 0; i < 3; i++) // a scaling leaves the trained size alone
        assert_int_equal(number_at(item(plain, "sizes", i), "loss") ==
                             number_at(item(scaled, "sizes", i), "loss"),
                         i == 0);
    scratch_text(&arena, "images/a", "LICENSE", "not a picture");
    const json_t *named = JSON("classify vit images/b/1.png images/a --top 2 --json");
    assert_string_equal(text_at(item(named, "images", 0), "label"), "b");
    assert_string_equal(text_at(item(named, "images", 10), "label"), "a");
    assert_contains(OK("classify vit '%s'", scratch_png(&arena, ".", "a\tb\n.png", 3, 9, 0)).out,
                    "a?b?.png\ta\t0.");
    const json_t *symmetry = JSON("eval symmetry vit --data images --json");
    assert_true(number_at(symmetry, "shift_defect") < 1e-4 && number_at(symmetry, "rotation_defect") > 1e-4);

    write_images(&arena, "three", 3);
    assert_true(number_at(JSON("train --init vit --data three --pos tape --image-fit crop --steps 2 "
                               "--batch-size 4 --out adapted --json"),
                          "val_accuracy") >= 0);
    assert_int_equal(json_array_size(json_member(
                         item(JSON("classify adapted three/c/2.png --top 9 --json"), "images", 0), "top")),
                     3);
    assert_contains(file_text(&arena, "adapted/config.json"), "\"crop\"");
}

static void volumes_train_and_resize(UNUSED void **state) {
    float values[6 * 64];
    for (int i = 0; i < COUNT(values); i++) values[i] = (float)(i / 64 % 2 ? 900 + i % 7 : 100 + i % 5);
    scratch_npy(&arena, "volumes", "images.npy",
                (NpyFile){"<f4", "6, 4, 4, 4", values, .size = sizeof values});
    scratch_npy(&arena, "volumes", "labels.npy", (NpyFile){"|u1", "6,", "\0\1\0\1\0\1", .size = 6});
    OK("train --model vit --data volumes --patch 2 " TINY
       "--pos spherical --pooling mean --steps 40 --out solid");
    assert_near(number_at(item(JSON("eval accuracy solid --data volumes --sizes 4,2x4x8 --json"), "sizes", 1),
                          "accuracy"),
                1, 0);
    scratch_npy(&arena, ".", "bright.npy",
                (NpyFile){"<f4", "4, 4, 4", values + 64, .size = 64 * sizeof(float)});
    assert_contains(OK("classify solid bright.npy").out, "bright.npy\t1\t");
    const json_t *symmetry = JSON("eval symmetry solid --data volumes --json");
    assert_true(number_at(symmetry, "shift_defect_x") * 10 < number_at(symmetry, "shift_defect_z"));
}

static void a_patch_may_be_one_grey_pixel(UNUSED void **state) {
    OK("train --model vit --data images --patch 1 " TINY "--steps 40 --out pixels");
    assert_near(number_at(JSON("eval accuracy pixels --data images --json"), "accuracy"), 1, 0);
}

static void a_sequence_may_be_one_token(UNUSED void **state) {
    OK("train " TEXT TINY "--pos yarn --seq-len 1 --steps 2 --out single");
    OK("score single --data rows.jsonl");
}

static void other_commands_report(UNUSED void **state) {
    assert_string_equal(text_at(item(JSON("encodings --json"), "encodings", 0), "name"), "none");
    assert_true(number_at(JSON("bench arithmetic --pos tape " TINY "--steps 1 --json"), "tokens_per_s") > 0);
    assert_true(number_at(JSON("bench vit " TINY "--steps 1 --json"), "tokens_per_s") > 0);
    assert_true(number_at(JSON("train " ADDITION TINY "--steps 9 --dry-run --out dry --json"), "parameters") >
                0);
    assert_false(path_exists("dry"));
    assert_true(number_at(JSON("train " TEXT TINY "--max-time 0.1 --out timed --json"), "steps") >= 1);
    OK("train " TEXT
       "--preset small --layers 1 --pos liere --pos-block 64 --batch-size 1 --steps 1 --out wide");
    assert_contains(OK("train --help").out, "--rope-scaling");
}

// What a model's first length fixed stays as it was.
static void longer_training_keeps_the_encoding(UNUSED void **state) {
    OK("train " TEXT TINY "--pos fire --steps 20 --lr 0.05 --out short");
    OK("train --init short --data text.txt --seq-len 64 --batch-size 1 --steps 1 --lr 1e-30 --out long");
    assert_string_equal(OK("score long --data rows.jsonl").out, OK("score short --data rows.jsonl").out);
    OK("train " TEXT TINY "--pos learned --steps 1 --out table");
    assert_refused(phasor(&arena, "eval perplexity table --data text.txt --lengths 17"), 1,
                   "reaches 16 tokens");
    assert_contains(phasor(&arena, "train --init table --data text.txt --seq-len 17 --steps 1 --out no").err,
                    "reaches 16 tokens");
}

static void bad_input_gets_one_line(UNUSED void **state) {
    scratch_text(&arena, ".", "empty.txt", "");
    scratch_text(&arena, ".", "short.txt", "abc");
    scratch_file(&arena, ".", "cut.txt.gz", "\x1f\x8b\x08\0\0\0\0\0\0\3\x4b\x4c", 12);
    scratch_file(&arena, ".", "cut.bin", (int32_t[260]){20240520, 1, 100}, 260 * sizeof(int32_t));
    scratch_file(&arena, ".", "raw.bin", (uint16_t[99]){1, 2, 999}, 99 * sizeof(uint16_t));
    scratch_text(&arena, ".", "far.jsonl", "{\"ids\": [1, 2]}\n{\"ids\": [1, 999]}\n");
    copy_start(&arena, "cut", "config.json", "lm/config.json", INT64_MAX);
    copy_start(&arena, "cut", "model.safetensors", "lm/model.safetensors", 9000);
    assert_int_equal(mkfifo("pipe", 0600), 0);
    write_images(&arena, "broken", 2);
    copy_start(&arena, "broken", "b/cut.png", "images/a/0.png", 60);
    write_images(&arena, "vast", 2);
    scratch_file(
        &arena, "vast", "a/vast.png",
        "\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x4e\x20\0\0\x4e\x20\x08\0\0\0\0\xc6\x1b\x19\xe5\0\0\0\0IDAT", 41);
    const struct {
        int status;
        const char *command, *words;
    } cases[] = {
        {1, "train --data absent.txt", "absent.txt"},
        {1, "train --data empty.txt --tokenizer bytes", "empty.txt"},
        {1, "train --data cut.txt.gz --tokenizer bytes", "cut.txt.gz"},
        {1, "train --data cut.bin", "cut.bin"},
        {1, "train --data short.txt --tokenizer bytes --seq-len 16", "lower --seq-len"},
        {1, "train --data raw.bin --raw-tokens --vocab-size 50", "999"},
        {1, "score lm --data far.jsonl", "line 2"},
        {1, "score cut --data rows.jsonl", "model.safetensors"},
        {1, "generate ./absent", "absent"},
        {2, "train " TEXT "--dim 30 --heads 4", "do not divide"},
        {2, "train " TEXT "--dim 32 --heads 4 --kv-heads 3", "--kv-heads"},
        {1, "train " TEXT "--dim 65536 --heads 512 --layers 64", "GB"},
        {1, "train --data absent.txt --dim 65536 --heads 512 --layers 64", "GB"},
        {2, "train --data absent.txt --preset small --heads 5", "do not divide"},
        {2, "train " TEXT "--pos tape --dim 2048 --heads 1024", "--kv-heads"},
        {1, "train --data absent.txt --out text.txt/run", "text.txt is a file"},
        {1, "tokenizer train --data absent.txt --out text.txt/run", "text.txt is a file"},
        {1, "prepare --data absent.txt --out text.txt/run", "text.txt is a file"},
        {2, "train " TEXT "--out ''", "empty"},

        {2, "train --data pipe", "is a pipe"},
        {1, "train --model vit --data images --patch 16", "works is 16x16\n"},
        {2, "train --data .", "among its data"},
        {2, "train --init lm --data text.txt --out ./lm/ --overwrite", "--init"},
        {2, "train --init vit --model gpt2 --data images", "--model"},
        {2, "train " TEXT "--stpes 3", "--steps"},
        {2, "train " TEXT "--pos rop", "rope"},
        {2, "train " TEXT "--steps -1", "--steps"},
        {2, "train " TEXT "--steps 1 --max-time 1", "not both"},
        {2, "train " TEXT "--patch 4", "--model vit"},
        {2, "train " TEXT "--pos log-polar", "two axes"},
        {2, "train", "--data"},
        {2, "trian", "train"},
        {2, "eval", "addition"},
        {2, "generate", "MODEL"},
        {1, "train --resume images", "no run"},
        {2, "train " IMAGES "--pos alibi", "earlier tokens"},
        {1, "train --model vit --data broken", "cut.png"},
        {1, "train --model vit --data vast", "over the limit"},
        {1, "train --model vit --data images --image-size 30 --patch 4", "28x28 and 32x32"},
        {1, "eval accuracy vit --data images --sizes 8,9", "8x8 and 10x10"},
        {2, "eval accuracy vit --data images --sizes 8x", "not a size"},
        {1, "classify vit broken/b/cut.png", "cut.png"},
        {1, "classify lm images", "not an image model"},
        {1, "generate vit", "image model"},
        {1, "eval addition lm", "--task addition"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++)
        assert_stopped(phasor(&arena, "%s", cases[i].command), cases[i].status, cases[i].words);
    assert_false(path_exists("runs"));
    assert_contains(OK("train --model vit --data broken --skip-bad-images " TINY "--steps 1").err,
                    "Skipped 1 ");
    assert_true(path_exists("runs/1/model.safetensors"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_commands_agree),
        cmocka_unit_test(tokenizers_and_shards_feed_training),
        cmocka_unit_test(addition_is_learned_and_scored),
        cmocka_unit_test(image_commands_agree),
        cmocka_unit_test(volumes_train_and_resize),
        cmocka_unit_test(a_patch_may_be_one_grey_pixel),
        cmocka_unit_test(a_sequence_may_be_one_token),
        cmocka_unit_test(other_commands_report),
        cmocka_unit_test(longer_training_keeps_the_encoding),
        cmocka_unit_test(bad_input_gets_one_line),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
