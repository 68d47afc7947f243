// Language models: a decoder over the shared stack, and its Hugging Face folder.
#pragma once

#include "nn/model.h"
#include "position/position.h"
#include "tokenizer/tokenizer.h"

typedef struct {
    StackConfig stack;
    PositionConfig position;
    int64_t vocab_size;
    int64_t length; // that it was trained at
    bool tied;      // the head is the embedding
    int64_t bos;    // goes before a prompt; -1 if nothing does
    Ids eos;
    const char *task;   // the generated task it was trained on, or NULL
    int64_t max_digits; // of the additions it was trained on, or 0
} LlmConfig;

typedef struct {
    Model model;
    LlmConfig config;
    Positions positions;
    const Tokenizer *tokenizer; // may be NULL
} Llm;

extern const BlockNames GPT2_BLOCK;
const char *llm_embedding_name(const LlmConfig *config);

// Sets what makes a new model a GPT-2, or else a Llama: its block, its head and its own encoding.
void llm_choose_family(LlmConfig *config, bool gpt2);

// The weights have no values yet.
Llm *llm_new(Arena *arena, Backend *backend, const LlmConfig *config, const Tokenizer *tokenizer,
             Error *error);

// Appends the ids of a prompt, after the model's BOS. With `special_tokens`, names such as <|im_start|>
// become their tokens, and an empty prompt becomes the tokenizer's BOS, to generate from.
bool llm_encode(const Llm *llm, Ids *ids, Arena *arena, const char *text, int64_t size, bool special_tokens,
                Error *error);

// config.c

bool llm_config_read(LlmConfig *config, Arena *arena, const json_t *json, Error *error);
bool llm_read_stop_tokens(LlmConfig *config, Arena *arena, const json_t *json, Error *error); // adds to them
json_t *llm_tokens_json(Arena *arena, const Llm *llm); // the members that generation_config.json shares
json_t *llm_config_json(Arena *arena, const Llm *llm);

// folder.c

// What a folder holds, for the caller to adjust before llm_new and llm_load_weights.
typedef struct {
    const char *path;
    LlmConfig config;
    const Tokenizer *tokenizer;
    bool authors_tape; // the head gains are stored as matrices
} LlmFolder;

bool llm_folder_open(LlmFolder *folder, Arena *arena, const char *path, Error *error);
bool llm_load_weights(Llm *llm, const LlmFolder *folder, bool adapting, Error *error);

// All three. A `scaling` with a kind or a factor replaces the model's own.
Llm *llm_load(Arena *arena, Backend *backend, const char *path, const Scaling *scaling, Error *error);

// Writes everything but the weights.
bool llm_describe(const Llm *llm, const char *folder, Error *error);
