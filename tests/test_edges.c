// Language models at the edges: data that barely fills a batch, the last position, sizes past 32 bits, large
// activations, and the limits of a machine.
#include "base/machine.h"
#include "base/safetensors.h"
#include "commands.h"
#include "models.h"

#define TINY "--dim 16 --layers 2 --heads 2 --batch-size 4 "
#define TEXT "--data text.txt --tokenizer bytes "
#define UNCHANGED                                                                                            \
    "--data text.txt --steps 1 --batch-size 1 --lr 1e-30 --precision fp32 --overwrite --out same --json "

static Bytes llama_tokenizer;

static int set_up(UNUSED void **state) {
    Error error;
    assert_ok(file_map(&llama_tokenizer, &arena, "tests/fixtures/tokenizer/llama.model", &error));
    enter_scratch_folder(&arena);
    scratch_text(&arena, ".", "text.txt", times_table(240));
    OK("train " TEXT TINY "--seq-len 64 --steps 40 --lr 0.02 --out lm");
    return 0;
}

static const json_t *at_length(const json_t *result, size_t i) {
    return json_array_get(json_member(result, "lengths"), i);
}

// Each batch takes one token more than its rows.
static void a_shard_may_end_with_its_second_batch(UNUSED void **state) {
    struct {
        int32_t header[256];
        uint16_t tokens[2 * 4 * 16];
    } shard = {.header = {20240520, 1, COUNT(shard.tokens)}};
    for (int i = 0; i < COUNT(shard.tokens); i++) shard.tokens[i] = (uint16_t)i;
    scratch_file(&arena, ".", "shard.bin", &shard, sizeof shard);
    const json_t *trained =
        JSON("train --data shard.bin --val-data shard.bin " TINY "--seq-len 16 --steps 6 --out shard --json");
    const json_t *measured = at_length(JSON("eval perplexity shard --data shard.bin --json"), 0);
    assert_near(number_at(measured, "targets"), 127, 0);
    assert_near(number_at(measured, "loss"), number_at(trained, "val_loss"), 1e-3);
}

static void validation_may_be_smaller_than_a_sequence(UNUSED void **state) {
    scratch_text(&arena, ".", "few.jsonl", "{\"text\": \"2 t\"}\n");
    const json_t *logprobs = json_member(JSON("score lm --data few.jsonl --precision fp32"), "logprobs");
    assert_int_equal(json_array_size(logprobs), 3);
    double loss = 0;
    for (size_t i = 0; i < 3; i++) loss -= json_number_value(json_array_get(logprobs, i)) / 3;
    assert_near(number_at(JSON("train --init lm " UNCHANGED "--val-data few.jsonl"), "val_loss"), loss, 1e-5);
}

static void masked_documents_may_come_in_any_order(UNUSED void **state) {
    const char *a = "{\"text\": \"3 times 3 is\"}\n", *b = "{\"text\": \"90 times\"}\n";
    for (int masked = 0; masked < 2; masked++) {
        double losses[2];
        for (int order = 0; order < 2; order++) {
            scratch_text(&arena, ".", "three.jsonl",
                         arena_format(&arena, "%s%s%s", order ? a : b, order ? b : a, a));
            losses[order] = number_at(JSON("train --init lm " UNCHANGED "--val-data three.jsonl %s",
                                           masked ? "--mask-documents" : ""),
                                      "val_loss");
        }
        assert_int_equal(fabs(losses[0] - losses[1]) < 1e-5, masked);
    }
}

static void a_long_evaluation_leaves_a_short_one_as_it_was(UNUSED void **state) {
    const char *command = "eval perplexity lm --data text.txt --json --lengths";
    Outcome outcome =
        OK("%s 512,4096,512 --rope-scaling dynamic --rope-factor 2 --rope-original-length 2048", command);
    const json_t *scaled = outcome_json(&arena, outcome), *plain = JSON("%s 512,4096", command);
    assert_true(json_equal(at_length(scaled, 0), at_length(plain, 0)));
    assert_false(json_equal(at_length(scaled, 1), at_length(plain, 1)));
    assert_true(json_equal(at_length(scaled, 2), at_length(plain, 0)));
    assert_contains(outcome.out, "windows after the first get no BOS");
}

