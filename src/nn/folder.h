// The parts of a model's folder that every family has.
#pragma once

#include "nn/stack.h"

json_t *folder_config(Arena *arena, const char *folder, Error *error);
bool stack_config_read(StackConfig *stack, const json_t *config, Error *error);
void stack_config_write(json_t *config, const StackConfig *stack);

bool folder_tensors(Safetensors *files, Arena *arena, const char *folder, Error *error);

// Lets an importer present a tensor under our name and in our layout.
void tensors_add(Safetensors *files, Arena *arena, StoredTensor tensor);
