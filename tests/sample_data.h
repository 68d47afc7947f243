// The tiny models and images that the tests of the commands train on.
#pragma once

#include "image_files.h"

#define TINY "--dim 16 --layers 2 --heads 2 --batch-size 4 --threads 1 "
#define TEXT "--data text.txt --tokenizer bytes --seq-len 16 "
#define ADDITION "--task addition --max-digits 2 "
#define IMAGES "--model vit --data images --patch 2 "

// Each class has its own brightness.
static inline void write_images(Arena *arena, const char *folder, int classes) {
    for (int i = 0; i < 10 * classes; i++)
        scratch_png(arena, folder, arena_format(arena, "%c/%d.png", 'a' + i % classes, i), 8, 4,
                    80 * (i % classes) + i);
}

static inline const char *text_at(const json_t *object, const char *key) {
    require(json_is_string(json_member(object, key)), "no text at \"%s\"", key);
    return json_string_value(json_member(object, key));
}

static inline void copy_start(Arena *arena, const char *folder, const char *name, const char *from,
                              int64_t size) {
    Error error;
    Bytes bytes;
    assert_ok(file_map(&bytes, arena, from, &error));
    scratch_file(arena, folder, name, bytes.data, min64(size, bytes.size));
}
