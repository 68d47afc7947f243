// Finds, maps and writes token shards: 256 int32 (magic, version, count, zeros), then the tokens.
#include "tokenizer/shards.h"

#include "base/format.h"
#include "base/lock.h"
#include "tokenizer/stream.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

enum { HEADER_BYTES = 1024, MANIFEST_VERSION = 1, MAX_SHARDS = 50000 };

static const struct {
    int32_t magic, version;
} FORMS[] = {[2] = {20240520, 1}, [4] = {20240801, 7}}; // by bytes a token

static const char MANIFEST[] = "shards.json";
static const char UNFINISHED[] = "shards.json.partial"; // exists from the start of `prepare` to its end

#define SHARD_NAME "shard_[0-9][0-9][0-9][0-9][0-9][0-9].bin"

static const char *folder_of(Arena *arena, const char *path) {
    return path_is_folder(path) ? path : dirname(arena_format(arena, "%s", path));
}

static bool holds(const char *folder, const char *name) {
    SCOPED_ARENA(arena);
    return path_exists(path_join(&arena, folder, name));
}

static const char *hash_text(Arena *arena, const Tokenizer *tokenizer) {
    return arena_format(arena, "%016" PRIx64, tokenizer_hash(tokenizer));
}

// Appends the path's shards, and notes a file that is neither a shard nor part of a tokenizer.
static bool find_shards(Strings *shards, const char **other, Arena *arena, const char *path, bool raw_tokens,
                        Error *error) {
    Strings files = {0};
    if (!folder_walk(&files, arena, path, error)) return false;
    bool folder = path_is_folder(path);
    for (int64_t i = 0; i < files.count; i++) {
        const char *file = files.items[i];
        if (path_has_ending(file, ".bin") || (raw_tokens && !folder))
            PUSH(arena, *shards, file);
        else if (!folder || (!strstr(file + strlen(path), "tokenizer") && !holds(path, MANIFEST)))
            *other = file;
    }
    return true;
}

bool corpus_kind(CorpusKind *kind, Arena *arena, const CorpusSource *source, Error *error) {
    *kind = (CorpusKind){.shards = source->raw_tokens};
    const char *text = NULL, *shards = NULL;
    for (int64_t i = 0; i < source->paths.count; i++) {
        const char *path = source->paths.items[i], *folder = folder_of(arena, path);
        Strings found = {0};
        if (!find_shards(&found, &text, arena, path, source->raw_tokens, error)) return false;
        if ((found.count || folder == path) && holds(folder, UNFINISHED))
            return FAIL(error, "%s is unfinished; wait for `prepare`, or run it again", folder);
        if (found.count == 0 && !(folder == path && holds(folder, MANIFEST))) continue;
        kind->shards = true;
        shards = found.count ? found.items[0] : path;
        if (!kind->tokenizer_folder && tokenizer_in_folder(folder)) kind->tokenizer_folder = folder;
    }
    return !shards || !text ||
           FAIL(error, "the data mixes token shards (%s) with other files (%s); name only one kind", shards,
                text);
}

static bool map_shard(Corpus *corpus, Arena *arena, const char *path, bool raw_tokens, Error *error) {
    if (corpus->pieces.count == MAX_SHARDS)
        return FAIL(error, "more than %d shards; use larger ones", MAX_SHARDS);
    Bytes file;
    if (!file_map(&file, arena, path, error)) return false;
    if (file.size == 0) return FAIL(error, "%s is empty; make the shard again", path);
    int32_t header[3] = {0};
    memcpy(header, file.data, min64(file.size, sizeof header));
    int width = header[0] == FORMS[4].magic ? 4 : 2;
    CorpusPiece piece = {
        .tokens = file.data, .start = corpus->count, .count = file.size / 2, .width = width, .path = path};
    if (header[0] == FORMS[width].magic) {
        int64_t expected = HEADER_BYTES + (int64_t)header[2] * width;
        if (header[1] != FORMS[width].version)
            return FAIL(error, "%s has shard version %d, and Phasor reads %d", path, header[1],
                        FORMS[width].version);
        if (header[2] < 0 || file.size != expected)
            return FAIL(
                error, "%s has %" PRId64 " bytes, but its header promises %" PRId64 "; copy or make it again",
                path, file.size, expected);
        piece.tokens += HEADER_BYTES;
        piece.count = header[2];
    } else if (!raw_tokens) {
        return FAIL(error, "%s has no llm.c shard header; add --raw-tokens if it is bare uint16 tokens",
                    path);
    } else if (file.size % 2) {
        return FAIL(error, "%s has an odd size, so it is not uint16 tokens; copy or make it again", path);
    }
    PUSH(arena, corpus->pieces, piece);
    corpus->count += piece.count;
    return true;
}

