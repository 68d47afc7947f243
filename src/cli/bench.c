// phasor bench: the real training step, on noise.
#include "base/fields.h"
#include "cli/ceiling.h"
#include "cli/job.h"
#include "cli/profile.h"
#include "cli/terminal.h"

enum { VIT_WORKLOAD = 4 };

static const char *const WORKLOADS[] = {
    "--dim 128 --layers 4 --heads 4 --ffn 384 --vocab-size 16 --seq-len 64 --batch-size 64",
    "--dim 384 --layers 6 --heads 6 --ffn 1024 --vocab-size 4096 --seq-len 256 --batch-size 16",
    "--dim 256 --layers 4 --heads 4 --ffn 704 --vocab-size 4096 --seq-len 4096 --batch-size 1",
    "--dim 768 --layers 12 --heads 12 --ffn 3072 --vocab-size 32000 --seq-len 1024 --batch-size 1",
    "--dim 192 --layers 9 --heads 3 --ffn 512 --vocab-size 100 --patch 4 --batch-size 64",
};

// In place of the last, for the families that choose their own sizes.
static const char DIGITS_WORKLOAD[] = "--image-size 28 --vocab-size 10 --batch-size 64";

bool command_bench(Command *command, Error *error) {
    Settings *s = command->settings;
    int workload = s->workload ? choice_index(WORKLOAD_NAMES, s->workload) : -1;
    if (workload < 0) return FAIL_USAGE(error, "name a workload: phasor bench " WORKLOAD_NAMES);
    if (workload == VIT_WORKLOAD) options_preset(command->options, "--model vit");
    if (on_grids(s) != (workload == VIT_WORKLOAD))
        return FAIL_USAGE(
            error,
            "the workload vit takes the image models, and the others the language models; change --model");
    bool equivariant = s->family > FAMILY_VIT;
    apply_preset(command);
    options_preset(command->options, equivariant ? DIGITS_WORKLOAD : WORKLOADS[workload]);
    options_preset(command->options, "--optimizer adamw --lr 1e-4");
    if (!given(command, "batch-size")) s->recipe.batch_size *= ranks.count; // each takes the workload's
    if (s->family == FAMILY_VIT) options_preset(command->options, "--pooling mean --pos mixed");
    s->recipe.schedule = SCHEDULE_CONSTANT;
    const Job *job =
        (workload == VIT_WORKLOAD ? image_job : text_job)((Job){.command = command}, true, error);
    Setup setup;
    Trainer *trainer = job ? job_trainer(&setup, job, command->arena, true, error) : NULL;
    if (!trainer) return false;
    double step = s->recipe.steps ? trainer_time(trainer, s->recipe.steps, 0, error)
                                  : trainer_time(trainer, 5, 2, error);
    if (!step) return false;
    if (s->profile) print_profile(trainer, trainer->step - trainer->first_timed);
    double speed = (double)trainer->tokens / step;
    double rate = graph_operations(trainer->session.graph, trainer->session.batch) / step;
    double ceiling = measure_ceiling(command->backend);
    const char *pos = s->position.name ? s->position.name : "rope";
    if (equivariant) pos = choice_name(command->arena, VIT_KIND_NAMES, s->family - FAMILY_VIT);
    printf("%s with %s: %.0f tokens/s, %.2f ms a step, %.0f GFLOP/s, %.0f%% of the ceiling (%s)\n",
           s->workload, pos, speed, 1e3 * step, rate / 1e9, 100 * rate / ceiling,
           workers_text(command->arena, command->backend));
    if (s->json)
        print_json(json_pack("{ss ss sf sf sf sf sI si si ss}", "workload", s->workload, "pos", pos,
                             "tokens_per_s", speed, "step_s", step, "flops_per_s", rate,
                             "ceiling_flops_per_s", ceiling, "parameters",
                             (json_int_t)setup.model->weights.count, "ranks", ranks.count, "threads",
                             command->backend->threads, "kernels", command->backend->kernels->name));
    return true;
}
