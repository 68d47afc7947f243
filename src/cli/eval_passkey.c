// phasor eval passkey
#include "base/fields.h"
#include "cli/terminal.h"
#include "cli/text_job.h"
#include "eval/passkey.h"

#include <inttypes.h>
#include <stdlib.h>

static bool parse_depths(PasskeyTest *test, Arena *arena, const char *text, Error *error) {
    LIST(double) depths = {0};
    for (char *end = NULL; !end || *end; text = end + 1) {
        double depth = strtod(text, &end);
        if (end == text || (*end && *end != ',') || !(depth >= 0 && depth <= 1))
            return FAIL_USAGE(error,
                              "--depths takes shares from 0 to 1 with commas between, such as 0,0.5,1");
        PUSH(arena, depths, depth);
    }
    test->depths = depths.items;
    test->depth_count = depths.count;
    return true;
}

static bool choose_test(PasskeyTest *test, const Command *command, const Llm *llm, Error *error) {
    Settings *s = command->settings;
    if (s->probe == TASK_ADDITION) return FAIL_USAGE(error, "addition has its own command, `eval addition`");
    int trained = llm->config.task ? choice_index(PROBE_NAMES, llm->config.task) : -1;
    *test = (PasskeyTest){s->probe ? probe_of(s->probe) : (ProbeKind)max64(trained, PROBE_PASSKEY),
                          .items = s->probe_items, .trials = s->trials, .seed = s->recipe.seed};
    if (!test->items && trained == (int)test->kind) test->items = trained_option(command, "probe-items");
    if (!s->lengths.count) PUSH(command->arena, s->lengths, llm->config.length);
    for (int64_t i = 0; i < s->lengths.count; i++) {
        test->length = s->lengths.items[i];
        if (!passkey_check(llm, test, error)) return false;
    }
    bool no_filler = test->kind == PROBE_COPY && !test->items;
    return parse_depths(test, command->arena, no_filler && !given(command, "depths") ? "0" : s->depths,
                        error);
}

typedef struct {
    double tokens, all_tokens;
} Progress;

static void show_progress(void *context, const Batch *batch) {
    Progress *p = context;
    p->tokens += (double)(batch->rows + batch->sequences);
    if (progress_is_due()) progress(p->tokens / p->all_tokens, "length %" PRId64, batch->length);
}

// Prints the row of one length, and returns it as JSON.
static json_t *report_length(const Tally *tallies, const PasskeyTest *test) {
    json_t *by_depth = json_array();
    double mean = 0, loss = 0;
    progress_clear();
    printf("%8" PRId64, test->length);
    for (const Tally *t = tallies; t < tallies + test->depth_count; t++) {
        double share = (double)t->correct / (double)t->examples;
        printf("%7.1f", 100 * share);
        json_array_append_new(by_depth, json_real(share));
        mean += share / (double)test->depth_count;
        loss += t->loss / (double)t->targets / (double)test->depth_count;
    }
    printf("%9.1f%9.4f\n", 100 * mean, loss);
    fflush(stdout);
    return json_pack("{sI sf sf so}", "length", (json_int_t)test->length, "accuracy", mean, "loss", loss,
                     "by_depth", by_depth);
}

bool command_passkey(Command *command, Error *error) {
    const Settings *s = command->settings;
    Arena *arena = command->arena;
    Llm *llm = llm_load(arena, command->backend, s->model, &s->position.scaling, error);
    PasskeyTest test;
    if (!llm || !choose_test(&test, command, llm, error)) return false;
    Progress done = {0};
    for (int64_t i = 0; i < s->lengths.count; i++)
        done.all_tokens += (double)s->lengths.items[i] * (double)(test.trials * test.depth_count);
    test.observe = show_progress;
    test.context = &done;

    const char *name = choice_name(arena, PROBE_NAMES, test.kind);
    json_t *depths = json_keep(arena, json_array()), *rows = json_keep(arena, json_array());
    printf("Exact match (%%) on %s by length and depth, %" PRId64 " trials a cell\n\n%8s", name, test.trials,
           "length");
    for (int64_t i = 0; i < test.depth_count; i++) {
        printf("%7.2f", test.depths[i]);
        json_array_append_new(depths, json_real(test.depths[i]));
    }
    printf("%9s%9s\n", "mean", "loss");
    Tally *tallies = NEW(arena, Tally, test.depth_count);
    for (int64_t i = 0; i < s->lengths.count; i++) {
        test.length = s->lengths.items[i];
        if (!eval_passkey(tallies, llm, &test, error)) return false;
        json_array_append_new(rows, report_length(tallies, &test));
    }
    if (s->json)
        print_json(json_pack("{ss sI sO sO}", "task", name, "trials", (json_int_t)test.trials, "depths",
                             depths, "lengths", rows));
    return true;
}
