// Reading users' arrays of fields, however they were saved, and refusing those that cannot be used.
#include "image_files.h"
#include "vision/data/trajectories.h"

static Trajectories data;
static Error error;

static bool open_path(Arena *arena, const char *path, const char *channels, const char *layout) {
    return trajectories_open(&data, arena, (Strings){&path, 1, 1},
                             (TrajectoryOptions){channels, .layout = layout}, &error);
}

static const char *zeros(Arena *arena, const char *folder, const char *name, const char *shape) {
    int64_t size = sizeof(float);
    for (char *at = (char *)shape; *at; at += *at == ',') size *= strtol(at, &at, 10);
    return scratch_npy(arena, folder, name, (NpyFile){"<f4", shape, NEW(arena, char, size), size, false});
}

static const char AXES[] = "ntzyxc";

// Each item spells its own place, as the decimal digits n t z y x c.
static const char *numbered(Arena *arena, const char *layout, const int sizes[6], bool doubles,
                            bool fortran) {
    int rank = (int)strlen(layout), count = 1;
    const char *shape = "";
    for (int i = 0; i < rank; i++) {
        count *= sizes[strchr(AXES, layout[i]) - AXES];
        shape = arena_format(arena, "%s%d, ", shape, sizes[strchr(AXES, layout[i]) - AXES]);
    }
    double *wide = NEW(arena, double, count);
    float *narrow = NEW(arena, float, count);
    for (int item = 0; item < count; item++) {
        for (int i = 0, rest = item; i < rank; i++) {
            int axis = (int)(strchr(AXES, layout[fortran ? i : rank - 1 - i]) - AXES);
            wide[item] += rest % sizes[axis] * pow(10, 5 - axis);
            rest /= sizes[axis];
        }
        narrow[item] = (float)wide[item];
    }
    return scratch_npy(arena, scratch_folder(arena), "a.npy",
                       doubles ? (NpyFile){"<f8", shape, wide, 8L * count, fortran}
                               : (NpyFile){"<f4", shape, narrow, 4L * count, fortran});
}

static void every_layout_gives_the_same_frames(UNUSED void **state) {
    static const struct {
        const char *layout, *channels;
        int sizes[6];
        bool named;
    } CASES[] = {{"ntyxc", "scalar,vector:input", {2, 4, 1, 5, 5, 3}, false},
                 {"ntcyx", "vector", {2, 4, 1, 5, 5, 2}, false},
                 {"ntyx", "pseudo-scalar", {2, 4, 1, 5, 5, 1}, false},
                 {"tyxc", "vector", {1, 4, 1, 5, 5, 2}, false},
                 {"tyx", "scalar", {1, 4, 1, 5, 5, 1}, false},
                 {"ntzyxc", "vector,b:pseudo-vector", {2, 4, 5, 5, 5, 6}, false},
                 {"tczyx", "vector", {1, 4, 5, 5, 5, 3}, false},
                 {"nxytc", "vector", {2, 4, 1, 5, 5, 2}, true},
                 {"tzyx", "scalar", {1, 4, 5, 5, 5, 1}, true}};
    for (int i = 0; i < 4 * COUNT(CASES); i++) {
        SCOPED_ARENA(arena);
        const int *sizes = CASES[i / 4].sizes;
        const char *layout = CASES[i / 4].layout, *path = numbered(&arena, layout, sizes, i & 1, i & 2);
        assert_ok(open_path(&arena, path, CASES[i / 4].channels, CASES[i / 4].named ? layout : NULL));
        assert_true(data.train.count == sizes[0] && data.train.items[0].frames == 4 && !data.periodic);
        assert_true(data.side == 5 && data.cells == 25 * sizes[2] && data.channels.width == sizes[5]);
        float *values = NEW(&arena, float, (data.cells * sizes[5]));
        trajectory_frame(values, &data, &data.train.items[sizes[0] - 1], 3);
        for (int cell = 0; cell < data.cells; cell++)
            for (int c = 0; c < sizes[5]; c++)
                assert_int_equal(*values++, (sizes[0] - 1) * 100000 + 30000 + cell / 25 * 1000 +
                                                cell / 5 % 5 * 100 + cell % 5 * 10 + c);
    }
}

static void names_in_a_folder_give_the_splits(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *folder = scratch_folder(&arena);
    zeros(&arena, folder, "run_1.npy", "3,4,4,2");
    zeros(&arena, folder, "train/more.NPY", "9,6,4,4,2");
    const char *test = zeros(&arena, folder, "test.npy", "2,5,2,4,4");
    scratch_text(&arena, folder, "notes.txt", "");
    assert_false(trajectories_declared(folder));
    assert_fails(open_path(&arena, folder, NULL, NULL), "--channels");
    scratch_text(&arena, folder, FIELDS_FILE, "{\"channels\": \"u:vector\", \"periodic\": true}");
    assert_true(trajectories_declared(test) && trajectories_declared(path_join(&arena, folder, "train/")));
    scratch_text(&arena, folder, "digits/labels.txt", "");
    assert_false(trajectories_declared(path_join(&arena, folder, "digits")));
    assert_ok(open_path(&arena, folder, NULL, NULL));
    assert_true(data.train.count == 10 && !data.validation.count && data.periodic);
    assert_int_equal(trajectories_for_testing(&data).items[1].frames, 5);
    trajectories_hold_out(&data, 0.2);
    assert_true(data.train.count == 8 && data.validation.count == 2 &&
                data.validation.items == data.train.items + 8);
    zeros(&arena, folder, "val.npy", "3,8,8,2");
    assert_fails(open_path(&arena, folder, NULL, NULL), "keep one kind");
}

