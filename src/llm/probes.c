// Writes probes. Filler makes up the length, so that it is exact whatever the tokenizer.
#include "llm/probes.h"

#include "base/fields.h"
#include "llm/sources.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// In these, $ stands for a name, @ for the name before it in a chain, and % for a value or the run to copy.
typedef struct {
    const char *opening, *fact, *link, *question;
    int64_t digits; // of a value
} Wording;

static const Wording COMPACT[] = {
    [PROBE_PASSKEY] = {"", "#%", NULL, "?", 5},     [PROBE_MULTIKEY] = {"", "$%", NULL, "?$", 2},
    [PROBE_MULTIVALUE] = {"", "$%", NULL, "?$", 2}, [PROBE_TRACKING] = {"", "%$", "@$", "?%", 1},
    [PROBE_COPY] = {"", "#%", NULL, "?", 0},
};
static const Wording SENTENCES[] = {
    [PROBE_PASSKEY] = {"A secret code is hidden in this text. Find it and remember it.",
                       " The secret code is%. Keep it in mind:% is the code.", NULL,
                       " Which code was given? The secret code is", 5},
    [PROBE_MULTIKEY] = {"This text gives the codes of some lockers. Remember them.",
                        " The code of locker$ is%.", NULL,
                        " Which code opens locker$? The code of locker$ is", 5},
    [PROBE_MULTIVALUE] = {"This text gives the codes of a locker. Remember them.",
                          " One code of locker$ is%.", NULL,
                          " Which codes open locker$? In order, the codes of locker$ are", 5},
    [PROBE_TRACKING] = {"This text sets some variables. Keep track of them.", " Let$ be%.", " Let$ be@.",
                        " Which variables equal%? In order, they are", 5},
    [PROBE_COPY] = {"A list of letters is hidden in this text. Remember it.", " The list is%.", NULL,
                    " Which letters were listed? The list is", 0},
};
static const char *const FILLER[] = {" The road is long.", " The river runs to the sea.",
                                     " Rain falls on the hills.", " The day goes by.", " We walk on and on."};
static const int64_t DEFAULT_ITEMS[] = {[PROBE_PASSKEY] = 1,
                                        [PROBE_MULTIKEY] = 4,
                                        [PROBE_MULTIVALUE] = 4,
                                        [PROBE_TRACKING] = 3,
                                        [PROBE_COPY] = 0};

enum { LETTERS = 26 };

typedef struct {
    Source source;
    Probe probe;
    bool compact;
    const Wording *wording;
    int64_t least;            // the length that every problem fits in
    Ids opening, filler;      // the filler repeats
    Ids sentences;            // where each one starts in the filler
    int32_t letters[LETTERS]; // single tokens, to copy
} ProbeSource;

// One problem without its filler: the facts, the question and the answer, end to end.
typedef struct {
    const ProbeSource *source;
    Arena *arena;
    Error *error;
    Random random;
    bool failed;
    Ids tokens, run;
    Ids ends;              // of each fact
    int64_t asked, answer; // the first fact that the answer needs; the answer's first token
    int64_t slack;         // how many more tokens other names and values could take
} Problem;

typedef struct {
    const char *name, *before, *value;
} Fact;

static void write_text(Problem *p, const char *text, int64_t size) {
    if (p->source->compact)
        for (int64_t i = 0; i < size && text[i]; i++) PUSH(p->arena, p->tokens, (uint8_t)text[i]);
    else if (size &&
             !encode_continuation(p->source->probe.tokenizer, &p->tokens, p->arena, text, size, p->error))
        p->failed = true;
}

static void write_word(Problem *p, const char *word) {
    if (!p->source->compact) word = arena_format(p->arena, " %s", word);
    int64_t size = (int64_t)strlen(word), most = p->tokens.count + size; // a token for each byte
    write_text(p, word, size);
    p->slack += most - p->tokens.count;
}

static void write_form(Problem *p, const char *form, Fact fact) {
    for (;; form++) {
        int64_t size = (int64_t)strcspn(form, "$@%");
        write_text(p, form, size);
        form += size;
        if (!*form) return;
        const char *word = *form == '$' ? fact.name : *form == '@' ? fact.before : fact.value;
        if (word)
            write_word(p, word);
        else
            ids_append(&p->tokens, p->arena, p->run.items, p->run.count);
    }
}

static void write_fact(Problem *p, Fact fact) {
    write_form(p, fact.before ? p->source->wording->link : p->source->wording->fact, fact);
    PUSH(p->arena, p->ends, (int32_t)p->tokens.count);
}

