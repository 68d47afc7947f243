// Holds every back end to the reference kernels. Each case runs twice on each back end and team size.
//
//     test_kernels [--cuda] [--large] [--trials N] [PATTERN]
//
// --cuda tests the GPU and not the CPU; on the emulator it is implied. --large draws cases that fill a GPU.
#include "emulator/emulator.h"
#include "kernel_cases.h"
#include "support.h"

static Arena lasting;
static bool large;
static int64_t most_trials = INT64_MAX;

static void *copy_of(Trial *t, Matrix all) {
    return memcpy(arena_alloc(&t->arena, bytes_of(all), 1), all.data, bytes_of(all));
}

static void restore(const Trial *t) {
    UP_TO (i, t->buffers.count) {
        const Guarded *b = t->buffers.items + i;
        memcpy(b->all.data, b->initial, bytes_of(b->all));
    }
}

static void run_reference(const Case *c, Trial *t) {
    Kernels reference = reference_kernels(t->operand);
    UP_TO (i, t->buffers.count) t->buffers.items[i].initial = copy_of(t, t->buffers.items[i].all);
    c->call(&(Worker){.kernels = &reference, .leader = true}, t);
    if (t->collect) t->collect(t);
    UP_TO (i, t->buffers.count) t->buffers.items[i].expected = copy_of(t, t->buffers.items[i].all);
    restore(t);
}

static void name_matrix(const Trial *t, const Backend *backend, int64_t which) {
    Matrix m = t->buffers.items[which].view;
    print_error("%s trial %d, %s, %d threads: matrix %d, %d x %d in %s%s: ", t->aligned ? "aligned" : "odd",
                (int)t->number, backend->kernels->name, backend->threads, (int)which, (int)m.rows,
                (int)m.cols, m.type == F32 ? "fp32" : "bf16",
                t->buffers.items[which].written ? "" : ", an input");
}

// Outputs must be close to the reference's. Inputs and guards must keep their bits.
static bool is_right(const Trial *t, const Backend *backend) {
    UP_TO (which, t->buffers.count) {
        const Guarded *b = t->buffers.items + which;
        if (memcmp(b->all.data, b->expected, bytes_of(b->all)) == 0) continue;
        Matrix expected = b->all;
        expected.data = b->expected;
        double size = b->least_size;
        UP_TO (i, expected.cols) size = fmax(size, fabs(reference_get(expected, 0, i)));
        int64_t origin = ((char *)b->view.data - (char *)b->all.data) / type_size(expected.type);
        UP_TO (i, expected.cols) {
            if (memcmp(matrix_at(b->all, 0, i), matrix_at(expected, 0, i), type_size(expected.type)) == 0)
                continue;
            int64_t row = (i - origin) / max64(b->view.stride, 1), col = i - origin - row * b->view.stride;
            double got = reference_get(b->all, 0, i), want = reference_get(expected, 0, i);
            bool inside = b->written && i >= origin && row < b->view.rows && col < b->view.cols;
            double allowed = b->tolerance * size + (expected.type == BF16 ? fabs(want) / 128 : 0);
            if (inside && (isinf(allowed) ? isfinite(got) : fabs(got - want) <= allowed)) continue;
            name_matrix(t, backend, which);
            print_error("[%d, %d] is %.9g, not %.9g within %.2g\n", (int)row, (int)col, got, want, allowed);
            return false;
        }
    }
    return true;
}

static bool is_right_twice(const Case *c, Trial *t, Backend *backend) {
    UP_TO (pass, 2) {
        if (emulator) { // the two kinds of matrix instruction are emulated to the same bits
            emulator()->reversed = pass;
            emulator()->major = 8 + (t->number + pass) % 2;
        }
        restore(t);

        trial_run(backend, c->call, t, 1);
        if (pass == 0 && !is_right(t, backend)) return false;
        UP_TO (i, t->buffers.count) {
            Guarded *b = t->buffers.items + i;
            if (!b->first) b->first = copy_of(t, b->all);
            if (pass == 0) memcpy(b->first, b->all.data, bytes_of(b->all));
            if (memcmp(b->first, b->all.data, bytes_of(b->all)) == 0) continue;
            name_matrix(t, backend, i);
            print_error("other bits the second time\n");
            return false;
        }
    }
    return true;
}

