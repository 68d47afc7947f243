// SplitMix64 streams, and a Feistel permutation on the same mixer.
#include "base/random.h"

#include <math.h>
#include <string.h>

static const uint64_t GOLDEN = 0x9e3779b97f4a7c15;

static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, int64_t size) {
    uint64_t hash = mix(seed + GOLDEN * (size + 1));
    for (int64_t i = 0; i < size; i += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + i, min64(8, size - i));
        hash = mix(hash ^ word) + GOLDEN;
    }
    return hash;
}

Random random_named(uint64_t seed, const char *name) {
    return (Random){hash_bytes(seed, name, strlen(name))};
}

Random random_at(Random parent, uint64_t index) { return (Random){mix(parent.state ^ mix(index + GOLDEN))}; }

uint64_t random_bits(Random *random) { return mix(random->state += GOLDEN); }

int64_t random_below(Random *random, int64_t limit) { return (int64_t)(random_bits(random) % limit); }

double random_uniform(Random *random) { return (double)(random_bits(random) >> 11) * 0x1p-53; }

double random_normal(Random *random) {
    uint64_t bits = random_bits(random);
    float radius = sqrtf(-2 * logf((float)((bits >> 32) + 1) * 0x1p-32f));
    return radius * cosf((float)(uint32_t)bits * (float)(2 * M_PI * 0x1p-32));
}

int64_t random_permuted(Random key, int64_t index, int64_t count) {
    int half = 1;
    while ((int64_t)1 << 2 * half < count) half++;
    uint64_t mask = ((uint64_t)1 << half) - 1, x = index;
    do { // permutes 0..4^half-1; walking the cycle brings it back into range
        uint64_t left = x >> half, right = x & mask;
        for (uint64_t round = 0; round < 6; round++) {
            uint64_t next = left ^ (random_at(key, right * 8 + round).state & mask);
            left = right;
            right = next;
        }
        x = left << half | right;
    } while (x >= (uint64_t)count);
    return (int64_t)x;
}
