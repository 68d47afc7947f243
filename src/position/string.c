// Cayley-STRING (Schenck et al. 2025): Mixed RoPE in a learned orthogonal basis, folded into the q and k
// weights.
#include "position/encoding.h"

static void change_basis(Stack *s, Linear *qkv) {
    int64_t heads = s->config->kv_heads, d = s->config->head_dim, from = 0;
    Terms terms = {0};
    for (int64_t h = 0; h < heads; h++)
        for (int64_t row = 0; row < d; row++)
            for (int64_t col = row + 1; col < d; col++, from++) {
                add_term(s, &terms, (h * d + row) * d + col, from, 1);
                add_term(s, &terms, (h * d + col) * d + row, from, -1);
            }
    Tensor *upper = layer_weight(s, "basis", heads, d * (d - 1) / 2, (WeightSpec){0});
    Tensor *turns = nn_cayley(s->graph, map_values(s, upper, heads * d, d, terms));
    qkv->weight = nn_turn_heads(s->graph, qkv->weight, turns, s->config->heads);
    if (qkv->up) qkv->up = nn_turn_heads(s->graph, qkv->up, turns, s->config->heads);
    if (qkv->bias) qkv->bias = nn_turn_heads(s->graph, qkv->bias, turns, s->config->heads);
}

const Encoding ENCODING_STRING = {.name = "string",
                                  .summary = "mixed, in a learned basis",
                                  .parameters = "L H (M d/2 + d (d-1)/2)",
                                  .guarantee = "shift-invariant",
                                  .axes = ANY_AXES,
                                  .hooks = {.project = change_basis, .rotation = mixed_rotation},
                                  .relative = always_relative};
