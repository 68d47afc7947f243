// Which files of a Hugging Face folder hold its weights.
#pragma once

#include "base/json.h"

#define WEIGHTS_FILE "model.safetensors"
#define WEIGHTS_INDEX "model.safetensors.index.json"

// Appends names: those in the index if the folder has one and no WEIGHTS_FILE, else that. They need not
// exist.
bool weight_files(Strings *names, Arena *arena, const char *folder, Error *error);
