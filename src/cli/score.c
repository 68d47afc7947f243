// phasor score
#include "llm/score.h"

#include "cli/settings.h"
#include "cli/terminal.h"
#include "tokenizer/text.h"

#include <inttypes.h>

static bool read_ids(Ids *ids, Arena *arena, const Llm *llm, const json_t *row, Error *error) {
    const json_t *list = json_member(row, "ids"), *text = json_member(row, "text");
    if (!list && json_is_string(text))
        return llm_encode(llm, ids, arena, json_string_value(text), (int64_t)json_string_length(text), false,
                          error);
    if (!json_is_array(list)) return FAIL(error, "a row needs `text`, a string, or `ids`, a list");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *id = json_array_get(list, i);
        if (!json_is_integer(id) || json_integer_value(id) < 0 ||
            json_integer_value(id) >= llm->config.vocab_size)
            return FAIL(error,
                        "item %zu of `ids` is not a whole number in the model's vocabulary, 0 to %" PRId64, i,
                        llm->config.vocab_size - 1);
        PUSH(arena, *ids, (int32_t)json_integer_value(id));
    }
    return true;
}

bool command_score(Command *command, Error *error) {
    const Settings *s = command->settings;
    Arena *arena = command->arena;
    if (!s->data.count) return FAIL_USAGE(error, "give --data FILE.jsonl");
    Llm *llm = llm_load(arena, command->backend, s->model, &s->position.scaling, error);
    if (!llm) return false;
    LIST(Scored) rows = {0};
    for (int64_t i = 0; i < s->data.count; i++) {
        JsonLines *lines = json_lines_open(arena, s->data.items[i], error);
        JsonRow row;
        int status = -1;
        while (lines && (status = json_lines_next(lines, &row, error)) > 0) {
            Ids ids = {0};
            if (!read_ids(&ids, arena, llm, row.value, error) ||
                !positions_check_length(&llm->positions, ids.count - 1, error))
                return FAIL_AT(error, "%s, line %" PRId64, row.path, row.line);
            PUSH(arena, rows, (Scored){ids, .first_target = 1});
        }
        if (status < 0) return false;
    }
    if (!llm_score(rows.items, rows.count, arena, llm, error)) return false;
    for (int64_t i = 0; i < rows.count; i++) {
        const Scored *row = rows.items + i;
        json_t *logprobs = json_array();
        for (int64_t t = 0; t < row->ids.count - 1; t++)
            json_array_append_new(logprobs, json_real(row->logprobs[t]));
        print_json(
            json_pack("{so so}", "logprobs", logprobs, "ids", ids_json(row->ids.items, row->ids.count)));
    }
    return true;
}
