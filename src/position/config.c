// A choice of encodings in config.json. transformers 4 and 5 spell RoPE's keys differently: both are read and
// written.
#include "base/fields.h"
#include "position/encoding.h"

#include <string.h>

#define STORED_SCALINGS "default|none|linear|ntk|dynamic|yarn|llama3|longrope"

static bool read_factors(const double **out, int64_t *count, Arena *arena, const json_t *rope,
                         const char *key, Error *error) {
    const json_t *list = json_member(rope, key);
    double *factors = NEW(arena, double, (int64_t)json_array_size(list));
    for (size_t i = 0; i < json_array_size(list); i++)
        if ((factors[i] = json_number_value(json_array_get(list, i))) < 1e-6 || factors[i] > 1e6)
            return FAIL(error, "%s must hold numbers from 1e-06 to 1000000", key);
    *out = factors;
    *count = min64(*count, (int64_t)json_array_size(list));
    return true;
}

static bool read_rope(PositionConfig *c, Arena *arena, const json_t *json, Error *error) {
    // A scaling that transformers lacks is kept where it does not look.
    const json_t *own = json_member(json_member(json, "phasor"), "rope_scaling"),
                 *rope = own ? own : json_member(json, "rope_scaling");
    if (!rope) rope = json_member(json, "rope_parameters");
    Scaling *s = &c->scaling;
    bool truncate = true;
    const Field anywhere[] = {
        {"rope_theta", FIELD_REAL, &c->base, 1.0001, .high = 1e15},
        {"partial_rotary_factor", FIELD_REAL, &c->rotary_share, 1e-3, .high = 1},
    };
    const Field original = {"original_max_position_embeddings", FIELD_INTEGER, &s->original_length, 1,
                            .high = MAX_LENGTH};
    const Field inside[] = {
        {"type", FIELD_CHOICE, &s->kind, .choices = STORED_SCALINGS},
        {"rope_type", FIELD_CHOICE, &s->kind, .choices = STORED_SCALINGS},
        {"factor", FIELD_REAL, &s->factor, 1, .high = 1e6},
        {"attention_factor", FIELD_REAL, &s->attention_factor, 1e-6, .high = 1e6},
        {"beta_fast", FIELD_REAL, &s->beta_fast, 0, .high = 1e6},
        {"beta_slow", FIELD_REAL, &s->beta_slow, 0, .high = 1e6},
        {"mscale", FIELD_REAL, &s->mscale, 0, .high = 1e6},
        {"mscale_all_dim", FIELD_REAL, &s->mscale_all_dim, 0, .high = 1e6},
        {"truncate", FIELD_FLAG, .value = &truncate},
        {"low_freq_factor", FIELD_REAL, &s->low_freq_factor, 1e-6, .high = 1e6},
        {"high_freq_factor", FIELD_REAL, &s->high_freq_factor, 1e-6, .high = 1e6},
        original,
    };
    s->factors = INT64_MAX;
    if (rope && !json_is_object(rope)) return FAIL(error, "rope_scaling and rope_parameters must be objects");
    if (!fields_read(json, anywhere, COUNT(anywhere), error) ||
        !fields_read(json_member(json, "rope_parameters"), anywhere, COUNT(anywhere), error) ||
        !fields_read(rope, anywhere, COUNT(anywhere), error) ||
        !fields_read(rope, inside, COUNT(inside), error) || !fields_read(json, &original, 1, error) ||
        !read_factors(&s->short_factor, &s->factors, arena, rope, "short_factor", error) ||
        !read_factors(&s->long_factor, &s->factors, arena, rope, "long_factor", error))
        return false;
    s->untruncated = !truncate;
    if (s->kind <= SCALING_NONE) *s = (Scaling){0};
    if (own) return true;
    if (s->kind == SCALING_DYNAMIC)
        s->original_length = 0; // transformers scales from max_position_embeddings
    if (s->kind > SCALING_NONE && !s->factor && s->original_length)
        s->factor = fmin(1e6, fmax(1, json_number_value(json_member(json, "max_position_embeddings")) /
                                          (double)s->original_length));
    return true;
}

bool position_config_read(PositionConfig *c, Arena *arena, const json_t *json, Error *error) {
    const json_t *ours = json_member(json, "phasor");
    const Field fields[] = {
        {"pos", FIELD_TEXT, .value = (void *)&c->name},
        {"coordinates", FIELD_CHOICE, &c->coordinates, .choices = COORDINATE_NAMES},
        {"block", FIELD_INTEGER, &c->block, 2, .high = MAX_HEAD_DIM},
        {"places", FIELD_INTEGER, &c->places, 1, .high = MAX_LENGTH},
        {"first_length", FIELD_INTEGER, &c->first_length, 1, .high = MAX_LENGTH},
        {"tape", FIELD_CHOICE, &c->tape, .choices = TAPE_NAMES},
        {"tape_inner", FIELD_INTEGER, &c->tape_inner, 1, .high = 4 * MAX_HEADS},
    };
    return fields_read(ours, fields, COUNT(fields), error) && read_rope(c, arena, json, error);
}

