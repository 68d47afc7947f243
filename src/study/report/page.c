// report.html: the verdicts, the tables, each domain's figures, the method and the commands. It has no
// script, and loads nothing.
#include "study/report/page.h"

#include "base/files.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

static int place_of(const Page *page, const char *name) {
    int place = 0;
    while (place < page->arms.count && strcmp(page->arms.items[place], name) != 0) place++;
    return place;
}

int style_named(const Page *page, const char *name) { return page->styles[place_of(page, name)]; }

// An arm looks the same in every domain. While colours last, none that it meets has its colour.
static void choose_styles(Page *page) {
    EACH (d, page->study->domains)
        EACH (arm, d->arms)
            if (place_of(page, arm->name) == page->arms.count) PUSH(page->arena, page->arms, arm->name);
    page->styles = NEW(page->arena, int, page->arms.count);
    int uses[PALETTE_SIZE] = {0};
    for (int place = 0; place < page->arms.count; place++) {
        int met[PALETTE_SIZE] = {0}, colour = 0;
        EACH (d, page->study->domains) {
            bool here = false;
            EACH (arm, d->arms) here |= strcmp(arm->name, page->arms.items[place]) == 0;
            EACH (arm, d->arms)
                if (here && place_of(page, arm->name) < place) met[style_of(page, arm) % PALETTE_SIZE]++;
        }
        for (int c = 1; c < PALETTE_SIZE; c++)
            if (met[c] < met[colour] || (met[c] == met[colour] && uses[c] < uses[colour])) colour = c;
        page->styles[place] = colour + PALETTE_SIZE * uses[colour]++;
    }
}

static void draw(FILE *out, Figure f) {
    if (f.plot)
        draw_plot(out, f.plot);
    else
        draw_heat_map(out, f.map);
}

void add_figure(Page *page, const Domain *d, Figure f) {
    SCOPED_ARENA(scratch);
    if (page->failed || (f.plot && !f.plot->series.count)) return;
    const char *stem = file_name_for(&scratch, arena_format(&scratch, "%s-%s", d->name, f.name)),
               *name = arena_format(&scratch, "%s.svg", stem);
    for (int n = 2; json_member(page->files, name); n++) name = arena_format(&scratch, "%s-%d.svg", stem, n);
    json_object_set_new(page->files, name, json_true());
    Output *file = output_open(&scratch, path_join(&scratch, page->folder, name), page->error);
    if (file && f.drawn.size) fwrite(f.drawn.data, 1, f.drawn.size, file->stream);
    if (file && !f.drawn.size) draw(file->stream, f);
    page->failed = !file || !output_commit(file, page->error);
    put(page->out, "<figure>");
    if (f.title && f.caption)
        put(page->out, "<figcaption><span>%s</span><small>%s</small></figcaption>", f.title, f.caption);
    else if (f.title)
        put(page->out, "<figcaption>%s</figcaption>", f.title);
    if (f.drawn.size)
        put(page->out, "<img alt='%s' src='data:image/svg+xml;base64,%r'>", f.name,
            base64_text(&scratch, f.drawn.data, f.drawn.size));
    else
        draw(page->out, f);
    put(page->out, "<a href='figures/%s'>SVG</a></figure>\n", name);
}

void begin_panels(Page *page, const char *title, const char *caption, bool small) {
    if (title) put(page->out, "<h3>%s</h3><p><small>%s</small></p>", title, caption);
    put(page->out, "<div class='panels%r'>\n", small ? " small" : "");
}

void end_panels(Page *page) { put(page->out, "</div>\n"); }

static void put_command(Page *page, json_t *listed, const Child *child) {
    SCOPED_ARENA(scratch);
    if (!child || !child->stem || json_object_get(listed, child->stem)) return;
    json_object_set_new_nocheck(listed, child->stem, json_true());
    put(page->out, "%s\n", words_for_shell(&scratch, child->words));
}

