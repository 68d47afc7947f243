// A collected study's results: as text, as results.csv and as report.html.
#pragma once

#include "study/study.h"

// words.c: results as text, the same in the terminal and in the report.

const char *range_text(Arena *arena, const Domain *domain, Range range); // NULL if it has no points
const char *value_text(Arena *arena, const Domain *domain, double value);

// Or why there is none.
const char *score_text(Arena *arena, const Domain *domain, const Arm *arm, Range range);

const char *difference_text(Arena *arena, const Domain *domain, const Verdict *verdict);
const char *verdict_text(const Verdict *verdict);
const char *p_text(Arena *arena, double p);
const char *persistence_text(Arena *arena, const Domain *domain); // NULL unless it has rollouts
const char *angle_unit(const Domain *domain);
const char *arm_noun(const Study *study); // "encoding", or "model" if arms differ in more

// csv.c and page.c

bool study_write_csv(const Study *study, const char *path, Error *error);
bool study_write_report(const Study *study, const char *folder, Error *error); // report.html and figures/

// How results.csv and report.html begin, which tells them from a user's own files of those names.
#define CSV_START "domain,arm,measure,at,seed,against,note,value,low,high,p_holm,seeds\n"
#define REPORT_START                                                                                         \
    "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'><meta name='generator' content='Phasor'>"
