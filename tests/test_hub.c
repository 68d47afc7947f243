// Hub names, through the program and against a small server on the loopback interface.
#include "support.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MODEL "tests/fixtures/models/sharded"
#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define SHARD "model-00002-of-00002.safetensors"
#define TOKEN "hf_madeUpForThisTest"

typedef enum {
    HONEST,
    CUTS_SHORT,
    FLIPS_A_BIT,
    CUTS_WITHOUT_SUMS,
    FLIPS_SMALL_FILE,
    GATED,
    OTHER_TYPE
} Fault;

// Like the real hub, it sends small files itself and redirects large ones to a store, here another port.
typedef struct {
    Arena arena;
    const char *home, *repository, *log, *rows;
    int sockets[2], ports[2]; // the hub's and the store's
    pid_t servers[2];
} Hub;

static const char *sum_of(Arena *arena, Bytes file, bool git) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    const char *text = git ? arena_format(arena, "blob %" PRId64 "%c%.*s", file.size, 0, (int)file.size,
                                          file.data)
                           : "",
               *hex = "";
    if (git)
        SHA1((const uint8_t *)text, strlen(text) + 1 + file.size, digest);
    else
        SHA256(file.data, file.size, digest);
    for (int i = 0; i < (git ? SHA_DIGEST_LENGTH : SHA256_DIGEST_LENGTH); i++)
        hex = arena_format(arena, "%s%02x", hex, digest[i]);
    return hex;
}

static void answer(FILE *out, const Hub *hub, const char *target, bool store, bool head, Fault fault) {
    SCOPED_ARENA(arena);
    const char *name = strrchr(target, '/') + 1;
    bool large = path_has_ending(name, ".safetensors"),
         victim = !strcmp(name, fault == FLIPS_SMALL_FILE ? "config.json" : SHARD);
    Bytes file;
    if (fault == GATED || !file_map(&file, &arena, path_join(&arena, MODEL, name), &(Error){0}) ||
        (!store && !strstr(target, "/owner/tiny/resolve/main/"))) {
        fprintf(out, "HTTP/1.0 %d No\r\n\r\n", fault == GATED ? 401 : 404);
        return;
    }
    char *body = memcpy(NEW(&arena, char, file.size + 1), file.data, file.size);
    if (fault == OTHER_TYPE && !strcmp(name, "config.json")) strstr(body, "\"llama\"")[1] = 'm';
    bool redirects = large && !store;
    fprintf(out, "HTTP/1.0 %d OK\r\nX-Repo-Commit: " COMMIT "\r\n", redirects ? 302 : 200);
    if (fault != CUTS_WITHOUT_SUMS && (head || fault != FLIPS_SMALL_FILE)) { // a mirror may tell only HEAD
        const char *sum = sum_of(&arena, (Bytes){(uint8_t *)body, file.size}, !large);
        if (redirects)
            fprintf(out, "X-Linked-Etag: \"%s\"\r\nX-Linked-Size: %" PRId64 "\r\n", sum, file.size);
        else
            fprintf(out, "ETag: \"%s\"\r\nContent-Length: %" PRId64 "\r\n", store ? COMMIT : sum, file.size);
    }
    if (redirects) fprintf(out, "Location: http://127.0.0.1:%d/%s\r\n", hub->ports[1], name);
    fputs("\r\n", out);
    if (victim && (fault == FLIPS_A_BIT || fault == FLIPS_SMALL_FILE)) body[file.size - 1] ^= 1;
    if (victim && (fault == CUTS_SHORT || fault == CUTS_WITHOUT_SUMS)) file.size -= 100;
    if (!redirects && !head) fwrite(body, 1, file.size, out);
}

