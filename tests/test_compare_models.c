// Studies whose arms are model families, on images and on fields.
#include "commands.h"
#include "image_files.h"

#define TINY                                                                                                 \
    "--dim 32 --layers 1 --batch-size 4 --steps 2 --seeds 1 --examples 2 --precision fp32 --threads 2 "

static int set_up(UNUSED void **state) {
    enter_scratch_folder(&arena);
    for (int i = 0; i < 40; i++)
        scratch_png(&arena, "images", arena_format(&arena, "%c/%d.png", 'a' + i % 2, i), 8, 8,
                    80 * (i % 2) + i);
    OK("simulate advection --size 16 --frames 4 --trajectories 10,1,2 --out waves");
    return 0;
}

static const json_t *arm_in(Outcome outcome, int place) {
    const json_t *domain = json_array_get(json_member(outcome_json(&arena, outcome), "domains"), 0);
    return json_array_get(json_member(domain, "arms"), place);
}

static void assert_matched(Outcome outcome, int place) {
    assert_near(number_at(arm_in(outcome, place), "parameters") / number_at(arm_in(outcome, 0), "parameters"),
                1, 0.03);
}

static void families_are_matched_and_take_their_own_options(UNUSED void **state) {
    Outcome outcome =
        OK("compare --data images --model vit,vit+rotate,group-vit+p8,frame-vit --pos learned --pooling mean "
           "--patch 2 --qkv-kernel 1 --test-rotate any " TINY "--out pictures --json");
    assert_contains(outcome.out, "vit+rotate+learned");
    assert_matched(outcome, 1);
    assert_matched(outcome, 2);
    assert_matched(outcome, 3);
    const char *page = READ("pictures/report.html");
    assert_contains(page, "--group p8");
    assert_contains(page, "--qkv-kernel 1");
    assert_contains(page, "--rotate any");
    assert_contains(READ("pictures/figures/images-angles.svg"), "270°");
    assert_contains(READ("pictures/results.csv"), "images,group-vit+p8,\"turned error, %\",345,0,");
    assert_null(strstr(OK("compare pictures").err, "to train"));

    outcome = OK("compare --data images --model group-vit,vit " TINY "--out reversed --json");
    assert_matched(outcome, 1);
}

static void fields_are_measured_by_their_rollouts(UNUSED void **state) {
    Outcome outcome =
        OK("compare --data waves --model vit,group-vit,frame-vit+mirrors " TINY "--out fields --json");
    assert_matched(outcome, 2);
    assert_contains(outcome.out, "not applicable");
    assert_contains(outcome.out, "Persistence");
    const char *run = only_match("fields/runs/fields/vit-*/seed-0");
    const json_t *alone = outcome_json(
        &arena, OK("eval rollout %s --data waves --examples 2 --precision fp32 --threads 1 --json", run));
    assert_near((number_at(json_member(arm_in(outcome, 0), "in_range"), "mean") +
                 2 * number_at(json_member(arm_in(outcome, 0), "beyond"), "mean")) /
                    3,
                number_at(alone, "mse"), 1e-6);
    assert_contains(READ("fields/figures/fields-rollout-vit.svg"), "prediction");
    assert_contains(READ("fields/results.csv"), "fields,persistence,MSE,3,");
    assert_contains(OK("report %s --test-steps 2 --out apart", run).out, "at 2 steps");
}

// Of ten trajectories, the last chooses the rate, the ninth tests, and eight are trained on.
static void an_array_without_splits_is_tested_on_what_chose_nothing(UNUSED void **state) {
    OK("compare --data waves/train.npy --model vit --rates 0.001,0.01 " TINY "--out plain");
    assert_contains(READ("plain/report.html"), "--from 0.9");
    assert_contains(READ(only_match("plain/checks/fields/arm-*.log")), "8 trajectories");
}

static void bad_arms_are_refused(UNUSED void **state) {
    assert_refused(phasor(&arena, "compare --data images --model vit,frame-vti --out bad"), 2,
                   "did you mean frame-vit?");
    assert_refused(phasor(&arena, "compare --data images --model vit,llama --out bad"), 2, "not both");
    assert_refused(phasor(&arena, "compare --data images --model vit,group-vit --mirrors " TINY "--out bad"),
                   2, "--mirrors does not apply");
    assert_false(path_exists("bad/runs"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(families_are_matched_and_take_their_own_options),
        cmocka_unit_test(fields_are_measured_by_their_rollouts),
        cmocka_unit_test(an_array_without_splits_is_tested_on_what_chose_nothing),
        cmocka_unit_test(bad_arms_are_refused),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
