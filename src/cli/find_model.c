// Turns MODEL into a folder: a path as it is, or a hub name through the cache.
#include "base/hub.h"
#include "cli/settings.h"
#include "cli/terminal.h"
#include "nn/folder.h"
#include "train/run.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void show_download(const char *file, int64_t done, int64_t total) {
    SCOPED_ARENA(scratch);
    if (done && progress_is_due())
        progress(total ? (double)done / (double)total : -1, "%s: %s", file,
                 bytes_text(&scratch, (double)done));
}

// Spares the download of weights that could not be used.
static bool is_supported(const char *folder, Error *error) {
    SCOPED_ARENA(scratch);
    const json_t *config = folder_config(&scratch, folder, error);
    if (!config || !(config_is_vit(config) ? vit_config_read(&(VitConfig){0}, &scratch, folder, error)
                                           : llm_folder_open(&(LlmFolder){0}, &scratch, folder, error)))
        return false;
    note("Downloading the model into %s", folder);
    return true;
}

static const char *find_folder(const Command *command, const char *name, Error *error) {
    if (path_exists(name)) return name;
    bool on_hub = hub_is_name(name);
    const char *folder = on_hub ? hub_cached(command->arena, name) : NULL;
    if (folder) return folder;
    // With a folder called runs here, runs/missing is a mistyped path.
    if (!on_hub || path_exists(arena_format(command->arena, "%.*s", (int)strcspn(name, "/"), name))) {
        error_set(error, false,
                  "%s does not exist; give the folder of a run or a model, or a hub name such as "
                  "openai-community/gpt2",
                  name);
        return NULL;
    }
    folder = hub_download(command->arena, name, (HubCallbacks){show_download, is_supported}, error);
    progress_clear();
    return folder;
}

// A published YaRN config may give a length that its factor does not lead to. Whoever loads it reports its
// faults.
static void check_yarn(const char *folder) {
    SCOPED_ARENA(scratch);
    Error ignored;
    LlmConfig config;
    const json_t *json = folder_config(&scratch, folder, &ignored);
    if (!json || json_member(json, "phasor") || !llm_config_read(&config, &scratch, json, &ignored)) return;
    const Scaling *s = &config.position.scaling;
    double reach = s->factor * (double)s->original_length;
    if (s->kind == SCALING_YARN && reach && fabs(reach - (double)config.length) >= 1)
        note("Warning: in config.json, YaRN's factor %g stretches %" PRId64
             " tokens to %.0f, but max_position_embeddings is %" PRId64 "; the factor is used",
             s->factor, s->original_length, reach, config.length);
}

const char *find_model(const Command *command, const char *name, Error *error) {
    const char *folder = find_folder(command, name, error);
    if (!folder || !run_is_readable(folder, error)) return NULL;
    check_yarn(folder);
    return folder;
}
