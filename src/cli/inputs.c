// Tokenizers, text and images, as the options name them.
#include "cli/inputs.h"

#include "base/input.h"
#include "cli/terminal.h"
#include "vision/predict.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

bool refuse_pipes(Strings paths, const char *after, const char *remedy, Error *error) {
    for (int64_t i = 0; i < paths.count; i++)
        if (input_is_pipe(paths.items[i]))
            return FAIL_USAGE(error,
                              "%s is a pipe, which cannot be read again once %s; save it as a file, or %s",
                              paths.items[i], after, remedy);
    return true;
}

const Tokenizer *named_tokenizer(const Command *command, Error *error) {
    const char *name = command->settings->tokenizer;
    if (!name) {
        error_set(error, true, "name the tokenizer: bytes, its file, or a run's folder");
        return NULL;
    }
    if (strcmp(name, "bytes") == 0) return tokenizer_bytes(command->arena);
    if (path_exists(name)) return tokenizer_load(command->arena, name, error);
    error_set(error, false,
              "the tokenizer %s does not exist; give bytes, a tokenizer's file, or a folder with one", name);
    return NULL;
}

const Tokenizer *choose_tokenizer(const Command *command, double held_out, Error *error) {
    const Settings *s = command->settings;
    if (s->tokenizer && strcmp(s->tokenizer, "sentencepiece") != 0) {
        if (!refuse_options(command, "vocab-size", "to a tokenizer that is not trained here", error))
            return NULL;
        return named_tokenizer(command, error);
    }
    if (command->options->command != TOKENIZER_TRAIN &&
        !refuse_pipes(s->data, "a tokenizer is trained", "give --tokenizer", error))
        return NULL;
    note("Training a tokenizer");
    return tokenizer_train(command->arena, &(TokenizerTraining){s->data, s->vocab_size, .held_out = held_out},
                           error);
}

Corpus *open_model_corpus(const Command *command, const Llm *llm, Error *error) {
    const Settings *s = command->settings;
    CorpusSource source = {s->data, llm->tokenizer, llm->config.vocab_size, s->raw_tokens,
                           .threads = command->backend->threads};
    return corpus_open(command->arena, &source, error);
}

Vit *load_classifier(const Command *command, Error *error) {
    const Settings *s = command->settings;
    Vit *vit = vit_load(command->arena, command->backend, s->model, &s->position.scaling, error);
    if (!vit || !predicts_fields(&vit->config)) return vit;
    error_set(error, false, "%s predicts fields, not classes; measure it with `phasor eval rollout`",
              s->model);
    return NULL;
}

Dataset *open_images(const Command *command, Strings paths, Error *error) {
    const Settings *s = command->settings;
    if (paths.count != 1) {
        error_set(error, true, "give --data one folder or file of labelled images");
        return NULL;
    }
    DatasetSource source = {.path = paths.items[0],
                            .skip_bad = s->skip_bad_images,
                            .threads = command->backend->threads,
                            .layout = s->npy_layout};
    Dataset *data = dataset_open(command->arena, &source, error);
    if (data && data->skipped)
        note("Skipped %" PRId64 " files in %s that do not decode", data->skipped, paths.items[0]);
    return data;
}

// For data that has no split to test on.
static void note_unsplit(const Command *command) {
    if (!given(command, "from") && !given(command, "to"))
        note("This is all of the data. If the model was trained on it, give other --data, or --from 0.95 for "
             "what training holds out by default");
}

bool open_test_images(Images *images, const Command *command, int64_t most, Error *error) {
    const Settings *s = command->settings;
    const Dataset *data = images->dataset = open_images(command, s->data, error);
    if (!data || !split_for_testing(&images->split, command->arena, data, images->vit->config.classes, error))
        return false;
    // The order is the one in which training holds images out.
    int64_t count = images->split.count,
            first = data->test.count ? 0 : (int64_t)ceil(s->from * (double)count),
            end = data->test.count ? count : (int64_t)(s->to * (double)count);
    if (most) end = min64(end, first + most);
    if (end <= first)
        return FAIL(error, "none of the %" PRId64 " images lies from --from to --to; widen them", count);
    if (!data->test.count) note_unsplit(command);
    if (end - first < count) images->split = split_part(command->arena, &images->split, first, end - first);
    return true;
}

bool open_fields(Trajectories *data, const Command *command, Strings paths, const Channels *known,
                 Error *error) {
    const Settings *s = command->settings;
    if (!paths.count) return FAIL_USAGE(error, "give --data a folder or .npy files of trajectories");
    TrajectoryOptions options = {s->channels, s->npy_layout, .min_frames = 2, .order = known->order};
    if (!options.channels && known->count && !trajectories_declared(paths.items[0]))
        options.channels = channels_text(command->arena, known);
    return trajectories_open(data, command->arena, paths, options, error);
}

bool open_test_fields(Trajectories *data, TrajectoryList *list, const Command *command, Vit *vit,
                      Error *error) {
    const Settings *s = command->settings;
    if (!open_fields(data, command, s->data, &vit->config.channels, error) ||
        !vit_fit_fields(vit, data, error) || !trajectories_to_test(list, data, s->from, s->to, error))
        return false;
    if (!image_shape_equal(vit->image, vit->config.image))
        note("The model was trained on %s, and this grid is %s. It works in cells, so it suits a larger or "
             "smaller domain, but not another spacing",
             image_size_text(command->arena, vit->config.image), image_size_text(command->arena, vit->image));
    if (!data->test.count && !data->validation.count) note_unsplit(command);
    return true;
}
