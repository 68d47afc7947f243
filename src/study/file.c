// Reads and checks a study's JSON.
#include "study/internal.h"

#include "base/fields.h"
#include "base/files.h"
#include "base/options_rows.h"
#include "position/position.h"
#include "vision/vit.h"

#include <string.h>

enum { MAX_OPTIONS = 256, MAX_ENCODINGS = 7 }; // in one object; in one arm

// A tokenizer or a model may also be a name.
static void anchor(json_t *value, const char *folder, bool only_if_found) {
    SCOPED_ARENA(scratch);
    for (size_t i = 0; i < json_array_size(value); i++)
        anchor(json_array_get(value, i), folder, only_if_found);
    const char *name = json_string_value(value),
               *path = name && *name != '/' ? path_join(&scratch, folder, name) : NULL;
    if (path && (!only_if_found || path_exists(path))) json_string_set_nocheck(value, path);
}

void study_anchor_paths(json_t *json, const char *folder) {
    const char *key;
    json_t *value;
    for (size_t i = 0; i < json_array_size(json); i++) study_anchor_paths(json_array_get(json, i), folder);
    json_object_foreach (json, key, value) {
        int kind = choice_index("data|val-data|tokenizer|init", key);
        if (kind >= 0) anchor(value, folder, kind >= 2);
        study_anchor_paths(value, folder);
    }
}

static bool is_word(const json_t *value) {
    return json_is_number(value) ||
           (json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value));
}

// Whether their values suit them is for the commands to say.
static bool check_options(const json_t *options, Error *error) {
    const char *key;
    json_t *value;
    if (options && !json_is_object(options)) return FAIL(error, "train and eval must be objects of options");
    if (json_object_size(options) > MAX_OPTIONS)
        return FAIL(error, "an object is over the limit of %d options; remove those that are not options",
                    MAX_OPTIONS);
    json_object_foreach ((json_t *)options, key, value) {
        bool valid = is_word(value) || json_is_boolean(value) || json_array_size(value);
        for (size_t i = 0; i < json_array_size(value); i++) valid &= is_word(json_array_get(value, i));
        if (!valid) return FAIL(error, "%.60s must be UTF-8 text, a number, true, false, or a list", key);
        if (key[strspn(key, "abcdefghijklmnopqrstuvwxyz0123456789-")] || !*key || *key == '-')
            return FAIL(error, "\"%.60s\" is not an option; write them as in \"batch-size\"", key);
        if (choice_index("out|resume|overwrite|dry-run|json|help|predictions", key) >= 0)
            return FAIL(error, "%s is for the study to set; leave it out", key);
    }
    return true;
}

static bool check_name(const char *name, Error *error) {
    bool plain = *name && strlen(name) <= 48;
    for (const char *c = name; *c; c++) plain &= (unsigned char)*c >= ' ' && *c != 127;
    return plain || FAIL(error, "a name must be one line of 1 to 48 bytes, not \"%.60s\"", name);
}

static bool check_list(const json_t *list, const char *key, int most, Error *error) {
    return (json_array_size(list) && json_array_size(list) <= (size_t)most) ||
           FAIL(error, "%s must be a list of 1 to %d", key, most);
}

Measure measure_for(const json_t *train) {
    const char *task = json_string_value(json_member(train, "task"));
    if (task && strcmp(task, "none") != 0)
        return strcmp(task, "addition") ? MEASURE_PASSKEY : MEASURE_ADDITION;
    return vit_kind_of(train) >= 0 ? MEASURE_ACCURACY : MEASURE_PERPLEXITY;
}

static bool check_encodings(Arm *arm, Arena *arena, Strings parts, bool images, Error *error) {
    if (parts.count > MAX_ENCODINGS)
        return FAIL_USAGE(error, "%s is over the limit of %d encodings; join fewer", arm->name,
                          MAX_ENCODINGS);
    EACH (part, parts) {
        const Encoding *found = NULL;
        Strings names = {0};
        for (int64_t i = 0; i < ENCODING_COUNT; i++) {
            if (strcmp(ENCODINGS[i]->name, *part) == 0) found = ENCODINGS[i];
            PUSH(arena, names, ENCODINGS[i]->name);
        }
        Strings others = split_words(arena, VIT_KIND_NAMES "|rotate|mirrors", "|");
        EACH (other, others) PUSH(arena, names, *other);
        if (!found)
            return FAIL_USAGE(error, "unknown encoding '%.40s' (`phasor encodings` lists them)%s", *part,
                              suggest_nearest(arena, *part, "", names));
        if (!(found->axes & (images ? PLANE | VOLUME : TEXT)))
            arm->inapplicable = arena_format(arena, "%s does not apply to %s: %s", *part,
                                             images ? "images" : "text", found->other_axes);
    }
    return true;
}

