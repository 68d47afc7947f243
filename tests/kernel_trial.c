// A trial's memory, and how it gets to a back end and back.
#include "kernel_trial.h"

enum { GUARD = 40, GUARD_BITS = 0x7fc1 }; // elements around a matrix; a NaN in both types

Backends backends;

Trial trial_new(const char *name, int64_t number, Type operand, bool large) {
    Trial t = {.random = random_at(random_named(operand + 2 * large, name), number),
               .number = number,
               .operand = operand,
               .large = large,
               .tolerance = TOLERANCE,
               .least_size = 1};
    t.aligned = below(&t, 5) < (large ? 4 : 2);
    return t;
}

int64_t any_rows(Trial *t) { return t->large ? PICK(t, 515, 1024, 2050) : PICK(t, 0, 1, 2, 7, 19, 37); }

int64_t any_cols(Trial *t) {
    if (t->large) return t->aligned ? PICK(t, 128, 384, 768, 1032) : PICK(t, 257, 1001);
    return t->aligned ? PICK(t, 8, 16, 24, 64, 128, 264) : PICK(t, 1, 3, 8, 16, 17, 47, 64, 131);
}

void *trial_block(Trial *t, int64_t bytes) {
    Mirror block = {.host = arena_alloc(&t->arena, bytes, 1), .bytes = max64(bytes, 1)};
    PUSH(&t->arena, t->blocks, block);
    return block.host;
}

Matrix new_matrix(Trial *t, int64_t rows, int64_t cols, Type type, int flags) {
    int64_t stride = flags & DENSE ? cols
                     : t->aligned  ? round_up(cols, 8) + PICK(t, 0, 0, 24)
                                   : cols + PICK(t, 0, 1, 22);
    int64_t start = GUARD + (t->aligned ? 0 : below(t, 3));
    Matrix all = {.rows = 1, .cols = start + rows * stride + GUARD, .type = type};
    uint16_t *halves = all.data = trial_block(t, bytes_of(all));
    UP_TO (i, bytes_of(all) / 2) halves[i] = GUARD_BITS;
    Matrix view = {matrix_at(all, 0, start), rows, cols, stride, type, false};
    if (!(flags & BLANK))
        UP_TO (r, rows)
            UP_TO (c, cols) reference_set(view, r, c, random_normal(&t->random));
    PUSH(&t->arena, t->buffers,
         (Guarded){.all = all,
                   .view = view,
                   .written = flags & WRITTEN,
                   .tolerance = t->tolerance,
                   .least_size = t->least_size});
    return view;
}

Matrix input(Trial *t, int64_t rows, int64_t cols, Type type) { return new_matrix(t, rows, cols, type, 0); }

Matrix output(Trial *t, int64_t rows, int64_t cols, Type type) {
    return new_matrix(t, rows, cols, type, WRITTEN | BLANK);
}

Matrix sum_with(Trial *t, int64_t rows, int64_t cols, Type type, int flags) {
    bool accumulate = coin(t);
    Matrix m = new_matrix(t, rows, cols, type, flags | WRITTEN | (accumulate ? 0 : BLANK));
    m.accumulate = accumulate;
    return m;
}

Matrix sum(Trial *t, int64_t rows, int64_t cols, Type type) { return sum_with(t, rows, cols, type, 0); }

Matrix gradient_of(Trial *t, Matrix m, Type type) {
    return m.data ? maybe(t, sum(t, m.rows, m.cols, type)) : m;
}

void rescale(Matrix m, double scale, double shift) {
    UP_TO (r, m.rows)
        UP_TO (c, m.cols) reference_set(m, r, c, scale * reference_get(m, r, c) + shift);
}

Index any_index(Trial *t, int64_t count, int64_t limit, int64_t origin) {
    int32_t *at = ARRAY(t, int32_t, count);
    UP_TO (i, count) at[i] = (int32_t)(origin + below(t, limit));
    return (Index){at, origin};
}

static void *packed_copy(Trial *t, Matrix weight, bool transposed) {
    int64_t bytes = 0;
    UP_TO (i, backends.count)
        if (backends.items[i]->kernels->operand == t->operand)
            bytes = max64(bytes, backends.items[i]->kernels->packed_bytes(weight, transposed));
    return bytes ? trial_block(t, bytes) : NULL;
}

Packed new_packed(Trial *t, Matrix weight) {
    return (Packed){packed_copy(t, weight, true), packed_copy(t, weight, false), false};
}

// Each block is an allocation of its own, so that sanitizers know its bounds. Any word of the arguments that
// points into a block is moved with it.
static void upload(Backend *backend, Arena *arena, Trial *t) {
    UP_TO (i, t->blocks.count) {
        Mirror *block = t->blocks.items + i;
        block->device = backend->allocate(backend, arena, MEMORY_DEVICE, block->bytes);
        mirror_upload(backend, *block, false);
        for (char *word = (char *)t->m; word < (char *)(t + 1); word += sizeof(char *)) {
            char *pointer;
            memcpy(&pointer, word, sizeof pointer);
            if ((uintptr_t)pointer - (uintptr_t)block->host >= (uint64_t)block->bytes) continue;
            pointer = on_device(*block, pointer);
            memcpy(word, &pointer, sizeof pointer);
        }
    }
}

typedef struct {
    TrialCall *call;
    Trial *trials;
} Job;

static void work(const Worker *worker, void *context) {
    const Job *job = context;
    job->call(worker, job->trials + worker->lane);
}

void trial_run(Backend *backend, TrialCall *call, Trial *trials, int lanes) {
    SCOPED_ARENA(arena);
    Trial *moved = memcpy(NEW(&arena, Trial, lanes), trials, lanes * sizeof(Trial));
    UP_TO (lane, backend->discrete ? lanes : 0) upload(backend, &arena, moved + lane);
    backend_run(backend, lanes, work, &(Job){call, moved});
    UP_TO (lane, backend->discrete ? lanes : 0)
        UP_TO (i, trials[lane].blocks.count) mirror_download(backend, trials[lane].blocks.items[i]);
    backend_finish(backend);
    UP_TO (lane, lanes)
        if (trials[lane].collect) trials[lane].collect(trials + lane);
}
