// A domain's figures of what the models learned, from `phasor inspect`.
#include "study/report/page.h"

#include <math.h>
#include <string.h>

enum { SHOWN_TOKENS = 66, TOKENS_IN_A_FIGURE = 22, SHOWN_LAYERS = 32, SHOWN_FREQUENCIES = 256 };

static double number_in(const json_t *rows, size_t row, size_t col) {
    return json_number_value(json_array_get(json_array_get(rows, row), col));
}

// That of the arm's first seed that has one, unless an earlier arm shares it.
static const json_t *inspection_of(const Domain *d, const Arm *arm) {
    EACH (t, arm->trials)
        if (t->inspection && t->inspection->result)
            return shares_training(d, arm) ? NULL : t->inspection->result;
    return NULL;
}

// The mean over layers. Text has a log axis, which leaves out a token's attention to itself.
static Curve attention_curve(Arena *arena, const Domain *d, const Trial *t) {
    const json_t *layers = t->inspection ? json_member(t->inspection->result, "attention") : NULL;
    Curve curve = {0};
    for (size_t far = !measures_grids(d->measure); far < json_array_size(json_array_get(layers, 0)); far++) {
        double sum = 0;
        for (size_t l = 0; l < json_array_size(layers); l++) sum += number_in(layers, l, far);
        PUSH(arena, curve.x, (double)far);
        PUSH(arena, curve.y, sum / (double)json_array_size(layers));
    }
    return curve;
}

void add_attention(Page *page, const Domain *d) {
    bool images = measures_grids(d->measure);
    Plot plot = {.x = {images ? "distance, patches" : "distance, tokens", !images, .whole = true},
                 .y = {"weight, over an even share", true, .least = 1e-3, .most = INFINITY},
                 .mark_zero = true};
    add_curves(&plot, page, d, attention_curve);
    EACH (series, plot.series)
        EACH (datum, series->data) datum->margin = NAN;
    add_figure(page, d,
               (Figure){"attention", "Attention by distance",
                        "The mean over layers, heads, samples and seeds. Even attention gives 1.",
                        .plot = &plot});
}

static void add_frequency_row(Plot *plot, Arena *arena, const char *name, int style,
                              const json_t *frequencies) {
    Series series = {NULL, style, .drawing = DRAW_TICKS};
    int64_t count = (int64_t)json_array_size(frequencies), shown = min64(count, SHOWN_FREQUENCIES);
    for (int64_t i = 0; i < shown; i++)
        PUSH(arena, series.data,
             (Datum){json_number_value(json_array_get(frequencies, i * count / shown)),
                     (double)plot->rows.count, NAN});
    PUSH(arena, plot->series, series);
    PUSH(arena, plot->rows, name);
}

void add_frequencies(Page *page, const Domain *d) {
    Arena *arena = page->arena;
    const Arm *fixed = NULL;
    bool begun = false;
    EACH (arm, d->arms)
        if (!fixed && json_member(inspection_of(d, arm), "frequencies") &&
            !json_is_true(json_member(inspection_of(d, arm), "learned")))
            fixed = arm;
    EACH (arm, d->arms) {
        const json_t *result = inspection_of(d, arm), *layers = json_member(result, "frequencies");
        if (!layers || !json_is_true(json_member(result, "learned"))) continue;
        if (!begun)
            begin_panels(page, "Learned frequencies by layer",
                         "One tick for each rotation, with the first seed. Fixed frequencies are in grey.",
                         false);
        begun = true;
        Plot plot = {arm->name,
                     .x = {measures_grids(d->measure) ? "radians a patch" : "radians a token", .log = true}};
        if (fixed)
            add_frequency_row(&plot, arena, fixed->name, -1,
                              json_array_get(json_member(inspection_of(d, fixed), "frequencies"), 0));
        for (size_t l = 0; l < json_array_size(layers) && l < SHOWN_LAYERS; l++)
            add_frequency_row(&plot, arena, arena_format(arena, "layer %zu", l + 1), style_of(page, arm),
                              json_array_get(layers, l));
        add_figure(page, d, (Figure){arena_format(arena, "frequencies-%s", arm->name), .plot = &plot});
    }
    if (begun) end_panels(page);
}

