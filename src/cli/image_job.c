// Training on images: the data set and its split, the working size, and the vision transformer.
#include "base/machine.h"
#include "base/text_file.h"
#include "cli/job.h"
#include "cli/terminal.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
    Job job;
    VitConfig config;
    Images train, validation;
} ImageJob;

static bool create(Setup *setup, const Job *job, Arena *arena, Error *error) {
    const ImageJob *t = (const ImageJob *)job;
    Images train = t->train, validation = t->validation;
    Vit *vit = create_vit(arena, t->config, job, error);
    if (!vit) return false;
    train.vit = validation.vit = vit;
    *setup = (Setup){&vit->model, images_source(arena, &train),
                     validation.split.count ? images_source(arena, &validation) : NULL};
    return true;
}

// By default the data's own size, reduced to what the preset can afford and cut to whole patches, 7 to 14 a
// side.
static bool choose_size(VitConfig *c, ImageShape stored, const Settings *s, Error *error) {
    if (stored.channels > MAX_CHANNELS)
        return FAIL(error, "the images have %" PRId64 " channels, and the limit is %d; check --npy-layout",
                    stored.channels, MAX_CHANNELS);
    if (s->image_size && !image_size_parse(&c->image, s->image_size, stored, error)) return false;
    bool volume = stored.depth > 1, paper = s->preset == PRESET_PAPER;
    if (!s->image_size) c->image = stored;
    int64_t *sides[] = {&c->image.width, &c->image.height, &c->image.depth},
            own = max64(*sides[0], max64(*sides[1], *sides[2]));
    int64_t longest = s->image_size ? own : min64(own, volume ? 32 : paper ? 224 : 64);
    if (c->kind != VIT_PLAIN) { // the family chooses its patch, and checks the size
        for (int axis = 0; axis < 2 + volume; axis++) *sides[axis] = max64(1, *sides[axis] * longest / own);
        return true;
    }
    c->patch = s->patch ? s->patch : clamp64(longest / (volume ? 4 : 7), 1, 16);
    while (!s->patch && c->patch > 4 && c->patch % 4) c->patch--;
    if (s->image_size) {
        while (!s->patch && c->patch > 2 &&
               (*sides[0] % c->patch || *sides[1] % c->patch || (volume && *sides[2] % c->patch)))
            c->patch--;
    } else if (longest < own || !s->patch) { // a patch that was given must divide a size that is kept
        for (int axis = 0; axis < 2 + volume; axis++)
            *sides[axis] = max64(1, (*sides[axis] * longest / own + c->patch / 2) / c->patch) * c->patch;
    }
    return patches_check(c->image, c->patch, error);
}

// A loaded model is trained on at its own size, unless another is given.
static bool change_size(VitConfig *c, const Settings *s, Error *error) {
    return !s->image_size || image_size_parse(&c->image, s->image_size, c->image, error);
}

// Refuses a size before any image is read at it, by planning the least model that may be chosen.
static bool check_size(ImageJob *t, Error *error) {
    SCOPED_ARENA(scratch);
    Settings *s = t->job.command->settings;
    const StackConfig open = s->stack;
    const int64_t batch =
        ceil_div(s->recipe.batch_size ? s->recipe.batch_size : t->job.batch_size, ranks.count);
    if (!memory_check(sizeof(float) * (double)batch * (double)image_value_count(t->config.image),
                      "a batch of images of this size", "choose a smaller --image-size or --batch-size",
                      error))
        return false;
    if (t->config.kind == VIT_PLAIN && !t->job.weights_from) fill_shape_at(&s->stack, NARROWEST_WIDTH);
    Vit *vit = create_vit(&scratch, t->config, &t->job, error);
    s->stack = open;
    if (!vit) return false;
    t->config.patch = vit->config.patch;
    Capacity capacity = vit_capacity(vit);
    capacity.sequences = batch;
    capacity.training = true;
    return model_plan(&vit->model, &scratch, capacity, 0, error);
}

static bool has_arrays(Arena *arena, const char *path) {
    Strings files = {0};
    folder_walk(&files, arena, path, &(Error){0});
    for (int64_t i = 0; i < files.count; i++)
        if (path_has_ending(files.items[i], ".npy")) return true;
    return false;
}

static bool same_classes(Strings a, Strings b) {
    for (int64_t i = 0; a.count == b.count && i < a.count; i++)
        if (strcmp(a.items[i], b.items[i]) != 0) return false;
    return a.count == b.count;
}

// They go into config.json.
static bool check_class_names(const Dataset *data, Error *error) {
    EACH (name, data->class_names)
        if ((*name)[utf8_valid_prefix(*name, (int64_t)strlen(*name))])
            return FAIL(error, "%s: the name of the class '%s' is not UTF-8; rename its folder",
                        data->source.path, *name);
    return true;
}

