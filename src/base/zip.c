// Zip archives on libarchive, which checks each file's length and CRC.
#include "base/zip.h"

#include "base/files.h"

#include <archive.h>
#include <archive_entry.h>
#include <libgen.h>
#include <locale.h>
#include <string.h>

struct Zipped {
    struct archive *archive;
    const char *zip;
};

static const char *zip_of(Arena *arena, const char *path) { return dirname(arena_format(arena, "%s", path)); }

bool path_is_zipped(const char *path) {
    SCOPED_ARENA(scratch);
    const char *zip = zip_of(&scratch, path);
    return path_has_ending(zip, ".zip") && !path_is_folder(zip);
}

static void release(void *archive) { archive_read_free(archive); }

static bool damaged(const Zipped *z, Error *error) {
    const char *cause = archive_error_string(z->archive);
    return FAIL(error, "cannot read %s (%s); copy or download it again", z->zip, cause ? cause : "damaged");
}

static bool find_entry(Zipped *z, const char *name, Error *error) {
    archive_read_support_format_zip_seekable(z->archive);
    if (archive_read_open_filename(z->archive, z->zip, 1 << 17)) return damaged(z, error);
    for (struct archive_entry *entry = NULL;;) {
        int status = archive_read_next_header(z->archive, &entry);
        if (status == ARCHIVE_EOF)
            return FAIL(error, "%s has no %s in it; unpack it, and name the file to use", z->zip, name);
        if (status < ARCHIVE_WARN) return damaged(z, error);
        const char *path = archive_entry_pathname(entry), *slash = path ? strrchr(path, '/') : NULL;
        if (path && strcmp(slash ? slash + 1 : path, name) == 0) return true;
    }
}

Zipped *zipped_open(Arena *arena, const char *path, Error *error) {
    Zipped *z = NEW(arena, Zipped, 1);
    *z = (Zipped){archive_read_new(), .zip = zip_of(arena, path)};
    arena_defer(arena, release, z->archive);
    // libarchive gives names in the locale's encoding, and drops those that it cannot spell.
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL), before = uselocale(utf8);
    bool found = find_entry(z, strrchr(path, '/') + 1, error);
    uselocale(before);
    if (utf8) freelocale(utf8);
    return found ? z : NULL;
}

int64_t zipped_read(Zipped *z, void *buffer, int64_t size, Error *error) {
    int64_t done = 0;
    for (int64_t count = 1; count && done < size; done += count)
        if ((count = archive_read_data(z->archive, (char *)buffer + done, size - done)) < 0)
            return damaged(z, error), -1;
    return done;
}