// Attention without tensor cores is slow to emulate, so unless --trials is given it gets a quarter of its
// draws.
static bool is_left_out(const Case *c, const Trial *t) {
    return emulator && most_trials == INT64_MAX && t->attention.heads &&
           !(t->aligned && t->operand == BF16) && t->number >= c->trials / 4;
}

// Back ends are the outer loop, because OpenMP is slow to change its number of threads.
static void test_case(void **state) {
    const Case *c = *state;
    SCOPED_ARENA(arena);
    int64_t count = 2 * min64(large ? max64(4, c->trials / 8) : c->trials, most_trials), wrong = 0;
    Trial *trials = NEW(&arena, Trial, count);
#pragma omp parallel for schedule(dynamic) if (large)
    for (int64_t i = 0; i < count; i++) {
        trials[i] = trial_new(c->name, i / 2, i % 2 ? BF16 : F32, large);
        c->draw(trials + i);
        run_reference(c, trials + i);
    }
    UP_TO (b, backends.count)
        UP_TO (i, count)
            if (backends.items[b]->kernels->operand == trials[i].operand && !is_left_out(c, trials + i) &&
                wrong < 10)
                wrong += !is_right_twice(c, trials + i, backends.items[b]);
    UP_TO (i, count) arena_free(&trials[i].arena);
    assert_int_equal(wrong, 0);
}

static void test_two_teams_work_side_by_side(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    BackendConfig config = {.device = backends.items[0]->discrete ? DEVICE_CUDA : DEVICE_CPU, .threads = 4};
    Backend *backend = backend_open(&arena, &config, &error);
    assert_ok(backend);
    UP_TO (i, case_count) {
        Trial t[2];
        UP_TO (lane, 2) {
            t[lane] = trial_new(cases[i].name, 1 + lane, backend->kernels->operand, false);
            cases[i].draw(t + lane);
            run_reference(cases + i, t + lane);
        }
        trial_run(backend, cases[i].call, t, 2);
        UP_TO (lane, 2) {
            assert_true(is_right(t + lane, backend));
            arena_free(&t[lane].arena);
        }
    }
}

// A key and its values are made huge; rows that do not see it must keep their bits, and their gradients too.
static void test_masked_keys_have_no_effect(UNUSED void **state) {
    int64_t compared = 0;
    UP_TO (i, backends.count)
        UP_TO (number, FULL) {
            Trial t = trial_new("masked", number, backends.items[i]->kernels->operand, false);
            draw_attention_with(&t, (i + number) % 3);
            const Attention *a = &t.attention;
            Matrix out[2], dq[2];
            int64_t key = a->data.k.rows * 2 / 3;
            UP_TO (pass, 2) {
                t.attention.data.out[0] = out[pass] = output(&t, a->data.q.rows, a->data.out[0].cols, F32);
                t.dattention.q = dq[pass] = output(&t, a->data.q.rows, a->data.q.cols, F32);
                trial_run(backends.items[i], call_attention, &t, 1);
                rescale(matrix_rows(a->data.k, key, 1), 1e4, 0);
                UP_TO (set, 2) rescale(matrix_rows(a->data.values[set], key, 1), 1e20, 0);
            }
            UP_TO (r, a->data.q.rows) {
                int64_t offset = index_at(a->mask.self, r) - key;
                if (offset >= 0 && offset <= a->mask.before[r]) continue;
                UP_TO (c, out->cols) assert_true(reference_get(out[0], r, c) == reference_get(out[1], r, c));
                UP_TO (c, dq->cols) assert_true(reference_get(dq[0], r, c) == reference_get(dq[1], r, c));
                compared++;
            }
            arena_free(&t.arena);
        }
    assert_true(compared > 100 * backends.count);
}