// A scaling with no factor is idle up to the trained length. It moves to the evaluation, so that the arm
// shares its training with the unscaled one.
static void defer_scaling(Arm *arm, Arena *arena, const Domain *domain, Strings parts) {
    const json_t *all = options_merge(arena, domain->train, arm->train);
    if (json_member(all, "init") || json_member(all, "rope-factor") ||
        json_member(all, "rope-original-length") || json_member(domain->train, "rope-scaling"))
        return;
    const char *pos = "";
    bool tape = strstr(json_string_value(json_member(all, "pos")), "tape");
    EACH (part, parts) {
        bool yarn = strcmp(*part, "yarn") == 0;
        if (yarn && !json_member(arm->eval, "rope-scaling"))
            json_object_set_new(arm->eval, "rope-scaling", json_string("yarn"));
        if (!(yarn && tape)) pos = arena_format(arena, "%s%s%s", pos, *pos ? "+" : "", yarn ? "rope" : *part);
    }
    json_object_set_new(arm->train, "pos", json_string(pos));
    if (json_member(all, "rope-scaling"))
        json_object_set(arm->eval, "rope-scaling", json_member(all, "rope-scaling"));
    json_object_del(arm->train, "rope-scaling");
}

static int64_t find_arm(const Domain *domain, const char *name) {
    EACH (arm, domain->arms)
        if (name && strcmp(arm->name, name) == 0) return arm - domain->arms.items;
    return -1;
}

static bool read_arm(Domain *domain, Arena *arena, const json_t *json, Error *error) {
    Arm arm = {.train = options_merge(arena, json, NULL),
               .eval = options_merge(arena, json_member(json, "eval"), NULL)};
    const char *pos = NULL, *model = NULL;
    const Field fields[] = {{"model", FIELD_TEXT, .value = (void *)&model},
                            {"pos", FIELD_TEXT, (void *)&pos,
                             .required = !json_member(json, "model") && !json_member(json, "name")},
                            {"name", FIELD_TEXT, .value = (void *)&arm.name}};
    json_object_del(arm.train, "name");
    json_object_del(arm.train, "eval");
    if (!fields_read(json, fields, COUNT(fields), error) || !check_options(arm.train, error) ||
        !check_options(json_member(json, "eval"), error) ||
        !check_name(arm.name = arm.name ? arm.name
                               : pos    ? pos
                                        : model,
                    error))
        return FAIL_AT(error, "an arm");
    static const char *const COMMON[] = {"seed", "max-time", "val-fraction", "val-data", "test-rotate"};
    for (int64_t i = 0; i < COUNT(COMMON); i++)
        if (json_member(arm.train, COMMON[i]))
            return FAIL(error, "%s: %s is the same for all arms; move it to train", arm.name, COMMON[i]);
    if (find_arm(domain, arm.name) >= 0)
        return FAIL_USAGE(error, "two arms are called %s; drop one, or give it another name", arm.name);
    if (model && (vit_kind_of(arm.train) >= 0) != measures_grids(domain->measure))
        return FAIL_USAGE(
            error, "%s does not suit this domain; compare language models or vision transformers, not both",
            arm.name);
    Strings parts = pos ? split_words(arena, pos, "+") : (Strings){0};
    if (!check_encodings(&arm, arena, parts, measures_grids(domain->measure), error)) return false;
    if (pos) defer_scaling(&arm, arena, domain, parts);
    PUSH(arena, domain->arms, arm);
    return true;
}

