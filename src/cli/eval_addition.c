// phasor eval addition
#include "cli/settings.h"
#include "cli/terminal.h"
#include "eval/addition.h"
#include "llm/sources.h"

#include <inttypes.h>
#include <math.h>

static void print_grid(const AdditionScores *scores, const AdditionTest *test) {
    int64_t n = test->max_digits;
    printf("Exact match (%%) by the digits of each operand, %" PRId64 " problems a cell\n\n    ",
           test->problems);
    for (int64_t b = 0; b < n; b++) printf("%s%4" PRId64, b == test->trained_digits ? "  " : "", b + 1);
    for (int64_t a = 0; a < n; a++) {
        printf("%s\n%4" PRId64, a == test->trained_digits ? "\n" : "", a + 1);
        for (int64_t b = 0; b < n; b++)
            printf("%s%4.0f", b == test->trained_digits ? "  " : "",
                   floor(100 * scores->grid[a * n + b] + 1e-9));
    }
    puts("\n");
    if (test->trained_digits)
        printf("in range (up to %" PRId64 " digits)  %.2f%%\n", test->trained_digits, 100 * scores->in_range);
    if (n > test->trained_digits) printf("out of range  %.2f%%\n", 100 * scores->out_of_range);
}

bool command_addition(Command *command, Error *error) {
    const Settings *s = command->settings;
    Llm *llm = llm_load(command->arena, command->backend, s->model, &s->position.scaling, error);
    if (!llm) return false;
    int64_t trained = llm->config.max_digits,
            fits = min64(MAX_DIGITS, positions_reach(&llm->positions) / 3 - 1);
    AdditionTest test = {s->max_digits ? s->max_digits : clamp64(2 * trained, 1, fits), trained, s->problems,
                         s->recipe.seed};
    AdditionScores scores;
    if (!eval_addition(&scores, command->arena, llm, &test, error)) return false;
    print_grid(&scores, &test);
    if (!s->json) return true;
    json_t *grid = json_array();
    for (int64_t cell = 0; cell < test.max_digits * test.max_digits; cell++) {
        if (cell % test.max_digits == 0) json_array_append_new(grid, json_array());
        json_array_append_new(json_array_get(grid, cell / test.max_digits), json_real(scores.grid[cell]));
    }
    print_json(json_pack("{so so so sI}", "in_range", json_real_or_null(scores.in_range), "out_of_range",
                         json_real_or_null(scores.out_of_range), "grid", grid, "trained_digits",
                         (json_int_t)trained));
    return true;
}
