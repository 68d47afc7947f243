// report.html: the verdicts, the tables, each domain's figures, the method and the commands. It has no
// script, and loads nothing.
#include "study/page.h"

#include "base/files.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

static int place_of(const Page *page, const char *name) {
    int place = 0;
    while (place < page->arms.count && strcmp(page->arms.items[place], name) != 0) place++;
    return place;
}

int style_of(const Page *page, const Arm *arm) { return page->styles[place_of(page, arm->name)]; }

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

static void draw(FILE *out, Figure f) { f.plot ? draw_plot(out, f.plot) : draw_heat_map(out, f.map); }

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
    if (f.title)
        put(page->out,
            f.caption ? "<figcaption><span>%s</span><small>%s</small></figcaption>"
                      : "<figcaption>%s</figcaption>",
            f.title, f.caption);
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

static const char *class_of(const Verdict *v) { return v && v->sign ? verdict_text(v) : ""; }

// "better than rope: tape +3.1 ± 0.8, ...", for the verdicts of one sign against one arm.
static void put_verdict_line(Page *page, const Domain *d, Range range, int64_t against, const char *words) {
    int count = 0;
    EACH (v, d->verdicts) {
        if (v->range != range || v->pair.against != against || strcmp(verdict_text(v), words) != 0) continue;
        if (!count++)
            put(page->out, "<p><span class='tag %r'>%s</span> <span class='soft'>%r %s:</span>", class_of(v),
                words,
                v->sign                   ? "than"
                : v->identical            ? "to"
                : v->difference.count > 1 ? "from"
                                          : "against",
                d->arms.items[against].name);
        put(page->out, "%r <b>%s</b>&nbsp;<small>%s</small>", count > 1 ? "," : "",
            d->arms.items[v->pair.arm].name, difference_text(page->arena, d, v));
    }
    if (count) put(page->out, "</p>\n");
}

static void put_verdicts(Page *page, const Domain *d) {
    static const char *const KINDS[] = {"better", "worse", "no clear difference", "identical",
                                        "one seed, no verdict"};
    put(page->out, "<div class='card'><h3><a href='#domain-%d'>%s</a> <small>%s</small></h3>\n",
        (int)(d - page->study->domains.items), d->name, d->unit);
    for (Range range = IN_RANGE; range < RANGES; range++) {
        const char *span = range_text(page->arena, d, range);
        if (!span) continue;
        put(page->out, "<h4>%r, %s</h4>",
            range == BEYOND ? "Beyond the training range" : "In the training range", span);
        for (int64_t i = 0; i < d->arms.count * COUNT(KINDS); i++)
            put_verdict_line(page, d, range, i / COUNT(KINDS), KINDS[i % COUNT(KINDS)]);
        EACH (arm, d->arms)
            if (!summary_in_range(arm, range).count)
                put(page->out, "<p><span class='tag'>%s</span> <b>%s</b></p>",
                    score_text(page->arena, d, arm, range), arm->name);
        if (d->arms.count == 1) put(page->out, "<p class='soft'>One arm, so nothing to compare.</p>");
    }
    put(page->out, "</div>\n");
}

static void put_arm_name(Page *page, const char *name) {
    put(page->out, "<tr><th scope='row'>");
    draw_key(page->out, page->styles[place_of(page, name)]);
    put(page->out, "<span class='%r'>%s</span></th>", strlen(name) > 20 ? "long" : "", name);
}

