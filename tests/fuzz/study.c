// Study files.
#include "parsers.h"

#include "study/families.h"
#include "vision/vit.h"

static void seed_studies(Seeds *seeds, Arena *arena) {
    static const char *const STUDIES[] = {"demo", "encodings", "equivariance"};
    for (int i = 0; i < COUNT(STUDIES); i++)
        PUSH(arena, *seeds, (Contents){{fixture(arena, "../../studies/%s.json", STUDIES[i])}});
    PUSH(arena, *seeds,
         (Contents){
             {quoted(arena, "{'rates': [0.01, 0.003], 'domains': [{'name': 'a', 'measure': 'perplexity', "
                            "'train': {'data': ['x', 'y'], 'tokenizer': 'bytes'}, 'arms': ['rope', "
                            "'tape+yarn', 'mixed', {'name': 'b', 'pos': 'rope', 'rope-scaling': 'ntk', "
                            "'eval': {'stride': 8}}], 'pairs': [['b', 'tape+yarn']]}]}")}});
}

static bool use_study(Arena *arena, const char *folder, Error *error) {
    static const char *const REFUSED[] = {"group", "pos", "heads"};
    const char *path = path_join(arena, folder, "study.json");
    json_t *json = json_read_object(arena, path, error);
    if (!json) return false;
    study_anchor_paths(json, folder);
    Study study = {arena, .refused_options = REFUSED};
    if (!study_read(&study, json, error)) return FAIL_AT(error, "%s", path);
    EACH (d, study.domains) {
        HOLDS(!d->arms.items[d->baseline].inapplicable);
        EACH (pair, d->pairs) HOLDS(max64(pair->arm, pair->against) < d->arms.count);
        EACH (arm, d->arms)
            HOLDS(*arm->name &&
                  json_is_object(options_merge(arena, options_for_arm(&study, d, arm), arm->train)));
    }
    return true;
}

const Parser STUDY_PARSER = {
    "study",
    {"study.json"},
    seed_studies,
    use_study,
    "name|measure|train|eval|arms|pairs|rates|title|pos|model|group|task|none|passkey|data|init|steps|max-"
    "time|seed|"
    "out|rope-scaling|rope-factor|rope|yarn|tape|axial|rotate|mirrors|p8|gpt2|" VIT_KIND_NAMES
    "|" MEASURE_NAMES};
