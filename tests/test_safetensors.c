// Safetensors files: exact bytes, rounding, shards, and what is said about damaged ones.
#include "base/half.h"
#include "base/safetensors.h"
#include "support.h"

#include <math.h>

#define TENSOR(name, type, shape, offsets)                                                                   \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

// The header, unpadded, and that many zeros.
static const char *crafted(Arena *arena, const char *header, int64_t zeros) {
    int64_t length = (int64_t)strlen(header);
    char *bytes = NEW(arena, char, 8 + length + zeros + 1);
    memcpy(bytes, &length, 8);
    memcpy(bytes + 8, header, length + 1);
    return scratch_file(arena, scratch_folder(arena), "model.safetensors", bytes, 8 + length + zeros);
}

static void writes_the_documented_bytes(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const float values[] = {1, -2.5f};
    const StoredTensor tensors[] = {{"h", STORED_F16, {0}, values, NULL},
                                    {"i", STORED_I32, {1, {2}}, values, NULL}};
    const char *path = path_join(&arena, scratch_folder(&arena), "a.safetensors");
    assert_ok(safetensors_write(path, tensors, 2, NULL, &error));
    static const char EXPECTED[] = "\x90\0\0\0\0\0\0\0{\"__metadata__\":{\"format\":\"pt\"}," TENSOR(
        "i", "I32", "[2]", "[0,8]") "," TENSOR("h", "F16", "[]",
                                               "[8,10]") "}      \1\0\0\0\xfe\xff\xff\xff\0\x3c";
    Bytes file;
    assert_ok(file_map(&file, &arena, path, &error));
    assert_int_equal(file.size, sizeof EXPECTED - 1);
    assert_memory_equal(file.data, EXPECTED, file.size);
    const StoredTensor twins[] = {tensors[0], tensors[0]};
    assert_fails(safetensors_write(path, twins, 2, NULL, &error), "tensor h is repeated");
}

static void shards_of_each_type_read_back(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const Shape shape = {2, {7, 10001}};
    int64_t count = shape_count(shape);
    float *values = NEW(&arena, float, count), *loaded = NEW(&arena, float, count);
    for (int64_t i = 0; i < count; i++) values[i] = (float)(i % 251 - 125) / 4;
    const char *folder = scratch_folder(&arena), *names[] = {"f32", "f16", "bf16", "i32"};
    Safetensors files = {0};
    for (StoredType type = 0; type < STORED_OTHER; type++) {
        const char *path = path_join(&arena, folder, names[type]);
        json_t *metadata = json_keep(&arena, json_pack("{s:s}", "last", names[type]));
        assert_ok(safetensors_write(path, &(StoredTensor){names[type], type, shape, values, NULL}, 1,
                                    metadata, &error));
        assert_ok(safetensors_read(&files, &arena, path, &error));
        assert_fails(safetensors_read(&files, &arena, path, &error), "is also in");
    }
    assert_string_equal(json_string_value(json_object_get(files.metadata, "last")), "i32");
    for (StoredType type = 0; type < STORED_I32; type++) {
        memset(loaded, 0, count * sizeof *loaded);
        assert_ok(safetensors_floats(loaded, safetensors_find(&files, names[type]), shape, &error));
        assert_memory_equal(loaded, values, count * sizeof *values);
    }
    assert_null(safetensors_find(&files, "absent"));
    assert_fails(safetensors_floats(loaded, safetensors_find(&files, "i32"), shape, &error),
                 "i32: tensor i32 must be F32");
    assert_fails(safetensors_floats(loaded, safetensors_find(&files, "f16"), (Shape){2, {10001, 7}}, &error),
                 "f16 has the shape [7, 10001], but the model needs [10001, 7]");
}

// Every finite value against its definition, and the floats at and beside every midpoint.
static void check_format(void (*widen)(float *, const void *, int64_t),
                         void (*narrow)(uint16_t *, const float *, int64_t), int fraction_bits, int bias) {
    int one = 1 << fraction_bits, infinite = (2 * bias + 1) * one;
    for (int code = 0; code < infinite; code++) {
        int exponent = code / one;
        double step = ldexp(1, (exponent ? exponent : 1) - bias - fraction_bits);
        float value = (float)((code % one + (exponent ? one : 0)) * step), middle = (float)(value + step / 2),
              wide[2];
        const float in[] = {value, -value, nextafterf(middle, 0), middle, nextafterf(middle, INFINITY)};
        const uint16_t expected[] = {code, code | 0x8000, code, code + code % 2, code + 1};
        uint16_t out[5];
        narrow(out, in, 5);
        assert_memory_equal(out, expected, sizeof out);
        widen(wide, expected, 2);
        assert_memory_equal(wide, in, sizeof wide);
    }
    float special[] = {-INFINITY, 3.4e38f, NAN, 0};
    memset(&special[3], 0xff, sizeof(float)); // a NaN that rounding would carry out of
    uint16_t out[4];
    narrow(out, special, 4);
    widen(special, out, 4);
    assert_true(special[0] == -INFINITY && special[1] == INFINITY && isnan(special[2]) && isnan(special[3]));
}

