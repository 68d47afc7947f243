// Prepares a batch in two passes over its samples: one finds the frames, and once their counts have fixed
// where each sample's rows go, the other writes those rows.
#include "vision/frame/inputs.h"

#include "vision/frame/flow.h"
#include "vision/frame/local.h"

#include <string.h>

// What the first pass leaves for the second.
typedef struct {
    Token *tokens[MAX_STAGES]; // by cell
    Frame *frames;             // of all levels; only as many as there are get touched
    float *gradients;
    int64_t counts[MAX_STAGES], ambiguous; // frames of each level; finest tokens that have several
} Sample;

typedef struct {
    Flow *flows;
    double *planes;
} Desk;

typedef struct {
    Pyramid pyramid;
    Graph *graph;
    Survey survey;
    Offsets in_patch, in_parent;
    Slot ambiguous_share;
    int threads;
    Sample *samples;
    Desk *desks; // one for each thread
} Preparer;

static Cube tokens_of(const Level *level) { return level->tilings[0].tokens; }

static void find_frames(Sample *sample, const Preparer *p, Desk desk, const float *features) {
    const VitConfig *c = p->survey.config;
    survey_sample(desk.flows, sample->gradients, desk.planes, &p->survey, features);
    Frame *next = sample->frames;
    sample->ambiguous = 0;
    for (int64_t l = 0; l < p->pyramid.count; l++) {
        const Cube tokens = tokens_of(p->pyramid.levels + l);
        if (l > 0) flows_coarsen(desk.flows, tokens_of(p->pyramid.levels + l - 1));
        flows_look_around(desk.flows, tokens, c->periodic);
        const Frame *first = next;
        for (int64_t cell = 0; cell < cube_cells(tokens); cell++) {
            Token token = {next, .count = choose_frames(next, desk.flows + cell, &c->frame, tokens.axes)};
            for (const Frame *end = next + token.count; next < end; next++)
                for (int row = 0; row < 3; row++)
                    for (int col = 0; col < 3; col++)
                        token.mean.m[row][col] += next->weight * next->m[row][col];
            sample->tokens[l][cell] = token;
            sample->ambiguous += l == 0 && token.count > 1;
        }
        sample->counts[l] = next - first;
    }
}

static void write_pixels(const Preparer *p, Batch *batch, int64_t sequence) {
    const Pyramid *y = &p->pyramid;
    const Survey *s = &p->survey;
    const Sample *sample = p->samples + sequence;
    const int64_t area = cube_cells(s->patch), channels = s->config->image.channels;
    const bool decodes = predicts_fields(s->config);
    float *rows = prepared_rows(batch, y->pixels, sequence),
          *turn = decodes ? prepared_rows(batch, y->output_turn, sequence) : NULL;
    Tap *average = links_open(batch, &y->pixel_average, sequence),
        *source = decodes ? links_open(batch, &y->pixel_source, sequence) : NULL,
        *output = decodes ? links_open(batch, &y->output_average, sequence) : NULL;
    for (int32_t row = 0; row < cube_cells(s->tokens); row++) {
        const int32_t cell = y->levels->tilings->cell[row];
        const Token *token = sample->tokens[0] + cell;
        const Patch patch = {s->config, batch->features + (sequence * s->pixels + cell * area) * channels,
                             sample->gradients + cell * area * s->gradients * s->tokens.axes};
        for (const Frame *f = token->frames; f < token->frames + token->count; f++) {
            localise_patch(matrix_of(rows, area, y->pixels->cols), f, patch, p->in_patch);
            rows += area * y->pixels->cols;
            for (int64_t k = 0; k < area; k++) *average++ = (Tap){row, f->weight / (float)area};
            if (!decodes) continue;
            for (int64_t k = 0; k < area; k++) *source++ = (Tap){row, 1};
            *output++ = (Tap){cell, f->weight};
            output_turn(turn, f, &s->config->channels);
            turn += y->output_turn->cols;
        }
    }
    links_close(batch, &y->pixel_average, sequence);
    if (!decodes) return;
    links_close(batch, &y->pixel_source, sequence);
    links_close(batch, &y->output_average, sequence);
}

