// Building a graph lists the terms of its fixed maps, before anything else knows how large the model is.
#pragma once

#include "base/machine.h"

enum { MAX_TABLE_ENTRIES = 1 << 28 };

// For sizes from outside, before any graph is built. `entries` is an estimate.
static inline bool tables_check(double entries, const char *remedy, Error *error) {
    if (entries > MAX_TABLE_ENTRIES)
        return FAIL(error, "this model's index tables would have %.3g entries, over the limit of %d; %s",
                    entries, MAX_TABLE_ENTRIES, remedy);
    return memory_check(32 * entries, "building this model", remedy, error);
}
