// frame-vit's defaults, and the geometry that it refuses.
#include "nn/tables.h"
#include "vision/frame/bias.h"
#include "vision/frame/grid.h"

#include <inttypes.h>
#include <string.h>

int64_t frame_levels(const VitConfig *c) { return predicts_fields(c) ? (c->stages + 1) / 2 : c->stages; }

int64_t frame_stage_level(const VitConfig *c, int64_t stage) {
    return stage < frame_levels(c) ? stage : c->stages - 1 - stage;
}

// Turning the grid must map windows to windows, the shifted ones too.
static bool window_fits(int64_t side, Cube tokens) {
    return (side == tokens.side || (side % 2 == 0 && tokens.side % side == 0)) &&
           cube_cells((Cube){side, tokens.axes}) <= MAX_WINDOW_TOKENS;
}

int64_t frame_window(const VitConfig *c, Cube tokens) { return min64(c->window, tokens.side); }

// The smallest from 4 on that suits every level. It then stays, since a model does badly in other windows.
static int64_t default_window(Cube tokens, int64_t levels) {
    for (int64_t side = 4; side * side <= MAX_WINDOW_TOKENS; side += 2) {
        bool fits = true;
        for (Cube level = tokens; level.side > tokens.side >> levels; level.side /= 2)
            fits &= window_fits(min64(side, level.side), level);
        if (fits) return side;
    }
    return 2;
}

const Quantity *frame_velocity(const VitConfig *c) {
    for (int64_t i = 0; i < c->channels.count; i++)
        if (c->channels.quantities[i].type == CHANNEL_VECTOR) return c->channels.quantities + i;
    return NULL;
}

// The smallest that divides the side into few enough tokens.
static int64_t default_patch(ImageShape image) {
    const bool volume = image_axes(image) == 3;
    const int64_t least = max64(volume ? 2 : 4, ceil_div(image.width, volume ? 8 : 16));
    for (int64_t patch = least; patch < 2 * least; patch++)
        if (image.width % patch == 0) return patch;
    return least;
}

static bool settle_stages(VitConfig *c, Cube tokens, Error *error) {
    if (!c->stages && !c->stack.layers && predicts_fields(c) && tokens.side % 2 == 0) {
        c->stages = 3;
        c->depths[0] = c->depths[1] = c->depths[2] = 2;
    } else if (!c->stages) {
        c->stages = 1;
        c->depths[0] = c->stack.layers ? c->stack.layers : 4;
    }
    c->stack.layers = 0;
    for (int64_t i = 0; i < c->stages; i++) c->stack.layers += c->depths[i];
    if (c->stack.layers < 1 || c->stack.layers > MAX_LAYERS)
        return FAIL_USAGE(error, "--stages must hold from 1 to %d blocks in all", MAX_LAYERS);
    if (predicts_fields(c) && c->stages % 2 == 0)
        return FAIL_USAGE(error,
                          "to predict a field, the stages go down and come up again, so --stages takes an "
                          "odd count of numbers, such as 2,2,2");
    return true;
}

static bool check_level(const VitConfig *c, Cube tokens, int64_t heads, Error *error) {
    const Cube window = {frame_window(c, tokens), tokens.axes};
    if (window_fits(window.side, tokens))
        return heads * cube_cells(window) * cube_cells(window) <= MAX_WINDOW_SCORES ||
               FAIL_USAGE(
                   error,
                   "%" PRId64 " heads in windows of %" PRId64
                   " tokens need too large a table of biases; choose fewer --heads or a smaller --window",
                   heads, cube_cells(window));
    SCOPED_ARENA(scratch);
    const char *fitting = "";
    for (int64_t side = 1; side <= tokens.side; side++)
        if (window_fits(side, tokens))
            fitting = arena_format(&scratch, "%s%s%" PRId64, fitting, *fitting ? " or " : "", side);
    return FAIL_USAGE(
        error,
        "a window must be even and divide the grid, or be all of it, and hold at most %d tokens; "
        "one grid is %" PRId64 " tokens across, so choose another --patch or size%s%s",
        MAX_WINDOW_TOKENS, tokens.side, *fitting ? ", or train with --window " : "", fitting);
}

