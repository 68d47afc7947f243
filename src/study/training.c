// A study's training runs: the sweep of rates, and then the seeds.
//
// A run's folder is named by a digest of its options. So arms that train alike share it, a changed option
// never meets an old result, and only what is new runs.
#include "study/internal.h"

#include "base/files.h"
#include "base/ranks.h"
#include "train/run.h"

#include <inttypes.h>
#include <math.h>

static Trial training(Study *study, const Domain *d, const Arm *arm, int64_t index, double rate) {
    Arena *arena = study->arena;
    json_t *options = arm_options(study, d, arm);
    int64_t seed = (int64_t)option_number(options, "seed") + index;
    if (rate) json_object_set_new(options, "lr", json_real(rate));
    json_object_del(options, "seed");
    const char *name = json_string_value(json_member(options, json_member(options, "pos") ? "pos" : "model"));
    const char *folder = arena_format(arena, "%s/seed-%" PRId64,
                                      folder_for(study, "runs", d, name ? name : "rope", options), seed);
    json_object_set_new(options, "seed", json_integer(seed));
    Child *child =
        study_child(study, path_join(arena, folder, "study/train"),
                    (const char *[]){"train", "--out", folder, NULL}, ready_to_run(arena, d, options));
    if (!child->label) {
        child->label = arena_format(arena, "%s, %s, seed %" PRId64 "%s", d->name, arm->name, seed,
                                    rate ? arena_format(arena, ", rate %g", rate) : "");
        child->seconds = option_number(arm->check->result, "expected_seconds");
        child->bytes = option_number(arm->check->result, "memory_bytes");
    }
    if (run_was_started(folder) && !run_has_checkpoint(folder) && !child->resumption.count) {
        EACH (word, child->words) PUSH(arena, child->resumption, *word);
        PUSH(arena, child->resumption, "--overwrite");
    } else if (run_has_checkpoint(folder) && !child->resumption.count) { // its record has the other options
        static const char *const UNSAVED[] = {"threads", "device", "recompute", "eval-every", "save-every"};
        json_t *rest = json_keep(arena, json_object());
        for (int64_t i = 0; i < COUNT(UNSAVED); i++)
            json_object_set(rest, UNSAVED[i], json_member(options, UNSAVED[i]));
        json_object_set_new(rest, "resume", json_string_nocheck(folder));
        PUSH(arena, child->resumption, "train");
        words_add_options(&child->resumption, arena, rest);
    }
    return (Trial){
        .seed = seed, .folder = folder, .notes = path_join(arena, folder, "study"), .training = child};
}

// Appends each arm's runs at each rate. Returns whether all of them have ended.
static bool add_sweep(Children *children, Study *study, const Domain *d, Arm *arm) {
    bool ended = true;
    double least = INFINITY;
    arm->sweep = NEW(study->arena, Trial, d->rates.count);
    for (int64_t i = 0; i < d->rates.count; i++) {
        arm->sweep[i] = training(study, d, arm, 0, d->rates.items[i]);
        Child *child = arm->sweep[i].training;
        double loss =
            json_member(child->result, "val_loss") ? option_number(child->result, "val_loss") : INFINITY;
        if (loss < least || i == 0) arm->rate = d->rates.items[i];
        least = fmin(least, loss);
        ended &= child->state != CHILD_WAITING;
        PUSH(study->arena, *children, child);
    }
    return ended;
}

// Every run whose rate is known, and an estimate for the others.
static Children add_trials(Estimate *later, Study *study) {
    Children children = {0};
    EACH (d, study->domains)
        EACH (arm, d->arms) {
            arm->trials.count = 0;
            if (arm->inapplicable) continue;
            bool known = add_sweep(&children, study, d, arm);
            for (int64_t i = 0; known && i < study->seeds; i++) {
                PUSH(study->arena, arm->trials, training(study, d, arm, i, arm->rate));
                PUSH(study->arena, children, arm->trials.items[i].training);
            }
            if (known || json_object_size(arm->eval)) continue;
            const Child *like = arm->sweep[0].training;
            later->runs += study->seeds - 1;
            later->seconds += (double)((study->seeds - 1) * like->threads) * like->seconds;
        }
    return children;
}

Estimate study_estimate(Study *study, const Runner *runner) {
    Estimate e = {.side_by_side = 1};
    add_trials(&e, study);
    double longest = 0, cores = (double)runner->pool.threads;
    EACH (each, study->children) {
        const Child *child = *each;
        if (child->state != CHILD_WAITING || !child->seconds) continue;
        e.runs++;
        e.seconds += child->seconds * fmin(cores, (double)child->threads);
        longest = fmax(longest, child->seconds);
        e.side_by_side = max64(e.side_by_side, runner->pool.threads / child->threads);
    }
    return (Estimate){e.runs, min64(e.runs, e.side_by_side * ranks.count),
                      fmax(longest, e.seconds / cores / ranks.count)};
}

bool study_train(Study *study, const Runner *runner, Error *error) {
    for (int round = 0; round < 2; round++) // the sweeps, then the seeds that waited for them
        if (!study_run(runner, add_trials(&(Estimate){0}, study), error)) return false;
    return true;
}
