// Runs a model over a source's examples and tallies the results.
#include "nn/source.h"

bool measure_start(Session *session, Model *model, Arena *arena, const Source *source, Error *error) {
    Capacity capacity = source->capacity;
    if (capacity.sequences) return model_start(session, model, arena, capacity, error);
    capacity.sequences = clamp64(4096 * (int64_t)model->weights.backend->lanes / capacity.length, 1,
                                 source->examples ? source->examples : INT64_MAX);
    // The batch is ours to choose, so it gives way to memory.
    while (!model_start(session, model, arena, capacity, error)) {
        if (capacity.sequences == 1) return false;
        capacity.sequences = ceil_div(capacity.sequences, 4);
    }
    return true;
}

static double squared_error(const Batch *b, int64_t target, const Source *source) {
    int64_t values = source->capacity.values;
    double sum = 0;
    for (int64_t i = 0, at = target * values; i < values; i++, at++) {
        double error = ((double)b->logits[at] - b->truth[at]) * source->units[i];
        sum += error * error;
    }
    return sum / (double)values;
}

static void count(Tally *tally, const Batch *b, const Source *source) {
    tally->examples += b->sequences;
    tally->correct += b->sequences;
    tally->targets += b->targets;
    if (source->text_bytes) tally->bytes += source->text_bytes(source, b);
    for (int64_t t = 0, last_wrong = -1; t < b->targets; t++) {
        tally->loss += b->loss[t];
        if (source->units) tally->squared_error += squared_error(b, t, source);
        if (b->predicted[t] == b->target[t] || b->sequence[b->target_row[t]] == last_wrong) continue;
        last_wrong = b->sequence[b->target_row[t]];
        tally->correct--;
    }
}

static void sum_over_ranks(Tally *t) {
    int64_t *counts[] = {&t->examples, &t->correct, &t->targets, &t->bytes};
    for (int64_t i = 0; i < COUNT(counts); i++) *counts[i] = (int64_t)ranks_sum((double)*counts[i]);
    t->loss = ranks_sum(t->loss);
    t->squared_error = ranks_sum(t->squared_error);
}

bool measure(Tally *tally, Session session, const Measurement *m, Error *error) {
    SCOPED_ARENA(scratch);
    const Source *source = m->source;
    int64_t all = source->examples ? source->examples : m->examples,
            wanted = m->examples ? min64(m->examples, all) : all, end = ranks_first(wanted, ranks.rank + 1);
    int64_t most = session.graph->capacity.sequences, *numbers = NEW(&scratch, int64_t, most);
    bool ok = true;
    *tally = (Tally){0};
    for (int64_t first = ranks_first(wanted, ranks.rank); first < end; first += most) {
        int64_t size = min64(most, end - first);
        for (int64_t i = 0; i < size; i++) numbers[i] = (int64_t)((__int128)(first + i) * all / wanted);
        batch_clear(session.batch);
        if (!(ok = source->fill(source, session.batch, numbers, size, error))) break;
        graph_run(session.graph, session.batch);
        count(tally, session.batch, source);
        if (m->observe) m->observe(m->context, session.batch);
    }
    sum_over_ranks(tally);
    return ranks_succeed(ok, error);
}
