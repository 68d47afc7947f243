// Parses a choice of encodings, checks that they suit the model and each other, and merges their hooks.
#include "base/options.h"
#include "nn/tables.h"
#include "position/encoding.h"

#include <inttypes.h>
#include <string.h>

// NOLINTNEXTLINE(bugprone-macro-parentheses): `part` is declared here
#define EACH_CHOSEN(part, p) for (const Encoding *const *part = (p)->parts; *(part); (part)++)

const Encoding ENCODING_NONE = {.name = "none",
                                .summary = "no encoding",
                                .parameters = "0",
                                .guarantee = "sees no positions",
                                .axes = ANY_AXES,
                                .relative = always_relative};

static const Encoding *find(const char *name, Error *error) {
    SCOPED_ARENA(scratch);
    Strings names = {0};
    for (int64_t i = 0; i < ENCODING_COUNT; i++) {
        if (strcmp(ENCODINGS[i]->name, name) == 0) return ENCODINGS[i];
        PUSH(&scratch, names, ENCODINGS[i]->name);
    }
    error_set(error, true, "unknown encoding '%.40s' (`phasor encodings` lists them)%s", name,
              suggest_nearest(&scratch, name, "", names));
    return NULL;
}

// What the two would both do, or NULL.
static const char *clash(const Encoding *a, const Encoding *b) {
    if (a == b || a == &ENCODING_NONE || b == &ENCODING_NONE) return "say the same or the opposite";
    if (a->hooks.input && b->hooks.input) return "both add to the input";
    if (a->hooks.rotation && b->hooks.rotation) return "both rotate q and k";
    return a->hooks.bias && b->hooks.bias ? "both add a bias to the scores" : NULL;
}

static void merge_hooks(Hooks *all, const Hooks *new) {
    if (new->input) all->input = new->input;
    if (new->project) all->project = new->project;
    if (new->rotation) all->rotation = new->rotation;
    if (new->bias) all->bias = new->bias;
    if (new->values) all->values = new->values;
    if (new->after_attention) all->after_attention = new->after_attention;
    if (new->after_ffn) all->after_ffn = new->after_ffn;
}

static bool choose(Positions *p, const char *name, Error *error) {
    const Encoding *new = find(name, error);
    if (!new) return false;
    if (!(new->axes & 1 << p->grid.axes))
        return FAIL_USAGE(error, "%s does not apply to %s: %s", name,
                          (const char *[]){"text", "images", "volumes"}[p->grid.axes - 1], new->other_axes);
    const Encoding **slot = p->parts;
    for (; *slot; slot++)
        if (clash(*slot, new))
            return FAIL_USAGE(error, "%s and %s %s; choose one", (*slot)->name, name, clash(*slot, new));
    *slot = new;
    if (new->least_width && p->width < new->least_width(p))
        return FAIL_USAGE(error,
                          "%s needs heads at least %" PRId64 " wide here, not %" PRId64 "; use fewer --heads",
                          name, new->least_width(p), p->width);
    if (!p->config.coordinates) p->config.coordinates = new->coordinates;
    merge_hooks(&p->hooks, &new->hooks);
    p->scalable |= new->scalable;
    p->draws_places |= new->draws_places;
    p->reads_digits |= new->reads_digits;
    return true;
}

static bool check_scaling(Positions *p, Error *error) {
    Scaling *scaling = &p->config.scaling;
    if (!scaling->kind) scaling->kind = positions_have(p, "yarn") ? SCALING_YARN : SCALING_NONE;
    if (scaling->kind == SCALING_NONE)
        return !scaling->factor || FAIL_USAGE(error, "--rope-factor needs --rope-scaling, or --pos yarn");
    if (!p->hooks.rotation)
        return FAIL_USAGE(error, "%s has no rotary frequencies to scale; leave out --rope-scaling",
                          p->config.name);
    if (!p->scalable && scaling->kind != SCALING_LINEAR)
        return FAIL_USAGE(
            error,
            "that scaling needs the fixed frequencies of rope or axial; %s takes only --rope-scaling linear",
            p->config.name);
    if (scaling->kind == SCALING_LONGROPE && scaling->factors != p->width / 2 / p->grid.axes)
        return FAIL(
            error,
            "longrope needs short_factor and long_factor in the model's config.json, each with %" PRId64
            " numbers",
            p->width / 2 / p->grid.axes);
    if (scaling->kind == SCALING_LLAMA3 && (scaling->high_freq_factor ? scaling->high_freq_factor : 4) <=
                                               (scaling->low_freq_factor ? scaling->low_freq_factor : 1))
        return FAIL(error, "llama3 needs high_freq_factor above low_freq_factor; correct config.json");
    if (!on_text(p) && scaling->original_length)
        return FAIL_USAGE(error, "a grid is scaled from its trained size; leave out --rope-original-length");
    return true;
}

