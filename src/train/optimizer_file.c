// The optimiser's state as a file of whole weights, which shows nothing of devices or ranks.
#include "train/optimizer.h"

#include <string.h>

// One tensor of the file: a moment of a weight, or else its values.
typedef struct {
    const char *name;
    enum { VALUES, MEANS, SQUARES } kind;
    const Weight *weight;
    const Piece *first, *end;
} Entry;
typedef LIST(Entry) Entries;

static Entries list_entries(const Optimizer *o, Arena *arena) {
    Entries entries = {0};
    const Piece *end = o->pieces.items;
    for (int64_t i = 0; i < o->weights->list.count; i++) {
        const Weight *weight = o->weights->list.items[i];
        const char *name = weight->spec.parts[0].name;
        const Piece *first = end;
        while (end < o->pieces.items + o->pieces.count && end->weight == weight) end++;
        if (weight->up || weight->spec.adapter) // the model's file has only their sum
            PUSH(arena, entries, (Entry){name, VALUES, weight, first, first});
        if (weight->spec.frozen) continue;
        PUSH(arena, entries, (Entry){arena_format(arena, "mean.%s", name), MEANS, weight, first, end});
        if (!optimizer_uses_muon(o, weight))
            PUSH(arena, entries,
                 (Entry){arena_format(arena, "square.%s", name), SQUARES, weight, first, end});
    }
    return entries;
}

static Shape shape_of(const Entry *e) { return (Shape){2, {e->weight->value.rows, e->weight->value.cols}}; }

static float *own_part(const Optimizer *o, const Entry *e, const Piece *piece) {
    return (float *)o->state.host + (e->kind == MEANS ? piece->mean : piece->square);
}

// Where the tensor lies if this rank has all of it, or else room for it.
static float *whole_tensor(const Optimizer *o, const Entry *e, Arena *arena) {
    if (e->kind == VALUES) return e->weight->value.data;
    return e->first->owner == ranks.rank && piece_is_whole(e->first)
               ? own_part(o, e, e->first)
               : NEW(arena, float, e->weight->value.rows * e->weight->value.cols);
}

bool optimizer_save(const Optimizer *o, const char *path, const json_t *metadata, Error *error) {
    SCOPED_ARENA(scratch);
    mirror_download(o->weights->backend, o->state);
    weights_fetch(o->weights);
    Entries entries = list_entries(o, &scratch);
    StoredTensor *tensors = NEW(&scratch, StoredTensor, entries.count);
    for (int64_t i = 0; i < entries.count; i++) {
        const Entry *e = entries.items + i;
        float *whole = whole_tensor(o, e, &scratch);
        tensors[i] = (StoredTensor){e->name, STORED_F32, shape_of(e), .data = whole};
        for (const Piece *p = e->first; p < e->end; p++) {
            float *part = whole + p->row * e->weight->value.cols;
            int64_t bytes = 4 * p->rows * e->weight->value.cols;
            if (ranks.rank && p->owner == ranks.rank) ranks.mpi->send(own_part(o, e, p), bytes, 0);
            if (!ranks.rank && p->owner) ranks.mpi->receive(part, bytes, p->owner);
            if (!ranks.rank && !p->owner && !piece_is_whole(p)) memcpy(part, own_part(o, e, p), bytes);
        }
    }
    return ranks.rank || safetensors_write(path, tensors, entries.count, metadata, error);
}

bool optimizer_load(Optimizer *o, const Safetensors *file, Error *error) {
    SCOPED_ARENA(scratch);
    Entries entries = list_entries(o, &scratch);
    EACH (e, entries) {
        SCOPED_ARENA(copy);
        const Piece *own = e->first;
        while (own < e->end && own->owner != ranks.rank) own++;
        if (e->kind != VALUES && own == e->end) continue;
        const StoredTensor *stored = safetensors_find(file, e->name);
        if (!stored) return FAIL(error, "the optimiser's state lacks %s", e->name);
        float *whole = whole_tensor(o, e, &copy);
        if (!safetensors_floats(whole, stored, shape_of(e), error)) return false;
        const int64_t cols = e->weight->value.cols;
        if (e->kind != VALUES && !piece_is_whole(own))
            memcpy(own_part(o, e, own), whole + own->row * cols, 4 * own->rows * cols);
    }
    mirror_upload(o->weights->backend, o->state, false);
    weights_pack(o->weights, true);
    return true;
}