static void put_score(Page *page, const Domain *d, const Arm *arm, Range range, const char *classes) {
    Summary s = summary_in_range(arm, range);
    bool best = s.count, rivalled = false;
    EACH (other, d->arms) {
        double lead = (summary_in_range(other, range).mean - s.mean) * (d->lower_is_better ? -1 : 1);
        bool tied = strcmp(value_text(page->arena, d, summary_in_range(other, range).mean),
                           value_text(page->arena, d, s.mean)) == 0;
        best &= tied || !(lead > 0);
        rivalled |= !tied && lead < 0;
    }
    const char *text = score_text(page->arena, d, arm, range),
               *rest = s.count ? text + strcspn(text, " ") : "";
    put(page->out, "<td class='%r%r'>%s<small>%s</small></td>", classes,
        !s.count           ? " soft"
        : best && rivalled ? " best"
                           : "",
        arena_format(page->arena, "%.*s", (int)(strlen(text) - strlen(rest)), text), rest);
}

static int ranges_of(const Page *page, const Domain *d) { return range_text(page->arena, d, BEYOND) ? 2 : 1; }

static void put_overview(Page *page) {
    FILE *out = page->out;
    put(out, "<h2 id='overview'>Results by domain</h2><p class='soft'>Means with 95%% intervals. The best "
             "mean is bold. ▲ and ▼ mark what is clearly better or worse than the domain's baseline.</p>"
             "<div class='table'><table><thead><tr><th></th>");
    EACH (d, page->study->domains)
        put(out, "<th class='first group' colspan='%d'>%s<br><small>%s %r</small></th>", ranges_of(page, d),
            d->name, d->unit, d->lower_is_better ? "↓" : "↑");
    put(out, "</tr><tr><th>%r</th>", arm_noun(page->study));
    EACH (d, page->study->domains)
        for (int range = 0; range < ranges_of(page, d); range++)
            put(out, "<th class='%r'>%s</th>", range ? "" : "first", range_text(page->arena, d, range));
    put(out, "</tr></thead><tbody>\n");
    EACH (name, page->arms) {
        put_arm_name(page, *name);
        EACH (d, page->study->domains) {
            const Arm *found = NULL;
            EACH (arm, d->arms) found = strcmp(arm->name, *name) == 0 ? arm : found;
            for (int range = 0; range < ranges_of(page, d); range++) {
                const char *edge = range ? "" : "first";
                if (found)
                    put_score(
                        page, d, found, range,
                        arena_format(page->arena, "%s %s", edge, class_of(verdict_of(d, found, range))));
                else
                    put(out, "<td class='%r'></td>", edge);
            }
        }
        put(out, "</tr>\n");
    }
    put(out, "</tbody></table></div>\n");
}

static const char *setting_text(Arena *arena, const json_t *value) {
    return json_is_real(value) ? arena_format(arena, "%.3g", json_real_value(value))
                               : option_text(arena, json_is_array(value) ? json_array_get(value, 0) : value);
}

static void put_setting(Page *page, const Domain *d) {
    static const char *const SHOWN[] = {"data",  "init",  "train-fraction", "dim", "layers",
                                        "heads", "steps", "batch-size",     "lr"};
    const char *separator = "";
    put(page->out, "<p class='soft'>");
    for (int64_t i = 0; i < COUNT(SHOWN); i++) {
        const json_t *value = json_member(d->train, SHOWN[i]);
        if (!value || (d->rates.count && strcmp(SHOWN[i], "lr") == 0)) continue;
        const char *text = setting_text(page->arena, value), *slash = strrchr(text, '/');
        put(page->out, "%r%s&nbsp;%s%r", separator, SHOWN[i], slash && slash[1] ? slash + 1 : text,
            json_array_size(value) > 1 ? " and more" : "");
        separator = " · ";
    }
    put(page->out, "</p>");
}

// The setting above the table is the baseline's.
static void put_sizes(Page *page, const Domain *d) {
    static const char *const SHOWN[] = {"dim", "heads", "ffn", "optimizer", "lr"};
    EACH (arm, d->arms) {
        if (!arm->trials.count || !arm->trials.items[0].facts.options || !arm_is_unlike_baseline(d, arm))
            continue;
        put(page->out, "<p class='aside'><small>%s has its own", arm->name);
        for (int64_t i = 0, shown = 0; i < COUNT(SHOWN); i++) {
            const json_t *value = json_member(arm->trials.items[0].facts.options, SHOWN[i]);
            if (value)
                put(page->out, "%r %s&nbsp;%s", shown++ ? "," : "", SHOWN[i],
                    setting_text(page->arena, value));
        }
        put(page->out, ".</small></p>");
    }
}

