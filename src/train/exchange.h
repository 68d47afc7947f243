// What passes between ranks in a step. Each piece of a weight has an owner, which receives the sum of its
// gradients, updates it, and sends it to all.
#pragma once

#include "nn/graph.h"
#include "train/optimizer.h"

typedef struct Exchange Exchange;

Exchange *exchange_open(Graph *graph, const Optimizer *optimizer); // once both are allocated

// In place of graph_start and graph_finish. The graph's gradients are then right only for the pieces that
// this rank owns, and its totals are over all ranks.
void exchange_start(Exchange *exchange, Batch *batch);
void exchange_finish(Exchange *exchange, Batch *batch);

void exchange_weights(Exchange *exchange); // after the optimiser's step
