// Rows with an `input` and an `output`: reading them, the prompt that each makes, and training on them.
//
//     BOS  input, cut to fit  "\n\nAnswer:"  |  " " output  EOS
#pragma once

#include "nn/source.h"
#include "tokenizer/text.h"
#include "tokenizer/tokenizer.h"

// pair_files.c

// The file of a split in a folder or a zip, or the path itself if it is any other file.
const char *split_file(Arena *arena, const char *path, const char *split, Error *error);

// Whether the path is a zip, or JSON Lines that begin with a pair, or a folder whose train split does.
bool holds_pairs(const char *path);

// Valid until the next call to the reader.
typedef struct {
    const char *id;      // NULL if it has none
    Bytes input, output; // output.data is NULL if there is none
    const char *path;
    int64_t line;
} PairRow;

int pair_next(JsonLines *lines, PairRow *row, Arena *arena, Error *error); // 1, or 0 at the end, or -1

// pairs.c

typedef struct {
    const Tokenizer *tokenizer;
    int64_t bos;    // -1 for none
    int64_t length; // of prompt and answer together
} PairFormat;

typedef struct {
    Ids start;        // BOS, the input and the cue, no further than `length` could hold
    Ids ending;       // of a prompt that is cut: the input's last line if that is a question, then the cue
    int64_t cue;      // tokens of the cue
    int64_t question; // tokens of `start` up to its first blank line; 0 if it has none
} Prompt;

bool prompt_encode(Prompt *prompt, Arena *arena, const PairFormat *format, Bytes input, Error *error);

// The first `most` tokens of an output, without EOS.
bool answer_encode(Ids *answer, Arena *arena, const PairFormat *format, Bytes output, int64_t most,
                   Error *error);

// Fails unless a prompt has some input left after `answer_tokens` are set aside.
bool prompt_check_room(const PairFormat *format, int64_t answer_tokens, Error *error);

typedef enum { CUT_NOTHING, CUT_DOCUMENT, CUT_QUESTION } Cut;
Cut prompt_cut(const Prompt *prompt, int64_t room);

// Appends at most `room` tokens. Every row of a set gets the same room, so that a prompt's length cannot
// give its answer away.
void prompt_write(Ids *ids, Arena *arena, const Prompt *prompt, int64_t room);

typedef struct {
    Prompt prompt;
    Ids answer; // ends with EOS, unless it was cut
} Pair;

typedef struct {
    const Pair *items;
    int64_t count, length, answer_tokens; // no answer has more
    bool shuffled;                        // each pass has its own order
    uint64_t seed;
} Pairs;

Source *pairs_source(Arena *arena, const Pairs *pairs);