// `count` different words over `alphabet`, of `width` characters or as many more as that takes.
static const char **draw_words(Problem *p, const char *alphabet, int64_t width, int64_t count) {
    int64_t base = (int64_t)strlen(alphabet), all = 1, size = 0;
    for (; size < width || all < count; size++) all *= base;
    const char **words = NEW(p->arena, const char *, count);
    char *letters = NEW(p->arena, char, (size + 1) * count);
    Random order = {random_bits(&p->random)};
    for (int64_t i = 0; i < count; i++, letters++) {
        words[i] = letters;
        for (int64_t left = size, number = random_permuted(order, i, all); left--; number /= base)
            *letters++ = alphabet[number % base];
    }
    return words;
}

static void write_problem(Problem *p, int64_t items) {
    const ProbeSource *s = p->source;
    ProbeKind kind = s->probe.kind;
    int64_t facts = kind == PROBE_COPY ? 1 : kind == PROBE_TRACKING ? 2 * items : items;
    const char **names = draw_words(p, "ABCDEFGHIJKLMNOPQRSTUVWXYZ", s->compact ? 1 : 3, facts);
    const char **values = draw_words(p, "0123456789", s->wording->digits, kind == PROBE_TRACKING ? 2 : facts);
    const char **answers = values;
    int64_t answer_count = kind == PROBE_MULTIVALUE || kind == PROBE_TRACKING ? items : 1;
    Fact question = {names[0], NULL, kind == PROBE_COPY ? NULL : values[0]};
    switch (kind) {
    case PROBE_COPY:
        for (int64_t i = 0; i < items; i++)
            PUSH(p->arena, p->run, s->letters[random_below(&p->random, LETTERS)]);
        // fall through
    case PROBE_PASSKEY: write_fact(p, question); break;
    case PROBE_MULTIKEY: { // each other key falls before the asked one with the chance `depth`
        double depth = s->probe.depth < 0 ? random_uniform(&p->random) : s->probe.depth;
        for (int64_t i = 1; i < items; i++) p->asked += random_uniform(&p->random) < depth;
        for (int64_t i = 0; i < items; i++) {
            int64_t key = (i + items - p->asked) % items;
            write_fact(p, (Fact){names[key], NULL, values[key]});
        }
        break;
    }
    case PROBE_MULTIVALUE:
        for (int64_t i = 0; i < items; i++) write_fact(p, (Fact){names[0], NULL, values[i]});
        break;
    case PROBE_TRACKING: // two chains, riffled together
        for (int64_t done[2] = {0}; done[0] + done[1] < facts;) {
            int64_t chain = random_below(&p->random, facts - done[0] - done[1]) >= items - done[0];
            const char **name = names + chain * items + done[chain];
            if (chain == 0 && done[0] == 0) p->asked = done[1];
            write_fact(p, (Fact){*name, done[chain] ? name[-1] : NULL, values[chain]});
            done[chain]++;
        }
        answers = names;
    }
    write_form(p, s->wording->question, question);
    p->answer = p->tokens.count;
    for (int64_t i = 0; i < answer_count; i++) {
        if (i && !s->compact) write_text(p, ",", 1);
        write_form(p, "%", (Fact){.value = kind == PROBE_COPY ? NULL : answers[i]});
    }
}

static int ascending(const void *a, const void *b) { return *(const int32_t *)a - *(const int32_t *)b; }

// How much of the filler precedes each fact.
static int32_t *place_facts(Problem *p, int64_t filler) {
    const ProbeSource *s = p->source;
    int32_t *places = NEW(p->arena, int32_t, p->ends.count);
    double depth = s->probe.depth < 0 ? random_uniform(&p->random) : s->probe.depth;
    int64_t asked = llround(depth * (double)filler);
    for (int64_t i = 0; i < p->ends.count; i++) {
        int64_t place = asked;
        if (i < p->asked) place = random_below(&p->random, asked + 1);
        if (i > p->asked) place += random_below(&p->random, filler - asked + 1);
        places[i] = (int32_t)place;
    }
    qsort(places, p->ends.count, sizeof *places, ascending);
    return places;
}

// The filler ends with a whole sentence, and a fact moves back to the start of the one it falls in.
static void add_filler(Ids *row, Problem *p, int64_t *written, int64_t up_to, int64_t total) {
    const ProbeSource *s = p->source;
    int64_t period = max64(1, s->filler.count), shift = period - total % period,
            within = (up_to + shift) % period, sentence = 0;
    for (int64_t i = 0; i < s->sentences.count && s->sentences.items[i] <= within; i++)
        sentence = s->sentences.items[i];
    for (; *written < up_to - (within - sentence); ++*written)
        PUSH(p->arena, *row,
             s->compact ? 'a' + (int32_t)random_below(&p->random, LETTERS)
                        : s->filler.items[(*written + shift) % period]);
}

