// The parts of a model's folder that every family has.
#pragma once

#include "nn/stack.h"

json_t *folder_config(Arena *arena, const char *folder, Error *error);
static inline bool config_is_vit(const json_t *config) { return json_member(config, "image_size"); }

bool stack_config_read(StackConfig *stack, const json_t *config, Error *error);
void stack_config_write(json_t *config, const StackConfig *stack);

// `wanted` is a JSON object in single quotes. Fails if the config gives any of its keys another value, null
// aside.
bool config_require(const json_t *config, const char *wanted, Error *error);

// Maps model.safetensors, or the shards that its index names.
bool folder_tensors(Safetensors *files, Arena *arena, const char *folder, Error *error);

// Let an importer present a tensor under our name and in our layout.
void tensors_add(Safetensors *files, Arena *arena, StoredTensor tensor);
void tensors_rename(Safetensors *files, const char *name, const char *new_name);

// Fails on a tensor that is no weight's, unless it matches one of the patterns, which end with NULL.
bool tensors_all_known(const Safetensors *files, const Weights *weights, const char *const *ignored,
                       Error *error);