static bool settle_pyramid(VitConfig *c, Cube tokens, Error *error) {
    const int64_t levels = frame_levels(c), halved = (int64_t)1 << (levels - 1);
    if (tokens.side % halved)
        return FAIL_USAGE(error,
                          "these --stages need a grid whose side is a multiple of %" PRId64
                          " tokens, but it is %" PRId64 "; choose fewer, or another --patch or size",
                          halved, tokens.side);
    if (max64(c->stack.dim, c->stack.heads * c->stack.head_dim) * halved > MAX_WIDTH ||
        c->stack.heads * halved > MAX_HEADS || c->stack.ffn * halved > 4 * MAX_WIDTH)
        return FAIL_USAGE(error,
                          "each stage down doubles the widths and the heads, and the deepest has too many; "
                          "choose fewer --stages or smaller sizes");
    if (!c->window) c->window = default_window(tokens, levels);
    for (int64_t level = 0; level < levels; level++, tokens.side /= 2)
        if (!check_level(c, tokens, c->stack.heads << level, error)) return false;
    return true;
}

static bool settle_widths(VitConfig *c, Error *error) {
    StackConfig *s = &c->stack;
    if (!s->dim) s->dim = predicts_fields(c) ? 48 : 96;
    if (!s->heads) {
        s->heads = clamp64(s->dim / (s->head_dim ? s->head_dim : 24), 1, MAX_HEADS);
        while (!s->head_dim && s->heads > 1 && s->dim % (2 * s->heads)) s->heads--;
    }
    s->kv_heads = s->heads;
    if (!stack_check(s, error)) return false;
    return (s->dim >= 8 && s->head_dim >= 4) ||
           FAIL_USAGE(error, "frame-vit reads some channels as vectors, so it needs --dim 8 or more and "
                             "heads at least 4 wide");
}

// Each pixel lists its neighbours, each stage its windows' directions, and each block its tokens and biases.
static double table_entries(const VitConfig *c, Cube tokens) {
    int64_t entries = image_pixel_count(c->image);
    for (int64_t stage = 0; stage < c->stages; stage++) {
        const int64_t level = frame_stage_level(c, stage);
        const Cube grid = {tokens.side >> level, tokens.axes};
        const int64_t places = cube_cells((Cube){frame_window(c, grid), grid.axes}),
                      biases = (c->stack.heads << level) * places * MAX_MOMENTS;
        entries += biases * places / 4 + c->depths[stage] * (cube_cells(grid) + biases);
    }
    return (double)entries;
}

bool frame_vit_settle(VitConfig *c, Error *error) {
    if (!c->patch) c->patch = default_patch(c->image);
    if (!patches_check(c->image, c->patch, error)) return false;
    if (c->frame.kind == FRAMES_AUTO) c->frame.kind = frame_velocity(c) ? FRAMES_FLOW : FRAMES_STRAIN;
    if (c->frame.kind == FRAMES_FLOW && !frame_velocity(c))
        return FAIL_USAGE(error, "--frames flow needs a vector channel to follow; choose strain or gradient");
    const Cube tokens = {c->image.width / c->patch, image_axes(c->image)};
    return settle_stages(c, tokens, error) && settle_widths(c, error) && settle_pyramid(c, tokens, error) &&
           tables_check(table_entries(c, tokens), "choose a smaller grid, a larger --patch or fewer blocks",
                        error);
}

int64_t frame_vit_fields(Field fields[MAX_FAMILY_FIELDS], VitConfig *c) {
    const Field own[] = {{"frames", FIELD_CHOICE, &c->frame.kind, .choices = FRAME_NAMES},
                         {"mirrors", FIELD_FLAG, .value = &c->frame.mirrors},
                         {"frame_attention", FIELD_FLAG, .value = &c->frame.attention},
                         {"token_pool", FIELD_CHOICE, &c->frame.pool, .choices = TOKEN_POOL_NAMES}};
    memcpy(fields, own, sizeof own);
    return COUNT(own);
}
