// What a run's folder says of its model.
#include "llm/llm.h"
#include "nn/folder.h"
#include "study/internal.h"
#include "train/run.h"
#include "vision/vit.h"

static bool read_vit(Facts *facts, Backend *backend, const char *folder, Error *error) {
    SCOPED_ARENA(scratch);
    VitConfig c = {0};
    if (!vit_config_read(&c, &scratch, folder, error)) return false;
    const Vit *vit = vit_new(&scratch, backend, &c, error);
    if (!vit) return false;
    facts->parameters = vit->model.weights.count;
    facts->image = c.image;
    facts->patch = c.patch;
    facts->fields = predicts_fields(&c);
    facts->equivariant = c.kind != VIT_PLAIN;
    return true;
}

static bool read_llm(Facts *facts, Backend *backend, const char *folder, Error *error) {
    SCOPED_ARENA(scratch);
    LlmFolder f = {0};
    if (!llm_folder_open(&f, &scratch, folder, error)) return false;
    const Llm *llm = llm_new(&scratch, backend, &f.config, f.tokenizer, error);
    if (!llm) return false;
    facts->parameters = llm->model.weights.count;
    facts->reach = positions_reach(&llm->positions);
    return true;
}

bool facts_read(Facts *facts, Arena *arena, const char *folder, Error *error) {
    SCOPED_ARENA(scratch);
    const json_t *record = run_record(arena, folder, error);
    if (!record) return false;
    const json_t *config = folder_config(&scratch, folder, error);
    if (!config) return false;
    Backend *backend = backend_open(&scratch, &(BackendConfig){.device = DEVICE_CPU, .threads = 1}, error);
    if (!backend) return false;
    *facts = (Facts){json_member(record, "options"), json_string_value(json_member(record, "data_hash")),
                     .reach = MAX_LENGTH};
    return (config_is_vit(config) ? read_vit : read_llm)(facts, backend, folder, error);
}

Measure measure_by_facts(Measure measure, const Facts *facts) {
    if (facts->patch) return facts->fields ? MEASURE_ROLLOUT : MEASURE_ACCURACY;
    return measure == MEASURE_PERPLEXITY && json_member(facts->options, "output-tokens") ? MEASURE_SCROLLS
                                                                                         : measure;
}