static void nested_and_listed_splits_stay_apart(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *folder = scratch_folder(&arena);
    const char *paths[] = {zeros(&arena, folder, "data/train/test_case.npy", "3,2,4,4"),
                           zeros(&arena, folder, "data/val.npy", "2,2,4,4"),
                           path_join(&arena, folder, "data/test/")};
    zeros(&arena, folder, "data/test/a.npy", "5,2,4,4");
    assert_ok(open_path(&arena, folder, "scalar", NULL));
    assert_true(data.train.count == 3 && data.validation.count == 2 && data.test.count == 5);
    paths[0] = path_join(&arena, folder, "data/train");
    assert_ok(trajectories_open(&data, &arena, (Strings){paths, 3, 3},
                                (TrajectoryOptions){.channels = "scalar"}, &error));
    assert_true(data.train.count == 3 && data.validation.count == 2 && data.test.count == 5);
    assert_ok(open_path(&arena, paths[2], "scalar", NULL) && data.train.count == 5);
}

static void channels_are_declared_in_words(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Channels channels, again;
    assert_ok(channels_parse(&channels, "force:vector:input, scalar,b:pseudo-vector", 3, &error));
    assert_true(channels.width == 7 && channels.predicted == 4 && channels.quantities[2].first == 4);
    assert_ok(channels_parse(&again, channels_text(&arena, &channels), 3, &error));
    assert_true(channels_match(&channels, &again) && strcmp(again.quantities[2].name, "b") == 0);
    assert_fails(channels_parse(&channels, "u:tensor", 2, &error), "scalar|vector|");
    assert_fails(channels_parse(&channels, "scalar,", 2, &error), "does not declare");
    assert_fails(channels_parse(&channels, "scalar:input", 2, &error), "none is predicted");
}

static void tests_take_what_training_left(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *folder = scratch_folder(&arena);
    for (int count = 3; count < 45; count++) {
        assert_ok(open_path(&arena, zeros(&arena, folder, "a.npy", arena_format(&arena, "%d,3,2,2", count)),
                            "scalar", NULL));
        TrajectoryList end, before;
        assert_ok(trajectories_to_test(&end, &data, 0.95, 1, &error));
        assert_ok(trajectories_to_test(&before, &data, 0.9, 0.95, &error));
        assert_fails(trajectories_to_test(&(TrajectoryList){0}, &data, 0.5, 0.5, &error), "widen them");
        trajectories_hold_out(&data, 0.05);
        assert_true(end.items == data.validation.items && end.count == (count + 19) / 20);
        assert_true(before.items + before.count == end.items);
        assert_true(before.items - data.train.items >= (int64_t)(0.9 / 0.95 * (double)data.train.count));
    }
}

static void bad_arrays_are_refused_with_the_cause(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *folder = scratch_folder(&arena);
    assert_fails(open_path(&arena, folder, "scalar", NULL), "holds no .npy file");
    static const char *const CASES[][4] = {
        {"3,5,4,6,2", "vector", NULL, "not square"},
        {"3,5,2,4,6", "vector", NULL, "not square"},
        {"3,5,4,6,6,3", "vector", NULL, "not cubic"},
        {"3,5,4,4,3", "vector", NULL, "3 channels, but 'vector' declares 2"},
        {"3,1,4,4,2", "vector", NULL, "1 frames but needs 2"},
        {"3,4,4,4", "scalar", NULL, "could be ntyx or tzyx"},
        {"4,4", "scalar", NULL, "is no trajectory"},
        {"3,4,4,4", "scalar", "nchw", "does not name the axes"},
        {"3,5,4,4", "scalar", "nyxt", "not square"}};
    for (int i = 0; i < COUNT(CASES); i++)
        assert_fails(open_path(&arena, zeros(&arena, folder, "a.npy", CASES[i][0]), CASES[i][1], CASES[i][2]),
                     CASES[i][3]);
    double values[3][4][4] = {[1][2][3] = NAN};
    NpyFile file = {"<f8", "3, 4, 4", values, sizeof values, false};
    assert_fails(open_path(&arena, scratch_npy(&arena, folder, "a.npy", file), "scalar", NULL),
                 "a.npy: item (1, 2, 3) is NaN");
    values[1][2][3] = 1e300;
    file = (NpyFile){"<f8", "4, 4, 3", values, sizeof values, true};
    assert_fails(open_path(&arena, scratch_npy(&arena, folder, "a.npy", file), "scalar", "xyt"),
                 "item (3, 2, 1) is 1e+300");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_gives_the_same_frames),
        cmocka_unit_test(names_in_a_folder_give_the_splits),
        cmocka_unit_test(nested_and_listed_splits_stay_apart),
        cmocka_unit_test(channels_are_declared_in_words),
        cmocka_unit_test(tests_take_what_training_left),
        cmocka_unit_test(bad_arrays_are_refused_with_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
