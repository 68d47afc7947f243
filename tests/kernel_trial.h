// One random draw of a kernel's arguments, in guarded memory.
#pragma once

#include "base/random.h"
#include "kernels/backend.h"
#include "reference.h"

#include <math.h>
#include <string.h>

static const double TOLERANCE = 1e-5;

typedef LIST(Backend *) Backends;
extern Backends backends; // under test

typedef struct {
    Matrix all, view;
    bool written;
    double tolerance, least_size;
    void *initial, *expected, *first;
} Guarded;

enum { MOST_UPDATES = 70 };

// One draw of a case: its memory, and the arguments of its calls. Of a pair, the second is the gradients.
typedef struct Trial {
    Arena arena;
    Random random;
    int64_t number;
    Type operand;
    bool aligned;      // as models have it: rows start on multiples of 16 bytes, and most widths are round
    bool large;        // enough to fill a GPU
    double tolerance;  // of the outputs made from now on, as a share of their largest value,
    double least_size; // or of this, if that is more
    LIST(Guarded) buffers;
    LIST(Mirror) blocks;             // all the memory that the arguments point to
    void (*collect)(struct Trial *); // optional: copies results of other types to a matrix
    Matrix m[6];                     // the arguments start here
    Index index;
    float scale;
    double *squares;
    bool decoding;
    Matmul matmul[2];
    Dropout dropout;
    Remap remap;
    Norm norm[2];
    CrossEntropy loss;
    Attention attention;
    AttentionData dattention;
    Rotations rotations[2];
    Rotate rotate[2];
    Blend blend[2];
    MixHeads mix[2];
    Update updates[MOST_UPDATES];
    int64_t update_count;
} Trial;

// Every thread of a team calls it.
typedef void TrialCall(const Worker *, Trial *);

Trial trial_new(const char *name, int64_t number, Type operand, bool large);

// Runs a trial in each lane, and leaves the results in the host's memory.
void trial_run(Backend *backend, TrialCall *call, Trial *trials, int lanes);

#define PICK(t, ...) ((const int64_t[]){__VA_ARGS__}[below(t, COUNT(((const int64_t[]){__VA_ARGS__})))])

static inline int64_t below(Trial *t, int64_t limit) { return random_below(&t->random, limit); }
static inline bool coin(Trial *t) { return below(t, 2); }
static inline Type any_type(Trial *t) { return coin(t) ? t->operand : F32; }
static inline Type usual_type(Trial *t) { return t->aligned ? t->operand : any_type(t); }
static inline int64_t bytes_of(Matrix m) { return m.cols * type_size(m.type); }

int64_t any_rows(Trial *t);
int64_t any_cols(Trial *t);

// Zeroed memory that a kernel may be given.
void *trial_block(Trial *t, int64_t bytes);
#define ARRAY(t, type, count) ((type *)trial_block(t, (count) * (int64_t)sizeof(type)))

enum { DENSE = 1, WRITTEN = 2, BLANK = 4 };

// Normal values, amid guards that taint whatever reads them.
Matrix new_matrix(Trial *t, int64_t rows, int64_t cols, Type type, int flags);
Matrix input(Trial *t, int64_t rows, int64_t cols, Type type);
Matrix output(Trial *t, int64_t rows, int64_t cols, Type type);

// Outputs that may accumulate.
Matrix sum(Trial *t, int64_t rows, int64_t cols, Type type);
Matrix sum_with(Trial *t, int64_t rows, int64_t cols, Type type, int flags);
Matrix gradient_of(Trial *t, Matrix m, Type type); // may also be absent

static inline Matrix maybe(Trial *t, Matrix m) { return below(t, 5) ? m : (Matrix){0}; }

void rescale(Matrix m, double scale, double shift);
Index any_index(Trial *t, int64_t count, int64_t limit, int64_t origin);
Packed new_packed(Trial *t, Matrix weight); // room for a weight in any back end's layouts
