// Statistics of a few values: Student's intervals and tests for a mean, Holm's correction, and sorting.
#pragma once

#include "base/common.h"

// What cannot be had from so few values is NAN.
typedef struct {
    int64_t count;
    double mean, margin; // the 95% interval is mean +- margin
    double p;            // two-sided, against a mean of 0
} Summary;

// Leaves out values that are NAN. For a paired test, give it the differences.
Summary summarise(const double *values, int64_t count);

void sort_values(double *values, int64_t count); // the least first

// In place. Those that are NAN stay so, and do not count.
void holm_correct(double *p, int64_t count);
