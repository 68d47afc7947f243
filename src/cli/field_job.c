// Training on fields: trajectories and their split, and a vision transformer that predicts the next frame.
#include "cli/job.h"
#include "cli/terminal.h"
#include "vision/transitions.h"

#include <inttypes.h>
#include <string.h>

enum { BATCH_CELLS = 1 << 20 }; // at most, by default

typedef struct {
    Job job;
    VitConfig config;
    Trajectories data, other; // the second is --val-data's
    Forecasts train, validation;
} FieldJob;

static bool create(Setup *setup, const Job *job, Arena *arena, Error *error) {
    const FieldJob *t = (const FieldJob *)job;
    Forecasts train = t->train, validation = t->validation;
    Vit *vit = create_vit(arena, t->config, job, error);
    if (!vit) return false;
    train.vit = validation.vit = vit;
    *setup = (Setup){&vit->model, forecasts_source(arena, &train),
                     validation.transitions.count ? forecasts_source(arena, &validation) : NULL};
    return true;
}

// Neighbouring frames are nearly alike, so trajectories stay whole if there are several.
static bool split(FieldJob *t, Error *error) {
    const Command *command = t->job.command;
    const Settings *s = command->settings;
    Trajectories *data = &t->data, *held = s->val_data.count ? &t->other : data;
    if (held != data) {
        if (!open_fields(held, command, s->val_data, &data->channels, error)) return false;
        if (held->side != data->side || !channels_match(&held->channels, &data->channels))
            return FAIL(error,
                        "--val-data has another grid or other channels than --data; give fields of one kind");
    } else {
        trajectories_hold_out(data, s->val_fraction);
    }
    trajectories_keep(data, s->train_fraction);
    TrajectoryList train = data->train, validation = held == data || held->validation.count
                                                         ? held->validation
                                                         : trajectories_for_testing(held);
    if (!train.count)
        return FAIL(error, "no trajectory is left to train on; add data or change the fractions");
    t->train = (Forecasts){.transitions = transitions_of(command->arena, data, train),
                           .shuffled = true,
                           .turned = s->augmentation.rotate,
                           .noise = s->noise,
                           .seed = s->recipe.seed};
    t->validation = (Forecasts){.transitions = transitions_of(command->arena, held, validation),
                                .turned = s->test_rotate};
    t->job.data_hash =
        transitions_hash(transitions_hash(0, &t->train.transitions), &t->validation.transitions);
    note("Data: %" PRId64 " trajectories (%" PRId64 " steps) to train on and %" PRId64
         " to validate, of %s on %s",
         train.count, t->train.transitions.count, validation.count,
         channels_text(command->arena, &data->channels),
         image_size_text(command->arena, trajectories_shape(data)));
    return true;
}

// The largest that divides the side, from one that leaves about 8 patches across.
static int64_t plain_patch(int64_t side) {
    int64_t patch = clamp64(side / 8, 2, 16);
    while (side % patch) patch--;
    return patch;
}

// A loaded model keeps its scales, and takes the data's grid.
static bool adapt(FieldJob *t, Error *error) {
    SCOPED_ARENA(scratch);
    const Command *command = t->job.command;
    Vit *vit = vit_new(&scratch, command->backend, &t->config, error);
    if (!vit || !vit_fit_fields(vit, &t->data, error)) return false;
    t->config.image = vit->image;
    memcpy(t->config.channels.order, t->data.channels.order, sizeof t->data.channels.order);
    return true;
}

Job *field_job(Job base, const VitConfig *config, Error *error) {
    const Command *command = base.command;
    Settings *s = command->settings;
    FieldJob *t = NEW(command->arena, FieldJob, 1);
    *t = (FieldJob){base, .config = *config};
    t->job.most_passes = 200;
    t->job.create = create;
    VitConfig *c = &t->config;
    if (!refuse_options(command,
                        "image-size image-fit pooling label-smoothing crop crop-area flip color-jitter mixup "
                        "cutmix skip-bad-images",
                        "to fields", error) ||
        !open_fields(&t->data, command, s->data, &c->channels, error) || !split(t, error))
        return NULL;
    t->job.batch_size = clamp64(BATCH_CELLS / t->data.cells, 1, 16);
    // The setting is saved with the run, so it must say what was decided.
    if (!given(command, "periodic")) s->periodic = t->data.periodic || c->periodic;
    c->periodic = s->periodic;
    if (base.weights_from) return adapt(t, error) ? &t->job : NULL;
    c->image = trajectories_shape(&t->data);
    c->channels = t->data.channels;
    if (!c->patch && c->kind == VIT_PLAIN) c->patch = plain_patch(t->data.side);
    return transitions_statistics(c, &t->train.transitions, error) ? &t->job : NULL;
}
