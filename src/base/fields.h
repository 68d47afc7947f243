// Reads typed, bounded members out of a JSON object, such as a model's config.json.
#pragma once

#include "base/json.h"

// With the type that each one fills.
typedef enum {
    FIELD_FLAG,    // bool
    FIELD_INTEGER, // int64_t
    FIELD_REAL,    // double
    FIELD_TEXT,    // const char *, which lives as long as the object
    FIELD_CHOICE,  // an enum
} FieldKind;

typedef struct {
    const char *key;
    FieldKind kind;
    void *value; // left alone if the member is absent or null
    double low, high;
    const char *choices; // "a|b|c"
    bool required;
} Field;

bool fields_read(const json_t *object, const Field *fields, int64_t count, Error *error);
void fields_write(json_t *object, const Field *fields, int64_t count);

// Fails on a member that is not among "a|b|c", for files that people type.
bool fields_known(const json_t *object, const char *known, Error *error);

int choice_index(const char *choices, const char *word); // or -1
const char *choice_name(Arena *arena, const char *choices, int64_t index);
