// Files and folders on POSIX.
#include "base/files.h"

#include "base/out_of_memory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

char *path_join(Arena *arena, const char *folder, const char *name) {
    return arena_format(arena, "%s%s%s", folder, path_has_ending(folder, "/") ? "" : "/", name);
}

bool path_exists(const char *path) { return path_is_standard_input(path) || access(path, F_OK) == 0; }

bool path_is_standard_input(const char *path) { return strcmp(path, STANDARD_INPUT) == 0; }

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_has_ending(const char *path, const char *ending) {
    size_t length = strlen(path), tail = strlen(ending);
    return length >= tail && strcasecmp(path + length - tail, ending) == 0;
}

static void unmap(void *mapping) {
    const Bytes *bytes = mapping;
    munmap((void *)bytes->data, bytes->size);
}

bool file_map_open(Bytes *bytes, Arena *arena, int file, const char *name, Error *error) {
    struct stat status;
    if (fstat(file, &status)) return FAIL(error, "cannot open %s: %s", name, strerror(errno));
    *bytes = (Bytes){(const uint8_t *)"", 0};
    if (status.st_size == 0) return true;
    void *data = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED) return FAIL(error, "cannot map %s: %s", name, strerror(errno));
    Bytes *mapping = NEW(arena, Bytes, 1);
    *bytes = *mapping = (Bytes){data, status.st_size};
    arena_defer(arena, unmap, mapping);
    return true;
}

// The size comes from the open file, since a run may put a new checkpoint under its name at any moment.
bool file_map(Bytes *bytes, Arena *arena, const char *path, Error *error) {
    struct stat status; // opening a pipe would wait for its writer
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return FAIL(error, "%s is not a regular file", path);
    int file = open(path, O_RDONLY);
    if (file < 0) return FAIL(error, "cannot open %s: %s", path, strerror(errno));
    bool mapped = file_map_open(bytes, arena, file, path, error);
    close(file);
    return mapped;
}

static const char *parent_of(Arena *arena, const char *path) {
    return dirname(arena_format(arena, "%s", path));
}

static const char *nearest_existing(Arena *arena, const char *path) {
    const char *parent = parent_of(arena, path);
    return path_exists(path) || strcmp(parent, path) == 0 ? path : nearest_existing(arena, parent);
}