static bool add_problem(Batch *batch, const ProbeSource *s, Random random, Error *error) {
    SCOPED_ARENA(scratch);
    const Probe *probe = &s->probe;
    Problem p = {s, &scratch, error, .random = random};
    write_problem(&p, probe->varied ? 1 + random_below(&p.random, probe->items) : probe->items);
    int64_t filler = probe->length - s->opening.count - p.tokens.count, written = 0, start = 0;
    if (p.failed) return false;
    if (filler < 0) return FAIL(error, "this tokenizer takes several tokens for a byte; use another");
    if (probe->varied) filler = random_below(&p.random, probe->length - s->least + 1);
    const int32_t *places = place_facts(&p, filler);
    Ids row = {0};
    ids_append(&row, &scratch, s->opening.items, s->opening.count);
    for (int64_t i = 0; i <= p.ends.count; i++) {
        int64_t end = i < p.ends.count ? p.ends.items[i] : p.tokens.count;
        add_filler(&row, &p, &written, i < p.ends.count ? places[i] : filler, filler);
        ids_append(&row, &scratch, p.tokens.items + start, end - start);
        start = end;
    }
    batch_add_tokens(batch, row.items, row.count, row.count - (p.tokens.count - p.answer));
    return true;
}

static bool fill(const Source *source, Batch *batch, const int64_t *numbers, int64_t count, Error *error) {
    const ProbeSource *s = (const ProbeSource *)source;
    batch->length = s->probe.length;
    for (int64_t i = 0; i < count; i++)
        if (!add_problem(batch, s, random_at(s->probe.key, numbers[i]), error)) return false;
    return true;
}

static bool encode_fixed_parts(ProbeSource *s, Arena *arena, Error *error) {
    const Tokenizer *tokenizer = s->probe.tokenizer;
    Problem p = {s, arena, .error = error};
    for (int64_t i = 0; i < COUNT(FILLER) && !s->compact; i++) {
        PUSH(arena, s->sentences, (int32_t)p.tokens.count);
        write_text(&p, FILLER[i], (int64_t)strlen(FILLER[i]));
    }
    s->filler = p.tokens;
    for (int i = 0; i < LETTERS; i++) {
        write_word(&p, (char[]){(char)('A' + i), 0});
        if (p.failed) return false;
        if (!p.tokens.count) return FAIL(error, "the tokenizer has no letters; use another");
        s->letters[i] = p.tokens.items[p.tokens.count - 1];
    }
    if (s->probe.bos >= 0) PUSH(arena, s->opening, (int32_t)s->probe.bos);
    const char *opening = s->wording->opening;
    return tokenizer_encode(tokenizer, &s->opening, arena, opening, (int64_t)strlen(opening), error);
}

static bool measure_problem(ProbeSource *s, int64_t items, Error *error) {
    SCOPED_ARENA(scratch);
    Problem p = {s, &scratch, .error = error};
    write_problem(&p, items);
    s->least = s->opening.count + p.tokens.count + p.slack;
    s->source.capacity.targets = min64(s->probe.length, p.tokens.count - p.answer + p.slack);
    return !p.failed;
}

static bool open_source(ProbeSource *s, Arena *arena, Error *error) {
    Probe *probe = &s->probe;
    if (!probe->tokenizer || tokenizer_hash(probe->tokenizer) == tokenizer_hash(tokenizer_arithmetic(arena)))
        return FAIL(error, "this model cannot read text; train one with --task passkey or --data");
    if (probe->kind == PROBE_PASSKEY && probe->items > 1)
        return FAIL_USAGE(error, "passkey has one key; leave out --probe-items, or use --task multikey");
    s->compact = tokenizer_hash(probe->tokenizer) == tokenizer_hash(tokenizer_bytes(arena));
    s->wording = (s->compact ? COMPACT : SENTENCES) + probe->kind;
    if (!probe->items) probe->items = DEFAULT_ITEMS[probe->kind];
    if (!encode_fixed_parts(s, arena, error) || !measure_problem(s, probe->items, error)) return false;
    if (!probe->items) { // copy as many as fit
        probe->items = max64(1, (probe->length - s->least) / 2);
        if (!measure_problem(s, probe->items, error)) return false;
    }
    return probe->length >= s->least ||
           FAIL_USAGE(error,
                      "%s needs a length of at least %" PRId64 " tokens here, not %" PRId64 "; raise it%s",
                      choice_name(arena, PROBE_NAMES, probe->kind), s->least, probe->length,
                      probe->items > 1 ? ", or lower --probe-items" : "");
}

Source *probe_source(Arena *arena, const Probe *probe, Error *error) {
    ProbeSource *s = NEW(arena, ProbeSource, 1);
    *s = (ProbeSource){{{.length = probe->length}, .fill = fill}, .probe = *probe};
    return open_source(s, arena, error) ? &s->source : NULL;
}
