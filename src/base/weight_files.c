// Reads the index of a model's shards.
#include "base/weight_files.h"

#include "base/files.h"

#include <string.h>

enum { MAX_WEIGHT_FILES = 10000 }; // each stays mapped

bool weight_files(Strings *names, Arena *arena, const char *folder, Error *error) {
    const char *path = path_join(arena, folder, WEIGHTS_INDEX), *tensor;
    if (path_exists(path_join(arena, folder, WEIGHTS_FILE)) || !path_exists(path)) {
        PUSH(arena, *names, WEIGHTS_FILE);
        return true;
    }
    const json_t *index = json_read_object(arena, path, error);
    if (!index) return false;
    json_t *map = json_member(index, "weight_map"), *seen = json_keep(arena, json_object()), *file;
    json_object_foreach (map, tensor, file) {
        const char *name = json_string_value(file);
        if (!name || strchr(name, '/') || !path_has_ending(name, ".safetensors"))
            return FAIL(error, "%s: tensor %s must be in a .safetensors file in the same folder", path,
                        tensor);
        if (!json_object_get(seen, name)) PUSH(arena, *names, name);
        json_object_set(seen, name, file);
        if (json_object_size(seen) > MAX_WEIGHT_FILES)
            return FAIL(error, "%s is over the limit of %d files; save the model in larger shards", path,
                        MAX_WEIGHT_FILES);
    }
    return json_object_size(map) || FAIL(error, "%s has no weight_map; copy or download it again", path);
}
