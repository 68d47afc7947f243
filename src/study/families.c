// Which options reach an arm of each family, and the width at which it has as many parameters as the
// baseline.
#include "study/families.h"
#include "base/fields.h"
#include "base/options_rows.h"
#include "vision/vit.h"

#include <math.h>
#include <string.h>

// Of the domain's, these describe the baseline alone.
#define WIDTH_OPTIONS "dim heads kv-heads head-dim ffn"

json_t *arm_from_words(Arena *arena, const char *text) {
    json_t *arm = json_keep(arena, json_pack("{ss}", "name", text));
    Strings parts = split_words(arena, text, "+");
    const char *pos = "";
    EACH (part, parts) {
        if (choice_index("llama|gpt2|" VIT_KIND_NAMES, *part) >= 0 && !json_member(arm, "model"))
            json_object_set_new(arm, "model", json_string(*part));
        else if (choice_index(GROUP_NAMES, *part) > 0 && !json_member(arm, "group"))
            json_object_set_new(arm, "group", json_string(*part));
        else if (strcmp(*part, "rotate") == 0)
            json_object_set_new(arm, "rotate", json_string("any"));
        else if (strcmp(*part, "mirrors") == 0)
            json_object_set_new(arm, "mirrors", json_true());
        else
            pos = arena_format(arena, "%s%s%s", pos, *pos ? "+" : "", *part);
    }
    if (*pos) json_object_set_new(arm, "pos", json_string(pos));
    return arm;
}

static const json_t *setting(const Domain *d, const Arm *arm, const char *key) {
    return json_member(json_member(arm->train, key) ? arm->train : d->train, key);
}

int vit_kind_of(const json_t *options) {
    const char *model = json_string_value(json_member(options, "model"));
    return model ? choice_index(VIT_KIND_NAMES, model) : -1;
}

int arm_vit_kind(const Domain *d, const Arm *arm) {
    return vit_kind_of(json_member(arm->train, "model") ? arm->train : d->train);
}

bool arm_is_unlike_baseline(const Domain *d, const Arm *arm) {
    const Arm *baseline = &d->arms.items[d->baseline];
    const json_t *own = setting(d, arm, "group"), *other = setting(d, baseline, "group");
    int kind = arm_vit_kind(d, arm);
    return kind != arm_vit_kind(d, baseline) ||
           (kind == VIT_GROUP && own != other && !json_equal(own, other));
}

static bool refuses(const Study *study, int kind, const char *option) {
    SCOPED_ARENA(scratch);
    return kind >= 0 && strstr(arena_format(&scratch, " %s ", study->refused_options[kind]),
                               arena_format(&scratch, " %s ", option));
}

json_t *options_for_arm(const Study *study, const Domain *d, const Arm *arm) {
    Arena *arena = study->arena;
    bool unlike = arm_is_unlike_baseline(d, arm);
    json_t *options = options_merge(arena, d->train, NULL), *value;
    const char *key;
    json_object_foreach (d->train, key, value) {
        bool taken = false; // an option that no arm takes stays, to be refused
        EACH (other, d->arms) taken |= !refuses(study, arm_vit_kind(d, other), key);
        bool of_baseline = strstr(" " WIDTH_OPTIONS " ", arena_format(arena, " %s ", key)) ||
                           (choice_index("layers|lr", key) >= 0 && d->asked && !json_member(d->asked, key));
        if ((taken && refuses(study, arm_vit_kind(d, arm), key)) || (unlike && of_baseline))
            json_object_del(options, key);
    }
    return options;
}

// 0 if the family refuses these sizes. Those that are 0, it fills in.
static int64_t count_parameters(VitConfig *config, Backend *backend) {
    SCOPED_ARENA(scratch);
    const Vit *vit = vit_new(&scratch, backend, config, &(Error){0});
    if (vit) config->stack = vit->config.stack;
    return vit ? vit->model.weights.count : 0;
}

static double mismatch(int64_t count, int64_t wanted) { return fabs(log((double)count / (double)wanted)); }

// In steps of 8, or of a sixteenth or so. A plain ViT's heads are about 32 wide, in fours for its rotations.
static int64_t choose_width(VitConfig *best, const VitConfig *config, Backend *backend, int64_t wanted) {
    int64_t best_count = 0;
    for (int64_t dim = 8, step = 8, count = 0; count < wanted && dim <= MAX_WIDTH; dim += step) {
        VitConfig c = *config;
        c.stack.dim = dim;
        c.stack.kv_heads = c.stack.head_dim = c.stack.ffn = 0;
        c.stack.heads = c.kind == VIT_PLAIN ? max64(1, (dim + 8) / 32) : 0;
        while (c.stack.heads > 1 && dim % (4 * c.stack.heads)) c.stack.heads--;
        count = count_parameters(&c, backend);
        if (count && (!best_count || mismatch(count, wanted) < mismatch(best_count, wanted))) {
            *best = c;
            best_count = count;
        }
        if (dim == 16 * step) step *= 2;
    }
    return best_count;
}

// The count is linear in the FFN's width, which stays from 1 to 8 times the model's.
static void choose_ffn(VitConfig *best, int64_t count, Backend *backend, int64_t wanted) {
    VitConfig c = *best;
    const double ffn = (double)c.stack.ffn, dim = (double)c.stack.dim;
    c.stack.ffn *= 2;
    double slope = (double)(count_parameters(&c, backend) - count) / ffn;
    for (int64_t unit = 4; slope > 0 && unit <= 16; unit += 4) { // one suits any group
        c.stack.ffn =
            unit * llround(fmin(8 * dim, fmax(dim, ffn + (double)(wanted - count) / slope)) / (double)unit);
        int64_t nearer = count_parameters(&c, backend);
        if (nearer && mismatch(nearer, wanted) < mismatch(count, wanted)) *best = c;
        if (nearer) return;
    }
}

bool arm_match_parameters(Arm *arm, const char *folder, int64_t wanted, Error *error) {
    SCOPED_ARENA(scratch);
    VitConfig config = {0}, best;
    Backend *backend = backend_open(&scratch, &(BackendConfig){.device = DEVICE_CPU, .threads = 1}, error);
    if (!backend || !vit_config_read(&config, &scratch, folder, error)) return false;
    int64_t count = choose_width(&best, &config, backend, wanted);
    if (!count) return FAIL(error, "no width suits %s; give the arm a dim in a study's file", arm->name);
    choose_ffn(&best, count, backend, wanted);
    json_object_update_new(arm->train,
                           json_pack("{sI sI sI}", "dim", (json_int_t)best.stack.dim, "heads",
                                     (json_int_t)best.stack.heads, "ffn", (json_int_t)best.stack.ffn));
    if (best.kind == VIT_PLAIN) json_object_set_new(arm->train, "layers", json_integer(best.stack.layers));
    return true;
}

bool arm_sets_its_width(const Arm *arm) {
    SCOPED_ARENA(scratch);
    Strings keys = split_words(&scratch, WIDTH_OPTIONS, " ");
    EACH (key, keys)
        if (json_member(arm->train, *key)) return true;
    return false;
}
