// What commands print: progress and notes to stderr, results to stdout. Only rank 0 is heard.
#pragma once

#include "base/json.h"
#include "kernels/backend.h"

void note(const char *format, ...) PRINTF_LIKE(1, 2);
void complain(const char *message); // of a failure, from any rank

// A bar that redraws on a terminal; elsewhere, a line now and then. A negative share draws no bar.
bool progress_is_due(void);
void progress(double share, const char *format, ...) PRINTF_LIKE(2, 3);
void progress_clear(void);

void print_json(json_t *value); // on one line; takes the reference

json_t *json_real_or_null(double value);
json_t *ids_json(const int32_t *ids, int64_t count);

// "1.2M", "3.4 GB", "5m 06s"
const char *count_text(Arena *arena, double count);
const char *bytes_text(Arena *arena, double bytes);
const char *time_text(Arena *arena, double seconds);
const char *workers_text(Arena *arena, const Backend *backend); // "2 ranks of 8 threads, avx2_fp32"
