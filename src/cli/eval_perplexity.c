// phasor eval perplexity
#include "cli/inputs.h"
#include "cli/terminal.h"
#include "eval/perplexity.h"

#include <inttypes.h>
#include <math.h>

static json_t *result_json(const Perplexity *p, const Windows *w) {
    double loss = p->tally.loss / (double)p->tally.targets;
    json_t *bands = json_array();
    for (int band = 0; band < POSITION_BANDS; band++)
        if (p->band_targets[band])
            json_array_append_new(
                bands,
                json_pack("{sI so sI}", "up_to", (json_int_t)min64(w->length, (int64_t)1 << band), "loss",
                          json_real_or_null(p->band_loss[band] / (double)p->band_targets[band]), "targets",
                          (json_int_t)p->band_targets[band]));
    return json_pack("{sI sI sI so so so so}", "length", (json_int_t)w->length, "stride",
                     (json_int_t)w->stride, "targets", (json_int_t)p->tally.targets, "loss",
                     json_real_or_null(loss), "perplexity", json_real_or_null(exp(loss)), "bits_per_byte",
                     json_real_or_null(p->tally.loss / M_LN2 / (double)p->tally.bytes), "by_position", bands);
}

// A column for each length.
static void print_bands(const Perplexity *results, Integers lengths) {
    int64_t longest = 0;
    printf("\nPerplexity by position in the window\n%20s", "tokens before");
    for (int64_t i = 0; i < lengths.count; i++) {
        printf("%12" PRId64, lengths.items[i]);
        longest = max64(longest, min64(lengths.items[i], results[i].tally.targets));
    }
    for (int64_t band = 0, first = 1; first <= longest; first = ((int64_t)1 << band++) + 1) {
        printf("\n%8" PRId64 " to %8" PRId64, first, min64(longest, (int64_t)1 << band));
        for (const Perplexity *p = results; p < results + lengths.count; p++)
            if (p->band_targets[band])
                printf("%12.3f", exp(p->band_loss[band] / (double)p->band_targets[band]));
            else
                printf("%12s", "-");
    }
    putchar('\n');
}

static void show_progress(int64_t length, double share) {
    if (progress_is_due()) progress(share, "length %" PRId64, length);
}

bool command_perplexity(Command *command, Error *error) {
    Settings *s = command->settings;
    if (!s->data.count) return FAIL_USAGE(error, "give --data PATH");
    Llm *llm = llm_load(command->arena, command->backend, s->model, &s->position.scaling, error);
    if (!llm) return false;
    if (!s->lengths.count) PUSH(command->arena, s->lengths, llm->config.length);
    for (int64_t i = 0; i < s->lengths.count; i++) {
        if (s->stride > s->lengths.items[i])
            return FAIL_USAGE(error, "a --stride past the length %" PRId64 " would skip tokens; lower it",
                              s->lengths.items[i]);
        if (!positions_check_length(&llm->positions, s->lengths.items[i], error)) return false;
    }
    const Corpus *corpus = open_model_corpus(command, llm, error);
    if (!corpus) return false;
    int64_t start = (int64_t)ceil(s->from * (double)corpus->count),
            end = (int64_t)(s->to * (double)corpus->count);
    if (s->max_tokens) end = min64(end, start + s->max_tokens + 1);
    int64_t targets = end - start - 1;
    if (targets < 1)
        return FAIL(error, "the data has only one token%s, so nothing to predict",
                    s->from > 0 || s->to < 1 ? " or none from --from to --to" : "");

    printf("%" PRId64 " targets, each scored once at every length; windows after the first get no "
           "BOS\n\n%8s%8s%10s%12s%15s\n",
           targets, "length", "stride", "loss", "perplexity", "bits per byte");
    json_t *results = json_keep(command->arena, json_array());
    Perplexity *all = NEW(command->arena, Perplexity, s->lengths.count);
    for (int64_t i = 0; i < s->lengths.count; i++) {
        int64_t length = s->lengths.items[i];
        if (length > targets)
            note("The data has only %" PRId64 " targets, so no window reaches %" PRId64, targets, length);
        Windows windows = {corpus,
                           .start = start,
                           .end = end,
                           .length = length,
                           .stride = s->stride ? s->stride : length,
                           .tokenizer = llm->tokenizer,
                           .progress = show_progress};
        Perplexity p;
        if (!eval_perplexity(&p, llm, &windows, error)) return false;
        all[i] = p;
        progress_clear();
        double loss = p.tally.loss / (double)p.tally.targets;
        if (!isfinite(loss)) return FAIL(error, "the loss is not finite; the model's weights are damaged");
        printf("%8" PRId64 "%8" PRId64 "%10.4f%12.3f", length, windows.stride, loss, exp(loss));
        printf(p.tally.bytes ? "%15.4f\n" : "\n", p.tally.loss / M_LN2 / (double)p.tally.bytes);
        fflush(stdout);
        json_array_append_new(results, result_json(&p, &windows));
    }
    print_bands(all, s->lengths);
    if (s->json) print_json(json_pack("{sO}", "lengths", results));
    return true;
}
