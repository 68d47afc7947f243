// Scratch files for tests.
#include "support.h"

#include <ftw.h>
#include <libgen.h>

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_tree(void *path) { nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS); }

const char *scratch_folder(Arena *arena) {
    char *path = path_join(arena, P_tmpdir, "phasor-test-XXXXXX");
    assert_non_null(mkdtemp(path));
    arena_defer(arena, remove_tree, path);
    return path;
}

const char *scratch_file(Arena *arena, const char *folder, const char *name, const void *data, int64_t size) {
    Error error;
    assert_ok(folder_create(dirname(path_join(arena, folder, name)), &error));
    const char *path = path_join(arena, folder, name);
    assert_ok(file_write(path, data, size, &error));
    return path;
}

const char *scratch_text(Arena *arena, const char *folder, const char *name, const char *text) {
    return scratch_file(arena, folder, name, text, (int64_t)strlen(text));
}
