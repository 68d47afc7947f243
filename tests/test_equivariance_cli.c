// Fields, turned images and the equivariant families, as users run them.
#include "commands.h"
#include "image_files.h"

#include <signal.h>
#include <unistd.h>

#define TINY "--dim 16 --layers 2 --batch-size 4 "
#define CHANNELS "--channels wind:vector:input,heat:scalar --npy-layout ntyxc "
#define FIELDS "--data heat.npy --val-fraction 0.25 " CHANNELS

enum { RUNS = 4, FRAMES = 5, SIDE = 8 };

// A wave that the wind carries one cell along x each frame. Over a frame it changes by 2 sin(pi / 8) of its
// amplitude, which makes the error of persistence known.
#define PERSISTENCE (2 * pow(sin(M_PI / SIDE), 2))

static void write_heat(const char *name, float amplitude, float offset) {
    static float values[RUNS * FRAMES * SIDE * SIDE][3];
    for (int i = 0; i < COUNT(values); i++) {
        int x = i % SIDE, frame = i / (SIDE * SIDE) % FRAMES, run = i / (SIDE * SIDE * FRAMES);
        values[i][0] = 1;
        values[i][2] = offset + amplitude * (float)cos(2 * M_PI * (x - frame) / SIDE + run);
    }
    scratch_npy(&arena, ".", name, (NpyFile){"<f4", "4, 5, 8, 8, 3", values, .size = sizeof values});
}

// One class has bars across, and the other bars down.
static void write_bars(const char *folder, int seed) {
    static uint8_t pixels[32][SIDE * SIDE], labels[32];
    for (int i = 0; i < 32; i++) {
        labels[i] = i % 2;
        for (int at = 0; at < SIDE * SIDE; at++)
            pixels[i][at] = ((i % 2 ? at % SIDE : at / SIDE) + 1) / 2 % 2 ? 200 : (at * 7 + i + seed) % 23;
    }
    scratch_npy(&arena, folder, "images.npy", (NpyFile){"|u1", "32, 8, 8", pixels, .size = sizeof pixels});
    scratch_npy(&arena, folder, "labels.npy", (NpyFile){"|u1", "32,", labels, .size = sizeof labels});
}

static int set_up(UNUSED void **state) {
    enter_scratch_folder(&arena);
    write_heat("heat.npy", 1, 0);
    write_bars("bars", 0);
    OK("train --model vit --data bars --patch 2 --pos learned " TINY "--steps 40 --out upright");
    OK("train --model vit " FIELDS TINY "--steps 100 --out carried");
    return 0;
}

static double at_angle(const json_t *symmetry, int degrees, const char *key) {
    const json_t *angle = json_array_get(json_member(symmetry, "angles"), degrees / 15);
    assert_near(number_at(angle, "degrees"), degrees, 0);
    return number_at(angle, key);
}

static void an_untrained_model_is_persistence_in_any_units(UNUSED void **state) {
    write_heat("hot.npy", 10, 3000);
    const json_t *result =
        JSON("train --model vit --data hot.npy " CHANNELS TINY "--steps 1 --lr 1e-30 --out still --json");
    assert_near(number_at(result, "val_mse"), 100 * PERSISTENCE, 0.01);
    assert_near(number_at(result, "val_loss"), 1, 1e-3);
    assert_null(json_member(result, "val_accuracy"));

    // In training it also misses the noise, whose variance adds to the loss.
    OK("train --model vit " FIELDS TINY "--batch-size 64 --noise 2 --steps 1 --out noisy");
    const char *log = file_text(&arena, "noisy/metrics.jsonl");
    assert_near(number_at(json_keep(&arena, json_loads(log, JSON_DISABLE_EOF_CHECK, NULL)), "loss"),
                1 + 2 * 2, 0.4);
}

// Training scores the model's outputs, and eval symmetry the frames made from them.
static void a_plain_vit_learns_only_the_directions_it_sees(UNUSED void **state) {
    const json_t *plain = JSON("eval symmetry carried --data heat.npy --npy-layout ntyxc --json");
    assert_true(at_angle(plain, 0, "mse") < PERSISTENCE / 20 &&
                at_angle(plain, 180, "mse") > PERSISTENCE / 5);
    assert_true(number_at(plain, "rotation_defect") > 0.1 && at_angle(plain, 0, "defect") == 0);
    assert_int_equal(json_array_size(json_member(plain, "angles")), 24);
    assert_near(at_angle(plain, 300, "mse") * (1 + at_angle(plain, 300, "pair_percent") / 100),
                at_angle(plain, 30, "mse"), 1e-6);

    const json_t *trained =
        JSON("train --model vit " FIELDS
             "--dim 32 --layers 2 --batch-size 8 --rotate any --steps 200 --out turned --json");
    const json_t *turned = JSON("eval symmetry turned "
                                "--data heat.npy " CHANNELS "--json");
    assert_true(number_at(trained, "val_mse") < PERSISTENCE / 10);
    for (int degrees = 0; degrees < 360; degrees += 90)
        assert_true(at_angle(turned, degrees, "mse") < PERSISTENCE / 10);
}

