// Every command that reads users' text, on files as people save, name and pipe them.
#include "commands.h"
#include "image_files.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define TINY "--dim 16 --layers 1 --heads 2 --batch-size 2 --steps 2 "
#define WEIGHTS "out/model.safetensors"

static const char PROSE[] = "Café, кофе and 珈琲 ☕\n\nare served from 8 until 11.\n",
                  ROWS[] = "{\"text\": \"Café 珈琲\"}\n{\"text\": \"one\\r\\ntwo\"}\n{\"text\": \"кофе\"}\n",
                  PAIRS[] = "{\"id\": \"é\", \"input\": \"Who?\", \"output\": \"Zoë\"}\n"
                            "{\"id\": \"b\", \"input\": \"Где?\", \"output\": \"here\"}\n",
                  ANSWERS[] = "{\n\"é\": \"Zoë\",\n\"b\": \"there\"\n}\n";

static int set_up(UNUSED void **state) {
    enter_scratch_folder(&arena);
    scratch_text(&arena, ".", "prose.txt", PROSE);
    scratch_text(&arena, ".", "pairs.jsonl", PAIRS);
    scratch_text(&arena, ".", "answers.json", ANSWERS);
    OK("train --data prose.txt --tokenizer bytes " TINY "--out lm");
    return 0;
}

// With a byte order mark and CRLF. In JSON, where they mean nothing, also blank lines and no last newline.
static const char *as_on_windows(const char *text) {
    const bool json = *text == '{';
    char *saved = NEW(&arena, char, 4 + 6 * strlen(text)), *end = stpcpy(saved, "\uFEFF");
    for (; *text; text++)
        if (*text != '\n')
            *end++ = *text;
        else if (!json || text[1])
            end = stpcpy(end, json ? "\r\n \r\n" : "\r\n");
    return saved;
}

static const char *gzipped(const char *path, const char *text) {
    gzFile file = gzopen(path, "wb");
    gzputs(file, text);
    assert_int_equal(gzclose(file), Z_OK);
    return path;
}

// Returns the redirection that makes it standard input: a socket, as some parents give for a pipe.
static const char *piped(const char *text) {
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_int_equal(write(ends[1], text, strlen(text)), strlen(text));
    assert_int_equal(dup2(ends[0], 9), 9);
    close(ends[0]);
    close(ends[1]);
    return "<&9";
}

typedef struct {
    const char *command; // up to the file's name
    const char *text, *ending;
    const char *result; // the file that holds it; NULL for the output
    bool takes_pipes;
} Reader;

static const Reader READERS[] = {
    {"train --tokenizer bytes " TINY "--out out --data", PROSE, "txt", WEIGHTS, true},
    {"train --init lm --steps 2 --batch-size 2 --out out --data", ROWS, "jsonl", WEIGHTS, false},
    {"train --init lm --steps 2 --batch-size 2 --out out --data", PAIRS, "jsonl", WEIGHTS, false},
    {"prepare --tokenizer bytes --out out --data", PROSE, "txt", "out/shard_000000.bin", true},
    {"tokenizer train --out out --data", PROSE, "txt", "out/tokenizer.model", true},
    {"tokenizer encode bytes --data", ROWS, "jsonl", NULL, false},
    {"tokenizer decode bytes <", "67 97\n102 195 169\n", "txt", NULL, false},
    {"generate lm --max-tokens 4 --json --prompt-file", PROSE, "txt", NULL, true},
    {"score lm --data", ROWS, "jsonl", NULL, true},
    {"eval perplexity lm --data", PROSE, "txt", NULL, true},
    {"eval scrolls --task qasper --predictions answers.json --data", PAIRS, "jsonl", NULL, true},
    {"eval scrolls --task qasper --data pairs.jsonl --predictions", ANSWERS, "json", NULL, true},
};

static uint64_t result_of(const Reader *reader, const char *file) {
    Error error;
    const char *out = OK("%s %s", reader->command, file).out, *speed = strstr(out, "\"prefill_tokens_per_s");
    Bytes bytes = {(const uint8_t *)out, speed ? speed - out : (int64_t)strlen(out)};
    if (reader->result) {
        assert_ok(file_map(&bytes, &arena, reader->result, &error));
        assert_int_equal(rename("out", scratch_folder(&arena)), 0);
    }
    assert_true(bytes.size > 0);
    return hash_bytes(0, bytes.data, bytes.size);
}

static void saved_forms_give_the_clean_result(UNUSED void **state) {
    for (const Reader *r = READERS; r < READERS + COUNT(READERS); r++) {
        const uint64_t clean =
            result_of(r, scratch_text(&arena, ".", arena_format(&arena, "clean.%s", r->ending), r->text));
        const char *saved = as_on_windows(r->text),
                   *name = gzipped(arena_format(&arena, "./-Copy of é, \"100%%s\".%s.GZ",
                                                strcmp(r->ending, "jsonl") == 0 ? "JSONL" : r->ending),
                                   saved);
        require(result_of(r, arena_format(&arena, "'%s'", name)) == clean, "%s", r->command);
        require(!r->takes_pipes || result_of(r, arena_format(&arena, "/dev/stdin %s", piped(saved))) == clean,
                "%s, from a pipe", r->command);
    }
}