static void set_unless_zero(json_t *object, const char *key, json_t *number) {
    if (json_number_value(number)) json_object_set(object, key, number);
    json_decref(number);
}

static json_t *scaling_json(const Positions *p) {
    SCOPED_ARENA(scratch);
    const Scaling *s = &p->config.scaling;
    json_t *json = json_pack("{ss}", "rope_type", choice_name(&scratch, STORED_SCALINGS, s->kind));
    set_unless_zero(json, "factor", json_real(s->kind == SCALING_DYNAMIC ? fmax(1, s->factor) : s->factor));
    if (s->original_length || s->kind >= SCALING_YARN)
        json_object_set_new(json, "original_max_position_embeddings",
                            json_integer(s->original_length ? s->original_length : p->grid.trained[0]));
    set_unless_zero(json, "attention_factor", json_real(s->attention_factor));
    set_unless_zero(json, "beta_fast", json_real(s->beta_fast));
    set_unless_zero(json, "beta_slow", json_real(s->beta_slow));
    set_unless_zero(json, "mscale", json_real(s->mscale));
    set_unless_zero(json, "mscale_all_dim", json_real(s->mscale_all_dim));
    if (s->untruncated) json_object_set_new(json, "truncate", json_false());
    if (s->kind == SCALING_LLAMA3) {
        json_object_set_new(json, "low_freq_factor", json_real(s->low_freq_factor ? s->low_freq_factor : 1));
        json_object_set_new(json, "high_freq_factor",
                            json_real(s->high_freq_factor ? s->high_freq_factor : 4));
    }
    for (int is_long = 0; is_long < 2 && s->kind == SCALING_LONGROPE; is_long++) {
        json_t *list = json_array();
        for (int64_t i = 0; i < s->factors; i++)
            json_array_append_new(list, json_real((is_long ? s->long_factor : s->short_factor)[i]));
        json_object_set_new(json, is_long ? "long_factor" : "short_factor", list);
    }
    if (!on_text(p)) json_object_del(json, "original_max_position_embeddings");
    return json;
}

// transformers has no static NTK, and scales dynamic NTK only from the trained length.
static bool transformers_knows_scaling(const Positions *p) {
    const Scaling *s = &p->config.scaling;
    if (s->kind == SCALING_DYNAMIC)
        return on_text(p) && (!s->original_length || s->original_length == p->grid.trained[0]);
    return s->kind == SCALING_NONE || (on_text(p) && s->factor && s->kind != SCALING_NTK);
}

bool positions_are_rope(const Positions *p) {
    const Scaling *s = &p->config.scaling;
    bool idle = !s->factor && (!s->original_length ||
                               s->original_length >= p->grid.trained[0]); // within the trained length
    bool only_rope = memcmp(&p->hooks, &(Hooks){.rotation = rope_rotation}, sizeof(Hooks)) == 0;
    return on_text(p) && only_rope && p->config.rotary_share == 0 && (transformers_knows_scaling(p) || idle);
}

void position_config_write(json_t *json, const Positions *p) {
    SCOPED_ARENA(scratch);
    const PositionConfig *c = &p->config;
    json_t *ours = json_pack("{ss}", "pos", c->name),
           *parameters = json_pack("{ss sf}", "rope_type", "default", "rope_theta", c->base);
    if (!on_text(p))
        json_object_set_new(ours, "coordinates",
                            json_string(choice_name(&scratch, COORDINATE_NAMES, c->coordinates)));
    if (c->tape) json_object_set_new(ours, "tape", json_string(choice_name(&scratch, TAPE_NAMES, c->tape)));
    set_unless_zero(ours, "block", json_integer(c->block));
    set_unless_zero(ours, "places", json_integer(c->places));
    set_unless_zero(ours, "first_length", json_integer(c->first_length));
    set_unless_zero(ours, "tape_inner", json_integer(c->tape_inner));
    json_object_set_new(json, "rope_theta", json_real(c->base));
    set_unless_zero(json, "partial_rotary_factor", json_real(c->rotary_share));
    if (c->scaling.kind != SCALING_NONE) {
        json_t *scaling = json_keep(&scratch, scaling_json(p)),
               *home = transformers_knows_scaling(p) ? json : ours;
        json_object_set(home, "rope_scaling", scaling);
        if (home == json) json_object_update(parameters, scaling);
    }
    json_object_set_new(json, "rope_parameters", parameters);
    json_object_set_new(json, "phasor", ours);
}