static void test_a_nan_logit_gives_no_finite_loss(UNUSED void **state) {
    enum { CLASSES = 19 };
    UP_TO (i, backends.count) {
        Trial t = trial_new("nan", i, backends.items[i]->kernels->operand, false);
        int32_t *predicted = ARRAY(&t, int32_t, CLASSES + 1);
        float *loss = ARRAY(&t, float, CLASSES + 1);
        t.loss = (CrossEntropy){.logits = input(&t, CLASSES + 1, CLASSES, F32),
                                .target = ARRAY(&t, int32_t, CLASSES + 1),
                                .loss = loss,
                                .predicted = predicted};
        UP_TO (c, CLASSES)
            reference_set(t.loss.logits, c, c, NAN), reference_set(t.loss.logits, CLASSES, c, NAN);
        trial_run(backends.items[i], call_loss, &t, 1);
        UP_TO (r, CLASSES + 1) assert_true(!isfinite(loss[r]) && predicted[r] >= 0 && predicted[r] < CLASSES);
        arena_free(&t.arena);
    }
}

// The cases hold the back ends to the reference's draws; this holds those to the rate.
static void test_dropout_zeroes_its_share(UNUSED void **state) {
    Trial t = trial_new("dropout", 0, F32, false);
    Matrix out = output(&t, 200, 200, F32);
    reference_kernels(F32).add(NULL, out, (Matrix){0}, input(&t, 200, 200, F32),
                               (Dropout){.rate = 0.25f, .key = 1});
    int zeros = 0;
    UP_TO (r, 200)
        UP_TO (c, 200) zeros += reference_get(out, r, c) == 0;
    assert_in_range(zeros, 10000 - 350, 10000 + 350); // four standard deviations
    arena_free(&t.arena);
}

static void test_an_unknown_instruction_set_is_refused(UNUSED void **state) {
    Error error;
    assert_fails(backend_open(&lasting, &(BackendConfig){.device = DEVICE_CPU, .isa = "mmx"}, &error),
                 "PHASOR_ISA=mmx");
}

// Every table of kernels that this machine can run, with teams of one, two and three.
static void open_cpus(void) {
    static const char *const isas[] = {"portable", "avx2", "avx512", "avx512-bf16"};
    UP_TO (extra, 3)
        UP_TO (isa, COUNT(isas))
            UP_TO (operand, 2) {
                Error error;
                BackendConfig config = {DEVICE_CPU, operand == F32 ? PRECISION_FP32 : PRECISION_BF16,
                                        1 + extra, .isa = isas[isa]};
                Backend *backend = backend_open(&lasting, &config, &error);
                require(backend || isa > 0, "%s", error.message);
                bool fresh = backend;
                UP_TO (i, backends.count)
                    fresh = fresh && (backends.items[i]->kernels != backend->kernels ||
                                      backends.items[i]->threads != backend->threads);
                if (fresh) PUSH(&lasting, backends, backend);
            }
}

static void open_gpu(Precision precision) {
    Error error;
    Backend *backend =
        backend_open(&lasting, &(BackendConfig){.device = DEVICE_CUDA, .precision = precision}, &error);
    if (!backend) print_error("%s\n", error.message), exit(1);
    PUSH(&lasting, backends, backend);
}

int main(int count, char **arguments) {
    bool cuda = emulator;
    for (int i = 1; i < count; i++)
        if (strcmp(arguments[i], "--cuda") == 0)
            cuda = true;
        else if (strcmp(arguments[i], "--large") == 0)
            large = true;
        else if (strcmp(arguments[i], "--trials") == 0 && i + 1 < count)
            most_trials = atoi(arguments[++i]);
        else
            cmocka_set_test_filter(arguments[i]);
    const struct CMUnitTest others[] = {
        cmocka_unit_test(test_two_teams_work_side_by_side),
        cmocka_unit_test(test_masked_keys_have_no_effect),
        cmocka_unit_test(test_a_nan_logit_gives_no_finite_loss),
        cmocka_unit_test(test_dropout_zeroes_its_share),
        cmocka_unit_test(test_an_unknown_instruction_set_is_refused),
    };
    struct CMUnitTest tests[case_count];
    UP_TO (i, case_count)
        tests[i] = (struct CMUnitTest){
            .name = cases[i].name, .test_func = test_case, .initial_state = (void *)(cases + i)};
    if (cuda)
        open_gpu(PRECISION_FP32), open_gpu(PRECISION_BF16);
    else
        open_cpus();
    int failed = cmocka_run_group_tests(tests, NULL, NULL) + cmocka_run_group_tests(others, NULL, NULL);
    arena_free(&lasting);
    return failed;
}
