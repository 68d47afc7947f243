// Loads and saves a tokenizer's files. Those that only other programs read are carried along as they are.
#include "base/text_file.h"
#include "tokenizer/vocabulary.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const FILE_NAMES[TOKENIZER_FILES] = {"tokenizer.model", "tokenizer.json",
                                                        "special_tokens_map.json", "added_tokens.json",
                                                        "chat_template.jinja"};
static const char CONFIG_NAME[] = "tokenizer_config.json";

static const char *file_in_folder(Arena *arena, const char *folder) {
    for (int i = FILE_MODEL; i <= FILE_JSON; i++) {
        const char *path = path_join(arena, folder, FILE_NAMES[i]);
        if (path_exists(path)) return path;
    }
    return NULL;
}

bool tokenizer_in_folder(const char *folder) {
    SCOPED_ARENA(arena);
    return file_in_folder(&arena, folder);
}

// The special token that a tokenizer.json's post-processor puts before a text, or -1.
static int32_t first_of_template(const Vocabulary *vocabulary, const json_t *processor) {
    const json_t *steps = json_member(processor, "processors");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (json_member(json_array_get(steps, i), "single")) processor = json_array_get(steps, i);
    const json_t *start = json_array_get(json_member(processor, "single"), 0);
    return vocabulary_role(vocabulary, json_member(json_member(start, "SpecialToken"), "id"));
}

static bool read_file(Bytes files[TOKENIZER_FILES], int kind, Arena *arena, const char *path, Error *error) {
    if (kind == FILE_JSON) return text_file_read(files + kind, arena, path, JSON_MAX_BYTES, error);
    return file_map(files + kind, arena, path, error) &&
           (files[kind].size <= JSON_MAX_BYTES ||
            FAIL(error, "%s is over the limit of %d bytes; check that it is the right file", path,
                 JSON_MAX_BYTES));
}

static bool load_file(Tokenizer **out, Arena *arena, const char *path, Error *error) {
    SCOPED_ARENA(scratch);
    int kind = path_has_ending(path, ".json") ? FILE_JSON : FILE_MODEL;
    const char *folder = dirname(arena_format(&scratch, "%s", path)), *json_path = path;
    bool alone = !path_has_ending(path, FILE_NAMES[kind]); // the files beside it may be another's
    Bytes files[TOKENIZER_FILES] = {0};
    if (!read_file(files, kind, arena, path, error)) return false;
    for (int i = kind + 1; i < TOKENIZER_FILES && !alone; i++) {
        const char *other = path_join(&scratch, folder, FILE_NAMES[i]);
        if (path_exists(other) && !read_file(files, i, arena, other, error)) return false;
        if (i == FILE_JSON) json_path = other;
    }
    json_t *config = NULL, *json = NULL;
    const char *beside = path_join(&scratch, folder, CONFIG_NAME);
    if ((kind == FILE_JSON || !alone) && path_exists(beside) &&
        !(config = json_read_object(arena, beside, error)))
        return false;
    if (files[FILE_JSON].data &&
        !(json = json_parse_object(&scratch, files[FILE_JSON], JSON_ALLOW_NUL, json_path, error)))
        return false;
    Tokenizer *tokenizer =
        kind == FILE_MODEL
            ? sentencepiece_tokenizer(arena, files[kind], config, error)
            : json_tokenizer(arena, json, config ? config : json_keep(arena, json_object()), error);
    if (!tokenizer) return FAIL_AT(error, "%s", path);
    memcpy(tokenizer->vocabulary->files, files, sizeof files);
    if (json)
        tokenizer->first = first_of_template(tokenizer->vocabulary, json_member(json, "post_processor"));
    *out = tokenizer;
    return true;
}

Tokenizer *tokenizer_load(Arena *arena, const char *path, Error *error) {
    const char *file = path_is_folder(path) ? file_in_folder(arena, path) : path;
    if (!file) error_set(error, false, "%s has no %s or %s", path, FILE_NAMES[0], FILE_NAMES[1]);
    Tokenizer *tokenizer = NULL;
    return file && load_file(&tokenizer, arena, file, error) ? tokenizer : NULL;
}

static json_t *template_json(const char *name, int32_t id) {
    json_t *first = json_pack("{s{ss si}}", "SpecialToken", "id", name, "type_id", 0),
           *a = json_pack("{s{ss si}}", "Sequence", "id", "A", "type_id", 0),
           *b = json_pack("{s{ss si}}", "Sequence", "id", "B", "type_id", 0);
    return json_pack("{ss s[OO] s[Oooo] s{s{ss s[i] s[s]}}}", "type", "TemplateProcessing", "single", first,
                     a, "pair", first, a, first, b, "special_tokens", name, "id", name, "ids", id, "tokens",
                     name);
}

// transformers takes the first token from tokenizer.json if there is one; llama.cpp, from the config.
static void set_first(Vocabulary *vocabulary, Arena *arena, int32_t first) {
    const char *name = NULL;
    for (int64_t i = 0; i < vocabulary->named.count; i++)
        if (vocabulary->named.items[i].id == first) name = (const char *)vocabulary->named.items[i].name.data;
    json_t *config = vocabulary->config = json_keep(arena, json_deep_copy(vocabulary->config));
    json_object_set_new(config, "add_bos_token", json_boolean(name));
    Bytes *file = &vocabulary->files[FILE_JSON];
    if (!file->data) {
        if (name) json_object_set_new(config, "bos_token", json_string(name));
        if (json_member(config, "special_tokens_pattern"))
            json_object_set_new(config, "special_tokens_pattern", json_string(name ? "bos" : "none"));
        return;
    }
    json_t *json = json_keep(arena, json_loadb((const char *)file->data, file->size, JSON_ALLOW_NUL, NULL));
    json_object_set_new(json, "post_processor", name ? template_json(name, first) : json_null());
    char *text = json_dumps(json, JSON_INDENT(1));
    arena_defer(arena, free, text);
    *file = (Bytes){(uint8_t *)text, (int64_t)strlen(text)};
}

bool tokenizer_save_with_first(const Tokenizer *tokenizer, int32_t first, const char *folder, Error *error) {
    SCOPED_ARENA(arena);
    Vocabulary *saved = memcpy(NEW(&arena, Vocabulary, 1), tokenizer->vocabulary, sizeof *saved);
    if (first != tokenizer->first) set_first(saved, &arena, first);
    if (!folder_create(folder, error) ||
        !json_write(path_join(&arena, folder, CONFIG_NAME), saved->config, error))
        return false;
    for (int i = TOKENIZER_FILES - 1; i >= 0; i--) {
        const char *path = path_join(&arena, folder, FILE_NAMES[i]);
        if (saved->files[i].data && !file_write(path, saved->files[i].data, saved->files[i].size, error))
            return false;
        if (!saved->files[i].data && unlink(path) && errno != ENOENT)
            return FAIL(error, "cannot remove %s: %s", path, strerror(errno));
    }
    return true;
}

bool tokenizer_save(const Tokenizer *tokenizer, const char *folder, Error *error) {
    return tokenizer_save_with_first(tokenizer, tokenizer->first, folder, error);
}
