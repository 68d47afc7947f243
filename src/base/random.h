// Counter-based random numbers: a draw depends only on its key, so no generator state is saved or shared.
//
//     Random random = random_at(random_named(seed, "samples"), step);
#pragma once

#include "base/common.h"

typedef struct {
    uint64_t state;
} Random;

uint64_t hash_bytes(uint64_t seed, const void *bytes, int64_t size);

Random random_named(uint64_t seed, const char *name);
Random random_at(Random parent, uint64_t index); // an independent stream

uint64_t random_bits(Random *random);
int64_t random_below(Random *random, int64_t limit);
double random_uniform(Random *random); // [0, 1)
double random_normal(Random *random);

// Item `index` of a permutation of 0..count-1, in constant memory.
int64_t random_permuted(Random key, int64_t index, int64_t count);
