// phasor eval symmetry
#include "cli/inputs.h"
#include "cli/terminal.h"
#include "eval/symmetry.h"
#include "nn/folder.h"

#include <inttypes.h>
#include <math.h>

enum { SEQUENCES = 4, IMAGES = 16 };

static bool measure_text(Defects *defects, const Command *command, Error *error) {
    const Settings *s = command->settings;
    Llm *llm = llm_load(command->arena, command->backend, s->model, &s->position.scaling, error);
    const Corpus *corpus = llm && s->data.count ? open_model_corpus(command, llm, error) : NULL;
    if (!llm || (s->data.count && !corpus)) return false;
    int64_t count = SEQUENCES * text_symmetry_length(llm);
    int32_t *tokens = NEW(command->arena, int32_t, count);
    Random random = random_named(0, "noise");
    for (int64_t i = 0; i < count; i++) {
        if (corpus)
            corpus_read(corpus, tokens + i, i % corpus->count, 1);
        else
            tokens[i] = (int32_t)random_below(&random, llm->config.vocab_size);
    }
    return text_symmetry(defects, llm, tokens, SEQUENCES, error);
}

static bool measure_images(Defects *defects, const Command *command, Error *error) {
    const Settings *s = command->settings;
    Vit *vit = vit_load(command->arena, command->backend, s->model, &s->position.scaling, error);
    const Dataset *data = vit && s->data.count ? open_images(command, s->data, error) : NULL;
    if (!vit || (s->data.count && !data)) return false;

    int64_t size = image_value_count(vit->image);
    float *values = NEW(command->arena, float, IMAGES *size);
    Random random = random_named(0, "noise");
    for (int64_t i = 0; !data && i < IMAGES * size; i++) values[i] = (float)random_uniform(&random);
    for (int64_t i = 0; data && i < IMAGES; i++) {
        const Split *split = data->test.count ? &data->test : &data->train;
        if (!dataset_read(data, split, i * split->count / IMAGES,
                          &(Image){vit->image, values + i * size, vit->config.fit}, error))
            return false;
    }
    if (vit->config.pooling == POOL_CLASS_TOKEN)
        note("The class token stays put as the patches move, so only --pooling mean can be shift-invariant");
    return image_symmetry(defects, vit, values, IMAGES, error);
}

bool command_symmetry(Command *command, Error *error) {
    const json_t *config = folder_config(command->arena, command->settings->model, error);
    Defects d;
    if (!config || !(json_member(config, "image_size") ? measure_images : measure_text)(&d, command, error))
        return false;
    bool grid = !isnan(d.rotation);
    const struct {
        const char *key, *label;
        double value;
    } rows[] = {
        {"shift_defect", "shifting the positions", d.shift},
        {"shift_defect_x", "  along x", grid ? d.shift_along[0] : NAN},
        {"shift_defect_y", "  along y", d.shift_along[1]},
        {"shift_defect_z", "  along z", d.shift_along[2]},
        {"rotation_defect", "turning the image", d.rotation},
        {"place_rotation_defect", "turning the patches' places", d.place_rotation},
    };
    puts("The largest change in a logit, over the largest logit. In fp32, under 1e-4 is rounding.\n");
    json_t *result = json_keep(command->arena, json_object());
    for (int64_t i = 0; i < COUNT(rows); i++) {
        if (!isnan(rows[i].value)) printf("%-30s%.1e\n", rows[i].label, rows[i].value);
        json_object_set_new(result, rows[i].key, json_real_or_null(rows[i].value));
    }
    if (command->settings->json) print_json(json_incref(result));
    return true;
}
