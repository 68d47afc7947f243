// phasor generate
#include "base/text_file.h"
#include "cli/settings.h"
#include "cli/terminal.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_PROMPT_BYTES = 1 << 26 };

// Prints text as it becomes whole. Decoding starts a few tokens back, since a token's text can depend on
// them.
typedef struct {
    const Tokenizer *tokenizer;
    int64_t start, printed; // a token that begins a character; the bytes printed since it
} Stream;

static void emit(void *context, const Ids *ids) {
    SCOPED_ARENA(scratch);
    Stream *stream = context;
    Bytes text =
        tokenizer_decode(stream->tokenizer, &scratch, ids->items + stream->start, ids->count - stream->start);
    fwrite(text.data + stream->printed, 1, text.size - stream->printed, stdout);
    fflush(stdout);
    stream->printed = text.size;
    Bytes last = tokenizer_decode(stream->tokenizer, &scratch, ids->items + ids->count - 1, 1);
    if (last.size && last.data[0] < 0x80) {
        stream->start = ids->count - 1;
        stream->printed = last.size;
    }
}

static double speed(Pace pace) { return pace.tokens ? (double)pace.tokens / pace.seconds : 0; }

static bool read_prompt(Bytes *prompt, const Command *command, Error *error) {
    const Settings *s = command->settings;
    *prompt = (Bytes){(const uint8_t *)s->prompt, (int64_t)strlen(s->prompt)};
    return !s->prompt_file ||
           (refuse_options(command, "prompt", "with --prompt-file", error) &&
            text_file_read(prompt, command->arena, s->prompt_file, MAX_PROMPT_BYTES, error));
}

bool command_generate(Command *command, Error *error) {
    Settings *s = command->settings;
    Arena *arena = command->arena;
    Bytes typed;
    if (!read_prompt(&typed, command, error)) return false;
    Llm *llm = llm_load(arena, command->backend, s->model, &s->position.scaling, error);
    Ids ids = {0};
    if (!llm || !llm_encode(llm, &ids, arena, (const char *)typed.data, typed.size, true, error))
        return false;
    int64_t prompt = ids.count,
            prompt_bytes = tokenizer_decode(llm->tokenizer, arena, ids.items, prompt).size;
    Sampling sampling = s->sampling;
    sampling.seed = s->recipe.seed;
    if (!given(command, "temperature")) sampling.temperature = llm->config.max_digits ? 0 : 0.8;
    if (!given(command, "max-tokens"))
        sampling.max_tokens =
            llm->config.max_digits ? prompt : clamp64(positions_reach(&llm->positions) - prompt + 1, 1, 256);
    Stream stream = {llm->tokenizer, 0, prompt_bytes};
    sampling.emit = s->json ? NULL : emit;
    sampling.context = &stream;
    Paces paces = {0};
    sampling.paces = &paces;
    if (!llm_generate(&ids, 1, arena, llm, &sampling, error)) return false;
    if (!s->json) putchar('\n');
    fflush(stdout);
    note("prefill: %" PRId64 " tokens, %.0f a second; decoding: %" PRId64 " tokens, %.1f a second",
         paces.prefill.tokens, speed(paces.prefill), paces.decoding.tokens, speed(paces.decoding));
    if (!s->json) return true;
    Bytes text = tokenizer_decode(llm->tokenizer, arena, ids.items, ids.count);
    print_json(json_pack(
        "{ss% so sI sf sf}", "text", text.data + prompt_bytes, (size_t)(text.size - prompt_bytes), "ids",
        ids_json(ids.items + prompt, ids.count - prompt), "prompt_tokens", (json_int_t)prompt,
        "prefill_tokens_per_s", speed(paces.prefill), "decoding_tokens_per_s", speed(paces.decoding)));
    return true;
}
