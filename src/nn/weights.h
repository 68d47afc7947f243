// A model's weights, by name. Graphs declare them as they are built, and all of a model's graphs share them.
#pragma once

#include "base/random.h"
#include "base/safetensors.h"
#include "kernels/backend.h"

// How the optimiser treats a weight.
typedef enum {
    ROLE_PLAIN,  // Adam, no decay: gains, biases and whatever encodes position
    ROLE_OUTER,  // Adam, with decay: embeddings and heads
    ROLE_HIDDEN, // Muon, with decay
} Role;

// What a model that is being adapted trains. The last two also train its norms and its input embedding.
#define TUNING_NAMES "all|positions|lora"
typedef struct {
    enum { TUNE_ALL, TUNE_POSITIONS, TUNE_LORA } kind;
    int64_t rank;
} Tuning;

// Matrices that read the same input are stacked into one weight. Files and Muon see the parts.
typedef struct {
    const char *name;
    int64_t rows;
} Part;

enum { MAX_PARTS = 3 };

typedef struct {
    Part parts[MAX_PARTS];
    int64_t cols;
    Shape shape; // of a lone part in files, if not [rows, cols]; a `cols` of 1 is left out
    Role role;
    float offset, deviation, span; // starts at offset + N(0, deviation^2) + U(0, span)
    bool optional;                 // a model that is being adapted may lack it
    bool frozen;           // has no gradient, and so no work in the backward pass and no optimiser state
    bool adapter;          // a model's file holds it merged into the weight it adapts
    bool transposed;       // in files
    const char *file_name; // if not NULL, files hold all the parts as this one tensor
} WeightSpec;

typedef struct Weight Weight;
struct Weight {
    WeightSpec spec;
    Matrix value;    // the host's; while a GPU trains, as of the last weights_fetch
    Matrix resident; // the back end's
    Packed packed;
    bool wants_transposed, wants_plain; // packed copies
    int64_t number;                     // in the list
    int64_t offset;                     // in a block of gradients
    // LoRA: each part acts as itself + LORA_SCALE up down.
    const Weight *down, *up; // [parts x rank, cols], [rows, rank]
};

#define LORA_SCALE 2.0f // alpha / rank

typedef struct {
    Arena *arena;
    Backend *backend;
    LIST(Weight *) list;
    json_t *places;   // first name to index
    int64_t count;    // values in all
    int64_t capacity; // floats in a block of gradients
    Mirror values;
    bool sent; // the back end has the values
} Weights;

// NOLINTBEGIN(bugprone-macro-parentheses): `part` is declared here
#define EACH_PART(part, weight)                                                                              \
    for (const Part *part = (weight)->spec.parts; (part) < (weight)->spec.parts + MAX_PARTS && (part)->name; \
         (part)++)
// NOLINTEND(bugprone-macro-parentheses)

Weights weights_open(Arena *arena, Backend *backend);

// The weight of that name, which is added if it is new. It has no memory yet.
Weight *weights_declare(Weights *weights, const WeightSpec *spec);

// With the packed copies that graphs have asked for.
double weights_bytes(const Weights *weights);

void weights_allocate(Weights *weights); // unless they have memory already

// A starting value depends only on the seed and the name.
void weights_initialise(Weights *weights, uint64_t seed);
void weights_initialise_optional(Weights *weights, uint64_t seed); // before loading the others

// With `adapting`, optional weights that the files lack keep their values.
bool weights_load(Weights *weights, const Safetensors *files, bool adapting, Error *error);
bool weights_save(const Weights *weights, const char *path, StoredType type, const json_t *metadata,
                  Error *error);

// Gives the back end the values and the packed copies that it lacks; with `all`, after changes by hand, all
// of them.
void weights_pack(Weights *weights, bool all);
void weights_fetch(const Weights *weights); // brings the host's values up to date