static bool open_data(ImageJob *t, Error *error) {
    const Command *command = t->job.command;
    Settings *s = command->settings;
    VitConfig *c = &t->config;
    Dataset *data = open_images(command, s->data, error);
    if (!data && !error->usage && !t->job.weights_from && has_arrays(command->arena, s->data.items[0]))
        return FAIL(error,
                    "%s. If these are fields to predict, declare their types, as in --channels vector,scalar",
                    arena_format(command->arena, "%s", error->message));
    if (!data || !check_class_names(data, error) ||
        !(t->job.weights_from ? change_size(c, s, error) : choose_size(c, data->shape, s, error)))
        return false;
    t->job.data_hash = dataset_hash(data);
    c->new_classes = t->job.weights_from && !same_classes(c->classes, data->class_names);
    c->classes = data->class_names;
    Image like = {c->image, .fit = c->fit};
    if (!check_size(t, error) || !dataset_cache(command->arena, data, &like, error)) return false;

    // The saved options say 0 for a share that a test split made needless.
    if ((s->val_data.count || data->test.count) && !given(command, "val-fraction")) s->val_fraction = 0;
    int64_t count = data->train.count;
    int64_t held_out = s->val_data.count ? 0 : (int64_t)ceil(s->val_fraction * (double)count);
    int64_t kept = (int64_t)(s->train_fraction * (double)(count - held_out));
    if (!kept)
        return FAIL(error,
                    "none of the %" PRId64 " images is left to train on; add data or change the fractions",
                    count);
    t->validation = (Images){.dataset = data, .split = data->test};
    if (held_out) t->validation.split = split_part(command->arena, &data->train, count - held_out, held_out);
    if (s->val_data.count) {
        Dataset *other = open_images(command, s->val_data, error);
        t->validation.dataset = other;
        if (!other || !dataset_cache(command->arena, other, &like, error) ||
            !split_for_testing(&t->validation.split, command->arena, other, c->classes, error))
            return false;
        t->job.data_hash = hash_bytes(t->job.data_hash, &other->hash, sizeof other->hash);
    }
    t->validation.augmentation.rotate = s->test_rotate;
    if (kept < count) data->train = split_part(command->arena, &data->train, 0, kept);
    t->train = (Images){.dataset = data,
                        .split = data->train,
                        .shuffled = true,
                        .augmentation = s->augmentation,
                        .seed = s->recipe.seed};
    note("Data: %" PRId64 " images to train on and %" PRId64 " to %s, in %" PRId64
         " classes, at %s in patches of %" PRId64,
         kept, t->validation.split.count, held_out || s->val_data.count ? "validate" : "test",
         c->classes.count, image_size_text(command->arena, c->image), c->patch);
    return t->job.weights_from || dataset_statistics(c->mean, c->deviation, data, &like, error);
}

static bool open_noise(ImageJob *t, Error *error) {
    enum { IMAGES = 256 };
    Arena *arena = t->job.command->arena;
    const Settings *s = t->job.command->settings;
    VitConfig *c = &t->config;
    if (!choose_size(c, (ImageShape){32, 32, 1, c->kind == VIT_PLAIN ? 3 : 1}, s, error)) return false;
    int64_t values = image_value_count(c->image);
    uint8_t *pixels = NEW(arena, uint8_t, values + IMAGES);
    Split split = {.count = IMAGES,
                   .labels = NEW(arena, int32_t, IMAGES),
                   .items = NEW(arena, const uint8_t *, IMAGES),
                   .format = pixels_packed(c->image, SAMPLE_UINT8, NULL)};
    Random random = random_named(0, "noise");
    for (int64_t i = 0; i < values + IMAGES; i++) pixels[i] = (uint8_t)random_bits(&random);
    for (int64_t i = 0; i < IMAGES; i++) {
        split.items[i] = pixels + i;
        split.labels[i] = (int32_t)random_below(&random, s->vocab_size);
    }
    for (int64_t i = 0; i < s->vocab_size; i++) PUSH(arena, c->classes, "");
    for (int64_t i = 0; i < c->image.channels; i++) c->mean[i] = c->deviation[i] = 0.5f;
    t->train = (Images){
        .dataset = NEW(arena, Dataset, 1), .split = split, .shuffled = true, .augmentation = s->augmentation};
    return true;
}

Job *image_job(Job base, bool synthetic, Error *error) {
    Command *command = base.command;
    const Settings *s = command->settings;
    ImageJob *t = NEW(command->arena, ImageJob, 1);
    t->job = base;
    t->job.batch_size = 128;
    t->job.most_passes =
        s->augmentation.crop || s->augmentation.crop_area || s->augmentation.rotate ? 400 : 30;
    t->job.tokens_per_weight = 40;
    t->job.create = create;
    t->job.load = load_vit;
    t->job.describe = describe_vit;
    if (!open_vit_config(&t->config, &base, error)) return NULL;
    if (synthetic) return open_noise(t, error) ? &t->job : NULL;
    if (!refuse_options(command, "vocab-size", "to images or fields", error)) return NULL;
    if (predicts_fields(&t->config) || s->channels ||
        (s->data.count && trajectories_declared(s->data.items[0])))
        return field_job(t->job, &t->config, error);
    if (!refuse_options(command, "periodic noise", "to images", error)) return NULL;
    return open_data(t, error) ? &t->job : NULL;
}
