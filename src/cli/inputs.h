// Opens the tokenizers and the data that a command's options name.
#pragma once

#include "cli/settings.h"
#include "tokenizer/corpus.h"

const Tokenizer *named_tokenizer(const Command *command, Error *error);

// By --tokenizer; if it names none, one trained on --data without its last share `held_out`.
const Tokenizer *choose_tokenizer(const Command *command, double held_out, Error *error);

Corpus *open_model_corpus(const Command *command, const Llm *llm, Error *error); // from --data
Dataset *open_images(const Command *command, Strings paths, Error *error);