// Checks that the manifest's tokenizer is `*hash`, which it sets if NULL.
static const json_t *read_manifest(Arena *arena, const char *folder, const char **hash, Error *error) {
    const char *path = path_join(arena, folder, MANIFEST);
    const json_t *manifest = json_read_object(arena, path, error);
    if (!manifest || !format_is_readable(manifest, MANIFEST_VERSION, path, error)) return NULL;
    json_int_t version = json_integer_value(json_member(manifest, FORMAT_VERSION_KEY));
    json_int_t vocab_size = json_integer_value(json_member(manifest, "vocab_size"));
    const char *its_hash = json_string_value(json_member(manifest, "tokenizer_hash"));
    if (!*hash) *hash = its_hash;
    if (version < 1 || vocab_size < 1 || vocab_size > MAX_VOCAB_SIZE || !its_hash ||
        !json_array_size(json_member(manifest, "shards")))
        error_set(error, false, "%s is damaged; run `prepare` again", path);
    else if (strcmp(*hash, its_hash) != 0)
        error_set(error, false,
                  "%s was prepared with another tokenizer; use its own, or prepare the text again", folder);
    else
        return manifest;
    return NULL;
}

static bool map_listed(Corpus *corpus, Arena *arena, const char *folder, const json_t *list, Error *error) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        const char *name = json_string_value(json_member(entry, "file"));
        if (!name || strchr(name, '/'))
            return FAIL(error, "%s/%s is damaged; run `prepare` again", folder, MANIFEST);
        int64_t before = corpus->count;
        if (!map_shard(corpus, arena, path_join(arena, folder, name), false, error)) return false;
        if (corpus->count - before != json_integer_value(json_member(entry, "tokens")))
            return FAIL(error, "%s/%s is not the shard that %s lists; run `prepare` again", folder, name,
                        MANIFEST);
    }
    return true;
}

bool shards_open(Corpus *corpus, Arena *arena, const CorpusSource *source, Error *error) {
    SCOPED_ARENA(scratch);
    const char *hash = source->tokenizer ? hash_text(&scratch, source->tokenizer) : NULL, *checked = "",
               *other;
    for (int64_t i = 0; i < source->paths.count; i++) {
        const char *path = source->paths.items[i], *folder = folder_of(&scratch, path);
        if (holds(folder, MANIFEST) && (folder == path || strcmp(folder, checked) != 0)) {
            const json_t *manifest = read_manifest(&scratch, checked = folder, &hash, error);
            if (!manifest) return false;
            if (!corpus->vocab_size)
                corpus->vocab_size = json_integer_value(json_member(manifest, "vocab_size"));
            if (folder == path) {
                if (!map_listed(corpus, arena, folder, json_member(manifest, "shards"), error)) return false;
                continue;
            }
        }
        Strings files = {0};
        if (!find_shards(&files, &other, arena, path, source->raw_tokens, error)) return false;
        if (files.count == 0)
            return FAIL(error, "%s has no .bin files; name the token files themselves", path);
        for (int64_t j = 0; j < files.count; j++) {
            const char *parent = folder_of(&scratch, files.items[j]);
            if (strcmp(parent, folder) != 0 && (holds(parent, MANIFEST) || holds(parent, UNFINISHED)))
                return FAIL(error, "%s was made by `prepare`; name it, not the folder above it", parent);
            if (!map_shard(corpus, arena, files.items[j], source->raw_tokens, error)) return false;
        }
    }
    return true;
}

static bool is_our_shard(const char *path) {
    const char *name = strrchr(path, '/') + 1;
    return fnmatch(SHARD_NAME, name, 0) == 0 || fnmatch(SHARD_NAME ".partial", name, 0) == 0;
}

bool corpus_folder_is_free(const char *folder, Error *error) {
    SCOPED_ARENA(arena);
    Strings files = {0};
    if (path_exists(folder) && !folder_list(&files, &arena, folder, error)) return false;
    bool taken = holds(folder, MANIFEST), unfinished = holds(folder, UNFINISHED);
    for (int64_t i = 0; i < files.count; i++)
        taken |= path_has_ending(files.items[i], ".bin") && !(unfinished && is_our_shard(files.items[i]));
    return !taken || FAIL(error, "%s already holds shards; remove it or choose another --out", folder);
}

// Those of a `prepare` that did not finish.
static bool remove_shards(const char *folder, Error *error) {
    SCOPED_ARENA(arena);
    Strings files = {0};
    if (!folder_list(&files, &arena, folder, error)) return false;
    for (int64_t i = 0; i < files.count; i++)
        if (is_our_shard(files.items[i]) && !file_remove(files.items[i], error)) return false;
    return true;
}

typedef struct {
    const CorpusPreparation *preparation;
    CorpusTotals *totals;
    Arena *arena;
    int64_t shard_tokens, count; // wanted in each shard, and written to this one
    int width;
    Output *shard; // NULL between shards
    json_t *list;
} Writer;