// Both add a space before each document. In the second, the piece for a space is renamed.
static void bits_per_byte_counts_the_bytes_of_the_text(UNUSED void **state) {
    scratch_text(&arena, ".", "two.jsonl",
                 "{\"text\": \"the  lamp \u2581 \u4e00\"}\n{\"text\": \" turns\"}\n");
    const int64_t bytes = 17 + 6; // the Chinese character is spelled with the byte token 0x80
    char *model = memcpy(NEW(&arena, char, llama_tokenizer.size), llama_tokenizer.data, llama_tokenizer.size),
         *space = memmem(model, llama_tokenizer.size, "\n\3\u2581\x15", 6);
    require(space, "the fixture has no piece for a space");
    for (int i = 0; i < 2; i++, space[4]++) {
        scratch_file(&arena, ".", "pieces.model", model, llama_tokenizer.size);
        const json_t *trained =
                         JSON("train --data text.txt --tokenizer pieces.model " TINY
                              "--seq-len 8 --steps 1 --val-data two.jsonl --overwrite --out pieces --json"),
                     *measured =
                         at_length(JSON("eval perplexity pieces --data two.jsonl --stride 3 --json"), 0);
        double targets = number_at(measured, "targets");
        assert_near(number_at(measured, "loss") * targets / M_LN2 / number_at(measured, "bits_per_byte"),
                    bytes, 1e-3);
        assert_near(number_at(trained, "val_loss") * targets / M_LN2 /
                        number_at(trained, "val_bits_per_byte"),
                    bytes, 1e-3);
    }
}

static bool has_table(const char *run) {
    Error error;
    Safetensors file = {0};
    assert_ok(safetensors_read(&file, &arena, path_join(&arena, run, "model.safetensors"), &error));
    return safetensors_find(&file, GPT2_BLOCK.places);
}

// With BOS, the prompt has two tokens, and the last new one is not read.
static int64_t tokens_generated(const char *run, const char *options) {
    return (int64_t)json_array_size(
        json_member(JSON("generate %s --prompt 1 --temperature 0 --json %s", run, options), "ids"));
}

static void generation_outruns_the_trained_length_but_not_a_table(UNUSED void **state) {
    OK("train --model gpt2 " TEXT TINY "--seq-len 256 --steps 5 --out table");
    assert_refused(phasor(&arena, "generate table --prompt 1 --max-tokens 300"), 1, "reaches 256 tokens");
    assert_int_equal(tokens_generated("table", "--max-tokens 255"), 255);
    assert_int_equal(tokens_generated("table", ""), 255);
    assert_int_equal(tokens_generated("lm", "--max-tokens 300"), 300);
}

// `eval symmetry` shifts a text by up to half of the trained length.
static void rope_replaces_a_table(UNUSED void **state) {
    OK("train --model gpt2 " TEXT TINY "--seq-len 200 --steps 2 --out gpt2");
    OK("train --model gpt2 --pos rope " TEXT TINY "--seq-len 200 --steps 2 --out new");
    OK("train --init gpt2 --pos rope --data text.txt --batch-size 1 --steps 1 --out tuned");
    const char *runs[] = {"gpt2", "new", "tuned"};
    for (int i = 0; i < COUNT(runs); i++) {
        assert_int_equal(has_table(runs[i]), i == 0);
        double defect = number_at(JSON("eval symmetry %s --data text.txt --json", runs[i]), "shift_defect");
        assert_true(i ? defect < 1e-5 : defect > 1e-2);
    }
}

static void sizes_past_32_bits_are_planned_or_refused(UNUSED void **state) {
    SCOPED_ARENA(scratch);
    Error error;
    const int64_t logits = 2163474432; // 42 x 1024 x 50304
    LlmConfig config = {{16, 1, .heads = 2}, .vocab_size = 50304, .length = 1024};
    llm_choose_family(&config, false);
    Llm *llm = llm_new(&scratch, cpu_backend(&scratch, PRECISION_FP32, 1), &config, NULL, &error);
    assert_ok(llm);
    for (int training = 0; training < 2; training++) { // which never holds all the logits
        Graph *graph = graph_new(&scratch, &llm->model.weights,
                                 (Capacity){42, 1024, .logits = training ? 0 : 50304, .training = training});
        llm->model.build(&llm->model, graph);
        graph_plan(graph);
        assert_near(graph_bytes(graph), training ? 0 : 4.0 * logits, 3e8);
    }
    assert_fails(model_plan(&llm->model, &scratch, (Capacity){1 << 20, 1024, .logits = 50304}, 0, &error),
                 "needs 216");
    assert_fails(model_plan(&llm->model, &scratch, (Capacity){(int64_t)1 << 54, .length = 1024}, 0, &error),
                 "ask for fewer");
}

