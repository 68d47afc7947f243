// phasor inspect: gives a model samples of its own kind, and prints what goes on inside it.
#include "base/fields.h"
#include "cli/inputs.h"
#include "cli/terminal.h"
#include "eval/inspection.h"
#include "llm/probes.h"
#include "llm/sources.h"
#include "nn/folder.h"
#include "vision/transitions.h"

#include <math.h>

enum { SAMPLES = 16, TEXT_LENGTH = 256, PICTURE_SIDE = 32 };

// By the task that the model was trained on, or from --data.
static bool choose_text(const Source **source, const Command *command, const Llm *llm, Error *error) {
    const Settings *s = command->settings;
    int64_t digits = min64(llm->config.max_digits, TEXT_LENGTH / 3);
    int probe = llm->config.task ? choice_index(PROBE_NAMES, llm->config.task) : -1;
    Random key = random_named(0, "inspection");
    if (s->data.count) {
        const Corpus *corpus = open_model_corpus(command, llm, error);
        if (!corpus) return false;
        Windows windows = {corpus, .start = (int64_t)ceil(s->from * (double)corpus->count),
                           .end = (int64_t)(s->to * (double)corpus->count),
                           .length = min64(llm->config.length, TEXT_LENGTH)};
        if (windows.end - windows.start < 2)
            return FAIL(error, "the data has fewer than two tokens from --from to --to; widen that range");
        *source = windows_source(command->arena, &windows);
    } else if (digits) {
        *source = addition_source(command->arena, &(Additions){{digits, digits}, {digits, digits}, key});
    } else if (probe >= 0) { // stays NULL if no problem is that short
        Probe problems = {.kind = probe,
                          .tokenizer = llm->tokenizer,
                          .bos = llm->config.bos,
                          .length = min64(llm->config.length, MAX_INSPECTED_LENGTH),
                          .depth = -1,
                          .key = key};
        *source = probe_source(command->arena, &problems, &(Error){0});
    }
    return true;
}

static json_t *inspect_text(const Command *command, Error *error) {
    const Settings *s = command->settings;
    Llm *llm = llm_load(command->arena, command->backend, s->model, &s->position.scaling, error);
    const Source *source = NULL;
    if (!llm || !choose_text(&source, command, llm, error)) return NULL;
    json_t *result =
        inspect(command->arena, &(Inspection){&llm->model, &llm->positions, source, SAMPLES}, error);
    json_t *tokens = json_member(result, "tokens");
    for (size_t i = 0; llm->tokenizer && i < json_array_size(tokens); i++) {
        int32_t id = (int32_t)json_integer_value(json_array_get(tokens, i));
        json_t *text =
            id < llm->tokenizer->vocab_size
                ? json_string((const char *)tokenizer_decode(llm->tokenizer, command->arena, &id, 1).data)
                : NULL;
        json_array_set_new(tokens, i, text ? text : json_string("�")); // part of a character
    }
    return result;
}

// The first sample, small and grey.
static json_t *picture_json(Image image) {
    ImageShape shape = image.shape;
    int64_t step = ceil_div(max64(shape.width, shape.height), PICTURE_SIDE);
    json_t *rows = json_array();
    for (int64_t y = 0; y < shape.height; y += step) {
        json_t *row = json_array();
        for (int64_t x = 0; x < shape.width; x += step) {
            double sum = 0;
            for (int64_t c = 0; c < shape.channels; c++)
                sum += image.values[(y * shape.width + x) * shape.channels + c];
            json_array_append_new(row, json_real_or_null(round(100 * sum / (double)shape.channels) / 100));
        }
        json_array_append_new(rows, row);
    }
    return rows;
}

static json_t *inspect_fields(const Command *command, Vit *vit, Error *error) {
    Arena *arena = command->arena;
    Trajectories data;
    TrajectoryList list;
    if (!open_test_fields(&data, &list, command, vit, error)) return NULL;
    const Forecasts frames = {vit, .transitions = transitions_of(arena, &data, list)};
    return inspect(
        arena, &(Inspection){&vit->model, &vit->positions, forecasts_source(arena, &frames), SAMPLES}, error);
}

static json_t *inspect_images(const Command *command, Error *error) {
    const Settings *s = command->settings;
    Arena *arena = command->arena;
    Vit *vit = vit_load(arena, command->backend, s->model, &s->position.scaling, error);
    if (!vit) return NULL;
    if (vit->config.kind != VIT_PLAIN) {
        error_set(error, false, "%s has no positional encoding to inspect; see `phasor eval symmetry`",
                  s->model);
        return NULL;
    }
    if (predicts_fields(&vit->config)) return inspect_fields(command, vit, error);
    Images images = {vit, .dataset = open_images(command, s->data, error)};
    if (!images.dataset ||
        !split_for_testing(&images.split, arena, images.dataset, vit->config.classes, error))
        return NULL;
    json_t *result = inspect(
        arena, &(Inspection){&vit->model, &vit->positions, images_source(arena, &images), SAMPLES}, error);
    if (!json_member(result, "state") || vit->image.depth > 1) return result;
    Image first = {vit->image, NEW(arena, float, image_value_count(vit->image)), vit->config.fit};
    if (!dataset_read(images.dataset, &images.split, 0, &first, error)) return NULL;
    json_object_set_new(result, "picture", picture_json(first));
    return result;
}

typedef struct {
    double least, most, mean, centre; // centre: the mean index, weighted by the values
} Spread;

static Spread spread_of(const json_t *list) {
    Spread s = {INFINITY, 0, 0, 0};
    for (size_t i = 0; i < json_array_size(list); i++) {
        double value = json_number_value(json_array_get(list, i));
        s = (Spread){fmin(s.least, value), fmax(s.most, value), s.mean + value, s.centre + (double)i * value};
    }
    return (Spread){s.least, s.most, s.mean / (double)json_array_size(list), s.centre / s.mean};
}

bool command_inspect(Command *command, Error *error) {
    const json_t *config = folder_config(command->arena, command->settings->model, error);
    if (!config) return false;
    json_t *result = config_is_vit(config) ? inspect_images(command, error) : inspect_text(command, error);
    if (!result) return false;
    const json_t *frequencies = json_member(result, "frequencies"),
                 *attention = json_member(result, "attention"), *state = json_member(result, "state");
    for (size_t l = 0; l < json_array_size(frequencies); l++) {
        Spread s = spread_of(json_array_get(frequencies, l));
        printf("layer %zu: frequencies from %.3g to %.3g radians a place\n", l + 1, s.least, s.most);
    }
    for (size_t l = 0; l < json_array_size(attention); l++)
        printf("layer %zu: attention is centred at a distance of %.1f\n", l + 1,
               spread_of(json_array_get(attention, l)).centre);
    for (size_t l = 0; l < json_array_size(state); l++)
        printf("layer %zu: the position state has moved by %.2f of its size\n", l + 2,
               spread_of(json_array_get(state, l)).mean);
    if (!attention && !command->settings->data.count) note("Give --data to see where the model attends");
    if (command->settings->json) print_json(json_incref(result));
    return true;
}
