// From options to a vision transformer of any family, for images or for fields.
#include "cli/job.h"

#define PLAIN_OPTIONS                                                                                        \
    "preset pos rope-base rope-scaling rope-factor rope-original-length yarn-beta-fast yarn-beta-slow "      \
    "pos-block pos-places coordinates tape-variant tape-inner pooling block kv-heads tune lora-rank"
#define STAGE_OPTIONS "stages window shift-windows"
#define GROUP_OPTIONS "group kernel-basis stem-kernel stem-stride qkv-kernel group-pool"
#define FRAME_OPTIONS "frames mirrors frame-attention token-pool"
#define TEXT_OPTIONS                                                                                         \
    "task max-digits tokenizer seq-len mask-documents raw-tokens tie probe-items output-tokens"

const char *const FOREIGN_OPTIONS[] = {
    [VIT_PLAIN] = STAGE_OPTIONS " " GROUP_OPTIONS " " FRAME_OPTIONS,
    [VIT_GROUP] = PLAIN_OPTIONS " " FRAME_OPTIONS,
    [VIT_FRAME] = PLAIN_OPTIONS " " GROUP_OPTIONS,
};

bool refuse_vit_options(const Command *command, Error *error) {
    return refuse_options(
               command,
               "image-size image-fit patch pooling block drop-path label-smoothing crop crop-area flip "
               "color-jitter mixup cutmix rotate test-rotate skip-bad-images npy-layout channels periodic "
               "noise",
               "without --model vit", error) &&
           refuse_options(command, FOREIGN_OPTIONS[VIT_PLAIN], "to a language model", error);
}

bool adopt_vit_family(const Command *command, const char *folder, Error *error) {
    VitConfig source;
    if (!vit_config_read(&source, command->arena, folder, error)) return false;
    Family family = FAMILY_VIT + source.kind;
    const char *where = arena_format(command->arena, "with --init of a %s, which has its own",
                                     choice_name(command->arena, VIT_KIND_NAMES, source.kind));
    if (command->settings->family != family && !refuse_options(command, "model", where, error)) return false;
    command->settings->family = family;
    return refuse_options(command, FOREIGN_OPTIONS[VIT_PLAIN], where, error);
}

bool open_vit_config(VitConfig *c, const Job *job, Error *error) {
    const Command *command = job->command;
    const Settings *s = command->settings;
    VitKind kind = s->family - FAMILY_VIT;
    const char *where =
        arena_format(command->arena, "to %s", choice_name(command->arena, VIT_KIND_NAMES, kind));
    if (!refuse_options(command, TEXT_OPTIONS, "to images or fields", error) ||
        !refuse_options(command, FOREIGN_OPTIONS[kind], where, error) ||
        (s->stages.count && !refuse_options(command, "layers", "with --stages", error)))
        return false;
    if (job->weights_from) {
        if (!vit_config_read(c, command->arena, job->weights_from, error)) return false;
        if (!job->resuming && given(command, "image-fit")) c->fit = s->fit;
        if (!given(command, "lr")) command->settings->recipe.rate = 0; // the family's is for a new model
        return true;
    }
    if (s->stages.count > MAX_STAGES)
        return FAIL_USAGE(error, "--stages takes at most %d numbers", MAX_STAGES);
    *c = (VitConfig){.position.name = "rope",
                     .patch = s->patch,
                     .pooling = s->pooling,
                     .fit = s->fit,
                     .kind = kind,
                     .stages = s->stages.count,
                     .window = s->window,
                     .shift_windows = s->shift_windows,
                     .group = s->group,
                     .frame = s->frame};
    for (int64_t i = 0; i < c->stages; i++) c->depths[i] = s->stages.items[i];
    return true;
}

Vit *create_vit(Arena *arena, VitConfig config, const Job *job, Error *error) {
    Settings *s = job->command->settings;
    if (!job->weights_from) {
        config.stack = s->stack;
        config.stack.epsilon = 1e-5;
        vit_choose_block(&config.stack, config.kind == VIT_PLAIN && s->block == BLOCK_SWIGLU);
    }
    if (!job->resuming) override_positions(&config.position, job->command);
    config.stack.dropout = s->stack.dropout;
    config.stack.drop_path = s->stack.drop_path;
    config.stack.tuning = s->tuning;
    config.label_smoothing = s->label_smoothing;
    Vit *vit = vit_new(arena, job->command->backend, &config, error);
    if (vit) s->stack.dim = vit->config.stack.dim;
    return vit;
}

bool load_vit(Model *model, const Job *job, Error *error) {
    return vit_load_weights((Vit *)model, job->weights_from, !job->resuming, error);
}

bool describe_vit(const Model *model, const char *folder, Error *error) {
    return vit_describe((const Vit *)model, folder, error);
}