typedef struct {
    Activation kind;
    float in[2], ones[2], out[2], slope[2];
} Activating;

static void activate(const Worker *w, void *context) {
    Activating *a = context;
    w->kernels->activate(w->team, matrix_of(a->out, 1, 2), matrix_of(a->in, 1, 2), a->kind);
    w->kernels->activate_backward(w->team, matrix_of(a->slope, 1, 2), matrix_of(a->ones, 1, 2),
                                  matrix_of(a->in, 1, 2), a->kind);
}

// There the cosh in the usual formula for GELU's slope overflows a float.
static void activations_are_straight_far_from_zero(UNUSED void **state) {
    for (Activation kind = SILU; kind <= GELU_ERF; kind++) {
        Activating a = {kind, {20, -20}, .ones = {1, 1}};
        backend_run(cpu_backend(&arena, PRECISION_FP32, 1), 1, activate, &a);
        assert_near(a.out[0], 20, 1e-5);
        assert_near(a.out[1], 0, 1e-6);
        assert_near(a.slope[0], 1, 1e-6);
        assert_near(a.slope[1], 0, 1e-6);
    }
}

// Eight cores with two threads each, then eight with one.
static void threads_default_to_the_physical_cores_allowed(UNUSED void **state) {
    cpu_set_t allowed, all;
    CPU_ZERO(&allowed);
    for (int cpu = 0; cpu < 24; cpu++) {
        CPU_SET(cpu, &allowed);
        scratch_text(&arena, arena_format(&arena, "root/sys/devices/system/cpu/cpu%d/topology", cpu),
                     "thread_siblings_list",
                     cpu < 16 ? arena_format(&arena, "%d-%d\n", cpu & ~1, cpu | 1)
                              : arena_format(&arena, "%d\n", cpu));
    }
    assert_int_equal(physical_cores("root", &allowed), 16);
    for (int cpu = 0; cpu < 3; cpu++) CPU_CLR(cpu, &allowed);
    assert_int_equal(physical_cores("root", &allowed), 15);

    CPU_ZERO(&allowed);
    CPU_SET(sched_getcpu(), &allowed);
    assert_int_equal(sched_getaffinity(0, sizeof all, &all) | sched_setaffinity(0, sizeof allowed, &allowed),
                     0);
    unsetenv("OMP_NUM_THREADS");
    Outcome outcome = phasor(&arena, "train " TEXT TINY "--steps 1 --out pinned");
    setenv("OMP_NUM_THREADS", "1", 1);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_contains(outcome.err, " 1 thread");
}

static void the_least_limit_of_the_enclosing_cgroups_holds(UNUSED void **state) {
    const char *top = "root/sys/fs/cgroup";
    assert_true(cgroup_limit("root", "cpu.max") == INT64_MAX);
    scratch_text(&arena, top, "cpu.max", "650000 100000\n");
    assert_int_equal(cgroup_limit("root", "cpu.max"), 6);
    scratch_text(&arena, "root/proc/self", "cgroup", "1:cpu:/other\n0::/job/step\n");
    scratch_text(&arena, top, "job/cpu.max", "100000 50000\n");
    scratch_text(&arena, top, "job/step/cpu.max", "max 100000\n");
    scratch_text(&arena, top, "job/memory.max", "9000000000\n");
    scratch_text(&arena, top, "job/step/memory.max", "8000000000\n");
    assert_int_equal(cgroup_limit("root", "cpu.max"), 2);
    assert_int_equal(cgroup_limit("root", "memory.max"), 8000000000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shard_may_end_with_its_second_batch),
        cmocka_unit_test(validation_may_be_smaller_than_a_sequence),
        cmocka_unit_test(masked_documents_may_come_in_any_order),
        cmocka_unit_test(a_long_evaluation_leaves_a_short_one_as_it_was),
        cmocka_unit_test(bits_per_byte_counts_the_bytes_of_the_text),
        cmocka_unit_test(generation_outruns_the_trained_length_but_not_a_table),
        cmocka_unit_test(rope_replaces_a_table),
        cmocka_unit_test(sizes_past_32_bits_are_planned_or_refused),
        cmocka_unit_test(activations_are_straight_far_from_zero),
        cmocka_unit_test(threads_default_to_the_physical_cores_allowed),
        cmocka_unit_test(the_least_limit_of_the_enclosing_cgroups_holds),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
