// A vision transformer's folder: config.json and preprocessor_config.json, in transformers' keys where it has
// them.
#include "nn/folder.h"
#include "base/fields.h"
#include "base/files.h"
#include "vision/data/dataset.h"
#include "vision/vit.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

// Settings with which transformers computes something else. Resampling 2 is bilinear; the factor is 1 / 255.
static const char PLAIN_MODEL[] =
    "{'quantization_config': null, 'pruned_heads': {}, 'problem_type': 'single_label_classification'}";
static const char PLAIN_PIXELS[] = "{'resample': 2, 'do_rescale': true, 'rescale_factor': 0.00392156863, "
                                   "'do_center_crop': false, 'do_pad': false}";

#define OUR_TYPES "phasor-vit|phasor-group-vit|phasor-frame-vit" // by VitKind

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

static bool read_first_size(VitConfig *c, const json_t *size, Error *error) {
    c->first_image = c->image;
    return !size ||
           (read_image_size(&c->first_image, size, error) && patches_check(c->first_image, c->patch, error) &&
            (image_axes(c->first_image) == image_axes(c->image) ||
             FAIL(error, "first_image_size and image_size must have as many axes")));
}

static bool read_depths(VitConfig *c, const json_t *list, Error *error) {
    c->stages = (int64_t)json_array_size(list);
    bool ok = c->stages <= MAX_STAGES;
    for (int64_t i = 0; ok && i < c->stages; i++) {
        c->depths[i] = json_integer_value(json_array_get(list, i));
        ok = c->depths[i] >= 0 && c->depths[i] <= MAX_LAYERS;
    }
    return ok || FAIL(error, "stages must list up to %d numbers from 0 to %d", MAX_STAGES, MAX_LAYERS);
}

// The settings that only the equivariant families have.
static int64_t family_fields(Field fields[2 + MAX_FAMILY_FIELDS], VitConfig *c) {
    const VitFamily *family = vit_family(c->kind);
    fields[0] = (Field){"window", FIELD_INTEGER, &c->window, .high = IMAGE_MAX_SIDE};
    fields[1] = (Field){"shift_windows", FIELD_FLAG, .value = &c->shift_windows};
    return family->fields ? 2 + family->fields(fields + 2, c) : 0;
}

static bool read_field_types(VitConfig *c, const json_t *ours, Error *error) {
    const char *text, *order = "";
    const Field fields[] = {{"channels", FIELD_TEXT, &text, .required = true},
                            {"grid_order", FIELD_TEXT, .value = &order},
                            {"periodic", FIELD_FLAG, .value = &c->periodic}};
    if (!fields_read(ours, fields, COUNT(fields), error)) return false;
    if (!channels_parse(&c->channels, text, image_axes(c->image), error)) return error->usage = false;
    const int64_t axes = c->channels.axes;
    if (*order &&
        ((int64_t)strlen(order) != axes || (int64_t)strspn(axes == 3 ? "zyx" : "yx", order) != axes))
        return FAIL(error, "grid_order must name each of the grid's axes once, as in xy");
    memcpy(c->channels.order, order, strlen(order));
    return c->channels.width == c->image.channels ||
           FAIL(error, "channels declares %" PRId64 " channels, but num_channels is %" PRId64,
                c->channels.width, c->image.channels);
}

static bool read_model(VitConfig *c, Arena *arena, const json_t *json, Error *error) {
    StackConfig *s = &c->stack;
    int type, gated = 0;
    bool qkv_bias = true;
    const json_t *own = json_member(json, "phasor");
    const Field ours[] = {
        {"block_kind", FIELD_CHOICE, &gated, .choices = "gelu|swiglu"},
        {"pooling", FIELD_CHOICE, &c->pooling, .choices = POOLING_NAMES},
        {"fit", FIELD_CHOICE, &c->fit, .choices = FIT_NAMES},
    };
    const Field fields[] = {
        {"model_type", FIELD_CHOICE, &type, .choices = "vit|" OUR_TYPES, .required = true},
        {"qkv_bias", FIELD_FLAG, .value = &qkv_bias},
        {"layer_norm_eps", FIELD_REAL, &s->epsilon, 1e-30, .high = 1},
        {"patch_size", FIELD_INTEGER, &c->patch, 1, 1024, .required = true},
        {"num_channels", FIELD_INTEGER, &c->image.channels, 1, .high = MAX_CHANNELS},
    };
    if (!fields_read(own, ours, COUNT(ours), error) || !fields_read(json, fields, COUNT(fields), error))
        return false;
    c->kind = type ? type - 1 : VIT_PLAIN;
    Field family[2 + MAX_FAMILY_FIELDS];
    vit_choose_block(s, gated);
    s->qkv_bias &= qkv_bias;
    return config_require(json, PLAIN_MODEL, error) && stack_config_read(s, json, error) &&
           read_image_size(&c->image, json_member(json, "image_size"), error) &&
           read_first_size(c, json_member(own, "first_image_size"), error) &&
           (json_member(own, "channels")
                ? read_field_types(c, own, error)
                : read_classes(&c->classes, arena, json_member(json, "id2label"), error)) &&
           fields_read(own, family, family_fields(family, c), error) &&
           read_depths(c, json_member(own, "stages"), error) &&
           (c->kind != VIT_PLAIN || position_config_read(&c->position, arena, json, error));
}

