// Loads and describes a language model's folder.
#include "nn/folder.h"

#include "llm/llm.h"

#include <inttypes.h>

bool llm_folder_open(LlmFolder *folder, Arena *arena, const char *path, Error *error) {
    const json_t *json = folder_config(arena, path, error);
    if (!json) return false;
    *folder = (LlmFolder){path, .authors_tape = json_member(json, "rpe_type")};
    if (json_member(json, "image_size"))
        return FAIL(error, "%s is an image model; this command needs a language model", path);
    if (!llm_config_read(&folder->config, arena, json, error))
        return FAIL_AT(error, "%s", path_join(arena, path, "config.json"));
    return !tokenizer_in_folder(path) || (folder->tokenizer = tokenizer_load(arena, path, error));
}

// TAPE's authors store an H x H matrix that acts only through its row sums.
static bool import_head_gains(Safetensors *files, Arena *arena, const StackConfig *stack, Error *error) {
    int64_t heads = stack->heads;
    float *matrix = NEW(arena, float, heads *heads);
    for (int64_t layer = 0; layer < stack->layers; layer++) {
        const StoredTensor *stored = safetensors_find(
            files, arena_format(arena, "model.layers.%" PRId64 ".post_attention_linear.weight", layer));
        if (!stored) continue;
        if (!safetensors_floats(matrix, stored, (Shape){2, {heads, heads}}, error)) return false;
        float *gain = NEW(arena, float, heads);
        for (int64_t i = 0; i < heads * heads; i++) gain[i / heads] += matrix[i];
        tensors_add(files, arena,
                    (StoredTensor){arena_format(arena, "model.layers.%" PRId64 ".head_gain", layer),
                                   STORED_F32,
                                   {1, {heads}},
                                   gain,
                                   stored->path});
    }
    return true;
}

bool llm_load_weights(Llm *llm, const LlmFolder *folder, bool adapting, Error *error) {
    SCOPED_ARENA(scratch);
    Safetensors files = {0};
    if (!folder_tensors(&files, &scratch, folder->path, error)) return false;
    if (folder->authors_tape && !import_head_gains(&files, &scratch, &llm->config.stack, error)) return false;
    return weights_load(&llm->model.weights, &files, adapting, error);
}

Llm *llm_load(Arena *arena, Backend *backend, const char *path, const Scaling *scaling, Error *error) {
    LlmFolder folder;
    if (!llm_folder_open(&folder, arena, path, error)) return NULL;
    if (scaling) scaling_override(&folder.config.position.scaling, scaling);
    Llm *llm = llm_new(arena, backend, &folder.config, folder.tokenizer, error);
    if (!llm) error_locate(error, "%s", path);
    return llm && llm_load_weights(llm, &folder, false, error) ? llm : NULL;
}

bool llm_describe(const Llm *llm, const char *folder, Error *error) {
    SCOPED_ARENA(scratch);
    return (!llm->tokenizer || tokenizer_save(llm->tokenizer, folder, error)) &&
           json_write(path_join(&scratch, folder, "config.json"), llm_config_json(&scratch, llm), error);
}
