// A vision transformer's folder: config.json and preprocessor_config.json, in transformers' keys where it has
// them.
#include "base/fields.h"
#include "base/files.h"
#include "nn/folder.h"
#include "vision/dataset.h"
#include "vision/vit.h"

#include <inttypes.h>
#include <math.h>

static bool read_image_size(ImageShape *image, const json_t *size, Error *error) {
    int64_t *sides[] = {&image->width, &image->height, &image->depth},
            count = json_is_array(size) ? (int64_t)json_array_size(size) : 2;
    if (count != 2 && count != 3)
        return FAIL(error, "image_size must be a number, or a list of two or three");
    for (int64_t i = 0; i < count; i++)
        *sides[i] = json_integer_value(json_is_array(size) ? json_array_get(size, count - 1 - i) : size);
    return image_shape_check(*image, error);
}

static bool read_classes(Strings *classes, Arena *arena, const json_t *names, Error *error) {
    int64_t count = (int64_t)json_object_size(names);
    if (count < 2 || count > DATASET_MAX_CLASSES)
        return FAIL(error, "id2label must name 2 to %d classes", DATASET_MAX_CLASSES);
    for (int64_t i = 0; i < count; i++) {
        const char *name = json_string_value(json_member(names, arena_format(arena, "%" PRId64, i)));
        if (!name) return FAIL(error, "id2label has no name for class %" PRId64, i);
        PUSH(arena, *classes, name);
    }
    return true;
}

static bool read_model(VitConfig *c, Arena *arena, const json_t *json, Error *error) {
    StackConfig *s = &c->stack;
    int type, gated = 0;
    const Field ours[] = {
        {"block_kind", FIELD_CHOICE, &gated, .choices = "gelu|swiglu"},
        {"pooling", FIELD_CHOICE, &c->pooling, .choices = POOLING_NAMES},
        {"fit", FIELD_CHOICE, &c->fit, .choices = FIT_NAMES},
    };
    const Field fields[] = {
        {"model_type", FIELD_CHOICE, &type, .choices = "phasor-vit", .required = true},
        {"layer_norm_eps", FIELD_REAL, &s->epsilon, 1e-30, .high = 1},
        {"patch_size", FIELD_INTEGER, &c->patch, 1, 1024, .required = true},
        {"num_channels", FIELD_INTEGER, &c->image.channels, 1, .high = MAX_CHANNELS},
    };
    if (!fields_read(json_member(json, "phasor"), ours, COUNT(ours), error)) return false;
    vit_choose_block(s, gated);
    return fields_read(json, fields, COUNT(fields), error) && stack_config_read(s, json, error) &&
           read_image_size(&c->image, json_member(json, "image_size"), error) &&
           read_classes(&c->classes, arena, json_member(json, "id2label"), error) &&
           position_config_read(&c->position, arena, json, error);
}

static bool read_channels(float *out, int64_t channels, const json_t *json, const char *key, float above,
                          Error *error) {
    const json_t *list = json_member(json, key);
    for (int64_t i = 0; i < channels; i++) {
        out[i] = (float)json_number_value(json_array_get(list, i));
        if (!json_is_number(json_array_get(list, i)) || out[i] <= above || !isfinite(out[i]))
            return FAIL(error, "%s needs a usable number for each of %" PRId64 " channels", key, channels);
    }
    return true;
}

bool vit_config_read(VitConfig *c, Arena *arena, const char *folder, Error *error) {
    *c = (VitConfig){{.epsilon = 1e-12}, {.name = "learned"}, .image = {.depth = 1, .channels = 3}};
    const json_t *json = folder_config(arena, folder, error);
    if (!json) return false;
    if (!json_member(json, "image_size"))
        return FAIL(error, "%s is not an image model; this command needs one", folder);
    if (!read_model(c, arena, json, error))
        return FAIL_AT(error, "%s", path_join(arena, folder, "config.json"));
    const char *path = path_join(arena, folder, "preprocessor_config.json");
    if (!(json = json_read_object(arena, path, error))) return false;
    return (read_channels(c->mean, c->image.channels, json, "image_mean", -INFINITY, error) &&
            read_channels(c->deviation, c->image.channels, json, "image_std", 0, error)) ||
           FAIL_AT(error, "%s", path);
}

bool vit_load_weights(Vit *vit, const char *folder, bool adapting, Error *error) {
    SCOPED_ARENA(scratch);
    Safetensors files = {0};
    if (!folder_tensors(&files, &scratch, folder, error)) return false;
    if (vit->config.new_classes) {
        json_object_del(files.places, "classifier.weight");
        json_object_del(files.places, "classifier.bias");
    }
    return weights_load(&vit->model.weights, &files, adapting, error);
}

Vit *vit_load(Arena *arena, Backend *backend, const char *folder, const Scaling *scaling, Error *error) {
    VitConfig config;
    if (!vit_config_read(&config, arena, folder, error)) return NULL;
    if (scaling) scaling_override(&config.position.scaling, scaling);
    Vit *vit = vit_new(arena, backend, &config, error);
    if (!vit) error_locate(error, "%s", folder);
    return vit && vit_load_weights(vit, folder, false, error) ? vit : NULL;
}

static json_t *channels_json(const float *values, int64_t channels) {
    json_t *list = json_array();
    for (int64_t i = 0; i < channels; i++) json_array_append_new(list, json_real(values[i]));
    return list;
}

bool vit_describe(const Vit *vit, const char *folder, Error *error) {
    SCOPED_ARENA(scratch);
    const VitConfig *c = &vit->config;
    json_t *size = json_pack("[II]", (json_int_t)c->image.height, (json_int_t)c->image.width),
           *names = json_object();
    if (c->image.depth > 1) json_array_insert_new(size, 0, json_integer(c->image.depth));
    json_t *json =
        json_keep(&scratch, json_pack("{s[s] ss so sI sI sf}", "architectures",
                                      "PhasorForImageClassification", "model_type", "phasor-vit",
                                      "image_size", size, "patch_size", (json_int_t)c->patch, "num_channels",
                                      (json_int_t)c->image.channels, "layer_norm_eps", c->stack.epsilon));
    stack_config_write(json, &c->stack);
    position_config_write(json, &vit->positions);
    json_object_update_new(json_member(json, "phasor"),
                           json_pack("{ss ss ss}", "block_kind", c->stack.names->gate ? "swiglu" : "gelu",
                                     "pooling", choice_name(&scratch, POOLING_NAMES, c->pooling), "fit",
                                     choice_name(&scratch, FIT_NAMES, c->fit)));
    json_object_set_new(json, "id2label", names);
    for (int64_t i = 0; i < c->classes.count; i++)
        if (json_object_set_new(names, arena_format(&scratch, "%" PRId64, i),
                                json_string(c->classes.items[i])))
            return FAIL(error, "the name of class %" PRId64 " is not UTF-8; rename it", i);
    json_t *preprocessor =
        json_keep(&scratch, json_pack("{so so}", "image_mean", channels_json(c->mean, c->image.channels),
                                      "image_std", channels_json(c->deviation, c->image.channels)));
    return json_write(path_join(&scratch, folder, "preprocessor_config.json"), preprocessor, error) &&
           json_write(path_join(&scratch, folder, "config.json"), json, error);
}
