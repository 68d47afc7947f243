// `eval rollout` against closed forms and a plain loop.
#include "eval/rollout.h"
#include "image_files.h"

#define TINY "--dim 16 --layers 1 --heads 2 --batch-size 4 --precision fp32 --threads 1 "

static Arena arena;
static Error error;

#define OK(...) phasor_ok(&arena, __VA_ARGS__)
#define JSON(...) outcome_json(&arena, OK(__VA_ARGS__))

enum { RUNS = 3, FRAMES = 8, SIDE = 8, CELLS = SIDE * SIDE, WIDTH = 4 };

// An input that changes, a scalar that rises by 1 a frame, and a vector whose components rise by 2 and 0.
static float ramps[RUNS][FRAMES][CELLS][WIDTH];

static int set_up(UNUSED void **state) {
    enter_scratch_folder(&arena);
    for (int run = 0; run < RUNS; run++)
        for (int t = 0; t < FRAMES; t++)
            for (int cell = 0; cell < CELLS; cell++)
                memcpy(ramps[run][t][cell],
                       (float[]){sinf(run + 3 * t + cell), t + cell % 2, 2 * t + 100, 4 * (cell % 2)},
                       sizeof ramps[run][t][cell]);
    scratch_npy(&arena, ".", "ramps.npy", (NpyFile){"<f4", "3, 8, 8, 8, 4", ramps, sizeof ramps, false});
    OK("train --model vit --data ramps.npy --channels scalar:input,heat:scalar,flow:vector " TINY
       "--steps 10 --out run");
    return 0;
}

static int tear_down(UNUSED void **state) { return arena_free(&arena), 0; }

static const json_t *at_step(const json_t *result, int step) {
    return json_array_get(json_member(result, "by_step"), step - 1);
}

static void persistence_has_its_closed_form(UNUSED void **state) {
    const json_t *result = JSON("eval rollout run --data ramps.npy --threads 1 --json");
    assert_true(number_at(result, "steps") == FRAMES - 1 && number_at(result, "rollouts") == RUNS);
    for (int t = 1; t < FRAMES;
         t++) { // each channel has its own mean, about which the variances are 1/4, 0 and 4
        assert_near(number_at(at_step(result, t), "persistence_mse"), 5.0 * t * t / 3, 1e-6);
        assert_near(number_at(at_step(result, t), "persistence_r2"), 1 - 5 * t * t / 4.25, 1e-6);
    }
    assert_near(number_at(result, "persistence_mse"), 5.0 * 20 / 3, 1e-6);
    assert_near(number_at(json_array_get(json_member(result, "quantities"), 1), "persistence_mse"), 2 * 20,
                1e-6);
    const json_t *turned = JSON("eval rollout run --data ramps.npy --threads 1 --test-rotate quarter --json");
    assert_near(number_at(turned, "persistence_mse"), number_at(result, "persistence_mse"), 1e-6);
    assert_true(number_at(turned, "mse") != number_at(result, "mse"));
}

static void predictions_are_fed_back_with_the_true_inputs(UNUSED void **state) {
    enum { STEPS = 3, STARTS = 2 };
    Backend *backend =
        backend_open(&arena, &(BackendConfig){DEVICE_CPU, .precision = PRECISION_FP32, .threads = 1}, &error);
    Vit *vit = backend ? vit_load(&arena, backend, "run", &(Scaling){0}, &error) : NULL;
    Predictor predictor;
    assert_ok(vit && predictor_open(&predictor, &arena, vit, 1, &error));
    double mse[STEPS] = {0};
    for (int i = 0; i < RUNS * STARTS; i++) {
        float frame[CELLS][WIDTH], (*truth)[CELLS][WIDTH] = ramps[i / STARTS] + i % STARTS * STEPS;
        memcpy(frame, truth[0], sizeof frame);
        for (int t = 0; t < STEPS; t++) {
            predict(&predictor, frame[0], frame[0], 1);
            for (int cell = 0; cell < CELLS; cell++) {
                frame[cell][0] = truth[t + 1][cell][0];
                for (int c = 1; c < WIDTH; c++)
                    mse[t] += pow(frame[cell][c] - truth[t + 1][cell][c], 2) / (RUNS * STARTS * CELLS * 3);
            }
        }
    }
    const json_t *result =
        JSON("eval rollout run --data ramps.npy --steps 3 --device cpu --precision fp32 --threads 1 --json");
    for (int t = 0; t < STEPS; t++) assert_near(number_at(at_step(result, t + 1), "mse") / mse[t], 1, 1e-5);
    assert_true(mse[0] < number_at(at_step(result, 1), "persistence_mse"));
}

static void a_model_keeps_the_order_of_its_axes(UNUSED void **state) {
    OK("train --init run --data ramps.npy --npy-layout ntxyc --steps 1 --threads 1 --out xy");
    double kept = number_at(JSON("eval rollout xy --data ramps.npy --threads 1 --json"), "mse");
    assert_true(
        kept ==
        number_at(JSON("eval rollout xy --data ramps.npy --npy-layout ntxyc --threads 1 --json"), "mse"));
    assert_true(
        kept !=
        number_at(JSON("eval rollout xy --data ramps.npy --npy-layout ntyxc --threads 1 --json"), "mse"));
}

static void a_constant_has_no_r2(UNUSED void **state) {
    float still[2][CELLS * WIDTH];
    for (int i = 0; i < CELLS * WIDTH; i++) still[0][i] = still[1][i] = 0.1f * (float)(1 + i % WIDTH);
    scratch_npy(&arena, ".", "still.npy", (NpyFile){"<f4", "2, 8, 8, 4", still, sizeof still, false});
    Outcome outcome = OK("eval rollout run --data still.npy --threads 1 --json");
    assert_contains(outcome.out, "R^2 is undefined");
    assert_null(json_member(outcome_json(&arena, outcome), "r2"));
}

static void pictures_and_refusals(UNUSED void **state) {
    OK("eval rollout run --data ramps.npy --threads 1 --out pictures");
    Strings paths = {0};
    assert_ok(folder_list(&paths, &arena, "pictures", &error) && paths.count == 3);
    assert_contains(file_text(&arena, "pictures/03-flow-y.svg"), "step 7");
    assert_refused(phasor(&arena, "eval rollout run --data ramps.npy --out pictures"), 1, "--overwrite");
    assert_refused(phasor(&arena, "eval rollout run --data ramps.npy --steps 8"), 1,
                   "use --steps 7 or fewer");
    assert_refused(phasor(&arena, "eval rollout run --data ramps.npy --channels vector,vector"), 1,
                   "the model takes");
    assert_refused(phasor(&arena, "eval rollout run"), 2, "--data");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(persistence_has_its_closed_form),
        cmocka_unit_test(predictions_are_fed_back_with_the_true_inputs),
        cmocka_unit_test(a_model_keeps_the_order_of_its_axes),
        cmocka_unit_test(a_constant_has_no_r2),
        cmocka_unit_test(pictures_and_refusals),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
