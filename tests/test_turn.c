// Turning pictures and typed fields, against closed forms.
#include "support.h"
#include "vision/data/turn.h"

enum { MAX_GRID_TURNS = 48 }; // of a cube

static bool turns_equal(Turn a, Turn b) {
    for (int i = 0; i < 9; i++)
        if (fabs(a.m[i / 3][i % 3] - b.m[i / 3][i % 3]) > 1e-12) return false;
    return true;
}

static bool is_orthogonal(Turn t) {
    Turn product = {0};
    for (int i = 0; i < 27; i++) product.m[i / 9][i / 3 % 3] += t.m[i / 9][i % 3] * t.m[i / 3 % 3][i % 3];
    return turns_equal(product, (Turn){{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}});
}

// There are only 8 and 48 orthogonal matrices of whole numbers, so distinct ones are all of them.
static void lists_the_grids_group(UNUSED void **state) {
    for (int axes = 2; axes <= 3; axes++)
        for (int64_t i = 0; i < 2 * grid_rotations(axes); i++) {
            Turn turn = grid_turn(axes, i);
            assert_true(is_orthogonal(turn) && (axes == 3 || turn.m[2][2] == 1));
            assert_int_equal(turn_is_mirror(turn), i >= grid_rotations(axes));
            assert_int_equal(turns_equal(turn, turn_by_degrees(0)), i == 0);
            for (int j = 0; j < 9; j++) assert_true(turn.m[j / 3][j % 3] == round(turn.m[j / 3][j % 3]));
            for (int64_t j = 0; j < i; j++) assert_false(turns_equal(turn, grid_turn(axes, j)));
        }
    int kept = 0;
    for (int i = 0; i < MAX_GRID_TURNS; i++)
        kept += turn_keeps_shape(grid_turn(3, i), (ImageShape){4, 4, 6, 1});
    assert_int_equal(kept, 16);
}

// Under the uniform distribution each entry that moves has mean 0 and mean square 1 / axes.
static void draws_rotations_uniformly(UNUSED void **state) {
    enum { DRAWS = 4000 };
    for (int axes = 2; axes <= 3; axes++)
        for (Turning turning = TURNING_QUARTER; turning <= TURNING_ANY; turning++) {
            Random random = random_named(0, "turns");
            double sums[9] = {0}, squares[9] = {0};
            for (int draw = 0; draw < DRAWS; draw++) {
                Turn turn = turn_at_random(turning, axes, &random);
                assert_true(is_orthogonal(turn) && !turn_is_mirror(turn));
                for (int i = 0; i < axes * axes; i++) {
                    sums[i] += turn.m[i / axes][i % axes];
                    squares[i] += pow(turn.m[i / axes][i % axes], 2);
                }
            }
            for (int i = 0; i < axes * axes; i++) {
                assert_near(sums[i] / DRAWS, 0, 0.05);
                assert_near(squares[i] / DRAWS, 1.0 / axes, 0.04);
            }
        }
}

static void quarter_turns_move_whole_pixels(UNUSED void **state) {
    const float in[] = {1, 2, 3, 4, 5, 6, 7, 8, 9}, quarter[] = {7, 4, 1, 8, 5, 2, 9, 6, 3};
    float out[9];
    turn_values(out, in, (Canvas){.shape = {3, 3, 1, 1}}, turn_by_degrees(0));
    assert_memory_equal(out, in, sizeof in);
    turn_values(out, in, (Canvas){.shape = {3, 3, 1, 1}}, turn_by_degrees(90));
    assert_memory_equal(out, quarter, sizeof in);
    turn_values(out, in, (Canvas){.shape = {4, 2, 1, 1}}, turn_by_degrees(180));
    assert_memory_equal(out, ((float[]){8, 7, 6, 5, 4, 3, 2, 1}), 8 * sizeof(float));
}

