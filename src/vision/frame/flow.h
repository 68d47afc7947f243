// Measures the Flow of each patch of a sample, at each level of the pyramid.
#pragma once

#include "vision/frame/choice.h"
#include "vision/frame/grid.h"

// Pixels are counted patch by patch, as the features hold them.
typedef struct {
    const VitConfig *config;
    Cube tokens, patch;
    int64_t pixels;
    // Without it, a gradient serves: of the mean of the true scalars, or else of the sum of all squares.
    const Quantity *velocity;
    int64_t gradients;   // that the model sees: one for each predicted channel, or a picture's one
    int32_t *neighbours; // [pixels, axes, 2]: back and ahead
} Survey;

Survey survey_new(const VitConfig *config, ImageShape image);
void survey_find_neighbours(Survey *survey, Arena *arena); // before the first sample

// Writes the finest level's flows, and the gradients [tokens, gradients, axes, pixels of a patch].
// `planes` is working memory: [axes, pixels].
void survey_sample(Flow *flows, float *gradients, double *planes, const Survey *survey,
                   const float *features);

void flows_coarsen(Flow *flows, Cube fine);                      // in place, to half the side
void flows_look_around(Flow *flows, Cube tokens, bool periodic); // fills in `nearby`