static bool finish_shard(Writer *writer, Error *error) {
    Output *shard = writer->shard;
    int32_t header[HEADER_BYTES / 4] = {FORMS[writer->width].magic, FORMS[writer->width].version,
                                        writer->count};
    if (fseek(shard->stream, 0, SEEK_SET)) return file_write_failed(shard->path, error);
    fwrite(header, 1, sizeof header, shard->stream);
    json_array_append_new(writer->list, json_pack("{ss sI}", "file", strrchr(shard->path, '/') + 1, "tokens",
                                                  (json_int_t)writer->count));
    writer->shard = NULL;
    writer->count = 0;
    return output_commit(shard, error);
}

static bool start_shard(Writer *writer, Error *error) {
    if (writer->totals->shards == MAX_SHARDS)
        return FAIL_USAGE(error, "more than %d shards; raise --shard-tokens", MAX_SHARDS);
    const char *name = arena_format(writer->arena, "shard_%06" PRId64 ".bin", writer->totals->shards++);
    writer->shard =
        output_open(writer->arena, path_join(writer->arena, writer->preparation->folder, name), error);
    if (writer->shard) fwrite((char[HEADER_BYTES]){0}, 1, HEADER_BYTES, writer->shard->stream);
    return writer->shard;
}

static bool write_tokens(void *context, const uint8_t *tokens, int64_t count, Error *error) {
    Writer *writer = context;
    for (int64_t done = 0, part; done < count; done += part) {
        if (!writer->shard && !start_shard(writer, error)) return false;
        part = min64(count - done, writer->shard_tokens - writer->count);
        fwrite(tokens + done * writer->width, writer->width, part, writer->shard->stream);
        if (ferror(writer->shard->stream)) return file_write_failed(writer->shard->path, error);
        writer->count += part;
        if (writer->count == writer->shard_tokens && !finish_shard(writer, error)) return false;
    }
    if (writer->preparation->progress)
        writer->preparation->progress(writer->preparation->context, writer->totals);
    return true;
}

static bool write_all(Writer *writer, Output *manifest, Error *error) {
    const CorpusPreparation *preparation = writer->preparation;
    const Tokenizer *tokenizer = preparation->tokenizer;
    TokenStream stream = {preparation->paths, tokenizer, preparation->threads, write_tokens, writer};
    if (!stream_tokens(writer->totals, &stream, error) || (writer->shard && !finish_shard(writer, error)) ||
        (!tokenizer_in_folder(preparation->folder) && !tokenizer_save(tokenizer, preparation->folder, error)))
        return false;
    json_t *json = json_pack("{si sI ss sO}", FORMAT_VERSION_KEY, MANIFEST_VERSION, "vocab_size",
                             (json_int_t)tokenizer->vocab_size, "tokenizer_hash",
                             hash_text(writer->arena, tokenizer), "shards", writer->list);
    json_dumpf(json_keep(writer->arena, json), manifest->stream, JSON_INDENT(2));
    fputc('\n', manifest->stream);
    return output_commit(manifest, error);
}

static bool check_preparation(Arena *arena, const CorpusPreparation *preparation, Error *error) {
    const char *folder = preparation->folder;
    if (preparation->shard_tokens < 0 || preparation->shard_tokens > INT32_MAX)
        return FAIL_USAGE(error, "a shard holds 1 to %d tokens; change --shard-tokens", INT32_MAX);
    CorpusKind kind;
    if (!corpus_kind(&kind, arena, &(CorpusSource){.paths = preparation->paths}, error)) return false;
    if (kind.shards) return FAIL(error, "the data is token shards already; give it to `train` as it is");
    if (!tokenizer_in_folder(folder)) return true;
    const Tokenizer *present = tokenizer_load(arena, folder, error);
    return present && (tokenizer_hash(present) == tokenizer_hash(preparation->tokenizer) ||
                       FAIL(error, "%s already holds another tokenizer; choose another --out", folder));
}

bool corpus_prepare(CorpusTotals *totals, const CorpusPreparation *preparation, Error *error) {
    SCOPED_ARENA(arena);
    *totals = (CorpusTotals){0};
    if (!check_preparation(&arena, preparation, error) || !folder_lock(&arena, preparation->folder, error) ||
        !corpus_folder_is_free(preparation->folder, error))
        return false;
    Output *manifest = output_open(&arena, path_join(&arena, preparation->folder, MANIFEST), error);
    if (!manifest) return false;
    Writer writer = {preparation,
                     totals,
                     &arena,
                     .shard_tokens = preparation->shard_tokens ? preparation->shard_tokens : 100000000,
                     .width = token_width(preparation->tokenizer),
                     .list = json_keep(&arena, json_array())};
    if (remove_shards(preparation->folder, error) && write_all(&writer, manifest, error)) return true;
    if (manifest->partial && !remove_shards(preparation->folder, &(Error){0}))
        manifest->partial = NULL; // it stays, to mark those that are left as unfinished
    return false;
}