static void other_encodings_are_named_with_their_line(UNUSED void **state) {
    for (const Reader *r = READERS; r < READERS + COUNT(READERS); r++) {
        const char *name = arena_format(&arena, "bad.%s", r->ending);
        const bool wide = (r - READERS) % 2;
        const char *path = wide ? scratch_file(&arena, ".", name, "\xff\xfe{\0}\0", 6)
                                : scratch_text(&arena, ".", name, "\n\ncaf\xe9\n");
        const Outcome outcome = phasor(&arena, "%s %s", r->command, path);
        assert_stopped(outcome, 1,
                       wide ? "line 1: byte 0xff is not UTF-8" : "line 3: byte 0xe9 is not UTF-8");
        assert_contains(outcome.err, strchr(r->command, '<') ? "/dev/stdin" : name);
    }
}

static void the_vocabulary_follows_the_text_and_not_the_file(UNUSED void **state) {
    enum { SIZE = 512000 }; // from where it is 1024
    char *text = NEW(&arena, char, SIZE + 8);
    for (int at = 0, word = 0; at < SIZE; word = (word + 1) % 600)
        at += sprintf(text + at, " %c%c%c", 'a' + word % 26, 'a' + word / 26, 'a' + word % 7);
    assert_contains(OK("tokenizer train --data %s --out packed", gzipped("words.gz", text)).out,
                    "1024 tokens");
}

static void each_document_gets_a_line_of_ids(UNUSED void **state) {
    scratch_text(&arena, ".", "two.jsonl", "{\"text\": \"ab\"}\n{\"text\": \"c\"}\n");
    assert_string_equal(OK("tokenizer encode bytes --data two.jsonl").out, "97 98\n99\n");
    assert_string_equal(OK("tokenizer encode bytes --data two.jsonl --json").out,
                        "{\"ids\": [97, 98, 99]}\n");
    assert_string_equal(OK("tokenizer encode bytes --text '' --json").out, "{\"ids\": []}\n");
    assert_refused(phasor(&arena, "tokenizer decode bytes %s", piped("1 2\n3,4\n")), 1, "line 2: '3,4'");
    assert_refused(phasor(&arena, "tokenizer decode bytes 257"), 2, "0 to 256");
    assert_refused(phasor(&arena, "tokenizer encode byte --text a"), 1, "give bytes");
}

static void a_row_may_hold_an_unsigned_hash(UNUSED void **state) {
    scratch_text(&arena, ".", "hashed.jsonl", "{\"simhash\": 18446744073709551615, \"text\": \"ab\"}\n");
    assert_string_equal(OK("tokenizer encode bytes --data hashed.jsonl").out, "97 98\n");
}

static void models_and_shards_keep_their_tokenizers(UNUSED void **state) {
    OK("export lm --out exported");
    OK("prepare --tokenizer bytes --data prose.txt --out prepared");
    assert_refused(phasor(&arena, "tokenizer train --data prose.txt --overwrite --out exported"), 1,
                   "needs its own tokenizer");
    assert_refused(phasor(&arena, "tokenizer train --data prose.txt --overwrite --out prepared"), 1,
                   "shards");
    assert_refused(phasor(&arena, "export lm --overwrite --out prepared"), 1, "shards");
    assert_refused(phasor(&arena, "train --data prose.txt --overwrite --out prepared"), 1, "shards");
}

static void rows_never_pass_for_prose(UNUSED void **state) {
    assert_stopped(phasor(&arena, "eval perplexity lm --data /dev/stdin %s", piped(ROWS)), 1, "ln -s");
    assert_int_equal(mkfifo("piped.jsonl", 0600), 0);
    const Process preparing =
        phasor_start(&arena, "prepare --tokenizer bytes --data piped.jsonl --out named");
    FILE *fifo = fopen("piped.jsonl", "w");
    require(fifo && fputs(ROWS, fifo) >= 0 && fclose(fifo) == 0, "cannot write the pipe");
    assert_contains(phasor_wait(&arena, preparing).out, "3 documents");
    assert_stopped(phasor(&arena, "train --init lm --data piped.jsonl"), 2, "is a pipe");
    scratch_text(&arena, "parts", "README.md", PROSE);
    scratch_text(&arena, "parts", "part-1.jsonl", PAIRS);
    assert_stopped(phasor(&arena, "train --init lm --data parts"), 1, "has no train.jsonl");
}

