// `eval rollout` against closed forms and a plain loop.
#include "commands.h"
#include "eval/rollout.h"
#include "image_files.h"

#define TINY "--dim 16 --layers 1 --heads 2 --batch-size 4 --precision fp32 --threads 1 "

static Error error;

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

// Frame t is t^2 in units of a millionth, beside a constant.
static void write_squares(const char *name, int frames, int side) {
    float *values = NEW(&arena, float, 2 * frames * side * side);
    for (int i = 0; i < frames * side * side; i++) {
        const int t = i / (side * side);
        values[2 * i] = 1e-6f * (float)(t * t);
        values[2 * i + 1] = 3e-6f;
    }
    scratch_npy(&arena, ".", name,
                (NpyFile){"<f4", arena_format(&arena, "%d, %d, %d, 2", frames, side, side), values,
                          .size = 8 * frames * side * side});
}

#define SQUARES "--data squares.npy --npy-layout tyxc "

static void a_constant_is_an_input_in_the_units_of_the_data(UNUSED void **state) {
    write_squares("squares.npy", 11, SIDE);
    assert_stopped(phasor(&arena, "train --model vit " SQUARES "--channels scalar,depth:scalar"), 1,
                   "as depth:scalar:input");
    OK("train --model vit " SQUARES "--channels scalar,scalar:input " TINY "--steps 1 --out constant");
    const json_t *scales = json_read_object(&arena, "constant/preprocessor_config.json", &error);
    assert_near(json_real_value(json_array_get(json_member(scales, "image_std"), 1)), 3e-6, 1e-12);
}

// An untrained model keeps the frame, so it misses step t by 2t + 1.
static void a_lone_trajectory_is_cut_in_time(UNUSED void **state) {
    write_squares("squares.npy", 11, SIDE);
    const Outcome trained =
        OK("train --model vit " SQUARES "--channels scalar,scalar:input " TINY
           "--val-fraction 0.2 --train-fraction 0.5 --steps 1 --lr 1e-30 --out lone --json");
    assert_contains(trained.err, "(4 steps) to train on");
    const double held_out = 1e-12 * (17 * 17 + 19 * 19) / 2;
    assert_near(number_at(outcome_json(&arena, trained), "val_mse"), held_out, 1e-14);
    assert_near(number_at(JSON("eval rollout lone " SQUARES "--from 0.8 --steps 1 --json"), "mse"), held_out,
                1e-14);
}

static void doubtful_data_gets_a_note(UNUSED void **state) {
    scratch_npy(&arena, ".", "wide.npy", (NpyFile){"<f4", "1, 6, 16, 16, 4", ramps, sizeof ramps, false});
    const char *commands[] = {"eval rollout run", "eval symmetry run --degrees 180 --examples 1"};
    for (int i = 0; i < COUNT(commands); i++) {
        const char *notes = OK("%s --data wide.npy", commands[i]).err;
        assert_contains(notes, "trained on 8x8, and this grid is 16x16");
        assert_contains(notes, "This is all of the data");
        assert_string_equal(OK("%s --data ramps.npy --from 0.95", commands[i]).err, "");
    }
}

static void pictures_and_refusals(UNUSED void **state) {
    OK("eval rollout run --data ramps.npy --threads 1 --out pictures");
    Strings paths = {0};
    assert_ok(folder_list(&paths, &arena, "pictures", &error) && paths.count == 3);
    assert_contains(file_text(&arena, "pictures/03-flow-y.svg"), "step 7");
    assert_stopped(phasor(&arena, "eval rollout run --data ramps.npy --out pictures"), 1, "--overwrite");
    assert_stopped(phasor(&arena, "eval rollout run --data ramps.npy --steps 8"), 1,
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
        cmocka_unit_test(a_constant_is_an_input_in_the_units_of_the_data),
        cmocka_unit_test(a_lone_trajectory_is_cut_in_time),
        cmocka_unit_test(doubtful_data_gets_a_note),
        cmocka_unit_test(pictures_and_refusals),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