// Logs a line for each request: "hub" or "store", "token" if that came too, and the target.
static void serve(const Hub *hub, bool store, Fault fault) {
    for (int client; (client = accept(hub->sockets[store], NULL, NULL)) >= 0;) {
        FILE *in = fdopen(dup(client), "r"), *out = fdopen(client, "w"), *log = fopen(hub->log, "a");
        char line[1024], method[8], target[512];
        bool token = false;
        if (!in || !out || !log || fscanf(in, "%7s %511s", method, target) != 2) break;
        while (fgets(line, sizeof line, in) && strcmp(line, "\r\n") != 0)
            token |= strstr(line, TOKEN) != NULL;
        fprintf(log, "%s%s %s\n", store ? "store" : "hub", token ? " token" : "", target);
        fclose(log);
        answer(out, hub, target, store, !strcmp(method, "HEAD"), fault);
        fclose(out);
        fclose(in);
    }
    _exit(1);
}

static void stop(Hub *hub) {
    for (int i = 0; i < 2 && hub->servers[i] > 0; i++) {
        kill(hub->servers[i], SIGKILL);
        waitpid(hub->servers[i], NULL, 0);
        hub->servers[i] = 0;
    }
}

static void start(Hub *hub, Fault fault) {
    stop(hub);
    hub->log = scratch_text(&hub->arena, hub->home, "log", "");
    for (int i = 0; i < 2; i++) {
        require((hub->servers[i] = fork()) >= 0, "cannot fork");
        if (hub->servers[i]) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        signal(SIGPIPE, SIG_IGN);
        serve(hub, i, fault);
    }
}

