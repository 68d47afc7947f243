// Opens a model's config.json and weights.
#include "nn/folder.h"

#include "base/fields.h"
#include "base/files.h"

json_t *folder_config(Arena *arena, const char *folder, Error *error) {
    const char *path = path_join(arena, folder, "config.json");
    if (path_exists(path)) return json_read_object(arena, path, error);
    error_set(error, false, "%s %s; give the folder of a run or a model", folder,
              path_exists(folder) ? "has no config.json" : "does not exist");
    return NULL;
}

bool stack_config_read(StackConfig *s, const json_t *config, Error *error) {
    const Field fields[] = {
        {"hidden_size", FIELD_INTEGER, &s->dim, 2, MAX_WIDTH, .required = true},
        {"intermediate_size", FIELD_INTEGER, &s->ffn, 2, 4 * MAX_WIDTH, .required = true},
        {"num_hidden_layers", FIELD_INTEGER, &s->layers, 1, MAX_LAYERS, .required = true},
        {"num_attention_heads", FIELD_INTEGER, &s->heads, 1, MAX_HEADS, .required = true},
        {"num_key_value_heads", FIELD_INTEGER, &s->kv_heads, 1, .high = MAX_HEADS},
        {"head_dim", FIELD_INTEGER, &s->head_dim, 2, .high = MAX_HEAD_DIM},
        {"hidden_act", FIELD_CHOICE, &s->activation, .choices = ACTIVATION_NAMES},
    };
    return fields_read(config, fields, COUNT(fields), error);
}

void stack_config_write(json_t *config, const StackConfig *s) {
    SCOPED_ARENA(scratch);
    json_object_update_new(
        config, json_pack("{sI sI sI sI sI sI ss}", "hidden_size", (json_int_t)s->dim, "intermediate_size",
                          (json_int_t)s->ffn, "num_hidden_layers", (json_int_t)s->layers,
                          "num_attention_heads", (json_int_t)s->heads, "num_key_value_heads",
                          (json_int_t)s->kv_heads, "head_dim", (json_int_t)s->head_dim, "hidden_act",
                          choice_name(&scratch, ACTIVATION_NAMES, s->activation)));
}

bool folder_tensors(Safetensors *files, Arena *arena, const char *folder, Error *error) {
    const char *path = path_join(arena, folder, "model.safetensors");
    if (!path_exists(path) && path_exists(path_join(arena, folder, "train.json")))
        return FAIL(error,
                    "%s has no checkpoint yet; wait for one, or continue it with `phasor train --resume`",
                    folder);
    return safetensors_read(files, arena, path, error);
}

void tensors_add(Safetensors *files, Arena *arena, StoredTensor tensor) {
    json_object_set_new(files->places, tensor.name, json_integer(files->tensors.count));
    PUSH(arena, files->tensors, tensor);
}
