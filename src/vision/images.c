// Reads, augments and cuts a batch's images, on all threads.
#include "vision/images.h"

typedef struct {
    Source source;
    Images images;
    int threads;
    float *scratch; // for each thread: an image, and the augmenter's
    Error *errors;  // [threads]
} ImageSource;

static void load_images(const ImageSource *s, Batch *batch, const int64_t *numbers, int thread) {
    const Images *images = &s->images;
    int64_t values = image_value_count(images->vit->image), count = images->split.count;
    Image image = {images->vit->image, s->scratch + thread * values * (1 + AUGMENT_SCRATCH_IMAGES),
                   images->vit->config.fit};
    Augmenter augmenter = {.dataset = images->dataset,
                           .split = &images->split,
                           .augmentation = images->augmentation,
                           .scratch = image.values + values};
    for (int64_t i = batch->sequences * thread / s->threads; i < batch->sequences * (thread + 1) / s->threads;
         i++) {
        int64_t number = numbers[i];
        int64_t index = images->shuffled ? shuffled_example(images->seed, number, count) : number;
        MixedLabel label;
        if (!augment_example(&image, &label, &augmenter, index,
                             random_at(random_named(images->seed, "augment"), number), s->errors + thread))
            return;
        vit_cut_patches(images->vit, batch, i, image.values);
        batch->target[i] = label.label;
        batch->other_target[i] = label.other_label;
        batch->other_share[i] = label.other_share;
    }
}

static bool fill(const Source *source, Batch *batch, const int64_t *numbers, int64_t count, Error *error) {
    const ImageSource *s = (const ImageSource *)source;
    for (int64_t i = 0; i < count; i++) vit_add_image(s->images.vit, batch);
#pragma omp parallel for num_threads(s->threads)
    for (int thread = 0; thread < s->threads; thread++) load_images(s, batch, numbers, thread);
    for (int thread = 0; thread < s->threads; thread++)
        if (*s->errors[thread].message) {
            *error = s->errors[thread];
            return false;
        }
    return true;
}

Source *images_source(Arena *arena, const Images *images) {
    ImageSource *s = NEW(arena, ImageSource, 1);
    int threads = images->vit->model.weights.backend->threads;
    *s = (ImageSource){
        .source = {vit_capacity(images->vit), images->split.count, .fill = fill},
        .images = *images,
        .threads = threads,
        .scratch =
            NEW(arena, float, image_value_count(images->vit->image) * (1 + AUGMENT_SCRATCH_IMAGES) * threads),
        .errors = NEW(arena, Error, threads)};
    return &s->source;
}

Split split_part(Arena *arena, const Split *split, int64_t first, int64_t count) {
    Split part = {.count = count,
                  .labels = NEW(arena, int32_t, count),
                  .paths = split->paths ? NEW(arena, const char *, count) : NULL,
                  .items = split->items ? NEW(arena, const uint8_t *, count) : NULL,
                  .format = split->format};
    for (int64_t i = 0; i < count; i++) {
        int64_t index = random_permuted(random_named(0, "split"), first + i, split->count);
        part.labels[i] = split->labels[index];
        if (part.paths) part.paths[i] = split->paths[index];
        if (part.items) part.items[i] = split->items[index];
    }
    return part;
}

bool split_for_testing(Split *split, Arena *arena, const Dataset *dataset, Strings classes, Error *error) {
    json_t *numbers = json_keep(arena, json_object());
    for (int64_t i = 0; i < classes.count; i++)
        json_object_set_new(numbers, classes.items[i], json_integer(i));
    *split = dataset->test.count ? dataset->test : dataset->train;
    int32_t *labels = NEW(arena, int32_t, split->count);
    for (int64_t i = 0; i < split->count; i++) {
        const char *name = dataset->class_names.items[split->labels[i]];
        const json_t *number = json_object_get(numbers, name);
        if (!number)
            return FAIL(error,
                        "%s has the class '%s', which the model does not know; name the classes as in "
                        "training, where the first was '%s'",
                        dataset->source.path, name, classes.items[0]);
        labels[i] = (int32_t)json_integer_value(number);
    }
    split->labels = labels;
    return true;
}
