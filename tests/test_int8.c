// Block-scaled int8 products.
#include "llm/llm.h"
#include "models.h"

enum { BLOCK = 128 };

static Backend *open_int8(Arena *arena, int threads) {
    Backend *backend = cpu_backend(arena, PRECISION_BF16, threads);
    return backend->kernels->has_int8 ? cpu_backend(arena, PRECISION_INT8, threads) : NULL;
}

// Bytes times a power of two for each block of each line, so that quantising loses nothing.
static float exact_value(int64_t line, int64_t k, uint64_t seed) {
    Random random = random_at(random_at(random_named(seed, "value"), line), k);
    return (float)(k % BLOCK ? random_below(&random, 255) - 127 : 127) / (float)(1 << (line + k / BLOCK) % 5);
}

static Matrix exact_matrix(Arena *arena, int64_t lines, int64_t depth, bool down, uint64_t seed) {
    Matrix m = matrix_of(NEW(arena, float, (lines * depth)), down ? depth : lines, down ? lines : depth);
    for (int64_t line = 0; line < lines; line++)
        for (int64_t k = 0; k < depth; k++)
            *(float *)matrix_at(m, down ? k : line, down ? line : k) = exact_value(line, k, seed);
    return m;
}

static void multiply(const Worker *w, void *matmul) {
    const Matmul *m = matmul;
    w->kernels->pack(w->team, m->b_packed, m->b);
    w->kernels->matmul(w->team, m);
}

static void test_products_of_whole_bytes_are_exact(UNUSED void **state) {
    static const int64_t SHAPES[][3] = {
        {1, 64, 128}, {7, 70, 1}, {50, 17, 130}, {101, 130, 259}, {20, 65, 1700}};
    SCOPED_ARENA(arena);
    Backend *backend = open_int8(&arena, 2);
    for (int i = 0; backend && i < 8 * COUNT(SHAPES); i++) {
        const int64_t rows = SHAPES[i / 8][0], cols = SHAPES[i / 8][1], depth = SHAPES[i / 8][2];
        Matmul m = {matrix_of(NEW(&arena, float, (rows * cols)), rows, cols), .a_transposed = i & 1,
                    .b_transposed = i & 2, .b_packed.int8 = true};
        m.a = exact_matrix(&arena, rows, depth, m.a_transposed, 1);
        m.b = exact_matrix(&arena, cols, depth, !m.b_transposed, 2);
        if (i & 4) {
            m.b_packed.transposed = NEW(&arena, char, backend->kernels->packed_bytes(m.b, true));
            m.b_packed.plain = NEW(&arena, char, backend->kernels->packed_bytes(m.b, false));
        }
        backend_run(backend, 1, multiply, &m);
        float *expected = NEW(&arena, float, (rows * cols));
        for (int64_t at = 0; at < rows * cols; at++) {
            double sum = 0;
            for (int64_t k = 0; k < depth; k++)
                sum += (double)exact_value(at / cols, k, 1) * exact_value(at % cols, k, 2);
            expected[at] = (float)sum;
        }
        assert_close(m.out.data, expected, rows * cols, 1e-6, "a product");
        *(float *)m.a.data = NAN;
        backend_run(backend, 1, multiply, &m);
        assert_true(isnan(*(float *)m.out.data));
    }
    arena_free(&arena);
    if (!backend) skip();
}

static Session train_once(Arena *arena, Backend *backend) {
    Error error;
    LlmConfig config = {.stack = {96, 2, 2}, .vocab_size = 200, .length = 70};
    llm_choose_family(&config, false);
    Llm *llm = llm_new(arena, backend, &config, NULL, &error);
    assert_ok(llm);
    weights_initialise(&llm->model.weights, 1);
    Session s;
    assert_ok(model_start(&s, &llm->model, arena, (Capacity){1, 70, .training = true}, &error));
    batch_add_sequence(s.batch, (Sequence){70, .causal = true});
    for (int32_t row = 0; row < 70; row++) {
        s.batch->token[row] = row * 7 % 200;
        batch_add_target(s.batch, row, row * 11 % 200);
    }
    graph_run(s.graph, s.batch);
    return s;
}

static void test_gradients_stay_near_those_of_fp32(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Backend *backend = open_int8(&arena, 1);
    if (!backend) {
        arena_free(&arena);
        skip();
    }
    Session got = train_once(&arena, backend),
            exact = train_once(&arena, cpu_backend(&arena, PRECISION_FP32, 1)),
            rounded = train_once(&arena, cpu_backend(&arena, PRECISION_BF16, 1));
    const int64_t count = exact.graph->weights->capacity;
    const double off = relative_error(got.graph->gradients, exact.graph->gradients, count);
    assert_true(off < 0.05);
    assert_true(off > 1.5 * relative_error(rounded.graph->gradients, exact.graph->gradients,
                                           count)); // so int8 was used
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_products_of_whole_bytes_are_exact),
        cmocka_unit_test(test_gradients_stay_near_those_of_fp32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
