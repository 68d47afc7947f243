// Appends to a file, and holds on to what could not be written.
#include "train/log_file.h"

#include "base/files.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static void close_log(void *log) { close(((LogFile *)log)->file); }

LogFile *log_open(Arena *arena, const char *path, int64_t keep_bytes, Error *error) {
    LogFile *log = NEW(arena, LogFile, 1);
    *log = (LogFile){arena, path, .file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)};
    if (log->file >= 0) {
        arena_defer(arena, close_log, log);
        log->size = min64(keep_bytes, lseek(log->file, 0, SEEK_END));
        if (ftruncate(log->file, log->size) == 0) return log;
    }
    file_write_failed(path, error);
    return NULL;
}

static bool write_out(LogFile *log) {
    while (log->unwritten.count) {
        ssize_t written = write(log->file, log->unwritten.items, log->unwritten.count);
        if (written <= 0) return false;
        log->unwritten.count -= written;
        memmove(log->unwritten.items, log->unwritten.items + written, log->unwritten.count);
    }
    return true;
}

void log_append(LogFile *log, const void *bytes, int64_t size) {
    memcpy(RESERVE(log->arena, log->unwritten, size) + log->unwritten.count, bytes, size);
    log->unwritten.count += size;
    log->size += size;
    write_out(log);
}

bool log_sync(LogFile *log, Error *error) {
    return (write_out(log) && fsync(log->file) == 0) || file_write_failed(log->path, error);
}
