// Commands that are declared and not yet built.
#include "cli/settings.h"

#define PENDING(name)                                                                                        \
    __attribute__((weak)) bool name(Command *c, Error *e) { return (void)c, FAIL(e, "not built yet"); }
PENDING(command_passkey)
PENDING(command_scrolls)
PENDING(command_export)

__attribute__((weak)) const char *find_model(const Command *c, const char *name, Error *e) {
    return (void)c, (void)e, name;
}
