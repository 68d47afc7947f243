// phasor eval symmetry
#include "base/machine.h"
#include "cli/inputs.h"
#include "cli/terminal.h"
#include "eval/grid_symmetry.h"
#include "nn/folder.h"
#include "vision/transitions.h"

#include <inttypes.h>
#include <math.h>

enum { SEQUENCES = 4, GROUP_SAMPLES = 16 };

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

static void print_defects(json_t *result, Defects d, bool fields) {
    const struct {
        const char *key, *label;
        double value;
    } rows[] = {
        {"shift_defect", "shifting the positions", d.shift},
        {"shift_defect_x", "  along x", isnan(d.rotation) ? NAN : d.shift_along[0]},
        {"shift_defect_y", "  along y", d.shift_along[1]},
        {"shift_defect_z", "  along z", d.shift_along[2]},
        {"rotation_defect", "the grid's rotations", d.rotation},
        {"mirror_defect", "the grid's mirrors", d.mirror},
        {"place_rotation_defect", "turning the patches' places", d.place_rotation},
    };
    printf("%s. In fp32, under 1e-4 is rounding.\n\n",
           fields ? "The rms change in the normalised next frame, once moved back, over its rms"
                  : "The largest change in a logit, over the largest logit");
    for (int64_t i = 0; i < COUNT(rows); i++) {
        if (!isnan(rows[i].value)) printf("%-30s%.1e\n", rows[i].label, rows[i].value);
        json_object_set_new(result, rows[i].key, json_real_or_null(rows[i].value));
    }
}

// By default, as many as take a few seconds over all the angles.
static int64_t sample_count(const Settings *s, const Vit *vit) {
    double work = (double)vit->model.weights.count * (double)vit_capacity(vit).length;
    if (s->examples || !s->data.count) return s->examples ? s->examples : GROUP_SAMPLES;
    return predicts_fields(&vit->config) ? clamp64((int64_t)(1e9 / work), 4, 64)
                                         : clamp64((int64_t)(4e9 / work), GROUP_SAMPLES, 500);
}

// Beside these, scoring holds up to three more copies.
static float *allocate_samples(const Command *command, const Vit *vit, int64_t count, Error *error) {
    int64_t values = image_value_count(vit->image);
    if (!memory_check(5 * sizeof(float) * (double)count * (double)values, "turning so many examples",
                      "give fewer --examples", error))
        return NULL;
    return NEW(command->arena, float, (count * values));
}

static bool make_noise(Samples *samples, const Command *command, const Vit *vit, Error *error) {
    int64_t count = sample_count(command->settings, vit);
    float *values = allocate_samples(command, vit, count, error);
    for (int64_t i = 0; values && i < count; i++)
        smooth_noise(values + i * image_value_count(vit->image), vit, random_at(random_named(0, "noise"), i));
    *samples = (Samples){count, .values = values};
    return values;
}

static bool read_images(Samples *samples, const Command *command, const Vit *vit, Error *error) {
    Images images = {.vit = vit};
    if (!open_test_images(&images, command, sample_count(command->settings, vit), error)) return false;
    float *values = allocate_samples(command, vit, images.split.count, error);
    for (int64_t i = 0; values && i < images.split.count; i++)
        if (!dataset_read(images.dataset, &images.split, i,
                          &(Image){vit->image, values + i * image_value_count(vit->image), vit->config.fit},
                          error))
            return false;
    *samples = (Samples){images.split.count, values, .labels = images.split.labels};
    return values;
}

static bool read_fields(Samples *samples, const Command *command, Vit *vit, Error *error) {
    const Settings *s = command->settings;
    Trajectories data;
    TrajectoryList list;
    if (!open_test_fields(&data, &list, command, vit, error)) return false;
    Transitions all = transitions_of(command->arena, &data, list);
    int64_t count = min64(sample_count(s, vit), all.count), size = image_value_count(vit->image);
    float *now = allocate_samples(command, vit, count, error),
          *next = now ? NEW(command->arena, float, (count * size)) : NULL;
    for (int64_t i = 0; now && i < count; i++)
        transition_read(now + i * size, next + i * size, &all,
                        random_permuted(random_named(0, "split"), i, all.count));
    *samples = (Samples){count, now, .next = next};
    return now;
}

