// Opens a model's config.json and weights.
#include "nn/folder.h"

#include "base/fields.h"
#include "base/files.h"
#include "base/weight_files.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>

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

static const char *shown(Arena *arena, const json_t *value) {
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(8));
    arena_defer(arena, free, text);
    return text ? text : "";
}

bool config_require(const json_t *config, const char *wanted, Error *error) {
    SCOPED_ARENA(scratch);
    char *text = arena_format(&scratch, "%s", wanted);
    for (char *c = text; *c; c++)
        if (*c == '\'') *c = '"';
    json_t *required = json_keep(&scratch, json_loads(text, 0, NULL)), *value;
    const char *key;
    json_object_foreach (required, key, value) {
        const json_t *given = json_member(config, key);
        if (!given || json_equal(given, value) ||
            (json_is_number(value) && fabs(json_number_value(given) / json_number_value(value) - 1) < 1e-6))
            continue;
        return FAIL(error, "%s is %.80s, but Phasor computes only models %s%s", key, shown(&scratch, given),
                    json_is_null(value) ? "without it" : "where it is ",
                    json_is_null(value) ? "" : shown(&scratch, value));
    }
    return true;
}

bool folder_tensors(Safetensors *files, Arena *arena, const char *folder, Error *error) {
    Strings names = {0};
    if (!weight_files(&names, arena, folder, error)) return false;
    for (int64_t i = 0; i < names.count; i++) {
        const char *path = path_join(arena, folder, names.items[i]);
        if (!path_exists(path) && path_exists(path_join(arena, folder, "train.json")))
            return FAIL(error,
                        "%s has no checkpoint yet; wait for one, or continue it with `phasor train --resume`",
                        folder);
        if (!path_exists(path) && path_exists(path_join(arena, folder, "pytorch_model.bin")))
            return FAIL(error, "%s has its weights in pytorch_model.bin; save them as safetensors", folder);
        if (!safetensors_read(files, arena, path, error)) return false;
    }
    return true;
}

void tensors_add(Safetensors *files, Arena *arena, StoredTensor tensor) {
    json_object_set_new(files->places, tensor.name, json_integer(files->tensors.count));
    PUSH(arena, files->tensors, tensor);
}

void tensors_rename(Safetensors *files, const char *name, const char *new_name) {
    json_t *place = json_object_get(files->places, name);
    if (!place || json_object_get(files->places, new_name)) return;
    json_object_set(files->places, new_name, place);
    json_object_del(files->places, name);
}

bool tensors_all_known(const Safetensors *files, const Weights *weights, const char *const *ignored,
                       Error *error) {
    SCOPED_ARENA(scratch);
    json_t *unknown = json_keep(&scratch, json_copy(files->places)), *place;
    for (int64_t i = 0; i < weights->list.count; i++) {
        const Weight *weight = weights->list.items[i];
        EACH_PART (part, weight)
            json_object_del(unknown, weight->spec.file_name ? weight->spec.file_name : part->name);
    }
    const char *name;
    json_object_foreach (unknown, name, place) {
        const char *const *pattern = ignored;
        while (*pattern && fnmatch(*pattern, name, 0) != 0) pattern++;
        const StoredTensor *tensor = &files->tensors.items[json_integer_value(place)];
        if (!*pattern)
            return FAIL(error,
                        "%s holds the tensor %s, which has no place in the model that config.json describes",
                        tensor->path, tensor->name);
    }
    return true;
}
