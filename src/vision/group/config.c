// group-vit's defaults, and the settings that it refuses because they would break its symmetry.
#include "nn/tables.h"
#include "vision/group/model.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_PATCH = 64 };

Group group_of(GroupKind kind) {
    static const Group GROUPS[] = {
        [GROUP_AUTO] = {4, 4}, [GROUP_P1] = {1, 1},   [GROUP_P4] = {4, 4},    [GROUP_P4M] = {4, 8},
        [GROUP_P8] = {8, 8},   [GROUP_P8M] = {8, 16}, [GROUP_P12] = {12, 12}, [GROUP_P16] = {16, 16}};
    return GROUPS[kind];
}

// As large as divides the picture and leaves 7 tokens a side, but at most 16.
static int64_t choose_patch(int64_t side, int64_t stride) {
    int64_t patch = max64(1, min64(side / 7, 16) / stride) * stride;
    while (patch > stride && side % patch) patch -= stride;
    return patch;
}

// Of about 32 channels each, but at least two if the fields allow.
static int64_t choose_heads(int64_t dim, int64_t size) {
    int64_t heads = max64(2, dim / 32);
    while (heads > 1 && (dim % (heads * size) || dim % (2 * heads))) heads--;
    return heads;
}

static void fill_defaults(VitConfig *c) {
    GroupConfig *g = &c->group;
    StackConfig *s = &c->stack;
    if (!g->kind) g->kind = GROUP_P4;
    const Group group = group_of(g->kind);
    if (!g->basis) g->basis = group.rotations > 4 ? BASIS_RINGS : BASIS_PIXEL;
    if (!g->stem_stride) g->stem_stride = 1;
    if (!g->stem_kernel)
        g->stem_kernel =
            g->stem_stride == 1 ? 5 : g->stem_stride + 2 * (g->stem_stride + 2 <= MAX_STEM_KERNEL);
    if (!g->qkv_kernel) g->qkv_kernel = 3;
    if (!c->patch) c->patch = choose_patch(c->image.width, g->stem_stride);
    if (!s->dim) s->dim = round_up(max64(32, 8 * group.size), max64(1, s->heads) * max64(2, group.size));
    if (!s->heads) s->heads = s->head_dim ? max64(1, s->dim / s->head_dim) : choose_heads(s->dim, group.size);
    if (!s->ffn) s->ffn = 4 * s->dim;
    if (!c->stages) c->depths[c->stages++] = s->layers ? s->layers : 2;
    s->layers = 0;
    for (int64_t i = 0; i < c->stages; i++) s->layers += c->depths[i];
}

static bool check_task(const VitConfig *c, Error *error) {
    if (predicts_fields(c))
        return FAIL(error, "group-vit only classifies; to predict fields, use --model frame-vit");
    if (image_axes(c->image) == 3)
        return FAIL(error, "group-vit's groups turn pictures, not volumes; use --model frame-vit");
    return !c->stack.dropout || FAIL(error, "--dropout treats the channels of a field differently, which "
                                            "breaks the symmetry; use --drop-path");
}

static bool check_whole_fields(const VitConfig *c, const char *option, int64_t width, Error *error) {
    SCOPED_ARENA(scratch);
    const int64_t size = group_of(c->group.kind).size;
    return width % size == 0 ||
           FAIL(error,
                "a field of %s has %" PRId64 " channels, which do not divide --%s %" PRId64 "; %" PRId64
                " would work",
                choice_name(&scratch, GROUP_NAMES, c->group.kind), size, option, width,
                round_up(width, size));
}

static bool check_widths(VitConfig *c, Error *error) {
    StackConfig *s = &c->stack;
    const int64_t size = group_of(c->group.kind).size, fields = s->dim / size, growth = 1 << (c->stages - 1);
    if (!check_whole_fields(c, "dim", s->dim, error) || !check_whole_fields(c, "ffn", s->ffn, error))
        return false;
    if (fields < 2)
        return FAIL(error, "the head's norm leaves nothing of one field; give --dim %" PRId64 " or more",
                    2 * size);
    if (fields % s->heads || (s->head_dim && s->heads * s->head_dim != s->dim))
        return FAIL(error,
                    "heads must share the %" PRId64
                    " fields equally, since one that cuts through a field breaks the "
                    "symmetry; --heads %" PRId64 " would work%s",
                    fields, choose_heads(s->dim, size), s->head_dim ? ", without --head-dim" : "");
    if (s->layers < 1 || s->layers > MAX_LAYERS)
        return FAIL(error, "the stages must have 1 to %d blocks in all; change --stages", MAX_LAYERS);
    if (max64(s->dim, s->ffn) * growth > MAX_WIDTH || s->heads * growth > MAX_HEADS)
        return FAIL(error,
                    "each stage doubles the widths and the heads, which may reach %d and %d; give fewer "
                    "--stages, or a smaller --dim or --heads",
                    MAX_WIDTH, MAX_HEADS);
    // Listing how the weights expand takes memory itself, so a model that cannot fit must fail before that.
    double expanded = 0;
    for (int64_t i = 0; i < c->stages; i++)
        expanded += ldexp((double)(c->depths[i] * s->dim) *
                              (double)(3 * c->group.qkv_kernel * c->group.qkv_kernel * s->dim + 2 * s->ffn),
                          2 * (int)i);
    return stack_check(s, error) &&
           memory_check(4 * expanded, "this model, with its filters at every angle,",
                        "choose a smaller --dim, --qkv-kernel or fewer --stages", error);
}