// Takes the map's part of the rows, and widens its range to hold the whole of them.
static void fill_map(HeatMap *map, Arena *arena, const json_t *rows, int64_t first_col) {
    double *values = NEW(arena, double, map->rows * map->cols);
    for (int64_t i = 0; i < map->rows * map->cols; i++)
        values[i] = number_in(rows, i / map->cols, first_col + i % map->cols);
    for (size_t row = 0; row < json_array_size(rows); row++)
        for (size_t col = 0; col < json_array_size(json_array_get(rows, row)); col++)
            map->most = fmax(map->most, number_in(rows, row, col));
    map->values = values;
}

static const char *token_label(Arena *arena, const json_t *token) {
    const char *text = option_text(arena, token);
    if (strchr(text, '\n')) return "¶";
    text += strspn(text, " ");
    return *text ? text_cut(arena, text, 64) : "·";
}

// A long sample runs on over a few figures.
static void add_text_state(Page *page, const Domain *d, const Arm *arm, const json_t *result) {
    Arena *arena = page->arena;
    const json_t *state = json_member(result, "state"), *tokens = json_member(result, "tokens");
    int64_t shown = min64((int64_t)json_array_size(tokens), SHOWN_TOKENS),
            parts = ceil_div(shown, TOKENS_IN_A_FIGURE);
    for (int64_t part = 0; part < parts; part++) {
        int64_t first = shown * part / parts, end = shown * (part + 1) / parts;
        HeatMap map = {.heading = arm->name,
                       .x_title = arena_format(arena, "tokens %d to %d", (int)first + 1, (int)end),
                       .unit = "",
                       .rows = min64(SHOWN_LAYERS, (int64_t)json_array_size(state)),
                       .cols = end - first,
                       .wide = true};
        for (int64_t i = first; i < end; i++)
            PUSH(arena, map.col_labels, token_label(arena, json_array_get(tokens, i)));
        for (int l = 0; l < map.rows; l++)
            PUSH(arena, map.row_labels, arena_format(arena, "layer %d", l + 2));
        fill_map(&map, arena, state, first);
        add_figure(page, d, (Figure){arena_format(arena, "state-%s", arm->name), .map = &map});
    }
}

static void add_image_state(Page *page, const Domain *d, const Arm *arm, const json_t *result) {
    Arena *arena = page->arena;
    const json_t *state = json_member(result, "state"), *picture = json_member(result, "picture");
    HeatMap map = {"the sample", .rows = (int64_t)json_array_size(picture),
                   .cols = (int64_t)json_array_size(json_array_get(picture, 0)), .grey = true};
    fill_map(&map, arena, picture, 0);
    add_figure(page, d, (Figure){arena_format(arena, "state-%s-sample", arm->name), .map = &map});
    Facts facts = {0};
    EACH (t, arm->trials)
        if (t->facts.patch) facts = t->facts;
    if (!facts.patch) return;
    int64_t down = facts.image.height / facts.patch, across = facts.image.width / facts.patch;
    HeatMap all = {.rows = min64(SHOWN_LAYERS, (int64_t)json_array_size(state)), .cols = down * across};
    fill_map(&all, arena, state,
             (int64_t)json_array_size(json_array_get(state, 0)) - all.cols); // after any class token
    for (int l = 0; l < all.rows; l++) {
        map = (HeatMap){.heading = arena_format(arena, "%s, layer %d", arm->name, l + 2),
                        .unit = "",
                        .rows = down,
                        .cols = across,
                        .values = all.values + l * all.cols,
                        .least = INFINITY};
        for (int64_t i = 0; i < all.cols; i++) {
            map.least = fmin(map.least, map.values[i]);
            map.most = fmax(map.most, map.values[i]);
        }
        add_figure(page, d, (Figure){arena_format(arena, "state-%s-%d", arm->name, l + 2), .map = &map});
    }
}

void add_states(Page *page, const Domain *d) {
    bool images = measures_grids(d->measure), begun = false;
    EACH (arm, d->arms) {
        const json_t *result = inspection_of(d, arm);
        if (!json_member(result, images ? "picture" : "state")) continue;
        if (!begun)
            begin_panels(page, "TAPE's position state through the layers",
                         "How far the state that each layer receives has moved from its start, as a share of "
                         "its size. One sample, with the first seed.",
                         images);
        begun = true;
        (images ? add_image_state : add_text_state)(page, d, arm, result);
    }
    if (begun) end_panels(page);
}
