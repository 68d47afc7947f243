// The SentencePiece library, for C. Results are handed to callbacks, so that the caller owns all memory.
#pragma once

#include "base/common.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { SPM_MAX_PIECE_BYTES = 1024 };

typedef struct Spm Spm;
typedef enum { PIECE_TEXT, PIECE_BYTE, PIECE_SPECIAL } PieceKind;
typedef struct {
    const char *name; // lives as long as the model
    int64_t size;
    PieceKind kind;
} Piece;
typedef struct {
    int32_t count, unknown, bos, eos;
} SpmIds;

bool spm_is_sound(const void *file, int64_t size); // if not, the library may crash

Spm *spm_load(const void *file, int64_t size); // NULL if it is not a model
void spm_free(void *spm);
SpmIds spm_ids(const Spm *spm);
Piece spm_piece(const Spm *spm, int32_t id);
bool spm_encode(const Spm *spm, const char *text, int64_t size, void (*take)(void *context, int32_t id),
                void *context);

// `options` is "name value name value ...", and each of `sentences` ends with a NUL.
// Hands over the model's file, or on failure the library's message.
bool spm_train(const char *options, const char *sentences, int64_t size,
               void (*take)(void *context, const char *result, int64_t size), void *context);

#ifdef __cplusplus
}
#endif
