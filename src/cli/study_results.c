// The end of a study: writes its report, and prints its tables.
#include "base/files.h"
#include "base/lock.h"
#include "cli/compare.h"
#include "cli/terminal.h"
#include "study/report.h"

enum { COLUMNS = 7 };

static int width_of(const char *text) {
    int width = 0;
    for (; *text; text++) width += ((unsigned char)*text & 0xc0) != 0x80;
    return width;
}

// Columns that are empty in every row after the first take no room.
static void print_table(Strings cells) {
    int widths[COLUMNS] = {0};
    for (int64_t i = cells.count - 1; i >= 0; i--)
        if (i >= COLUMNS || widths[i])
            widths[i % COLUMNS] = (int)max64(widths[i % COLUMNS], width_of(cells.items[i]));
    for (int64_t i = 0, gap = 2; i < cells.count; i++) {
        if (widths[i % COLUMNS] && *cells.items[i]) {
            printf("%*s%s", (int)gap, "", cells.items[i]);
            gap = -width_of(cells.items[i]);
        }
        if (widths[i % COLUMNS]) gap += widths[i % COLUMNS] + 2;
        if (i % COLUMNS == COLUMNS - 1) {
            putchar('\n');
            gap = 2;
        }
    }
}

static const char *verdict_cell(const Domain *d, const Arm *arm, Range range) {
    const Verdict *v = verdict_of(d, arm, range);
    if (v && (v->difference.count > 1 || v->identical)) return verdict_text(v);
    return arm - d->arms.items == d->baseline && summary_in_range(arm, range).count > 1 ? "baseline" : "";
}

static void print_domain(const Study *study, const Domain *d) {
    SCOPED_ARENA(scratch);
    Arena *arena = &scratch;
    Strings cells = {0};
    const char *ranges[] = {range_text(arena, d, IN_RANGE), range_text(arena, d, BEYOND)};
    const char *heads[COLUMNS] = {arm_noun(study), ranges[0], "", ranges[1] ? ranges[1] : "", "",
                                  "parameters",    "time"};
    printf("\n%s (%s; %s is better)\n", d->name, d->unit, d->lower_is_better ? "lower" : "higher");
    for (int i = 0; i < COLUMNS; i++) PUSH(arena, cells, heads[i]);
    EACH (arm, d->arms) {
        PUSH(arena, cells, arm->name);
        for (Range range = IN_RANGE; range < RANGES; range++) {
            PUSH(arena, cells, ranges[range] ? score_text(arena, d, arm, range) : "");
            PUSH(arena, cells, ranges[range] ? verdict_cell(d, arm, range) : "");
        }
        Summary seconds = summary_of_seconds(arm);
        PUSH(arena, cells, seconds.count ? count_text(arena, (double)arm_parameters(arm)) : "");
        PUSH(arena, cells, seconds.count ? time_text(arena, seconds.mean) : "");
    }
    print_table(cells);
    if (d->persistence.count) printf("  %s\n", persistence_text(arena, d));
    EACH (v, d->verdicts)
        if (v->pair.against != d->baseline)
            printf("  %s against %s at %s: %s, %s\n", d->arms.items[v->pair.arm].name,
                   d->arms.items[v->pair.against].name, ranges[v->range], difference_text(arena, d, v),
                   verdict_text(v));
}

static json_t *summary_json(Summary s) {
    return json_pack("{so so sI}", "mean", json_real_or_null(s.mean), "margin", json_real_or_null(s.margin),
                     "seeds", (json_int_t)s.count);
}

static json_t *domain_json(const Domain *d) {
    json_t *arms = json_array(), *verdicts = json_array();
    EACH (arm, d->arms)
        json_array_append_new(arms, json_pack("{ss so so sI}", "name", arm->name, "in_range",
                                              summary_json(summary_in_range(arm, IN_RANGE)), "beyond",
                                              summary_json(summary_in_range(arm, BEYOND)), "parameters",
                                              (json_int_t)arm_parameters(arm)));
    EACH (v, d->verdicts)
        json_array_append_new(verdicts,
                              json_pack("{ss ss ss so so ss}", "arm", d->arms.items[v->pair.arm].name,
                                        "against", d->arms.items[v->pair.against].name, "range",
                                        v->range == BEYOND ? "beyond" : "in_range", "difference",
                                        summary_json(v->difference), "p_holm",
                                        json_real_or_null(v->difference.p), "verdict", verdict_text(v)));
    return json_pack("{ss ss so so}", "name", d->name, "unit", d->unit, "arms", arms, "verdicts", verdicts);
}

bool present_study(Study *study, const Command *command, Error *error) {
    Arena *arena = command->arena;
    const char *out = command->settings->out, *csv = path_join(arena, out, "results.csv"),
               *report = path_join(arena, out, "report.html");
    // `report` may redraw a study that is still running.
    if (!study_collect(study, error) ||
        !folder_lock_in_turn(arena, path_join(arena, out, "figures"), error) ||
        !study_write_report(study, out, error) || !study_write_csv(study, csv, error))
        return false;
    progress_clear();
    EACH (warning, study->warnings) note("Warning: %s", *warning);
    EACH (d, study->domains) print_domain(study, d);
    puts(study->seeds > 1 ? "\nMeans ± 95% intervals. Verdicts are paired t tests against the baseline, with "
                            "Holm's correction."
                          : "\nOne seed gives no interval and no verdict.");
    printf("Results: %s\nReport:  %s\n", csv, report);
    if (command->settings->json) {
        json_t *domains = json_array();
        EACH (d, study->domains) json_array_append_new(domains, domain_json(d));
        print_json(json_pack("{so? so? so}", "report", json_string(report), "results", json_string(csv),
                             "domains", domains));
    }
    fflush(stdout);
    EACH (child, study->children)
        if ((*child)->state == CHILD_FAILED)
            return FAIL(error, "%s: %s; the same command tries it again", (*child)->label, (*child)->fault);
    return true;
}
