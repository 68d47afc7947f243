// Holds every back end to the reference kernels. Each case runs twice on each back end and team size.
#include "kernel_cases.h"
#include "support.h"

static Arena lasting;

typedef struct {
    void (*call)(const Worker *, Trial *);
    Trial *trials; // one a lane
} Job;

static void work(const Worker *worker, void *context) {
    const Job *job = context;
    job->call(worker, job->trials + worker->lane);
}

static Trial new_trial(const char *name, int64_t number, Type operand) {
    return (Trial){.random = random_at(random_named(operand, name), number),
                   .number = number,
                   .operand = operand,
                   .tolerance = TOLERANCE};
}

static void *copy_of(Trial *t, Matrix all) {
    return memcpy(arena_alloc(&t->arena, bytes_of(all), 1), all.data, bytes_of(all));
}

static void restore(const Trial *t) {
    for (EACH (i, t->buffers.count)) {
        const Guarded *b = t->buffers.items + i;
        memcpy(b->all.data, b->initial, bytes_of(b->all));
    }
}

static void run_reference(const Case *c, Trial *t) {
    Kernels reference = reference_kernels(t->operand);
    for (EACH (i, t->buffers.count)) t->buffers.items[i].initial = copy_of(t, t->buffers.items[i].all);
    c->call(&(Worker){.kernels = &reference, .leader = true}, t);
    for (EACH (i, t->buffers.count)) t->buffers.items[i].expected = copy_of(t, t->buffers.items[i].all);
    restore(t);
}

// Outputs must be close to the reference's. Inputs and guards must keep their bits.
static void check(const Trial *t, const Backend *backend) {
    for (EACH (which, t->buffers.count)) {
        const Guarded *b = t->buffers.items + which;
        if (memcmp(b->all.data, b->expected, bytes_of(b->all)) == 0) continue;
        Matrix expected = b->all;
        expected.data = b->expected;
        double size = 1;
        for (EACH (i, expected.cols)) size = fmax(size, fabs(reference_get(expected, 0, i)));
        int64_t origin = ((char *)b->view.data - (char *)b->all.data) / type_size(expected.type);
        for (EACH (i, expected.cols)) {
            if (memcmp(matrix_at(b->all, 0, i), matrix_at(expected, 0, i), type_size(expected.type)) == 0)
                continue;
            int64_t row = (i - origin) / max64(b->view.stride, 1), col = i - origin - row * b->view.stride;
            double got = reference_get(b->all, 0, i), want = reference_get(expected, 0, i);
            bool inside = b->written && i >= origin && row < b->view.rows && col < b->view.cols;
            double allowed = b->tolerance * size + (expected.type == BF16 ? fabs(want) / 128 : 0);
            require(inside && (isinf(allowed) ? isfinite(got) : fabs(got - want) <= allowed),
                    "trial %d, %s, %d threads: matrix %d [%d, %d] is %.9g, not %.9g", (int)t->number,
                    backend->kernels->name, backend->threads, (int)which, (int)row, (int)col, got, want);
        }
    }
}

static void run_twice(const Case *c, Trial *t, Backend *backend) {
    for (EACH (pass, 2)) {
        restore(t);
        backend_run(backend, 1, work, &(Job){c->call, t});
        if (pass == 0) check(t, backend);
        for (EACH (i, t->buffers.count)) {
            Guarded *b = t->buffers.items + i;
            if (!b->first) b->first = copy_of(t, b->all);
            if (pass == 0)
                memcpy(b->first, b->all.data, bytes_of(b->all));
            else
                assert_memory_equal(b->first, b->all.data, bytes_of(b->all));
        }
    }
}

// Back ends are the outer loop, because OpenMP is slow to change its number of threads.
static void test_case(void **state) {
    const Case *c = *state;
    SCOPED_ARENA(arena);
    Trial *trials = NEW(&arena, Trial, 2 * c->trials);
    for (EACH (i, 2 * c->trials)) {
        trials[i] = new_trial(c->name, i / 2, i % 2 ? BF16 : F32);
        c->draw(trials + i);
        run_reference(c, trials + i);
    }
    for (EACH (b, backends.count))
        for (EACH (i, 2 * c->trials))
            if (backends.items[b]->kernels->operand == trials[i].operand)
                run_twice(c, trials + i, backends.items[b]);
    for (EACH (i, 2 * c->trials)) arena_free(&trials[i].arena);
}

static void test_two_teams_work_side_by_side(void **state) {
    (void)state;
    SCOPED_ARENA(arena);
    Error error;
    Backend *backend = backend_open(&arena, &(BackendConfig){.device = DEVICE_CPU, .threads = 4}, &error);
    assert_ok(backend);
    for (EACH (i, case_count)) {
        Trial t[2];
        for (EACH (lane, 2)) {
            t[lane] = new_trial(cases[i].name, 1 + lane, backend->kernels->operand);
            cases[i].draw(t + lane);
            run_reference(cases + i, t + lane);
        }
        backend_run(backend, 2, work, &(Job){cases[i].call, t});
        for (EACH (lane, 2)) check(t + lane, backend), arena_free(&t[lane].arena);
    }
}

