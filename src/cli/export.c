// phasor export
#include "base/lock.h"
#include "base/weight_files.h"
#include "cli/settings.h"
#include "cli/terminal.h"
#include "nn/folder.h"
#include "tokenizer/corpus.h"
#include "train/run.h"

#include <math.h>
#include <string.h>

static bool check_destination(const Settings *s, Error *error) {
    if (!s->out) return FAIL_USAGE(error, "give --out DIR");
    if (path_is_same(s->model, s->out))
        return FAIL(error, "%s is the model itself; choose another --out", s->out);
    if (run_was_started(s->out)) return FAIL(error, "%s holds a run; choose another --out", s->out);
    return corpus_folder_is_free(s->out, error) && (s->overwrite || run_folder_is_free(s->out, error));
}

static bool check_fp16_range(const Weights *weights, Error *error) {
    for (int64_t i = 0; i < weights->list.count; i++) {
        const Weight *weight = weights->list.items[i];
        const float *values = weight->value.data;
        for (int64_t at = 0; at < weight->value.rows * weight->value.cols; at++)
            if (fabsf(values[at]) > 65504)
                return FAIL(error, "%s holds %g, too large for fp16; use --precision bf16",
                            weight->spec.parts[0].name, values[at]);
    }
    return true;
}

// Whether transformers would compute the model, if only its scaling had a factor.
static bool lacks_only_a_factor(const Llm *llm) {
    Positions fixed = llm->positions;
    fixed.config.scaling.factor = 2;
    return llm->config.stack.names != &GPT2_BLOCK && positions_are_rope(&fixed);
}

static void note_limits(const json_t *config, const Llm *llm) {
    bool ours = strstr(json_string_value(json_member(config, "model_type")), "phasor");
    if (ours && llm && lacks_only_a_factor(llm))
        note("Only Phasor opens this model, since its scaling follows the length in use; for other programs, "
             "export with --rope-factor.");
    else if (ours)
        note("Only Phasor opens this model: transformers has no class that computes it.");
    else if (json_member(json_member(config, "phasor"), "rope_scaling"))
        note("Other programs will not scale RoPE past the trained length; export with --rope-factor if they "
             "should.");
}

bool command_export(Command *command, Error *error) {
    const Settings *s = command->settings;
    Arena *arena = command->arena;
    json_t *config = folder_config(arena, s->model, error);
    if (!config || !check_destination(s, error)) return false;
    bool images = config_is_vit(config);
    Vit *vit = images ? vit_load(arena, command->backend, s->model, &s->position.scaling, error) : NULL;
    Llm *llm = images ? NULL : llm_load(arena, command->backend, s->model, &s->position.scaling, error);
    if (!vit && !llm) return false;
    const Weights *weights = vit ? &vit->model.weights : &llm->model.weights;
    if (s->stored_type == STORED_F16 && !check_fp16_range(weights, error)) return false;
    // It may have been filled while the model was loading.
    if (!folder_lock(arena, s->out, error) || !check_destination(s, error)) return false;

    // The weights go first and come back last, so that a folder that was left half-written is no model.
    static const char *const STALE[] = {WEIGHTS_FILE, WEIGHTS_INDEX, "tokenizer.model", "tokenizer.json"};
    for (int64_t i = 0; i < COUNT(STALE); i++)
        if (!file_remove(path_join(arena, s->out, STALE[i]), error)) return false;
    if (!(vit ? vit_describe(vit, s->out, error) : llm_describe(llm, s->out, error)) ||
        !(config = folder_config(arena, s->out, error)))
        return false;
    const char *dtype = (const char *[]){"float32", "float16", "bfloat16"}[s->stored_type];
    json_object_update_new(config, json_pack("{ss ss}", "torch_dtype", dtype, "dtype", dtype));
    if (!json_write(path_join(arena, s->out, "config.json"), config, error) ||
        !weights_save(weights, path_join(arena, s->out, WEIGHTS_FILE), s->stored_type, NULL, error))
        return false;
    note_limits(config, llm);
    printf("Exported %s weights in %s to %s\n", count_text(arena, (double)weights->count), dtype, s->out);
    if (s->json)
        print_json(json_pack("{so? sI ss sO}", "out", json_string(s->out), "parameters",
                             (json_int_t)weights->count, "dtype", dtype, "model_type",
                             json_member(config, "model_type")));
    return true;
}