static void put_method(Page *page) {
    const Study *study = page->study;
    put(page->out,
        "<h2 id='method'>Method and commands</h2><p>%r Intervals and bands are Student's 95%% intervals over "
        "seeds. A verdict is a paired t test at 5%%, "
        "with Holm's correction for the comparisons in its domain and range; the intervals themselves are "
        "not corrected. "
        "“No clear difference” does not mean equal: its interval shows how large a difference may remain. "
        "A score beyond the training range is the mean over the sizes or steps tested there.</p>\n",
        study->domains.items[0].rehearsal
            ? "Within a seed, all arms see the same batches and start from the same values of the weights "
              "they share."
            : "These runs were trained separately, and are paired by their seeds.");
    put(page->out, "<details open><summary>To run it again</summary><pre>%s</pre></details>\n",
        words_for_shell(page->arena, study->command));
    EACH (d, study->domains) {
        json_t *listed = json_keep(page->arena, json_object());
        put(page->out, "<details><summary>Every command for %s</summary><pre>", d->name);
        if (d->tokenizer) put_command(page, listed, d->rehearsal);
        EACH (arm, d->arms) {
            for (int64_t i = 0; arm->sweep && i < d->rates.count; i++)
                put_command(page, listed, arm->sweep[i].training);
            EACH (t, arm->trials) {
                put_command(page, listed, t->training);
                EACH (test, t->tests) put_command(page, listed, *test);
                put_command(page, listed, t->symmetry);
                put_command(page, listed, t->inspection);
            }
        }
        put(page->out, "</pre></details>\n");
    }
}

static const char *counted(Arena *arena, int64_t count, const char *noun) {
    return arena_format(arena, "%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}

// "Models on text, images and fields"
static const char *default_title(Arena *arena, const Study *study) {
    const char *title = strcmp(arm_noun(study), "model") == 0 ? "Models" : "Positional encodings";
    int64_t count = study->domains.count;
    for (int64_t i = 0; i < count && count <= 4; i++) {
        const char *joint = i == 0 ? " on " : i < count - 1 ? ", " : " and ";
        title = arena_format(arena, "%s%s%s", title, joint, study->domains.items[i].name);
    }
    return title;
}

static void put_header(Page *page) {
    const Study *study = page->study;
    Arena *arena = page->arena;
    const char *title = study->title ? study->title : default_title(arena, study);
    put(page->out,
        REPORT_START
        "<meta name='viewport' "
        "content='width=device-width,initial-scale=1'>"
        "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'; "
        "img-src data:\">"
        "<link rel='icon' href='data:,'><title>%s</title><style>%r</style></head><body>\n"
        "<header><div class='brand'>Phasor study</div><h1>%s</h1><p class='soft'>%s · %s · %s%r</p><nav><a "
        "href='#verdicts'>Verdicts</a><a href='#overview'>Table</a>",
        title, PAGE_STYLE, title, counted(arena, page->arms.count, arm_noun(study)),
        counted(arena, study->domains.count, "domain"), counted(arena, study->seeds, "seed"),
        study->seeds == 1 ? ", which gives no interval and no verdict" : "");
    EACH (d, study->domains)
        put(page->out, "<a href='#domain-%d'>%s</a>", (int)(d - study->domains.items), d->name);
    put(page->out, "<a href='#method'>Method</a><a href='results.csv'>CSV</a></nav></header><main>\n%r",
        study->warnings.count ? "<ul class='warnings'>" : "");
    EACH (warning, study->warnings) put(page->out, "<li>%s</li>\n", *warning);
    if (study->warnings.count) put(page->out, "</ul>\n");
}

// Those that an earlier report drew, and this one does not.
static bool remove_old_figures(const Page *page) {
    SCOPED_ARENA(scratch);
    Strings paths = {0};
    if (!folder_list(&paths, &scratch, page->folder, page->error)) return false;
    EACH (path, paths) {
        Bytes file;
        if (!json_object_get(page->files, strrchr(*path, '/') + 1) &&
            file_map(&file, &scratch, *path, &(Error){0}) &&
            memmem(file.data, min64(file.size, 64), "class='phasor'", 14))
            unlink(*path);
    }
    return true;
}

bool study_write_report(const Study *study, const char *folder, Error *error) {
    SCOPED_ARENA(scratch);
    Page page = {study, &scratch, .folder = path_join(&scratch, folder, "figures"),
                 .files = json_keep(&scratch, json_object()), .error = error};
    Output *output = folder_create(page.folder, error)
                         ? output_open(&scratch, path_join(&scratch, folder, "report.html"), error)
                         : NULL;
    if (!output) return false;
    page.out = output->stream;
    choose_styles(&page);
    put_header(&page);
    put(page.out, "<h2 id='verdicts'>Verdicts</h2><div class='cards'>\n");
    EACH (d, study->domains) put_verdicts(&page, d);
    put(page.out, "</div>\n");
    put_overview(&page);
    EACH (d, study->domains) put_domain(&page, d);
    put_method(&page);
    put(page.out, "</main></body></html>\n");
    return !page.failed && output_commit(output, error) && remove_old_figures(&page);
}
