// Deals the optimiser's work out to the ranks, and each rank's part of Muon's to its lanes.
#include "train/optimizer.h"

enum { MOST_ADAM_OWNERS = 64, ROW_STEP = 16 }; // more owners would only mean more and smaller messages

static int64_t muon_work(const Weight *weight) {
    int64_t work = 0;
    EACH_PART (part, weight) {
        int64_t side = min64(part->rows, weight->value.cols);
        work += side * (2 * part->rows * weight->value.cols + side * side);
    }
    return work;
}

// A line of work that is cut into equal runs, one for each owner.
typedef struct {
    double all, dealt;
    int owners;
} Line;

static int deal(Line *line, double work) {
    int run = (int)((line->dealt + work / 2) / line->all * line->owners);
    line->dealt += work;
    return run * ranks.count / line->owners;
}

static void add_rows(Optimizer *o, Arena *arena, Piece piece) {
    Piece *last = o->pieces.count ? o->pieces.items + o->pieces.count - 1 : NULL;
    if (last && last->weight == piece.weight && last->owner == piece.owner)
        last->rows += piece.rows;
    else
        PUSH(arena, o->pieces, piece);
}

// Muon needs whole matrices, while AdamW's may be cut between rows. A vector stays with its neighbour.
static void deal_to_ranks(Optimizer *o, Arena *arena) {
    Weight *const *list = o->weights->list.items, *const *end = list + o->weights->list.count;
    Line muon = {.owners = ranks.count}, adam = {.owners = (int)min64(ranks.count, MOST_ADAM_OWNERS)};
    for (Weight *const *w = list; w < end; w++) {
        const Matrix value = (*w)->value;
        if (optimizer_uses_muon(o, *w))
            muon.all += (double)muon_work(*w);
        else if (!(*w)->spec.frozen && value.rows > 1)
            adam.all += (double)(value.rows * value.cols);
    }
    int owner = 0;
    for (Weight *const *w = list; w < end; w++) {
        const Matrix value = (*w)->value;
        for (int64_t row = 0, rows; row < value.rows && !(*w)->spec.frozen; row += rows) {
            rows = optimizer_uses_muon(o, *w) ? value.rows : min64(ROW_STEP, value.rows - row);
            if (optimizer_uses_muon(o, *w))
                owner = deal(&muon, (double)muon_work(*w));
            else if (value.rows > 1)
                owner = deal(&adam, (double)(rows * value.cols));
            add_rows(o, arena, (Piece){*w, row, rows, .owner = owner});
        }
    }
}

static bool is_own_matrix(const Optimizer *o, const Piece *piece) {
    return piece->owner == ranks.rank && optimizer_uses_muon(o, piece->weight);
}

// Each lane works on its own matrices, in its own cache. The next one goes to the lane with the least work.
static void deal_to_lanes(Optimizer *o, Arena *arena) {
    const Backend *backend = o->weights->backend;
    Piece *pieces = o->pieces.items, *end = pieces + o->pieces.count;
    int64_t matrices = 0;
    for (const Piece *p = pieces; p < end; p++) matrices += is_own_matrix(o, p);
    o->lanes = backend->lanes;
    while (o->lanes > 1 &&
           (backend->lanes % o->lanes || (backend->discrete ? 1 : 4) * (int64_t)o->lanes > matrices))
        o->lanes--;
    int64_t *work = NEW(arena, int64_t, o->lanes);
    for (Piece *p = pieces; p < end; p++) {
        if (!is_own_matrix(o, p)) continue;
        const Matrix value = p->weight->value;
        for (int lane = 0; lane < o->lanes; lane++)
            if (work[lane] < work[p->lane]) p->lane = lane;
        work[p->lane] += muon_work(p->weight);
        o->largest = max64(o->largest, round_up(value.rows * value.cols, 128));
        EACH_PART (part, p->weight) o->side = max64(o->side, round_up(min64(part->rows, value.cols), 8));
    }
}

Optimizer optimizer_plan(Arena *arena, Weights *weights, const OptimizerConfig *config) {
    Optimizer o = {.config = *config, .weights = weights};
    deal_to_ranks(&o, arena);
    deal_to_lanes(&o, arena);
    EACH (p, o.pieces) {
        if (p->owner != ranks.rank) continue;
        int64_t floats = round_up(p->rows * p->weight->value.cols, 16);
        p->mean = o.state_floats;
        p->square = p->mean + floats;
        o.state_floats += optimizer_uses_muon(&o, p->weight) ? floats : 2 * floats;
    }
    return o;
}