static void frame_vit_predicts_fields_in_every_direction(UNUSED void **state) {
    const json_t *trained =
        JSON("train --model frame-vit " FIELDS "--periodic --batch-size 4 --steps 60 --out framed --json");
    const json_t *symmetry = JSON("eval symmetry framed --data heat.npy " CHANNELS "--json");
    assert_true(number_at(trained, "val_mse") < PERSISTENCE / 5 &&
                number_at(symmetry, "rotation_defect") < 1e-4);
    assert_near(at_angle(symmetry, 270, "mse") / at_angle(symmetry, 0, "mse"), 1, 1e-3);

    OK("simulate flow3d --size 4 --solver-size 8 --frames 2 --trajectories 2,1,0 --out flow");
    OK("train --model frame-vit --data flow --mirrors --batch-size 2 --steps 3 --out solid");
    symmetry = JSON("eval symmetry solid --degrees 180 --examples 1 --json");
    assert_true(number_at(symmetry, "rotation_defect") < 1e-4 && number_at(symmetry, "mirror_defect") < 1e-4);
}

// A quarter turn makes each class of bars the other.
static void images_turn_for_training_or_testing(UNUSED void **state) {
    assert_near(number_at(JSON("eval accuracy upright --data bars --json"), "accuracy"), 1, 0);
    assert_near(number_at(JSON("eval accuracy upright --data bars --test-rotate quarter --json"), "accuracy"),
                0.5, 0.25);
    const json_t *symmetry = JSON("eval symmetry upright --data bars --json");
    assert_true(at_angle(symmetry, 0, "accuracy") == 1 && at_angle(symmetry, 90, "accuracy") == 0);
    const char *train = "train --model vit --data bars --val-data bars --patch 2 " TINY
                        "--steps 40 --overwrite --out mixed --json";
    assert_true(number_at(JSON("%s --rotate quarter", train), "val_loss") > 0.5);
    assert_near(
        number_at(JSON("%s --test-rotate any", train), "val_loss"),
        number_at(
            json_array_get(
                json_member(JSON("eval accuracy mixed --data bars --test-rotate any --json"), "sizes"), 0),
            "loss"),
        1e-4);
}

static void equivariant_classifiers_work_with_every_command(UNUSED void **state) {
    const char *models[] = {"group-vit --group p4m --dim 16 --stages 1,1", "frame-vit --mirrors"};
    for (int i = 0; i < COUNT(models); i++) {
        OK("train --model %s --data bars --patch 2 --batch-size 4 --steps 3 --out run --overwrite",
           models[i]);
        OK("export run --out exported --overwrite");
        const json_t *symmetry = JSON("eval symmetry exported --examples 2 --json");
        assert_true(number_at(symmetry, "rotation_defect") < 1e-4 &&
                    number_at(symmetry, "mirror_defect") < 1e-4);
        assert_null(json_member(symmetry, "shift_defect"));
        assert_string_equal(OK("eval accuracy run --data bars --sizes 8,16").out,
                            OK("eval accuracy exported --data bars --sizes 8,16").out);
        OK("train --init exported --data bars --batch-size 4 --steps 1 --out tuned --overwrite");
        assert_true(files_equal("run/config.json", "tuned/config.json"));
        assert_refused(phasor(&arena, "eval accuracy run --data bars --sizes 8x16"), 1, "equal sides");
        assert_refused(phasor(&arena, "eval accuracy run --data bars --rope-scaling linear"), 2,
                       "--rope-scaling");
        assert_true(
            number_at(JSON("bench vit --model %s --image-size 8 --patch 2 --batch-size 2 --steps 1 --json",
                           models[i]),
                      "tokens_per_s") > 0);
    }
}

// It starts as the old model does at that size, with its learned table stretched alike.
static void tuning_may_change_the_size(UNUSED void **state) {
    OK("train --init upright --data bars --image-size 12 --batch-size 4 --steps 1 --lr 1e-30 --out larger");
    assert_string_equal(strstr(OK("eval accuracy larger --data bars").out, "size"),
                        strstr(OK("eval accuracy upright --data bars --sizes 12").out, "size"));
}