static bool read_channels(float *out, int64_t channels, const json_t *json, const char *key, float above,
                          Error *error) {
    const json_t *list = json_member(json, key);
    for (int64_t i = 0; i < channels; i++) {
        const json_t *number = json_is_array(list) ? json_array_get(list, i) : list;
        out[i] = list ? (float)json_number_value(number) : 0.5f;
        if ((list && !json_is_number(number)) || out[i] <= above || !isfinite(out[i]))
            return FAIL(error, "%s needs a usable number for each of %" PRId64 " channels", key, channels);
    }
    return true;
}

static bool check_resize(ImageShape image, const json_t *json, Error *error) {
    const json_t *size = json_member(json, "size");
    json_int_t height =
                   size ? json_integer_value(json_is_object(size) ? json_member(size, "height") : size) : 224,
               width = json_is_object(size) ? json_integer_value(json_member(size, "width")) : height;
    return (height == image.height && width == image.width) ||
           json_is_false(json_member(json, "do_resize")) ||
           FAIL(error,
                "size must give the height and width of image_size in config.json, %" PRId64 " and %" PRId64,
                image.height, image.width);
}

static bool read_preprocessor(VitConfig *c, const json_t *json, bool ours, Error *error) {
    int type;
    bool normalise = true;
    const Field fields[] = {
        {"image_processor_type", FIELD_CHOICE, &type,
         .choices = "ViTImageProcessor|ViTImageProcessorFast|ViTImageProcessorPil|ViTFeatureExtractor"},
        {"feature_extractor_type", FIELD_CHOICE, &type, .choices = "ViTFeatureExtractor"},
        {"do_normalize", FIELD_FLAG, .value = &normalise},
    };
    if (!fields_read(json, fields, COUNT(fields), error) || !config_require(json, PLAIN_PIXELS, error) ||
        (!ours && !check_resize(c->image, json, error)))
        return false;
    if (predicts_fields(c) &&
        !read_channels(c->change, c->image.channels, json, "change_std", FLT_MIN, error))
        return false;
    for (int64_t i = 0; i < c->image.channels; i++) c->deviation[i] = 1;
    return !normalise || (read_channels(c->mean, c->image.channels, json, "image_mean", -INFINITY, error) &&
                          read_channels(c->deviation, c->image.channels, json, "image_std", FLT_MIN, error));
}

bool vit_config_read(VitConfig *c, Arena *arena, const char *folder, Error *error) {
    *c = (VitConfig){{.epsilon = 1e-12}, {.name = "learned"}, .image = {.depth = 1, .channels = 3}};
    const json_t *json = folder_config(arena, folder, error);
    if (!json) return false;
    if (!config_is_vit(json)) return FAIL(error, "%s is not an image model; this command needs one", folder);
    if (!read_model(c, arena, json, error))
        return FAIL_AT(error, "%s", path_join(arena, folder, "config.json"));
    const char *path = path_join(arena, folder, "preprocessor_config.json");
    const json_t *preprocessor = json_read_object(arena, path, error);
    return preprocessor && (read_preprocessor(c, preprocessor, json_member(json, "phasor"), error) ||
                            FAIL_AT(error, "%s", path));
}

// transformers' table has a first row for the class token. Both are constants, so the token takes it.
static bool import_positions(Safetensors *files, Arena *arena, const Vit *source, Error *error) {
    const StoredTensor *table = safetensors_find(files, "vit.embeddings.position_embeddings"),
                       *token = safetensors_find(files, "vit.embeddings.cls_token");
    if (!table || !token) return true;
    int64_t dim = source->config.stack.dim, rows = vit_capacity(source).length;
    float *places = NEW(arena, float, shape_count(table->shape)), *sum = NEW(arena, float, dim);
    if (!safetensors_floats(places, table, (Shape){3, {1, rows, dim}}, error) ||
        !safetensors_floats(sum, token, (Shape){3, {1, 1, dim}}, error))
        return false;
    for (int64_t i = 0; i < dim; i++) sum[i] += places[i];
    const char *path = table->path;
    json_object_del(files->places, table->name);
    tensors_add(files, arena, (StoredTensor){token->name, STORED_F32, token->shape, sum, path});
    tensors_add(files, arena,
                (StoredTensor){VIT_BLOCK.places, STORED_F32, {2, {rows - 1, dim}}, places + dim, path});
    return true;
}

