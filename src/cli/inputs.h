// Opens the tokenizers and the data that a command's options name.
#pragma once

#include "cli/settings.h"
#include "tokenizer/corpus.h"
#include "vision/data/trajectories.h"

// Fails on a pipe, "which cannot be read again once <after>; save it as a file, or <remedy>".
bool refuse_pipes(Strings paths, const char *after, const char *remedy, Error *error);

const Tokenizer *named_tokenizer(const Command *command, Error *error);

// By --tokenizer; if it names none, one trained on --data without its last share `held_out`.
const Tokenizer *choose_tokenizer(const Command *command, double held_out, Error *error);

Corpus *open_model_corpus(const Command *command, const Llm *llm, Error *error); // from --data
Vit *load_classifier(const Command *command, Error *error);                      // MODEL, which must be one
Dataset *open_images(const Command *command, Strings paths, Error *error);

// For images->vit: the test split of --data, or else its part from --from to --to. `most` may be 0.
bool open_test_images(Images *images, const Command *command, int64_t most, Error *error);

// Where neither --channels nor the data declares its channels, they are those `known`, which may be none.
// Likewise the order of the grid's axes.
bool open_fields(Trajectories *data, const Command *command, Strings paths, const Channels *known,
                 Error *error);

// Sizes the model for --data, and lists its test split, its validation split, or its part from --from to
// --to.
bool open_test_fields(Trajectories *data, TrajectoryList *list, const Command *command, Vit *vit,
                      Error *error);