static int set_up(void **state) {
    static Hub hub;
    *state = memset(&hub, 0, sizeof hub);
    hub.home = scratch_folder(&hub.arena);
    hub.repository = path_join(&hub.arena, hub.home, "hub/models--owner--tiny");
    hub.rows = scratch_text(&hub.arena, hub.home, "rows.jsonl", "{\"ids\": [1, 5, 7, 3]}\n");
    for (int i = 0; i < 2; i++) {
        struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        socklen_t size = sizeof address;
        int s = hub.sockets[i] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (s < 0 || bind(s, (struct sockaddr *)&address, size) || listen(s, 8) ||
            getsockname(s, (struct sockaddr *)&address, &size))
            return -1;
        hub.ports[i] = ntohs(address.sin_port);
    }
    const char *const unset[] = {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN_PATH"};
    for (int i = 0; i < COUNT(unset); i++) unsetenv(unset[i]);
    setenv("HF_HOME", hub.home, 1);
    setenv("HF_TOKEN", TOKEN, 1);
    setenv("HF_ENDPOINT", arena_format(&hub.arena, "http://127.0.0.1:%d/", hub.ports[0]), 1);
    setenv("no_proxy", "127.0.0.1", 1);
    start(&hub, HONEST);
    return 0;
}

static int tear_down(void **state) {
    Hub *hub = *state;
    stop(hub);
    close(hub->sockets[0]), close(hub->sockets[1]);
    arena_free(&hub->arena);
    return 0;
}

static Outcome score(Hub *hub, const char *model) {
    Outcome outcome = phasor(&hub->arena, "score %s --data %s --threads 1", model, hub->rows);
    assert_null(strstr(outcome.err, TOKEN));
    return outcome;
}

static void assert_loads(Hub *hub) {
    Outcome outcome = score(hub, "owner/tiny");
    require(outcome.status == 0, "%s", outcome.err);
    assert_string_equal(outcome.out, score(hub, MODEL).out);
}

static const char *requests(Hub *hub) { return file_text(&hub->arena, hub->log); }
static const char *in_cache(Hub *hub, const char *name) {
    return path_join(&hub->arena, hub->repository, name);
}

static void a_download_fills_the_cache_and_is_not_repeated(void **state) {
    Hub *hub = *state;
    assert_loads(hub);
    assert_string_equal(file_text(&hub->arena, in_cache(hub, "refs/main")), COMMIT);
    assert_true(files_equal(in_cache(hub, "snapshots/" COMMIT "/" SHARD), MODEL "/" SHARD));
    start(hub, HONEST);
    assert_loads(hub);
    setenv("HF_HUB_CACHE", path_join(&hub->arena, hub->home, "hub"), 1);
    setenv("HF_HOME", scratch_folder(&hub->arena), 1);
    setenv("HF_HUB_OFFLINE", "1", 1);
    assert_loads(hub);
    assert_refused(score(hub, "owner/other"), 1, "HF_HUB_OFFLINE");
    assert_string_equal(requests(hub), "");
}

static void a_partial_snapshot_is_completed(void **state) {
    Hub *hub = *state;
    assert_loads(hub);
    assert_int_equal(unlink(in_cache(hub, "snapshots/" COMMIT "/" SHARD)), 0);
    start(hub, HONEST);
    assert_loads(hub);
    assert_contains(requests(hub), SHARD);
    assert_null(strstr(requests(hub), "00001-of"));
}

static void the_token_goes_to_the_hub_alone(void **state) {
    Hub *hub = *state;
    unsetenv("HF_TOKEN");
    scratch_text(&hub->arena, hub->home, "token", TOKEN "\r\n");
    assert_loads(hub);
    assert_contains(requests(hub), "hub token /owner/tiny/resolve/main/" SHARD);
    assert_contains(requests(hub), "store /" SHARD);
    assert_null(strstr(requests(hub), "store token"));
    setenv("HF_TOKEN", TOKEN "\nsecond line", 1);
    assert_refused(score(hub, "owner/other"), 1, "not one word");
}

static void a_broken_download_never_looks_complete(void **state) {
    Hub *hub = *state;
    const struct {
        Fault fault;
        const char *words;
    } cases[] = {{GATED, "set HF_TOKEN"},
                 {FLIPS_SMALL_FILE, "config.json: it came with the wrong checksum"},
                 {CUTS_SHORT, SHARD},
                 {FLIPS_A_BIT, SHARD ": it came with the wrong checksum"},
                 {CUTS_WITHOUT_SUMS, SHARD ": it came damaged"}};
    for (int i = 0; i < COUNT(cases); i++) {
        start(hub, cases[i].fault);
        Outcome outcome = score(hub, "owner/tiny");
        assert_int_equal(outcome.status, 1);
        assert_contains(outcome.err, cases[i].words);
        assert_false(path_exists(in_cache(hub, "refs/main")));
        assert_false(path_exists(in_cache(hub, "snapshots/" COMMIT "/" SHARD)));
        assert_false(path_exists(in_cache(hub, "blobs/download.partial")));
    }
    start(hub, HONEST);
    assert_loads(hub);
}

static void an_unsupported_model_is_refused_before_its_weights_come(void **state) {
    Hub *hub = *state;
    start(hub, OTHER_TYPE);
    assert_refused(score(hub, "owner/tiny"), 1, "model_type is 'mlama'");
    assert_null(strstr(requests(hub), "safetensors"));
}

static void a_mistyped_path_asks_no_server(void **state) {
    Hub *hub = *state;
    const char *const paths[] = {"missing",    "tests/missing",  "./missing",
                                 "../missing", "/missing/model", "a/b/c"};
    for (int i = 0; i < COUNT(paths); i++) assert_refused(score(hub, paths[i]), 1, "does not exist");
    assert_string_equal(requests(hub), "");
    assert_refused(score(hub, "owner/missing"), 1, "check the name");
    assert_false(path_exists(path_join(&hub->arena, hub->home, "hub/models--owner--missing")));
}

#define WITH_HUB(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_HUB(a_download_fills_the_cache_and_is_not_repeated),
        WITH_HUB(a_partial_snapshot_is_completed),
        WITH_HUB(the_token_goes_to_the_hub_alone),
        WITH_HUB(a_broken_download_never_looks_complete),
        WITH_HUB(an_unsupported_model_is_refused_before_its_weights_come),
        WITH_HUB(a_mistyped_path_asks_no_server),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