bool vit_load_weights(Vit *vit, const char *folder, bool adapting, Error *error) {
    static const char *const IGNORED[] = {"vit.pooler.*", "vit.embeddings.mask_token", NULL};
    SCOPED_ARENA(scratch);
    Safetensors files = {0};
    VitConfig config; // an adapted model may leave its source's encoding behind
    if (!vit_config_read(&config, &scratch, folder, error) ||
        !folder_tensors(&files, &scratch, folder, error))
        return false;
    const Vit *source = vit_new(&scratch, vit->model.weights.backend, &config, error);
    if (!source || !import_positions(&files, &scratch, source, error) ||
        !tensors_all_known(&files, &source->model.weights, IGNORED, error))
        return false;
    if (vit->config.new_classes) {
        json_object_del(files.places, "classifier.weight");
        json_object_del(files.places, "classifier.bias");
    }
    return weights_load(&vit->model.weights, &files, adapting, error);
}

Vit *vit_load(Arena *arena, Backend *backend, const char *folder, const Scaling *scaling, Error *error) {
    VitConfig config;
    if (!vit_config_read(&config, arena, folder, error)) return NULL;
    if (scaling && (scaling->kind || scaling->factor) && config.kind != VIT_PLAIN) {
        error_set(error, true,
                  "%s has no rotary frequencies to scale; leave out --rope-scaling and --rope-factor",
                  folder);
        return NULL;
    }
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

static json_t *size_json(ImageShape image) {
    json_t *size = json_pack("[II]", (json_int_t)image.height, (json_int_t)image.width);
    if (image.depth > 1) json_array_insert_new(size, 0, json_integer(image.depth));
    return size;
}

static void write_family(json_t *ours, VitConfig c) {
    SCOPED_ARENA(scratch);
    Field fields[2 + MAX_FAMILY_FIELDS];
    fields_write(ours, fields, family_fields(fields, &c));
    if (c.first_image.width && !image_shape_equal(c.first_image, c.image))
        json_object_set_new(ours, "first_image_size", size_json(c.first_image));
    if (c.stages) json_object_set_new(ours, "stages", json_array());
    for (int64_t i = 0; i < c.stages; i++)
        json_array_append_new(json_member(ours, "stages"), json_integer(c.depths[i]));
    if (predicts_fields(&c))
        json_object_update_new(ours, json_pack("{ss sb}", "channels", channels_text(&scratch, &c.channels),
                                               "periodic", c.periodic));
    if (c.channels.order[0]) json_object_set_new(ours, "grid_order", json_string(c.channels.order));
}

bool vit_describe(const Vit *vit, const char *folder, Error *error) {
    SCOPED_ARENA(scratch);
    const VitConfig *c = &vit->config;
    json_t *names = json_keep(&scratch, json_object());
    json_t *json = json_keep(
        &scratch, json_pack("{s[s] ss so sI sI sf}", "architectures",
                            predicts_fields(c) ? "PhasorForFieldPrediction" : "PhasorForImageClassification",
                            "model_type", choice_name(&scratch, OUR_TYPES, c->kind), "image_size",
                            size_json(c->image), "patch_size", (json_int_t)c->patch, "num_channels",
                            (json_int_t)c->image.channels, "layer_norm_eps", c->stack.epsilon));
    if (c->stack.layer_norm) json_object_set_new(json, "qkv_bias", json_boolean(c->stack.qkv_bias));
    stack_config_write(json, &c->stack);
    if (c->kind == VIT_PLAIN)
        position_config_write(json, &vit->positions);
    else
        json_object_set_new(json, "phasor", json_object());
    json_object_update_new(json_member(json, "phasor"),
                           json_pack("{ss ss ss}", "block_kind", c->stack.names->gate ? "swiglu" : "gelu",
                                     "pooling", choice_name(&scratch, POOLING_NAMES, c->pooling), "fit",
                                     choice_name(&scratch, FIT_NAMES, c->fit)));
    write_family(json_member(json, "phasor"), *c);
    if (!predicts_fields(c)) json_object_set(json, "id2label", names);
    for (int64_t i = 0; i < c->classes.count; i++)
        if (json_object_set_new(names, arena_format(&scratch, "%" PRId64, i),
                                json_string(c->classes.items[i])))
            return FAIL(error, "the name of class %" PRId64 " is not UTF-8; rename it", i);
    json_t *preprocessor =
        json_keep(&scratch, json_pack("{so so}", "image_mean", channels_json(c->mean, c->image.channels),
                                      "image_std", channels_json(c->deviation, c->image.channels)));
    if (predicts_fields(c))
        json_object_set_new(preprocessor, "change_std", channels_json(c->change, c->image.channels));
    return json_write(path_join(&scratch, folder, "preprocessor_config.json"), preprocessor, error) &&
           json_write(path_join(&scratch, folder, "config.json"), json, error);
}
