// Refuses what a later Phasor has stored.
#include "base/format.h"

bool format_is_readable(const json_t *object, int version, const char *path, Error *error) {
    json_int_t found = json_integer_value(json_member(object, FORMAT_VERSION_KEY));
    return found <= version ||
           FAIL(error, "%s has format version %lld, and this Phasor reads version %d; update Phasor", path,
                found, version);
}
