// Stands in for the CUDA back end in a build without it. The real one overrides this.
#include "kernels/backend.h"

__attribute__((weak)) Backend *cuda_open(UNUSED Arena *arena, UNUSED const BackendConfig *config,
                                         bool *absent, Error *error) {
    *absent = true;
    error_set(error, false,
              "this build has no CUDA back end; build again with nvcc on the PATH, or use --device cpu");
    return NULL;
}
