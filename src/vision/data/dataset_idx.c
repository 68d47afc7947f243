// IDX: two zero bytes, the type, the rank, a big-endian size for each axis, then the items.
#include "vision/data/dataset_idx.h"

#include "base/input.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { IDX_BYTES = 0x08, CHUNK = 1 << 19, MOST_INFLATION = 1032 }; // that the deflate format can reach

static void close_stream(void *stream) { fclose(stream); }

// Copies up to `limit` bytes to a file without a name, which goes when it is unmapped.
static bool spill(Bytes *bytes, Arena *arena, Input *input, int64_t limit, Error *error) {
    SCOPED_ARENA(scratch);
    const char *chosen = getenv("TMPDIR"),
               *folder = chosen && *chosen ? chosen : "/var/tmp"; // /tmp is often memory
    char *name = path_join(&scratch, folder, "phasor-XXXXXX"), *chunk = NEW(&scratch, char, CHUNK);
    int file = mkstemp(name);
    FILE *stream = file < 0 || unlink(name) ? NULL : fdopen(file, "wb");
    if (stream) arena_defer(&scratch, close_stream, stream);
    for (int64_t count = 1; stream && !ferror(stream) && count > 0; limit -= count) {
        count = input_read(input, chunk, min64(limit, CHUNK), error);
        if (count < 0) return false;
        fwrite(chunk, 1, count, stream);
    }
    if (!stream || fflush(stream) || ferror(stream))
        return FAIL(error, "cannot inflate the data in %s: %s; set TMPDIR, or gunzip the files", folder,
                    strerror(errno));
    return file_map_open(bytes, arena, file, name, error);
}

static bool read_header(Array *array, Input *input, const char *path, Error *error) {
    uint8_t magic[4] = {0};
    uint32_t sizes[ARRAY_MAX_RANK];
    if (input_read(input, magic, 4, error) < 0) return false;
    *array = (Array){.kind = 'u', .item_size = 1, .rank = magic[3]};
    if (magic[0] || magic[1] || magic[2] != IDX_BYTES || array->rank < 1 || array->rank > ARRAY_MAX_RANK ||
        input_read(input, sizes, 4 * array->rank, error) != 4 * array->rank)
        return FAIL(error, "%s is not an IDX file of unsigned bytes; download it again", path);
    for (int64_t i = 0; i < array->rank; i++) array->sizes[i] = ntohl(sizes[i]);
    return array_arrange(array, false, error) || FAIL_AT(error, "%s", path);
}

bool idx_open(Array *array, Arena *arena, const char *path, int64_t memory, Error *error) {
    SCOPED_ARENA(scratch);
    Bytes bytes;
    Input *input = file_map(&bytes, arena, path, error) ? input_open(&scratch, path, error) : NULL;
    if (!input || !read_header(array, input, path, error)) return false;
    int64_t limit = array->count + 1; // asking for one more reaches gzip's checksum
    if (bytes.data[0] == 0 ||
        array->count > MOST_INFLATION * bytes.size) { // not gzipped, or too short anyway
        bytes.size -= 4 + 4 * array->rank;
        bytes.data += 4 + 4 * array->rank;
    } else if (array->count > memory) {
        if (!spill(&bytes, arena, input, limit, error)) return false;
    } else {
        uint8_t *data = NEW(arena, uint8_t, limit);
        bytes = (Bytes){data, input_read(input, data, limit, error)};
        if (bytes.size < 0) return false;
    }
    array->data = bytes.data;
    return bytes.size == array->count || FAIL(error, "%s is %s than its header says; download it again", path,
                                              bytes.size < array->count ? "shorter" : "longer");
}