// At 45 degrees a corner of a 3 x 3 grid reads the point (-sqrt 2, 0), which is 0.41 of a cell outside.
static void pictures_fade_at_the_edge_and_periodic_fields_wrap(UNUSED void **state) {
    const float ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    float out[9];
    turn_values(out, ones, (Canvas){.shape = {3, 3, 1, 1}}, turn_by_degrees(45));
    for (int i = 0; i < 9; i++) assert_near(out[i], i % 2 || i == 4 ? 1 : 2 - M_SQRT2, 1e-6);
    Channels channels;
    Error error;
    assert_ok(channels_parse(&channels, "scalar", 2, &error));
    turn_values(out, ones, (Canvas){{3, 3, 1, 1}, &channels, .periodic = true}, turn_by_degrees(45));
    for (int i = 0; i < 9; i++) assert_near(out[i], 1, 1e-6);
}

enum { SIDE = 9, WIDTH = 8, CENTRE = SIDE * SIDE * SIDE / 2 };

// s = (a . p)^2, u = a (b . p) + c, w = curl u = b x a and h = u . w: one of each type, and all of a degree
// that the cubic reproduces.
static void fill_flow(float *values, const double abc[3][3]) {
    const double *a = abc[0], *b = abc[1], *c = abc[2];
    for (int cell = 0; cell < SIDE * SIDE * SIDE; cell++, values += WIDTH) {
        const int p[] = {cell % SIDE - SIDE / 2, cell / SIDE % SIDE - SIDE / 2,
                         cell / SIDE / SIDE - SIDE / 2};
        values[0] = (float)pow(a[0] * p[0] + a[1] * p[1] + a[2] * p[2], 2);
        values[7] = 0;
        for (int i = 0; i < 3; i++) {
            values[1 + i] = (float)(a[i] * (b[0] * p[0] + b[1] * p[1] + b[2] * p[2]) + c[i]);
            values[4 + i] = (float)(b[(i + 1) % 3] * a[(i + 2) % 3] - b[(i + 2) % 3] * a[(i + 1) % 3]);
            values[7] += values[1 + i] * values[4 + i];
        }
    }
}

// Turning the field must give the field of the turned a, b and c.
static void each_type_turns_as_physics_says(UNUSED void **state) {
    static float in[SIDE * SIDE * SIDE * WIDTH], out[COUNT(in)], expected[COUNT(in)];
    const double abc[3][3] = {{0.3, -0.7, 0.5}, {0.9, 0.2, -0.4}, {-0.1, 0.6, 0.8}};
    Channels channels;
    Error error;
    assert_ok(channels_parse(&channels, "scalar,vector,pseudo-vector:input,pseudo-scalar", 3, &error));
    fill_flow(in, abc);
    Random random = random_named(0, "turns");
    for (int number = 0; number < MAX_GRID_TURNS + 8; number++) {
        Turn turn = number < MAX_GRID_TURNS ? grid_turn(3, number) : turn_at_random(TURNING_ANY, 3, &random);
        double turned[3][3] = {0};
        for (int i = 0; i < 27; i++) turned[i / 9][i / 3 % 3] += turn.m[i / 3 % 3][i % 3] * abc[i / 9][i % 3];
        fill_flow(expected, turned);
        turn_values(out, in, (Canvas){{SIDE, SIDE, SIDE, WIDTH}, .channels = &channels}, turn);
        for (int i = 0; i < 27; i++) { // the middle cells, whose taps all lie on the grid
            int cell = CENTRE + (i / 9 - 1) * SIDE * SIDE + (i / 3 % 3 - 1) * SIDE + i % 3 - 1;
            for (int at = cell * WIDTH; at < (cell + 1) * WIDTH; at++)
                assert_near(out[at], expected[at], 1e-5);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_the_grids_group),
        cmocka_unit_test(draws_rotations_uniformly),
        cmocka_unit_test(quarter_turns_move_whole_pixels),
        cmocka_unit_test(pictures_fade_at_the_edge_and_periodic_fields_wrap),
        cmocka_unit_test(each_type_turns_as_physics_says),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
