// Measures the most that the back end can multiply.
#include "cli/ceiling.h"

#include "base/machine.h"
#include "base/random.h"

#include <math.h>

enum { PRODUCTS = 16, ROUNDS = 30 };

typedef struct {
    Matrix noise;
    Matmul *products; // by lane
} Load;

static void prepare(const Worker *w, void *context) {
    const Load *load = context;
    const Matmul *m = load->products + w->lane;
    w->kernels->add(w->team, m->a, (Matrix){0}, matrix_rows(load->noise, 0, m->a.rows), (Dropout){0});
    w->kernels->pack(w->team, m->b_packed, m->b);
}

static void multiply(const Worker *w, void *load) {
    for (int i = 0; i < PRODUCTS; i++) w->kernels->matmul(w->team, ((Load *)load)->products + w->lane);
}

// On a CPU, each thread has its own product, which stays in its cache. Zeros would flatter a GPU, which slows
// as it heats.
double measure_ceiling(Backend *backend) {
    SCOPED_ARENA(arena);
    const int lanes = backend->discrete ? 1 : backend->lanes;
    const int64_t side = backend->discrete ? 4096 : 384, rows = backend->discrete ? side : 96;
    const Type type = backend->kernels->operand;
    const Mirror noise = mirror_new(backend, &arena, 4 * side * side, false);
    Random random = random_named(0, "noise");
    for (int64_t i = 0; i < side * side; i++)
        ((float *)noise.host)[i] = (float)random_uniform(&random) - 0.5f;
    mirror_upload(backend, noise, false);
    Load load = {matrix_of((float *)noise.device, side, side), NEW(&arena, Matmul, lanes)};
    for (int lane = 0; lane < lanes; lane++) {
        Matrix both = {
            DEVICE_NEW(backend, &arena, float, 2 * rows * side), 2 * rows, side, side, type, false};
        Packed packed = {DEVICE_NEW(backend, &arena, char, backend->kernels->packed_bytes(load.noise, true)),
                         NULL, backend->int8};
        load.products[lane] = (Matmul){matrix_rows(both, 0, rows), matrix_rows(both, rows, rows), load.noise,
                                       .b_transposed = true, .b_packed = packed};
    }
    backend_run(backend, lanes, prepare, &load);
    double best = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double start = seconds_now();
        backend_run(backend, lanes, multiply, &load);
        backend_finish(backend);
        best = fmin(best, seconds_now() - start);
    }
    return 2 * (double)(rows * side * side * PRODUCTS * lanes) / best;
}