static void halves_round_to_nearest_even(UNUSED void **state) {
    check_format(floats_from_f16, f16_from_floats, 10, 15);
    check_format(floats_from_bf16, bf16_from_floats, 7, 127);
}

static void unusual_legal_files_are_read(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    Safetensors files = {0};
    const char *header = "{\"__metadata__\":null," TENSOR("odd", "F16", "[]", "[3,5]") "," TENSOR(
        "empty", "F32", "[0,4]", "[3,3]") "," TENSOR("mask", "BOOL", "[3]",
                                                     "[0,3]") "," TENSOR("ids", "I64", "[1]", "[5,13]") "}";
    assert_ok(safetensors_read(&files, &arena, crafted(&arena, header, 13), &error));
    assert_int_equal(files.tensors.count, 4);
    assert_null(files.metadata);
    float value = 1;
    assert_ok(safetensors_floats(&value, safetensors_find(&files, "odd"), (Shape){0}, &error));
    assert_true(value == 0);
}

static void damage_is_named(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    Safetensors files = {0};
    static const char *const CASES[][2] = {
        {"{" TENSOR("w", "F32", "[3]", "[0,12]") "}", "tensor w is cut short"},
        {"{" TENSOR("w", "F32", "[1]", "[0,4]") "}", "4 stray bytes"},
        {"{" TENSOR("w", "F32", "[1]", "[4,8]") "}", "gap before tensor w"},
        {"{" TENSOR("v", "F32", "[2]", "[0,8]") "," TENSOR("w", "F32", "[1]", "[4,8]") "}", "w overlaps v"},
        {"{" TENSOR("w", "F32", "[1]", "[0,4]") "," TENSOR("w", "F32", "[1]", "[4,8]") "}", "duplicate"},
        {"{" TENSOR("w", "F32", "[3]", "[0,8]") "}", "w: its shape and type need 12 bytes, but it has 8"},
        {"{" TENSOR("w", "F32", "[-1,-2]", "[0,8]") "}", "w: its shape is damaged"},
        {"{" TENSOR("w", "F32", "[4294967296,4294967296]", "[0,0]") "}", "w: its shape is damaged"},
        {"{" TENSOR("w", "F32", "[1,1,1,1,1,1,1,1,2]", "[0,8]") "}", "more than 8 dimensions"},
        {"{" TENSOR("w", "F32", "[2]", "[-8,0]") "}", "w: its dtype, shape or data_offsets"},
        {"{" TENSOR("w", "float", "[2]", "[0,8]") "}", "w: its type float is unknown"},
        {"{\"w\":3}", "w: its dtype, shape or data_offsets"},
        {"{\"__metadata__\":{\"step\":3}}", "names to strings"},
        {"[]", "must hold a JSON object"},
        {"{\"w\"", "not valid JSON"},
    };
    for (int64_t i = 0; i < COUNT(CASES); i++) {
        assert_fails(safetensors_read(&files, &arena, crafted(&arena, CASES[i][0], 8), &error), CASES[i][1]);
        assert_contains(error.message, "model.safetensors: ");
    }
    const char *folder = scratch_folder(&arena);
    const char *pointer = scratch_text(&arena, folder, "a", "version https://git-lfs.github.com/spec/v1\n");
    assert_fails(safetensors_read(&files, &arena, pointer, &error), "git lfs pull");
    assert_fails(
        safetensors_read(&files, &arena, scratch_text(&arena, folder, "b", "<!doctype html>"), &error),
        "not a safetensors file");
    Bytes whole;
    assert_ok(file_map(&whole, &arena, crafted(&arena, CASES[0][0], 12), &error));
    for (int64_t size = 0; size < whole.size; size++)
        assert_fails(
            safetensors_read(&files, &arena, scratch_file(&arena, folder, "c", whole.data, size), &error),
            "cut short");
    assert_int_equal(files.tensors.count, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(writes_the_documented_bytes),
        cmocka_unit_test(shards_of_each_type_read_back),
        cmocka_unit_test(halves_round_to_nearest_even),
        cmocka_unit_test(unusual_legal_files_are_read),
        cmocka_unit_test(damage_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
