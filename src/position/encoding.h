// The helpers with which encodings are written. docs/encodings.md has two examples.
#pragma once

#include "position/position.h"

#include <math.h>

static inline bool on_text(const Positions *p) { return p->grid.axes == 1; }
static inline bool always_relative(UNUSED const Positions *p, UNUSED int axis) { return true; }
static inline int64_t pair_for_each_axis(const Positions *p) { return 2 * (int64_t)p->grid.axes; }

// As many of a head's pairs as the axes can share equally.
static inline Blocks pairs_by_axis(const Positions *p) {
    return (Blocks){p->width - p->width % pair_for_each_axis(p), 2};
}

// The columns that a bias table needs, to hold every distance that this graph can meet.
static inline int64_t distance_count(const Stack *s) {
    return max64(s->graph->capacity.length, s->graph->capacity.cache_rows);
}

// --pos-places, if it was given.
static inline int64_t places_or(const Positions *p, int64_t fallback) {
    return p->config.places ? p->config.places : fallback;
}

// The `other_axes` of a bias.
#define CAUSAL_ONLY "it is defined on the distance back to earlier tokens"

// coordinates.c
void fill_coordinates(Batch *batch, void *positions);
Ladder axis_ladder(const Positions *p, int axis, int64_t length); // `length` is the batch's
double linear_squeeze(const Positions *p, Ladder ladder);         // what the coordinates are divided by

// A learned rotation has one set of weights for each key head. Under TAPE, which mixes heads, it has one in
// all.
static inline int64_t rotation_heads(const Stack *s) { return s->hooks.values ? 1 : s->config->kv_heads; }

// The same for q and k.
static inline Rotation rotation_of(Tensor *state, Blocks blocks) {
    return (Rotation){state, state, .blocks = blocks};
}

// Text spans many scales of distance, so there a learned frequency is a multiple of RoPE's.
static inline float learned_scale(const Positions *p, int64_t i, int64_t count) {
    return on_text(p) ? (float)pow(p->config.base, -(double)i / (double)count) : 1;
}

static inline WeightSpec learned_frequencies(const Positions *p) {
    return on_text(p) ? (WeightSpec){.offset = 1} : (WeightSpec){.span = 1};
}

// A weight of the current layer. It is saved with the model, and never decayed.
static inline Tensor *layer_weight(Stack *s, const char *name, int64_t rows, int64_t cols, WeightSpec start) {
    start.parts[0] = (Part){stack_name(s, name), rows};
    start.cols = cols;
    start.optional = true;
    return nn_weight(s->graph, start);
}

// In the map that map_values will apply, value `to` gets `weight` times value `from`. Both count row by row.
static inline void add_term(Stack *s, Terms *terms, int64_t to, int64_t from, double weight) {
    PUSH(s->graph->arena, *terms, (Term){(int32_t)to, (int32_t)from, (float)weight});
}

static inline Tensor *map_values(Stack *s, Tensor *in, int64_t rows, int64_t cols, Terms terms) {
    return nn_remap(s->graph, in, rows, cols, (Mapping){terms, 1, 1});
}

// Encodings that others build on.
Rotation rope_rotation(Stack *s);
Rotation mixed_rotation(Stack *s);

// liere.c
int64_t block_size(const Positions *p);
Blocks generator_blocks(const Positions *p);
int64_t generator_width(Blocks blocks);
// Maps the upper triangle of block i, stored from `from` on, to its place among a head's generators at `to`.
void add_skew_terms(Stack *s, Terms *terms, int64_t to, int64_t i, int64_t from, double weight, bool signs);