static bool read_pairs(Domain *d, Arena *arena, const json_t *pairs, Error *error) {
    while (d->baseline < d->arms.count && d->arms.items[d->baseline].inapplicable) d->baseline++;
    if (d->baseline == d->arms.count) return FAIL_USAGE(error, "%s", d->arms.items[0].inapplicable);
    for (int64_t i = d->baseline + 1; i < d->arms.count; i++)
        if (!d->arms.items[i].inapplicable) PUSH(arena, d->pairs, (ArmPair){i, d->baseline});
    if (pairs && !check_list(pairs, "pairs", MAX_ARMS, error)) return false;
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *names = json_array_get(pairs, i);
        ArmPair new = {find_arm(d, json_string_value(json_array_get(names, 0))),
                       find_arm(d, json_string_value(json_array_get(names, 1)))};
        if (json_array_size(names) != 2 || new.arm < 0 || new.against < 0 || new.arm == new.against)
            return FAIL(error, "each of pairs must name two of the domain's arms");
        bool known = false;
        EACH (pair, d->pairs)
            known |= min64(pair->arm, pair->against) == min64(new.arm, new.against) &&
                     max64(pair->arm, pair->against) == max64(new.arm, new.against);
        if (!known) PUSH(arena, d->pairs, new);
    }
    return true;
}

static const json_t *inherited(const json_t *domain, const json_t *study, const char *key) {
    return json_member(json_member(domain, key) ? domain : study, key);
}

static bool read_domain(Domain *d, Arena *arena, const json_t *json, const json_t *study, Error *error) {
    const Field fields[] = {{"name", FIELD_TEXT, (void *)&d->name, .required = true},
                            {"measure", FIELD_CHOICE, &d->measure, .choices = MEASURE_NAMES}};
    const json_t *arms = inherited(json, study, "arms"), *rates = inherited(json, study, "rates");
    if (!fields_known(json, "name|measure|train|eval|arms|pairs|rates", error) ||
        !fields_read(json, fields, COUNT(fields), error) || !check_name(d->name, error) ||
        !check_options(json_member(json, "train"), error) ||
        !check_options(json_member(json, "eval"), error) || !check_list(arms, "arms", MAX_ARMS, error) ||
        (rates && !check_list(rates, "rates", MAX_RATES, error)))
        return false;
    d->train = options_merge(arena, json_member(study, "train"), json_member(json, "train"));
    d->eval = options_merge(arena, json_member(json, "eval"), NULL);
    if (json_member(d->train, "pos")) return FAIL(error, "pos belongs to the arms, not to train");
    json_t *objects = json_keep(arena, json_array()), *arm;
    size_t place;
    json_array_foreach (arms, place, arm) {
        if (json_is_string(arm) && !check_name(json_string_value(arm), error))
            return FAIL_AT(error, "an arm");
        if (json_is_string(arm)) arm = arm_from_words(arena, json_string_value(arm));
        if (vit_kind_of(arm) >= 0 && !json_member(d->train, "model")) // the family of arms that name none
            json_object_set_new(d->train, "model", json_string("vit"));
        json_array_append(objects, arm);
    }
    d->measure_given = d->measure;
    if (!d->measure) d->measure = measure_for(d->train);
    for (size_t i = 0; i < json_array_size(rates); i++) {
        double rate = json_number_value(json_array_get(rates, i));
        if (rate < 1e-30 || rate > 1e38)
            return FAIL_USAGE(error, "rates must be positive numbers, such as 0.003");
        PUSH(arena, d->rates, rate);
    }
    sort_values(d->rates.items, d->rates.count);
    json_array_foreach (objects, place, arm)
        if (!read_arm(d, arena, arm, error)) return false;
    return read_pairs(d, arena, json_member(json, "pairs"), error);
}

bool study_read(Study *study, const json_t *json, Error *error) {
    study->seeds = 3;
    const Field fields[] = {{"title", FIELD_TEXT, .value = (void *)&study->title},
                            {"seeds", FIELD_INTEGER, &study->seeds, 1, .high = MAX_SEEDS}};
    const json_t *domains = json_member(json, "domains");
    if (!fields_known(json, "title|seeds|train|arms|rates|domains", error) ||
        !fields_read(json, fields, COUNT(fields), error) ||
        !check_options(json_member(json, "train"), error) ||
        !check_list(domains, "domains", MAX_DOMAINS, error))
        return false;
    for (size_t i = 0; i < json_array_size(domains); i++) {
        Domain domain = {0};
        if (!read_domain(&domain, study->arena, json_array_get(domains, i), json, error))
            return json_array_size(domains) > 1 && FAIL_AT(error, "domain %zu", i + 1);
        EACH (other, study->domains)
            if (strcmp(other->name, domain.name) == 0)
                return FAIL(error, "two domains are called %s; rename one", domain.name);
        PUSH(study->arena, study->domains, domain);
    }
    return true;
}