// A key and its values are made huge; rows that do not see it must keep their bits, and their gradients too.
static void test_masked_keys_have_no_effect(void **state) {
    (void)state;
    int64_t compared = 0;
    for (EACH (i, backends.count))
        for (EACH (number, FULL)) {
            Trial t = new_trial("masked", number, backends.items[i]->kernels->operand);
            draw_attention_with(&t, (i + number) % 3);
            const Attention *a = &t.attention;
            Matrix out[2], dq[2];
            int64_t key = a->data.k.rows * 2 / 3;
            for (EACH (pass, 2)) {
                t.attention.data.out[0] = out[pass] = output(&t, a->data.q.rows, a->data.out[0].cols, F32);
                t.dattention.q = dq[pass] = output(&t, a->data.q.rows, a->data.q.cols, F32);
                backend_run(backends.items[i], 1, work, &(Job){call_attention, &t});
                rescale(matrix_rows(a->data.k, key, 1), 1e4, 0);
                for (EACH (set, 2)) rescale(matrix_rows(a->data.values[set], key, 1), 1e20, 0);
            }
            for (EACH (r, a->data.q.rows)) {
                int64_t offset = index_at(a->mask.self, r) - key;
                if (offset >= 0 && offset <= a->mask.before[r]) continue;
                for (EACH (c, out->cols))
                    assert_true(reference_get(out[0], r, c) == reference_get(out[1], r, c));
                for (EACH (c, dq->cols))
                    assert_true(reference_get(dq[0], r, c) == reference_get(dq[1], r, c));
                compared++;
            }
            arena_free(&t.arena);
        }
    assert_true(compared > 100 * backends.count);
}

static void test_a_nan_logit_gives_no_finite_loss(void **state) {
    (void)state;
    enum { CLASSES = 19 };
    for (EACH (i, backends.count)) {
        Trial t = new_trial("nan", i, backends.items[i]->kernels->operand);
        int32_t target[CLASSES + 1] = {0}, predicted[CLASSES + 1];
        float loss[CLASSES + 1];
        t.loss = (CrossEntropy){.logits = input(&t, CLASSES + 1, CLASSES, F32),
                                .target = target,
                                .loss = loss,
                                .predicted = predicted};
        for (EACH (c, CLASSES))
            reference_set(t.loss.logits, c, c, NAN), reference_set(t.loss.logits, CLASSES, c, NAN);
        backend_run(backends.items[i], 1, work, &(Job){call_loss, &t});
        for (EACH (r, CLASSES + 1))
            assert_true(!isfinite(loss[r]) && predicted[r] >= 0 && predicted[r] < CLASSES);
        arena_free(&t.arena);
    }
}

// The cases hold the back ends to the reference's draws; this holds those to the rate.
static void test_dropout_zeroes_its_share(void **state) {
    (void)state;
    Trial t = new_trial("dropout", 0, F32);
    Matrix out = output(&t, 200, 200, F32);
    reference_kernels(F32).add(NULL, out, (Matrix){0}, input(&t, 200, 200, F32),
                               (Dropout){.rate = 0.25f, .key = 1});
    int zeros = 0;
    for (EACH (r, 200))
        for (EACH (c, 200)) zeros += reference_get(out, r, c) == 0;
    assert_in_range(zeros, 10000 - 350, 10000 + 350); // four standard deviations
    arena_free(&t.arena);
}

static void test_an_unknown_instruction_set_is_refused(void **state) {
    (void)state;
    Error error;
    assert_fails(backend_open(&lasting, &(BackendConfig){.device = DEVICE_CPU, .isa = "mmx"}, &error),
                 "PHASOR_ISA=mmx");
}

// Every table of kernels that this machine can run, with teams of one, two and three.
static void open_backends(void) {
    static const char *const isas[] = {"portable", "avx2", "avx512", "avx512-bf16"};
    for (EACH (extra, 3))
        for (EACH (isa, COUNT(isas)))
            for (EACH (operand, 2)) {
                Error error;
                BackendConfig config = {DEVICE_CPU, operand == F32 ? PRECISION_FP32 : PRECISION_BF16,
                                        1 + extra, .isa = isas[isa]};
                Backend *backend = backend_open(&lasting, &config, &error);
                require(backend || isa > 0, "%s", error.message);
                bool fresh = backend;
                for (EACH (i, backends.count))
                    fresh = fresh && (backends.items[i]->kernels != backend->kernels ||
                                      backends.items[i]->threads != backend->threads);
                if (fresh) PUSH(&lasting, backends, backend);
            }
}

int main(void) {
    const struct CMUnitTest others[] = {
        cmocka_unit_test(test_two_teams_work_side_by_side),
        cmocka_unit_test(test_masked_keys_have_no_effect),
        cmocka_unit_test(test_a_nan_logit_gives_no_finite_loss),
        cmocka_unit_test(test_dropout_zeroes_its_share),
        cmocka_unit_test(test_an_unknown_instruction_set_is_refused),
    };
    struct CMUnitTest tests[case_count];
    for (EACH (i, case_count))
        tests[i] = (struct CMUnitTest){
            .name = cases[i].name, .test_func = test_case, .initial_state = (void *)(cases + i)};
    open_backends();
    int failed = cmocka_run_group_tests(tests, NULL, NULL) + cmocka_run_group_tests(others, NULL, NULL);
    arena_free(&lasting);
    return failed;
}
