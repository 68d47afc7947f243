// Draws one token from a row of logits.
#include "llm/generate.h"

#include <math.h>

typedef struct {
    float odds;
    int32_t token;
} Candidate;

static bool likelier(Candidate a, Candidate b) {
    return a.odds != b.odds ? a.odds > b.odds : a.token < b.token;
}

static void sift_down(Candidate *heap, int64_t count, int64_t at) {
    const Candidate moved = heap[at];
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && likelier(heap[child + 1], heap[child])) child++;
        if (!likelier(heap[child], moved)) break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

// Moves the likeliest to the end, until they are `most` or their odds reach `enough`. Returns where they
// begin.
static int64_t select_likeliest(Candidate *all, int64_t count, int64_t most, double enough) {
    for (int64_t at = count / 2 - 1; at >= 0; at--) sift_down(all, count, at);
    do {
        const Candidate best = all[0];
        all[0] = all[--count];
        sift_down(all, count, 0);
        all[count] = best;
        enough -= best.odds;
    } while (count && --most && enough > 0);
    return count;
}

static double total_odds(const Candidate *first, const Candidate *end) {
    double total = 0;
    for (; first < end; first++) total += first->odds;
    return total;
}

// Temperature, then top-k, then top-p of what remains, as transformers applies them.
int32_t sample_token(const float *logits, int64_t count, const Sampling *s, Random random) {
    int32_t best = 0;
    float top = logits[0];
    for (int32_t i = 0; i < count; i++) {
        if (!isfinite(logits[i])) return -1;
        if (logits[i] > top) {
            best = i;
            top = logits[i];
        }
    }
    if (s->temperature == 0) return best;
    SCOPED_ARENA(scratch);
    Candidate *first = NEW(&scratch, Candidate, count), *end = first;
    // All those below this have under 1e-6 of the chance between them.
    const double least = s->temperature * log(1e-6 / (double)count);
    for (int32_t i = 0; i < count; i++)
        if (logits[i] - top >= least)
            *end++ = (Candidate){expf((float)((logits[i] - top) / s->temperature)), i};
    if (s->top_k) first += select_likeliest(first, end - first, s->top_k, INFINITY);
    if (s->top_p < 1) first += select_likeliest(first, end - first, count, s->top_p * total_odds(first, end));
    double draw = random_uniform(&random) * total_odds(first, end);
    for (const Candidate *c = end - 1; c > first; c--) {
        draw -= c->odds;
        if (draw < 0) return c->token;
    }
    return first->token;
}
