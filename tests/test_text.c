// The reader of users' text: files as people save them, and what it says about broken ones.
#include "support.h"
#include "tokenizer/text.h"

#include <zlib.h>

// Each document after a bar, or NULL on failure.
static const char *read_all(Arena *arena, const char *path, Error *error) {
    TextReader *reader = text_open(arena, (Strings){&path, 1, 1}, error);
    if (!reader) return NULL;
    LIST(char) all = {0};
    TextPart part;
    for (int status; (status = text_next(reader, &part, error));) {
        if (status < 0) return NULL;
        assert_in_range(part.size, 1, TEXT_PART_BYTES);
        assert_int_equal(utf8_valid_prefix(part.text, part.size), part.size);
        if (part.starts_document) PUSH(arena, all, '|');
        for (int64_t i = 0; i < part.size; i++) PUSH(arena, all, part.text[i]);
    }
    PUSH(arena, all, 0);
    return all.items;
}

static void assert_reads(Arena *arena, const char *path, const char *expected) {
    Error error;
    const char *text = read_all(arena, path, &error);
    assert_ok(text);
    assert_string_equal(text, expected);
}

static const char *gzipped(Arena *arena, const char *folder, const char *name, const char *text) {
    const char *path = path_join(arena, folder, name);
    gzFile file = gzopen(path, "wb");
    gzputs(file, text);
    assert_int_equal(gzclose(file), Z_OK);
    return path;
}

static void saved_forms_read_as_the_clean_file(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *folder = scratch_folder(&arena);
    const char *rows = "\uFEFF{\"text\":\"a\\nb\"}\r\n\r\n \n{\"text\":\"\"}\n{\"id\":1,\"text\":\"é\"}";
    assert_reads(&arena, scratch_text(&arena, folder, "b/rows.JSONL", rows), "|a\nb|é");
    assert_reads(&arena, gzipped(&arena, folder, "c.json.gz", rows), "|a\nb|é");
    assert_reads(&arena, scratch_text(&arena, folder, "a.txt", "\uFEFFx\r\n\r\ny\rz"), "|x\n\ny\rz");
    scratch_text(&arena, folder, "empty.txt", "");
    scratch_text(&arena, folder, ".hidden", "no");
    assert_reads(&arena, folder, "|x\n\ny\rz|a\nb|é|a\nb|é");
}

static void characters_and_line_ends_survive_every_block_boundary(UNUSED void **state) {
    SCOPED_ARENA(arena);
    const char *folder = scratch_folder(&arena);
    for (int pad = TEXT_PART_BYTES - 16; pad <= TEXT_PART_BYTES; pad++) {
        const char *plain = arena_format(&arena, "%*s🦙\r\né", pad, "");
        const char *row = arena_format(&arena, "{\"text\":\"%*s🦙\\né\"}\r\n", pad, "");
        const char *expected = arena_format(&arena, "|%*s🦙\né", pad, "");
        assert_reads(&arena, scratch_text(&arena, folder, "a.txt", plain), expected);
        assert_reads(&arena, scratch_text(&arena, folder, "a.jsonl", row), expected);
    }
}

static void bad_files_are_named_with_their_line(UNUSED void **state) {
    static const char *const CASES[][3] = {
        {"a.txt", "", "a.txt is empty"},
        {"a.txt", "\uFEFF", "a.txt is empty"},
        {"a.txt", "one\r\ncaf\xe9 au lait\n", "a.txt, line 2: byte 0xe9 is not UTF-8"},
        {"a.txt", "\n\n\xf0\x9f", "line 3: byte 0xf0"},
        {"a.jsonl", "\n\n", "a.jsonl is empty"},
        {"a.jsonl", "{\"text\":\"a\"}\n\n{\"body\":\"b\"}\n", "a.jsonl, line 3: no \"text\""},
        {"a.jsonl", "{\"text\":\"a\"}\n{\"text\":\"b", "a.jsonl, line 2: "},
        {"a.json", "[{\"text\":\"a\"}]", "found a list"},
        {"a.json", "[\n  {\"text\":\"a\"}\n]", "jq -c"},
        {"part-0", "{\"text\":\"a\"}", "named .jsonl or .txt"},
    };
    SCOPED_ARENA(arena);
    Error error;
    const char *folder = scratch_folder(&arena);
    assert_fails(read_all(&arena, folder, &error), "is empty");
    for (int i = 0; i < COUNT(CASES); i++)
        assert_fails(read_all(&arena, scratch_text(&arena, folder, CASES[i][0], CASES[i][1]), &error),
                     CASES[i][2]);
    assert_fails(read_all(&arena, path_join(&arena, folder, "gone"), &error), "gone: No such file");
    assert_fails(read_all(&arena, scratch_file(&arena, folder, "utf16", "a\0b\0", 4), &error), "not UTF-8");
    Bytes whole;
    assert_ok(file_map(&whole, &arena, gzipped(&arena, folder, "a.gz", "some text"), &error));
    const char *cut = scratch_file(&arena, folder, "cut.gz", whole.data, whole.size - 5);
    assert_fails(read_all(&arena, cut, &error), "truncated");
}

static void rows_know_their_line(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    const char *path = scratch_text(&arena, scratch_folder(&arena), "rows", "\n{\"n\":2}\n\n{\"n\":4}");
    JsonLines *lines = json_lines_open(&arena, path, &error);
    assert_ok(lines);
    JsonRow row;
    for (int line = 2; line <= 4; line += 2) {
        assert_int_equal(json_lines_next(lines, &row, &error), 1);
        assert_int_equal(row.line, line);
        assert_int_equal(json_integer_value(json_member(row.value, "n")), line);
    }
    assert_int_equal(json_lines_next(lines, &row, &error), 0);
}

static void whole_files_have_a_limit(UNUSED void **state) {
    SCOPED_ARENA(arena);
    Error error;
    Bytes text;
    const char *path =
        gzipped(&arena, scratch_folder(&arena), "a", arena_format(&arena, "\uFEFF%99999s\r\n", "z"));
    assert_ok(text_file_read(&text, &arena, path, 100000, &error));
    assert_string_equal((const char *)text.data + text.size - 3, " z\n");
    assert_fails(text_file_read(&text, &arena, path, 99999, &error), "limit of 99999 bytes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saved_forms_read_as_the_clean_file),
        cmocka_unit_test(characters_and_line_ends_survive_every_block_boundary),
        cmocka_unit_test(bad_files_are_named_with_their_line),
        cmocka_unit_test(rows_know_their_line),
        cmocka_unit_test(whole_files_have_a_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