// The program stays in the C locale, which cannot spell the folder's name.
static void a_zip_may_hold_any_names(UNUSED void **state) {
    assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
    struct archive *zip = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    archive_write_set_format_zip(zip);
    assert_int_equal(archive_write_open_filename(zip, "task.zip"), ARCHIVE_OK);
    archive_entry_set_pathname(entry, "données/validation.jsonl");
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_write_header(zip, entry);
    archive_write_data(zip, PAIRS, strlen(PAIRS));
    archive_entry_free(entry);
    assert_int_equal(archive_write_free(zip), ARCHIVE_OK);
    assert_string_equal(OK("eval scrolls --task qasper --predictions answers.json --data task.zip").out,
                        OK("eval scrolls --task qasper --predictions answers.json --data pairs.jsonl").out);
}

static void long_lines_are_read_or_refused_by_name(UNUSED void **state) {
    const char *words = arena_format(&arena, "%*s", 1 << 20, "x");
    scratch_text(&arena, ".", "long.jsonl",
                 arena_format(&arena, "{\"id\": 1, \"input\": \"%s\", \"output\": \"%s.\"}", words, words));
    assert_contains(OK("prepare --tokenizer bytes --data long.jsonl --out long").out, "2097155 tokens");
    assert_refused(phasor(&arena, "eval scrolls --task qmsum --data long.jsonl --predictions answers.json"),
                   1, "long.jsonl, line 1: \"output\" is over the limit");
    scratch_text(&arena, ".", "long.json", arena_format(&arena, "{\"b\": \"%s.\"}", words));
    assert_refused(phasor(&arena, "eval scrolls --task qmsum --data pairs.jsonl --predictions long.json"), 1,
                   "'b' is over the limit");
}

static void any_path_stays_text_in_a_study(UNUSED void **state) {
#define ODD "-é, \"%s\" <b>"
    Error error;
    scratch_text(&arena, "./" ODD, ODD ".txt", PROSE);
    json_t *study =
        json_keep(&arena, json_pack("{si s[ss] s[{ss s{ss ss si si si si}}]}", "seeds", 1, "arms", "rope",
                                    "none", "domains", "name", ODD, "train", "data", ODD ".txt", "tokenizer",
                                    "bytes", "dim", 16, "seq-len", 4, "batch-size", 2, "steps", 1));
    assert_ok(json_write("./" ODD "/study.json", study, &error));
    scratch_text(&arena, "./" ODD, "study.json", as_on_windows(file_text(&arena, "./" ODD "/study.json")));
    OK("compare --out '%s' -- '%s'", ODD "/out", ODD "/study.json");
    const char *page = file_text(&arena, "./" ODD "/out/report.html");
    assert_contains(page, "-é, &#34;%s&#34; &#60;b&#62;.txt");
    assert_null(strstr(page, "\" <b>"));
    assert_contains(file_text(&arena, "./" ODD "/out/results.csv"), "-é, \"\"%s\"\" <b>\",rope,");
}

static void class_folders_may_have_any_name_and_stray_files(UNUSED void **state) {
    const char *names[] = {"-a, \"b\"/1.png", "猫/1.PNG", "猫/2.png"};
    for (int i = 0; i < COUNT(names); i++) scratch_png(&arena, "pets", names[i], 4, 4, 90 * i);
    const char *strays[] = {"README.md", "猫/Thumbs.db", "猫/._1.png", "__MACOSX/猫/1.png", "notes/a.txt"};
    for (int i = 0; i < COUNT(strays); i++) scratch_text(&arena, "pets", strays[i], "not a picture");
    assert_contains(OK("train --model vit --data pets --val-fraction 0 " TINY "--out seen").err,
                    "3 images to train on and 0 to test, in 2 classes");
    const char *line = OK("classify seen pets/猫/1.PNG --top 2").out;
    assert_true(strstr(line, "\t猫\t") && strstr(line, "\t-a, \"b\"\t"));
    assert_refused(phasor(&arena, "classify seen pets/notes"), 1, "pets/notes holds no image");
    scratch_png(&arena, "pets", "caf\xe9/1.png", 4, 4, 0);
    assert_refused(phasor(&arena, "train --model vit --data pets --out never"), 1, "rename its folder");
    assert_false(path_exists("never"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saved_forms_give_the_clean_result),
        cmocka_unit_test(other_encodings_are_named_with_their_line),
        cmocka_unit_test(the_vocabulary_follows_the_text_and_not_the_file),
        cmocka_unit_test(each_document_gets_a_line_of_ids),
        cmocka_unit_test(a_row_may_hold_an_unsigned_hash),
        cmocka_unit_test(models_and_shards_keep_their_tokenizers),
        cmocka_unit_test(rows_never_pass_for_prose),
        cmocka_unit_test(a_zip_may_hold_any_names),
        cmocka_unit_test(long_lines_are_read_or_refused_by_name),
        cmocka_unit_test(any_path_stays_text_in_a_study),
        cmocka_unit_test(class_folders_may_have_any_name_and_stray_files),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