static void put_domain_row(Page *page, const Domain *d, const Arm *arm) {
    Arena *arena = page->arena;
    put_arm_name(page, arm->name);
    for (int range = 0; range < ranges_of(page, d); range++) {
        const Verdict *v = verdict_of(d, arm, range);
        put_score(page, d, arm, range, arena_format(arena, "first %s", class_of(v)));
        if (v)
            put(page->out,
                "<td class='more'>%s</td><td class='more left'><span class='tag %r'>%s</span> "
                "<small>%s</small></td>",
                difference_text(arena, d, v), class_of(v), verdict_text(v), p_text(arena, v->difference.p));
        else
            put(page->out, "<td class='more soft'>%r</td><td class='more'></td>",
                arm - d->arms.items == d->baseline && summary_in_range(arm, range).count ? "baseline" : "");
    }
    Summary seconds = summary_of_seconds(arm);
    put(page->out, "<td class='first'>%s</td><td>%s</td>",
        seconds.count ? arena_format(arena, "%" PRId64, arm_parameters(arm)) : "",
        seconds.count ? arena_format(arena, "%.*f s", seconds.mean < 1 ? 2 : seconds.mean < 100, seconds.mean)
                      : "");
    if (d->rates.count)
        put(page->out, "<td>%s</td>", seconds.count ? arena_format(arena, "%g", arm->rate) : "");
    put(page->out, "</tr>\n");
}

static void put_domain(Page *page, const Domain *d) {
    FILE *out = page->out;
    put(out, "<h2 id='domain-%d'>%s</h2>", (int)(d - page->study->domains.items), d->name);
    put_setting(page, d);
    put(out, "<div class='table'><table><thead><tr><th></th>");
    for (int range = 0; range < ranges_of(page, d); range++)
        put(out,
            "<th class='first group'>%r<br><small>%s</small></th><th class='more'></th><th "
            "class='more'></th>",
            range ? "Beyond" : "In range", range_text(page->arena, d, range));
    put(out, "<th class='first group' colspan='%d'>Training</th></tr><tr><th>%r</th>",
        2 + (d->rates.count > 0), arm_noun(page->study));
    for (int range = 0; range < ranges_of(page, d); range++)
        put(out,
            "<th class='first'>%s</th><th class='more'>difference</th><th class='more left'>verdict</th>",
            d->unit);
    put(out, "<th class='first'>parameters</th><th>time</th>%r</tr></thead><tbody>\n",
        d->rates.count ? "<th>rate</th>" : "");
    EACH (arm, d->arms) put_domain_row(page, d, arm);
    put(out, "</tbody></table></div>\n");
    EACH (arm, d->arms)
        if (arm->inapplicable) put(out, "<p class='aside'><small>%s.</small></p>", arm->inapplicable);
    if (d->persistence.count)
        put(out, "<p class='aside'><small>%s.</small></p>", persistence_text(page->arena, d));
    put_sizes(page, d);
    add_figures(page, d);
}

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

static void put_header(Page *page) {
    const Study *study = page->study;
    Arena *arena = page->arena;
    const char *title = study->title              ? study->title
                        : *arm_noun(study) == 'm' ? "Models"
                                                  : "Positional encodings";
    for (int64_t i = 0, n = study->domains.count; !study->title && i < n && n <= 4; i++)
        title = arena_format(arena, "%s%s%s", title,
                             !i          ? " on "
                             : i < n - 1 ? ", "
                                         : " and ",
                             study->domains.items[i].name);
    put(page->out,
        "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'><meta name='viewport' "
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
