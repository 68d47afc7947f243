// Copies and removes whole folders, for tests that start again and again from one state.
#pragma once

#include "support.h"

#include <ftw.h>
#include <libgen.h>

static inline int remove_found(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                               UNUSED struct FTW *walk) {
    return remove(path);
}

static inline void remove_folder(const char *folder) { // if it is there
    if (path_exists(folder)) assert_int_equal(nftw(folder, remove_found, 16, FTW_DEPTH | FTW_PHYS), 0);
}

// Leaves out hidden files, and does not wait for the disk.
static inline void copy_folder(const char *from, const char *to) {
    SCOPED_ARENA(scratch);
    Error error;
    Strings files = {0};
    assert_ok(folder_walk(&files, &scratch, from, &error));
    for (int64_t i = 0; i < files.count; i++) {
        const char *path = arena_format(&scratch, "%s%s", to, files.items[i] + strlen(from));
        Bytes bytes;
        assert_ok(file_map(&bytes, &scratch, files.items[i], &error) &&
                  folder_create(dirname(arena_format(&scratch, "%s", path)), &error));
        FILE *copy = fopen(path, "wb");
        require(copy && fwrite(bytes.data, 1, bytes.size, copy) == (size_t)bytes.size && !fclose(copy),
                "cannot write %s", path);
    }
}
