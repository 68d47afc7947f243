// The kernel table written plainly, in double precision, for one thread: what every back end is held to.
#pragma once

#include "kernels/backend.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is declared here
#define UP_TO(i, count) for (int64_t i = 0; (i) < (count); (i)++)

Kernels reference_kernels(Type operand);

double reference_get(Matrix m, int64_t row, int64_t col);
void reference_set(Matrix m, int64_t row, int64_t col, double value); // rounds to the matrix's type
