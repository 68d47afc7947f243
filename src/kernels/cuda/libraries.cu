// Loads NVIDIA's libraries, in the major versions whose headers the program was built with.
#include "kernels/cuda/gpu.cuh"

#include <dlfcn.h>

#define QUOTE(text) #text
#define VERSIONED(name, version) name ".so." QUOTE(version)

Blas blas;

bool load_blas(Error *error) {
    void *library = dlopen(VERSIONED("libcublasLt", CUBLAS_VER_MAJOR), RTLD_NOW);
    bool found = library;
#define FIND(name) found = found && (blas.name = (decltype(blas.name))dlsym(library, #name));
    BLAS_FUNCTIONS(FIND)
    return found ||
           FAIL(error, "%s; add the CUDA toolkit's lib64 to LD_LIBRARY_PATH, or use --device cpu", dlerror());
}