static bool check_kernels(const VitConfig *c, Error *error) {
    const int64_t kernel = c->group.stem_kernel, stride = c->group.stem_stride;
    if (c->group.qkv_kernel % 2 == 0)
        return FAIL(error,
                    "a kernel of %" PRId64 " has no centre, which breaks the symmetry; --qkv-kernel %" PRId64
                    " would work",
                    c->group.qkv_kernel, c->group.qkv_kernel + 1);
    if (kernel < stride)
        return FAIL(error,
                    "a kernel of %" PRId64 " at a stride of %" PRId64
                    " would skip pixels; --stem-kernel %" PRId64 " would work",
                    kernel, stride, stride);
    if ((kernel - stride) % 2)
        return FAIL(error,
                    "a kernel of %" PRId64 " at a stride of %" PRId64
                    " samples the picture off its centre, which breaks the "
                    "symmetry; both must be even or both odd, so --stem-kernel %" PRId64 " would work",
                    kernel, stride, kernel - 1);
    if (c->patch > MAX_PATCH)
        return FAIL(
            error,
            "the stem shrinks patches of at most %d pixels a side; give a smaller --patch, and more --stages",
            MAX_PATCH);
    return c->patch % stride == 0 || FAIL(error,
                                          "--stem-stride %" PRId64 " does not divide the patch of %" PRId64
                                          "; --patch %" PRId64 " would work",
                                          stride, c->patch, choose_patch(c->image.width, stride));
}

// The side of the first stage's grid that such windows neither tile nor cover, or 0.
static int64_t untiled_side(const VitConfig *c, int64_t window) {
    for (int64_t i = 0, side = c->image.width / c->patch; i < c->stages; i++, side = ceil_div(side, 2))
        if (c->depths[i] && window < side && side % window) return side;
    return 0;
}

static bool shifts_unevenly(const VitConfig *c, int64_t window) {
    return c->shift_windows && window % 2 && window < c->image.width / c->patch;
}

static const char *windows_that_work(Arena *arena, const VitConfig *c) {
    const char *list = "";
    for (int64_t window = 2; window < c->image.width / c->patch; window++)
        if (!untiled_side(c, window) && !shifts_unevenly(c, window))
            list = arena_format(arena, "%s%s%" PRId64, list, *list ? " or " : "", window);
    return *list ? arena_format(arena, "--window %s would work", list)
                 : "no window would work, so leave out --window, or change --patch or --image-size";
}

static bool check_windows(const VitConfig *c, Error *error) {
    SCOPED_ARENA(scratch);
    if (!c->window) return !c->shift_windows || FAIL(error, "--shift-windows needs windows; give --window");
    const int64_t side = untiled_side(c, c->window);
    if (side)
        return FAIL(error,
                    "windows of %" PRId64 " do not tile a grid of %" PRId64
                    " tokens a side, so a turn would not map them "
                    "onto each other; %s",
                    c->window, side, windows_that_work(&scratch, c));
    return !shifts_unevenly(c, c->window) ||
           FAIL(error, "only a shift by half a window keeps the symmetry, and %" PRId64 " is odd; %s",
                c->window, windows_that_work(&scratch, c));
}

// The stem lists its pixels and its turned filters, and each block its neighbours and its turned fields.
static double table_entries(const VitConfig *c) {
    const GroupConfig *g = &c->group;
    const double kernel = (double)g->stem_kernel, taps = (double)(g->qkv_kernel * g->qkv_kernel),
                 dim = (double)c->stack.dim, size = (double)group_of(g->kind).size,
                 pixels = (double)image_pixel_count(c->image),
                 tokens = pixels / (double)(c->patch * c->patch);
    double entries =
        pixels * ((double)c->image.channels + pow(kernel / (double)max64(2, g->stem_stride) + 1, 2)) +
        4 * dim * kernel * kernel * (g->basis == BASIS_RINGS ? kernel : 1);
    for (int i = 0; i < c->stages; i++)
        entries += (double)(c->depths[i] + 1) *
                   (ldexp(tokens, -2 * i) * (taps + 2) + size * taps * (ldexp(dim, i) + taps));
    return entries;
}

bool group_vit_settle(VitConfig *c, Error *error) {
    fill_defaults(c);
    return check_task(c, error) && check_widths(c, error) && check_kernels(c, error) &&
           patches_check(c->image, c->patch, error) && check_windows(c, error) &&
           tables_check(table_entries(c), "choose a smaller --image-size, smaller kernels or fewer blocks",
                        error);
}

int64_t group_vit_fields(Field fields[MAX_FAMILY_FIELDS], VitConfig *config) {
    GroupConfig *g = &config->group;
    const Field own[] = {
        {"group", FIELD_CHOICE, &g->kind, .choices = GROUP_NAMES, .required = true},
        {"kernel_basis", FIELD_CHOICE, &g->basis, .choices = KERNEL_BASIS_NAMES, .required = true},
        {"stem_kernel", FIELD_INTEGER, &g->stem_kernel, 1, MAX_STEM_KERNEL, .required = true},
        {"stem_stride", FIELD_INTEGER, &g->stem_stride, 1, MAX_STEM_KERNEL, .required = true},
        {"qkv_kernel", FIELD_INTEGER, &g->qkv_kernel, 1, MAX_QKV_KERNEL, .required = true},
        {"group_pool", FIELD_CHOICE, &g->pool, .choices = GROUP_POOL_NAMES, .required = true},
    };
    memcpy(fields, own, sizeof own);
    return COUNT(own);
}
