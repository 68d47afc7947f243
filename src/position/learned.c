// A learned table, added to the input. On another grid it is resized, bicubically with half-pixel centres.
#include "position/encoding.h"

static int64_t reach(const Positions *p) { return places_or(p, p->config.first_length); }

static double cubic(double x) {
    const double a = -0.75;
    return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * (((x - 5) * x + 8) * x - 4);
}

// Adds the taps of one patch, an axis at a time.
static void add_taps(Stack *s, Terms *terms, int64_t patch, int axis, Term tap) {
    const Grid *g = &s->positions->grid;
    if (axis == g->axes) {
        if (tap.weight) add_term(s, terms, tap.to, tap.from, tap.weight);
        return;
    }
    int64_t n = g->side[axis], n0 = g->trained[axis], stride = 1;
    for (int earlier = 0; earlier < axis; earlier++) stride *= g->trained[earlier];
    double source = ((double)(patch % n + g->shift[axis]) + 0.5) * (double)n0 / (double)n - 0.5;
    for (int64_t first = (int64_t)floor(source) - 1, i = first; i < first + 4; i++)
        add_taps(s, terms, patch / n, axis + 1,
                 (Term){tap.to, tap.from + (int32_t)(clamp64(i, 0, n0 - 1) * stride),
                        tap.weight * (float)cubic(fabs(source - (double)i))});
}

static Tensor *input(Stack *s) {
    const Positions *p = s->positions;
    const Grid *g = &p->grid;
    int64_t dim = s->config->dim, trained = 1, patches = 1;
    for (int axis = 0; axis < g->axes; axis++) {
        trained *= g->trained[axis];
        patches *= g->side[axis];
    }
    Part part = {s->config->names->places, on_text(p) ? reach(p) : trained};
    Tensor *table = nn_weight(s->graph, (WeightSpec){{part}, dim, .deviation = 0.02f, .optional = true});
    if (on_text(p)) return nn_lookup(s->graph, table, BY_PLACE);
    Terms terms = {0};
    for (int64_t patch = 0; patch < patches; patch++)
        add_taps(s, &terms, patch, 0, (Term){(int32_t)patch + g->class_token, 0, 1});
    return nn_lookup(s->graph,
                     nn_remap(s->graph, table, patches + g->class_token, dim, (Mapping){terms, dim, 1}),
                     BY_PLACE);
}

const Encoding ENCODING_LEARNED = {.name = "learned",
                                   .summary = "a table added to the input",
                                   .parameters = "T D",
                                   .guarantee = "none",
                                   .axes = ANY_AXES,
                                   .hooks.input = input,
                                   .reach = reach};