// Into level `to`, from its neighbour `from`.
static void write_crossing(const Preparer *p, Batch *batch, int64_t sequence, int64_t to, int64_t from) {
    const Level *level = p->pyramid.levels + to;
    const Crossing *x = from < to ? &level->merge : &level->expand;
    const Tiling *made = level->tilings, *read = p->pyramid.levels[from].tilings;
    const Sample *sample = p->samples + sequence;
    const int axes = made->tokens.axes;
    const int64_t each = x->source.each;
    float *turn = prepared_rows(batch, x->turn, sequence),
          *offsets = prepared_rows(batch, x->offsets, sequence);
    Tap *source = links_open(batch, &x->source, sequence),
        *average = links_open(batch, &x->average, sequence);
    for (int32_t row = 0; row < cube_cells(made->tokens); row++) {
        const Token *token = sample->tokens[to] + made->cell[row];
        const Cell here = cube_cell(made->tokens, made->cell[row]);
        for (int64_t k = 0; k < each; k++) {
            Cell there = {0};
            int64_t child = 0;
            for (int a = 0; a < axes; a++) {
                there.at[a] = from < to ? 2 * here.at[a] + (k >> a & 1) : here.at[a] / 2;
                child |= (from < to ? there : here).at[a] % 2 << a;
            }
            const int64_t cell = cube_index(read->tokens, there);
            const Offsets place = {p->in_parent.at + child, 1, axes};
            for (int64_t i = 0, at = k; i < token->count; i++, at += each) {
                source[at] = (Tap){read->row[cell], 1};
                average[at] = (Tap){row, token->frames[i].weight / (float)each};
                relative_turn(turn + at * x->turn->cols, token->frames + i, &sample->tokens[from][cell].mean,
                              axes);
                localise_offsets(matrix_of(offsets + at * x->offsets->cols, 1, x->offsets->cols),
                                 token->frames + i, place);
            }
        }
        const int64_t rows = token->count * each;
        source += rows, average += rows, turn += rows * x->turn->cols, offsets += rows * x->offsets->cols;
    }
    links_close(batch, &x->source, sequence);
    links_close(batch, &x->average, sequence);
}

static void write_sample(const Preparer *p, Batch *batch, int64_t sequence) {
    write_pixels(p, batch, sequence);
    for (int64_t l = 0; l < p->pyramid.count; l++) {
        const Level *level = p->pyramid.levels + l;
        for (int shifted = 0; shifted < 2 && level->tilings[shifted].moments; shifted++)
            tiling_prepare(level->tilings + shifted, batch, sequence, p->samples[sequence].tokens[l]);
        if (level->merge.turn) write_crossing(p, batch, sequence, l, l - 1);
        if (level->expand.turn) write_crossing(p, batch, sequence, l, l + 1);
    }
}

// Not when the graph is built, since it may yet be refused for its size.
static void allocate(Preparer *p) {
    Arena *arena = p->graph->arena;
    const Survey *s = &p->survey;
    const int64_t sequences = p->graph->capacity.sequences;
    survey_find_neighbours(&p->survey, arena);
    int64_t most = 0;
    for (int64_t l = 0; l < p->pyramid.count; l++) most += p->pyramid.levels[l].frames.most;
    Frame *frames = NEW(arena, Frame, sequences * most);
    p->samples = NEW(arena, Sample, sequences);
    for (int64_t i = 0; i < sequences; i++) {
        Sample *sample = p->samples + i;
        sample->frames = frames + i * most;
        sample->gradients = NEW(arena, float, s->gradients * s->pixels * s->tokens.axes);
        for (int64_t l = 0; l < p->pyramid.count; l++)
            sample->tokens[l] = NEW(arena, Token, cube_cells(tokens_of(p->pyramid.levels + l)));
    }
    p->threads = (int)min64(p->graph->weights->backend->threads, sequences);
    p->desks = NEW(arena, Desk, p->threads);
    for (int i = 0; i < p->threads; i++)
        p->desks[i] =
            (Desk){NEW(arena, Flow, cube_cells(s->tokens)), NEW(arena, double, s->pixels * s->tokens.axes)};
}

