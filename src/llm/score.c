// Packs sequences of any lengths into batches and scores them.
#include "llm/score.h"

#include "llm/sources.h"

#include <math.h>

bool llm_score(Scored *rows, int64_t count, Arena *arena, Llm *llm, Error *error) {
    SCOPED_ARENA(scratch);
    int64_t longest = 1;
    for (int64_t i = 0; i < count; i++) longest = max64(longest, rows[i].ids.count - 1);
    Source shape = {{positions_depend_on_length(&llm->positions), longest, .targets = longest},
                    .examples = count};
    Session session;
    if (!positions_check_length(&llm->positions, longest, error) ||
        !measure_start(&session, &llm->model, &scratch, &shape, error))
        return false;
    Batch *batch = session.batch;
    for (Scored *row = rows, *next = rows; row < rows + count;) {
        batch_clear(batch);
        for (; next < rows + count && batch->sequences < session.graph->capacity.sequences; next++)
            if (next->ids.count > next->first_target)
                batch_add_tokens(batch, next->ids.items, next->ids.count, next->first_target);
        batch->length = batch->places;
        graph_run(session.graph, batch);
        for (const float *loss = batch->loss; row < next; row++) {
            row->logprobs = NEW(arena, float, row->ids.count);
            for (int64_t i = 0; i < row->ids.count - row->first_target; i++)
                if (!isfinite(row->logprobs[i] = -*loss++))
                    return FAIL(error, "the model's logits are not finite; its weights are damaged");
        }
    }
    return true;
}
