// `--device cuda` as users run it, held to `--device cpu`.
//
//     test_cuda [--gpu] [PATTERN]
//
// It runs emulated/phasor, beside the program that PHASOR names. With --gpu it runs that program itself, on
// every encoding and on larger models.
#include "base/machine.h"
#include "base/safetensors.h"
#include "commands.h"
#include "image_files.h"
#include "position/position.h"

#include <libgen.h>
#include <unistd.h>

#define TINY "--dim 32 --layers 2 --heads 2 --ffn 48 --batch-size 2 "
#define WIDE "--dim 128 --layers 3 --heads 2 --batch-size 8 "
#define WORDS "--data text.txt --tokenizer bytes --val-fraction 0.01 --seq-len 24 "
#define IMAGES "--model vit --data images --val-fraction 0.1 --patch 2 "
#define EQUIVARIANT "--dim 16 --layers 2 --batch-size 2 "
#define STEADY "--lr 0.002 --schedule constant --warmup 0 --eval-every 0 --threads 1 --json "

enum { STEPS = 8 }; // enough for a step to be captured, replayed and patched
static const double RATE = 0.002;

static bool real_gpu;

static int set_up(UNUSED void **state) {
    char *program = realpath(getenv("PHASOR") ? getenv("PHASOR") : "build/phasor", NULL);
    require(program, "build the program first, or set PHASOR");
    setenv("PHASOR", real_gpu ? program : path_join(&arena, dirname(program), "emulated/phasor"), 1);
    free(program);
    assert_int_equal(chdir(scratch_folder(&arena)), 0);
    scratch_text(&arena, ".", "text.txt", times_table(300));
    for (int i = 0; i < 21; i++)
        scratch_png(&arena, "images", arena_format(&arena, "%c/%d.png", 'a' + i % 3, i), 8, 6,
                    60 * (i % 3) + i);
    OK("simulate advection --size 16 --frames 3 --trajectories 4,1,0 --threads 1 --out fields");
    return 0;
}

// The largest relative difference between two runs' losses and gradient norms.
static double metrics_apart(const char *folder, const char *other) {
    static const char *const KEYS[] = {"loss", "gradient_norm", "val_loss"};
    const char *folders[] = {folder, other};
    double values[2][3][STEPS + 1] = {0}, worst = 0;
    for (int side = 0; side < 2; side++) {
        char *rest = (char *)file_text(&arena, path_join(&arena, folders[side], "metrics.jsonl"));
        for (const char *text; (text = strsep(&rest, "\n")) && *text;) {
            const json_t *line = json_keep(&arena, json_loads(text, 0, NULL));
            int step = (int)number_at(line, "step");
            assert_in_range(step, 1, STEPS);
            for (int key = 0; key < 3; key++)
                if (json_object_get(line, KEYS[key])) values[side][key][step] = number_at(line, KEYS[key]);
        }
    }
    for (int key = 0; key < 3; key++)
        for (int step = key == 2 ? STEPS : 1; step <= STEPS; step++) {
            assert_true(values[1][key][step] > 0);
            worst = fmax(worst, fabs(values[0][key][step] / values[1][key][step] - 1));
        }
    return worst;
}

// The distance between two runs' weights, as a share of the farthest that Adam could have moved them.
static double weights_apart(const char *folder, const char *other) {
    SCOPED_ARENA(scratch);
    Error error;
    Safetensors a = {0}, b = {0};
    assert_ok(safetensors_read(&a, &scratch, path_join(&scratch, folder, "model.safetensors"), &error) &&
              safetensors_read(&b, &scratch, path_join(&scratch, other, "model.safetensors"), &error));
    assert_int_equal(a.tensors.count, b.tensors.count);
    double squares = 0, total = 0;
    for (int64_t i = 0; i < a.tensors.count; i++) {
        Shape shape = a.tensors.items[i].shape;
        int64_t count = shape_count(shape);
        float *x = NEW(&scratch, float, count), *y = NEW(&scratch, float, count);
        assert_ok(safetensors_floats(x, a.tensors.items + i, shape, &error) &&
                  safetensors_floats(y, b.tensors.items + i, shape, &error));
        for (int64_t j = 0; j < count; j++) squares += pow(x[j] - y[j], 2), total++;
    }
    return sqrt(squares / total) / (RATE * STEPS);
}

static bool runs_agree(const char *folder, const char *expected, const char *options) {
    bool exact = strstr(options, "fp32");
    double metrics = metrics_apart(folder, expected), weights = weights_apart(folder, expected);
    bool agree = metrics <= (exact ? 3e-4 : 0.05) && weights <= (exact ? 1e-3 : 0.025);
    if (!agree || real_gpu)
        print_message("%s metrics %.1e, weights %.1e: %s\n", agree ? "     " : "WRONG", metrics, weights,
                      options);
    return agree;
}

