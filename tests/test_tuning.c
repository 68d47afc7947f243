// Fine-tuning: frozen weights, LoRA, adding TAPE, and recomputed activations.
#include "support.h"

#include "base/safetensors.h"

#include <math.h>

#define QUICK "--threads 2 --batch-size 6 --precision fp32 --json"

static Arena arena;
static const char *root, *data, *base;

static int train_base(UNUSED void **state) {
    const char *text = "";
    for (int i = 0; i < 200; i++) text = arena_format(&arena, "%s%d squared is %d. ", text, i, i * i);
    root = scratch_folder(&arena);
    data = scratch_text(&arena, root, "squares.txt", text);
    base = path_join(&arena, root, "base");
    phasor_ok(&arena,
              "train --data %s --tokenizer bytes --dim 32 --layers 3 --heads 4 --kv-heads 2 --seq-len 48 "
              "--steps 20 --out %s " QUICK,
              data, base);
    return 0;
}

static int clean_up(UNUSED void **state) { return arena_free(&arena), 0; }

static json_t *tune(const char *name, const char *options) {
    return outcome_json(&arena, phasor_ok(&arena, "train --init %s --data %s --out %s/%s %s " QUICK, base,
                                          data, root, name, options));
}

static const char *file_of(const char *run, const char *name) {
    return arena_format(&arena, "%s/%s/%s", root, run, name);
}

static const StoredTensor *tensor_of(const char *run, const char *file, const char *name) {
    Safetensors files = {0};
    Error error;
    assert_ok(safetensors_read(&files, &arena, file_of(run, file), &error));
    return safetensors_find(&files, name);
}

static bool changed(const char *run, const char *name) {
    const StoredTensor *before = tensor_of("base", "model.safetensors", name),
                       *after = tensor_of(run, "model.safetensors", name);
    require(before && after, "%s is missing", name);
    return memcmp(before->data, after->data, 4 * shape_count(before->shape)) != 0;
}

static double first_loss(const char *run) {
    json_t *line = json_keep(
        &arena, json_loads(file_text(&arena, file_of(run, "metrics.jsonl")), JSON_DISABLE_EOF_CHECK, NULL));
    return number_at(line, "loss");
}

static void each_way_of_tuning_starts_as_the_model_and_trains_only_its_share(UNUSED void **state) {
    const char *q = "model.layers.1.self_attn.q_proj.weight", *ffn = "model.layers.1.mlp.down_proj.weight";
    tune("all", "--steps 3");
    tune("tape", "--steps 3 --pos tape --tune positions");
    tune("lora", "--steps 3 --tune lora");
    assert_true(first_loss("tape") == first_loss("all") && first_loss("lora") == first_loss("all"));
    assert_true(changed("all", q) && changed("all", ffn) && changed("all", "lm_head.weight"));
    for (int lora = 0; lora < 2; lora++) {
        const char *run = lora ? "lora" : "tape";
        assert_true(changed(run, "model.norm.weight") && changed(run, "model.embed_tokens.weight"));
        assert_int_equal(changed(run, q), lora);
        assert_false(changed(run, ffn) || changed(run, "lm_head.weight"));
        assert_null(tensor_of(run, "optimizer-3.safetensors", arena_format(&arena, "mean.%s", q)));
    }
    const StoredTensor *gain = tensor_of("tape", "model.safetensors", "model.layers.0.head_gain");
    require(gain, "TAPE's weights are not saved");
    assert_memory_not_equal(gain->data, (float[4]){0}, sizeof(float[4]));
}

static void merged_lora_computes_what_was_trained(UNUSED void **state) {
    for (int string = 0; string < 2; string++) {
        const char *run = string ? "merged-string" : "merged";
        double trained = number_at(tune(run, arena_format(&arena, "--steps 8 --tune lora --lr 0.02 --pos %s",
                                                          string ? "string" : "rope")),
                                   "val_loss");
        Outcome again =
            phasor_ok(&arena, "train --init %s/%s --data %s --steps 1 --lr 1e-30 --out %s/%s-2 " QUICK, root,
                      run, data, root, run);
        assert_true(fabs(number_at(outcome_json(&arena, again), "val_loss") - trained) < 1e-5);
        // Resuming reads the two parts, not their sum.
        Outcome resumed = phasor_ok(&arena, "train --resume %s/%s --json --threads 2", root, run);
        assert_true(number_at(outcome_json(&arena, resumed), "val_loss") == trained);
    }
}

static void recomputing_gives_the_same_bytes_in_less_memory(UNUSED void **state) {
    const char *cases[] = {"--pos rope", "--pos tape+liere --dropout 0.1", "--pos t5 --tune lora"};
    for (int64_t i = 0; i < COUNT(cases); i++) {
        tune("kept", arena_format(&arena, "--steps 3 --overwrite %s", cases[i]));
        tune("again", arena_format(&arena, "--steps 3 --overwrite --recompute %s", cases[i]));
        assert_true(files_equal(file_of("kept", "model.safetensors"), file_of("again", "model.safetensors")));
    }
    double kept = number_at(tune("plan", "--steps 1 --dry-run"), "memory_bytes");
    assert_true(number_at(tune("plan", "--steps 1 --dry-run --recompute"), "memory_bytes") < kept);
}

static void tuning_needs_a_model(UNUSED void **state) {
    assert_refused(phasor(&arena, "train --data %s --tune lora --out %s/none", data, root), 2, "--init");
    assert_refused(phasor(&arena, "train --data %s --init %s --dim 64 --out %s/none", data, base, root), 2,
                   "--dim");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_way_of_tuning_starts_as_the_model_and_trains_only_its_share),
        cmocka_unit_test(merged_lora_computes_what_was_trained),
        cmocka_unit_test(recomputing_gives_the_same_bytes_in_less_memory),
        cmocka_unit_test(tuning_needs_a_model),
    };
    return cmocka_run_group_tests(tests, train_base, clean_up);
}