static void count_frames(const Preparer *p, const Batch *batch) {
    int64_t ambiguous = 0;
    for (int64_t i = 0; i < batch->sequences; i++) {
        ambiguous += p->samples[i].ambiguous;
        for (int64_t l = 0; l < p->pyramid.count; l++) {
            int32_t *start = slot_in(batch, p->pyramid.levels[l].frames.start);
            start[i + 1] = start[i] + (int32_t)p->samples[i].counts[l];
        }
    }
    *(double *)slot_in(batch, p->ambiguous_share) = (double)ambiguous / (double)batch->rows;
}

static void prepare(Batch *batch, void *context) {
    Preparer *p = context;
    if (!p->samples) allocate(p);
    const int64_t values = p->survey.pixels * p->survey.config->image.channels;
    // A team of another size than the back end's would make OpenMP end threads and start them again.
#pragma omp parallel num_threads(p->graph->weights->backend->threads)
    {
#pragma omp for
        for (int thread = 0; thread < p->threads; thread++)
            for (int64_t i = thread; i < batch->sequences; i += p->threads)
                find_frames(p->samples + i, p, p->desks[thread], batch->features + i * values);
#pragma omp single
        count_frames(p, batch);
#pragma omp for nowait
        for (int64_t i = 0; i < batch->sequences; i++) write_sample(p, batch, i);
    }
}

static Tensor *per_frame(Graph *graph, const Level *level, int64_t each, int64_t cols) {
    return nn_prepared(graph, graph_item_tensor(graph, &level->frames, each, cols, F32));
}

static Crossing crossing_new(Graph *graph, const Level *to, const Level *from) {
    const int64_t axes = tokens_of(to).axes, made = cube_cells(tokens_of(to)),
                  read = cube_cells(tokens_of(from)), each = ceil_div(read, made);
    Crossing x = {.source = links_new(graph, &to->frames, each, read)};
    x.average = links_new(graph, &to->frames, each, made);
    x.turn = per_frame(graph, to, each, axes * axes);
    x.offsets = per_frame(graph, to, each, OFFSET_FEATURES * axes + 1);
    return x;
}

static void open_level(Level *level, Graph *graph, const VitConfig *c, Cube tokens, int64_t number) {
    level->frames = (Ragged){graph_slot(graph, 4 * (graph->capacity.sequences + 1)),
                             cube_cells(tokens) * most_frames(&c->frame, tokens.axes)};
    level->tilings[0] = tiling_new(graph, c, tokens, false);
    bool shifts = false;
    for (int64_t stage = 0; stage < c->stages; stage++)
        shifts |= frame_stage_level(c, stage) == number && c->depths[stage] > 1;
    if (shifts && c->shift_windows && level->tilings[0].window.side < tokens.side)
        level->tilings[1] = tiling_new(graph, c, tokens, true);
}

Pyramid *pyramid_new(Graph *graph, const VitConfig *c, ImageShape image) {
    Preparer *p = NEW(graph->arena, Preparer, 1);
    const Survey s = survey_new(c, image);
    const int axes = s.tokens.axes;
    *p = (Preparer){.graph = graph,
                    .survey = s,
                    .in_patch = offsets_new(graph->arena, s.patch),
                    .in_parent = offsets_new(graph->arena, (Cube){2, axes}),
                    .ambiguous_share = graph_statistic(graph, "several_frames")};
    PUSH(graph->arena, graph->preparations, (Preparation){prepare, p});

    Pyramid *y = &p->pyramid;
    y->count = frame_levels(c);
    for (int64_t l = 0; l < y->count; l++) {
        Level *level = y->levels + l;
        open_level(level, graph, c, (Cube){s.tokens.side >> l, axes}, l);
        if (l > 0) level->merge = crossing_new(graph, level, level - 1);
        if (l > 0 && predicts_fields(c)) level[-1].expand = crossing_new(graph, level - 1, level);
    }
    const int64_t area = cube_cells(s.patch), tokens = cube_cells(s.tokens);
    y->pixels =
        per_frame(graph, y->levels, area, OFFSET_FEATURES * axes + image.channels + s.gradients * axes + 1);
    y->pixel_average = links_new(graph, &y->levels->frames, area, tokens);
    if (!predicts_fields(c)) return y;
    y->pixel_source = links_new(graph, &y->levels->frames, area, tokens);
    y->output_turn = per_frame(graph, y->levels, 1, c->channels.predicted * c->channels.predicted);
    y->output_average = links_new(graph, &y->levels->frames, 1, tokens);
    return y;
}