static Process start_training(const char *device, const char *options, int steps, const char *folder) {
    return phasor_start(&arena, "train " STEADY "%s --device %s --steps %d --out %s --overwrite", options,
                        device, steps, folder);
}

static bool succeeds(Process process) {
    Outcome outcome = phasor_wait(&arena, process);
    if (outcome.status) print_error("phasor %s: status %d\n%s", outcome.command, outcome.status, outcome.err);
    return !outcome.status;
}

// Trains with each of the options on both devices, several at a time.
static void compare_training(const char *const *options, int64_t count) {
    Process *cpu = NEW(&arena, Process, count), *gpu = NEW(&arena, Process, count);
    int64_t at_once = clamp64(usable_cores(), 1, 8), wrong = 0;
    for (int64_t i = 0, done = 0; done < count; i++) {
        if (i < count) {
            cpu[i] = start_training("cpu", options[i], STEPS, arena_format(&arena, "cpu-%d", (int)i));
            gpu[i] = start_training("cuda", options[i], STEPS, arena_format(&arena, "gpu-%d", (int)i));
        }
        if (i + 1 < at_once) continue;
        wrong += succeeds(cpu[done]) + succeeds(gpu[done]) < 2 ||
                 !runs_agree(arena_format(&arena, "gpu-%d", (int)done),
                             arena_format(&arena, "cpu-%d", (int)done), options[done]);
        done++;
    }
    assert_int_equal(wrong, 0);
}

static void training_follows_the_cpu(UNUSED void **state) {
    static const char *const options[] = {
        WORDS TINY "--precision fp32 --pos tape --dropout 0.1",
        WORDS TINY "--precision bf16 --pos tape --optimizer adamw",
        WORDS TINY "--precision bf16 --pos rope --kv-heads 1 --tie --recompute",
        WORDS TINY "--precision fp32 --model gpt2 --optimizer adamw",
        WORDS TINY "--precision fp32 --pos fire --layers 1",
        WORDS TINY "--precision bf16 --pos t5 --layers 1",
        "--task addition --max-digits 2 " TINY "--precision fp32 --pos rope+abacus --layers 1 --heads 1",
        IMAGES TINY "--precision fp32 --pos comrope --pos-block 4 --block gelu --mixup 1 --drop-path 0.2",
        IMAGES TINY "--precision bf16 --pos tape+mixed --pooling mean --optimizer adamw",
        IMAGES TINY "--precision fp32 --pos string --layers 1",
        EQUIVARIANT "--precision fp32 --model group-vit --data images --image-size 8",
        EQUIVARIANT "--precision bf16 --model group-vit --data images --image-size 8",
        EQUIVARIANT "--precision fp32 --model frame-vit --data images --image-size 8",
        EQUIVARIANT "--precision bf16 --model frame-vit --data fields",
        TINY "--precision fp32 --model vit --data fields --layers 1",
    };
    compare_training(options, COUNT(options));
}

static void every_encoding_follows_the_cpu(UNUSED void **state) {
    Strings options = {0};
    for (int64_t i = 0; i < ENCODING_COUNT; i++) {
        const Encoding *e = ENCODINGS[i];
        for (int grid = 0; grid < 2; grid++) {
            if (!(e->axes & (grid ? PLANE : TEXT))) continue;
            const char *data = grid                        ? IMAGES
                               : strcmp(e->name, "abacus") ? WORDS "--seq-len 150 "
                                                           : "--task addition ";
            PUSH(&arena, options,
                 arena_format(&arena, "%s" WIDE "--precision %s --pos %s --optimizer %s", data,
                              (i + grid) % 2 ? "fp32" : "bf16", e->name, i % 3 ? "adamw" : "muon"));
        }
    }
    PUSH(&arena, options, "--task addition " WIDE "--precision bf16 --pos tape --heads 4 --batch-size 64");
    PUSH(&arena, options,
         WORDS WIDE "--precision bf16 --pos tape --seq-len 600 --val-fraction 0.2 --batch-size 2");
    compare_training(options.items, options.count);
}

// On the emulator, the second run takes threads and streams in the opposite order.
static void replayed_steps_repeat_exactly(UNUSED void **state) {
    const char *options = real_gpu ? WORDS WIDE "--pos tape --seq-len 150" : WORDS TINY "--pos tape";
    setenv("EMULATOR_REPORT", "1", 1);
    Process first = start_training("cuda", options, STEPS, "first");
    setenv("EMULATOR_REVERSED", "1", 1);
    Process second = start_training("cuda", options, STEPS, "second");
    unsetenv("EMULATOR_REPORT"), unsetenv("EMULATOR_REVERSED");
    Outcome outcome = phasor_wait(&arena, first);
    require(succeeds(second) && !outcome.status, "%s", outcome.err);
    assert_true(files_equal("first/model.safetensors", "second/model.safetensors"));
    if (real_gpu) return;
    assert_true(number_at(outcome_json(&arena, outcome), "graph_launches") >= STEPS);
    assert_true(number_at(outcome_json(&arena, outcome), "graph_updates") > 0);
}

