// Turns the command line, and a study's file if one is named, into a study's JSON.
#include "base/fields.h"
#include "base/options_rows.h"
#include "cli/compare.h"
#include "llm/pairs.h"
#include "study/families.h"
#include "vision/data/trajectories.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>

json_t *given_options(const Command *command, const char *names, bool all_saved) {
    Options *options = command->options;
    Option *table = NEW(command->arena, Option, OPTION_COUNT);
    for (int64_t i = 0; i < OPTION_COUNT; i++) {
        table[i] = OPTIONS[i];
        table[i].saved =
            options->given[i] && ((all_saved && table[i].saved) || choice_index(names, table[i].name) >= 0);
        table[i].path = false;
    }
    Options view = *options;
    view.table = table;
    return options_save(&view);
}

json_t *test_options(const Command *command) {
    json_t *options = given_options(command, TEST_OPTIONS, false);
    json_object_set(options, "data", json_member(options, "test-data"));
    json_object_set(options, "max-digits", json_member(options, "test-digits"));
    json_object_set(options, "steps", json_member(options, "test-steps"));
    json_object_del(options, "test-steps");
    json_object_del(options, "test-data");
    json_object_del(options, "test-digits");
    return options;
}

// Rather than naming the one model of all the arms.
static bool lists_models(const Settings *s) {
    return s->models && (strpbrk(s->models, ",+") || (!s->study && !s->position.name));
}

static json_t *list_of(Arena *arena, const char *text, bool numbers) {
    json_t *list = json_keep(arena, json_array());
    Strings words = split_words(arena, text, ",");
    EACH (word, words) {
        char *end;
        json_t *number = json_keep(arena, json_real(strtod(*word, &end)));
        json_array_append_new(list,
                              numbers && number && !*end ? json_incref(number) : json_string_nocheck(*word));
    }
    return list;
}

// --pos names the arms, or --model does. Given both, each model that takes an encoding is tried with each.
static json_t *arms_asked_for(Arena *arena, const Settings *s) {
    if (!lists_models(s)) return s->position.name ? list_of(arena, s->position.name, false) : NULL;
    json_t *arms = json_keep(arena, json_array());
    Strings models = split_words(arena, s->models, ","),
            encodings = s->position.name ? split_words(arena, s->position.name, ",") : (Strings){0};
    EACH (model, models) {
        const json_t *arm = arm_from_words(arena, *model);
        bool whole = !encodings.count || vit_kind_of(arm) > VIT_PLAIN || json_member(arm, "pos");
        for (int64_t i = 0; i < (whole ? 1 : encodings.count); i++)
            json_array_append_new(
                arms, json_string_nocheck(whole ? *model
                                                : arena_format(arena, "%s+%s", *model, encodings.items[i])));
    }
    return arms;
}

static const char *domain_name(Arena *arena, const Settings *s, const json_t *train) {
    const char *data = s->data.count ? s->data.items[0] : NULL;
    if (s->task) return json_string_value(json_member(train, "task"));
    if (s->channels || (data && trajectories_declared(data))) return "fields";
    if (s->models && vit_kind_of(arm_from_words(arena, split_words(arena, s->models, ",").items[0])) >= 0)
        return "images";
    return data && holds_pairs(data) ? "scrolls" : "text";
}

static void update(json_t *domain, const char *key, Arena *arena, const json_t *options) {
    if (json_object_size(options) && (!json_member(domain, key) || json_is_object(json_member(domain, key))))
        json_object_set(domain, key, options_merge(arena, json_member(domain, key), options));
}

static bool apply_change(json_t *domains, Arena *arena, const char *change, const char *here, Error *error) {
    const char *equals = strchr(change, '='), *dot = equals ? memrchr(change, '.', equals - change) : NULL;
    for (size_t i = 0; dot && i < json_array_size(domains); i++) {
        const char *name = json_string_value(json_member(json_array_get(domains, i), "name"));
        if (!name || strcmp(name, arena_format(arena, "%.*s", (int)(dot - change), change)) != 0) continue;
        json_t *value = json_keep(arena, json_loads(equals + 1, JSON_DECODE_ANY, NULL)),
               *options = json_keep(arena, json_object());
        json_object_set(options, arena_format(arena, "%.*s", (int)(equals - dot - 1), dot + 1),
                        value ? value : json_keep(arena, json_string(equals + 1)));
        if (!json_object_size(options)) break;
        study_anchor_paths(options, here);
        update(json_array_get(domains, i), "train", arena, options);
        return true;
    }
    return FAIL_USAGE(
        error, "--set takes DOMAIN.NAME=VALUE, in UTF-8, for a domain of the study, not \"%.80s\"", change);
}

json_t *describe_study(const Command *command, Error *error) {
    Arena *arena = command->arena;
    const Settings *s = command->settings;
    json_t *train = given_options(command, "max-time|save-every|eval-every|device|recompute", true),
           *eval = test_options(command), *json;
    const char *here = absolute_path(arena, ".", error), *home;
    if (!here) return NULL;
    if (s->models && !lists_models(s)) json_object_set_new(train, "model", json_string_nocheck(s->models));
    study_anchor_paths(train, here);
    study_anchor_paths(eval, here);
    if (s->study) {
        if (!(json = read_study_file(arena, s->study, error)) ||
            !(home = absolute_path(arena, dirname(arena_format(arena, "%s", s->study)), error)))
            return NULL;
        study_anchor_paths(json, home);
    } else {
        json = json_keep(
            arena, json_pack("{si s[{ss}]}", "seeds", 3, "domains", "name", domain_name(arena, s, train)));
    }
    json_t *domains = json_member(json, "domains"), *domain;
    size_t i;
    if (s->seeds) json_object_set_new(json, "seeds", json_integer(s->seeds));
    json_array_foreach (domains, i, domain) {
        update(domain, "train", arena, train);
        update(domain, "eval", arena, eval);
        if (s->position.name || lists_models(s)) {
            json_object_set(domain, "arms", arms_asked_for(arena, s));
            json_object_del(domain, "pairs");
        }
        if (s->rates) json_object_set(domain, "rates", list_of(arena, s->rates, true));
        if (s->measure)
            json_object_set_new(domain, "measure",
                                json_string(choice_name(arena, MEASURE_NAMES, s->measure)));
    }
    EACH (change, s->changes)
        if (!apply_change(domains, arena, *change, here, error)) return NULL;
    return json;
}
