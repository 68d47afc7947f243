// Randomized RoPE (Ruoss et al. 2023): the coordinates are an ordered sample from a much longer range.
#include "position/encoding.h"

static int64_t pool(const Positions *p) { return places_or(p, 8 * p->config.first_length); }

// One draw serves all layers and sequences. Outside training the key is fixed, so a request keeps its draw.
static void draw(Batch *batch, void *positions) {
    Random random = random_at(batch->key, 0);
    int64_t range = pool(positions), end = batch->first_place + batch->places;
    double squeeze = linear_squeeze(positions, axis_ladder(positions, 0, batch->length));
    for (int64_t candidate = 0, place = 0; place < end; candidate++) {
        if (random_below(&random, range - candidate) >= batch->length - place) continue;
        if (place >= batch->first_place)
            batch->coordinates[place - batch->first_place] = (double)candidate / squeeze;
        place++;
    }
}

static Rotation rotation(Stack *s) {
    if (s->layer == 0) PUSH(s->graph->arena, s->graph->preparations, (Preparation){draw, s->positions});
    return rope_rotation(s);
}

const Encoding ENCODING_RANDOM_ROPE = {.name = "random-rope",
                                       .summary = "rope on sorted random coordinates",
                                       .parameters = "0",
                                       .guarantee = "none",
                                       .axes = TEXT,
                                       .other_axes = "it samples the places of a sequence",
                                       .hooks.rotation = rotation,
                                       .reach = pool,
                                       .draws_places = true};
