// Loads and describes a language model's folder.
#include "nn/folder.h"

#include "llm/llm.h"

#include <inttypes.h>
#include <string.h>

static const char HEAD[] = "lm_head.weight";

bool llm_folder_open(LlmFolder *folder, Arena *arena, const char *path, Error *error) {
    const json_t *json = folder_config(arena, path, error);
    if (!json) return false;
    *folder = (LlmFolder){path, .authors_tape = json_member(json, "rpe_type")};
    if (config_is_vit(json))
        return FAIL(error, "%s is an image model; this command needs a language model", path);
    if (!llm_config_read(&folder->config, arena, json, error))
        return FAIL_AT(error, "%s", path_join(arena, path, "config.json"));
    const char *generation = path_join(arena, path, "generation_config.json");
    if (path_exists(generation)) {
        if (!(json = json_read_object(arena, generation, error))) return false;
        if (!llm_read_stop_tokens(&folder->config, arena, json, error))
            return FAIL_AT(error, "%s", generation);
    }
    if (!tokenizer_in_folder(path)) return true;
    if (!(folder->tokenizer = tokenizer_load(arena, path, error))) return false;
    folder->config.bos = folder->tokenizer->first;
    return true;
}

// TAPE's authors store an H x H matrix that acts only through its row sums.
static bool import_head_gains(Safetensors *files, Arena *arena, const StackConfig *stack, Error *error) {
    int64_t heads = stack->heads;
    float *matrix = NEW(arena, float, (heads * heads));
    for (int64_t layer = 0; layer < stack->layers; layer++) {
        const StoredTensor *stored = safetensors_find(
            files, arena_format(arena, "model.layers.%" PRId64 ".post_attention_linear.weight", layer));
        if (!stored) continue;
        if (!safetensors_floats(matrix, stored, (Shape){2, {heads, heads}}, error)) return false;
        float *gain = NEW(arena, float, heads);
        for (int64_t i = 0; i < heads * heads; i++) gain[i / heads] += matrix[i];
        json_object_del(files->places, stored->name);
        tensors_add(files, arena,
                    (StoredTensor){arena_format(arena, "model.layers.%" PRId64 ".head_gain", layer),
                                   STORED_F32,
                                   {1, {heads}},
                                   gain,
                                   stored->path});
    }
    return true;
}

// A model that was saved without its head's class has no prefix in its names.
static void add_prefix(Safetensors *files, Arena *arena, const char *embedding) {
    const char *bare = strchr(embedding, '.') + 1;
    if (!safetensors_find(files, bare)) return;
    for (int64_t i = 0; i < files->tensors.count; i++) {
        const char *name = files->tensors.items[i].name;
        if (strcmp(name, HEAD) != 0)
            tensors_rename(files, name,
                           arena_format(arena, "%.*s%s", (int)(bare - embedding), embedding, name));
    }
}

// A tied matrix may be stored under either name, or under both.
static bool import_tied_head(Safetensors *files, const char *name, Error *error) {
    tensors_rename(files, HEAD, name);
    const StoredTensor *head = safetensors_find(files, HEAD), *embedding = safetensors_find(files, name);
    if (!head) return true;
    int64_t count = shape_count(head->shape);
    json_object_del(files->places, HEAD);
    return (head->type == embedding->type && head->type <= STORED_BF16 &&
            count == shape_count(embedding->shape) &&
            memcmp(head->data, embedding->data, count * (head->type == STORED_F32 ? 4 : 2)) == 0) ||
           FAIL(error, "%s: %s differs from %s; set tie_word_embeddings to false in config.json", head->path,
                HEAD, name);
}

bool llm_load_weights(Llm *llm, const LlmFolder *folder, bool adapting, Error *error) {
    // Buffers that older files keep; before them, the TAPE weights of a last layer, which reach nothing.
    static const char *const IGNORED[] = {
        "*.head_gain", "*.pe.*", "*.rotary_emb.inv_freq", "*.attn.bias", "*.attn.masked_bias", NULL};
    SCOPED_ARENA(scratch);
    Safetensors files = {0};
    const char *embedding = llm_embedding_name(&llm->config);
    if (!folder_tensors(&files, &scratch, folder->path, error)) return false;
    add_prefix(&files, &scratch, embedding);
    if (llm->config.tied && !import_tied_head(&files, embedding, error)) return false;
    if (folder->authors_tape && !import_head_gains(&files, &scratch, &llm->config.stack, error)) return false;
    // An adapted model may leave its source's encoding behind.
    const Llm *source =
        adapting ? llm_new(&scratch, llm->model.weights.backend, &folder->config, folder->tokenizer, error)
                 : llm;
    if (!source) return FAIL_AT(error, "%s", folder->path);
    return weights_load(&llm->model.weights, &files, adapting, error) &&
           tensors_all_known(&files, &source->model.weights, IGNORED + (folder->authors_tape ? 0 : 2), error);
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
    return (!llm->tokenizer ||
            tokenizer_save_with_first(llm->tokenizer, (int32_t)llm->config.bos, folder, error)) &&
           json_write(path_join(&scratch, folder, "generation_config.json"), llm_tokens_json(&scratch, llm),
                      error) &&
           json_write(path_join(&scratch, folder, "config.json"), llm_config_json(&scratch, llm), error);
}