// For each head, a layer may list the entries of its learned blocks, or of a whole change of basis, and the
// distances of a bias.
static bool check_tables(const Positions *p, const StackConfig *stack, Error *error) {
    int64_t block = p->hooks.project ? stack->head_dim : clamp64(p->config.block, 8, max64(8, p->width)),
            each =
                (p->hooks.rotation ? stack->head_dim * block * p->grid.axes : 0) + (p->hooks.bias ? 128 : 0);
    return tables_check((double)(stack->layers * stack->heads * each),
                        "choose fewer --layers or --heads, or a smaller --pos-block", error);
}

bool positions_open(Positions *p, const PositionConfig *config, Grid grid, const StackConfig *stack,
                    Error *error) {
    SCOPED_ARENA(scratch);
    *p = (Positions){*config, grid, .width = stack->head_dim};
    if (config->rotary_share) p->width = (int64_t)((double)stack->head_dim * config->rotary_share);
    if (p->width < 2 || p->width % 2)
        return FAIL(error,
                    "the rotary part of a head must be an even number of channels, not %" PRId64
                    "; correct partial_rotary_factor in config.json",
                    p->width);
    if (!p->config.base) p->config.base = on_text(p) ? 10000 : 100;
    if (on_text(p) && config->coordinates && config->coordinates != COORDINATES_INDEX)
        return FAIL_USAGE(error, "--coordinates is for images; text counts tokens");
    if (on_text(p)) p->config.coordinates = COORDINATES_INDEX;
    for (char *rest = arena_format(&scratch, "%s", config->name); rest;)
        if (!choose(p, strsep(&rest, "+"), error)) return false;
    // A state needs a rotation to start from.
    if (p->hooks.values && !p->hooks.rotation && !choose(p, "rope", error)) return false;
    EACH_CHOSEN (part, p)
        if ((*part)->check && !(*part)->check(p, stack, error)) return false;
    if (!p->config.coordinates) p->config.coordinates = COORDINATES_CENTERED;
    if (on_text(p) && !p->config.first_length) p->config.first_length = grid.trained[0];
    return check_tables(p, stack, error) && check_scaling(p, error) &&
           (!on_text(p) || positions_check_length(p, grid.trained[0], error));
}

bool positions_have(const Positions *p, const char *name) {
    EACH_CHOSEN (part, p)
        if (strcmp((*part)->name, name) == 0) return true;
    return false;
}

bool positions_relative(const Positions *p, int axis) {
    EACH_CHOSEN (part, p)
        if (!(*part)->relative || !(*part)->relative(p, axis)) return false;
    return true;
}

bool positions_depend_on_length(const Positions *p) {
    const Scaling *s = &p->config.scaling;
    return (s->kind != SCALING_NONE && !s->factor) || s->kind == SCALING_DYNAMIC ||
           s->kind == SCALING_LONGROPE || p->draws_places;
}

int64_t positions_reach(const Positions *p) {
    int64_t reach = MAX_LENGTH;
    EACH_CHOSEN (part, p)
        if ((*part)->reach) reach = min64(reach, (*part)->reach(p));
    return reach;
}

bool positions_check_length(const Positions *p, int64_t length, Error *error) {
    return length <= positions_reach(p) ||
           FAIL(error,
                "this model's encoding, %s, reaches %" PRId64 " tokens, not %" PRId64 "; stay within that",
                p->config.name, positions_reach(p), length);
}

Stack positions_stack(const Positions *positions, Graph *graph, const StackConfig *config) {
    Positions *copy = NEW(graph->arena, Positions, 1);
    *copy = *positions;
    PUSH(graph->arena, graph->preparations, (Preparation){fill_coordinates, copy});
    return (Stack){graph, config, copy->hooks, copy, .pick_targets = true};
}
