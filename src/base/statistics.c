// With whole degrees of freedom, Student's distribution is a finite sum (Abramowitz and Stegun, 26.7.3-4).
#include "base/statistics.h"

#include "base/arena.h"

#include <math.h>
#include <stdlib.h>

// The chance that |T| exceeds sqrt(freedom) tan(angle).
static double both_tails(double angle, int64_t freedom) {
    bool odd = freedom % 2;
    double c = cos(angle), term = odd ? c : 1, sum = 0;
    for (int64_t power = odd; power <= freedom - 2; power += 2) {
        sum += term;
        term *= c * c * (double)(power + 1) / (double)(power + 2);
    }
    return fmax(0, 1 - (odd ? (angle + sin(angle) * sum) / M_PI_2 : sin(angle) * sum));
}

static double critical_t(int64_t freedom) {
    double low = 0, high = M_PI_2;
    for (int i = 0; i < 60; i++) {
        double middle = (low + high) / 2;
        if (both_tails(middle, freedom) > 0.05)
            low = middle;
        else
            high = middle;
    }
    return sqrt((double)freedom) * tan(low);
}

Summary summarise(const double *values, int64_t count) {
    Summary s = {.margin = NAN, .p = NAN};
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        if (isnan(values[i])) continue;
        double step = values[i] - s.mean;
        s.mean += step / (double)++s.count;
        squares += step * (values[i] - s.mean);
    }
    if (!s.count) s.mean = NAN;
    if (s.count < 2) return s;
    double freedom = (double)(s.count - 1), error = sqrt(squares / freedom / (double)s.count);
    s.margin = critical_t(s.count - 1) * error;
    s.p = both_tails(atan2(fabs(s.mean), error * sqrt(freedom)), s.count - 1);
    return s;
}

static int by_size(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void sort_values(double *values, int64_t count) {
    if (count) qsort(values, count, sizeof *values, by_size);
}

// The k-th smallest of m is multiplied by m - k + 1, and raised to the largest such product before it.
void holm_correct(double *p, int64_t count) {
    SCOPED_ARENA(scratch);
    double *scaled = NEW(&scratch, double, count), *corrected = NEW(&scratch, double, count);
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j < count; j++) scaled[i] += p[j] >= p[i] ? p[i] : 0;
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j < count; j++)
            if (p[j] <= p[i]) corrected[i] = fmax(corrected[i], scaled[j]);
    for (int64_t i = 0; i < count; i++)
        if (!isnan(p[i])) p[i] = fmin(1, corrected[i]);
}
