// Finds a model of the Hugging Face hub in the cache that its other clients use, downloading it if need be.
// Reads HF_HUB_CACHE, HF_HOME, XDG_CACHE_HOME, HF_ENDPOINT, HF_TOKEN, HF_TOKEN_PATH and HF_HUB_OFFLINE.
#pragma once

#include "base/arena.h"
#include "base/error.h"

// Each may be NULL.
typedef struct {
    void (*progress)(const char *file, int64_t done, int64_t total); // the total is 0 if unknown
    bool (*accept)(const char *folder, Error *error); // sees all but the weights, before they come
} HubCallbacks;

bool hub_is_name(const char *name); // OWNER/MODEL

// Both return the model's folder. The first makes no request, and returns NULL if files are missing.
const char *hub_cached(Arena *arena, const char *name);
const char *hub_download(Arena *arena, const char *name, HubCallbacks callbacks, Error *error);
