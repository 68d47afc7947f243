// Sequential input on zlib, which passes plain files through and checks gzip's length and CRC.
#include "base/input.h"

#include "base/files.h"
#include "base/out_of_memory.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

struct Input {
    gzFile file;
    const char *path;
};

bool input_is_pipe(const char *path) {
    struct stat status;
    return path_is_standard_input(path) ||
           (stat(path, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISCHR(status.st_mode)));
}

static void release(void *file) { gzclose(file); }

Input *input_open(Arena *arena, const char *path, Error *error) {
    Input *input = NEW(arena, Input, 1);
    *input =
        (Input){path_is_standard_input(path) ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path, "rb"), path};
    if (!input->file) {
        error_set(error, false, "cannot open %s: %s; check the path", path, strerror(errno));
        return NULL;
    }
    arena_defer(arena, release, input->file);
    gzbuffer(input->file, 1 << 17);
    return input;
}

int64_t input_read(Input *input, void *buffer, int64_t size, Error *error) {
    int64_t count = (int64_t)gzfread(buffer, 1, size, input->file);
    int status;
    gzerror(input->file, &status);
    if (status == Z_OK || (status == Z_BUF_ERROR && count == size)) return count;
    if (status == Z_MEM_ERROR) out_of_memory();
    if (status == Z_ERRNO)
        error_set(error, false, "cannot read %s: %s%s", input->path, strerror(errno),
                  errno == EISDIR ? "; name a file in it" : "");
    else
        error_set(error, false, "%s: the gzip data is %s; copy or download the file again", input->path,
                  status == Z_BUF_ERROR ? "truncated" : "damaged");
    return -1;
}
