// Checks what the SentencePiece library trusts in a model: the offsets in its normalisation rules, and the
// length of its pieces, over which it recurses.
#include "tokenizer/spm.h"

#include "base/files.h"

#include <string.h>

enum { PIECES = 1, NORMALIZER_SPEC = 3, PIECE_NAME = 1, PRECOMPILED_CHARSMAP = 2 }; // numbers of fields

// The rules are a byte count, a darts-clone trie of that size in blocks of 256 units, and the replacements.
static bool rules_are_sound(Bytes rules) {
    uint32_t size, unit, leaf;
    if (rules.size < 4) return rules.size == 0;
    memcpy(&size, rules.data, 4);
    if (size == 0 || size % 1024 || size >= rules.size - 4) return false;
    const uint8_t *units = rules.data + 4;
    for (int64_t i = 0; i < size / 4; i++) {
        memcpy(&unit, units + 4 * i, 4);
        if (i > 0 && unit >> 31) continue; // a leaf, which only its parent reads
        int64_t children = i ^ (unit >> 10 << (unit & 512 ? 8 : 0));
        if (children >= size / 4) return false;
        memcpy(&leaf, units + 4 * children, 4);
        if (unit & 256 && (leaf & INT32_MAX) >= rules.size - 4 - size) return false;
    }
    return true;
}

static uint64_t take_varint(Bytes *rest) {
    uint64_t value = 0;
    for (int shift = 0; rest->size > 0 && shift < 64; shift += 7) {
        uint8_t byte = *rest->data;
        *rest = (Bytes){rest->data + 1, rest->size - 1};
        value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) break;
    }
    return value;
}

// Whether a protocol buffer is whole, and each of its fields of that number is sound.
static bool fields_are_sound(Bytes rest, uint32_t number, bool (*is_sound)(Bytes)) {
    enum { VARINT, EIGHT_BYTES, COUNTED, FOUR_BYTES = 5 };
    while (rest.size > 0) {
        uint32_t tag = (uint32_t)take_varint(&rest), type = tag & 7;
        uint64_t size = type == COUNTED       ? take_varint(&rest)
                        : type == EIGHT_BYTES ? 8
                        : type == FOUR_BYTES  ? 4
                                              : 0;
        if (type == VARINT) take_varint(&rest);
        if (size > (uint64_t)rest.size) return false;
        if (type == COUNTED && tag >> 3 == number && !is_sound((Bytes){rest.data, (int64_t)size}))
            return false;
        rest = (Bytes){rest.data + size, rest.size - (int64_t)size};
    }
    return true;
}

static bool normaliser_is_sound(Bytes spec) {
    return fields_are_sound(spec, PRECOMPILED_CHARSMAP, rules_are_sound);
}

static bool name_is_sound(Bytes name) { return name.size <= SPM_MAX_PIECE_BYTES; }
static bool piece_is_sound(Bytes piece) { return fields_are_sound(piece, PIECE_NAME, name_is_sound); }

bool spm_is_sound(const void *file, int64_t size) {
    return fields_are_sound((Bytes){file, size}, PIECES, piece_is_sound) &&
           fields_are_sound((Bytes){file, size}, NORMALIZER_SPEC, normaliser_is_sound);
}
