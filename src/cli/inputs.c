// Tokenizers, text and images, as the options name them.
#include "cli/inputs.h"

#include "cli/terminal.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

const Tokenizer *named_tokenizer(const Command *command, Error *error) {
    const char *name = command->settings->tokenizer;
    if (!name) {
        error_set(error, true, "name the tokenizer: bytes, its file, or a run's folder");
        return NULL;
    }
    return strcmp(name, "bytes") == 0 ? tokenizer_bytes(command->arena)
                                      : tokenizer_load(command->arena, name, error);
}

const Tokenizer *choose_tokenizer(const Command *command, double held_out, Error *error) {
    const Settings *s = command->settings;
    if (s->tokenizer && strcmp(s->tokenizer, "sentencepiece") != 0) {
        if (!refuse_options(command, "vocab-size", "to a tokenizer that is not trained here", error))
            return NULL;
        return named_tokenizer(command, error);
    }
    struct stat status;
    for (int64_t i = 0; i < s->data.count && command->options->command != TOKENIZER_TRAIN; i++)
        if (stat(s->data.items[i], &status) == 0 && S_ISFIFO(status.st_mode)) {
            error_set(error, true,
                      "%s is a pipe, which cannot be read again after training a tokenizer; save it as a "
                      "file, or give --tokenizer",
                      s->data.items[i]);
            return NULL;
        }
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