static bool measure_angles(json_t *result, const Command *command, Vit *vit, const Samples *samples,
                           Error *error) {
    const double step = command->settings->degrees;
    const int64_t count = (int64_t)ceil(360 / step - 1e-9);
    Turn *turns = NEW(command->arena, Turn, count);
    TurnScore *scores = NEW(command->arena, TurnScore, count);
    for (int64_t i = 0; i < count; i++) turns[i] = turn_by_degrees((double)i * step);
    if (!score_turns(scores, vit, samples, (Turns){turns, count, .central = true}, error)) return false;
    bool fields = predicts_fields(&vit->config), task = samples->labels || samples->next;
    printf("\nTurning %" PRId64 " %s%s%s:\n\n%8s%10s", samples->count,
           !task    ? "smooth random inputs"
           : fields ? "frames"
                    : "images",
           vit->image.depth > 1 ? " about z" : "", fields ? ", compared away from the corners" : "",
           "degrees", "defect");
    const int64_t quarter = samples->next && fmod(90, step) == 0 ? count / 4 : 0; // in steps
    if (task) printf("%12s", fields ? "MSE" : "accuracy");
    puts(quarter ? "  90 degrees on" : "");
    json_t *angles = json_array();
    for (int64_t i = 0; i < count; i++) {
        const TurnScore s = scores[i];
        json_t *angle =
            json_pack("{sf so}", "degrees", (double)i * step, "defect", json_real_or_null(s.defect));
        printf("%8g%10.1e", (double)i * step, s.defect);
        if (task) printf(fields ? "%12.3e" : "%11.2f%%", fields ? s.mse : 100 * s.accuracy);
        if (quarter) {
            double pair = 100 * (scores[(i + quarter) % count].mse / s.mse - 1);
            printf("%+14.1f%%", pair);
            json_object_set_new(angle, "pair_percent", json_real_or_null(pair));
        }
        putchar('\n');
        if (task)
            json_object_set_new(angle, fields ? "mse" : "accuracy",
                                json_real_or_null(fields ? s.mse : s.accuracy));
        if (fields) json_object_set_new(angle, "r2", json_real_or_null(s.r2));
        json_array_append_new(angles, angle);
    }
    json_object_update_new(result,
                           json_pack("{sI so}", "examples", (json_int_t)samples->count, "angles", angles));
    return true;
}

static bool measure_grid(json_t *result, const Command *command, Error *error) {
    const Settings *s = command->settings;
    Vit *vit = vit_load(command->arena, command->backend, s->model, &s->position.scaling, error);
    if (!vit) return false;
    bool fields = predicts_fields(&vit->config);
    Samples samples;
    Defects defects;
    if (!(!s->data.count ? make_noise(&samples, command, vit, error)
          : fields       ? read_fields(&samples, command, vit, error)
                         : read_images(&samples, command, vit, error)) ||
        !image_symmetry(&defects, vit, samples.values, min64(samples.count, GROUP_SAMPLES), error))
        return false;
    if (vit->config.pooling == POOL_CLASS_TOKEN)
        note("The class token stays put as the patches move, so only --pooling mean can be shift-invariant");
    print_defects(result, defects, fields);
    return measure_angles(result, command, vit, &samples, error);
}

bool command_symmetry(Command *command, Error *error) {
    const json_t *config = folder_config(command->arena, command->settings->model, error);
    json_t *result = json_keep(command->arena, json_object());
    Defects defects;
    if (!config) return false;
    if (config_is_vit(config)) {
        if (!measure_grid(result, command, error)) return false;
    } else {
        if (!refuse_options(command, "degrees examples channels", "to a language model", error) ||
            !measure_text(&defects, command, error))
            return false;
        print_defects(result, defects, false);
    }
    if (command->settings->json) print_json(json_incref(result));
    return true;
}