bool path_is_same(const char *path, const char *other) {
    struct stat a, b;
    if (stat(path, &a) || stat(other, &b)) return strcmp(path, other) == 0;
    return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

const char *path_resolve(Arena *arena, const char *path) {
    char real[PATH_MAX];
    return realpath(path, real) ? arena_format(arena, "%s", real) : NULL;
}

bool path_is_within(const char *path, const char *folder) {
    SCOPED_ARENA(arena);
    const char *real = path_resolve(&arena, nearest_existing(&arena, path));
    if (!real) return false;
    for (const char *at = real;; at = parent_of(&arena, at)) {
        if (path_is_same(at, folder)) return true;
        if (strcmp(at, "/") == 0) return false;
    }
}

bool folder_is_writable(const char *path, Error *error) {
    SCOPED_ARENA(arena);
    if (!*path) return FAIL_USAGE(error, "the folder's name is empty; give --out one");
    const char *existing = nearest_existing(&arena, path);
    if (path_exists(existing) && !path_is_folder(existing))
        return FAIL(error, "%s is a file; give --out a folder", existing);
    return access(existing, W_OK | X_OK) == 0 ||
           FAIL(error, "cannot write in %s: %s; choose another --out", existing, strerror(errno));
}

bool folder_create(const char *path, Error *error) {
    if (path_is_folder(path)) return true;
    SCOPED_ARENA(arena);
    if (!folder_create(parent_of(&arena, path), error)) return false;
    int cause = mkdir(path, 0777) ? errno : 0;
    return !cause || path_is_folder(path) ||
           FAIL(error, "cannot create the folder %s: %s", path, strerror(cause));
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }
static int by_bytes(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

bool folder_list(Strings *paths, Arena *arena, const char *folder, Error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, by_bytes);
    if (count < 0 && errno == ENOMEM) out_of_memory();
    if (count < 0) return FAIL(error, "cannot list %s: %s", folder, strerror(errno));
    for (int i = 0; i < count; i++) {
        PUSH(arena, *paths, path_join(arena, folder, entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return true;
}

bool folder_walk(Strings *files, Arena *arena, const char *path, Error *error) {
    struct stat status = {0}; // a loop of links ends here too, with ELOOP
    if (!path_is_standard_input(path) && stat(path, &status))
        return FAIL(error, "cannot open %s: %s; %s", path, strerror(errno),
                    strcmp(path, "-") == 0 ? "standard input is " STANDARD_INPUT : "check the path");
    if (!S_ISDIR(status.st_mode)) {
        PUSH(arena, *files, path);
        return true;
    }
    Strings children = {0};
    if (!folder_list(&children, arena, path, error)) return false;
    for (int64_t i = 0; i < children.count; i++)
        if (!folder_walk(files, arena, children.items[i], error)) return false;
    return true;
}

bool file_write_failed(const char *path, Error *error) {
    return FAIL(error, "cannot write %s: %s%s", path, strerror(errno),
                errno == ENOSPC || errno == EDQUOT ? "; make room on that disk" : "");
}

bool file_remove(const char *path, Error *error) {
    return unlink(path) == 0 || errno == ENOENT || FAIL(error, "cannot remove %s: %s", path, strerror(errno));
}

// A stream keeps only that a write has failed, and errno is soon overwritten. This keeps the cause.
typedef struct {
    Output output;
    int file, cause;
} Sink;

static ssize_t sink_write(void *context, const char *bytes, size_t size) {
    Sink *sink = context;
    size_t done = 0;
    while (done < size && !sink->cause) {
        ssize_t written = write(sink->file, bytes + done, size - done);
        if (written < 0) sink->cause = errno;
        if (written > 0) done += written;
    }
    if (sink->cause) errno = sink->cause;
    return (ssize_t)done;
}

static int sink_seek(void *sink, off64_t *offset, int whence) {
    return (*offset = lseek(((Sink *)sink)->file, *offset, whence)) < 0 ? -1 : 0;
}

static int sink_close(void *sink) { return close(((Sink *)sink)->file); }

static void discard(void *resource) {
    Output *output = resource;
    if (output->stream) fclose(output->stream);
    if (output->partial) unlink(output->partial);
}

Output *output_open(Arena *arena, const char *path, Error *error) {
    Sink *sink = NEW(arena, Sink, 1);
    Output *output = &sink->output;
    *output = (Output){.path = path, .partial = arena_format(arena, "%s.partial", path)};
    if ((sink->file = open(output->partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) < 0) {
        file_write_failed(path, error);
        return NULL;
    }
    output->stream = fopencookie(sink, "w", (cookie_io_functions_t){NULL, sink_write, sink_seek, sink_close});
    if (!output->stream) out_of_memory();
    arena_defer(arena, discard, output);
    return output;
}

bool output_commit(Output *output, Error *error) {
    const Sink *sink = (const Sink *)output;
    fflush(output->stream);
    errno = sink->cause;
    if (sink->cause || fsync(sink->file) || rename(output->partial, output->path))
        return file_write_failed(output->path, error);
    fclose(output->stream);
    output->stream = NULL;
    output->partial = NULL;
    // The rename itself is durable once its folder is synced. Some file systems cannot do that.
    SCOPED_ARENA(arena);
    int folder = open(parent_of(&arena, output->path), O_RDONLY | O_DIRECTORY);
    if (folder < 0) return true;
    int cause = fsync(folder) ? errno : 0;
    close(folder);
    return !cause || cause == EINVAL || FAIL(error, "cannot sync %s: %s", output->path, strerror(cause));
}

bool file_write(const char *path, const void *data, int64_t size, Error *error) {
    SCOPED_ARENA(arena);
    Output *output = output_open(&arena, path, error);
    if (!output) return false;
    fwrite(data, 1, size, output->stream);
    return output_commit(output, error);
}
