// results.csv: one number a row, for each seed, then their mean, then the paired differences.
#include "study/report.h"

#include "base/files.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const char *const RANGE_NAMES[] = {"in range", "beyond"};

// An apostrophe keeps a spreadsheet from reading text as a formula.
static void put_text(FILE *out, const char *text) {
    char first = text[strspn(text, " ")];
    bool formula = first && strchr("=+-@\t\r", first), quoted = formula || strpbrk(text, ",;\"\r\n");
    fputs(formula ? "\"'" : quoted ? "\"" : "", out);
    for (; *text; text++) fputs(*text == '"' ? "\"\"" : (char[]){*text, 0}, out);
    fputs(quoted ? "\"," : ",", out);
}

typedef struct {
    const char *domain, *arm, *measure, *at, *seed, *against, *note;
} Row;

static void put_row(FILE *out, Row row, Summary s, bool tested) {
    const char *texts[] = {row.domain, row.arm, row.measure, row.at, row.seed, row.against, row.note};
    const double numbers[] = {s.mean, s.mean - s.margin, s.mean + s.margin, tested ? s.p : NAN};
    for (int64_t i = 0; i < COUNT(texts); i++) put_text(out, texts[i] ? texts[i] : "");
    for (int64_t i = 0; i < COUNT(numbers); i++)
        fprintf(out, isfinite(numbers[i]) ? "%.9g," : ",", numbers[i]);
    fprintf(out, "%" PRId64 "\n", s.count);
}

static void put_value(FILE *out, Row row, const char *measure, const char *at, double value) {
    row.measure = measure;
    row.at = at;
    if (!isnan(value)) put_row(out, row, summarise(&value, 1), false);
}

static void put_trial(FILE *out, Row row, const Domain *d, const Trial *t) {
    SCOPED_ARENA(scratch);
    row.seed = arena_format(&scratch, "%" PRId64, t->seed);
    if (t->training->state != CHILD_DONE) {
        row.note = t->training->state == CHILD_DIVERGED ? "diverged"
                   : t->training->fault                 ? "failed"
                                                        : "not finished";
        put_row(out, row, summarise(NULL, 0), false);
        return;
    }
    for (Range range = IN_RANGE; range < RANGES; range++)
        put_value(out, row, d->unit, RANGE_NAMES[range], t->score[range]);
    EACH (point, d->points) put_value(out, row, d->unit, point->label, t->values[point - d->points.items]);
    for (int64_t i = 0; i < t->by_angle.x.count; i++)
        put_value(out, row, arena_format(&scratch, "turned %s", angle_unit(d)),
                  arena_format(&scratch, "%g", t->by_angle.x.items[i]), t->by_angle.y.items[i]);
    if (t->validation.y.count)
        put_value(out, row, "validation loss", NULL, t->validation.y.items[t->validation.y.count - 1]);
    put_value(out, row, "parameters", NULL, (double)t->facts.parameters);
    put_value(out, row, "training seconds", NULL, t->seconds);
    put_value(out, row, "learning rate", NULL, json_number_value(json_member(t->facts.options, "lr")));
    const char *key;
    json_t *value;
    json_object_foreach (t->symmetry->result, key, value)
        if (json_is_number(value)) put_value(out, row, key, NULL, json_number_value(value));
}

static void put_arm(FILE *out, const Domain *d, const Arm *arm) {
    SCOPED_ARENA(scratch);
    Row row = {d->name, arm->name, .measure = d->unit};
    EACH (trial, arm->trials) put_trial(out, row, d, trial);
    row.seed = "mean";
    for (Range range = IN_RANGE; range < RANGES; range++) {
        Summary s = summary_in_range(arm, range);
        row.at = RANGE_NAMES[range];
        row.note = s.count ? NULL : score_text(&scratch, d, arm, range);
        if (range_text(&scratch, d, range)) put_row(out, row, s, false);
    }
    EACH (point, d->points) {
        Summary s = summary_at_point(arm, point - d->points.items);
        row.at = point->label;
        row.note = NULL;
        if (s.count) put_row(out, row, s, false);
    }
}

bool study_write_csv(const Study *study, const char *path, Error *error) {
    SCOPED_ARENA(scratch);
    Output *output = output_open(&scratch, path, error);
    if (!output) return false;
    fputs(CSV_START, output->stream);
    EACH (d, study->domains) {
        EACH (arm, d->arms) put_arm(output->stream, d, arm);
        for (int64_t i = 0; i < d->persistence.count; i++)
            put_value(output->stream, (Row){d->name, .arm = "persistence"}, d->unit, d->points.items[i].label,
                      d->persistence.items[i]);
        EACH (v, d->verdicts)
            put_row(output->stream,
                    (Row){.domain = d->name,
                          .arm = d->arms.items[v->pair.arm].name,
                          .measure = d->unit,
                          .at = RANGE_NAMES[v->range],
                          .seed = "difference",
                          .against = d->arms.items[v->pair.against].name,
                          .note = verdict_text(v)},
                    v->difference, true);
    }
    return output_commit(output, error);
}
