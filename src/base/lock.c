// Locks a hidden file in the folder: NFS shares a lock among machines only on a file that is open for
// writing.
#include "base/lock.h"

#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    const char *path;
    int file;
} Lock;

static void release(void *resource) {
    const Lock *lock = resource;
    unlink(lock->path);
    close(lock->file);
}

// The last holder removes the file, perhaps just after we opened it.
static bool is_still_there(const Lock *lock) {
    struct stat opened, named;
    return !fstat(lock->file, &opened) && !stat(lock->path, &named) && opened.st_ino == named.st_ino;
}

static void remove_if_empty(void *folder) { rmdir(folder); }

static void remove_new_folders(Arena *arena, const char *folder) {
    const char *parent = dirname(arena_format(arena, "%s", folder));
    if (path_exists(folder) || strcmp(parent, folder) == 0) return;
    remove_new_folders(arena, parent);
    arena_defer(arena, remove_if_empty, arena_format(arena, "%s", folder));
}

static bool take(Arena *arena, const char *folder, int operation, Error *error) {
    remove_new_folders(arena, folder);
    Lock *lock = NEW(arena, Lock, 1);
    lock->path = path_join(arena, folder, ".phasor-lock");
    for (;; close(lock->file)) {
        if (!folder_create(folder, error)) return false;
        if ((lock->file = open(lock->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666)) < 0)
            return FAIL(error, "cannot write in %s: %s", folder, strerror(errno));
        if (flock(lock->file, operation) && errno == EWOULDBLOCK) { // some file systems have no locks
            close(lock->file);
            return FAIL(error, "another process is writing in %s; stop it, or choose another folder", folder);
        }
        if (is_still_there(lock)) break;
    }
    arena_defer(arena, release, lock);
    return true;
}

bool folder_lock(Arena *arena, const char *folder, Error *error) {
    return take(arena, folder, LOCK_EX | LOCK_NB, error);
}

bool folder_lock_in_turn(Arena *arena, const char *folder, Error *error) {
    return take(arena, folder, LOCK_EX, error);
}
