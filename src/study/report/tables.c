// The report's verdicts and tables.
#include "study/report/page.h"

#include <inttypes.h>
#include <string.h>

static const char *class_of(const Verdict *v) { return v && v->sign ? verdict_text(v) : ""; }

static const char *preposition_of(const Verdict *v) {
    if (v->sign) return "than";
    if (v->identical) return "to";
    return v->difference.count > 1 ? "from" : "against";
}

// "better than rope: tape +3.1 ± 0.8, ...", for the verdicts of one sign against one arm.
static void put_verdict_line(Page *page, const Domain *d, Range range, int64_t against, const char *words) {
    int count = 0;
    EACH (v, d->verdicts) {
        if (v->range != range || v->pair.against != against || strcmp(verdict_text(v), words) != 0) continue;
        if (!count++)
            put(page->out, "<p><span class='tag %r'>%s</span> <span class='soft'>%r %s:</span>", class_of(v),
                words, preposition_of(v), d->arms.items[against].name);
        put(page->out, "%r <b>%s</b>&nbsp;<small>%s</small>", count > 1 ? "," : "",
            d->arms.items[v->pair.arm].name, difference_text(page->arena, d, v));
    }
    if (count) put(page->out, "</p>\n");
}

void put_verdicts(Page *page, const Domain *d) {
    static const char *const KINDS[] = {"better", "worse", "no clear difference", "identical",
                                        "one seed, no verdict"};
    put(page->out, "<div class='card'><h3><a href='#domain-%d'>%s</a> <small>%s</small></h3>\n",
        (int)(d - page->study->domains.items), d->name, d->unit);
    for (Range range = IN_RANGE; range < RANGES; range++) {
        const char *span = range_text(page->arena, d, range);
        if (!span) continue;
        put(page->out, "<h4>%r, %s</h4>",
            range == BEYOND ? "Beyond the training range" : "In the training range", span);
        for (int64_t against = 0; against < d->arms.count; against++)
            for (int64_t i = 0; i < COUNT(KINDS); i++) put_verdict_line(page, d, range, against, KINDS[i]);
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
    draw_key(page->out, style_named(page, name));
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
    const char *text = score_text(page->arena, d, arm, range);
    const char *look = !s.count ? " soft" : best && rivalled ? " best" : "";
    int large = (int)(s.count ? strcspn(text, " ") : strlen(text)); // the mean, before its margin
    put(page->out, "<td class='%r%r'>%s<small>%s</small></td>", classes, look,
        arena_format(page->arena, "%.*s", large, text), text + large);
}

static int ranges_of(const Page *page, const Domain *d) { return range_text(page->arena, d, BEYOND) ? 2 : 1; }

void put_overview(Page *page) {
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
            EACH (arm, d->arms)
                if (strcmp(arm->name, *name) == 0) found = arm;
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
    int decimals = seconds.mean < 1 ? 2 : seconds.mean < 100 ? 1 : 0;
    put(page->out, "<td class='first'>%s</td><td>%s</td>",
        seconds.count ? arena_format(arena, "%" PRId64, arm_parameters(arm)) : "",
        seconds.count ? arena_format(arena, "%.*f s", decimals, seconds.mean) : "");
    if (d->rates.count)
        put(page->out, "<td>%s</td>", seconds.count ? arena_format(arena, "%g", arm->rate) : "");
    put(page->out, "</tr>\n");
}

void put_domain(Page *page, const Domain *d) {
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