static void field_runs_resume_exactly(UNUSED void **state) {
    const char *train = "train --model vit " FIELDS TINY "--rotate quarter --steps 200";
    OK("%s --out whole", train);
    Process process = phasor_start(&arena, "%s --save-every 1 --out stopped", train);
    for (int wait = 0; wait < 20000 && !path_exists("stopped/model.safetensors"); wait++) usleep(1000);
    kill(process.id, SIGINT);
    assert_int_equal(phasor_wait(&arena, process).status, 128 + SIGINT);
    OK("train --resume stopped");
    assert_true(files_equal("whole/model.safetensors", "stopped/model.safetensors"));
}

static void validation_data_must_not_change(UNUSED void **state) {
    write_bars("held", 1);
    write_heat("held.npy", 1, 0);
    OK("train --model vit --data bars --val-data held " TINY "--steps 1 --out images");
    OK("train --model vit --data heat.npy --val-data held.npy " CHANNELS TINY "--steps 1 --out fields");
    write_bars("held", 2);
    write_heat("held.npy", 2, 0);
    assert_stopped(phasor(&arena, "train --resume images"), 1, "has changed");
    assert_stopped(phasor(&arena, "train --resume fields"), 1, "has changed");
}

static void bad_input_gets_one_line(UNUSED void **state) {
    write_heat("nan.npy", NAN, 0);
    scratch_npy(&arena, ".", "oblong.npy", (NpyFile){"<f4", "1, 2, 4, 6, 3", (float[144]){0}, .size = 576});
    const struct {
        int status;
        const char *command, *words;
    } cases[] = {
        {1, "train --model frame-vit --data heat.npy", "--channels"},
        {1, "train --model frame-vit --data nan.npy " CHANNELS, "NaN"},
        {1, "train --model frame-vit --data oblong.npy " CHANNELS, "square"},
        {1, "train --model group-vit " FIELDS, "frame-vit"},
        {1, "train --model group-vit --data bars --image-size 8x16", "equal sides"},
        {1, "train --model vit --data bars --image-size 11000 --batch-size 100000", "smaller --image-size"},
        {1, "train --model vit " FIELDS "--patch 3", "do not divide"},
        {2, "train --model vit " FIELDS "--flip 0.5", "--flip does not apply to fields"},
        {2, "train --model vit --data bars --periodic", "--periodic does not apply to images"},
        {2, "train --model vit --data bars --group p4", "--group does not apply to vit"},
        {2, "train --model group-vit --data bars --pos rope", "--pos does not apply to group-vit"},
        {2, "train --model group-vit --data bars --mirrors", "--mirrors does not apply"},
        {2, "train --model frame-vit --data bars --qkv-kernel 3", "--qkv-kernel does not apply"},
        {2, "train --model frame-vit --data bars --stages 1 --layers 2", "--layers"},
        {2, "train --task addition --rotate any", "--rotate"},
        {2, "train --task addition --group p4", "--group"},
        {2, "train --init upright --model group-vit --data bars", "--model"},
        {2, "bench small --model frame-vit", "--model"},
        {1, "train --init upright " FIELDS, "predicts no fields"},
        {1, "eval symmetry carried --data heat.npy --npy-layout ntyxc --channels scalar,vector",
         "of its own kind"},
        {1, "eval accuracy carried --data bars", "eval rollout"},
        {1, "classify carried heat.npy", "eval rollout"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++)
        assert_stopped(phasor(&arena, "%s", cases[i].command), cases[i].status, cases[i].words);
    // Before the note on the data, and so before any image is read at that size.
    assert_refused(
        phasor(&arena, "train --model frame-vit --data bars --image-size 8192 --batch-size 1 --dim 1024"), 1,
        "even one image or frame is too large");
    assert_false(path_exists("runs"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_untrained_model_is_persistence_in_any_units),
        cmocka_unit_test(a_plain_vit_learns_only_the_directions_it_sees),
        cmocka_unit_test(frame_vit_predicts_fields_in_every_direction),
        cmocka_unit_test(images_turn_for_training_or_testing),
        cmocka_unit_test(equivariant_classifiers_work_with_every_command),
        cmocka_unit_test(tuning_may_change_the_size),
        cmocka_unit_test(field_runs_resume_exactly),
        cmocka_unit_test(validation_data_must_not_change),
        cmocka_unit_test(bad_input_gets_one_line),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
