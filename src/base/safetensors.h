// Reads and writes safetensors files.
#pragma once

#include "base/json.h"

enum { SAFETENSORS_MAX_RANK = 8, SAFETENSORS_MAX_HEADER = 100000000 };

typedef struct {
    int rank;
    int64_t size[SAFETENSORS_MAX_RANK];
} Shape;

int64_t shape_count(Shape shape);

typedef enum { STORED_F32, STORED_F16, STORED_BF16, STORED_I32, STORED_OTHER } StoredType;

typedef struct {
    const char *name;
    StoredType type;
    Shape shape;
    const void *data; // perhaps unaligned
    const char *path; // of the file that holds it
} StoredTensor;

// Start with {0}. Several files may be read into one, as a model's shards are.
typedef struct {
    LIST(StoredTensor) tensors;
    json_t *places;   // name to index
    json_t *metadata; // of the last file; strings, or NULL
} Safetensors;

// Maps the file until the arena is freed, and checks its whole layout.
bool safetensors_read(Safetensors *files, Arena *arena, const char *path, Error *error);

const StoredTensor *safetensors_find(const Safetensors *files, const char *name); // or NULL

// Copies a floating-point tensor of that shape. Any other fails, naming the file and the tensor.
bool safetensors_floats(float *out, const StoredTensor *tensor, Shape shape, Error *error);

// The file appears whole or not at all. Each `data` holds floats, which are rounded to its tensor's type.
// `metadata` may be NULL; "format": "pt" is added. The same arguments give the same bytes.
bool safetensors_write(const char *path, const StoredTensor *tensors, int64_t count, const json_t *metadata,
                       Error *error);
