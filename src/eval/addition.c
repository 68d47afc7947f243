// Greedy decoding gives the answer exactly when each of its tokens is the likeliest after the right ones
// before it. So one pass over the written-out sum scores a problem.
#include "eval/addition.h"

#include "llm/sources.h"

#include <math.h>

bool eval_addition(AdditionScores *scores, Arena *arena, Llm *llm, const AdditionTest *test, Error *error) {
    SCOPED_ARENA(scratch);
    int64_t n = test->max_digits;
    if (!llm->tokenizer || tokenizer_hash(llm->tokenizer) != tokenizer_hash(tokenizer_arithmetic(&scratch)))
        return FAIL(error,
                    "this model does not have the arithmetic alphabet; train one with --task addition");
    Session session;
    if (!positions_check_length(&llm->positions, addition_length(n), error) ||
        !measure_start(&session, &llm->model, &scratch,
                       addition_source(&scratch, &(Additions){.most = {n, n}}), error))
        return false;
    double *grid = NEW(arena, double, (n * n));
    double sums[2] = {0}, cells[2] = {0}; // within the trained digits, and beyond them
    for (int64_t cell = 0; cell < n * n; cell++) {
        int64_t a = cell / n + 1, b = cell % n + 1, beyond = max64(a, b) > test->trained_digits;
        Additions problems = {{a, b}, {a, b}, random_at(random_at(random_named(test->seed, "test"), a), b)};
        Tally tally;
        if (!measure(&tally, session,
                     &(Measurement){addition_source(&scratch, &problems), .examples = test->problems}, error))
            return false;
        if (!isfinite(tally.loss))
            return FAIL(error, "the loss is not finite; the model's weights are damaged");
        grid[cell] = (double)tally.correct / (double)tally.examples;
        sums[beyond] += grid[cell];
        cells[beyond]++;
    }
    *scores =
        (AdditionScores){grid, cells[0] ? sums[0] / cells[0] : NAN, cells[1] ? sums[1] / cells[1] : NAN};
    return true;
}
