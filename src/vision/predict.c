// Between frames and a field model's outputs, and the model run on either kind of input.
#include "vision/predict.h"

#include "nn/source.h"

#include <string.h>

// Where, in a frame, the values of one line of a patch begin.
static int64_t line_start(const Vit *vit, int64_t patch, int64_t line) {
    const int64_t p = vit->config.patch, *side = vit->positions.grid.side;
    int64_t x = patch % side[0] * p, y = patch / side[0] % side[1] * p + line % p,
            z = patch / side[0] / side[1] * p + line / p;
    return ((z * vit->image.height + y) * vit->image.width + x) * vit->image.channels;
}

// With `next`, sets the output from the two frames. Without, adds the output to `now`.
static void exchange(const Vit *vit, float *output, float *now, const float *next) {
    const VitConfig *c = &vit->config;
    const int64_t width = c->channels.width, patches = vit_capacity(vit).length,
                  lines = image_pixel_count(vit->image) / patches / c->patch;
    for (int64_t patch = 0; patch < patches; patch++)
        for (const Quantity *q = c->channels.quantities; q < c->channels.quantities + c->channels.count; q++)
            for (int64_t channel = q->first; channel < q->first + q->width && !q->input_only; channel++)
                for (int64_t line = 0; line < lines; line++, output += c->patch) {
                    int64_t at = line_start(vit, patch, line) + channel;
                    for (int64_t x = 0; x < c->patch; x++, at += width)
                        if (next)
                            output[x] = (next[at] - now[at]) / c->change[channel];
                        else
                            now[at] += output[x] * c->change[channel];
                }
}

void vit_cut_change(const Vit *vit, float *output, const float *now, const float *next) {
    exchange(vit, output, (float *)now, next);
}

bool predictor_open(Predictor *p, Arena *arena, Vit *vit, int64_t most, Error *error) {
    Source source = {vit_capacity(vit), .examples = most};
    int64_t values = image_value_count(vit->image);
    source.capacity.logits = vit->config.classes.count;
    *p = (Predictor){vit, .inputs = values,
                     .outputs = predicts_fields(&vit->config) ? values : source.capacity.logits};
    return measure_start(&p->session, &vit->model, arena, &source, error);
}

void predict(const Predictor *p, float *out, const float *in, int64_t count) {
    const Capacity capacity = p->session.graph->capacity;
    Batch *batch = p->session.batch;
    for (int64_t first = 0; first < count; first += capacity.sequences) {
        int64_t size = min64(capacity.sequences, count - first);
        const float *from = in + first * p->inputs;
        float *to = out + first * p->outputs;
        batch_clear(batch);
        for (int64_t i = 0; i < size; i++) {
            vit_add_image(p->vit, batch);
            vit_cut_patches(p->vit, batch, i, from + i * p->inputs);
        }
        graph_run(p->session.graph, batch);
        memmove(to, capacity.values ? from : batch->logits, size * p->outputs * sizeof *to);
        for (int64_t i = 0; capacity.values && i < size; i++)
            exchange(p->vit, batch->logits + i * capacity.values, to + i * p->outputs, NULL);
    }
}

ImageShape trajectories_shape(const Trajectories *data) {
    return (ImageShape){data->side, data->side, data->channels.axes == 3 ? data->side : 1,
                        data->channels.width};
}

bool vit_fit_fields(Vit *vit, const Trajectories *data, Error *error) {
    SCOPED_ARENA(scratch);
    const Channels *own = &vit->config.channels;
    if (!own->count)
        return FAIL(error, "this model classifies images, and predicts no fields; train one on them");
    if (!channels_match(own, &data->channels))
        return FAIL(
            error,
            "the model takes %s in %d-D, but the data holds %s in %d-D; give it fields of its own kind",
            channels_text(&scratch, own), (int)own->axes, channels_text(&scratch, &data->channels),
            (int)data->channels.axes);
    return vit_resize(vit, trajectories_shape(data), error);
}

Canvas vit_canvas(const Vit *vit) {
    const VitConfig *c = &vit->config;
    return (Canvas){vit->image, predicts_fields(c) ? &c->channels : NULL, c->periodic};
}
