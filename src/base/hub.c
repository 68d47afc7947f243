// The hub's cache: in models--OWNER--MODEL, refs/main names a commit, and snapshots/COMMIT/FILE links into
// blobs/. A file is linked only once it is whole and checked, and the commit is named last.
#include "base/hub.h"

#include "base/files.h"
#include "base/lock.h"
#include "base/safetensors.h"
#include "base/weight_files.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

// A model has one of the last three. They come last, so that their presence vouches for the others.
static const char *const SMALL_FILES[] = {
    "generation_config.json", "tokenizer_config.json",    "special_tokens_map.json", "added_tokens.json",
    "chat_template.jinja",    "preprocessor_config.json", "tokenizer.model",         "tokenizer.json"};

static const char *variable(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static const char *path_variable(Arena *arena, const char *name, const char *fallback) {
    const char *path = variable(name, fallback);
    return strncmp(path, "~/", 2) == 0 ? path_join(arena, variable("HOME", "."), path + 2) : path;
}

static const char *in_home(Arena *arena, const char *name) {
    const char *usual = path_join(arena, path_variable(arena, "XDG_CACHE_HOME", "~/.cache"), "huggingface");
    return path_join(arena, path_variable(arena, "HF_HOME", usual), name);
}

static bool is_offline(void) {
    const char *value = variable("HF_HUB_OFFLINE", "");
    return !strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
           !strcasecmp(value, "true");
}

static bool is_hex(const char *text, size_t digits) {
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

// Without the white space and quotes around it.
static char *trimmed(Arena *arena, const char *text, int64_t size) {
    while (size && strchr(" \t\r\n\"", *text)) text++, size--;
    while (size && strchr(" \t\r\n\"", text[size - 1])) size--;
    return arena_format(arena, "%.*s", (int)min64(size, 1 << 16), text);
}

static const char *short_file(Arena *arena, const char *path) { // empty if there is none
    Bytes file;
    return file_map(&file, arena, path, &(Error){0}) ? trimmed(arena, (const char *)file.data, file.size)
                                                     : "";
}

bool hub_is_name(const char *name) {
    size_t owner = strspn(name, WORD), model = name[owner] == '/' ? strspn(name + owner + 1, WORD) : 0;
    return owner && model && owner <= 96 && model <= 96 && !name[owner + 1 + model] &&
           !strchr(".-", name[0]) && !strchr(".-", name[owner + 1]) && !strstr(name, "--") &&
           !strstr(name, "..");
}

static const char *repository_folder(Arena *arena, const char *name) {
    const char *cache = path_variable(arena, "HF_HUB_CACHE",
                                      variable("HUGGINGFACE_HUB_CACHE", in_home(arena, "hub"))),
               *slash = strchr(name, '/');
    return arena_format(arena, "%s/models--%.*s--%s", cache, (int)(slash - name), name, slash + 1);
}

// Other clients fetch only the files that they need, so a snapshot may be partial.
const char *hub_cached(Arena *arena, const char *name) {
    const char *root = repository_folder(arena, name),
               *commit = short_file(arena, path_join(arena, root, "refs/main")),
               *folder = arena_format(arena, "%s/snapshots/%s", root, commit);
    Strings needed = {0};
    PUSH(arena, needed, "config.json");
    if (!weight_files(&needed, arena, folder, &(Error){0})) return NULL;
    for (int64_t i = 0; i < needed.count; i++)
        if (!path_exists(path_join(arena, folder, needed.items[i]))) return NULL;
    for (int64_t i = COUNT(SMALL_FILES) - 3; i < COUNT(SMALL_FILES); i++)
        if (path_exists(path_join(arena, folder, SMALL_FILES[i]))) return folder;
    return is_offline() || path_exists(arena_format(arena, "%s/.no_exist/%s/tokenizer.json", root, commit))
               ? folder
               : NULL;
}

typedef struct {
    Arena *arena;
    const char *name, *root;
    const char *commit, *snapshot; // once the first file has come
    const char *endpoint;
    HubCallbacks callbacks;
    CURL *curl;
} Download;

// What the answers about one file said. The linked values describe a file that a redirect leads to.
typedef struct {
    const Download *download;
    const char *file, *commit, *etag, *linked_etag, *linked_size;
} Transfer;

static size_t on_header(char *line, size_t one, size_t size, void *context) {
    Transfer *t = context;
    const char *const keys[] = {"x-repo-commit:", "etag:", "x-linked-etag:", "x-linked-size:"};
    const char **values[] = {&t->commit, &t->etag, &t->linked_etag, &t->linked_size};
    if (size > 5 && memcmp(line, "HTTP/", 5) == 0) t->etag = NULL; // it was an earlier answer's
    for (int i = 0; i < COUNT(keys); i++) {
        size_t key = strlen(keys[i]);
        if (size < key || strncasecmp(line, keys[i], key) != 0) continue;
        const char *value = trimmed(t->download->arena, line + key, (int64_t)(size - key));
        *values[i] = strncmp(value, "W/\"", 3) == 0 ? value + 3 : value;
    }
    return one * size;
}

static int on_progress(void *context, curl_off_t total, curl_off_t done, UNUSED curl_off_t to_send,
                       UNUSED curl_off_t sent) {
    const Transfer *t = context;
    if (t->download->callbacks.progress) t->download->callbacks.progress(t->file, done, total);
    return 0;
}

// SHA-256, as large files are named; or SHA-1 of a header and the data, as git names the others.
static const char *checksum(Arena *arena, Bytes file, bool git) {
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    const char *header = arena_format(arena, "blob %" PRId64, file.size);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (context && EVP_DigestInit(context, git ? EVP_sha1() : EVP_sha256()) &&
        EVP_DigestUpdate(context, header, git ? strlen(header) + 1 : 0) &&
        EVP_DigestUpdate(context, file.data, file.size))
        EVP_DigestFinal(context, digest, &size);
    EVP_MD_CTX_free(context);
    char *hex = NEW(arena, char, 2 * size + 1);
    for (size_t i = 0; i < size; i++) snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return hex;
}

// Gives the blob's name. A mirror may send no checksum, so the file's form is checked as well.
static bool verify(const char **blob, Arena *arena, const Transfer *t, const char *path, Error *error) {
    Bytes file;
    if (!file_map(&file, arena, path, error)) return false;
    const char *expected = t->linked_etag ? t->linked_etag : t->etag;
    bool git = is_hex(expected, SHA1_DIGITS), summed = git || is_hex(expected, SHA256_DIGITS);
    if (t->linked_size && strtoll(t->linked_size, NULL, 10) != file.size)
        return FAIL(error, "it came with the wrong size; try again");
    *blob = checksum(arena, file, git);
    if (summed)
        return strcmp(*blob, expected) == 0 || FAIL(error, "it came with the wrong checksum; try again");
    bool whole = path_has_ending(t->file, ".json")
                     ? json_read_object(arena, path, error) != NULL
                     : !path_has_ending(t->file, ".safetensors") ||
                           safetensors_read(&(Safetensors){0}, arena, path, error);
    return whole || FAIL(error, "it came damaged; try again");
}

static bool request(long *status, Transfer *t, FILE *stream, bool head, Error *error) {
    const Download *d = t->download;
    char *escaped = curl_easy_escape(d->curl, t->file, 0);
    arena_defer(d->arena, curl_free, escaped);
    curl_easy_setopt(d->curl, CURLOPT_URL,
                     arena_format(d->arena, "%s/%s/resolve/main/%s", d->endpoint, d->name, escaped));
    curl_easy_setopt(d->curl, head ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(d->curl, CURLOPT_FOLLOWLOCATION, (long)!head);
    curl_easy_setopt(d->curl, CURLOPT_WRITEDATA, stream);
    curl_easy_setopt(d->curl, CURLOPT_HEADERDATA, t);
    curl_easy_setopt(d->curl, CURLOPT_XFERINFODATA, t);
    CURLcode code = curl_easy_perform(d->curl);
    curl_easy_getinfo(d->curl, CURLINFO_RESPONSE_CODE, status);
    if (fflush(stream) || ferror(stream))
        return FAIL(error, "cannot write in %s: %s; make room, or set HF_HOME", d->root, strerror(errno));
    if (code)
        return FAIL(error, "%s; check the network and HF_ENDPOINT, and try again", curl_easy_strerror(code));
    if (head && *status == 200 && !t->linked_etag) t->linked_etag = t->etag;
    if (head) return true;
    // The hub answers 401 for a model that does not exist, too.
    if (*status == 401 || *status == 403)
        return FAIL(error,
                    "the hub answered %ld; check the name, and for a private or gated model set HF_TOKEN",
                    *status);
    return *status == 200 || *status == 404 || FAIL(error, "the hub answered %ld; try again later", *status);
}

static bool join_snapshot(Download *d, const Transfer *t, Error *error) {
    const char *commit = is_hex(t->commit, SHA1_DIGITS) ? t->commit : d->commit ? d->commit : "main";
    if (d->commit)
        return strcmp(commit, d->commit) == 0 || FAIL(error, "the model has just changed; try again");
    d->commit = commit;
    d->snapshot = arena_format(d->arena, "%s/snapshots/%s", d->root, commit);
    return folder_create(d->snapshot, error);
}

static bool fetch_file(Download *d, const char *file, bool required, Error *error) {
    SCOPED_ARENA(scratch);
    if (d->snapshot && path_exists(path_join(&scratch, d->snapshot, file))) return true;
    Output *output = output_open(&scratch, path_join(&scratch, d->root, "blobs/download"), error);
    Transfer t = {d, .file = file};
    long status = 0;
    // Some mirrors give the commit and the checksum only in answer to HEAD.
    if (!output || !request(&status, &t, output->stream, true, error) ||
        !request(&status, &t, output->stream, false, error))
        return false;
    if (status == 404 && required)
        return FAIL(error, "the hub has no such file; %s",
                    d->commit ? "choose a model with weights in safetensors" : "check the name");
    if (status == 404) {
        const char *absent = arena_format(&scratch, "%s/.no_exist/%s", d->root, d->commit);
        return folder_create(absent, error) && file_write(path_join(&scratch, absent, file), "", 0, error);
    }
    const char *blob;
    if (!verify(&blob, &scratch, &t, output->partial, error) || !join_snapshot(d, &t, error)) return false;
    output->path = arena_format(&scratch, "%s/blobs/%s", d->root, blob);
    if (!output_commit(output, error)) return false;
    const char *link = path_join(&scratch, d->snapshot, file);
    unlink(link); // it may be a dangling one
    return symlink(path_join(&scratch, "../../blobs", blob), link) == 0 ||
           FAIL(error, "cannot link %s: %s", link, strerror(errno));
}

static bool fetch(Download *d, const char *file, bool required, Error *error) {
    return fetch_file(d, file, required, error) || FAIL_AT(error, "downloading %s", file);
}

static bool fetch_model(Download *d, Error *error) {
    if (!fetch(d, "config.json", true, error)) return false;
    for (int64_t i = 0; i < COUNT(SMALL_FILES); i++)
        if (!fetch(d, SMALL_FILES[i], false, error)) return false;
    Strings weights = {0};
    if ((d->callbacks.accept && !d->callbacks.accept(d->snapshot, error)) ||
        !fetch(d, WEIGHTS_FILE, false, error) ||
        (!path_exists(path_join(d->arena, d->snapshot, WEIGHTS_FILE)) &&
         !fetch(d, WEIGHTS_INDEX, false, error)) ||
        !weight_files(&weights, d->arena, d->snapshot, error))
        return false;
    for (int64_t i = 0; i < weights.count; i++)
        if (!fetch(d, weights.items[i], true, error)) return false;
    return folder_create(path_join(d->arena, d->root, "refs"), error) &&
           file_write(path_join(d->arena, d->root, "refs/main"), d->commit, (int64_t)strlen(d->commit),
                      error);
}

static bool open_client(Download *d, Error *error) {
    const char *given = variable("HF_TOKEN", ""), *token = trimmed(d->arena, given, (int64_t)strlen(given));
    if (!*token)
        token = short_file(d->arena, path_variable(d->arena, "HF_TOKEN_PATH", in_home(d->arena, "token")));
    for (const char *c = token; *c; c++)
        if (!isgraph((unsigned char)*c))
            return FAIL(error, "the token is not one word; correct HF_TOKEN or the token file");
    char *endpoint = arena_format(d->arena, "%s", variable("HF_ENDPOINT", "https://huggingface.co"));
    while (path_has_ending(endpoint, "/")) endpoint[strlen(endpoint) - 1] = 0;
    d->endpoint = endpoint;
    if (!(d->curl = curl_easy_init())) return FAIL(error, "cannot start libcurl");
    arena_defer(d->arena, curl_easy_cleanup, d->curl);
    curl_easy_setopt(d->curl, CURLOPT_USERAGENT, "phasor");
    curl_easy_setopt(d->curl, CURLOPT_MAXREDIRS, 8L);
    curl_easy_setopt(d->curl, CURLOPT_CONNECTTIMEOUT, 10L);
    curl_easy_setopt(d->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(d->curl, CURLOPT_LOW_SPEED_TIME, 60L);
    curl_easy_setopt(d->curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(d->curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(d->curl, CURLOPT_NOPROGRESS, 0L);
    if (!*token) return true;
    // libcurl drops this when a redirect changes the host, port or scheme.
    curl_easy_setopt(d->curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(d->curl, CURLOPT_XOAUTH2_BEARER, token);
    return true;
}

// Downloads of one model take turns, and so can share one name for the file in progress.
static bool fetch_in_turn(Download *d, Error *error) {
    if (is_offline()) return FAIL(error, "HF_HUB_OFFLINE is set; unset it to download the model");
    if (!open_client(d, error) || !folder_lock_in_turn(d->arena, d->root, error)) return false;
    const char *blobs = path_join(d->arena, d->root, "blobs");
    bool ok = folder_create(blobs, error) && fetch_model(d, error);
    if (!d->commit) rmdir(blobs); // a mistyped name leaves nothing behind
    return ok;
}

const char *hub_download(Arena *arena, const char *name, HubCallbacks callbacks, Error *error) {
    SCOPED_ARENA(scratch);
    Download download = {&scratch, name, repository_folder(&scratch, name), .callbacks = callbacks};
    if (fetch_in_turn(&download, error)) return arena_format(arena, "%s", download.snapshot);
    if (download.commit)
        error_locate(error, "%s", name);
    else
        error_locate(error, "%s is neither a folder nor a cached model", name);
    return NULL;
}
