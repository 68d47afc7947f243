// Chooses a back end, and keeps the host's and a device's copies of the same bytes.
#include "kernels/backend.h"

#include "base/machine.h"

Backend *backend_open(Arena *arena, const BackendConfig *config, Error *error) {
    if (config->device == DEVICE_CPU) return cpu_open(arena, config, error);
    bool absent = false;
    Backend *gpu = cuda_open(arena, config, &absent, error);
    return absent && config->device == DEVICE_AUTO ? cpu_open(arena, config, error) : gpu;
}

bool backend_connect(Backend *backend, Error *error) {
    if (!ranks.mpi || backend->exchange) return true;
    if (!ranks_agree(2 * backend->kernels->operand + backend->discrete))
        return FAIL_USAGE(error,
                          "the ranks differ in their devices or precisions; give --device and --precision");
    return backend->connect(backend, error);
}

bool backend_check_memory(const Backend *backend, double bytes, const char *what, const char *remedy,
                          Error *error) {
    if (!backend->discrete) return memory_check(bytes, what, remedy, error);
    return bytes <= (double)backend->memory ||
           FAIL(error, "%s needs %.2f GB of memory, but the %s has %.2f GB to spare; %s", what, bytes / 1e9,
                backend->device, (double)backend->memory / 1e9, remedy);
}

Mirror mirror_new(Backend *backend, Arena *arena, int64_t bytes, bool staged) {
    char *device = DEVICE_NEW(backend, arena, char, bytes);
    if (!backend->discrete) return (Mirror){device, device, bytes};
    return (Mirror){staged ? backend->allocate(backend, arena, MEMORY_STAGING, bytes)
                           : NEW(arena, char, bytes),
                    device, bytes};
}

void mirror_upload(Backend *backend, Mirror m, bool early) {
    if (backend->discrete && m.bytes) backend->copy(backend, m.device, m.host, m.bytes, early);
}

void mirror_download(Backend *backend, Mirror m) {
    if (backend->discrete && m.bytes) backend->copy(backend, m.host, m.device, m.bytes, false);
}