// With a constant rate, a run that ends halfway is the first half of a longer one.
static void runs_resume_on_the_other_device(UNUSED void **state) {
    const char *options = WORDS TINY "--precision fp32 --layers 1", *devices[] = {"cpu", "cuda"};
    assert_true(succeeds(start_training("cpu", options, STEPS, "whole")));
    for (int first = 0; first < 2; first++) {
        Error error;
        assert_true(succeeds(start_training(devices[first], options, STEPS / 2, "halves")));
        json_t *record = json_read_object(&arena, "halves/train.json", &error);
        assert_ok(record);
        json_object_set_new(json_object_get(record, "options"), "steps", json_integer(STEPS));
        assert_ok(json_write("halves/train.json", record, &error));
        OK("train --resume halves --device %s --threads 1", devices[!first]);
        assert_true(runs_agree("halves", "whole", options));
    }
}

static void generation_and_scores_follow_the_cpu(UNUSED void **state) {
    const char *encodings[] = {"tape", "alibi --kv-heads 1"}, *devices[] = {"cpu", "cuda"};
    scratch_text(&arena, ".", "rows.jsonl", "{\"text\": \"12 times 5 is 60.\"}\n");
    for (int i = 0; i < COUNT(encodings); i++) {
        OK("train " WORDS TINY "--pos %s --device cpu --threads 1 --steps 200 --out lm --overwrite",
           encodings[i]);
        const char *text[2];
        const json_t *scores[2];
        for (int side = 0; side < 2; side++) {
            const char *where =
                arena_format(&arena, "--device %s --precision fp32 --threads 1", devices[side]);
            text[side] = OK("generate lm --prompt '17 times' --max-tokens 12 --seed 1 %s", where).out;
            scores[side] =
                json_object_get(outcome_json(&arena, OK("score lm --data rows.jsonl %s", where)), "logprobs");
        }
        assert_string_equal(text[1], text[0]);
        assert_true(json_array_size(scores[0]) > 10);
        for (size_t j = 0; j < json_array_size(scores[0]); j++)
            assert_near(json_number_value(json_array_get(scores[1], j)),
                        json_number_value(json_array_get(scores[0], j)), 1e-3);
    }
}

static Outcome train_with(const char *variable, const char *value, const char *options) {
    setenv(variable, value, 1);
    Outcome outcome =
        phasor(&arena, "train " WORDS TINY "--threads 1 --steps 1 --out refused --overwrite %s", options);
    unsetenv(variable);
    return outcome;
}

static void assert_stops(Outcome outcome, const char *cause, const char *remedy) {
    assert_int_equal(outcome.status, 1);
    assert_contains(outcome.err, cause);
    assert_contains(outcome.err, remedy);
    assert_false(path_exists("refused/model.safetensors"));
}

static void unfit_devices_are_refused(UNUSED void **state) {
    assert_stops(train_with("EMULATOR_DEVICES", "0", "--device cuda"), "no NVIDIA GPU", "--device cpu");
    assert_stops(train_with("EMULATOR_MAJOR", "7", "--device cuda"), "compute capability 7.0",
                 "--device cpu");
    assert_stops(train_with("EMULATOR_MEMORY", "100000000", "--device cuda --dim 2048"), "GB to spare",
                 "--dim");
    assert_stops(train_with("EMULATOR_MEMORY", "10000000", "--device cuda"), "out of memory", "smaller");
    assert_stops(train_with("EMULATOR_FAULT", "1", "--device cuda"), "and the CPU differ", "--device cpu");
    assert_int_equal(train_with("EMULATOR_DEVICES", "0", "--device auto").status, 0);
    assert_int_equal(train_with("EMULATOR_MAJOR", "7", "--device auto").status, 0);
}

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++)
        if (strcmp(arguments[i], "--gpu") == 0)
            real_gpu = true;
        else
            cmocka_set_test_filter(arguments[i]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(training_follows_the_cpu),
        cmocka_unit_test(replayed_steps_repeat_exactly),
        cmocka_unit_test(runs_resume_on_the_other_device),
        cmocka_unit_test(generation_and_scores_follow_the_cpu),
        real_gpu ? (struct CMUnitTest)cmocka_unit_test(every_encoding_follows_the_cpu)
                 : (struct CMUnitTest)cmocka_unit_test(unfit_devices_are_refused),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
